package scale_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/scale"
)

func TestScaleFillsGapsAndKillsTheHighest(t *testing.T) {
	onRig(t, func(r *rig) {
		r.create(till(6, "v1"))
		_, err := r.c.KillInstances(r.ctx, tillKey, 1, 3, 4)
		r.ok(err)
		r.wantActive("0:v1 2:v1 5:v1")

		r.ok(r.scale(5))
		r.wantActive("0:v1 1:v1 2:v1 3:v1 5:v1")
		r.equal("tasks ever", len(r.srv.Tasks()), 8)
		r.ok(r.scale(3))
		r.wantActive("0:v1 1:v1 2:v1")
	})
}

func TestScaleIsSafeToRepeat(t *testing.T) {
	for _, count := range []int{1, 5} {
		onRig(t, func(r *rig) {
			r.create(till(3, "SLOWKILL"))
			for _, target := range []*scale.Target{r.target, r.target, r.newTarget(r.newClient())} {
				r.ok(target.Scale(r.ctx, tillKey, scale.Action{Count: count}))
			}
			r.equal("writes", r.writes(), 1)
			r.equal("count", r.status().Count, count)
		}, roomForThree)
	}
}

func TestScaleRecordsReasonAndMetadata(t *testing.T) {
	onRig(t, func(r *rig) {
		r.create(till(2, "v1"))
		action := scale.Action{Count: 3, Reason: "load", Metadata: map[string]string{"policy": "cpu"}}
		r.ok(r.target.Scale(r.ctx, tillKey, action))
		details, err := r.c.GetJobUpdate(r.ctx, r.status().Update)
		r.ok(err)
		r.equal("message", details.UpdateEvents[0].GetMessage(), "load")
		r.equal("has metadata", slices.ContainsFunc(details.Update.Summary.Metadata, (&aurora.Metadata{Key: "policy", Value: "cpu"}).Equals), true)
		r.equal("watch", details.Update.Instructions.Settings.MinWaitInInstanceRunningMs, int32(0))

		action.Count = 1
		r.ok(r.target.Scale(r.ctx, tillKey, action))
		r.equal("message", r.srv.Calls("killTasks")[0].Args.(*aurora.AuroraSchedulerManagerKillTasksArgs).Message, "Scaled to 1: load [policy=cpu]")
	})
}

func TestScaleUpCopiesTheCommonestConfigAndRestartsNothing(t *testing.T) {
	for last, want := range []string{"0:v2 1:v1 2:v1 3:v1 4:v1", "0:v2 1:v2 2:v1 3:v1 4:v1", "0:v2 1:v2 2:v2 3:v1 4:v2"} {
		onRig(t, func(r *rig) {
			r.create(till(4, "v1"))
			canary := till(4, "v2")
			canary.Update.Only = []kiruna.InstanceRange{{Last: last}}
			r.deploy(canary, kiruna.DeployOptions{})
			before := len(r.srv.Tasks())
			r.ok(r.scale(5))
			r.wantActive(want)
			r.equal("new tasks", len(r.srv.Tasks())-before, 1)
		})
	}
}

func TestScaleUpLeavesNothingForTheNextDeploy(t *testing.T) {
	onRig(t, func(r *rig) {
		job := till(1, "")
		job.Executor, job.Owner, job.Docker = nil, new(""), &kiruna.Docker{Image: "till:1"}
		job.Ports, job.URIs = []string{"http"}, []kiruna.FetchURI{{URI: "file:///till"}}
		r.create(job)
		r.ok(r.scale(3))
		time.Sleep(time.Second)
		r.equal("update", r.deploy(job, kiruna.DeployOptions{KeepCount: true}), kiruna.UpdateKey{})
	})
}

