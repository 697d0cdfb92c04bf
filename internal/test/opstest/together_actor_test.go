package opstest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
	"github.com/kiruna-sdk/kiruna/scale"
)

type kind string

const (
	draining   kind = "drain"
	surging    kind = "surge"
	rolling    kind = "roll"
	deploying  kind = "deploy"
	failing    kind = "bad-deploy" // its version crashes, and is rolled back
	applying   kind = "apply"
	reverting  kind = "revert"
	restarting kind = "restart"
	scaling    kind = "scale"
	pruning    kind = "prune"
)

// kinds has those twice that meet the others most.
var kinds = []kind{
	draining, draining, surging, surging, rolling, deploying, deploying, failing, applying, reverting,
	restarting, restarting, scaling, scaling, pruning,
}

// An actor is one operation, and the person who runs it again when it was killed or says to try again.
type actor struct {
	world *world
	name  string // also its login, so that the scheduler's record says who did what
	kind  kind

	startAtWrite int32         // it waits for the others to send this many writes, if they do so within a minute
	start        time.Duration // and then for this long

	budget  int
	hosts   []string
	count   int
	version string
	option  bool // a roll surges, a deploy keeps the count, and an apply has the file that was last deployed

	killAtWrite int // the first run is killed, killDelay after it has sent this many writes
	killDelay   time.Duration
	stateFile   string

	mu       sync.Mutex
	random   *rand.Rand
	rebooted []string
	unseen   []string // hosts whose command's end a roll never saw

	firstBegan, lastBegan, ended time.Time
	err                          error
}

func (a *actor) drains() bool { return a.kind == draining || a.kind == surging || a.kind == rolling }
func (a *actor) surges() bool { return a.kind == surging || a.kind == rolling && a.option }

// keepsCount is false beside a prune, after which a deploy's own count would apply.
func (a *actor) keepsCount() bool { return a.kind == deploying && a.option && !a.world.has(pruning) }

func (w *world) has(k kind) bool {
	return slices.ContainsFunc(w.actors, func(a *actor) bool { return a.kind == k })
}

// job is what a deploy or an apply asks for.
func (a *actor) job() kiruna.Job {
	if a.kind == applying && a.option {
		return a.world.till(a.world.size, "v1")
	}
	job := a.world.till(a.count, a.version)
	if a.kind == failing {
		job.Update.Watch = 2 * time.Minute // a failover delays the news of a crash, and must not let the version pass
	}
	return job
}

func (a *actor) String() string {
	switch {
	case a.drains():
		return fmt.Sprintf("%s of %v, budget %d, surge %v", a.name, a.hosts, a.budget, a.surges())
	case a.kind == deploying || a.kind == failing || a.kind == applying:
		version := strings.TrimPrefix(a.job().Processes[0].Command, "./till ")
		return fmt.Sprintf("%s of %d × %s, keep count %v", a.name, a.job().Instances, version, a.keepsCount())
	case a.kind == scaling:
		return fmt.Sprintf("%s to %d", a.name, a.count)
	case a.kind == restarting:
		return fmt.Sprintf("%s, batch %d", a.name, a.budget)
	}
	return a.name
}

func (a *actor) run(ctx context.Context) {
	a.stateFile = filepath.Join(a.world.TempDir(), "roll.json")
	for end := time.Now().Add(time.Minute); a.world.writesSent.Load() < a.startAtWrite && time.Now().Before(end); {
		time.Sleep(50 * time.Millisecond)
	}
	time.Sleep(a.start)
	a.firstBegan = time.Now()
	for {
		a.lastBegan = time.Now()
		a.world.say("%v: begins", a)
		killed := a.runOnce(ctx)
		a.ended = time.Now()
		if ctx.Err() != nil || !killed && !a.shouldRepeat() {
			return
		}
		a.killAtWrite = 0
		time.Sleep(maxLate + a.upTo(30*time.Second))
		if killed && a.chance() < 0.3 { // so that others may find its leases dead
			time.Sleep(a.upTo(3 * time.Minute))
		}
	}
}

func (a *actor) runOnce(ctx context.Context) (killed bool) {
	p := a.newProcess(ctx)
	a.err = a.operate(p)
	if p.exit() {
		a.err = errKilled
		if p.stateAtKill != nil { // a killed roll writes nothing more
			a.world.OK(os.WriteFile(a.stateFile, p.stateAtKill, 0o600))
		}
		return true
	}
	a.world.say("%s: returns %v", a.name, a.err)
	return false
}

// shouldRepeat reports whether the error is one after which the documentation says to run the operation again.
func (a *actor) shouldRepeat() bool {
	a.unseen = nil
	if unknown, ok := errors.AsType[*roll.UnknownError](a.err); ok {
		a.unseen = unknown.Hosts
		return true
	}
	return isAny(a.err, kiruna.ErrOutcomeUnknown, kiruna.ErrUnavailable, kiruna.ErrJobUpdating, kiruna.ErrStale,
		scale.ErrSkipped)
}

