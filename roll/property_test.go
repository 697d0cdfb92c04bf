package roll_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
)

var fleets = flag.Int("fleets", 0, "how many random fleets each property test rolls, if not the usual few")

// The cases that TestRandomFleets must meet to prove anything.
var cases = []string{
	"moved single", "moved web", "moved surged", "moved pinned", "moved each", "crashing job", "waited for a one-off job", "spare",
	"late reboot", "replaced offer", "failover", "lost reply", "late drainHosts", "commands side by side", "command failed", "host released", "host slow to return",
	"killed while draining", "killed while running", "killed while succeeded", "killed while returned", "said to have succeeded", "said to have failed",
}

// TestRandomFleets rolls random clusters through failovers, lost and late requests, failed commands, and kills of the roll
// at any step. It judges from the fake's record of its tasks, and the commands' record of what they did.
func TestRandomFleets(t *testing.T) {
	met, played, seeds := map[string]int{}, 0, cmp.Or(*fleets, rig.Seeds(20))
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 0))
		hosts := 4 + random.IntN(4)
		scenario(t, fmt.Sprint("seed ", seed), func(f *fleet) {
			played++
			x := newTrial(f, random, hosts, met)
			x.build()
			stopFaults := x.injectFaults()
			x.OK(x.rollToTheEnd())
			stopFaults()
			time.Sleep(time.Minute) // for any late request
			x.checkHosts()
			x.checkTasks()
			x.countFaults()
		}, randomCluster(seed, random, hosts)...)
	}
	t.Logf("%d fleets: %v", played, met)
	for _, name := range cases {
		if met[name] == 0 && played >= 20 {
			t.Errorf("no fleet had the case %q", name)
		}
	}
}

// TestRandomBadPatches rolls out a patch that makes every task crash within a minute, through the same faults.
func TestRandomBadPatches(t *testing.T) {
	const hosts = 12
	for seed := range uint64(cmp.Or(*fleets, rig.Seeds(4))) {
		random := rand.New(rand.NewPCG(seed, 1))
		scenario(t, fmt.Sprint("seed ", seed), func(f *fleet) {
			x := newTrial(f, random, hosts, map[string]int{})
			for i := range 4 + x.IntN(3) {
				x.start(service(fmt.Sprint("web_", i)), x.anyHosts(6+x.IntN(6))...)
			}
			time.Sleep(time.Minute)
			x.writeScripts()
			life := x.upTo(time.Minute)
			x.setPatch(func(auroratest.Task) auroratest.Outcome { return crashAfter(life) })
			defer x.injectFaults()()
			x.Fails(x.rollToTheEnd(), roll.ErrCrashing)
			x.checkStoppedSoon(seed%4 >= 2)
			x.Equal("lost tasks", x.everTasks(isLost), []auroratest.Task{})
		}, randomCluster(seed, random, hosts)...)
	}
}

// checkStoppedSoon checks that at most three hosts had the command once a task had run with the patch. Random placement
// may give the patched hosts no further task for a while, and the hosts that are rolled meanwhile count as one.
func (x *trial) checkStoppedSoon(randomPlacement bool) {
	var starts []time.Time
	x.locked(func() {
		for _, c := range x.changes {
			if up := x.upAt[c.Host]; c.Status == running && !up.IsZero() && !c.Time.Before(up) && !isOfferJob(c.Task) {
				starts = append(starts, c.Time)
			}
		}
	})
	seen, counted := map[string]bool{}, map[int]bool{}
	for _, e := range x.events {
		started, _ := slices.BinarySearchFunc(starts, e.Time, time.Time.Compare)
		if e.Kind == roll.EventCommandStarted && started > 0 && !seen[e.Host] {
			seen[e.Host], counted[started] = true, true
		}
	}
	if len(counted) > 3 || len(seen) > 3 && !randomPlacement {
		x.Errorf("these had the command after a task had run with the patch: %v", seen)
	}
}

