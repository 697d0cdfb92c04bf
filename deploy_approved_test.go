package kiruna_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestPlanBinds(t *testing.T) {
	deploy := func(job kiruna.Job) func(*rig.Rig) { return func(r *rig.Rig) { r.Deploy(job) } }
	grow := func(r *rig.Rig) { r.OK(r.Client.AddInstances(r.Ctx, aurora.InstanceKey{JobKey: &tillKey}, 2)) }
	move := func(r *rig.Rig) { rig.Must(r.Client.DrainHosts(r.Ctx, r.Active(tillKey)[0].Host)) }
	kill := func(r *rig.Rig) { rig.Must(r.Client.KillJob(r.Ctx, tillKey)) }
	for name, tt := range map[string]struct {
		version   string
		keepCount bool
		meanwhile func(*rig.Rig)
		stale     string
		want      string
	}{
		"a hotfix of an unchanged job": {"v1", false, deploy(till(2, "fix")), "instances 0-1 would be replaced", "0:fix 1:fix"},
		"a hotfix":                     {"v2", false, deploy(till(2, "fix")), "instances 0-1 would be replaced", "0:fix 1:fix"},
		"a hotfix, keeping the count":  {"v2", true, deploy(till(2, "fix")), "instances 0-1 would be replaced", "0:fix 1:fix"},
		"a scale-up":                   {"v2", false, grow, "instances 2-3 would be removed", "0:v1 1:v1 2:v1 3:v1"},
		"a kill":                       {"v2", true, kill, "instances 0-1 would be added", ""},
		"an autoscaler":                {"v2", true, grow, "", "0:v2 1:v2 2:v2 3:v2"},
		"an autoscaler, and no change": {"v1", true, grow, "", "0:v1 1:v1 2:v1 3:v1"},
		"a drain":                      {"v2", false, move, "", "0:v2 1:v2"},
		"the same change":              {"v2", false, deploy(till(2, "v2")), "", "0:v2 1:v2"},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(r *rig.Rig) {
				r.Deploy(till(2, "v1"))
				job, opts := till(2, tt.version), kiruna.DeployOptions{KeepCount: tt.keepCount}
				opts.Plan = rig.Must(r.Client.PlanDeploy(r.Ctx, job, opts))
				tt.meanwhile(r)
				time.Sleep(time.Minute)
				r.Server.ResetCalls()
				_, err := r.Client.Deploy(r.Ctx, job, opts)
				if tt.stale == "" {
					r.OK(err)
				} else {
					r.Fails(err, kiruna.ErrStale, tt.stale, "plan again")
					r.Equal("writes", r.Server.Count("startJobUpdate"), 0)
				}
				r.Equal("the job", r.State(tillKey), tt.want)
			})
		})
	}
}

func TestPlanOfAnotherDeployIsRefused(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		for _, plan := range []*kiruna.Plan{{}, rig.Must(r.Client.Plan(r.Ctx, till(2, "v1")))} {
			_, err := r.Client.Deploy(r.Ctx, till(2, "v2"), kiruna.DeployOptions{Plan: plan})
			r.Fails(err, nil, "not made for this job")
			kind, _ := kiruna.Classify(err)
			r.Equal("its kind", kind, kiruna.KindUsage)
		}
	})
}

func TestPlanOfAnAdoptedUpdateStartsNoOther(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Deploy(till(2, "v1"))
		job := gatedTill(2, "v2", 1)
		key := rig.Must(r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{Detach: true})).Key
		time.Sleep(time.Minute)
		plan := rig.Must(r.Client.Plan(r.Ctx, job))
		r.OK(r.Client.AbortJobUpdate(r.Ctx, key, ""))
		_, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{Plan: plan})
		r.Fails(err, kiruna.ErrStale, "its update has ended")
	})
}

