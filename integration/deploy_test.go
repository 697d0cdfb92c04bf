//go:build integration

package integration

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func deployOrFail(ctx context.Context, t *testing.T, c *kiruna.Client, job kiruna.Job, opts kiruna.DeployOptions) kiruna.Progress {
	t.Helper()
	p, err := c.Deploy(ctx, job, opts)
	rig.OK(t, err)
	return p
}

func gateThatSays(decision kiruna.Decision) kiruna.DeployOptions {
	return kiruna.DeployOptions{Gate: func(context.Context, kiruna.Progress) (kiruna.Decision, error) { return decision, nil }}
}

func TestDeployFromAbsentToUnchanged(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 2)
	job.Update.Pulse = 5 * time.Second
	wantEqual(t, "updated", deployOrFail(ctx, t, c, job, kiruna.DeployOptions{}).Updated, 2)
	wantEqual(t, "second update", deployOrFail(ctx, t, c, job, kiruna.DeployOptions{}).Key, kiruna.UpdateKey{})
	wantEqual(t, "tasks", len(everyTask(ctx, t, c, job)), 2)
}

func TestDeployHoldsAndIsAdopted(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 3)
	launch(ctx, t, c, job)
	job = revised(job, 2)
	job.Update.AutoPause = true
	held, err := c.Deploy(ctx, job, gateThatSays(kiruna.Hold))
	rig.T{TB: t}.Fails(err, kiruna.ErrHeld)
	_, err = c.Deploy(ctx, revised(job, 3), kiruna.DeployOptions{})
	rig.T{TB: t}.Fails(err, kiruna.ErrJobUpdating)

	var asked []int
	p := deployOrFail(ctx, t, newClient(t), job, kiruna.DeployOptions{Gate: func(_ context.Context, p kiruna.Progress) (kiruna.Decision, error) {
		asked = append(asked, p.Batch)
		return kiruna.Continue, nil
	}})
	wantEqual(t, "update", p.Key, held.Key)
	wantEqual(t, "batches asked about", asked, []int{1, 2})
	wantDeployed(ctx, t, c, job)
}

// Every instance already has the new configuration, so the scheduler would call a second start unchanged.
func TestDeployAdoptsAnUpdateInItsLastBatch(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 2)
	job.Update = kiruna.Update{BatchSize: 2, Watch: 10 * time.Second}
	first := deployOrFail(ctx, t, c, job, kiruna.DeployOptions{Detach: true})
	wantEqual(t, "update", deployOrFail(ctx, t, c, job, kiruna.DeployOptions{}).Key, first.Key)
}

func TestDeployRollsBackAtTheGate(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 2)
	launch(ctx, t, c, job)
	next := revised(job, 2)
	next.Update.AutoPause = true
	p, err := c.Deploy(ctx, next, gateThatSays(kiruna.Rollback))
	if _, ok := errors.AsType[*kiruna.UpdateError](err); !ok {
		t.Fatalf("got error %v, want an UpdateError", err)
	}
	wantEqual(t, "status", p.Status, aurora.JobUpdateStatus_ROLLED_BACK)
	wantDeployed(ctx, t, c, job)
}

func TestDeployKeepsTheCount(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 3)
	launch(ctx, t, c, job)
	_, err := c.KillInstances(ctx, job.Key(), 1)
	rig.OK(t, err)
	deployOrFail(ctx, t, c, revised(job, 2), kiruna.DeployOptions{KeepCount: true})
	wantEqual(t, "instances", instanceIDs(awaitInstances(ctx, t, c, job, 2)), []int32{0, 2})
}

func TestDeployJustAfterAKill(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 1)
	job = running(job, "echo SLOWKILL; sleep 86400")
	launch(ctx, t, c, job)
	_, err := c.KillJob(ctx, job.Key())
	rig.OK(t, err)
	wantEqual(t, "updated", deployOrFail(ctx, t, c, job, kiruna.DeployOptions{}).Updated, 1)
}

func TestDeployOfAPendingJobSaysWhyItWaits(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), pinned(newService(t, 1), "no-such-host")
	rig.OK(t, c.CreateJob(ctx, configOf(t, job)))
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	p, err := c.Deploy(ctx, job, kiruna.DeployOptions{OnWait: func([]kiruna.Problem) { giveUp() }})
	rig.T{TB: t}.Fails(err, context.Canceled)
	wantEqual(t, "status", p.Problems[0].Status, aurora.ScheduleStatus_PENDING)
}

func TestRestartInBatches(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 3)
	before := launch(ctx, t, c, job)
	p, err := c.Restart(ctx, job.Key(), kiruna.RestartOptions{BatchSize: 2, Watch: 500 * time.Millisecond})
	rig.OK(t, err)
	wantEqual(t, "progress", p, kiruna.RestartProgress{Batch: 2, Batches: 2, Restarted: []int32{0, 1, 2}, Remaining: []int32{}})
	succeeds := func(now, old *aurora.ScheduledTask) bool { return now.AncestorId == old.AssignedTask.TaskId }
	wantEqual(t, "each restarted once", slices.EqualFunc(awaitInstances(ctx, t, c, job, 3), before, succeeds), true)
}