// randomCluster gives three clusters of four banned offers, two random placement too, and one bans that never end.
func randomCluster(seed uint64, random *rand.Rand, hosts int) []auroratest.Option {
	skew := []time.Duration{0, -3 * time.Hour, 3 * time.Hour}[random.IntN(3)]
	opts := []auroratest.Option{
		auroratest.WithSeed(seed), auroratest.WithHosts(auroratest.Hosts(hosts)...), auroratest.WithEndpoints(2), auroratest.WithClockSkew(skew),
	}
	return append(opts, []auroratest.Option{realOffers, auroratest.WithRandomPlacement(), forEver}[:seed%4]...)
}

func newTrial(f *fleet, random *rand.Rand, hosts int, met map[string]int) *trial {
	return &trial{
		fleet: f, Rand: random, hosts: agents(hosts), met: met,
		script: map[string][]attempt{}, last: map[string]bool{}, upAt: map[string]time.Time{},
	}
}

// trial is one random cluster and its roll.
type trial struct {
	*fleet
	*rand.Rand // only for the test's own goroutine
	hosts      []string
	sizes      map[string]int // by job name
	began      time.Time

	// These are under the fleet's lock.
	met       map[string]int
	script    map[string][]attempt // by host: what its next commands will do
	last      map[string]bool      // by host: whether its last command succeeded
	successes []string
	upAt      map[string]time.Time // by host: when it came back from its reboot
	busy      int                  // commands that are running
	orphans   sync.WaitGroup
}

// attempt is what one run of the command does.
type attempt struct {
	takes    time.Duration
	down, up time.Duration // from its start until the host's agent goes, and until it is back
	fails    bool
}

func (x *trial) meet(name string) { x.locked(func() { x.met[name]++ }) }

func (x *trial) upTo(d time.Duration) time.Duration {
	return time.Duration(1+x.Int64N(d.Milliseconds())) * time.Millisecond
}

func (x *trial) anyHosts(n int) (hosts []string) {
	for range n {
		hosts = append(hosts, x.hosts[x.IntN(len(x.hosts))])
	}
	return hosts
}

func (x *trial) build() {
	x.opts.GroupBy, x.opts.ReturnTimeout, x.opts.Settle = []string{"", "rack"}[x.IntN(2)], 3*time.Minute, 30*time.Second
	x.opts.Drain = drain.Options{
		MaxParallel: 1 + x.IntN(2), MinHealthy: 4 * time.Second, Surge: []drain.Pattern{"*/*/surged*"},
		Budgets: []drain.PatternBudget{{Jobs: "*/*/crashing*", Budget: drain.Budget{MaxParallel: 2}}}, // instance 0 uses one
	}
	x.sizes = map[string]int{}
	for i := range 2 + x.IntN(4) {
		kind := []string{"single", "web", "surged", "pinned", "each", "crashing", "crashing-pinned", "once"}[x.IntN(8)]
		name, homes := fmt.Sprint(kind, "_", i), x.anyHosts(1)
		job := service(name)
		switch kind {
		case "web", "crashing":
			homes = x.anyHosts(2 + x.IntN(4))
		case "surged":
			homes = x.anyHosts(1 + x.IntN(2))
		case "pinned", "crashing-pinned":
			job = pinned(name, homes[0])
		case "each":
			job, homes = onePerHost(name), x.hosts
		case "once":
			job = oneOff(name)
		}
		x.locked(func() { x.crashing[name] = strings.HasPrefix(kind, "crashing") })
		x.sizes[name] = len(homes)
		x.start(job, homes...)
	}
	x.writeScripts()
	x.began = time.Now()
}

func (x *trial) writeScripts() {
	for _, host := range x.hosts {
		for fails := true; fails; {
			fails = x.IntN(8) == 0
			a := attempt{fails: fails}
			a.takes = x.upTo([]time.Duration{100 * time.Millisecond, 25 * time.Second}[x.IntN(2)]) // some end before a late request lands
			switch {
			case fails:
			case x.IntN(3) == 0:
				a.down = a.takes + x.upTo(cmp.Or(x.opts.Settle, 2*time.Minute)-time.Millisecond)
				a.up = a.down + x.upTo(40*time.Second)
			default:
				a.up = x.upTo(a.takes + 10*time.Second) // before the command ends, or after
			}
			x.script[host] = append(x.script[host], a)
		}
	}
}