func TestScaleUpOverInstancesThatAreBeingKilled(t *testing.T) {
	for name, tt := range map[string]struct {
		kill, timeout time.Duration
		want          string
	}{
		"waits for their ids":         {3 * time.Second, time.Hour, "0:v1 1:v1 2:v1"},
		"goes round a long kill":      {70 * time.Second, time.Hour, "0:v1 3:v1 4:v1"},
		"goes round to keep its time": {30 * time.Second, 20 * time.Second, "0:v1 3:v1 4:v1"},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				r.create(till(3, "v1"))
				r.ok(r.scale(1))
				r.ok(r.target.Scale(r.within(tt.timeout), tillKey, scale.Action{Count: 3}))
				time.Sleep(tt.kill)
				r.wantActive(tt.want)
			}, auroratest.WithOutcomes(func(auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Kill: tt.kill} }))
		})
	}
}

func TestScaleUpSparesAnInstanceThatTurnsUp(t *testing.T) {
	onRig(t, func(r *rig) {
		r.create(till(2, "v1"))
		r.srv.Inject(auroratest.Fault{Method: "getConfigSummary", Delay: 10 * time.Second, Times: 1})
		time.AfterFunc(time.Second, func() {
			canary := till(3, "v2")
			canary.Update.Only = []kiruna.InstanceRange{{First: 2, Last: 2}}
			r.deploy(canary, kiruna.DeployOptions{Detach: true})
		})
		r.ok(r.scale(4))
		r.wantActive("0:v1 1:v1 2:v2 3:v1")
	})
}

func TestScaleUpKeepsInstancesThatFailToStart(t *testing.T) {
	onRig(t, func(r *rig) {
		r.create(till(1, "v1"))
		r.ok(r.scale(3))
		time.Sleep(time.Second)
		for _, task := range r.srv.Tasks()[1:] {
			r.ok(r.srv.ReportTask(task.ID, aurora.ScheduleStatus_FAILED, ""))
		}
		r.wantActive("0:v1 1:v1 2:v1")
		r.equal("ready", r.status().Ready, true)
	}, auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: t.Instance > 0} }))
}

// onStuckScaleUp starts with a scale-up to five, by a process that is gone, of which two instances cannot be placed.
func onStuckScaleUp(t *testing.T, test func(*rig)) {
	t.Helper()
	onRig(t, func(r *rig) {
		r.create(till(2, "v1"))
		other := r.newTarget(r.newClient())
		r.ok(other.Scale(r.ctx, tillKey, scale.Action{Count: 5}))
		other.Close()
		time.Sleep(time.Second)
		r.srv.ResetCalls()
		test(r)
	}, roomForThree)
}

