package history_test

import (
	"context"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
)

func (r *cluster) tryRevert(to string, opts kiruna.DeployOptions) (kiruna.Progress, error) {
	revert, err := history.FindRevert(r.Ctx, r.Client, rig.TillKey, to)
	if err != nil {
		return kiruna.Progress{}, err
	}
	return revert.Deploy(r.Ctx, r.Client, opts)
}

func (r *cluster) revert(to string) kiruna.UpdateKey {
	r.Helper()
	p, err := r.tryRevert(to, kiruna.DeployOptions{})
	r.OK(err)
	return p.Key
}

func (r *cluster) refuses(want error, phrases ...string) {
	r.Helper()
	_, err := r.tryRevert("", kiruna.DeployOptions{})
	r.Fails(err, want, phrases...)
}

func (r *cluster) running() (configs []*aurora.TaskConfig) {
	for _, task := range r.Server.Tasks() {
		if task.Status == aurora.ScheduleStatus_RUNNING {
			configs = append(configs, task.Config)
		}
	}
	return configs
}

func (r *cluster) wantRunning(want string) {
	r.Helper()
	var versions []string
	for _, config := range r.running() {
		_, rest, _ := strings.Cut(config.ExecutorConfig.Data, "./till ")
		versions = append(versions, rest[:2])
	}
	r.Equal("running", strings.Join(versions, " "), want)
}

func only(job kiruna.Job, instance int) kiruna.Job {
	job.Update.Only = []kiruna.InstanceRange{{First: instance, Last: instance}}
	return job
}

func TestRevertIsExact(t *testing.T) {
	onRig(t, func(r *cluster) {
		request, err := till(2, "v1").UpdateRequest()
		r.OK(err)
		request.TaskConfig.ExecutorConfig.Data = " " + request.TaskConfig.ExecutorConfig.Data + "\n" // as no Job gives it
		_, err = r.Client.DeployRequest(r.Ctx, request, kiruna.DeployOptions{})
		r.OK(err)
		stored := r.running()[0]

		v2 := till(2, "v2")
		v2.Update = kiruna.Update{Batches: []int{1, 3}, Watch: 7 * time.Second, MaxFailedInstances: 1}
		p, err := r.Client.Deploy(r.Ctx, v2, kiruna.DeployOptions{KeepCount: true}) // which names the instances that it finds
		r.OK(err)
		r.scale(4)
		_, err = r.Client.KillInstances(r.Ctx, rig.TillKey, 1)
		r.OK(err)
		time.Sleep(time.Second)

		key := r.revert("")
		r.Equal("configurations", r.running(), []*aurora.TaskConfig{stored, stored, stored})
		settings := func(key kiruna.UpdateKey) *aurora.JobUpdateSettings {
			details, err := r.Client.GetJobUpdate(r.Ctx, key)
			r.OK(err)
			details.Update.Instructions.Settings.UpdateOnlyTheseInstances = nil
			return details.Update.Instructions.Settings
		}
		r.Equal("settings", settings(key), settings(p.Key))
	})
}

func TestRevertNeverUndoesItself(t *testing.T) {
	onRig(t, func(r *cluster) {
		v1 := r.deploy(till(2, "v1"))
		r.deploy(till(2, "v2"))
		r.deploy(till(2, "v3"))
		for _, tt := range []struct{ to, want string }{{"", "v2 v2"}, {v1.ID, "v1 v1"}} {
			held, err := r.tryRevert(tt.to, kiruna.DeployOptions{Gate: always(kiruna.Hold)})
			r.Fails(err, kiruna.ErrHeld)
			r.Equal("the update of the second run", r.revert(tt.to), held.Key)
			r.Equal("the update of the third", r.revert(tt.to), kiruna.UpdateKey{})
			r.wantRunning(tt.want)
		}
		r.revert("") // one that named an update counts as a deploy
		r.wantRunning("v2 v2")
		r.deploy(till(2, "v4"))
		r.revert("")
		r.wantRunning("v2 v2")
	})
}

func TestRevertAfterADeployThatDidNotFinish(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.deploy(till(2, "v1"))
		r.deploy(till(2, "v2"))
		r.stop(till(2, "v3"), kiruna.Rollback)
		r.Equal("the update after a rollback", r.revert(""), kiruna.UpdateKey{})

		held := r.stop(till(2, "v4"), kiruna.Hold)
		r.refuses(kiruna.ErrJobUpdating)
		r.OK(r.Client.AbortJobUpdate(r.Ctx, held, ""))
		r.revert("")
		r.wantRunning("v2 v2")

		r.OK(r.Client.AbortJobUpdate(r.Ctx, r.stop(till(2, "v5"), kiruna.Hold), ""))
		r.deploy(till(2, "v5")) // the same deploy, in a second update
		r.revert("")
		r.wantRunning("v2 v2")
	})
}

