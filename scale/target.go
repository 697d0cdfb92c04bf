// Package scale is a target for autoscalers: it tells how many instances a service has, and sets that number without
// restarting any.
//
//	t := scale.NewTarget(client)
//	defer t.Close()
//	status, err := t.Status(ctx, job)
//	if err == nil && status.Ready {
//		err = t.Scale(ctx, job, scale.Action{Count: status.Count + 1, Reason: "load"})
//	}
package scale

import (
	"context"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/keylock"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

const (
	// idleTime is how long a job stays in the cache after the last call about it.
	idleTime = 5 * time.Minute
	// scaleUpTime is how long a scale-up may hold its job.
	scaleUpTime = 2 * time.Minute
	// A status is stale after staleRounds polls have not come, but never sooner than minStaleTime.
	staleRounds  = 3
	minStaleTime = 5 * time.Second
)

var errClosed = errors.WithMessage(kiruna.ErrClosed, "scale target")

// Target reports and sets the sizes of services. It is safe for any number of goroutines.
type Target struct {
	client *kiruna.Client
	opts   Options
	ctx    context.Context // ends with Close
	cancel context.CancelCauseFunc
	locks  keylock.Map[aurora.JobKey] // held by the Scale call in progress

	mu       sync.Mutex // guards the cache and its entries
	cache    map[aurora.JobKey]*entry
	watchers sync.WaitGroup
}

// Options changes how a [Target] behaves.
type Options struct {
	// KeepStuckScaleUps stops the target from aborting a scale-up that has lasted two minutes, so that [Target.Status]
	// never leads to a write. The job is then not ready until its new instances run, or a different count is set.
	KeepStuckScaleUps bool
}

// NewTarget returns a target, which the caller must close. It does no network I/O.
func NewTarget(c *kiruna.Client) *Target { return NewTargetWithOptions(c, Options{}) }

// NewTargetWithOptions is [NewTarget] with options.
func NewTargetWithOptions(c *kiruna.Client, opts Options) *Target {
	t := &Target{client: c, opts: opts, cache: map[aurora.JobKey]*entry{}}
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	return t
}

// Close stops the target's polls, and ends its calls with an error that matches [kiruna.ErrClosed]. The client stays
// open, and a scale-up goes on. Close always returns nil, and may be called again.
func (t *Target) Close() error {
	t.mu.Lock()
	t.cancel(errClosed)
	t.mu.Unlock()
	t.watchers.Wait()
	return nil
}

// Status is the state of a job. An unknown job has no instances.
type Status struct {
	// Ready means that no update is active, and that the status is not stale.
	Ready bool `json:"ready"`
	// Stale means that the scheduler has stopped answering, so that the other fields are as they last were.
	Stale bool `json:"stale"`
	// Count is the number of active instances, less those being killed. Of these, Running are RUNNING, and Pending are
	// on their way there: PENDING, THROTTLED, ASSIGNED or STARTING.
	Count   int `json:"count"`
	Running int `json:"running"`
	Pending int `json:"pending"`
	// LastEvent is the time of the latest event seen on the job's tasks and updates, or of this target's latest change
	// to it. It is zero if there is none.
	LastEvent time.Time `json:"last_event,omitzero"`
	// Update is the active update, if any.
	Update kiruna.UpdateKey `json:"update,omitzero"`
}

// Status returns a job's status from a cache that the client's shared polls keep fresh. The first call for a job waits
// for a poll, as does the first after this target has changed it; later ones send nothing. A job that nobody has asked
// about for five minutes is dropped.
//
// While a job is in the cache, the target aborts any scale-up of it that lasts two minutes, so that the job is ready
// again. The new instances stay. [Options] can turn that off.
func (t *Target) Status(ctx context.Context, job aurora.JobKey) (Status, error) {
	for {
		e, err := t.use(job)
		if err != nil {
			return Status{}, err
		}
		select {
		case <-e.polled:
		case <-ctx.Done():
			return Status{}, errors.Wrapf(ctx.Err(), "waiting for the status of %s", kiruna.FormatJobKey(job))
		}
		if status, current, err := t.read(job, e); current {
			return status, errors.WithMessagef(err, "status of %s", kiruna.FormatJobKey(job))
		}
	}
}

// entry is one job in the cache.
type entry struct {
	stop   context.CancelFunc
	polled chan struct{} // closed after the first poll, good or bad

	used     time.Time
	status   Status
	seen     time.Time // when status was read; zero if it has not been
	err      error     // of the last poll
	replaced bool      // by an entry that begins after a write
}

// use returns a job's entry, which it starts if need be.
func (t *Target) use(job aurora.JobKey) (*entry, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return nil, errClosed
	}
	e := t.cache[job]
	if e == nil {
		e = t.start(job, time.Time{})
	}
	e.used = time.Now()
	return e, nil
}

