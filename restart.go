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
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// RestartOptions says what [Client.Restart] restarts, and how fast. The zero value restarts every instance, one at a time.
type RestartOptions struct {
	// Instances are the ones to restart. Nil means all; a list that is empty but not nil is an error.
	Instances []int32
	// BatchSize is how many are restarted together, less any other instances of the job that are down. Zero means one.
	BatchSize int
	// Watch is how long each new task must be seen RUNNING. Zero means 45 s.
	Watch time.Duration
	// OnProgress is called on the caller's goroutine: as a batch begins, as it ends, and when the Problems change.
	OnProgress func(RestartProgress)
}

// RestartProgress is how far a restart has come. Each instance is in one of its three lists, which are ascending.
type RestartProgress struct {
	// Batch counts from 1, and is 0 before the first. Batches grows if instances that are down make a batch smaller.
	Batch   int `json:"batch"`
	Batches int `json:"batches"`
	// Restarted are running again, Current may have been told to restart, and Remaining have not been touched.
	Restarted []int32 `json:"restarted,omitempty"`
	Current   []int32 `json:"current,omitempty"`
	Remaining []int32 `json:"remaining,omitempty"`
	// Problems are the instances that are waited for, and why: those of Current or, between batches, those that leave no
	// room for the next.
	Problems []Problem `json:"problems,omitempty"`
}

const noRoomForBatch = "instances that are not healthy count against the batch size"

