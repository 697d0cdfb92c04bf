//go:build integration

package integration

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// slowToStop returns a version of job whose tasks take some seconds to end on simulated agents, as real ones do.
func slowToStop(job kiruna.Job, version int) kiruna.Job {
	return running(job, fmt.Sprintf("echo version %d SLOWKILL; sleep 86400", version))
}

// launchPair starts two instances on two of four hosts, and returns the host of each.
func launchPair(ctx context.Context, t *testing.T, c *kiruna.Client) (job kiruna.Job, homes [2]string) {
	t.Helper()
	job = pinned(slowToStop(newService(t, 1), 1), reserveHosts(t, 4)...)
	job.Constraints = append(job.Constraints, kiruna.Constraint{Name: "host", Limit: 1})
	launch(ctx, t, c, job)
	job.Instances = 2 // added afterwards, since a real scheduler can pass a limit when it places several at once
	_, err := c.Deploy(ctx, job, kiruna.DeployOptions{})
	rig.OK(t, err)
	for _, task := range awaitInstances(ctx, t, c, job, 2) {
		homes[task.AssignedTask.InstanceId] = task.AssignedTask.SlaveHost
	}
	return job, homes
}

// wantAlwaysUp checks, by the scheduler's own timestamps, that some task was RUNNING whenever one was told to stop.
func wantAlwaysUp(t *testing.T, tasks []*aurora.ScheduledTask) {
	t.Helper()
	for _, task := range tasks {
		for _, e := range task.TaskEvents {
			stops := e.Status == aurora.ScheduleStatus_DRAINING || e.Status == aurora.ScheduleStatus_KILLING
			if stops && !slices.ContainsFunc(tasks, func(t *aurora.ScheduledTask) bool { return ranAt(t, e.Timestamp) }) {
				t.Errorf("no task was RUNNING when %s became %s", task.AssignedTask.TaskId, e.Status)
			}
		}
	}
}

func ranAt(task *aurora.ScheduledTask, at int64) bool {
	for _, e := range slices.Backward(task.TaskEvents) {
		if e.Timestamp <= at {
			return e.Status == aurora.ScheduleStatus_RUNNING
		}
	}
	return false
}

func TestDeployWaitsForADrainsMove(t *testing.T) {
	ctx, c, deployer := testContext(t), newClient(t), newClient(t)
	job, homes := launchPair(ctx, t, c)

	var deploy sync.WaitGroup
	var progress kiruna.Progress
	var deployErr error
	startDeploy := sync.OnceFunc(func() {
		deploy.Go(func() { progress, deployErr = deployer.Deploy(ctx, revised(job, 2), kiruna.DeployOptions{}) })
	})
	// An update begins with instance 0, so the drain moves the other.
	result, err := drain.Run(ctx, c, homes[1:], drain.Options{MinHealthy: time.Second, OnEvent: func(e drain.Event) {
		if e.Kind == drain.EventTaskMarked && e.Task.Job == job.Key() {
			startDeploy()
		}
	}})
	deploy.Wait()
	rig.OK(t, err)
	rig.OK(t, deployErr)

	wantEqual(t, "drained", result.Drained(), homes[1:])
	wantEqual(t, "the deploy", progress.Status, aurora.JobUpdateStatus_ROLLED_FORWARD)
	wantAlwaysUp(t, everyTask(ctx, t, c, job))
}

func TestTwoDrainsKeepOneBudget(t *testing.T) {
	ctx, c := testContext(t), newClient(t)
	job, homes := launchPair(ctx, t, c)

	var drains sync.WaitGroup
	for _, host := range homes {
		own := newClient(t)
		drains.Go(func() {
			if _, err := drain.Run(ctx, own, []string{host}, drain.Options{MinHealthy: time.Second}); err != nil {
				t.Errorf("drain of %s: %v", host, err)
			}
		})
	}
	drains.Wait()

	wantAlwaysUp(t, everyTask(ctx, t, c, job))
	lease := job.Key()
	lease.Name += ".kiruna-lease"
	left, err := c.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &lease, UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES})
	rig.OK(t, err)
	wantEqual(t, "leases left", len(left), 0)
}
