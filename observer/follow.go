package observer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// A follower watches the job, and starts a reader for each new task. A reader waits for the one before it of the same
// instance, so that an instance's output stays in order.
type follower struct {
	*request
	events chan result
	wg     sync.WaitGroup

	seen    map[string]*aurora.ScheduledTask // the tasks on record at the last read
	readers map[string]*reader               // those whose tasks were active then
	done    map[int32]chan struct{}          // closed when the instance's newest reader has returned
	useful  atomic.Int64                     // readers, past and present, less those that can never read their process
}

type result struct {
	event Event
	err   error
}

func (r *request) follow(ctx context.Context, all []*aurora.ScheduledTask, first []*reader, yield func(Event, error) bool) error {
	f := &follower{request: r, events: make(chan result), seen: task.ByID(all), readers: map[string]*reader{}, done: map[int32]chan struct{}{}}
	reading, stop := context.WithCancel(ctx)
	var err error
	go func() {
		defer close(f.events)
		f.startReaders(reading, first)
		if err = f.watch(reading); err != nil {
			stop()
		}
		f.wg.Wait()
	}()
	defer func() {
		stop()
		for range f.events { // it is closed once every goroutine has returned
		}
	}()
	for e := range f.events {
		if !yield(e.event, e.err) {
			return nil
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// watch returns nil once no new task is to be expected, or if the query suits none of the tasks.
func (f *follower) watch(ctx context.Context) error {
	var (
		before     map[string]aurora.ScheduleStatus
		idleRounds int
	)
	for snapshot, err := range f.client.scheduler.Watch(ctx, kiruna.Scope{Jobs: []aurora.JobKey{f.job}}) {
		job, active := snapshot.Jobs[f.job], map[string]aurora.ScheduleStatus{}
		for _, t := range job.Tasks {
			if len(f.query.Instances) == 0 || slices.Contains(f.query.Instances, t.AssignedTask.InstanceId) {
				active[t.AssignedTask.TaskId] = t.Status
			}
		}
		if err == nil && (len(active) == 0 || !maps.Equal(active, before)) {
			err = f.refresh(ctx)
		}
		switch {
		case errors.Is(err, kiruna.ErrUnavailable) && ctx.Err() == nil:
			continue // the observers need no scheduler
		case err != nil:
			return err
		case len(f.readers) > 0 || job.Update != nil:
			idleRounds = 0
		default:
			idleRounds++
		}
		// One idle round proves nothing: a read can fall between a task's end and its replacement.
		before = active
		if idleRounds == 2 || f.useful.Load() == 0 {
			return nil
		}
	}
	return ctx.Err()
}

// refresh reads ended tasks too, since one can come and go between two rounds.
func (f *follower) refresh(ctx context.Context) error {
	all, err := f.tasks(ctx)
	if err != nil {
		return err
	}
	now := task.ByID(all)
	added, err := f.newReaders(ctx, slices.DeleteFunc(all, func(t *aurora.ScheduledTask) bool { return f.seen[t.AssignedTask.TaskId] != nil }))
	if err != nil {
		return err
	}
	for id, r := range f.readers {
		t := now[id]
		if t == nil { // killed before it had a host, or pruned
			t = new(*r.task.Load())
			t.Status = aurora.ScheduleStatus_KILLED
		}
		if r.task.Store(t); task.IsEndStatus(t.Status) {
			delete(f.readers, id)
		}
	}
	f.seen = now
	f.startReaders(ctx, added)
	return nil
}

func (f *follower) startReaders(ctx context.Context, readers []*reader) {
	f.useful.Add(int64(len(readers)))
	for _, r := range readers {
		t := r.task.Load()
		if !task.IsEndStatus(t.Status) {
			f.readers[t.AssignedTask.TaskId] = r
		}
		r.emit = func(e Event, err error) bool {
			select {
			case f.events <- result{e, err}:
				return true
			case <-ctx.Done():
				return false
			}
		}
		before, done := f.done[t.AssignedTask.InstanceId], make(chan struct{})
		f.done[t.AssignedTask.InstanceId] = done
		f.wg.Go(func() {
			defer close(done)
			if before != nil {
				<-before
			}
			if err := r.read(ctx); errors.Is(err, ErrNotThermos) || errors.Is(err, ErrNoProcess) || errors.Is(err, ErrNoFile) {
				f.useful.Add(-1)
			}
		})
	}
}
