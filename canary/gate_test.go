package canary_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// firstGate sets a gate that says yes. At the first pause it first calls meanwhile.
func (r *cluster) firstGate(meanwhile func(context.Context)) {
	r.opts.Gate = func(ctx context.Context, _ kiruna.Progress) (kiruna.Decision, error) {
		if f := meanwhile; f != nil {
			meanwhile = nil
			f(ctx)
		}
		return kiruna.Continue, nil
	}
}

func TestFailureWhileTheGateWaits(t *testing.T) {
	for _, cause := range []string{"out of memory", "is 0"} {
		for name, wait := range map[string]time.Duration{"ends the gate": time.Hour, "beats a yes at once": 0} {
			t.Run(cause+"/"+name, func(t *testing.T) {
				onRig(t, func(r *cluster) {
					var bad atomic.Bool
					r.check(func(string) string { return vector(map[bool]string{false: "1", true: "0"}[bad.Load()]) })
					r.opts.Rollback = true
					r.firstGate(func(ctx context.Context) {
						time.Sleep(2 * bake)
						if cause == "is 0" {
							bad.Store(true)
						} else {
							r.OK(r.Server.ReportTask(r.Task(rig.TillKey, 0).ID, aurora.ScheduleStatus_FAILED, cause))
						}
						select {
						case <-ctx.Done():
						case <-time.After(wait):
							r.Equal("how long the gate waited", wait, time.Duration(0))
						}
					})
					_, err := r.deploy(till("v2"))
					r.failed(err, false, cause)
					r.want("v1 v1 v1 v1", rolledBack)
					r.Equal("resumes", r.Server.Count("resumeJobUpdate"), 0)
					r.Equal("events", r.events, []string{"1 baking", "1 passed", "1 failed"})
					r.Says(r.history()[0].Reason, cause)
				})
			})
		}
	}
}

func TestYesAfterABreakWaitsForAWholeBake(t *testing.T) {
	onRig(t, func(r *cluster) {
		var lost time.Time
		r.firstGate(func(context.Context) {
			time.Sleep(2 * bake)
			r.OK(r.Server.ReportTask(r.Task(rig.TillKey, 0).ID, aurora.ScheduleStatus_LOST, "agent removed"))
			lost = time.Now()
		})
		r.opts.OnProgress = func(p kiruna.Progress) {
			if p.Batch == 2 && time.Since(lost) < bake {
				r.Errorf("batch 2 began %v after the canary was replaced", time.Since(lost))
			}
		}
		_, err := r.deploy(till("v2"))
		r.OK(err)
	})
}

func TestYesWithoutDataHolds(t *testing.T) {
	onRig(t, func(r *cluster) {
		var silent atomic.Bool
		r.check(func(string) string {
			if silent.Load() {
				return vector()
			}
			return vector("1")
		})
		r.firstGate(func(context.Context) { silent.Store(true) })
		_, err := r.deploy(till("v2"))
		r.undecided(err, "no data")
		r.want("v2 v1 v1 v1", paused)
	})
}

func TestCrashWhileTheResumeCannotBeSent(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.on["1 passed"] = func() {
			r.Server.Failover(10 * time.Minute)
			time.AfterFunc(time.Minute, func() {
				r.OK(r.Server.ReportTask(r.Task(rig.TillKey, 0).ID, aurora.ScheduleStatus_FAILED, "out of memory"))
			})
		}
		_, err := r.deploy(till("v2"))
		r.failed(err, true, "out of memory")
		r.Equal("the second instance", rig.Version(r.Task(rig.TillKey, 1).Config), "v1")
	})
}

func TestYesOutlastsAFailover(t *testing.T) {
	onRig(t, func(r *cluster) {
		var asked []int
		r.opts.Gate = func(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
			asked = append(asked, p.Batch)
			kiruna.Decided(ctx, "ann", "")
			if len(asked) == 1 { // the break makes the bake pass a second time, just before the resume
				r.OK(r.Server.ReportTask(r.Task(rig.TillKey, 0).ID, aurora.ScheduleStatus_LOST, "agent removed"))
				r.on["1 passed"] = func() { r.Server.Failover(10 * time.Minute) }
			}
			return kiruna.Continue, nil
		}
		_, err := r.deploy(till("v2"))
		r.OK(err)
		r.Equal("the batches asked about", asked, []int{1, 2})
		r.Says(r.history()[0].Decisions[0].Message, "by ann")
	})
}

func TestOlderSchedulers(t *testing.T) {
	job := till("v2")
	job.Update.Batches = []int{1, 3}
	t.Run("0.22 judges the first batch", func(t *testing.T) {
		onRig(t, func(r *cluster) {
			r.zeroFor("0")
			_, err := r.deploy(job)
			r.failed(err, true, "after batch 1")
			r.want("v2 v1 v1 v1", paused)
		}, auroratest.WithVersion("0.22"))
	})
	t.Run("0.22 bakes each batch once", func(t *testing.T) {
		onRig(t, func(r *cluster) {
			_, err := r.deploy(job)
			r.OK(err)
			r.Equal("events", r.events, []string{"1 baking", "1 passed", "2 baking", "2 passed"})
		}, auroratest.WithVersion("0.22"))
	})
	t.Run("0.21 cannot pause, and says so", func(t *testing.T) {
		onRig(t, func(r *cluster) {
			_, err := r.deploy(job)
			r.Fails(err, nil, "before Aurora 0.22")
			time.Sleep(time.Hour)
			r.Equal("the second instance", rig.Version(r.Task(rig.TillKey, 1).Config), "v1")
		}, auroratest.WithVersion("0.21"))
	})
	for _, version := range []string{"0.21", "0.22"} {
		t.Run(version+" judges the end, and reverts", func(t *testing.T) {
			onRig(t, func(r *cluster) {
				r.opts.Rollback = true
				r.zeroFor("3")
				unpaused := till("v2")
				unpaused.Update = kiruna.Update{BatchSize: 2, Watch: time.Second}
				_, err := r.deploy(unpaused)
				r.failed(err, false, "is reverted")
				r.want("v1 v1 v1 v1", deployed, reverted)
				r.Equal("whether it passed", slices.Contains(r.events, "2 passed"), false)
			}, auroratest.WithVersion(version))
		})
	}
}

func TestASlowSchedulerDoesNotExpireEveryVerdict(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Server.Inject(auroratest.Fault{Method: "getJobUpdateDetails", Delay: 12 * time.Second})
		_, err := r.deploy(till("v2"))
		r.OK(err)
	})
}

func TestAGatesFailureKeepsWhoDecided(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.opts.Rollback = true
		r.opts.Gate = func(ctx context.Context, _ kiruna.Progress) (kiruna.Decision, error) {
			kiruna.Decided(ctx, "ann", "")
			return kiruna.Hold, &canary.Failure{Reason: "smoke test"}
		}
		_, err := r.deploy(till("v2"))
		r.failed(err, false)
		r.Equal("reason", r.history()[0].Reason, "Batch 1 rejected by ann: smoke test")
	})
}
