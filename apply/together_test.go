package apply_test

import (
	"context"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
)

var surged = drain.Options{Surge: []drain.Pattern{"shop/*/*"}}

// besideDrains runs a test on a till that has been up for a minute.
func besideDrains(t *testing.T, till kiruna.Job, test func(*scene, *rig.Running), opts ...auroratest.Option) {
	running := &rig.Running{Job: rig.TillKey}
	timings := auroratest.WithTimings(auroratest.Timings{Start: 10 * time.Second})
	onRig(t, func(r *scene) {
		r.given(till)
		time.Sleep(time.Minute)
		running.Reset()
		test(r, running)
	}, append(opts, timings, auroratest.WithTaskHook(running.Observe))...)
}

// startDrain drains the host of one of the till's instances, in another process.
func (r *scene) startDrain(instance int32, opts drain.Options) (wait func() error, kill func()) {
	c, kill := r.NewProcess()
	host := r.Task(rig.TillKey, instance).Host
	done := make(chan error, 1)
	go func() {
		_, err := drain.Run(r.Ctx, c, []string{host}, opts)
		done <- err
	}()
	return sync.OnceValue(func() error { return <-done }), kill
}

func (r *scene) until(done func() bool) {
	r.Helper()
	for !done() {
		r.OK(r.Ctx.Err())
		time.Sleep(50 * time.Millisecond)
	}
}

func (r *scene) untilCall(method string) { r.until(func() bool { return r.Server.Count(method) > 0 }) }

func (r *scene) untilSpare() { r.until(func() bool { return len(r.Active(rig.TillKey)) > 1 }) }

func (r *scene) untilMove(instance int32) {
	old := r.Task(rig.TillKey, instance).ID
	r.until(func() bool {
		now := r.Task(rig.TillKey, instance)
		return now.ID != old || now.Status != aurora.ScheduleStatus_RUNNING
	})
}

func TestASpareIsNoDrift(t *testing.T) {
	besideDrains(t, rig.Till(1, "v1"), func(r *scene, running *rig.Running) {
		wait, _ := r.startDrain(0, surged)
		r.untilMove(0)
		plan := r.plan(pruning, rig.Till(1, "v1"))
		r.wantActions(plan, "till:keep")
		r.OK(r.run(plan, "till:unchanged"))
		r.OK(wait())
		r.Equal("fewest running", running.Fewest(), 1)
	})
}

func TestAChangeWaitsForAMove(t *testing.T) {
	besideDrains(t, rig.Till(2, "v1"), func(r *scene, running *rig.Running) {
		plan := r.plan(apply.Options{}, rig.Till(2, "v2")) // and the move does not make it stale
		wait, _ := r.startDrain(1, drain.Options{})
		r.untilMove(1)
		r.OK(r.run(plan, "till:deployed"))
		r.OK(wait())
		r.Equal("fewest running", running.Fewest(), 1)
	})
}

func TestALateSpareDoesNotBringAPrunedJobBack(t *testing.T) {
	besideDrains(t, rig.Till(1, "v1"), func(r *scene, _ *rig.Running) {
		r.Server.Inject(auroratest.Fault{Method: "addInstances", Delay: 500 * time.Millisecond, Times: 1})
		wait, _ := r.startDrain(0, surged)
		r.untilCall("addInstances")
		r.OK(r.run(r.plan(pruning, cron("other", "v1")), "other:scheduled till:removed"))
		r.OK(wait())
		time.Sleep(time.Hour)
		r.Equal("the till", r.State(rig.TillKey), "")
	})
}

func TestAPruneRemovesAKilledDrainsSpareThoughTheJobIsDown(t *testing.T) {
	besideDrains(t, rig.Till(1, "v1"), func(r *scene, _ *rig.Running) {
		wait, kill := r.startDrain(0, surged)
		r.untilSpare()
		kill()
		r.Fails(wait(), nil)
		r.drainAllHosts()
		plan := r.plan(pruning, cron("other", "v1"))
		r.Equal("instances", plan.Steps[1].Removal.Instances, 1)
		r.OK(r.run(plan, "other:scheduled till:removed"))
		r.Equal("the till", r.State(rig.TillKey), "")
	})
}

func (r *scene) drainAllHosts() {
	var hosts []string
	for _, host := range auroratest.Hosts(12) {
		hosts = append(hosts, host.Name)
	}
	_, err := r.Server.Admin().DrainHosts(r.Ctx, &aurora.Hosts{HostNames: hosts})
	r.OK(err)
}

func TestAKeptCountLeavesOutAKilledDrainsSpare(t *testing.T) {
	besideDrains(t, rig.Till(1, "v1"), func(r *scene, _ *rig.Running) {
		wait, kill := r.startDrain(0, surged)
		r.untilSpare()
		kill()
		r.Fails(wait(), nil)
		till := rig.Till(1, "v2")
		till.Release.KeepCount = true
		r.OK(r.run(r.plan(apply.Options{}, till), "till:deployed"))
		r.Equal("the till", r.State(rig.TillKey), "0:v2")
	})
}

func TestASpareDoesNotHideALostVerdict(t *testing.T) {
	crashes := auroratest.WithOutcomes(func(task auroratest.Task) (o auroratest.Outcome) {
		if rig.Version(task.Config) == "bad" {
			o.Exit, o.After = aurora.ScheduleStatus_FAILED, 3*time.Minute
		}
		return o
	})
	besideDrains(t, rig.Till(1, "v1"), func(r *scene, _ *rig.Running) {
		opts := apply.Options{Deploy: always(canary.Options{Bake: 5 * time.Minute, Rollback: true})}
		_, err := r.plan(opts, rig.Till(1, "bad")).Run(r.Within(90 * time.Second))
		r.Fails(err, context.DeadlineExceeded)
		wait, kill := r.startDrain(0, surged)
		r.untilSpare()
		_, err = r.plan(opts, rig.Till(1, "bad")).Run(r.Ctx)
		r.Fails(err, nil, "canary")
		kill()
		_ = wait() // it has ended or was killed, as the crashes fell
	}, crashes)
}

func TestGrowingBesideASurgedRollWithOneTaskToAHost(t *testing.T) {
	till := func(n int) kiruna.Job {
		job := rig.Till(n, "v1")
		job.Constraints = []kiruna.Constraint{{Name: "host", Limit: 1}}
		return job
	}
	besideDrains(t, till(2), func(r *scene, _ *rig.Running) {
		ctx, c, host := r.Within(20*time.Minute), r.NewClient(), r.Task(rig.TillKey, 0).Host
		opts := roll.Options{
			StateFile: filepath.Join(r.TempDir(), "state"), Drain: surged,
			Exec: func(context.Context, string) error { return nil },
		}
		done := make(chan error, 1)
		go func() {
			_, err := roll.Run(ctx, c, []string{host}, opts)
			done <- err
		}()
		old := r.Task(rig.TillKey, 0).ID
		r.until(func() bool { return r.Task(rig.TillKey, 0).ID != old }) // the spare and the replacement take the last hosts
		_, err := r.plan(apply.Options{}, till(3)).Run(ctx)
		r.OK(<-done)
		r.OK(err)
		r.Equal("the till", r.State(rig.TillKey), "0:v1 1:v1 2:v1")
	}, auroratest.WithHosts(auroratest.Hosts(4)...))
}