func TestEarlierInstancesDiffered(t *testing.T) {
	for name, last := range map[string]kiruna.Job{
		"both were replaced":          till(2, "v3"),
		"one was new already":         till(2, "v2"),
		"one was left with its third": only(till(2, "v3"), 1),
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				v1 := r.deploy(till(2, "v1"))
				r.deploy(only(till(2, "v2"), 0))
				r.deploy(last)
				r.refuses(history.ErrDiffered)
				r.revert(v1.ID)
				r.wantRunning("v1 v1")
			})
		})
	}
}

func TestNothingToGoBackTo(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.deploy(till(2, "v1"))
		r.refuses(kiruna.ErrNotFound, "no earlier configuration")
		r.deploy(till(2, "v2"))
		_, err := r.tryRevert(r.deploy(till(1, "v2")).ID, kiruna.DeployOptions{})
		r.Fails(err, kiruna.ErrNotFound, "only removed instances")
		_, err = r.Client.KillJob(r.Ctx, rig.TillKey)
		r.OK(err)
		r.refuses(kiruna.ErrNotFound, "no instances")
	})
}

func TestRevertToBeforeAnSLA(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.deploy(till(3, "v1"))
		r.OK(r.Client.SetQuota(r.Ctx, "shop", &aurora.ResourceAggregate{Resources: []*aurora.Resource{
			{NumCpus: new(10.0)}, {RamMb: new(int64(1000))}, {DiskMb: new(int64(1000))},
		}}))
		v2 := till(3, "v2")
		v2.Tier, v2.SLA, v2.Update.SLAAware = "preferred", &kiruna.SLAPolicy{Count: new(1), Duration: time.Second}, true
		r.deploy(v2)
		r.revert("")
		r.wantRunning("v1 v1 v1")
	})
}

func v2Crashes(task auroratest.Task) (o auroratest.Outcome) {
	if rig.Version(task.Config) == "v2" {
		o.Exit = aurora.ScheduleStatus_FAILED
	}
	return o
}

func TestRevertKeepsAScaleAfterARollback(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.deploy(till(3, "v1"))
		p, _ := r.Client.Deploy(r.Ctx, till(1, "v2"), kiruna.DeployOptions{})
		r.Equal("status", p.Status, aurora.JobUpdateStatus_ROLLED_BACK)
		r.scale(2) // which is between the two counts
		r.revert("")
		r.wantRunning("v1 v1")
	}, auroratest.WithOutcomes(v2Crashes))
}

func TestRevertGoesPastAFailedDeploy(t *testing.T) {
	for name, batch := range map[string]int{"that reached one instance": 1, "that reached both": 2} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				r.deploy(till(2, "v1"))
				v2 := till(2, "v2")
				v2.Update.BatchSize, v2.Update.NoRollback = batch, true
				p, _ := r.Client.Deploy(r.Ctx, v2, kiruna.DeployOptions{})
				r.Equal("status", p.Status, aurora.JobUpdateStatus_FAILED)
				r.deploy(till(2, "v3"))
				r.revert("")
				r.wantRunning("v1 v1")
				r.Equal("the update of a second revert", r.revert(""), kiruna.UpdateKey{})
			}, auroratest.WithOutcomes(v2Crashes))
		})
	}
}

func TestRevertUndoesTheCount(t *testing.T) {
	for name, tt := range map[string]struct {
		deploy  kiruna.Job
		scaleTo int
		want    string
	}{
		"fewer":                  {till(1, "v2"), 0, "v2 v2 v2"},
		"more":                   {till(5, "v2"), 0, "v2 v2 v2"},
		"fewer, and a version":   {till(1, "v3"), 0, "v2 v2 v2"},
		"more, and a version":    {till(5, "v3"), 0, "v2 v2 v2"},
		"fewer, and then scaled": {till(1, "v3"), 2, "v2 v2"},
		"more, and then scaled":  {till(5, "v3"), 4, "v2 v2 v2 v2"},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				r.deploy(till(3, "v1"))
				r.deploy(till(3, "v2"))
				r.deploy(tt.deploy)
				if tt.scaleTo > 0 {
					r.scale(tt.scaleTo)
				}
				plan, err := r.find().Plan(r.Ctx, r.Client, kiruna.DeployOptions{})
				r.OK(err)
				r.Equal("whether the plan says that the size stays", strings.Contains(plan.String(), "been scaled since"), tt.scaleTo > 0)

				held, err := r.tryRevert("", kiruna.DeployOptions{Gate: always(kiruna.Hold)})
				r.Fails(err, kiruna.ErrHeld)
				r.Equal("the update of the second run", r.revert(""), held.Key)
				r.wantRunning(tt.want)

				r.scale(tt.deploy.Instances)
				r.Equal("the update of a run after another scale", r.revert(""), kiruna.UpdateKey{})
			})
		})
	}
}

