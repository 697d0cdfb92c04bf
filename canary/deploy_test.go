package canary_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

const (
	longAgo = 90 * time.Minute // since a deploy that is not judged again

	paused     = "deploy ROLL_FORWARD_PAUSED"
	deployed   = "deploy ROLLED_FORWARD"
	rolledBack = "deploy ROLLED_BACK"
	reverted   = "revert ROLLED_FORWARD"
)

func TestEveryBatchBakesBeforeTheGate(t *testing.T) {
	onPausingSchedulers(t, func(r *cluster) {
		first, last, asked := map[string]time.Time{}, map[string]time.Time{}, map[string]int{}
		r.check(func(instances string) string {
			if len(instances) == len("(0)") && (instances != "(0)" || len(r.events) > 2) {
				return vector("1") // about one instance alone
			}
			if asked[instances]++; asked[instances] == 1 {
				first[instances] = time.Now()
			}
			last[instances] = time.Now()
			return vector("1", "1")
		})
		r.opts.Gate = func(context.Context, kiruna.Progress) (kiruna.Decision, error) {
			r.events = append(r.events, "gate")
			return kiruna.Continue, nil
		}
		result, err := r.deploy(till("v2"))
		r.OK(err)
		r.Equal("status", result.Progress.Status, aurora.JobUpdateStatus_ROLLED_FORWARD)
		r.Equal("events", strings.Join(r.events, ", "), "1 baking, 1 passed, gate, 2 baking, 2 passed, gate, 3 baking, 3 passed")
		for _, instances := range []string{"(0)", "(0|1)", "(0|1|2|3)"} {
			if took := last[instances].Sub(first[instances]); took < bake || took > bake*5/4 || asked[instances] < 9 || asked[instances] > 12 {
				r.Errorf("%s was asked about %d times in %v", instances, asked[instances], took)
			}
		}
	})
}

func TestFailure(t *testing.T) {
	for name, tt := range map[string]struct {
		batch    string
		instance int32
		rollback bool
		versions string
		updates  []string
	}{
		"at a pause, holds":         {"1", 0, false, "v2 v1 v1 v1", []string{paused}},
		"at a pause, rolls back":    {"2", 1, true, "v1 v1 v1 v1", []string{rolledBack}},
		"in the last batch, stays":  {"3", 3, false, "v2 v2 v2 v2", []string{deployed}},
		"in the last batch, revert": {"3", 3, true, "v1 v1 v1 v1", []string{deployed, reverted}},
	} {
		for _, cause := range []string{"out of memory", `{n="1"} is 0`} {
			t.Run(name+"/"+cause, func(t *testing.T) {
				onPausingSchedulers(t, func(r *cluster) {
					if r.opts.Rollback = tt.rollback; cause == "out of memory" {
						r.on[tt.batch+" baking"] = func() { r.crash(tt.instance) } // between two polls
					} else {
						r.zeroFor(string('0' + tt.instance))
					}
					result, err := r.deploy(till("v2"))
					r.failed(err, tt.updates[0] == paused, cause)
					r.want(tt.versions, tt.updates...)
					r.Equal("whether it reverted", result.Revert.Ended(), len(tt.updates) == 2)
				})
			})
		}
	}
}

func TestCrashJustBeforeTheVerdict(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.opts.Bake = 0
		r.check(func(string) string { r.crash(0); return vector("1") })
		_, err := r.deploy(till("v2"))
		r.failed(err, true, "instance 0 FAILED")
		r.want("v2 v1 v1 v1", paused)
	})
}

func TestCrashOfAnEarlierBatch(t *testing.T) {
	onPausingSchedulers(t, func(r *cluster) {
		r.on["1 passed"] = func() { r.crash(0) }
		_, err := r.deploy(till("v2"))
		r.failed(err, true, "instance 0 FAILED", "after batch 2")
	})
}