func TestStuckScaleUpGivesWay(t *testing.T) {
	for name, test := range map[string]func(*rig){
		"to more": func(r *rig) {
			r.ok(r.scale(6))
			r.wantActive("0:v1 1:v1 2:v1 3:v1 4:v1 5:v1")
		},
		"to fewer": func(r *rig) {
			r.ok(r.scale(2))
			r.wantActive("0:v1 1:v1")
		},
		"to a deploy": func(r *rig) {
			job := till(1, "v2")
			job.CPU, job.Update.BatchSize = 0.25, 5
			r.deploy(job, kiruna.DeployOptions{KeepCount: true})
			r.wantActive("0:v2 1:v2 2:v2 3:v2 4:v2")
		},
		"to a restart": func(r *rig) {
			_, err := r.c.Restart(r.within(time.Minute), tillKey, kiruna.RestartOptions{Instances: []int32{0}, BatchSize: 3}) // two are down
			r.equal("locked", errors.Is(err, kiruna.ErrJobUpdating), false)
			r.equal("restarts", r.srv.Count("restartShards"), 1)
		},
		"in time, to a target that only watches": func(r *rig) {
			status := r.status()
			r.equal("ready, running and pending", []any{status.Ready, status.Running, status.Pending}, []any{false, 3, 2})
			time.Sleep(2*time.Minute + 5*time.Second)
			status = r.status()
			r.equal("ready and count", []any{status.Ready, status.Count}, []any{true, 5})
		},
		"in time, after a repeat": func(r *rig) {
			r.ok(r.scale(5))
			time.Sleep(3 * time.Minute)
			r.equal("ready", r.status().Ready, true)
		},
		"but not to a target that keeps it": func(r *rig) {
			r.target = scale.NewTargetWithOptions(r.c, scale.Options{KeepStuckScaleUps: true})
			defer r.target.Close()
			r.ok(r.scale(5))
			time.Sleep(time.Minute)
			r.equal("stuck", r.status().Stuck, false)
			time.Sleep(2 * time.Minute)
			r.equal("ready and writes", []any{r.status().Ready, r.writes()}, []any{false, 0})
			r.equal("stuck", r.status().Stuck, true)
			r.ok(r.scale(2))
			r.wantActive("0:v1 1:v1")
		},
		"but not to a dry run or a deploy that is refused": func(r *rig) {
			r.ok(r.target.Scale(r.ctx, tillKey, scale.Action{Count: 1, DryRun: true}))
			job := till(5, "v2")
			job.Production = true
			_, err := r.c.Deploy(r.ctx, job, kiruna.DeployOptions{})
			r.says(err, "quota")
			r.equal("aborts and kills", r.srv.Count("abortJobUpdate", "killTasks"), 0)
		},
		"but not once a person has paused it": func(r *rig) {
			r.ok(r.c.PauseJobUpdate(r.ctx, r.status().Update, "hands off"))
			time.Sleep(3 * time.Minute)
			r.fails(r.scale(2), scale.ErrSkipped)
			_, err := r.c.Deploy(r.ctx, till(2, "v2"), kiruna.DeployOptions{})
			r.fails(err, kiruna.ErrJobUpdating)
			r.equal("writes", r.writes(), 0)
		},
	} {
		t.Run(name, func(t *testing.T) { onStuckScaleUp(t, test) })
	}
}

func TestScaleSkipsDuringSomeoneElsesUpdate(t *testing.T) {
	onRig(t, func(r *rig) {
		r.create(till(3, "v1"))
		key := r.deploy(till(4, "v1"), kiruna.DeployOptions{Detach: true}) // stuck, and much like a scale-up
		r.srv.ResetCalls()
		for count := 3; count <= 5; count++ {
			r.fails(r.scale(count), scale.ErrSkipped)
			r.fails(r.target.Scale(r.ctx, tillKey, scale.Action{Count: count, DryRun: true}), kiruna.ErrJobUpdating)
			r.equal("update", r.status().Update, key)
			time.Sleep(time.Minute)
		}
		r.equal("writes", r.writes(), 0)
	}, roomForThree)
}

func TestScaleSkipsAnUpdateThatBeatsItsWrite(t *testing.T) {
	for method, count := range map[string]int{"killTasks": 1, "startJobUpdate": 3} {
		onRig(t, func(r *rig) {
			r.create(till(2, "v1"))
			r.srv.Inject(auroratest.Fault{Method: method, Delay: 2 * time.Second, Times: 1})
			time.AfterFunc(time.Second, func() { r.deploy(till(2, "v2"), kiruna.DeployOptions{Detach: true}) })
			r.fails(r.scale(count), scale.ErrSkipped)
			r.wantActive("0:v2 1:v2")
		})
	}
}

func TestScaleAfterALostReply(t *testing.T) {
	for _, kind := range []auroratest.FaultKind{auroratest.DropBefore, auroratest.DropAfter, auroratest.ApplyLate, auroratest.PersistAfter} {
		onRig(t, func(r *rig) {
			r.create(till(2, "v1"))
			for _, method := range []string{"startJobUpdate", "killTasks"} {
				r.srv.Inject(auroratest.Fault{Method: method, Kind: kind, Late: 5 * time.Second, Times: 1})
			}
			r.ok(r.scale(4))
			r.wantActive("0:v1 1:v1 2:v1 3:v1")
			r.ok(r.scale(3))
			r.wantActive("0:v1 1:v1 2:v1")
			r.equal("tasks ever", len(r.srv.Tasks()), 4)
		})
	}
}