func TestCronPlanBinds(t *testing.T) {
	cron := func(version string) kiruna.Job {
		job := till(1, version)
		job.Service, job.Cron, job.Update = false, "0 0 1 7 *", kiruna.Update{}
		return job
	}
	for _, tt := range []struct {
		planned, meanwhile string
		stale              bool
		writes             int
	}{{"v2", "v1", false, 1}, {"v2", "v2", false, 0}, {"v1", "v1", false, 0}, {"v2", "fix", true, 0}, {"v1", "fix", true, 0}} {
		rig.Run(t, func(r *rig.Rig) {
			rig.Must(r.Client.ScheduleCron(r.Ctx, cron("v1")))
			plan := rig.Must(r.Client.PlanCron(r.Ctx, cron(tt.planned)))[0]
			rig.Must(r.Client.ScheduleCron(r.Ctx, cron(tt.meanwhile)))
			r.Server.ResetCalls()
			err := r.Client.ScheduleCronPlan(r.Ctx, plan)
			r.Equal(fmt.Sprint("stale, and writes, of ", tt),
				[]any{errors.Is(err, kiruna.ErrStale), err != nil, r.Server.Count("scheduleCronJob")},
				[]any{tt.stale, tt.stale, tt.writes})
		})
	}
}

func deciding(decision kiruna.Decision, who, why string) kiruna.DeployOptions {
	return kiruna.DeployOptions{Gate: func(ctx context.Context, _ kiruna.Progress) (kiruna.Decision, error) {
		kiruna.Decided(ctx, who, why)
		return decision, nil
	}}
}

// revertTo undoes an update with the marks that package history gives a revert.
func revertTo(r *rig.Rig, job kiruna.Job, undone kiruna.UpdateKey, marks ...*aurora.Metadata) {
	request := rig.Must(job.UpdateRequest())
	request.Metadata = append([]*aurora.Metadata{{Key: task.RevertKey, Value: undone.ID}}, marks...)
	rig.Must(r.Client.DeployRequest(r.Ctx, request, kiruna.DeployOptions{Message: "slow checkout"}))
}

func TestVersionThatWasTakenBackIsHeld(t *testing.T) {
	v2 := gatedTill(2, "v2", 1)
	reject := func(who string) func(*rig.Rig) {
		return func(r *rig.Rig) {
			_, err := r.Client.Deploy(r.Ctx, v2, deciding(kiruna.Rollback, who, "slow checkout"))
			r.Fails(err, nil, "ROLLED_BACK")
		}
	}
	for name, tt := range map[string]struct {
		takeBack func(*rig.Rig)
		held     string
	}{
		"rolled back by hand": {func(r *rig.Rig) {
			p, _ := r.Client.Deploy(r.Ctx, v2, deciding(kiruna.Hold, "", ""))
			r.OK(r.Client.RollbackJobUpdate(r.Ctx, p.Key, "slow checkout"))
			time.Sleep(time.Minute)
		}, `rolled back by "UNSECURE"`},
		"rejected by a person": {reject("ann"), "Batch 1 rejected by ann"},
		"rejected by a gate":   {reject(""), ""},
		"reverted by hand":     {func(r *rig.Rig) { revertTo(r, till(2, "v1"), r.Deploy(v2)) }, `reverted by "UNSECURE"`},
		"reverted by a canary": {func(r *rig.Rig) {
			revertTo(r, till(2, "v1"), r.Deploy(v2), &aurora.Metadata{Key: task.CanaryKey, Value: "hash"})
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(r *rig.Rig) {
				r.Deploy(till(2, "v1"))
				tt.takeBack(r)
				r.Deploy(till(2, "v3")) // another version neither is held nor lifts the hold
				again := till(3, "v2")  // nor do another count and other settings
				plan := rig.Must(r.Client.Plan(r.Ctx, again))
				_, err := r.Client.Deploy(r.Ctx, again, kiruna.DeployOptions{})
				if tt.held == "" {
					r.OK(err)
					r.Equal("the plan's hold", plan.Held, "")
					return
				}
				r.Fails(err, kiruna.ErrHeld, tt.held, `slow checkout"`)
				r.Says(plan.String(), "held       this version was", tt.held)
				r.Equal("the job", r.State(tillKey), "0:v3 1:v3")

				rig.Must(r.Client.Deploy(r.Ctx, again, kiruna.DeployOptions{Again: true}))
				r.Deploy(till(4, "v2"))
			})
		})
	}
}