func TestCrashBeforeARerun(t *testing.T) {
	onPausingSchedulers(t, func(r *cluster) {
		r.opts.Rollback = true
		r.killAt("1 baking", till("v2"))
		time.Sleep(20 * time.Minute)
		r.crash(0)
		time.Sleep(20 * time.Minute)
		_, err := r.deploy(till("v2"))
		r.failed(err, false, "out of memory")
		r.want("v1 v1 v1 v1", rolledBack)
	})
}

func TestWhatIsNoCrash(t *testing.T) {
	var started int
	crashesOnce := auroratest.WithOutcomes(func(task auroratest.Task) (o auroratest.Outcome) {
		if rig.Version(task.Config) == "v2" {
			if started++; started == 1 {
				o.Exit = aurora.ScheduleStatus_FAILED
			}
		}
		return o
	})
	onRig(t, func(r *cluster) {
		job := till("v2")
		job.Update.MaxPerInstanceFailures = 1    // so the update tolerates that crash
		r.crash(0)                               // the old version, before the deploy
		r.on["1 baking"] = func() { r.crash(3) } // and during it
		var replaced time.Time
		r.on["2 baking"] = func() {
			time.Sleep(bake / 2)
			r.OK(r.Client.ForceTaskState(r.Ctx, r.Task(rig.TillKey, 1).ID, aurora.ScheduleStatus_DRAINING))
			time.Sleep(time.Second)
			replaced = time.Now()
		}
		r.on["2 passed"] = func() {
			if age := time.Since(replaced); age < bake {
				r.Errorf("a drained canary's replacement passed after %v", age)
			}
		}
		_, err := r.deploy(job)
		r.OK(err)
		r.want("v2 v2 v2 v2", deployed)
	}, crashesOnce)
}

func TestCanaryThatIsNotRunning(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.opts.Rollback = true
		r.on["1 baking"] = func() {
			r.OK(r.Client.ForceTaskState(r.Ctx, r.Task(rig.TillKey, 0).ID, aurora.ScheduleStatus_DRAINING))
		}
		_, err := r.deploy(till("v2"))
		r.undecided(err, "not running: instance 0 is STARTING")
		r.want("v1 v1 v1", paused)
	}, auroratest.WithOutcomes(func(task auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: task.AncestorID != ""} }))
}

func TestUnchangedJobIsJudgedAgain(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.opts.Rollback = true
		r.killAt("3 baking", till("v2"))
		began := time.Now()
		_, err := r.deploy(till("v2"))
		r.OK(err)
		r.Equal("whether it baked", time.Since(began) >= bake, true)

		time.Sleep(bake + 10*time.Minute)
		r.crash(1) // too long after the deploy to be its canary's
		_, err = r.deploy(till("v2"))
		r.OK(err)

		r.on["0 baking"] = func() { r.crash(2) }
		_, err = r.deploy(till("v2"))
		r.failed(err, false, "instance 2 FAILED")
		r.want("v2 v2 v2 v2", deployed)
	})
}

func TestKilledInTheLastBake(t *testing.T) {
	onPausingSchedulers(t, func(r *cluster) {
		r.opts.Rollback = true
		r.killAt("3 baking", till("v2"))
		r.crash(3)
		time.Sleep(30 * time.Minute)
		_, err := r.deploy(till("v2"))
		r.failed(err, false, "instance 3 FAILED")
		r.want("v2 v2 v2 v2", deployed)
	})
}

func TestKilledBetweenVerdictAndRevert(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.opts.Rollback = true
		r.zeroFor("3")
		r.killAt("3 failed", till("v2"))
		_, err := r.deploy(till("v2"))
		r.failed(err, false, "is 0")
		r.want("v2 v2 v2 v2", deployed)
	})
}