func TestRevertKeepsAScaleThatCameAfterItWasFound(t *testing.T) {
	for name, headStart := range map[string]time.Duration{"before its deploy": time.Minute, "as it waits": 3 * time.Second} {
		for size, want := range map[int]string{1: "v1", 3: "v1 v1 v1", 5: "v1 v1 v1 v1 v1"} {
			t.Run(name+", to "+want, func(t *testing.T) {
				onRig(t, func(r *cluster) {
					r.deploy(till(2, "v1"))
					r.deploy(till(4, "v2"))
					revert := r.find()
					var scaling sync.WaitGroup
					defer scaling.Wait()
					scaling.Go(func() { r.scale(size) })
					time.Sleep(headStart)

					_, err := revert.Deploy(r.Ctx, r.Client, kiruna.DeployOptions{})
					r.OK(err)
					r.wantRunning(want)
				})
			})
		}
	}
}

func TestAScaleMakesThePlanOfARevertStale(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.deploy(till(2, "v1"))
		r.deploy(till(4, "v2"))
		revert := r.find()
		deployAfter := func(meanwhile func()) error {
			plan, err := revert.Plan(r.Ctx, r.Client, kiruna.DeployOptions{})
			r.OK(err)
			meanwhile()
			_, err = revert.Deploy(r.Ctx, r.Client, kiruna.DeployOptions{Plan: plan})
			return err
		}
		r.Fails(deployAfter(func() { r.scale(3) }), kiruna.ErrStale, "scaled")
		r.wantRunning("v2 v2 v2")
		r.OK(deployAfter(func() {}))
		r.wantRunning("v1 v1 v1")
	})
}

func TestTheSameRevertCarriesOnAsTheSizeChanges(t *testing.T) {
	for scaleTo, want := range map[int]string{1: "v1 v1 v1 v1", 3: "v1 v1 v1"} {
		onRig(t, func(r *cluster) {
			r.deploy(till(4, "v1"))
			v2 := till(1, "v2")
			v2.Update.Batches = []int{2} // so that the revert has added an instance when it pauses
			r.deploy(v2)
			revert := r.find()
			revert.KeepPauses = true
			r.scale(scaleTo)

			held, err := revert.Deploy(r.Ctx, r.Client, kiruna.DeployOptions{Gate: always(kiruna.Hold)})
			r.Fails(err, kiruna.ErrHeld)
			p, err := revert.Deploy(r.Ctx, r.Client, kiruna.DeployOptions{})
			r.OK(err)
			r.Equal("the update of the second call", p.Key, held.Key)
			r.wantRunning(want)
		})
	}
}

func TestRevertFindsAJobWhoseOnlyTaskIsBeingReplaced(t *testing.T) {
	for _, method := range []string{"getTasksStatus", "getTasksWithoutConfigs"} {
		t.Run(method, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				r.deploy(till(1, "v1"))
				r.deploy(till(1, "v2"))
				r.OK(r.Client.ForceTaskState(r.Ctx, r.Active(rig.TillKey)[0].ID, aurora.ScheduleStatus_DRAINING))
				r.Server.Inject(auroratest.Fault{Method: method, HalfWrite: 5 * time.Second, Times: 1})
				r.revert("")
				r.wantRunning("v1")
			})
		})
	}
}

func (r *cluster) find() *history.Revert {
	r.Helper()
	revert, err := history.FindRevert(r.Ctx, r.Client, rig.TillKey, "")
	r.OK(err)
	return revert
}

func TestRevertKeepsBatchesAndDropsPauses(t *testing.T) {
	for _, sizes := range [][]int{nil, {1, 2}} {
		onRig(t, func(r *cluster) {
			r.deploy(till(3, "v1"))
			v2 := till(3, "v2")
			v2.Update.Batches = sizes
			r.deploy(v2)
			gated := rig.Must(r.find().Plan(r.Ctx, r.Client, kiruna.DeployOptions{Gate: always(kiruna.Continue)}))
			plain := rig.Must(r.find().Plan(r.Ctx, r.Client, kiruna.DeployOptions{}))
			r.Equal("pauses with a gate, and without", []bool{gated.AutoPause, plain.AutoPause}, []bool{true, false})
			r.Equal("batches", plain.Batches, gated.Batches)

			_, err := r.tryRevert("", kiruna.DeployOptions{Detach: true})
			r.OK(err)
			time.Sleep(time.Minute)
			r.wantRunning("v1 v1 v1")
		})
	}
}