// String describes the progress in one line, for people. Messages are quoted, so it is safe to print.
func (p RestartProgress) String() string {
	total := len(p.Restarted) + len(p.Current) + len(p.Remaining)
	s := fmt.Sprintf("batch %d/%d, %d of %d instances restarted", p.Batch, p.Batches, len(p.Restarted), total)
	if len(p.Problems) > 0 && len(p.Current) == 0 {
		s += "; " + noRoomForBatch
	}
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

// Restart restarts a job's instances in batches, and takes the next batch only when each new task has been RUNNING for
// the watch time. An instance that is waiting to be placed, or already being replaced, is only waited for.
//
// Instances that are down go first, then those that are not healthy yet, and then the rest in ascending order. The job's
// other instances count against the batch size while they are down, so Restart may wait for them before a batch. If they
// keep crashing, it stops with a [*CrashLoopError].
//
// If a new task ends, Restart stops with a [*RestartError]. If an update holds the job it stops with [ErrJobUpdating],
// but aborts a scale-up as [Client.Deploy] does. It returns its progress even with an error.
//
// The scheduler keeps no record of a restart, so the same call starts over. To carry on, pass the Remaining instances.
func (c *Client) Restart(ctx context.Context, job aurora.JobKey, opts RestartOptions) (RestartProgress, error) {
	ctx, stop := c.bind(ctx)
	defer stop()
	r := &restart{client: c, job: job, size: cmp.Or(opts.BatchSize, 1), onProgress: opts.OnProgress}
	if opts.Instances != nil { // then Remaining is never nil, which would mean all
		r.progress.Remaining = append([]int32{}, rpc.SortedSet(opts.Instances)...)
	}
	err := r.run(ctx, opts)
	if err != nil && r.progress.Batches > 0 && len(r.progress.Remaining) > 0 {
		err = errors.WithMessagef(err, "stopped short of instances %s", task.FormatInstances(r.progress.Remaining))
	}
	return r.progress, errors.WithMessagef(err, "restart %s", FormatJobKey(job))
}

// restart is one call of Restart.
type restart struct {
	client     *Client
	job        aurora.JobKey
	size       int
	onProgress func(RestartProgress)
	progress   RestartProgress

	state  *rollout.Restart
	update *aurora.JobUpdateSummary // the active one at the last read
}

func (r *restart) run(ctx context.Context, opts RestartOptions) error {
	if err := cmp.Or(checkWatchedJob(r.job), opts.check()); err != nil {
		return err
	}
	watch := cmp.Or(opts.Watch, defaultUpdateWatch).Truncate(time.Millisecond) // the scheduler's times are no finer
	health, err := rollout.NewHealth(ctx, r.client, r.job, watch)
	if err != nil {
		return err
	}
	r.state = rollout.NewRestart(health, r.size)
	if err := r.read(ctx); err != nil {
		return err
	}
	p := &r.progress
	if p.Remaining == nil {
		p.Remaining = r.state.Instances()
	}
	if _, err := r.tasksOf(p.Remaining); err != nil {
		return err
	}
	r.countBatches()
	for {
		if err := r.step(ctx); err != nil || len(p.Remaining) == 0 {
			return err
		}
		if err := r.client.retryUnsent(ctx, func() error { return r.read(ctx) }); err != nil {
			return err
		}
	}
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

func (r *restart) read(ctx context.Context) (err error) {
	if r.update, err = r.state.Read(ctx, r.progress.Remaining); err != nil {
		return err
	}
	return checkNoUpdate("restartShards", r.update)
}

func (r *restart) countBatches() {
	r.progress.Batches = r.progress.Batch + len(slices.Collect(slices.Chunk(r.progress.Remaining, r.size)))
}

func (r *restart) tasksOf(ids []int32) ([]*aurora.ScheduledTask, error) {
	if len(ids) == 0 {
		return nil, errors.Wrap(ErrNotFound, "active instances")
	}
	tasks := make([]*aurora.ScheduledTask, len(ids))
	for i, id := range ids {
		if tasks[i] = r.state.Task(id); tasks[i] == nil || !task.IsLive(tasks[i]) {
			return nil, errors.Wrapf(ErrNotFound, "active instance %d", id)
		}
	}
	return tasks, nil
}

// step restarts the next batch, or waits until there is room for one.
func (r *restart) step(ctx context.Context) error {
	p := &r.progress
	ids, down := r.state.Next(p.Remaining)
	if len(down) > 0 {
		return r.awaitRoom(ctx, task.Instances(down))
	}
	old, err := r.tasksOf(ids)
	if err != nil {
		return err
	}
	switch err = r.send(ctx, old); {
	case isUnsent(err) && ctx.Err() == nil:
		poll.Sleep(ctx, r.client.pollInterval)
		return nil // the batch is chosen again after the failover
	case err != nil && !errors.Is(err, ErrOutcomeUnknown):
		return err
	}
	p.Batch, p.Current = p.Batch+1, ids
	p.Remaining = slices.DeleteFunc(p.Remaining, func(id int32) bool { return slices.Contains(ids, id) })
	r.countBatches()
	if err != nil {
		return err
	}
	r.report(nil)
	if err := r.awaitBatch(ctx, old); err != nil {
		return err
	}
	p.Restarted, p.Current = rpc.SortedSet(append(p.Restarted, ids...)), nil
	r.report(nil)
	return nil
}

// send restarts those of the tasks that are on a host and not already leaving it.
func (r *restart) send(ctx context.Context, tasks []*aurora.ScheduledTask) error {
	placed := slices.DeleteFunc(slices.Clone(tasks), func(t *aurora.ScheduledTask) bool { return task.IsUnplaced(t) || task.IsBeingReplaced(t) })
	if len(placed) == 0 {
		return nil
	}
	if err := rollout.AbortScaleUp(ctx, r.client, r.update, abortScaleUpMessage); err != nil {
		return err
	}
	return r.client.RestartShards(ctx, r.job, task.Instances(placed)...)
}

// await is awaitJob for a restart: it records each read, and stops if an update holds the job.
func (r *restart) await(ctx context.Context, ids []int32, awaited func() ([]*aurora.ScheduledTask, error)) error {
	return r.client.awaitJob(ctx, r.job, ids, r.report, func(job rollout.Job, sent time.Time) ([]*aurora.ScheduledTask, error) {
		if err := cmp.Or(checkNoUpdate("restartShards", job.Update), r.state.Record(ctx, ids, job.Tasks, sent)); err != nil {
			return nil, err
		}
		return awaited()
	})
}

// awaitRoom waits until enough of the instances that are down have recovered for a batch to begin.
func (r *restart) awaitRoom(ctx context.Context, ids []int32) error {
	err := r.await(ctx, ids, func() ([]*aurora.ScheduledTask, error) {
		_, down := r.state.Next(r.progress.Remaining)
		if loops := r.state.CrashLoops(down); len(loops) >= r.size {
			return nil, newCrashLoopError(loops[0])
		}
		return down, nil
	})
	if err == nil {
		r.progress.Problems = nil
	}
	return errors.WithMessage(err, noRoomForBatch)
}

// awaitBatch waits until the new tasks of a batch are healthy.
func (r *restart) awaitBatch(ctx context.Context, old []*aurora.ScheduledTask) error {
	return r.await(ctx, r.progress.Current, func() (waiting []*aurora.ScheduledTask, _ error) {
		for _, before := range old {
			switch t := r.state.Task(before.AssignedTask.InstanceId); {
			case t == nil || !rollout.IsOldOrNewTask(t, before):
				if err := r.checkNotEnded(ctx, before); err != nil {
					return nil, err
				}
				waiting = append(waiting, cmp.Or(t, before))
			case !rollout.IsNewTask(t, before) || !r.state.Healthy(t):
				waiting = append(waiting, t)
			}
		}
		return waiting, nil
	})
}

// checkNotEnded says what became of an instance whose new task a poll did not find. It returns nil if it cannot tell yet:
// a poll can fall between the end of one task and the creation of the next.
func (r *restart) checkNotEnded(ctx context.Context, before *aurora.ScheduledTask) error {
	id := before.AssignedTask.InstanceId
	history, err := r.client.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&r.job}, InstanceIds: []int32{id}})
	if err != nil {
		return err
	}
	problem := Problem{Instance: id, Status: aurora.ScheduleStatus_KILLED, Message: "killed before it could run"}
	for _, t := range history {
		switch {
		case !rollout.IsOldOrNewTask(t, before):
		case !task.IsEndStatus(t.Status):
			return nil
		case rollout.IsNewTask(t, before):
			problem = Problem(monitor.ProblemOfEnded(t))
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