// injectFaults schedules the faults, and returns a function that cancels the rest.
func (x *trial) injectFaults() (stop func()) {
	var timers []*time.Timer
	sometime := func(do func()) { timers = append(timers, time.AfterFunc(x.upTo(90*time.Second), do)) }
	for range x.IntN(3) {
		gap := x.upTo(8 * time.Second)
		sometime(func() { x.meet("failover"); x.Server.Failover(gap) })
	}
	kinds := []auroratest.FaultKind{auroratest.Transient, auroratest.DropBefore, auroratest.DropAfter, auroratest.CutReply, auroratest.PersistAfter}
	methods := []string{"forceTaskState", "drainHosts", "drainHosts", "startMaintenance", "endMaintenance", "startJobUpdate", "addInstances", "createJob", "killTasks", ""}
	for range x.IntN(8) {
		fault := auroratest.Fault{Method: methods[x.IntN(len(methods))], Kind: kinds[x.IntN(len(kinds))], Times: 1 + x.IntN(3), Late: x.upTo(3 * time.Second)}
		if (fault.Method == "forceTaskState" || fault.Method == "drainHosts") && x.IntN(2) == 0 {
			fault.Kind = auroratest.ApplyLate
		}
		sometime(func() { x.Server.Inject(fault) })
	}
	return func() {
		for _, timer := range timers {
			timer.Stop()
		}
	}
}

// process is one run of the roll, which may be killed. From then on nothing that it does has any effect.
type process struct {
	ctx    context.Context
	cancel context.CancelFunc
	path   string

	mu    sync.Mutex
	steps int    // until the kill
	state []byte // the file at the kill
}

// step counts a step, and reports whether the process lives on.
func (p *process) step(n int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.steps -= n; p.steps <= 0 && p.ctx.Err() == nil {
		p.state, _ = os.ReadFile(p.path) // nil before the first write
		p.cancel()
	}
	return p.ctx.Err() == nil
}

// rollToTheEnd runs the roll until it succeeds or fails for good, and plays the operator in between.
func (x *trial) rollToTheEnd() error {
	for kills, runs := x.IntN(6), 0; ; kills, runs = kills-1, runs+1 {
		killed, err := x.runOnce(kills > 0)
		switch {
		case killed:
		case err == nil:
			return nil
		case errors.Is(err, roll.ErrNotBack) && x.mendOnceHealthyJob(err):
		case runs > 40 || !errors.Is(err, roll.ErrCommandFailed) && !errors.Is(err, kiruna.ErrOutcomeUnknown):
			return err
		}
		x.opts.Succeeded, x.opts.Failed = nil, nil
		state, _ := roll.ReadState(x.opts.StateFile) // there may be none yet
		for _, h := range state.Hosts {
			if killed {
				x.meet("killed while " + string(h.State))
			}
		}
		if unknown := state.Names(roll.HostRunning); len(unknown) > 0 {
			_, err := x.runOnce(false)
			x.wantUnknown(err, unknown...)
			x.orphans.Wait()
			for _, host := range unknown {
				if x.last[host] {
					x.opts.Succeeded = append(x.opts.Succeeded, host)
					x.meet("said to have succeeded")
				} else {
					x.opts.Failed = append(x.opts.Failed, host)
					x.meet("said to have failed")
				}
			}
		}
		time.Sleep(x.upTo(5 * time.Second))
	}
}

