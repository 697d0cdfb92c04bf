package kiruna_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// crashFirst makes an instance's first n tasks crash, each after running for a while.
func crashFirst(n int, instance int32, after time.Duration) auroratest.Option {
	return auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome {
		if t.Instance != instance || n == 0 {
			return auroratest.Outcome{}
		}
		n--
		return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: after, Message: "port in use"}
	})
}

func TestMinHealthyEndsAtACrashLoop(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, 0, time.Hour} {
		for age := 4 * time.Second; age < 40*time.Second; age += 1700 * time.Millisecond {
			onRig(t, func(r *cluster) {
				job := r.submit(namedService("till", 2, "v1"))
				time.Sleep(age)
				tasks, err := r.Client.MonitorInstances(r.Ctx, job, 2, kiruna.MinHealthy(0), kiruna.Timeout(20*time.Second))
				r.Fails(err, nil, "shop/prod/till", `crashes in a row: instance 1 FAILED: "port in use"`)
				if loop, ok := errors.AsType[*kiruna.CrashLoopError](err); !ok || loop.Crashes < 3 || loop.Problem.Instance != 1 || len(tasks) != 2 {
					r.Errorf("at %v: got %d tasks, %v", age, len(tasks), err)
				}
			}, crashFirst(1000, 1, 3*time.Second), auroratest.WithClockSkew(skew))
		}
	}
}

func TestMinHealthyWaitsOnlyAsLongAsNeeded(t *testing.T) {
	for name, tt := range map[string]struct {
		crashes         int
		age, d, wantFor time.Duration
		restart         bool
	}{
		"young":                    {age: time.Second, d: 30 * time.Second, wantFor: 30 * time.Second},
		"young, with no minimum":   {age: time.Second},
		"old":                      {age: time.Hour, d: 30 * time.Minute},
		"lately failed":            {crashes: 1, age: 5 * time.Second, wantFor: 10 * time.Second},
		"failed, then restarted":   {crashes: 1, age: 5 * time.Second, restart: true, wantFor: 10 * time.Second},
		"just out of a crash loop": {crashes: 3, age: 15 * time.Second, wantFor: 10 * time.Second},
		"long out of a crash loop": {crashes: 5, age: time.Hour},
		"restarted long after":     {crashes: 5, age: time.Hour, restart: true},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				job := r.submit(namedService("till", 1, "v1"))
				if time.Sleep(tt.age); tt.restart {
					r.OK(r.Client.RestartShards(r.Ctx, job, 0))
					time.Sleep(15 * time.Second)
				}
				took := r.stopwatch()
				r.OK(dropResult(r.Client.MonitorInstances(r.Ctx, job, kiruna.AllInstances, kiruna.MinHealthy(tt.d))))
				took(tt.wantFor, tt.wantFor)
			}, crashFirst(tt.crashes, 0, time.Second))
		})
	}
}

func TestMinHealthyTakesNoHalfWriteForSuccess(t *testing.T) {
	for _, n := range []int{1, kiruna.AllInstances} { // a read that misses instance 1 would meet either
		for _, times := range []int{1, 0} {
			onRig(t, func(r *cluster) {
				job := r.run(namedService("till", 2, "v1"))
				r.Server.Inject(auroratest.Fault{HalfWrite: 20 * time.Second, Times: times})
				tasks, err := r.Client.MonitorInstances(r.Ctx, job, n, kiruna.MinHealthy(0), kiruna.Timeout(5*time.Minute))
				if err == nil || !r.Server.Calls("getTasksWithoutConfigs")[0].HalfWrite {
					r.Errorf("n = %d, %d half writes: got %d tasks, %v", n, times, len(tasks), err)
				}
			}, crashFirst(1000, 1, 3*time.Second))
		}
	}
}

