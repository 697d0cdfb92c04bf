//go:build integration

package integration

import (
	"cmp"
	"context"
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// launchToDrain starts a job on two hosts, and returns the busier one and the job's tasks there, which are no
// fewer than least. Closing the other host for the launch would not do: a real scheduler would shun it for minutes after.
func launchToDrain(ctx context.Context, t *testing.T, c *kiruna.Client, least int) (job kiruna.Job, busy []string, tasks int) {
	t.Helper()
	job = pinned(newService(t, 2*least-1), reserveHosts(t, 2)...)
	onHost := map[string]int{}
	for _, task := range launch(ctx, t, c, job) {
		host := task.AssignedTask.SlaveHost
		if onHost[host]++; onHost[host] > tasks {
			busy, tasks = []string{host}, onHost[host]
		}
	}
	return job, busy, tasks
}

// drainUntil runs a drain, and kills it at the first event that stop accepts. The scheduler is free to put a
// replacement back on the host: unless stop accepts the news of that, the test is skipped.
func drainUntil(ctx context.Context, t *testing.T, c *kiruna.Client, hosts []string, stop func(drain.Event) bool) (drain.Result, error) {
	t.Helper()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	returned := false
	result, err := drain.Run(ctx, c, hosts, drain.Options{MinHealthy: time.Second, OnEvent: func(e drain.Event) {
		t.Log(e)
		if stop(e) {
			cancel()
		} else if e.Blocker.Reason == drain.ReasonReturned {
			returned = true
			cancel()
		}
	}})
	if returned {
		t.Skip("the scheduler put a replacement back on the host")
	}
	return result, err
}

// mostDownAtOnce returns, by the scheduler's own timestamps, how many of the tasks were at one time between being
// drained and having a replacement that had run for minHealthy.
func mostDownAtOnce(tasks []*aurora.ScheduledTask, minHealthy time.Duration) (most int) {
	type change struct{ at, by int64 }
	var changes []change
	for _, task := range tasks {
		for _, e := range task.TaskEvents {
			if e.Status == aurora.ScheduleStatus_DRAINING {
				changes = append(changes, change{e.Timestamp, +1})
			} else if e.Status == aurora.ScheduleStatus_RUNNING && task.AncestorId != "" {
				changes = append(changes, change{e.Timestamp + minHealthy.Milliseconds(), -1})
			}
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.by, b.by)) })
	down := 0
	for _, c := range changes {
		down += int(c.by)
		most = max(most, down)
	}
	return most
}

func TestDrainKeepsItsBudgetAcrossARerun(t *testing.T) {
	ctx, c := testContext(t), newClient(t)
	job, busy, moves := launchToDrain(ctx, t, c, 3)

	_, err := drainUntil(ctx, t, c, busy, func(e drain.Event) bool { return e.Kind == drain.EventTaskMarked && e.Task.Job == job.Key() })
	rig.T{TB: t}.Fails(err, context.Canceled)
	result, err := drainUntil(ctx, t, newClient(t), busy, func(drain.Event) bool { return false })
	rig.OK(t, err)

	wantEqual(t, "drained", result.Drained(), busy)
	tasks := everyTask(ctx, t, c, job)
	wantEqual(t, "tasks ever", len(tasks), job.Instances+moves)
	wantEqual(t, "most down at once", mostDownAtOnce(tasks, time.Second), 1)
}

