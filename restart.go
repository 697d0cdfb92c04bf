package kiruna

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// RestartOptions says what [Client.Restart] restarts, and how fast. The zero value restarts every instance, one at a time.
type RestartOptions struct {
	// Instances are the ones to restart. Nil means all; a list that is empty but not nil is an error.
	Instances []int32
	// BatchSize is how many are restarted together. Zero means one.
	BatchSize int
	// Watch is how long each new task must be seen RUNNING. Zero means 45 s.
	Watch time.Duration
	// OnProgress is called on the caller's goroutine: as a batch begins, when its Problems change, and as it ends.
	OnProgress func(RestartProgress)
}

// RestartProgress is how far a restart has come. Each instance is in one of its three lists.
type RestartProgress struct {
	// Batch counts from 1, and is 0 before the first.
	Batch   int `json:"batch"`
	Batches int `json:"batches"`
	// Restarted are running again, Current may have been told to restart, and Remaining have not been touched.
	Restarted []int32 `json:"restarted,omitempty"`
	Current   []int32 `json:"current,omitempty"`
	Remaining []int32 `json:"remaining,omitempty"`
	// Problems are the instances of Current that are still waited for, and why.
	Problems []Problem `json:"problems,omitempty"`
}

// String describes the progress in one line, for people. Messages are quoted, so it is safe to print.
func (p RestartProgress) String() string {
	total := len(p.Restarted) + len(p.Current) + len(p.Remaining)
	s := fmt.Sprintf("batch %d/%d, %d of %d instances restarted", p.Batch, p.Batches, len(p.Restarted), total)
	if len(p.Problems) > 0 {
		s += "; " + text.List(p.Problems, "; ")
	}
	return s
}

// RestartError reports that a restarted instance did not stay up.
type RestartError struct {
	// Problem is the new task that ended, with its last message.
	Problem Problem
}

func (e *RestartError) Error() string { return "a new task did not stay up: " + e.Problem.String() }

// Restart restarts a job's instances in ascending batches, and takes the next batch only when each new task has been
// RUNNING for the watch time. An instance that is waiting to be placed, or already being replaced, is only waited for.
//
// If a new task ends, Restart stops with a [*RestartError]. If an update holds the job it stops with [ErrJobUpdating],
// but aborts a scale-up as [Client.Deploy] does. It returns its progress even with an error.
//
// The scheduler keeps no record of a restart, so the same call starts over. To carry on, pass the Remaining instances.
func (c *Client) Restart(ctx context.Context, job aurora.JobKey, opts RestartOptions) (RestartProgress, error) {
	r := &restart{client: c, job: job, watch: cmp.Or(opts.Watch, defaultUpdateWatch), onProgress: opts.OnProgress}
	err := r.run(ctx, opts)
	if err != nil && len(r.progress.Remaining) > 0 {
		err = errors.WithMessagef(err, "stopped short of instances %s", task.FormatInstances(r.progress.Remaining))
	}
	return r.progress, errors.WithMessagef(err, "restart %s", FormatJobKey(job))
}

// restart is one call of Restart.
type restart struct {
	client     *Client
	job        aurora.JobKey
	watch      time.Duration
	onProgress func(RestartProgress)
	progress   RestartProgress
}

