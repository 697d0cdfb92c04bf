package opstest

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/scale"
)

// watch is longer than any crashing task runs.
const watch = 10 * time.Second

// condition is what an instance's tasks do. It is the truth against which operations are judged.
type condition string

const (
	sound    condition = "sound"
	crashing condition = "crashing"
	hanging  condition = "hanging"
)

type operation string

const (
	deploySame operation = "deploy unchanged"
	deployNew  operation = "deploy"
	restart    operation = "restart"
	shrink     operation = "shrink"
	scaleUp    operation = "scale-up"
	wait       operation = "wait"
)

var operations = []operation{deploySame, deployNew, restart, shrink, scaleUp, wait}

// scenario is one job, and one operation on it.
type scenario struct {
	seed      uint64
	op        operation
	instances []condition
	runTime   time.Duration // of a crashing task
	// young means that the operation begins before the first crash. Otherwise all instances ran well for an hour, and
	// then those that are not sound crashed.
	young      bool
	delay      time.Duration // until the operation
	skew       time.Duration
	halfWrites bool

	minHealthy     time.Duration
	batchSize      int
	count          int // to scale to
	unhealthyFirst bool
}

func newScenario(seed uint64) scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	s := scenario{
		seed: seed, op: operations[seed%uint64(len(operations))],
		runTime:    time.Duration(2000+random.IntN(6000)) * time.Millisecond,
		delay:      time.Duration(random.IntN(30_000)) * time.Millisecond,
		skew:       pick(random, 0, -10*time.Second, 10*time.Second, -time.Hour, time.Hour),
		minHealthy: pick(random, 0, watch), batchSize: pick(random, 1, 1, 2),
		halfWrites: pick(random, false, true), unhealthyFirst: pick(random, false, true),
	}
	for range 2 + random.IntN(3) {
		s.instances = append(s.instances, pick(random, sound, sound, sound, crashing, crashing, hanging))
	}
	s.count = 1 + random.IntN(len(s.instances)-1)
	if s.op == scaleUp {
		s.count += len(s.instances)
	}
	// Only watching can tell that a young task will crash, and a restart or a shrink does not promise to watch first.
	if s.op != restart && s.op != shrink && random.IntN(3) == 0 {
		s.young, s.delay, s.minHealthy = true, time.Second, watch
	}
	return s
}

func (s scenario) condition(instance int32) condition {
	if int(instance) < len(s.instances) {
		return s.instances[instance]
	}
	return sound
}

func (s scenario) unsound() int {
	return len(slices.DeleteFunc(slices.Clone(s.instances), func(c condition) bool { return c == sound }))
}

func (s scenario) job(command string) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: "web", Service: true, Instances: len(s.instances), CPU: 0.5, RAM: 64, Disk: 64,
		Processes: []kiruna.Process{{Name: "serve", Command: command}}, Update: kiruna.Update{Watch: watch, BatchSize: s.batchSize},
	}
}

// cluster is a scenario's fake scheduler, and what its own record shows.
type cluster struct {
	scenario
	*rig.Rig

	mu           sync.Mutex
	broken       bool // new tasks follow their instances' conditions
	soundRunning int
	tookLast     bool // the last running task of a sound instance was told to stop
}

func (k *cluster) outcome(t auroratest.Task) auroratest.Outcome {
	k.mu.Lock()
	defer k.mu.Unlock()
	if c := k.condition(t.Instance); k.broken && c == crashing {
		return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: k.runTime, Message: "no config"}
	} else if k.broken && c == hanging {
		return auroratest.Outcome{Hang: true}
	}
	return auroratest.Outcome{}
}

func (k *cluster) record(change auroratest.TaskChange) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case change.Deleted || k.condition(change.Instance) != sound:
	case change.Status == aurora.ScheduleStatus_RUNNING:
		k.soundRunning++
	case change.From == aurora.ScheduleStatus_RUNNING:
		k.soundRunning--
		k.tookLast = k.tookLast || k.soundRunning == 0
	}
}

// start creates the job, and brings it to the moment of the operation.
func (s scenario) start(t *testing.T) *cluster {
	k := &cluster{scenario: s, broken: s.young}
	k.Rig = rig.New(t, auroratest.WithSeed(s.seed), auroratest.WithClockSkew(s.skew),
		auroratest.WithOutcomes(k.outcome), auroratest.WithTaskHook(k.record))
	k.OK(k.Client.CreateJob(k.Ctx, rig.Must(s.job("v1").Config())))
	if !s.young {
		time.Sleep(time.Hour)
		k.mu.Lock()
		k.broken = true
		k.mu.Unlock()
		for _, task := range k.Server.Tasks() {
			if s.condition(task.Instance) != sound {
				k.OK(k.Server.ReportTask(task.ID, aurora.ScheduleStatus_FAILED, "no config"))
			}
		}
	}
	time.Sleep(s.delay)
	if s.halfWrites {
		k.Server.Inject(auroratest.Fault{HalfWrite: 3 * time.Second})
	}
	return k
}