func TestKilledDuringItsRevert(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.opts.Rollback = true
		r.zeroFor("3")
		ctx, kill := context.WithCancel(r.Ctx)
		defer kill()
		r.on["0 reverting"] = func() { time.AfterFunc(time.Second, kill) }
		_, err := canary.Deploy(ctx, r.Client, till("v2"), r.opts)
		r.Fails(err, context.Canceled, "is not reverted")
		time.Sleep(2 * time.Second)
		r.want("v1 v2 v2 v2", deployed, "revert ROLLING_FORWARD")

		_, err = r.deploy(till("v3"))
		r.Fails(err, kiruna.ErrJobUpdating)
		plan, err := canary.Plan(r.Ctx, r.Client, till("v2"), r.opts)
		r.OK(err)
		r.Equal("adopts, blocked", []bool{plan.Adopts, plan.Blocked}, []bool{true, false})
		r.Equal("what the revert has left to do", plan.Updated, []int32{1, 2, 3})
		ctx = r.Within(time.Second)
		_, err = canary.Deploy(ctx, r.Client, till("v2"), r.opts)
		r.Fails(err, context.DeadlineExceeded, "is not reverted", "is 0")
		r.opts.Plan = plan
		_, err = r.deploy(till("v2"))
		r.failed(err, false, "is reverted", "is 0")
		r.want("v1 v1 v1 v1", deployed, reverted)
	})
}

func TestResumedDuringABake(t *testing.T) {
	resume := func(r *cluster) { r.OK(r.Client.ResumeJobUpdate(r.Ctx, r.history()[0].Key, "")) }
	t.Run("the next bake covers both batches", func(t *testing.T) {
		onRig(t, func(r *cluster) {
			r.on["1 baking"] = func() { resume(r) }
			r.on["2 baking"] = func() { r.crash(0) }
			_, err := r.deploy(till("v2"))
			r.failed(err, true, "instance 0")
			r.Equal("events", r.events, []string{"1 baking", "1 undecided", "2 baking", "2 failed"})
			r.Equal("resumes", r.Server.Count("resumeJobUpdate"), 1) // the person's
		})
	})
	t.Run("a failure that comes too late to roll back reverts", func(t *testing.T) {
		onRig(t, func(r *cluster) {
			r.opts.Rollback = true
			r.zeroFor("1")
			r.on["2 failed"] = func() { resume(r); time.Sleep(time.Minute) }
			_, err := r.deploy(till("v2"))
			r.failed(err, false, "is reverted")
			r.want("v1 v1 v1 v1", deployed, reverted)
		})
	})
	t.Run("a failure is not forgotten", func(t *testing.T) {
		onRig(t, func(r *cluster) {
			answer := "0"
			r.check(func(string) string { return vector(answer) })
			r.on["1 failed"] = func() { answer = "1"; resume(r) }
			_, err := r.deploy(till("v2"))
			r.failed(err, true, "is 0")
			r.want("v2 v2 v1 v1", paused)
		})
	})
}

func TestAnotherDeployAfterTheLastBatch(t *testing.T) {
	for _, event := range []string{"3 baking", "3 failed"} {
		t.Run(event, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				r.opts.Rollback = true
				if event == "3 failed" {
					r.zeroFor("3")
				}
				r.on[event] = func() {
					_, err := r.Client.Deploy(r.Ctx, till("v3"), kiruna.DeployOptions{})
					r.OK(err)
				}
				if _, err := r.deploy(till("v2")); event == "3 failed" {
					r.failed(err, false, "is not reverted", "has come after")
				} else {
					r.undecided(err, "has begun meanwhile")
				}
				r.want("v3 v3 v3 v3", deployed, deployed)
			})
		})
	}
}

func TestFirstDeployHasNothingToGoBackTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.opts.Rollback = true
		r.zeroFor("3")
		_, err := r.deploy(till("v1"))
		r.failed(err, false, "is not reverted", "no earlier configuration")
		r.want("v1 v1 v1 v1")
	})
}

func TestRemovedInstancesAreNotJudged(t *testing.T) {
	onRig(t, func(r *cluster) {
		time.Sleep(longAgo)
		job := till("v1")
		job.Instances = 2
		_, err := r.deploy(job)
		r.OK(err)
		r.Equal("events", r.events, []string{})
	})
}

