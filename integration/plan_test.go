//go:build integration

package integration

import (
	"context"
	"slices"
	"testing"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestPlanForetellsTheBatches(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 4)
	launch(ctx, t, c, job)
	_, err := c.KillInstances(ctx, job.Key(), 1)
	rig.OK(t, err)
	awaitInstances(ctx, t, c, job, 3)

	job = revised(job, 2)
	job.Instances, job.Update.Batches, job.Update.AutoPause = 3, []int{1, 2}, true
	plan, err := c.Plan(ctx, job)
	rig.OK(t, err)
	wantEqual(t, "batches", plan.Batches, [][]int32{{1}, {0, 2}, {3}})
	wantEqual(t, "changed fields", len(plan.Changes[0].Fields), 1)
	wantEqual(t, "changed field", plan.Changes[0].Fields[0].Path, "executorConfig.data.task.processes.main.cmdline")
	wantEqual(t, "tasks after planning", len(everyTask(ctx, t, c, job)), 4)

	deployOrFail(ctx, t, c, job, kiruna.DeployOptions{Gate: func(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
		details, err := c.GetJobUpdate(ctx, p.Key)
		rig.OK(t, err)
		var touched []int32
		for _, event := range details.InstanceEvents {
			touched = append(touched, event.InstanceId)
		}
		slices.Sort(touched)
		wantEqual(t, "instances so far", slices.Compact(touched), slices.Sorted(slices.Values(slices.Concat(plan.Batches[:p.Batch]...))))
		return kiruna.Continue, nil
	}})

	plan, err = c.Plan(ctx, job)
	rig.OK(t, err)
	wantEqual(t, "no change afterwards", plan.NoChange(), true)
}

// What the scheduler fills in, such as the tier and the link for an http port, is no change.
func TestPlanShowsOnlyWhatTheUserChanged(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 1)
	job.Ports, job.Metadata = []string{"http", "admin"}, []kiruna.KeyValue{{Key: "team", Value: "a"}, {Key: "team", Value: "b"}}
	launch(ctx, t, c, job)

	job.Contact = "till@example.com"
	plan, err := c.Plan(ctx, job)
	rig.OK(t, err)
	wantEqual(t, "changes", plan.Changes, []kiruna.ConfigChange{{
		Instances: []int32{0},
		Fields:    []kiruna.FieldChange{{Path: "contactEmail", New: []byte(`"till@example.com"`)}},
	}})
}

func TestPlanForetellsALackOfQuota(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 2)
	job.Production, job.CPU = true, 5000
	plan, err := c.Plan(ctx, job)
	rig.OK(t, err)
	wantEqual(t, "sufficient", plan.Quota.Sufficient, false)
	_, err = c.Deploy(ctx, job, kiruna.DeployOptions{Detach: true})
	wantRefusal(t, err)
}