func TestRevertOfACountHoldsOnlyThatCount(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Deploy(till(3, "v1"))
		revertTo(r, till(3, "v1"), r.Deploy(till(1, "v1")))
		_, err := r.Client.Deploy(r.Ctx, till(1, "v1"), kiruna.DeployOptions{})
		r.Fails(err, kiruna.ErrHeld, "reverted")
		r.Deploy(till(3, "v1"))
		r.Deploy(till(4, "v1"))
	})
}

func eventMessages(r *rig.Rig, key kiruna.UpdateKey) (messages []string) {
	for _, e := range rig.Must(r.Client.GetJobUpdate(r.Ctx, key)).UpdateEvents[1:] {
		if e.GetUser() != "" {
			messages = append(messages, effect.WithoutToken(e.GetMessage()))
		}
	}
	return messages
}

func TestAttach(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Deploy(till(3, "v1"))
		job := gatedTill(3, "v2", 1)
		job.Update.Pulse = time.Minute
		key := rig.Must(r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{Detach: true})).Key
		_, err := r.NewClient().Attach(r.Ctx, key, deciding(kiruna.Hold, "", ""))
		r.Fails(err, kiruna.ErrHeld)
		for range 2 { // the second time it has ended
			r.Equal("updated", rig.Must(r.NewClient().Attach(r.Ctx, key, deciding(kiruna.Continue, "ann", "fine"))).Updated, 3)
		}
		r.Equal("the resumes", eventMessages(r, key), []string{"Batch 1 approved by ann: fine", "Batch 2 approved by ann: fine"})

		p, _ := r.Client.Deploy(r.Ctx, gatedTill(3, "v3", 1), deciding(kiruna.Rollback, "", "errors"))
		r.Equal("the rollback", eventMessages(r, p.Key), []string{"The gate rejected batch 1: errors"})
		r.Server.ResetCalls()
		_, err = r.Client.Attach(r.Ctx, p.Key, kiruna.DeployOptions{})
		r.Fails(err, nil, "ended as ROLLED_BACK")
		r.Equal("new updates", r.Server.Count("startJobUpdate"), 0)

		_, err = r.Client.Attach(r.Ctx, kiruna.UpdateKey{Job: tillKey, ID: "other"}, kiruna.DeployOptions{})
		r.Fails(err, kiruna.ErrNotFound)
	})
}

func outage(r *rig.Rig, d time.Duration) {
	time.AfterFunc(d, r.Server.Inject(auroratest.Fault{Kind: auroratest.Transient}))
}

func TestAnswerThatExpiresIsAskedAgainAfterAnOutage(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Deploy(till(2, "v1"))
		answers := []kiruna.Decision{kiruna.Continue, kiruna.Hold}
		gate := func(ctx context.Context, _ kiruna.Progress) (decision kiruna.Decision, _ error) {
			rollout.AskAgainIfLate(ctx)
			outage(r, time.Minute)
			decision, answers = answers[0], answers[1:]
			return decision, nil
		}
		_, err := r.Client.Deploy(r.Ctx, gatedTill(2, "v2", 1), kiruna.DeployOptions{Gate: gate})
		r.Fails(err, kiruna.ErrHeld)
		r.Equal("the job", r.State(tillKey), "0:v2 1:v1")
	})
}

func TestCallbacksSayThatTheSchedulerIsOutOfReach(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		var said []string
		note := func(callback string, problems []kiruna.Problem) {
			out := slices.ContainsFunc(problems, func(p kiruna.Problem) bool {
				return p.Instance == -1 && p.String() == "the scheduler is out of reach"
			})
			said = append(said, fmt.Sprint(callback, " ", out))
		}
		outage(r, 10*time.Second)
		time.AfterFunc(12*time.Second, func() { outage(r, 10*time.Second) })
		rig.Must(r.Client.Deploy(r.Ctx, till(1, "v1"), kiruna.DeployOptions{
			OnWait:     func(problems []kiruna.Problem) { note("wait", problems) },
			OnProgress: func(p kiruna.Progress) { note("progress", p.Problems) },
		}))
		r.Equal("out of reach", strings.Join(slices.Compact(said), ", "),
			"wait true, wait false, progress false, progress true, progress false")
	})
}

