package kiruna

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// coordinatorRetry is how long after a no a coordinator is asked about the same instance, as by the scheduler.
const coordinatorRetry = time.Minute

// restart is one call of Restart.
type restart struct {
	RestartOptions
	client   *Client
	key      aurora.JobKey
	progress RestartProgress

	tracker availability.Tracker
	read    availability.Read // the latest
	job     availability.Job  // as that shows it
	update  *aurora.JobUpdateSummary
	// steady means that the last two reads had the same instances. One alone can miss an instance between two tasks, or
	// show the first kill of an update and not the update.
	steady   bool
	declined map[int32]decline
}

// decline is a coordinator's no.
type decline struct {
	at      time.Time
	problem Problem
}

func (r *restart) run(ctx context.Context) error {
	// The end of the job's latest update proves the age of the tasks that it watched.
	updates, err := r.client.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &r.key, Limit: 1})
	if err != nil {
		return err
	}
	if len(updates) > 0 {
		r.read.Reached = task.UpdateTime(updates[0])
	}
	for r.progress.Batches == 0 || len(r.progress.Remaining) > 0 {
		// The lease is not held while there is no room, since a deploy may be what makes some. If the reads so far show
		// room, they will do, since the job is read again under the lease.
		batch, _, err := r.nextBatch(ctx)
		if len(batch) == 0 {
			err = r.watch(ctx, nil, func() (problems []Problem, done bool, err error) {
				batch, problems, err = r.nextBatch(ctx)
				return problems, len(batch) > 0 || r.steady && len(r.progress.Remaining) == 0, err
			})
		}
		if len(batch) > 0 {
			err = r.restartBatch(ctx)
		}
		if errors.Is(err, ErrNotFound) { // nothing else would clear the lease of a killed run on a job that has gone
			_ = r.client.leases.Finish(ctx, r.key, r.reportHolder)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// watch reads the given instances, or all, until step is done. step says what it waits for.
func (r *restart) watch(ctx context.Context, only []int32, step func() (_ []Problem, done bool, _ error)) error {
	var opts []MonitorOption
	if only != nil {
		opts = append(opts, OnlyInstances(only...))
	}
	var failure error
	for snapshot, err := range r.client.Watch(ctx, Scope{Jobs: []aurora.JobKey{r.key}}, opts...) {
		if err == nil {
			err = r.observe(ctx, snapshot, only)
		}
		failure = err
		if errors.Is(err, ErrUnavailable) { // the watch ends by itself if that will not pass
			continue
		}
		if err != nil {
			break
		}
		problems, done, err := step()
		if err != nil {
			return err
		}
		if done {
			r.progress.Problems = nil
			return nil
		}
		if ctx.Err() == nil && !slices.Equal(problems, r.progress.Problems) {
			r.report(problems)
		}
	}
	if len(r.progress.Problems) > 0 && ctx.Err() != nil {
		return fmt.Errorf("waiting: %s: %w", r.progress.describeProblems(), failure)
	}
	return failure
}

// observe takes a read of the given instances, or of all. The others stay as they were, until the next read of all.
func (r *restart) observe(ctx context.Context, snapshot Snapshot, only []int32) (err error) {
	now := snapshot.Jobs[r.key]
	r.update = now.Update
	if err := checkNoUpdate("restartShards", now.Update); err != nil {
		return err
	}
	r.read.Sent = snapshot.Time
	r.read.Tasks = append(slices.DeleteFunc(r.read.Tasks, func(t *aurora.ScheduledTask) bool {
		return only == nil || slices.Contains(only, t.AssignedTask.InstanceId)
	}), now.Tasks...)
	if r.read.Spares, err = r.client.leases.Spares(ctx, r.key, snapshot.Leases[r.key], r.read.Tasks); err != nil {
		return err
	}
	if r.job.Instances == nil {
		if err := r.tracker.Expect(ctx, r.client, r.key); err != nil {
			return err
		}
	}
	job, err := r.tracker.Update(ctx, r.client, r.key, r.read)
	if err != nil {
		return err
	}
	r.steady = job.ReadTwice && slices.Equal(availability.IDs(job.Instances), availability.IDs(r.job.Instances))
	r.job = job
	return nil
}

// nextBatch returns the instances that may be restarted now, or else what is in the way.
func (r *restart) nextBatch(ctx context.Context) ([]*aurora.ScheduledTask, []Problem, error) {
	if !r.steady {
		return nil, nil, nil
	}
	if err := r.updateRemaining(); err != nil {
		return nil, nil, err
	}
	var problems []Problem
	candidates := slices.DeleteFunc(slices.Clone(r.progress.Remaining), func(id int32) bool {
		no, declined := r.declined[id]
		if declined {
			problems = append(problems, no.problem)
		}
		return declined && time.Since(no.at) < coordinatorRetry
	})
	ids, wait := r.job.Admit(candidates, availability.Budget{MaxDown: r.BatchSize, IgnoreSLA: r.IgnoreSLA})
	var batch []availability.Instance
	for _, id := range ids[:min(len(ids), r.BatchSize)] {
		in, _ := r.job.Instance(id)
		if in.Task == nil || len(batch) > 0 && availability.WorstFirst(batch[0], in) != 0 {
			break // those that are worse get their chance to recover first
		}
		batch = append(batch, in)
	}
	if len(batch) > 0 || wait == nil {
		return availability.Tasks(batch), problems, nil
	}
	mayRecover := func(in availability.Instance) bool { return in.CrashLoop() == nil }
	loops := slices.DeleteFunc(slices.Clone(wait.For), mayRecover)
	if len(loops) >= r.BatchSize || len(loops) > 0 && len(loops) == len(wait.For) {
		return nil, nil, fmt.Errorf("%s: %w", wait, newCrashLoopError(loops[0].CrashLoop()))
	}
	if wait.SLA {
		return nil, []Problem{monitor.JobProblem(wait.String())}, nil
	}
	return nil, monitor.Explain(ctx, r.client.polls, r.key, availability.Tasks(wait.For)), nil
}

// updateRemaining checks that the job has the instances that were asked for. If all were, a scale may remove some.
func (r *restart) updateRemaining() error {
	p := &r.progress
	own := availability.IDs(r.job.Instances)
	if len(own) == 0 {
		return fmt.Errorf("active instances: %w", ErrNotFound)
	}
	if p.Remaining == nil {
		p.Remaining = own
	}
	gone := func(id int32) bool {
		_, found := slices.BinarySearch(own, id)
		return !found
	}
	if i := slices.IndexFunc(p.Remaining, gone); i >= 0 && r.Instances != nil {
		return fmt.Errorf("active instance %d: %w", p.Remaining[i], ErrNotFound)
	}
	r.dropRemaining(gone)
	return nil
}

func (r *restart) dropRemaining(drop func(int32) bool) {
	p := &r.progress
	p.Remaining = slices.DeleteFunc(slices.Clone(p.Remaining), drop)
	p.Batches = p.Batch + len(slices.Collect(slices.Chunk(p.Remaining, r.BatchSize)))
}

// restartBatch takes the job's lease, chooses a batch, and restarts it.
func (r *restart) restartBatch(ctx context.Context) error {
	l, err := r.client.leases.Take(ctx, r.key, lease.Purpose{Operation: "restart"}, r.reportHolder)
	if err != nil {
		return err
	}
	defer l.Release(ctx)
	var batch []*aurora.ScheduledTask
	err = r.watch(ctx, nil, func() (_ []Problem, done bool, err error) {
		batch, _, err = r.nextBatch(ctx)
		return nil, true, err
	})
	if err != nil {
		return err
	}
	sent, err := r.send(ctx, l, batch)
	if ctx.Err() == nil && (isUnsent(err) || errors.Is(err, lease.ErrLate) && !errors.Is(err, ErrOutcomeUnknown)) {
		err = nil // the rest are chosen again, from a new read
	}
	if len(sent) == 0 {
		return err
	}
	p := &r.progress
	p.Batch++
	p.Current = task.Instances(sent)
	r.dropRemaining(func(id int32) bool { return slices.Contains(p.Current, id) })
	if err != nil {
		return err
	}
	r.report(nil)
	if err := r.awaitBatch(ctx, l, sent); err != nil {
		return err
	}
	p.Restarted = rpc.SortedSet(append(p.Restarted, p.Current...))
	p.Current = nil
	r.report(nil)
	return nil
}

// needsRestart is false for a task that has no host, or is already leaving it.
func needsRestart(t *aurora.ScheduledTask) bool {
	return !task.IsUnplaced(t) && !task.IsBeingReplaced(t)
}

// send restarts tasks, and returns those that may now be on their way. A coordinator judges by what has stopped, so
// each task is restarted before it is asked about the next.
func (r *restart) send(
	ctx context.Context, l *lease.Lease, batch []*aurora.ScheduledTask,
) ([]*aurora.ScheduledTask, error) {
	var sent, placed []*aurora.ScheduledTask
	for _, t := range batch {
		if needsRestart(t) {
			placed = append(placed, t)
		} else {
			sent = append(sent, t)
		}
	}
	if r.update != nil {
		if err := r.client.leases.AbortScaleUp(ctx, r.key); err != nil {
			return nil, err
		}
	}
	var coordinator *aurora.CoordinatorSlaPolicy
	size := r.BatchSize
	if policy := r.job.Policy(); policy != nil && policy.CoordinatorSlaPolicy != nil && !r.IgnoreSLA {
		coordinator = policy.CoordinatorSlaPolicy
		size = 1
	}
	for tasks := range slices.Chunk(placed, size) {
		if yes, err := r.ask(ctx, coordinator, tasks[0]); !yes {
			return sent, err
		}
		err := l.Do(ctx, func(ctx context.Context) error {
			return r.client.RestartShards(ctx, r.key, task.Instances(tasks)...)
		})
		if err == nil || errors.Is(err, ErrOutcomeUnknown) {
			sent = append(sent, tasks...)
		}
		if err != nil {
			return sent, err
		}
	}
	return sent, nil
}

// ask reports whether the coordinator, if there is one, lets a task stop.
func (r *restart) ask(
	ctx context.Context, coordinator *aurora.CoordinatorSlaPolicy, t *aurora.ScheduledTask,
) (bool, error) {
	if coordinator == nil {
		return true, nil
	}
	resp, err := r.client.rpc().GetTasksStatus(ctx, &aurora.TaskQuery{TaskIds: []string{t.AssignedTask.TaskId}})
	whole, err := rpc.CheckedTasks(rpc.TasksOf(resp, err))
	if len(whole) == 0 {
		return false, err
	}
	cluster := cmp.Or(resp.ServerInfo, new(aurora.ServerInfo)).ClusterName
	client := cmp.Or(r.CoordinatorClient, http.DefaultClient)
	answer, err := rpc.AskCoordinator(ctx, client, coordinator, cluster, whole[0])
	if err != nil {
		return false, cmp.Or(context.Cause(ctx), fmt.Errorf("%w: %s", ErrNoCoordinator, text.Escape(err.Error())))
	}
	id := t.AssignedTask.InstanceId
	delete(r.declined, id)
	if answer != "" {
		why := fmt.Sprintf("the job's coordinator does not let instance %d stop: %s", id, answer)
		r.declined[id] = decline{at: time.Now(), problem: monitor.JobProblem(why)}
	}
	return answer == "", nil
}

// awaitBatch waits until the new tasks of a batch are healthy. It lets go of the lease once all that are left are down
// by themselves.
func (r *restart) awaitBatch(ctx context.Context, l *lease.Lease, old []*aurora.ScheduledTask) error {
	return r.watch(ctx, r.progress.Current, func() ([]Problem, bool, error) {
		var waiting []availability.Instance
		for _, before := range old {
			in, exists := r.job.Instance(before.AssignedTask.InstanceId)
			if problem, failed := r.failure(before, exists); failed {
				r.progress.Problems = []Problem{problem}
				return nil, false, &RestartError{Problem: problem}
			}
			if in.State != availability.Healthy || !isNewTask(in.Task, before) {
				waiting = append(waiting, in)
			}
		}
		if !slices.ContainsFunc(waiting, func(in availability.Instance) bool { return in.Awaited || in.Running() }) {
			l.Release(ctx)
		}
		return monitor.Explain(ctx, r.client.polls, r.key, availability.Tasks(waiting)), len(waiting) == 0, nil
	})
}

// failure reports whether a restarted instance has just crashed, or been killed. A new task that something else has
// moved has not failed: its replacement is watched in turn.
func (r *restart) failure(before *aurora.ScheduledTask, exists bool) (Problem, bool) {
	id := before.AssignedTask.InstanceId
	for _, t := range r.job.Ended {
		if t.AssignedTask.InstanceId == id && isNewTask(t, before) && (!exists || task.Crashed(t)) {
			return monitor.ProblemOfEnded(t), true
		}
	}
	return Problem{Instance: id, Status: aurora.ScheduleStatus_KILLED}, !exists
}

// isNewTask reports whether t came of the restart of before: it is a later task, or the same if that had no host yet.
func isNewTask(t, before *aurora.ScheduledTask) bool {
	if t.AssignedTask.TaskId == before.AssignedTask.TaskId {
		return task.IsUnplaced(before)
	}
	return task.Created(t) > task.Created(before) || t.AncestorId == before.AssignedTask.TaskId
}

func (r *restart) reportHolder(h *Lease) { r.report([]Problem{monitor.HeldBy(h)}) }

func (r *restart) report(problems []Problem) {
	r.progress.Problems = problems
	if r.OnProgress != nil {
		r.OnProgress(deepcopy.Of(r.progress))
	}
}