// mendOnceHealthyJob ends the crashes of a pinned job that an error names, if a failover had kept one of its tasks RUNNING
// for long enough to be healthy. The roll is then right to suspect the command.
func (x *trial) mendOnceHealthyJob(err error) (mended bool) {
	x.locked(func() {
		for i, c := range x.changes {
			name := c.Job.Name
			if x.crashing[name] && strings.Contains(err.Error(), name) && x.healthyAt(x.changes[:i], c.Time, name)[0] {
				x.crashing[name], mended = false, true
			}
		}
	})
	return mended
}

// runOnce runs the roll. A kill comes at a request, its reply, an event, or the start or end of a command.
func (x *trial) runOnce(kill bool) (killed bool, err error) {
	p := &process{path: x.opts.StateFile, steps: 1 << 30}
	p.ctx, p.cancel = context.WithTimeout(x.Context(), time.Hour)
	defer p.cancel()
	request, event := 1, 1 // what each counts for, so that some kills fall between the steps that make no request
	if kill {
		if p.steps = 1 + x.IntN(400); x.IntN(2) == 0 {
			p.steps, request = 1+x.IntN(16), 0
		}
	}
	x.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if !p.step(request) {
			return nil, p.ctx.Err()
		}
		defer p.step(request)
		return next.RoundTrip(req)
	}
	x.opts.Exec = func(ctx context.Context, host string) error {
		if !p.step(event) {
			return ctx.Err()
		}
		defer p.step(event)
		return x.command(ctx, host)
	}
	x.opts.OnEvent = func(e roll.Event) {
		if p.step(event) {
			x.checkEvent(e)
		}
	}
	x.opts.Drain.OnEvent = func(e drain.Event) {
		if p.step(request); e.Blocker.Reason == drain.ReasonFinishing {
			x.meet("waited for a one-off job")
		}
	}
	_, err = x.runUntil(p.ctx, x.hosts...)
	switch {
	case p.steps > 0:
		return false, err
	case p.state == nil:
		_ = os.Remove(p.path) // it may never have been written
	default:
		x.OK(os.WriteFile(p.path, p.state, 0o644))
	}
	return true, err
}

// command reboots a host. Like a real one, it goes on to its end if the roll is killed.
func (x *trial) command(ctx context.Context, host string) error {
	x.locked(func() { x.commands = append(x.commands, host) })
	if tasks := x.active(func(t auroratest.Task) bool { return t.Host == host }); len(tasks) > 0 {
		x.Errorf("the command began on %s, which has %v", host, tasks)
	}
	a := attempt{up: time.Millisecond}
	x.locked(func() {
		if script := x.script[host]; len(script) > 0 {
			a, x.script[host] = script[0], script[1:]
		}
		if x.busy++; x.busy > 1 {
			x.met["commands side by side"]++
		}
		x.upAt[host] = time.Now().Add(a.up)
		if a.down > 0 {
			x.met["late reboot"]++
		}
	})
	time.AfterFunc(a.down, func() { _ = x.Server.StopAgent(host) }) // the host is known
	time.AfterFunc(a.up, func() {
		if !a.fails {
			_ = x.Server.RestartAgent(host)
		}
	})
	ended := make(chan struct{})
	x.orphans.Go(func() {
		defer close(ended)
		time.Sleep(a.takes)
		x.locked(func() {
			if x.busy, x.last[host] = x.busy-1, !a.fails; !a.fails {
				x.successes = append(x.successes, host)
			}
		})
	})
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-ended:
	}
	if a.fails {
		x.meet("command failed")
		return errReboot
	}
	return nil
}

// checkEvent checks that a host which is called done is up, and that each job that needs it is whole.
func (x *trial) checkEvent(e roll.Event) {
	switch {
	case e.Kind == roll.EventHostReleased:
		x.meet("host released")
	case e.Kind == roll.EventWaiting && strings.Contains(e.Detail, "offer"):
		x.meet("host slow to return")
	case e.Kind == roll.EventHostDone:
		var (
			up      time.Time
			changes []auroratest.TaskChange
		)
		if x.locked(func() { up, changes = x.upAt[e.Host], slices.Clone(x.changes) }); up.IsZero() || e.Time.Before(up) {
			x.Errorf("%s is called done at %v, but is up at %v", e.Host, e.Time, up)
		}
		for name, homes := range x.homes {
			if kind := kindOf(name); kind == "pinned" && homes[0] == e.Host && !x.healthyAt(changes, e.Time, name)[0] {
				x.Errorf("%s is called done before %s is healthy", e.Host, name)
			}
		}
	}
}