func TestRevertToTheStartOfAnID(t *testing.T) {
	onRig(t, func(r *cluster) {
		v1 := r.deploy(till(1, "v1"))
		r.deploy(till(1, "v2"))
		r.deploy(till(1, "v3"))
		r.revert(v1.ID[:8])
		r.wantRunning("v1")

		for seen := map[byte]bool{}; r.Ctx.Err() == nil; {
			r.deploy(till(1, "v4"+time.Now().Format(time.TimeOnly)))
			clear(seen)
			for _, e := range r.read().Entries {
				if seen[e.Key.ID[0]] {
					_, err := r.tryRevert(e.Key.ID[:1], kiruna.DeployOptions{})
					r.Fails(err, nil, "updates start with")
					return
				}
				seen[e.Key.ID[0]] = true
			}
		}
	})
}

func TestRevertIsBoundToItsPlan(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.deploy(till(2, "v1"))
		r.deploy(till(2, "v2"))
		revert := r.find()
		plan := rig.Must(revert.Plan(r.Ctx, r.Client, kiruna.DeployOptions{}))
		r.deploy(till(2, "v3"))
		_, err := revert.Deploy(r.Ctx, r.Client, kiruna.DeployOptions{Plan: plan})
		r.Fails(err, kiruna.ErrStale)
		r.wantRunning("v3 v3")
	})
}

func TestRevertWithDefaultDockerParameters(t *testing.T) {
	onRig(t, func(r *cluster) {
		for _, version := range []string{"v1", "v2"} {
			job := till(2, version)
			job.Docker = &kiruna.Docker{Image: "till:" + version}
			r.deploy(job)
		}
		r.revert("")
		r.wantRunning("v1 v1")
	}, auroratest.WithDefaultDockerParameter("log-driver", "journald"))
}

func TestRoutineWorkKeepsTheHistory(t *testing.T) {
	for name, work := range map[string]func(*cluster){
		"twelve scale-ups": func(r *cluster) {
			for count := range 12 {
				r.scale(13 + count)
			}
		},
		"a surged roll of twelve hosts": func(r *cluster) {
			var hosts []string
			for _, host := range auroratest.Hosts(12) {
				hosts = append(hosts, host.Name)
			}
			client := r.NewClient(kiruna.WithBasicAuth("ana", "pw"), kiruna.WithPollInterval(2*time.Second))
			_, err := roll.Run(r.Ctx, client, hosts, roll.Options{
				StateFile: filepath.Join(r.TempDir(), "state"), Drain: surged, Settle: time.Nanosecond,
				Exec: func(context.Context, string) error { return nil },
			})
			r.OK(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				for _, version := range []string{"v1", "v2"} {
					job := till(12, version)
					job.Update.BatchSize = 12
					r.deploy(job)
				}
				work(r)
				time.Sleep(40 * time.Minute)
				size := len(r.running())
				r.revert("")
				r.wantRunning(strings.TrimSpace(strings.Repeat("v1 ", size)))
			}, auroratest.WithHosts(auroratest.Hosts(12)...))
		})
	}
}

var surged = drain.Options{Surge: []drain.Pattern{"*/*/*"}}

func TestRevertNeverCountsASpare(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.deploy(till(3, "v1"))
		r.deploy(till(2, "v2"))
		client, kill := r.NewProcess(kiruna.WithBasicAuth("ana", "pw"))
		drained := make(chan error)
		go func() {
			_, err := drain.Run(r.Ctx, client, []string{r.Task(rig.TillKey, 0).Host}, surged)
			drained <- err
		}()
		for len(r.Active(rig.TillKey)) < 3 && r.Ctx.Err() == nil {
			time.Sleep(time.Second)
		}
		kill()
		r.Fails(<-drained, nil)
		r.Equal("the count to go back to", r.find().Request.InstanceCount, int32(3))

		r.revert(r.read().Entries[1].Key.ID) // which keeps the size
		time.Sleep(time.Minute)
		r.wantRunning("v1 v1")
	})
}