func TestStoredDockerParametersAreLeftOut(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		job := till(1, "v1")
		job.Docker = &kiruna.Docker{Image: "till"}
		r.Deploy(job)
		request := rig.Must(job.UpdateRequest())
		request.TaskConfig = r.Active(tillKey)[0].Config
		job.Docker = &kiruna.Docker{Image: "other"}
		r.Deploy(job)

		plan := rig.Must(r.Client.PlanRequest(r.Ctx, request, kiruna.DeployOptions{}))
		rig.Must(r.Client.DeployRequest(r.Ctx, request, kiruna.DeployOptions{Plan: plan}))
		r.Equal("the container", r.Active(tillKey)[0].Config.Container, request.TaskConfig.Container)
	}, auroratest.WithDefaultDockerParameter("net", "host"))
}

func TestGateOnAurora021(t *testing.T) {
	for name, tt := range map[string]struct {
		job     kiruna.Job
		opts    kiruna.DeployOptions
		refused bool
	}{
		"a gate":             {gatedTill(4, "v2", 1), deciding(kiruna.Hold, "", ""), true},
		"detached":           {gatedTill(4, "v2", 1), kiruna.DeployOptions{Detach: true}, true},
		"batches that vary":  {gatedTill(4, "v2", 1, 3), kiruna.DeployOptions{}, true},
		"pauses, and no use": {gatedTill(4, "v2", 2), kiruna.DeployOptions{}, false},
		"a queue":            {till(4, "v2"), kiruna.DeployOptions{}, false},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(r *rig.Rig) {
				r.Deploy(till(4, "v1"))
				p, err := r.Client.Deploy(r.Ctx, tt.job, tt.opts)
				if !tt.refused {
					r.OK(err)
					return
				}
				r.Fails(err, nil, "before Aurora 0.22", "ROLLED_BACK")
				r.Equal("the batch that it reached", p.Batch, 1)
				r.Equal("the job", r.State(tillKey), "0:v1 1:v1 2:v1 3:v1")
				r.Deploy(till(4, "v2")) // which is not held
			}, auroratest.WithVersion("0.21"))
		})
	}
}

func TestGateOnAurora022(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Deploy(till(6, "v1"))
		gate := new(scriptedGate)
		p := rig.Must(r.Client.Deploy(r.Ctx, gatedTill(6, "v2", 1, 3), kiruna.DeployOptions{Gate: gate.ask}))
		r.Equal("the batches asked about", gate.asked, []int{1, 2})
		r.Equal("updated", p.Updated, 6)
	}, auroratest.WithVersion("0.22"))
}

func TestPlanTellsOfCountPolicyAndSLA(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Deploy(till(6, "v1"))
		job := till(3, "v2")
		job.Tier, job.SLA = "preferred", &kiruna.SLAPolicy{Count: new(1), Duration: time.Second}
		job.Release = kiruna.Release{KeepCount: true, After: []string{"stock"}, Bake: time.Minute}
		r.Says(rig.Must(r.Client.Plan(r.Ctx, job)).String(), "0 to remove", "count      keeps 6, not the 3 asked for",
			"after      stock", "canary     bake 1m0s, hold on failure", "without update.sla_aware")
		job.Update.SLAAware = true
		r.Equal("warnings", len(rig.Must(r.Client.Plan(r.Ctx, job)).Warnings), 0)
	})
}

func TestPlanMasksSecrets(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Deploy(till(1, "--api-token hunter1 plain1"))
		job := till(1, "--api-token hunter2 plain2")
		job.Secrets = []string{"plain2"}
		plan := rig.Must(r.Client.Plan(r.Ctx, job))
		r.Says(plan.Unmasked().String(), "hunter1", "hunter2", "plain2")
		shown := plan.String() + string(rig.Must(json.Marshal(plan)))
		r.Equal("a secret shows", strings.Contains(shown, "hunter") || strings.Contains(shown, "plain"), false)
	})
}
