package kiruna_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// restarts returns the instances of each restartShards call.
func (r *cluster) restarts() (batches [][]int32) {
	for _, call := range r.Server.Calls("restartShards") {
		batches = append(batches, call.Args.(*aurora.AuroraSchedulerManagerRestartShardsArgs).ShardIds)
	}
	return batches
}

// replacementOf gives an outcome to the tasks that replace one of the instance.
func replacementOf(instance int32, outcome auroratest.Outcome) auroratest.Option {
	return auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome {
		if t.Instance == instance && t.AncestorID != "" {
			return outcome
		}
		return auroratest.Outcome{}
	})
}

func TestRestartWatchesEachBatch(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		r.kill(1)
		r.Server.Inject(auroratest.Fault{Method: "restartShards", Kind: auroratest.DropAfter, Times: 1})
		p, err := r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{BatchSize: 2, Watch: time.Minute})
		r.OK(err)
		r.Equal("progress", p, kiruna.RestartProgress{Batch: 2, Batches: 2, Restarted: []int32{0, 2, 3}})
		r.Equal("batches", r.restarts(), [][]int32{{0, 2}, {3}})
		calls := r.Server.Calls("restartShards")
		if first, second := calls[1].Time.Sub(calls[0].Time), time.Since(calls[1].Time); min(first, second) <= time.Minute {
			r.Errorf("the batches took %v and %v", first, second)
		}
		r.Equal("tasks", len(r.Server.Tasks()), 7)
		r.wantRunning("0:v1 2:v1 3:v1")
	})
}

func TestRestartStopsAtACrash(t *testing.T) {
	for _, after := range []time.Duration{time.Millisecond, 20 * time.Second} { // between two polls, and in plain sight
		onOldTill(t, func(r *cluster) {
			p, err := r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{})
			crash, ok := errors.AsType[*kiruna.RestartError](err)
			if !ok {
				r.Fatalf("got %v, want a RestartError", err)
			}
			r.Equal("problem", crash.Problem.String(), `instance 1 FAILED: "no licence"`)
			r.Fails(err, nil, "instances 2-3")
			r.Equal("lists", [][]int32{p.Restarted, p.Current, p.Remaining}, [][]int32{{0}, {1}, {2, 3}})
			r.Equal("batches", r.restarts(), [][]int32{{0}, {1}})
		}, replacementOf(1, auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: after, Message: "no licence"}))
	}
}

func TestRestartSaysWhyItWaitsAndCarriesOnFromThere(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		_, err := r.Client.DrainHosts(r.Ctx, "agent-01")
		r.OK(err)
		time.Sleep(time.Second)

		var last kiruna.RestartProgress
		opts := kiruna.RestartOptions{Instances: []int32{3, 2, 3}, OnProgress: func(p kiruna.RestartProgress) { last = p }}
		_, err = r.Client.Restart(r.Within(time.Minute), tillKey, opts)
		r.Fails(err, context.DeadlineExceeded, "instance 2 PENDING", "maintenance")
		r.Equal("progress", last.String(), `batch 1/2, 0 of 2 instances restarted; instance 2 PENDING: "Host drained for maintenance"`)

		time.AfterFunc(10*time.Second, func() { _, _ = r.Client.EndMaintenance(r.Ctx, "agent-01") })
		_, err = r.Client.Restart(r.Ctx, tillKey, opts)
		r.OK(err)
		r.Equal("batches", r.restarts(), [][]int32{{3}}) // 2 has only just started
	}, auroratest.WithHosts(auroratest.Hosts(1)...))
}