func TestScaleOwnsUpToDoubt(t *testing.T) {
	onRig(t, func(r *rig) {
		r.create(till(2, "v1"))
		r.srv.Inject(auroratest.Fault{Method: "killTasks", Kind: auroratest.DropBefore})
		err := r.scale(1)
		r.fails(err, kiruna.ErrOutcomeUnknown)
		r.equal("skipped", errors.Is(err, scale.ErrSkipped), false)
	})
}

func TestConcurrentScalesEndAtOneOfTheirCounts(t *testing.T) {
	for seed := range uint64(20) {
		onRig(t, func(r *rig) {
			r.create(till(4, "v1"))
			first, random := r.srv.Tasks()[0], rand.New(rand.NewPCG(seed, 0))
			counts := []int{1 + random.IntN(9), 1 + random.IntN(9), 1 + random.IntN(9)}
			var calls sync.WaitGroup
			for _, count := range counts {
				calls.Go(func() {
					if err := r.scale(count); err != nil {
						r.Error(err)
					}
				})
			}
			calls.Wait()
			if got := r.status().Count; !slices.Contains(counts, got) {
				r.Errorf("count %d after scaling to %v", got, counts)
			}
			r.equal("first task", r.srv.Tasks()[0].Status, first.Status)
		})
	}
}

func TestTwoProcessesGrowOnce(t *testing.T) {
	onRig(t, func(r *rig) {
		r.create(till(1, "v1"))
		r.srv.Inject(auroratest.Fault{Method: "startJobUpdate", Delay: time.Second})
		other, result := r.newTarget(r.newClient()), make(chan error)
		go func() { result <- other.Scale(r.ctx, tillKey, scale.Action{Count: 3}) }()
		r.ok(errors.Join(r.scale(3), <-result))
		r.wantActive("0:v1 1:v1 2:v1")
	})
}

func TestScaleRefuses(t *testing.T) {
	onRig(t, func(r *rig) {
		r.fails(r.scale(2), kiruna.ErrNotFound)
		batch := till(2, "v1")
		batch.Service = false
		r.create(batch)
		r.says(r.scale(1), "only a service")
		for _, count := range []int{0, -1, 1 << 30} {
			r.says(r.scale(count), "count must be")
		}
		r.says(r.target.Scale(r.ctx, tillKey, scale.Action{Count: 1, Metadata: map[string]string{"kiruna.scale": ""}}), "reserved")
		r.says(r.target.Scale(r.ctx, aurora.JobKey{}, scale.Action{Count: 1}), "role")
		r.equal("writes", r.writes(), 0)
	})
}

func TestScalePassesOnARefusal(t *testing.T) {
	onRig(t, func(r *rig) {
		r.c = r.newClient(kiruna.WithBasicAuth("ada", "secret"))
		r.create(till(2, "v1"))
		r.target = r.newTarget(r.newClient(kiruna.WithBasicAuth("guest", "secret")))
		r.fails(r.scale(1), kiruna.ErrForbidden)
		r.fails(r.scale(3), kiruna.ErrForbidden)
	}, auroratest.WithUsers(auroratest.User{Name: "ada", Password: "secret", Admin: true}, auroratest.User{Name: "guest", Password: "secret"}))
}

// gorealis gives an update an owner with no user, and to the scheduler that differs from an empty one.
func TestScaleUpKeepsAnOwnerWithoutAUser(t *testing.T) {
	onRig(t, func(r *rig) {
		request, err := till(1, "v1").UpdateRequest()
		r.ok(err)
		request.TaskConfig.Owner = &aurora.Identity{User: rpc.Absent}
		_, err = r.c.StartJobUpdate(r.ctx, request, "")
		r.ok(err)
		time.Sleep(time.Minute)

		r.ok(r.scale(2))
		r.wantActive("0:v1 1:v1")
		summary, err := r.c.GetConfigSummary(r.ctx, tillKey)
		r.ok(err)
		r.equal("configurations", len(summary.Groups), 1)
	})
}