// changed starts a job's entry afresh after a write, so that no status from before it is given out.
func (t *Target) changed(job aurora.JobKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.cache[job]; old != nil {
		old.replaced = true
		old.stop()
	}
	if t.ctx.Err() == nil {
		t.start(job, time.Now())
	}
}

// start needs t.mu.
func (t *Target) start(job aurora.JobKey, lastEvent time.Time) *entry {
	ctx, stop := context.WithCancel(t.ctx)
	e := &entry{stop: stop, polled: make(chan struct{}), used: time.Now(), status: Status{LastEvent: lastEvent}}
	t.cache[job] = e
	t.watchers.Go(func() { t.watch(ctx, job, e) })
	return e
}

// read returns an entry's status, unless the entry has been replaced.
func (t *Target) read(job aurora.JobKey, e *entry) (status Status, current bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case e.replaced:
		return Status{}, false, nil
	case e.seen.IsZero() || t.cache[job] != e && e.err != nil:
		return Status{}, true, e.err
	}
	status = e.status
	if e.err != nil || time.Since(e.seen) > max(minStaleTime, staleRounds*t.client.PollInterval()) {
		status.Ready, status.Stale = false, true
	}
	return status, true, nil
}

// watch keeps an entry fresh until it is idle or stopped, or a poll fails for good.
func (t *Target) watch(ctx context.Context, job aurora.JobKey, e *entry) {
	polled := sync.OnceFunc(func() { close(e.polled) })
	defer polled()
	defer t.drop(job, e)
	var timer scaleUpTimer
	for snapshot, err := range t.client.Watch(ctx, kiruna.Scope{Jobs: []aurora.JobKey{job}}) {
		idle := t.store(e, snapshot.Jobs[job], snapshot.Time, err)
		polled()
		if idle {
			return
		}
		if update := snapshot.Jobs[job].Update; err == nil && !t.opts.KeepStuckScaleUps && timer.overdue(update, time.Now()) {
			_ = rollout.AbortScaleUp(ctx, t.client, update, "Still waiting for its new instances, which stay") // tried again when next overdue
		}
	}
}

// store notes the outcome of a poll, and reports whether the entry is idle.
func (t *Target) store(e *entry, now kiruna.JobSnapshot, at time.Time, err error) (idle bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.err = err; err == nil {
		e.status, e.seen = statusOf(now, e.status.LastEvent), at
	}
	return time.Since(e.used) >= idleTime
}

func (t *Target) drop(job aurora.JobKey, e *entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e.stop()
	if t.cache[job] == e {
		delete(t.cache, job)
	}
}

func statusOf(now kiruna.JobSnapshot, lastEvent time.Time) Status {
	s := Status{Ready: now.Update == nil, Count: len(liveInstances(now.Tasks)), LastEvent: lastEvent}
	for _, at := range []time.Time{task.Newest(now.Tasks), task.UpdateTime(now.Update)} {
		if at.UnixMilli() > 0 && at.After(s.LastEvent) {
			s.LastEvent = at
		}
	}
	if now.Update != nil {
		s.Update = kiruna.UpdateKeyOf(now.Update.Key)
	}
	for _, t := range now.Tasks {
		switch t.Status {
		case aurora.ScheduleStatus_RUNNING:
			s.Running++
		case aurora.ScheduleStatus_PENDING, aurora.ScheduleStatus_THROTTLED, aurora.ScheduleStatus_ASSIGNED, aurora.ScheduleStatus_STARTING:
			s.Pending++
		}
	}
	return s
}

// scaleUpTimer times a job's scale-up by this machine's clock, from when it was first seen.
type scaleUpTimer struct {
	key   kiruna.UpdateKey
	since time.Time
}

// overdue reports whether the update is a scale-up that has had its time, and then starts that time again.
func (g *scaleUpTimer) overdue(update *aurora.JobUpdateSummary, now time.Time) bool {
	if !task.IsScaleUp(update) {
		return false
	}
	if key := kiruna.UpdateKeyOf(update.Key); key != g.key {
		g.key, g.since = key, now
	}
	if now.Sub(g.since) < scaleUpTime {
		return false
	}
	g.since = now
	return true
}