// excused reports whether the last error is the right answer to what another operation did.
func (a *actor) excused() bool {
	if rolledBack, ok := errors.AsType[*kiruna.UpdateError](a.err); ok {
		return a.kind == failing && rolledBack.Progress.Status == aurora.JobUpdateStatus_ROLLED_BACK
	}
	if !a.drains() {
		return a.world.has(pruning) && errors.Is(a.err, kiruna.ErrNotFound) ||
			a.world.has(reverting) && errors.Is(a.err, kiruna.ErrHeld) // its version was taken back
	}
	refused := errors.Is(a.err, roll.ErrMarked) || strings.Contains(a.err.Error(), "is held by a roll")
	return slices.ContainsFunc(a.world.actors, func(other *actor) bool {
		shared := slices.ContainsFunc(a.hosts, func(host string) bool { return slices.Contains(other.hosts, host) })
		return other != a && shared && (a.kind == rolling || other.kind == rolling) && refused
	})
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

func (a *actor) operate(p *process) (err error) {
	ctx, c := p.ctx, p.client
	switch a.kind {
	case draining, surging:
		_, err = drain.Run(ctx, c, a.hosts, a.drainOptions())
	case rolling:
		_, err = roll.Run(ctx, c, a.hosts, a.rollOptions(p))
	case deploying, failing:
		_, err = c.Deploy(ctx, a.job(), kiruna.DeployOptions{KeepCount: a.keepsCount(), OnWait: a.sayWait})
	case applying:
		err = applyJobs(ctx, c, nil, a.job(), stock())
	case pruning:
		err = applyJobs(ctx, c, []apply.Scope{{Role: "shop", Environment: "prod"}}, stock())
	case reverting:
		var revert *history.Revert
		if revert, err = history.FindRevert(ctx, c, rig.TillKey, ""); err == nil {
			_, err = revert.Deploy(ctx, c, kiruna.DeployOptions{OnWait: a.sayWait})
		}
	case restarting:
		_, err = c.Restart(ctx, rig.TillKey, kiruna.RestartOptions{BatchSize: a.budget, Watch: 5 * time.Second})
	case scaling:
		target := scale.NewTarget(c)
		defer target.Close()
		err = target.Scale(ctx, rig.TillKey, scale.Action{Count: a.count})
	}
	return err
}

func applyJobs(ctx context.Context, c *kiruna.Client, prune []apply.Scope, jobs ...kiruna.Job) error {
	connect := func(string) (*kiruna.Client, error) { return c, nil }
	plan, err := apply.NewPlan(ctx, jobs, apply.Options{Connect: connect, Prune: prune})
	if err == nil {
		_, err = plan.Run(ctx)
	}
	return err
}

func (a *actor) sayWait(problems []kiruna.Problem) { a.world.say("%s: waits: %v", a.name, problems) }

func (a *actor) drainOptions() drain.Options {
	o := drain.Options{MaxParallel: a.budget, OnEvent: func(e drain.Event) {
		if e.Kind == drain.EventWarning || e.Kind == drain.EventBlocked && e.Blocker.Reason != drain.ReasonStopping &&
			e.Blocker.Reason != drain.ReasonReplacement {
			a.world.say("%s: %v", a.name, e)
		}
	}}
	if a.surges() {
		o.Surge = []drain.Pattern{"shop/prod/till"}
	}
	return o
}

func (a *actor) rollOptions(p *process) roll.Options {
	o := roll.Options{StateFile: a.stateFile, Drain: a.drainOptions()}
	o.OnEvent = func(e roll.Event) { a.world.say("%s: %v", a.name, e) }
	for _, host := range a.unseen {
		if slices.Contains(a.rebooted, host) {
			o.Succeeded = append(o.Succeeded, host)
		} else {
			o.Failed = append(o.Failed, host)
		}
	}
	o.Exec = func(_ context.Context, host string) error {
		if p.dead() {
			return errKilled
		}
		return a.reboot(host)
	}
	return o
}

// reboot returns before the host goes down. A task that is on it then is LOST, which the judge sees.
func (a *actor) reboot(host string) error {
	delay := a.upTo(20 * time.Second)
	a.mu.Lock()
	defer a.mu.Unlock()
	if slices.Contains(a.rebooted, host) {
		a.world.fault(time.Now(), "%s reboots %s twice", a.name, host)
	}
	a.rebooted = append(a.rebooted, host)
	return a.world.Server.RebootAgent(host, delay, 40*time.Second)
}

func (a *actor) chance() float64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.random.Float64()
}

func (a *actor) upTo(d time.Duration) time.Duration {
	return time.Duration(a.chance() * float64(d)).Truncate(time.Millisecond)
}