func TestRestartBlamesTheSchedulerOnlyIfItIsSilent(t *testing.T) {
	const waiting = `restart shop/prod/till: waiting: instance 0 RUNNING: "being watched": `
	for want, silent := range map[string]bool{
		waiting + "context deadline exceeded": false,
		waiting + "waiting for a look at the cluster: the scheduler last answered 10s ago: context deadline exceeded": true,
	} {
		onOldTill(t, func(r *cluster) {
			if silent {
				time.AfterFunc(10500*time.Millisecond, func() { r.Server.Inject(auroratest.Fault{Delay: time.Minute}) })
			}
			_, err := r.Client.Restart(r.Within(20200*time.Millisecond), tillKey, kiruna.RestartOptions{Instances: []int32{0}})
			r.Fails(err, context.DeadlineExceeded, want)
		})
	}
}

func TestRestartOutlastsAFailover(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		_, err := r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{BatchSize: 2, OnProgress: func(p kiruna.RestartProgress) {
			if p.Batch == 1 && p.Problems == nil { // as the batch begins, and as it ends
				r.Server.Failover(10 * time.Minute)
			}
		}})
		r.OK(err)
		r.Equal("tasks", len(r.Server.Tasks()), 8)
	})
}

func TestRestartStopsWhenOthersStepIn(t *testing.T) {
	for phrase, meddle := range map[string]func(*cluster){
		"instance 0 KILLED":  func(r *cluster) { r.kill(0) },
		"JOB_UPDATING_ERROR": func(r *cluster) { r.StartUpdate(till(4, "v2")) },
	} {
		onOldTill(t, func(r *cluster) {
			time.AfterFunc(10*time.Second, func() { meddle(r) })
			_, err := r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{})
			r.Fails(err, nil, phrase)
			r.Equal("batches", r.restarts(), [][]int32{{0}})
		})
	}
}

func TestRestartNeverResends(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		r.Server.Inject(auroratest.Fault{Method: "restartShards", Kind: auroratest.DropBefore})
		p, err := r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{})
		r.Fails(err, kiruna.ErrOutcomeUnknown)
		r.Equal("in doubt", p.Current, []int32{0})
		r.Equal("batches", r.restarts(), [][]int32{{0}})
	})
}

func TestRestartRefusesBeforeRestartingAnything(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		for phrase, opts := range map[string]kiruna.RestartOptions{
			"empty":      {Instances: []int32{}},
			"instance 9": {Instances: []int32{0, 9}},
			"batch size": {BatchSize: -1},
			"watch time": {Watch: -1},
		} {
			_, err := r.Client.Restart(r.Ctx, tillKey, opts)
			r.Fails(err, nil, phrase)
		}
		_, err := r.Client.Restart(r.Ctx, aurora.JobKey{Role: "no", Environment: "such", Name: "job"}, kiruna.RestartOptions{})
		r.Fails(err, kiruna.ErrNotFound)
		r.StartUpdate(till(4, "v2"))
		_, err = r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{})
		r.Fails(err, kiruna.ErrJobUpdating)
		r.Equal("batches", len(r.restarts()), 0)
	})
}

// crash fails an instance's task.
func (r *cluster) crash(instance int32) {
	r.Helper()
	r.OK(r.Server.ReportTask(r.task(instance).ID, aurora.ScheduleStatus_FAILED, "out of coins"))
}

// awaitReplacement waits until an instance's task is a replacement, and RUNNING.
func (r *cluster) awaitReplacement(instance int32) {
	for r.task(instance).AncestorID == "" || r.task(instance).Status != aurora.ScheduleStatus_RUNNING {
		time.Sleep(100 * time.Millisecond)
	}
}

func TestRestartTakesInstancesThatAreDownFirst(t *testing.T) {
	for _, size := range []int{1, 2} {
		onRig(t, func(r *cluster) {
			r.Create(till(2, "v1"))
			time.Sleep(time.Hour / 2)
			r.crash(1)
			time.Sleep(time.Minute)
			p, err := r.Client.Restart(r.Within(time.Minute), tillKey, kiruna.RestartOptions{BatchSize: size})
			r.Fails(err, context.DeadlineExceeded, "instance 1 STARTING")
			r.Equal("lists", [][]int32{p.Current, p.Remaining}, [][]int32{{1}, {0}})
			r.wantRunning("0:v1")
		}, replacementOf(1, auroratest.Outcome{Hang: true}))
	}
}

