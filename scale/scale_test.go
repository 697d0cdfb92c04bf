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
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/scale"
)

func TestScaleFillsGapsAndKillsTheHighest(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(6, "v1"))
		_, err := r.Client.KillInstances(r.Ctx, rig.TillKey, 1, 3, 4)
		r.OK(err)
		r.wantActive("0:v1 2:v1 5:v1")

		r.OK(r.scale(5))
		r.wantActive("0:v1 1:v1 2:v1 3:v1 5:v1")
		r.Equal("tasks ever", len(r.Server.Tasks()), 8)
		r.OK(r.scale(3))
		r.wantActive("0:v1 1:v1 2:v1")
	})
}

func TestScaleIsSafeToRepeat(t *testing.T) {
	for _, count := range []int{1, 5} {
		onScene(t, func(r *scene) {
			r.Create(rig.Till(3, "SLOWKILL"))
			for _, target := range []*scale.Target{r.target, r.target, r.newTarget(r.NewClient())} {
				r.OK(target.Scale(r.Ctx, rig.TillKey, scale.Action{Count: count}))
			}
			r.Equal("writes", r.Server.Count("addInstances", "killTasks"), 1)
			r.Equal("count", r.status().Count, count)
		}, roomForThree)
	}
}

func TestScaleRecordsReasonAndMetadata(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(3, "v1"))
		rig.Must(r.Client.KillInstances(r.Ctx, rig.TillKey, 1))
		action := scale.Action{Count: 3, Reason: "load", Metadata: map[string]string{"policy": "cpu"}}
		r.OK(r.target.Scale(r.Ctx, rig.TillKey, action))
		details := rig.Must(r.Client.GetJobUpdateDetails(r.Ctx, aurora.JobUpdateQuery{}))[0]
		r.Equal("status", details.Update.Summary.State.Status, aurora.JobUpdateStatus_ABORTED)
		r.Equal("message", details.UpdateEvents[0].GetMessage(), "load")
		r.Equal("has metadata", slices.ContainsFunc(details.Update.Summary.Metadata, (&aurora.Metadata{Key: "policy", Value: "cpu"}).Equals), true)
		r.Equal("watch", details.Update.Instructions.Settings.MinWaitInInstanceRunningMs, int32(0))

		action.Count = 1
		r.OK(r.target.Scale(r.Ctx, rig.TillKey, action))
		r.Equal("message", r.Server.Calls("killTasks")[1].Args.(*aurora.AuroraSchedulerManagerKillTasksArgs).Message, "Scaled to 1: load [policy=cpu]")
	})
}

func TestScaleUpCopiesTheCommonestConfigAndRestartsNothing(t *testing.T) {
	for last, want := range []string{"0:v2 1:v1 2:v1 3:v1 4:v1", "0:v2 1:v2 2:v1 3:v1 4:v1", "0:v2 1:v2 2:v2 3:v1 4:v2"} {
		onScene(t, func(r *scene) {
			r.Create(rig.Till(4, "v1"))
			canary := rig.Till(4, "v2")
			canary.Update.Only = []kiruna.InstanceRange{{Last: last}}
			r.deploy(canary, kiruna.DeployOptions{})
			before := len(r.Server.Tasks())
			r.OK(r.scale(5))
			r.wantActive(want)
			r.Equal("new tasks", len(r.Server.Tasks())-before, 1)
		})
	}
}

func TestScaleUpLeavesNothingForTheNextDeploy(t *testing.T) {
	onScene(t, func(r *scene) {
		job := rig.Till(1, "")
		job.Processes, job.Owner, job.Docker = nil, new(""), &kiruna.Docker{Image: "till:1"}
		job.Ports, job.URIs = []string{"http"}, []kiruna.FetchURI{{URI: "file:///till"}}
		r.Create(job)
		r.OK(r.scale(3))
		time.Sleep(time.Second)
		r.Equal("update", r.deploy(job, kiruna.DeployOptions{KeepCount: true}), kiruna.UpdateKey{})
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
			onScene(t, func(r *scene) {
				r.Create(rig.Till(3, "v1"))
				r.OK(r.scale(1))
				r.OK(r.target.Scale(r.Within(tt.timeout), rig.TillKey, scale.Action{Count: 3}))
				time.Sleep(tt.kill)
				r.wantActive(tt.want)
			}, auroratest.WithOutcomes(func(auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Kill: tt.kill} }))
		})
	}
}

func TestScaleUpSparesAnInstanceThatTurnsUp(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(2, "v1"))
		r.Server.Inject(auroratest.Fault{Method: "getConfigSummary", Delay: 20 * time.Second, Times: 1})
		time.AfterFunc(2*time.Second, func() {
			canary := rig.Till(3, "v2")
			canary.Update.Only = []kiruna.InstanceRange{{First: 2, Last: 2}}
			r.deploy(canary, kiruna.DeployOptions{Detach: true})
		})
		r.OK(r.scale(4))
		r.wantActive("0:v1 1:v1 2:v2 3:v1")
	})
}