// operate does what the command of the same name does.
func (s scenario) operate(ctx context.Context, c *kiruna.Client) (err error) {
	key := s.job("").Key()
	switch s.op {
	case deploySame:
		_, err = c.Deploy(ctx, s.job("v1"), kiruna.DeployOptions{})
	case deployNew:
		_, err = c.Deploy(ctx, s.job("v2"), kiruna.DeployOptions{})
	case restart:
		_, err = c.Restart(ctx, key, kiruna.RestartOptions{BatchSize: s.batchSize, Watch: watch})
	case wait:
		_, err = c.MonitorInstances(ctx, key, kiruna.AllInstances, kiruna.MinHealthy(s.minHealthy))
	case shrink, scaleUp:
		target := scale.NewTarget(c)
		defer target.Close()
		if err = target.Scale(ctx, key, scale.Action{Count: s.count, UnhealthyFirst: s.unhealthyFirst}); err == nil {
			_, err = c.MonitorInstances(ctx, key, s.count, kiruna.MinHealthy(s.minHealthy))
		}
	}
	return err
}

// run judges a scenario, and returns the kinds of case that it turned out to be.
func (s scenario) run(t *testing.T) (kinds []string) {
	k := s.start(t)
	limit := time.Minute // a wait for a hanging task ends no other way
	if !slices.Contains(s.instances, hanging) {
		limit = 10 * time.Minute
	}
	err := s.operate(k.Within(limit), k.Client)

	left := map[condition]bool{}
	crashed := false
	for _, task := range k.Server.Tasks() {
		if slices.Contains(aurora.ACTIVE_STATES, task.Status) && task.Status != aurora.ScheduleStatus_KILLING {
			left[s.condition(task.Instance)] = true
		}
		crashed = crashed || task.Status == aurora.ScheduleStatus_FAILED && task.AncestorID != ""
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	// A batch that has room for every instance that is down may take a healthy one with them.
	mustSpare := s.op == shrink || s.op == restart && s.unsound() >= s.batchSize
	switch {
	case err == nil && (left[crashing] || left[hanging]):
		t.Errorf("success, with instances that are not sound: %+v", s)
	case err != nil && s.unsound() == 0:
		t.Errorf("a sound job failed: %v: %+v", err, s)
	case k.tookLast && mustSpare:
		t.Errorf("took the last healthy instance (error %v): %+v", err, s)
	}

	_, refused := errors.AsType[*scale.UnhealthyError](err)
	for kind, occurred := range map[string]bool{
		"success":                    err == nil,
		"a crash loop":               crashed && left[crashing],
		"a hang":                     left[hanging],
		"a clock that is behind":     s.skew < 0 && left[crashing],
		"half a write":               slices.ContainsFunc(k.Server.Calls(), func(c auroratest.Call) bool { return c.HalfWrite }),
		"tasks that are yet to fail": s.young && left[crashing],
		"a last healthy instance":    mustSpare && s.unsound() == len(s.instances)-1,
		"a refusal":                  refused,
		"the dead taken first":       err == nil && s.unhealthyFirst && s.instances[0] != sound,
	} {
		if occurred {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// No operation reports success for a job that keeps crashing or hangs, and no restart or shrink takes the last healthy
// instance while it could take one that is down.
func TestOperationsRespectHealth(t *testing.T) {
	type opKind struct {
		op   operation
		kind string
	}
	seen := map[opKind]int{}
	const enough = 300
	ran := eachSeed(t, enough, func(t *testing.T, seed uint64) {
		s := newScenario(seed)
		for _, kind := range s.run(t) {
			seen[opKind{s.op, kind}]++
		}
	})
	if ran < enough {
		return
	}
	const young, last = "tasks that are yet to fail", "a last healthy instance"
	for op, kinds := range map[operation][]string{
		deploySame: {young}, deployNew: {young}, scaleUp: {young}, wait: {young},
		restart: {last}, shrink: {last, "a refusal", "the dead taken first"},
	} {
		for _, kind := range append(kinds, "success", "a crash loop", "a hang", "a clock that is behind", "half a write") {
			if n := seen[opKind{op, kind}]; n == 0 {
				t.Errorf("no %s met %s", op, kind)
			} else {
				t.Logf("%s, %s: %d", op, kind, n)
			}
		}
	}
}
