package canary_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
)

const (
	paused     = "deploy ROLL_FORWARD_PAUSED"
	deployed   = "deploy ROLLED_FORWARD"
	rolledBack = "deploy ROLLED_BACK"
	reverted   = "revert ROLLED_FORWARD"
)

func TestEveryBatchBakesBeforeTheGate(t *testing.T) {
	onRig(t, func(r *rig) {
		first, last, asked := map[string]time.Time{}, map[string]time.Time{}, map[string]int{}
		r.check(func(instances string) string {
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
		r.ok(err)
		r.equal("status", result.Progress.Status, aurora.JobUpdateStatus_ROLLED_FORWARD)
		r.equal("events", strings.Join(r.events, ", "), "1 baking, 1 passed, gate, 2 baking, 2 passed, gate, 3 baking, 3 passed")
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
				onRig(t, func(r *rig) {
					if r.opts.Rollback = tt.rollback; cause == "out of memory" {
						r.on[tt.batch+" baking"] = func() { r.crash(tt.instance) } // between two polls
					} else {
						r.zeroFor(string('0' + tt.instance))
					}
					result, err := r.deploy(till("v2"))
					r.failed(err, tt.updates[0] == paused, cause)
					r.want(tt.versions, tt.updates...)
					r.equal("whether it reverted", result.Revert.Ended(), len(tt.updates) == 2)
				})
			})
		}
	}
}

func TestCrashJustBeforeTheVerdict(t *testing.T) {
	onRig(t, func(r *rig) {
		r.opts.Bake = 0
		r.check(func(string) string { r.crash(0); return vector("1") })
		_, err := r.deploy(till("v2"))
		r.failed(err, true, "instance 0 FAILED")
		r.want("v2 v1 v1 v1", paused)
	})
}

func TestCrashOfAnEarlierBatch(t *testing.T) {
	onRig(t, func(r *rig) {
		r.on["1 passed"] = func() { r.crash(0) }
		_, err := r.deploy(till("v2"))
		r.failed(err, true, "instance 0 FAILED", "after batch 2")
	})
}

func TestCrashBeforeARerun(t *testing.T) {
	onRig(t, func(r *rig) {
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
		if versionOf(task.Config) == "v2" {
			if started++; started == 1 {
				o.Exit = aurora.ScheduleStatus_FAILED
			}
		}
		return o
	})
	onRig(t, func(r *rig) {
		job := till("v2")
		job.Update.MaxPerInstanceFailures = 1    // so the update tolerates that crash
		r.crash(0)                               // the old version, before the deploy
		r.on["1 baking"] = func() { r.crash(3) } // and during it
		var replaced time.Time
		r.on["2 baking"] = func() {
			time.Sleep(bake / 2)
			r.ok(r.c.ForceTaskState(r.ctx, r.task(1).ID, aurora.ScheduleStatus_DRAINING))
			time.Sleep(time.Second)
			replaced = time.Now()
		}
		r.on["2 passed"] = func() {
			if age := time.Since(replaced); age < bake {
				r.Errorf("a drained canary's replacement passed after %v", age)
			}
		}
		_, err := r.deploy(job)
		r.ok(err)
		r.want("v2 v2 v2 v2", deployed)
	}, crashesOnce)
}

func TestCanaryThatIsNotRunning(t *testing.T) {
	onRig(t, func(r *rig) {
		r.opts.Rollback = true
		r.on["1 baking"] = func() { r.ok(r.c.ForceTaskState(r.ctx, r.task(0).ID, aurora.ScheduleStatus_DRAINING)) }
		_, err := r.deploy(till("v2"))
		r.undecided(err, "not running: instance 0 STARTING")
		r.want("v1 v1 v1", paused)
	}, auroratest.WithOutcomes(func(task auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: task.AncestorID != ""} }))
}

func TestUnchangedJobIsJudgedAgain(t *testing.T) {
	onRig(t, func(r *rig) {
		r.opts.Rollback = true
		r.killAt("3 baking", till("v2"))
		began := time.Now()
		_, err := r.deploy(till("v2"))
		r.ok(err)
		r.equal("whether it baked", time.Since(began) >= bake, true)

		time.Sleep(bake + 10*time.Minute)
		r.crash(1) // too long after the deploy to be its canary's
		_, err = r.deploy(till("v2"))
		r.ok(err)

		r.on["0 baking"] = func() { r.crash(2) }
		_, err = r.deploy(till("v2"))
		r.failed(err, false, "instance 2 FAILED")
		r.want("v2 v2 v2 v2", deployed)
	})
}