func kindOf(job string) string {
	kind, _, _ := strings.Cut(job, "_")
	return kind
}

func (x *trial) checkHosts() {
	x.Equal("hosts whose command succeeded", slices.Sorted(slices.Values(x.successes)), x.hosts)
	for _, host := range x.hosts {
		x.Equal("mode of "+host, x.mode(host), none)
	}
	for name, size := range x.sizes {
		if tasks := x.tasksOf(name); kindOf(name) != "once" && (len(tasks) != size || int(tasks[size-1].Instance) != size-1) {
			x.Errorf("%s had %d instances, and ends with %v", name, size, tasks)
		}
	}
	x.Equal("one-off tasks that are left", x.active(isOfferJob), []auroratest.Task{})
	x.Equal("active updates and leases", len(x.activeUpdates()), 0)
}

// healthyAt says, for each instance of a job that the changes have, whether they leave it healthy at a time.
func (x *trial) healthyAt(changes []auroratest.TaskChange, at time.Time, job string) map[int32]bool {
	healthy := map[int32]bool{}
	for _, c := range changes {
		if c.Job.Name == job {
			healthy[c.Instance] = c.Status == running && at.Sub(c.Time) >= x.opts.Drain.MinHealthy
		}
	}
	return healthy
}

// checkTasks judges each end of a task's RUNNING that was not its own doing.
func (x *trial) checkTasks() {
	var changes []auroratest.TaskChange
	x.locked(func() { changes = slices.Clone(x.changes) })
	for i, c := range changes {
		name, kind := c.Job.Name, kindOf(c.Job.Name)
		spare := int(c.Instance) >= x.sizes[name]
		switch {
		case isOfferJob(c.Task):
			x.meet("replaced offer")
			continue
		case c.Status == aurora.ScheduleStatus_LOST:
			x.Errorf("%s was lost with its host", c.ID)
		case c.Status == aurora.ScheduleStatus_FAILED:
			x.meet("crashing job")
			continue
		case spare && c.Status == running:
			x.meet("spare")
		}
		if c.From != running || c.Deleted || c.Status == aurora.ScheduleStatus_FINISHED {
			continue
		}
		if kind == "once" || !spare && c.Status != aurora.ScheduleStatus_DRAINING {
			x.Errorf("%s was made %s", c.ID, c.Status)
		}
		x.meet("moved " + kind)
		healthy := x.healthyAt(changes[:i+1], c.Time, name)
		if kind == "surged" && !slices.Contains(slices.Collect(maps.Values(healthy)), true) {
			x.Errorf("%s left %s with no healthy instance, %v into the roll", c.ID, name, c.Time.Sub(x.began))
		}
		down, budget := 0, x.opts.Drain.MaxParallel
		if kind == "crashing" {
			budget = 2
		}
		for id := range int32(x.sizes[name]) {
			if !healthy[id] {
				down++
			}
		}
		// To stop a task that never serves costs nothing.
		if down > budget && !spare && (kind != "crashing" || c.Instance > 0) {
			x.Errorf("moving %s, %v into the roll, left %d instances unhealthy, with a budget of %d", c.ID, c.Time.Sub(x.began), down, budget)
		}
	}
}

func (x *trial) countFaults() {
	for _, call := range x.Server.Calls("forceTaskState", "drainHosts", "startMaintenance", "endMaintenance", "startJobUpdate", "killTasks") {
		switch {
		case call.Applied && call.Method == "drainHosts" && call.AppliedAt.After(call.Time):
			x.meet("late drainHosts")
		case call.Applied && call.Status == 0:
			x.meet("lost reply")
		}
	}
}