func TestBakeOutlastsAFailover(t *testing.T) {
	onRig(t, func(r *cluster) {
		var back time.Time
		r.on["1 baking"] = func() { r.Server.Failover(10 * bake); back = time.Now().Add(10 * bake) }
		r.on["1 passed"] = func() { r.Equal("whether it baked afresh", time.Since(back) >= bake, true) }
		_, err := r.deploy(till("v2"))
		r.OK(err)
		r.Equal("events", r.events[:4], []string{"1 baking", "1 waiting", "1 baking", "1 passed"})
	})
}

func TestOwnGate(t *testing.T) {
	onRig(t, func(r *cluster) {
		answer := errors.New("no verdict")
		r.opts.Bake, r.opts.Rollback = 0, true
		r.opts.Gate = func(context.Context, kiruna.Progress) (kiruna.Decision, error) { return kiruna.Continue, answer }
		_, err := r.deploy(till("v2"))
		r.undecided(err, "no verdict")
		answer = &canary.Failure{Reason: "smoke"}
		_, err = r.deploy(till("v2"))
		r.failed(err, false, "smoke", "ROLLED_BACK")
		r.want("v1 v1 v1 v1", rolledBack)
	})
}

func TestRevertWithACanary(t *testing.T) {
	onRig(t, func(r *cluster) {
		_, err := r.Client.Deploy(r.Ctx, till("v2"), kiruna.DeployOptions{})
		r.OK(err)
		revert, err := history.FindRevert(r.Ctx, r.Client, rig.TillKey, "")
		r.OK(err)
		r.opts.Rollback = true
		r.zeroFor("3")
		_, err = canary.Revert(r.Ctx, r.Client, revert, r.opts)
		r.failed(err, false, "is reverted")
		r.want("v2 v2 v2 v2", deployed, reverted, reverted)
	})
}

func TestPlanSaysWhenOnlyTheEndIsJudged(t *testing.T) {
	onRig(t, func(r *cluster) {
		const late = "the canary will be judged only after every instance is updated: "
		for want, update := range map[string]kiruna.Update{
			"": till("").Update,
			late + "the update does not pause between batches": {Queue: 2},
			late + "the update has one batch":                  {BatchSize: 4, AutoPause: true},
		} {
			job := till("v2")
			job.Update = update
			plan, err := canary.Plan(r.Ctx, r.Client, job, r.opts)
			r.OK(err)
			r.Equal("warnings", strings.Join(plan.Warnings, "\n"), want)
		}
	})
}

func TestLostHostIsABreak(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.opts.Rollback = true
		var lost time.Time
		r.on["3 baking"] = func() {
			time.Sleep(bake / 2)
			r.OK(r.Server.ReportTask(r.Task(rig.TillKey, 3).ID, aurora.ScheduleStatus_LOST, "agent removed"))
			lost = time.Now()
		}
		_, err := r.deploy(till("v2"))
		r.OK(err)
		r.Equal("whether the replacement baked", time.Since(lost) >= bake, true)
		r.want("v2 v2 v2 v2", deployed)
	})
}

func TestUnchangedJobLongAfterItsDeploy(t *testing.T) {
	var crashing atomic.Bool
	onRig(t, func(r *cluster) {
		time.Sleep(longAgo)
		began := time.Now()
		_, err := r.deploy(till("v1"))
		r.OK(err)
		r.Equal("events", r.events, []string{})
		r.Equal("whether it took seconds", time.Since(began) < 10*time.Second, true)

		r.opts.BakeUnchanged = true
		_, err = r.deploy(till("v1"))
		r.OK(err)
		r.Equal("events", r.events, []string{"0 baking", "0 passed"})

		r.opts.BakeUnchanged = false
		crashing.Store(true)
		r.OK(r.Server.ReportTask(r.Task(rig.TillKey, 0).ID, aurora.ScheduleStatus_FAILED, "out of memory"))
		time.Sleep(5 * time.Minute)
		_, err = r.deploy(till("v1"))
		r.Equal("whether a crash loop fails it", errors.As(err, new(*kiruna.CrashLoopError)), true)
	}, auroratest.WithOutcomes(func(auroratest.Task) (o auroratest.Outcome) {
		if crashing.Load() {
			o.Exit = aurora.ScheduleStatus_FAILED
		}
		return o
	}))
}

