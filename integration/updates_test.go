//go:build integration

package integration

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// stage is the part of an update's progress that is the same in every run.
type stage struct {
	Status                  aurora.JobUpdateStatus
	Batch, Batches, Updated int
}

func stageOf(p kiruna.Progress) stage { return stage{p.Status, p.Batch, p.Batches, p.Updated} }

// approveEveryBatch follows an auto-paused update to its end, and returns where it stopped on the way.
func approveEveryBatch(ctx context.Context, t *testing.T, c *kiruna.Client, key kiruna.UpdateKey) []stage {
	t.Helper()
	var stages []stage
	for {
		p, err := c.MonitorAutoPausedUpdate(ctx, key)
		rig.OK(t, err)
		stages = append(stages, stageOf(p))
		if p.Ended() {
			return stages
		}
		rig.OK(t, c.ApproveBatch(ctx, p))
		rig.T{TB: t}.Fails(c.ApproveBatch(ctx, p), kiruna.ErrStale)
	}
}

// pausedUpdate launches a service of three instances, and updates the first.
func pausedUpdate(ctx context.Context, t *testing.T, c *kiruna.Client) (kiruna.Job, kiruna.Progress) {
	t.Helper()
	job := newService(t, 3)
	job.Update.BatchSize, job.Update.AutoPause = 1, true
	launch(ctx, t, c, job)
	p, err := c.MonitorAutoPausedUpdate(ctx, startUpdate(ctx, t, c, revised(job, 2)))
	rig.OK(t, err)
	return job, p
}

func awaitStatus(ctx context.Context, t *testing.T, c *kiruna.Client, key kiruna.UpdateKey, want aurora.JobUpdateStatus) kiruna.Progress {
	t.Helper()
	p, err := c.MonitorJobUpdateStatus(ctx, key, []aurora.JobUpdateStatus{want})
	rig.OK(t, err)
	return p
}

// wantDeployed demands that all of job's instances run, as job describes them.
func wantDeployed(ctx context.Context, t *testing.T, c *kiruna.Client, job kiruna.Job) {
	t.Helper()
	awaitInstances(ctx, t, c, job, job.Instances)
	diff, err := c.GetJobUpdateDiff(ctx, requestOf(t, job))
	rig.OK(t, err)
	wantEqual(t, "groups to add, update or remove", len(diff.Add)+len(diff.Update)+len(diff.Remove), 0)
}

func TestAutoPausedBatches(t *testing.T) {
	const paused, done = aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED, aurora.JobUpdateStatus_ROLLED_FORWARD
	for name, tt := range map[string]struct {
		from, to int
		batches  []int
		want     []stage
	}{
		"same size": {7, 7, []int{1, 2, 4}, []stage{{paused, 1, 3, 1}, {paused, 2, 3, 3}, {done, 3, 3, 7}}},
		"growing":   {2, 5, []int{1, 2}, []stage{{paused, 1, 3, 1}, {paused, 2, 3, 3}, {done, 3, 3, 5}}},
		"shrinking": {4, 2, []int{3, 3, 3}, []stage{{paused, 1, 2, 3}, {done, 2, 2, 4}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, c, job := testContext(t), newClient(t), newService(t, tt.from)
			launch(ctx, t, c, job)

			job = revised(job, 2)
			job.Instances, job.Update.Batches, job.Update.AutoPause = tt.to, tt.batches, true
			wantEqual(t, "stages", approveEveryBatch(ctx, t, c, startUpdate(ctx, t, c, job)), tt.want)
			wantDeployed(ctx, t, c, job)
		})
	}
}

func TestWatchUpdateThatCreatesAJob(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 3)
	job.Update.Queue = 2
	key := startUpdate(ctx, t, c, job)

	var last kiruna.Progress
	for p, err := range c.WatchJobUpdate(ctx, key) {
		rig.OK(t, err)
		if p.Updated < last.Updated {
			t.Errorf("progress went back from %v to %v", last, p)
		}
		last = p
	}
	wantEqual(t, "last stage", stageOf(last), stage{Status: aurora.JobUpdateStatus_ROLLED_FORWARD, Updated: 3})
	wantDeployed(ctx, t, c, job)

	summaries, err := c.MonitorJobUpdateQuery(ctx, aurora.JobUpdateQuery{JobKey: &key.Job})
	rig.OK(t, err)
	wantEqual(t, "updates", len(summaries), 1)
	wantEqual(t, "key", kiruna.UpdateKeyOf(summaries[0].Key), key)

	_, err = c.MonitorJobUpdate(ctx, kiruna.UpdateKey{Job: key.Job, ID: "missing"})
	rig.T{TB: t}.Fails(err, kiruna.ErrNotFound)
}