func TestARevertIsStaleAfterAnotherDeploy(t *testing.T) {
	for name, headStart := range map[string]time.Duration{"that came first": 6 * time.Minute, "that it waited for": 0} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				r.Deploy(till(1, "v1"))
				r.Deploy(till(1, "v2"))
				revert := r.find()
				l := rig.Must(lease.Of(r.Client).Take(r.Ctx, rig.TillKey, lease.Purpose{Operation: "deploy"}, nil))
				go func() {
					time.Sleep(time.Second)
					r.StartUpdate(till(1, "v3"))
					time.Sleep(5 * time.Minute)
					l.Release(r.Ctx)
				}()
				time.Sleep(headStart)
				_, err := revert.Deploy(r.Ctx, r.Client, kiruna.DeployOptions{})
				r.Fails(err, kiruna.ErrStale, "has been deployed")
				time.Sleep(time.Minute)
				r.wantRunning("v3")
			})
		})
	}
}

func TestARevertGoesOnAfterAScaleOrADeployThatWasRolledBack(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Deploy(till(1, "v1"))
		r.Deploy(till(1, "v3"))
		revert := r.find()
		r.scale(2)
		p, _ := r.Client.Deploy(r.Ctx, till(2, "v2"), kiruna.DeployOptions{})
		r.Equal("status", p.Status, aurora.JobUpdateStatus_ROLLED_BACK)
		rig.Must(revert.Deploy(r.Ctx, r.Client, kiruna.DeployOptions{}))
		r.Equal("the update of a rerun", r.revert(""), kiruna.UpdateKey{})
		r.wantRunning("v1 v1")
	}, auroratest.WithOutcomes(v2Crashes))
}

// Release 260e144 started such a revert.
func TestARevertThatOverwroteALaterDeployIsCarriedOn(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Deploy(till(1, "v1"))
		r.Deploy(till(1, "v2"))
		revert := r.find()
		r.Deploy(till(1, "v3"))
		begun := rig.Must(r.Client.DeployRequest(r.Ctx, revert.Request, kiruna.DeployOptions{KeepCount: true, Detach: true}))
		r.Equal("the job, with no live task", r.State(rig.TillKey), "0:v3:KILLING")
		r.Equal("the rerun's update", r.revert(""), begun.Key)
		r.Equal("the update of the next", r.revert(""), kiruna.UpdateKey{})
		r.wantRunning("v1")
	})
}

func TestTheRevertOfAJobThatHasGoneHasNoPlan(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Deploy(till(2, "v1"))
		r.Deploy(till(3, "v2"))
		revert := r.find()
		rig.Must(r.Client.KillJob(r.Ctx, rig.TillKey))
		_, err := revert.Deploy(r.Ctx, r.Client, kiruna.DeployOptions{})
		r.Fails(err, kiruna.ErrNotFound, "no instances")
		_, err = revert.Plan(r.Ctx, r.Client, kiruna.DeployOptions{})
		r.Fails(err, kiruna.ErrNotFound, "no instances")
	})
}

func TestAJobHasNotGoneIfAnUpdateBeginsBetweenThePlansReads(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Deploy(till(1, "v1"))
		r.Deploy(till(1, "v2"))
		revert := r.find()
		r.Server.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", Delay: time.Second, Times: 1})
		time.AfterFunc(time.Second-time.Millisecond, func() { r.StartUpdate(till(1, "v3")) })
		_, err := revert.Plan(r.Ctx, r.Client, kiruna.DeployOptions{})
		r.Fails(err, kiruna.ErrStale, "has been deployed")
	})
}

// While the only instance is being replaced, the plan has no count to show as kept.
func TestAPlanThatKeepsTheCountAndShowsNoneIsTheRevertsOwn(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Deploy(till(2, "v1"))
		r.Deploy(till(3, "v2"))
		revert := r.find()
		r.scale(1)
		time.Sleep(time.Minute)
		begun := rig.Must(revert.Deploy(r.Ctx, r.Client, kiruna.DeployOptions{Detach: true}))
		p, err := revert.Deploy(r.Ctx, r.Client, kiruna.DeployOptions{})
		r.OK(err)
		r.Equal("the update of the second call", p.Key, begun.Key)
		r.wantRunning("v1")
	})
}

func TestTheRevertOfAScaledJobReachesAnInstanceAddedJustBeforeItsUpdate(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Deploy(till(2, "v1"))
		r.Deploy(till(3, "v2"))
		revert := r.find()
		r.scale(4)
		time.Sleep(time.Minute)
		r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Delay: 2 * time.Second, Times: 1})
		time.AfterFunc(time.Second, func() { r.OK(r.Client.AddInstances(r.Ctx, aurora.InstanceKey{JobKey: &rig.TillKey}, 1)) })
		rig.Must(revert.Deploy(r.Ctx, r.Client, kiruna.DeployOptions{}))
		r.wantRunning("v1 v1 v1 v1 v1")
	})
}
