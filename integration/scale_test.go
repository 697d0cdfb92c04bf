//go:build integration

package integration

import (
	"context"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/scale"
)

func newTarget(t *testing.T) *scale.Target {
	target := scale.NewTarget(newClient(t))
	t.Cleanup(func() { rig.OK(t, target.Close()) })
	return target
}

func awaitReady(ctx context.Context, t *testing.T, target *scale.Target, job kiruna.Job) scale.Status {
	t.Helper()
	for {
		status, err := target.Status(ctx, job.Key())
		if err == nil && status.Ready {
			return status
		}
		rig.OK(t, ctx.Err())
		time.Sleep(100 * time.Millisecond)
	}
}

func TestScaleRestartsNothing(t *testing.T) {
	t.Parallel()
	ctx, c, target, job := testContext(t), newClient(t), newTarget(t), newService(t, 3)
	job.Ports, job.Metadata = []string{"http"}, []kiruna.KeyValue{{Key: "team", Value: "a"}}
	launch(ctx, t, c, job)
	_, err := c.KillInstances(ctx, job.Key(), 1)
	rig.OK(t, err)
	awaitInstances(ctx, t, c, job, 2)

	for range 2 {
		rig.OK(t, target.Scale(ctx, job.Key(), scale.Action{Count: 4, Reason: "load"}))
	}
	wantEqual(t, "count", awaitReady(ctx, t, target, job).Count, 4)
	wantEqual(t, "instances", instanceIDs(awaitInstances(ctx, t, c, job, 4)), []int32{0, 1, 2, 3})
	job.Instances = 4
	wantDeployed(ctx, t, c, job) // the copies are exact

	for range 2 {
		rig.OK(t, target.Scale(ctx, job.Key(), scale.Action{Count: 2, Reason: "quiet"}))
	}
	wantEqual(t, "instances", instanceIDs(awaitInstances(ctx, t, c, job, 2)), []int32{0, 1})
	wantEqual(t, "tasks ever", len(everyTask(ctx, t, c, job)), 5)
}

func TestScaleSkipsDuringAnUpdate(t *testing.T) {
	t.Parallel()
	ctx, c, target, job := testContext(t), newClient(t), newTarget(t), newService(t, 2)
	launch(ctx, t, c, job)
	job.Update.Pulse = time.Minute // and none comes
	key := startUpdate(ctx, t, c, revised(job, 2))
	for _, count := range []int{1, 3} {
		rig.T{TB: t}.Fails(target.Scale(ctx, job.Key(), scale.Action{Count: count}), scale.ErrSkipped)
	}
	details, err := c.GetJobUpdate(ctx, key)
	rig.OK(t, err)
	wantEqual(t, "the update has ended", kiruna.UpdateProgress(details).Ended(), false)
}

func TestStuckGrowthLocksNobodyOut(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 1)
	rig.OK(t, c.CreateJob(ctx, configOf(t, pinned(job, "no-such-host"))))
	for _, count := range []int{3, 4, 1, 2} {
		rig.OK(t, newTarget(t).Scale(ctx, job.Key(), scale.Action{Count: count}))
		wantEqual(t, "pending tasks", len(everyTask(ctx, t, c, job)), count) // those killed while pending are deleted
	}
	deployOrFail(ctx, t, c, job, kiruna.DeployOptions{KeepCount: true})
	awaitInstances(ctx, t, c, job, 2)
}
