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
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/keylock"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

const (
	// idleTime is how long a job stays in the cache after the last call about it.
	idleTime = 5 * time.Minute
	// A status is stale after staleRounds polls have not come, but never sooner than minStaleTime.
	staleRounds  = 3
	minStaleTime = 5 * time.Second
)

var errClosed = fmt.Errorf("scale target: %w", kiruna.ErrClosed)

// Target reports and sets the sizes of services. It is safe for any number of goroutines.
type Target struct {
	client *kiruna.Client
	leases *lease.Manager
	ctx    context.Context // ends with Close
	cancel context.CancelCauseFunc
	locks  keylock.Map[aurora.JobKey] // held by the Scale call in progress

	hub       *poll.Hub
	lastKills *poll.Feed[aurora.JobKey, time.Time] // lets jobs that enter the cache together share a read

	mu       sync.Mutex // guards the cache and its entries
	cache    map[aurora.JobKey]*entry
	watchers sync.WaitGroup
}

// NewTarget returns a target, which the caller must close. It does no network I/O.
func NewTarget(c *kiruna.Client) *Target {
	t := &Target{client: c, leases: lease.Of(c), cache: map[aurora.JobKey]*entry{}}
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	t.hub = poll.NewHub(t.ctx)
	t.lastKills = poll.NewFeed(t.hub, t.fetchLastKills)
	return t
}

// Close stops the target's polls, and ends its calls with an error that matches [kiruna.ErrClosed]. The client stays
// open. Close always returns nil, and may be called again.
func (t *Target) Close() error {
	t.mu.Lock()
	t.cancel(errClosed)
	t.mu.Unlock()
	t.watchers.Wait()
	t.hub.Close()
	return nil
}

// Status is the state of a job. An unknown job has no instances.
type Status struct {
	// Ready means that no update but a scale-up is active, and that the status is not stale. Leases do not affect it.
	Ready bool `json:"ready"`
	// Stale means that the scheduler has stopped answering, so that the other fields are as they last were.
	Stale bool `json:"stale"`
	// Count is the number of active instances, less those being killed and a drain's spare. Of these, Running are
	// RUNNING, and Pending are on their way there: PENDING, THROTTLED, ASSIGNED or STARTING.
	Count   int `json:"count"`
	Running int `json:"running"`
	Pending int `json:"pending"`
	// LastEvent is the time of the latest event seen on the job's tasks and updates, or of this target's latest change
	// to it. It covers tasks that were killed before the target was made. It is zero if there is none.
	LastEvent time.Time `json:"last_event,omitzero"`
	// Update is the active update, if any.
	Update kiruna.UpdateKey `json:"update,omitzero"`
}

// Status returns a job's status from a cache that the client's shared polls keep fresh. The first call for a job waits
// for a poll, as does the first after this target has changed it; later ones send nothing. A job that nobody has asked
// about for five minutes is dropped. It never writes.
func (t *Target) Status(ctx context.Context, job aurora.JobKey) (Status, error) {
	status, err := t.read(ctx, t.use(job))
	if err != nil {
		return Status{}, fmt.Errorf("status of %s: %w", kiruna.FormatJobKey(job), err)
	}
	return status, nil
}

// entry is one job in the cache.
type entry struct {
	polled chan struct{} // closed after the first poll, good or bad
	used   time.Time
	status Status
	seen   time.Time // when status was read; zero if it has not been
	err    error     // of the last poll
}

// use returns a job's entry, which it starts if need be.
func (t *Target) use(job aurora.JobKey) *entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cache[job] == nil {
		t.start(job, time.Time{})
	}
	t.cache[job].used = time.Now()
	return t.cache[job]
}

// changed starts a job's entry afresh after a write, so that no later call gets a status from before it.
func (t *Target) changed(job aurora.JobKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.start(job, time.Now())
}

// start needs t.mu.
func (t *Target) start(job aurora.JobKey, lastEvent time.Time) {
	e := &entry{polled: make(chan struct{}), used: time.Now()}
	t.cache[job] = e
	if t.ctx.Err() == nil {
		t.watchers.Go(func() { t.watch(job, e, lastEvent) })
	}
}

func (t *Target) read(ctx context.Context, e *entry) (Status, error) {
	select {
	case <-e.polled:
	case <-t.ctx.Done():
	case <-ctx.Done():
		return Status{}, fmt.Errorf("waiting for the scheduler: %w", ctx.Err())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.seen.IsZero() || t.ctx.Err() != nil {
		return Status{}, cmp.Or(context.Cause(t.ctx), e.err)
	}
	status := e.status
	status.Stale = e.err != nil || time.Since(e.seen) > max(minStaleTime, staleRounds*t.client.PollInterval())
	status.Ready = status.Ready && !status.Stale
	return status, nil
}

// watch keeps an entry fresh until it is idle or replaced, or a poll fails for good.
func (t *Target) watch(job aurora.JobKey, e *entry, lastEvent time.Time) {
	polled := sync.OnceFunc(func() { close(e.polled) })
	needKills := lastEvent.IsZero() // none can be later than a change that this target has just made
	for snapshot, err := range t.client.Watch(t.ctx, kiruna.Scope{Jobs: []aurora.JobKey{job}}) {
		now := snapshot.Jobs[job]
		var spares []int32
		var lastKill time.Time
		if err == nil {
			spares, err = t.leases.Spares(t.ctx, job, snapshot.Leases[job], now.Tasks)
		}
		if err == nil && needKills {
			lastKill, err = t.lastKills.Get(t.ctx, new(poll.Round), job)
			needKills = err != nil
		}
		lastEvent = task.Latest(lastEvent, lastKill, task.Newest(now.Tasks), task.UpdateTime(now.Update))

		t.mu.Lock()
		e.err = err
		if err == nil {
			e.status = statusOf(now, spares, lastEvent)
			e.seen = snapshot.Time
		}
		wanted := t.cache[job] == e && time.Since(e.used) < idleTime
		t.mu.Unlock()
		polled()
		if !wanted {
			break
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cache[job] == e {
		delete(t.cache, job)
	}
}

func statusOf(now kiruna.JobSnapshot, spares []int32, lastEvent time.Time) Status {
	s := Status{Ready: now.Update == nil || task.IsScaleUp(now.Update), LastEvent: lastEvent}
	if now.Update != nil {
		s.Update = kiruna.UpdateKeyOf(now.Update.Key)
	}
	for _, t := range task.Without(task.Live(now.Tasks), spares) {
		s.Count++
		switch t.Status {
		case aurora.ScheduleStatus_RUNNING:
			s.Running++
		case aurora.ScheduleStatus_PENDING, aurora.ScheduleStatus_THROTTLED,
			aurora.ScheduleStatus_ASSIGNED, aurora.ScheduleStatus_STARTING:
			s.Pending++
		}
	}
	return s
}