func (r *restart) run(ctx context.Context, opts RestartOptions) error {
	if err := cmp.Or(checkWatchedJob(r.job), opts.check()); err != nil {
		return err
	}
	now, err := rollout.ReadJob(ctx, r.client, r.job)
	if err != nil {
		return err
	}
	ids := wire.SortedSet(opts.Instances)
	if ids == nil {
		ids = task.Instances(task.Live(now.Tasks))
	}
	if _, err := tasksToRestart(now, ids); err != nil {
		return err
	}
	batches := slices.Collect(slices.Chunk(ids, cmp.Or(opts.BatchSize, 1)))
	r.progress = RestartProgress{Batches: len(batches), Remaining: ids}
	for _, batch := range batches {
		if err := r.restartBatch(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func (o RestartOptions) check() error {
	switch {
	case o.Instances != nil && len(o.Instances) == 0:
		return errors.New("the list of instances is empty; nil means all")
	case o.BatchSize < 0:
		return errors.Errorf("batch size %d is negative", o.BatchSize)
	case o.Watch < 0:
		return errors.Errorf("watch time %v is negative", o.Watch)
	}
	return nil
}

// tasksToRestart returns the tasks of the instances, or why they cannot be restarted now.
func tasksToRestart(now rollout.Job, ids []int32) ([]*aurora.ScheduledTask, error) {
	if err := checkNoUpdate("restartShards", now.Update); err != nil {
		return nil, err
	}
	if len(ids) == 0 {
		return nil, errors.Wrap(ErrNotFound, "active instances")
	}
	byInstance := task.ByInstance(task.Live(now.Tasks))
	tasks := make([]*aurora.ScheduledTask, len(ids))
	for i, id := range ids {
		if tasks[i] = byInstance[id]; tasks[i] == nil {
			return nil, errors.Wrapf(ErrNotFound, "active instance %d", id)
		}
	}
	return tasks, nil
}

func (r *restart) restartBatch(ctx context.Context, ids []int32) error {
	old, err := r.send(ctx, ids)
	if err != nil && !errors.Is(err, ErrOutcomeUnknown) {
		return err
	}
	p := &r.progress
	p.Batch, p.Current, p.Remaining = p.Batch+1, ids, p.Remaining[len(ids):]
	if err != nil {
		return err
	}
	r.report(nil)
	if err := r.awaitBatch(ctx, old); err != nil {
		return err
	}
	p.Restarted, p.Current = append(p.Restarted, ids...), nil
	r.report(nil)
	return nil
}

// send restarts those of the instances that are on a host and not already leaving it, and returns the tasks of all.
func (r *restart) send(ctx context.Context, ids []int32) (old []*aurora.ScheduledTask, err error) {
	err = r.client.retryUnsent(ctx, func() error {
		now, err := rollout.ReadJob(ctx, r.client, r.job)
		if err != nil {
			return err
		}
		if old, err = tasksToRestart(now, ids); err != nil {
			return err
		}
		placed := slices.DeleteFunc(slices.Clone(old), func(t *aurora.ScheduledTask) bool { return task.IsUnplaced(t) || task.IsBeingReplaced(t) })
		if len(placed) == 0 {
			return nil
		}
		if err := rollout.AbortScaleUp(ctx, r.client, now.Update, abortScaleUpMessage); err != nil {
			return err
		}
		return r.client.RestartShards(ctx, r.job, task.Instances(placed)...)
	})
	return old, err
}

func (r *restart) awaitBatch(ctx context.Context, old []*aurora.ScheduledTask) error {
	clock := stopwatch{}
	return r.client.awaitJob(ctx, r.job, r.report, func(s Snapshot) ([]*aurora.ScheduledTask, error) {
		now := s.Jobs[r.job]
		if err := checkNoUpdate("restartShards", now.Update); err != nil {
			return nil, err
		}
		var waiting []*aurora.ScheduledTask
		byInstance := task.ByInstance(now.Tasks)
		for _, before := range old {
			t := byInstance[before.AssignedTask.InstanceId]
			switch {
			case t == nil || !isOrSucceeds(t, before):
				if err := r.explainLoss(ctx, before); err != nil {
					return nil, err
				}
				waiting = append(waiting, before)
			case !isFresh(t, before) || clock.running(t, s.Time) < r.watch:
				waiting = append(waiting, t)
			}
		}
		return waiting, nil
	})
}

// explainLoss says what became of an instance whose new task is not among the active ones. It returns nil if it cannot
// tell yet: a poll can fall between the end of one task and the creation of the next.
func (r *restart) explainLoss(ctx context.Context, before *aurora.ScheduledTask) error {
	id := before.AssignedTask.InstanceId
	history, err := r.client.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&r.job}, InstanceIds: []int32{id}})
	if errors.Is(err, ErrUnavailable) {
		return nil
	}
	if err != nil {
		return err
	}
	problem := Problem{Instance: id, Status: aurora.ScheduleStatus_KILLED, Message: "killed before it could run"}
	for _, t := range history {
		switch {
		case !isOrSucceeds(t, before):
		case !task.IsEndStatus(t.Status):
			return nil
		case isFresh(t, before):
			problem = Problem{Instance: id, TaskID: t.AssignedTask.TaskId, Status: t.Status, Message: task.LastMessage(t)}
		}
	}
	r.progress.Problems = []Problem{problem}
	return errors.WithStack(&RestartError{Problem: problem})
}

func (r *restart) report(problems []Problem) {
	r.progress.Problems = problems
	if r.onProgress != nil {
		r.onProgress(deepcopy.Of(r.progress))
	}
}

// isFresh reports whether t is the task that a restart of before is to bring up.
func isFresh(t, before *aurora.ScheduledTask) bool {
	if task.IsUnplaced(before) {
		return t.AssignedTask.TaskId == before.AssignedTask.TaskId
	}
	return t.AncestorId == before.AssignedTask.TaskId
}

func isOrSucceeds(t, before *aurora.ScheduledTask) bool {
	return t.AssignedTask.TaskId == before.AssignedTask.TaskId || isFresh(t, before)
}