func TestRerunThatOnlyChangesTheCountJudgesTheLastBatch(t *testing.T) {
	for name, resize := range map[string]func(*cluster) error{
		"the job gained an instance": func(r *cluster) error {
			return r.Client.AddInstances(r.Ctx, aurora.InstanceKey{JobKey: &rig.TillKey}, 1)
		},
		"the job lost one": func(r *cluster) error {
			_, err := r.Client.KillInstances(r.Ctx, rig.TillKey, 0)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				r.killAt("3 baking", till("v2"))
				r.OK(resize(r))
				time.Sleep(time.Minute)
				r.zeroFor("3")
				r.opts.Rollback = true
				_, err := r.deploy(till("v2"))
				r.failed(err, false, "is 0", "is deployed, and has failed")
				r.want("v2 v2 v2 v2", deployed, "scale ROLLED_FORWARD")
			})
		})
	}
}

func TestOnlyAPersonsNoSticks(t *testing.T) {
	for name, instance := range map[string]string{"after a rollback": "0", "after a revert": "3"} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				r.opts.Rollback = true
				r.zeroFor(instance)
				_, err := r.deploy(till("v2"))
				r.failed(err, false)
				latest := r.history()[0]
				r.Says(latest.Reason+latest.Message, "check `{{instances}}`", "is 0")

				r.opts.Checks = nil
				_, err = r.deploy(till("v2"))
				r.OK(err)

				_, err = rig.Must(history.FindRevert(r.Ctx, r.Client, rig.TillKey, "")).Deploy(r.Ctx, r.Client, kiruna.DeployOptions{})
				r.OK(err)
				_, err = r.deploy(till("v2"))
				r.undecided(err)
				r.Equal("running", r.State(rig.TillKey), "0:v1 1:v1 2:v1 3:v1")
				r.opts.Again = true
				_, err = r.deploy(till("v2"))
				r.OK(err)
			})
		})
	}
}

func TestSpareHidesNoCanary(t *testing.T) {
	crashes := auroratest.WithOutcomes(func(task auroratest.Task) (o auroratest.Outcome) {
		if rig.Version(task.Config) == "bad" {
			o.Exit, o.After = aurora.ScheduleStatus_FAILED, 3*time.Minute
		}
		return o
	})
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, crashes)
		r.Deploy(rig.Till(1, "v1"))
		r.opts.Bake, r.opts.Rollback = 5*time.Minute, true
		r.killAt("0 baking", rig.Till(1, "bad"))
		drained := make(chan error)
		go func() {
			opts := drain.Options{Surge: []drain.Pattern{"*/*/*"}}
			_, err := drain.Run(r.Ctx, r.NewClient(), []string{r.Task(rig.TillKey, 0).Host}, opts)
			drained <- err
		}()
		for len(r.Active(rig.TillKey)) < 2 && r.Ctx.Err() == nil {
			time.Sleep(time.Second)
		}
		r.opts.OnEvent = func(e canary.Event) { r.Equal("the instances judged", e.Instances, []int32{0}) }
		_, err := r.deploy(rig.Till(1, "bad"))
		r.failed(err, false, "instance 0 FAILED")
		r.OK(<-drained)
	})
}

func TestOnlyACanaryDeploysAJobThatAsksForOne(t *testing.T) {
	onRig(t, func(r *cluster) {
		job := till("v2")
		for _, job.Release = range []kiruna.Release{{Checks: []string{"up"}}, {Bake: time.Hour}} {
			_, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})
			r.Fails(err, nil, "canary.Deploy")
		}
		r.want("v1 v1 v1 v1")
		_, err := r.deploy(job)
		r.OK(err)
		r.want("v2 v2 v2 v2", deployed)
	})
}