func TestScaleUpKeepsInstancesThatFailToStart(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(1, "v1"))
		r.OK(r.scale(3))
		time.Sleep(time.Second)
		for _, task := range r.Server.Tasks()[1:] {
			r.OK(r.Server.ReportTask(task.ID, aurora.ScheduleStatus_FAILED, ""))
		}
		r.wantActive("0:v1 1:v1 2:v1")
		r.Equal("ready", r.status().Ready, true)
	}, auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: t.Instance > 0} }))
}

// onOldScaleUp starts with a scale-up to five as release 260e144 made it. Two of its instances cannot be placed.
func onOldScaleUp(t *testing.T, test func(*scene)) {
	t.Helper()
	onScene(t, func(r *scene) {
		r.Create(rig.Till(2, "v1"))
		request := rig.Must(rig.Till(5, "v1").UpdateRequest())
		request.Metadata = []*aurora.Metadata{{Key: "kiruna.scale", Value: "5"}}
		request.Settings = &aurora.JobUpdateSettings{
			UpdateGroupSize: 3, MaxFailedInstances: 3, UpdateOnlyTheseInstances: []*aurora.Range{{First: 2, Last: 4}},
		}
		rig.Must(r.Client.StartJobUpdate(r.Ctx, request, ""))
		time.Sleep(time.Second)
		r.Server.ResetCalls()
		test(r)
	}, roomForThree)
}

func TestAnActiveScaleUpGivesWay(t *testing.T) {
	for name, test := range map[string]func(*scene){
		"to more": func(r *scene) {
			r.OK(r.scale(6))
			r.wantActive("0:v1 1:v1 2:v1 3:v1 4:v1 5:v1")
		},
		"to fewer": func(r *scene) {
			r.OK(r.scale(2))
			r.wantActive("0:v1 1:v1")
		},
		"to a deploy": func(r *scene) {
			job := rig.Till(1, "v2")
			job.CPU, job.Update.BatchSize = 0.25, 5
			r.deploy(job, kiruna.DeployOptions{KeepCount: true})
			r.wantActive("0:v2 1:v2 2:v2 3:v2 4:v2")
		},
		"to a restart": func(r *scene) {
			_, err := r.Client.Restart(r.Within(time.Minute), rig.TillKey, kiruna.RestartOptions{Instances: []int32{0}, BatchSize: 3}) // two are down
			r.Equal("locked", errors.Is(err, kiruna.ErrJobUpdating), false)
			r.Equal("restarts", r.Server.Count("restartShards"), 1)
		},
		"to the same count": func(r *scene) {
			r.OK(r.scale(5))
			r.Equal("update", r.status().Update, kiruna.UpdateKey{})
		},
		"but not to a status": func(r *scene) {
			r.status()
			time.Sleep(4 * time.Minute)
			status := r.status()
			r.Equal("ready, running and pending", []any{status.Ready, status.Running, status.Pending}, []any{true, 3, 2})
			r.Equal("writes", r.writes(), 0)
		},
		"but not to a dry run or a deploy that is refused": func(r *scene) {
			r.OK(r.target.Scale(r.Ctx, rig.TillKey, scale.Action{Count: 1, DryRun: true}))
			job := rig.Till(5, "v2")
			job.Production = true
			_, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})
			r.Fails(err, nil, "quota")
			r.Equal("aborts and kills", r.Server.Count("abortJobUpdate", "killTasks"), 0)
		},
		"but not once a person has paused it": func(r *scene) {
			r.OK(r.Client.PauseJobUpdate(r.Ctx, r.status().Update, "hands off"))
			time.Sleep(3 * time.Minute)
			r.Fails(r.scale(2), scale.ErrSkipped)
			_, err := r.Client.Deploy(r.Ctx, rig.Till(2, "v2"), kiruna.DeployOptions{})
			r.Fails(err, kiruna.ErrJobUpdating)
			r.Equal("writes", r.writes(), 0)
		},
	} {
		t.Run(name, func(t *testing.T) { onOldScaleUp(t, test) })
	}
}

func TestScaleSkipsDuringSomeoneElsesUpdate(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(3, "v1"))
		key := r.deploy(rig.Till(4, "v1"), kiruna.DeployOptions{Detach: true}) // stuck, and much like a scale-up
		r.Server.ResetCalls()
		for count := 3; count <= 5; count++ {
			r.Fails(r.scale(count), scale.ErrSkipped)
			r.Fails(r.target.Scale(r.Ctx, rig.TillKey, scale.Action{Count: count, DryRun: true}), kiruna.ErrJobUpdating)
			r.Equal("update", r.status().Update, key)
			time.Sleep(time.Minute)
		}
		r.Equal("writes", r.writes(), 0)
	}, roomForThree)
}

func TestScaleSkipsAnUpdateThatBeatsItsWrite(t *testing.T) {
	for method, count := range map[string]int{"killTasks": 1, "addInstances": 3} {
		onScene(t, func(r *scene) {
			r.Create(rig.Till(2, "v1"))
			r.Server.Inject(auroratest.Fault{Method: method, Delay: 2 * time.Second, Times: 1})
			time.AfterFunc(7*time.Second, func() { r.StartUpdate(rig.Till(2, "v2")) })
			r.Fails(r.scale(count), scale.ErrSkipped)
			time.Sleep(time.Minute)
			r.wantActive("0:v2 1:v2")
		})
	}
}