func TestCrashRollsBack(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 2)
	job.Update.Watch = 5 * time.Second // long enough for a real executor to notice
	launch(ctx, t, c, job)

	p, err := c.MonitorJobUpdate(ctx, startUpdate(ctx, t, c, crashing(job)))
	if _, ok := errors.AsType[*kiruna.UpdateError](err); !ok {
		t.Fatalf("got error %v, want an UpdateError", err)
	}
	wantEqual(t, "status", p.Status, aurora.JobUpdateStatus_ROLLED_BACK)
	wantEqual(t, "failed instances", p.Failed, 1)
	if len(p.Problems) == 0 || p.Problems[0].Status != aurora.ScheduleStatus_FAILED {
		t.Errorf("the problems are %v, want the task that failed", p.Problems)
	}
	wantDeployed(ctx, t, c, job)
}

func TestRollbackOnRequest(t *testing.T) {
	t.Parallel()
	ctx, c := testContext(t), newClient(t)
	job, p := pausedUpdate(ctx, t, c)
	rig.OK(t, c.RollbackJobUpdate(ctx, p.Key, "changed my mind"))
	wantEqual(t, "instances restored", awaitStatus(ctx, t, c, p.Key, aurora.JobUpdateStatus_ROLLED_BACK).RolledBack, 1)
	wantDeployed(ctx, t, c, job)
}

func TestUpdateHoldsItsJobUntilAborted(t *testing.T) {
	t.Parallel()
	ctx, c := testContext(t), newClient(t)
	job, p := pausedUpdate(ctx, t, c)

	_, err := c.KillJob(ctx, job.Key())
	rig.T{TB: t}.Fails(err, kiruna.ErrJobUpdating)
	_, err = c.StartJobUpdate(ctx, requestOf(t, revised(job, 3)), "")
	rig.T{TB: t}.Fails(err, kiruna.ErrJobUpdating)
	if refusal, ok := errors.AsType[*kiruna.ResponseError](err); !ok || refusal.Update != p.Key {
		t.Errorf("error %#v does not name update %v", err, p.Key)
	}

	rig.OK(t, c.AbortJobUpdate(ctx, p.Key, "enough"))
	wantEqual(t, "instances updated", awaitStatus(ctx, t, c, p.Key, aurora.JobUpdateStatus_ABORTED).Updated, 1)
	wantRefusal(t, c.ResumeJobUpdate(ctx, p.Key, ""))
	_, err = c.KillJob(ctx, job.Key())
	rig.OK(t, err)
}

func TestPulsesAndPauses(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 2)
	job.Update.Pulse = patience
	key := startUpdate(ctx, t, c, job)
	awaitStatus(ctx, t, c, key, aurora.JobUpdateStatus_ROLL_FORWARD_AWAITING_PULSE)

	rig.OK(t, c.PauseJobUpdate(ctx, key, "not yet"))
	p := awaitStatus(ctx, t, c, key, aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED)
	wantEqual(t, "auto-paused", p.AutoPaused, false)
	rig.OK(t, c.ResumeJobUpdate(ctx, key, "go on"))
	awaitStatus(ctx, t, c, key, aurora.JobUpdateStatus_ROLL_FORWARD_AWAITING_PULSE)
	wantEqual(t, "tasks before a pulse", len(everyTask(ctx, t, c, job)), 0)

	// Keep pulsing, since a new leader knows of no earlier pulse.
	for {
		status, err := c.PulseJobUpdate(ctx, key)
		rig.OK(t, err)
		if status == aurora.JobUpdatePulseStatus_FINISHED {
			break
		}
		time.Sleep(500 * time.Millisecond)
	}
	awaitStatus(ctx, t, c, key, aurora.JobUpdateStatus_ROLLED_FORWARD)
	wantDeployed(ctx, t, c, job)
}