func TestRestartTakesACrashLoopFirstWhileItIsRunning(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Create(till(2, "v1"))
		r.crash(1)
		r.awaitReplacement(1)
		_, err := r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{Watch: time.Second})
		r.Fails(err, nil, "did not stay up", "no licence")
		r.Equal("batches", r.restarts(), [][]int32{{1}})
	}, replacementOf(1, auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 5 * time.Second, Message: "no licence"}))
}

func TestRestartCountsOtherInstancesThatAreDown(t *testing.T) {
	rig.Long(t)
	for _, instances := range []int{4, 40} {
		onRig(t, func(r *cluster) {
			r.Create(till(instances, "v1"))
			time.Sleep(time.Hour / 2)
			opts := kiruna.RestartOptions{Instances: []int32{0, 1, 2}, Watch: time.Minute}
			time.AfterFunc(10*time.Second, func() { r.crash(3) })
			p, err := r.Client.Restart(r.Within(10*time.Minute), tillKey, opts)
			r.Fails(err, context.DeadlineExceeded, "count against the batch size", "instance 3 STARTING")
			r.Equal("batches", r.restarts(), [][]int32{{0}})

			opts.Instances, opts.BatchSize = p.Remaining, 2
			p, err = r.Client.Restart(r.Ctx, tillKey, opts)
			r.OK(err)
			r.Equal("batches", r.restarts(), [][]int32{{0}, {1}, {2}})
			r.Equal("progress", p, kiruna.RestartProgress{Batch: 2, Batches: 2, Restarted: []int32{1, 2}})
		}, replacementOf(3, auroratest.Outcome{Hang: true}))
	}
}

func TestRestartDoesNotWaitForEverForACrashLoop(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		r.crash(3)
		_, err := r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{Instances: []int32{0}})
		r.Fails(err, nil, "crashes in a row", "no licence")
		r.Equal("batches", len(r.restarts()), 0)
	}, replacementOf(3, auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, Message: "no licence"}))
}

func TestRestartCarriedOnAtOnceWaitsForTheInterruptedBatch(t *testing.T) {
	for _, after := range []time.Duration{6001 * time.Millisecond, 8 * time.Second} { // while it stops, and once it runs again
		onRig(t, func(r *cluster) {
			r.Create(till(2, "v1"))
			p, err := r.Client.Restart(r.Within(after), tillKey, kiruna.RestartOptions{})
			r.Fails(err, context.DeadlineExceeded)
			var told []string
			_, err = r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{
				Instances: p.Remaining, OnProgress: func(p kiruna.RestartProgress) { told = append(told, p.String()) },
			})
			r.OK(err)
			calls := r.Server.Calls("restartShards")
			if gap := calls[1].Time.Sub(calls[0].Time); gap < 45*time.Second || !strings.Contains(told[0], "count against the batch size; instance 0") {
				r.Errorf("instance 1 was taken %v after instance 0, with the reports %q", gap, told)
			}
		})
	}
}

func TestRestartListsStayAscending(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		r.crash(2)
		r.awaitReplacement(2)
		p, err := r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{})
		r.OK(err)
		r.Equal("batches", r.restarts(), [][]int32{{2}, {0}, {1}, {3}})
		r.Equal("restarted", p.Restarted, []int32{0, 1, 2, 3})
	})
}

func TestRestartWithNoWatchTakesRunningInstancesInOrder(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Create(till(1, "v1"))
		r.OK(r.Client.AddInstances(r.Ctx, aurora.InstanceKey{JobKey: &tillKey}, 1))
		time.Sleep(time.Second)
		_, err := r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{Watch: time.Nanosecond})
		r.OK(err)
		r.Equal("batches", r.restarts(), [][]int32{{0}, {1}})
	})
}

