package observer

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// A Query says which output to read. The zero value is all the standard output of each instance's latest task.
type Query struct {
	// Instances are those to read. For none it is all, less those that were removed from a job that still runs.
	Instances []int32
	// Process may be empty if the task has one main process: one that is not ephemeral or final, and that no other
	// such process waits for.
	Process string
	// Stderr reads standard error instead of standard output.
	Stderr bool
	// Tail, unless nil, starts each instance so many lines before the end of what it has already printed.
	Tail *int
	// Previous reads each instance's latest task that crashed or, if none did, the one before its latest.
	Previous bool
	// Follow goes on with new output, runs, tasks and instances, until none of the instances is active and the job
	// has no active update. It cannot be used with Previous.
	Follow bool
}

// Kind says what an [Event] is.
type Kind string

// The kinds of event. Each task's events end with Ended or Skipped.
const (
	// Began comes before the output of each run of the process.
	Began Kind = "began"
	// Output has the next bytes, exactly as they were written. They may end within a line, or a character.
	Output Kind = "output"
	// Lost marks a place where rotation deleted output, or may have, before it was read.
	Lost Kind = "lost"
	// Waiting says why nothing can be read for now. It comes once for each reason.
	Waiting Kind = "waiting"
	// Ended follows the last output that is read from a task.
	Ended Kind = "ended"
	// Skipped comes with the error that says why a task's output, or the rest of it, cannot be read.
	Skipped Kind = "skipped"
)

// An Event is some output of a process, or news of it.
type Event struct {
	Kind     Kind
	Instance int32
	TaskID   string
	// Host is empty while the task has none.
	Host    string
	Process string
	// Run counts the times that Thermos has started the process again within the task.
	Run int
	// Data is set for Output, and is the caller's to keep.
	Data []byte
	// Reason is set for Lost and Waiting, and for Began if the run's output may come late.
	Reason error
}

// Logs yields the output of one process of each instance: every run in turn, each from the oldest file that rotation
// has kept. An instance's events are in order, and no byte is repeated, or left out without a Lost or Skipped event.
// Without Follow, the instances come one after another. Reading keeps pace with the loop, and holds one chunk of
// 256 KB for each instance.
//
// An error that comes with a Skipped event concerns that task alone, and the rest go on if the loop does. Any other
// error is the last; it matches [kiruna.ErrNotFound] if there is no task to read. Nothing runs on after the loop.
func (c *Client) Logs(ctx context.Context, job aurora.JobKey, query Query) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		r := &request{client: c, job: job, query: query}
		if err := r.serve(ctx, yield); err != nil && !errors.Is(err, errStopped) {
			yield(Event{}, err)
		}
	}
}

// A request is one use of Logs.
type request struct {
	client   *Client
	job      aurora.JobKey
	query    Query
	template string
	start    time.Time
}

func (r *request) serve(ctx context.Context, yield func(Event, error) bool) error {
	switch q := r.query; {
	case q.Follow && q.Previous:
		return errors.New("a previous task has ended, and cannot be followed")
	case q.Tail != nil && *q.Tail < 0:
		return fmt.Errorf("the tail must be 0 lines or more, not %d", *q.Tail)
	}
	all, err := r.tasks(ctx)
	if err != nil {
		return err
	}
	chosen, err := r.choose(all)
	if err != nil {
		return err
	}
	if r.template, err = r.client.template(ctx); err != nil {
		return err
	}
	readers, err := r.newReaders(ctx, chosen)
	if err != nil {
		return err
	}
	if len(readers) == 0 {
		return fmt.Errorf("the tasks of %s have just been deleted: %w", kiruna.FormatJobKey(r.job), kiruna.ErrNotFound)
	}
	r.start = time.Now()
	for _, reader := range readers {
		reader.tail = r.query.Tail
	}
	if r.query.Follow {
		return r.follow(ctx, all, readers, yield)
	}
	stopped := false
	for _, reader := range readers {
		reader.emit = func(e Event, err error) bool {
			stopped = !yield(e, err)
			return !stopped
		}
		if err := reader.read(ctx); stopped {
			return nil
		} else if errors.Is(err, errStopped) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// tasks returns the tasks of the query's instances, ended ones included.
func (r *request) tasks(ctx context.Context) ([]*aurora.ScheduledTask, error) {
	query := task.Query(r.job)
	if len(r.query.Instances) > 0 {
		query.InstanceIds = r.query.Instances
	}
	return r.client.scheduler.GetTasksWithoutConfigs(ctx, query)
}

// choose returns the task to begin with for each instance, in order of instance.
func (r *request) choose(all []*aurora.ScheduledTask) ([]*aurora.ScheduledTask, error) {
	name, chosen := kiruna.FormatJobKey(r.job), task.ByInstance(all)
	for _, id := range r.query.Instances {
		if chosen[id] == nil {
			return nil, fmt.Errorf("instance %d of %s: %w", id, name, kiruna.ErrNotFound)
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("tasks of %s: %w", name, kiruna.ErrNotFound)
	}
	if len(r.query.Instances) == 0 && len(task.Live(all)) > 0 {
		maps.DeleteFunc(chosen, func(_ int32, t *aurora.ScheduledTask) bool {
			return task.IsEndStatus(t.Status) && task.Was(t, aurora.ScheduleStatus_KILLING)
		})
	}
	if r.query.Previous {
		chosen = previous(all, chosen)
		if len(chosen) == 0 {
			return nil, fmt.Errorf("a crashed or earlier task of %s: %w", name, kiruna.ErrNotFound)
		}
	}
	return slices.SortedFunc(maps.Values(chosen), byInstanceAndAge), nil
}

// previous returns, for the instances of latest, the last task that crashed, or else the last one before the latest.
func previous(all []*aurora.ScheduledTask, latest map[int32]*aurora.ScheduledTask) map[int32]*aurora.ScheduledTask {
	var earlier, crashed []*aurora.ScheduledTask
	for _, t := range all {
		switch current := latest[t.AssignedTask.InstanceId]; {
		case current == nil:
		case task.Crashed(t):
			crashed = append(crashed, t)
		case t != current:
			earlier = append(earlier, t)
		}
	}
	chosen := task.ByInstance(earlier)
	maps.Copy(chosen, task.ByInstance(crashed))
	return chosen
}

func byInstanceAndAge(a, b *aurora.ScheduledTask) int {
	switch {
	case a.AssignedTask.InstanceId != b.AssignedTask.InstanceId:
		return task.CompareInstances(a, b)
	case task.Supersedes(a, b):
		return 1
	case task.Supersedes(b, a):
		return -1
	}
	return 0
}

// newReaders reads the tasks again in full, for their processes. It leaves out one that has been deleted meanwhile.
func (r *request) newReaders(ctx context.Context, tasks []*aurora.ScheduledTask) ([]*reader, error) {
	if len(tasks) == 0 {
		return nil, nil
	}
	full, err := r.client.scheduler.GetTasksStatus(ctx, aurora.TaskQuery{TaskIds: slices.Collect(maps.Keys(task.ByID(tasks)))})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(full, byInstanceAndAge)
	readers := make([]*reader, len(full))
	for i, t := range full {
		readers[i] = &reader{request: r, assigned: t.AssignedTask}
		readers[i].task.Store(t)
	}
	return readers, nil
}