func TestKilledInTheLastBake(t *testing.T) {
	onRig(t, func(r *rig) {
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
	onRig(t, func(r *rig) {
		r.opts.Rollback = true
		r.zeroFor("3")
		r.killAt("3 failed", till("v2"))
		_, err := r.deploy(till("v2"))
		r.failed(err, false, "is 0")
		r.want("v2 v2 v2 v2", deployed)
	})
}

func TestKilledDuringItsRevert(t *testing.T) {
	onRig(t, func(r *rig) {
		r.opts.Rollback = true
		r.zeroFor("3")
		ctx, kill := context.WithCancel(r.ctx)
		defer kill()
		r.on["0 reverting"] = func() { time.AfterFunc(time.Second, kill) }
		_, err := canary.Deploy(ctx, r.c, till("v2"), r.opts)
		r.fails(err, context.Canceled, "is not reverted")
		time.Sleep(time.Minute)
		r.want("v1 v2 v2 v2", deployed, "revert ROLL_FORWARD_PAUSED")

		_, err = r.deploy(till("v3"))
		r.fails(err, kiruna.ErrJobUpdating)
		plan, err := canary.Plan(r.ctx, r.c, till("v2"), r.opts)
		r.ok(err)
		r.equal("adopts, blocked", []bool{plan.Adopts, plan.Blocked}, []bool{true, false})
		r.equal("what the revert has left to do", plan.Updated, []int32{1, 2, 3})
		_, err = r.deploy(till("v2"))
		r.failed(err, false, "is reverted", "is 0")
		r.want("v1 v1 v1 v1", deployed, reverted)
	})
}

func TestResumedDuringABake(t *testing.T) {
	resume := func(r *rig) { r.ok(r.c.ResumeJobUpdate(r.ctx, r.history()[0].Key, "")) }
	t.Run("the next bake covers both batches", func(t *testing.T) {
		onRig(t, func(r *rig) {
			r.on["1 baking"] = func() { resume(r) }
			r.on["2 baking"] = func() { r.crash(0) }
			_, err := r.deploy(till("v2"))
			r.failed(err, true, "instance 0")
			r.equal("events", r.events, []string{"1 baking", "1 undecided", "2 baking", "2 failed"})
			r.equal("resumes", r.srv.Count("resumeJobUpdate"), 2+1) // v1's, and the person's
		})
	})
	t.Run("a failure that comes too late to roll back reverts", func(t *testing.T) {
		onRig(t, func(r *rig) {
			r.opts.Rollback = true
			r.zeroFor("1")
			r.on["2 failed"] = func() { resume(r); time.Sleep(time.Minute) }
			_, err := r.deploy(till("v2"))
			r.failed(err, false, "is reverted")
			r.want("v1 v1 v1 v1", deployed, reverted)
		})
	})
	t.Run("a failure is not forgotten", func(t *testing.T) {
		onRig(t, func(r *rig) {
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
			onRig(t, func(r *rig) {
				r.opts.Rollback = true
				if event == "3 failed" {
					r.zeroFor("3")
				}
				r.on[event] = func() {
					_, err := r.c.Deploy(r.ctx, till("v3"), kiruna.DeployOptions{})
					r.ok(err)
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
	onRig(t, func(r *rig) {
		job := till("v1")
		job.Instances = 2
		_, err := r.deploy(job)
		r.ok(err)
		r.equal("events", r.events, []string{})
	})
}

func TestBakeOutlastsAFailover(t *testing.T) {
	onRig(t, func(r *rig) {
		var back time.Time
		r.on["1 baking"] = func() { r.srv.Failover(10 * bake); back = time.Now().Add(10 * bake) }
		r.on["1 passed"] = func() { r.equal("whether it baked afresh", time.Since(back) >= bake, true) }
		_, err := r.deploy(till("v2"))
		r.ok(err)
		r.equal("events", r.events[:4], []string{"1 baking", "1 waiting", "1 baking", "1 passed"})
	})
}

func TestOwnGate(t *testing.T) {
	onRig(t, func(r *rig) {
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

func TestGate(t *testing.T) {
	onRig(t, func(r *rig) {
		r.zeroFor("1")
		_, err := r.c.Deploy(r.ctx, till("v2"), kiruna.DeployOptions{Gate: canary.Gate(r.c, r.opts)})
		r.failed(err, true, "after batch 2")
	})
}

func TestRevertWithACanary(t *testing.T) {
	onRig(t, func(r *rig) {
		_, err := r.c.Deploy(r.ctx, till("v2"), kiruna.DeployOptions{})
		r.ok(err)
		revert, err := history.FindRevert(r.ctx, r.c, tillKey, "")
		r.ok(err)
		r.opts.Rollback = true
		r.zeroFor("3")
		_, err = canary.Revert(r.ctx, r.c, revert, r.opts)
		r.failed(err, false, "is reverted")
		r.want("v2 v2 v2 v2", deployed, reverted, reverted)
	})
}

func TestPlanSaysWhenOnlyTheEndIsJudged(t *testing.T) {
	onRig(t, func(r *rig) {
		const late = "the canary will be judged only after every instance is updated: "
		for want, update := range map[string]kiruna.Update{
			"": till("").Update,
			late + "the update does not pause between batches": {Queue: 2},
			late + "the update has one batch":                  {BatchSize: 4, AutoPause: true},
		} {
			job := till("v2")
			job.Update = update
			plan, err := canary.Plan(r.ctx, r.c, job, r.opts)
			r.ok(err)
			r.equal("warnings", strings.Join(plan.Warnings, "\n"), want)
		}
	})
}