func TestOnWaitSaysWhy(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		var got []string
		report := kiruna.OnWait(func(problems []kiruna.Problem) { got = append(got, fmt.Sprint(problems)) })
		check := func(err error, want string) {
			r.Helper()
			if r.Fails(err, context.DeadlineExceeded); !slices.Equal(got, []string{want}) {
				r.Errorf("got %q, want %q once", got, want)
			}
			got = nil
		}
		brief := kiruna.Timeout(20 * time.Second)
		job := r.run(namedService("till", 2, "v1"))
		check(dropResult(r.Client.MonitorInstances(r.Ctx, job, 3, report, brief)), `[instance 2 INIT: "it has no task"]`)
		check(dropResult(r.Client.MonitorInstances(r.Ctx, job, 1, report, brief)), `[instance 1 RUNNING: "more than the 1 wanted"]`)
		check(dropResult(r.Client.MonitorInstances(r.Ctx, job, 1, report, brief, kiruna.OnlyInstances(1), kiruna.MinHealthy(time.Hour))),
			`[instance 1 RUNNING: "being watched"]`)

		huge := namedService("huge", 1, "v1")
		huge.CPU = 1000
		key := r.startAside(huge)
		time.Sleep(time.Second)
		check(dropResult(r.Client.MonitorInstances(r.Ctx, key.Job, 1, report, brief)), `[instance 0 PENDING: "Insufficient: CPU"]`)
		check(dropResult(r.Client.MonitorJobUpdate(r.Ctx, key, report, brief)), `[instance 0 PENDING: "Insufficient: CPU"]`)
	})
}

func TestOnlyInstancesReadsNoOthers(t *testing.T) {
	onRig(t, func(r *cluster) {
		job := r.run(namedService("till", 5, "v1"))
		time.Sleep(time.Minute)
		only := kiruna.OnlyInstances(3, 1, 3)
		check := func(tasks []*aurora.ScheduledTask) bool {
			if len(tasks) != 2 || tasks[0].AssignedTask.InstanceId != 1 || tasks[1].AssignedTask.InstanceId != 3 {
				r.Errorf("got %v", tasks)
			}
			return true
		}
		tasks, err := r.Client.MonitorInstances(r.Ctx, job, 2, only, kiruna.MinHealthy(0))
		r.OK(err)
		check(tasks)
		r.OK(drainWatcher(r.Client.WatchJob(r.Ctx, job, only), check))
		r.OK(drainWatcher(r.Client.Watch(r.Ctx, kiruna.Scope{Jobs: []aurora.JobKey{job}}, only), func(s kiruna.Snapshot) bool {
			return check(s.Jobs[job].Tasks)
		}))
		for _, call := range r.Server.Calls("getTasksWithoutConfigs") {
			if q := call.Args.(*aurora.ReadOnlySchedulerGetTasksWithoutConfigsArgs).Query; !slices.Equal(q.InstanceIds, []int32{1, 3}) {
				r.Errorf("sent %v", q)
			}
		}
	}, crashFirst(1000, 0, time.Second))
}

func TestMonitorsRefuseOptionsThatTheyWouldIgnore(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		job := namedService("till", 1, "v1").Key()
		for text, err := range map[string]error{
			"MinHealthy is only":    dropResult(r.Client.MonitorScheduleStatus(r.Ctx, job, 1, aurora.ACTIVE_STATES, kiruna.MinHealthy(0))),
			"OnlyInstances is only": dropResult(r.Client.MonitorJobUpdate(r.Ctx, kiruna.UpdateKey{Job: job, ID: "1"}, kiruna.OnlyInstances(0))),
			"OnWait is only":        drainWatcher(r.Client.WatchJob(r.Ctx, job, kiruna.OnWait(func([]kiruna.Problem) {})), nil),
			"at least one":          dropResult(r.Client.MonitorInstances(r.Ctx, job, 1, kiruna.OnlyInstances())),
			"-1s is negative":       dropResult(r.Client.MonitorInstances(r.Ctx, job, 1, kiruna.MinHealthy(-time.Second))),
		} {
			r.Fails(err, nil, text)
		}
		r.wantCalls(0)
	})
}