// scaleAgainAndAgain repeats a scale that was skipped or is in doubt, as an autoscaler would.
func (r *scene) scaleAgainAndAgain(target *scale.Target, count int) {
	for range 10 {
		err := target.Scale(r.Ctx, rig.TillKey, scale.Action{Count: count})
		if err == nil {
			return
		}
		if !errors.Is(err, scale.ErrSkipped) && !errors.Is(err, kiruna.ErrOutcomeUnknown) {
			r.Error(err)
		}
		time.Sleep(10 * time.Second)
	}
	r.Error("the count was never set")
}

func TestScaleAfterALostReply(t *testing.T) {
	for _, kind := range []auroratest.FaultKind{auroratest.DropBefore, auroratest.DropAfter, auroratest.ApplyLate, auroratest.PersistAfter} {
		onScene(t, func(r *scene) {
			r.Create(rig.Till(2, "v1"))
			for _, method := range []string{"startJobUpdate", "addInstances", "killTasks"} {
				r.Server.Inject(auroratest.Fault{Method: method, Kind: kind, Late: 5 * time.Second, Times: 1})
			}
			r.scaleAgainAndAgain(r.target, 4)
			r.wantActive("0:v1 1:v1 2:v1 3:v1")
			r.scaleAgainAndAgain(r.target, 3)
			r.wantActive("0:v1 1:v1 2:v1")
			r.Equal("tasks ever", len(r.Server.Tasks()), 4)
		})
	}
}

func TestScaleOwnsUpToDoubt(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(2, "v1"))
		r.Server.Inject(auroratest.Fault{Method: "killTasks", Kind: auroratest.DropBefore})
		err := r.scale(1)
		r.Fails(err, kiruna.ErrOutcomeUnknown)
		r.Equal("skipped", errors.Is(err, scale.ErrSkipped), false)
	})
}

func TestConcurrentScalesEndAtOneOfTheirCounts(t *testing.T) {
	for seed := range uint64(20) {
		onScene(t, func(r *scene) {
			r.Create(rig.Till(4, "v1"))
			first, random := r.Server.Tasks()[0], rand.New(rand.NewPCG(seed, 0))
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
			r.Equal("first task", r.Server.Tasks()[0].Status, first.Status)
		})
	}
}

func TestTwoProcessesGrowOnce(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(1, "v1"))
		r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Delay: time.Second})
		var both sync.WaitGroup
		for _, target := range []*scale.Target{r.target, r.newTarget(r.NewClient())} {
			both.Go(func() { r.scaleAgainAndAgain(target, 3) })
		}
		both.Wait()
		r.wantActive("0:v1 1:v1 2:v1")
	})
}

func TestScaleRefuses(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Fails(r.scale(2), kiruna.ErrNotFound)
		batch := rig.Till(2, "v1")
		batch.Service = false
		r.Create(batch)
		r.Fails(r.scale(1), nil, "only a service")
		for _, count := range []int{0, -1, 1 << 30} {
			r.Fails(r.scale(count), nil, "count must be")
		}
		r.Fails(r.target.Scale(r.Ctx, rig.TillKey, scale.Action{Count: 1, Metadata: map[string]string{"kiruna.scale": ""}}), nil, "reserved")
		r.Fails(r.target.Scale(r.Ctx, aurora.JobKey{}, scale.Action{Count: 1}), nil, "role")
		r.Equal("writes", r.writes(), 0)
	})
}

func TestScalePassesOnARefusal(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Client = r.NewClient(kiruna.WithBasicAuth("ada", "secret"))
		r.Create(rig.Till(2, "v1"))
		r.target = r.newTarget(r.NewClient(kiruna.WithBasicAuth("guest", "secret")))
		r.Fails(r.scale(1), kiruna.ErrForbidden)
		r.Fails(r.scale(3), kiruna.ErrForbidden)
	}, auroratest.WithUsers(auroratest.User{Name: "ada", Password: "secret", Admin: true}, auroratest.User{Name: "guest", Password: "secret"}))
}

// gorealis gives an update an owner with no user, and to the scheduler that differs from an empty one.
func TestScaleUpKeepsAnOwnerWithoutAUser(t *testing.T) {
	onScene(t, func(r *scene) {
		request, err := rig.Till(1, "v1").UpdateRequest()
		r.OK(err)
		request.TaskConfig.Owner = &aurora.Identity{User: rpc.Absent}
		_, err = r.Client.StartJobUpdate(r.Ctx, request, "")
		r.OK(err)
		time.Sleep(time.Minute)

		r.OK(r.scale(3))
		rig.Must(r.Client.KillInstances(r.Ctx, rig.TillKey, 1))
		r.OK(r.scale(3))
		r.wantActive("0:v1 1:v1 2:v1")
		summary, err := r.Client.GetConfigSummary(r.Ctx, rig.TillKey)
		r.OK(err)
		r.Equal("configurations", len(summary.Groups), 1)
	})
}