// Mesos withholds a host's offer after each launch, so a drain that moves too much at once gets its tasks back. The
// sandbox does the same with --offer-filter.
func TestDrainOfBusyHostsFinishesUnaided(t *testing.T) {
	ctx, c, hosts := testContext(t), newClient(t), reserveHosts(t, 4)
	all, err := c.Hosts(ctx)
	rig.OK(t, err)
	if len(all) < 12 {
		t.Skipf("this test needs a cluster of 12 hosts, not %d", len(all))
	}
	jobs := make([]kiruna.Job, 16)
	for i := range jobs {
		jobs[i] = newService(t, 6)
		rig.OK(t, c.CreateJob(ctx, configOf(t, jobs[i])))
	}
	tasks := 0
	for _, job := range jobs {
		for _, task := range awaitInstances(ctx, t, c, job, job.Instances) {
			if slices.Contains(hosts, task.AssignedTask.SlaveHost) {
				tasks++
			}
		}
	}
	if tasks == 0 {
		t.Skip("the scheduler put no task on the hosts")
	}

	result, err := drain.Run(ctx, c, hosts, drain.Options{MinHealthy: time.Second})
	rig.OK(t, err)
	wantEqual(t, "drained", result.Drained(), slices.Sorted(slices.Values(hosts)))
	moves := 0
	for _, job := range jobs {
		moves += len(everyTask(ctx, t, c, job)) - job.Instances
	}
	if t.Logf("%d tasks took %d moves", tasks, moves); moves*4 > tasks*5 {
		t.Error("want at most a quarter more moves than tasks")
	}
}

func TestDrainForcesAtTheDeadline(t *testing.T) {
	ctx, c := testContext(t), newClient(t)
	job, busy, moves := launchToDrain(ctx, t, c, 2)

	opts := drain.Options{MinHealthy: time.Second, Deadline: time.Now()}
	preview, err := drain.Plan(ctx, c, busy, opts)
	rig.OK(t, err)
	wantEqual(t, "planned moves", len(slices.DeleteFunc(preview.Moves, func(task drain.Task) bool { return task.Job != job.Key() })), moves)
	result, err := drain.Run(ctx, c, busy, opts)
	rig.OK(t, err)
	wantEqual(t, "drained", result.Drained(), busy)
	wantEqual(t, "most down at once", mostDownAtOnce(everyTask(ctx, t, c, job), time.Second), moves)
}

func TestDrainLeavesAJobThatHasNowhereToGo(t *testing.T) {
	ctx, c, hosts := testContext(t), newClient(t), reserveHosts(t, 1)
	job := pinned(newService(t, 2), hosts...)
	launch(ctx, t, c, job)

	result, err := drainUntil(ctx, t, c, hosts, func(e drain.Event) bool { return e.Blocker.Reason == drain.ReasonOffer })
	rig.T{TB: t}.Fails(err, context.Canceled)
	wantEqual(t, "state", result.Hosts[0].State, drain.HostUnfinished)
	wantEqual(t, "tasks ever", len(everyTask(ctx, t, c, job)), 2)
}

func TestDrainNoticesThatItWasCancelled(t *testing.T) {
	ctx, c, hosts := testContext(t), newClient(t), reserveHosts(t, 1)
	job := pinned(newService(t, 1), hosts...)
	job.Service = false // so that the drain waits for it
	launch(ctx, t, c, job)

	result, err := drainUntil(ctx, t, c, hosts, func(e drain.Event) bool {
		if e.Blocker.Reason == drain.ReasonFinishing {
			_, err := drain.Cancel(ctx, c, hosts, drain.CancelOptions{})
			rig.OK(t, err)
		}
		return false
	})
	rig.T{TB: t}.Fails(err, drain.ErrCancelled)
	wantEqual(t, "state", result.Hosts[0].State, drain.HostCancelled)
	wantEqual(t, "tasks ever", len(everyTask(ctx, t, c, job)), 1)
}

func TestDetachedDrainCanBeFollowed(t *testing.T) {
	ctx, c := testContext(t), newClient(t)
	job, busy, moves := launchToDrain(ctx, t, c, 2)

	opts := drain.Options{MinHealthy: time.Second}
	_, err := drain.Detach(ctx, c, busy, opts)
	rig.OK(t, err)
	result, err := drain.Monitor(ctx, c, busy, opts)
	rig.OK(t, err)
	wantEqual(t, "drained", result.Drained(), busy)
	wantEqual(t, "tasks ever", len(everyTask(ctx, t, c, job)), job.Instances+moves)
}