func TestRestartFindsAnInstanceThatAReadMissed(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Create(till(2, "v1"))
		r.Server.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", HalfWrite: time.Minute, Times: 1})
		time.AfterFunc(time.Second, func() { r.crash(1) })
		_, err := r.Client.Restart(r.Within(time.Minute), tillKey, kiruna.RestartOptions{})
		r.Equal("half a write was read", r.Server.Calls("getTasksWithoutConfigs")[1].HalfWrite, true)
		r.Fails(err, context.DeadlineExceeded, "instance 1")
		r.Equal("instance 0 was restarted", r.task(0).AncestorID != "", false)
	}, replacementOf(1, auroratest.Outcome{Hang: true}))
}

func TestRestartFindsAnInstanceThatItsFirstReadsMissed(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		time.Sleep(time.Hour) // so that the first reads are only of active tasks
		r.Server.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", HalfWrite: time.Minute, Times: 2})
		time.AfterFunc(time.Second, func() { r.crash(1) })
		time.AfterFunc(10*time.Second, func() { r.crash(1) })
		p, err := r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{})
		r.OK(err)
		r.Equal("restarted", p.Restarted, []int32{0, 1, 2, 3})
	})
}

func TestRestartThatFailsEarlyLeavesWhatWasAskedFor(t *testing.T) {
	rig.Long(t)
	for name, spoil := range map[string]func(*cluster, *kiruna.RestartOptions){
		"an update":      func(r *cluster, _ *kiruna.RestartOptions) { r.StartUpdate(till(4, "v2")) },
		"no leader":      func(r *cluster, _ *kiruna.RestartOptions) { r.Server.StepDown() },
		"no instance":    func(r *cluster, _ *kiruna.RestartOptions) { r.kill(3) },
		"a wrong option": func(_ *cluster, o *kiruna.RestartOptions) { o.BatchSize = -1 },
		"an empty list":  func(_ *cluster, o *kiruna.RestartOptions) { o.Instances = []int32{} },
	} {
		onOldTill(t, func(r *cluster) {
			opts := kiruna.RestartOptions{Instances: []int32{1, 3}}
			spoil(r, &opts)
			p, err := r.Client.Restart(r.Ctx, tillKey, opts)
			if err == nil || p.Remaining == nil || !slices.Equal(p.Remaining, opts.Instances) {
				r.Errorf("%s: got %v, with %#v remaining", name, err, p.Remaining)
			}
		})
	}
}

func TestCloseEndsARestart(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		r.Server.Inject(auroratest.Fault{Method: "restartShards", Kind: auroratest.Transient})
		began := time.Now()
		time.AfterFunc(7*time.Second, func() { r.Client.Close() })
		_, err := r.Client.Restart(r.Ctx, tillKey, kiruna.RestartOptions{})
		r.Fails(err, kiruna.ErrClosed)
		r.Equal("time", time.Since(began), 7*time.Second)
	})
}

// The task of an update replaces none, so nothing but the instance's record shows the crash before it.
func TestEveryOperationWatchesATaskThatFollowsACrash(t *testing.T) {
	job := till(1, "v2")
	job.Update = kiruna.Update{NoWatch: true}
	for name, wait := range map[string]func(*cluster) error{
		"wait": func(r *cluster) error {
			return dropResult(r.Client.MonitorInstances(r.Ctx, tillKey, 1, kiruna.MinHealthy(0)))
		},
		"deploy": func(r *cluster) error { return dropResult(r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})) },
	} {
		onRig(t, func(r *cluster) {
			r.Create(till(1, "v1"))
			r.crash(0)
			rig.Must(r.Client.MonitorJobUpdate(r.Ctx, r.StartUpdate(job)))
			began := time.Now()
			if r.OK(wait(r)); time.Since(began) < 8*time.Second {
				r.Errorf("%s took the task for healthy after %v", name, time.Since(began))
			}
		})
	}
}
