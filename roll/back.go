package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/placement"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// placementTime is how long a task is given to be placed before the wait asks why it is not.
const placementTime = 5 * time.Second

// awaitHosts waits until hosts that were returned to service, and their stopped instances, are back.
func (r *roller) awaitHosts(ctx context.Context, hosts []string) error {
	if timeout := r.opts.ReturnTimeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w after %v", ErrNotBack, timeout))
		defer cancel()
	}
	w, scope := r.newWaiter(hosts)
	for snapshot, err := range r.client.Watch(ctx, scope) {
		if err == nil {
			err = w.round(ctx, snapshot)
		}
		switch {
		case len(w.hosts) == 0:
			return err
		case errors.Is(err, kiruna.ErrUnavailable):
			r.reportWait("", w.began, "cannot read from the scheduler")
		case err != nil && ctx.Err() == nil:
			return err
		}
	}
	var missing []string
	for _, h := range w.hosts {
		missing = append(missing, h.name+": "+text.List(h.reasons, ", and "))
	}
	cause := context.Cause(ctx)
	if !errors.Is(cause, ErrNotBack) {
		cause = ctx.Err()
	}
	return fmt.Errorf("%w: %s", cause, text.Escape(text.List(missing, "; ")))
}

// waiter is what the wait remembers from round to round.
type waiter struct {
	*roller
	hosts    []*awaitedHost // those that are not yet done
	trackers map[aurora.JobKey]*availability.Tracker
	jobs     map[aurora.JobKey]availability.Job // at the last read
	began    time.Time
}

type awaitedHost struct {
	name    string
	up      bool // its agent has been heard from
	stopped []Instance
	reasons []string // why it is not done
}

func (r *roller) newWaiter(hosts []string) (*waiter, kiruna.Scope) {
	w := &waiter{
		roller:   r,
		trackers: map[aurora.JobKey]*availability.Tracker{},
		jobs:     map[aurora.JobKey]availability.Job{},
		began:    time.Now(),
	}
	scope := kiruna.Scope{Hosts: hosts}
	for _, name := range hosts {
		h := &awaitedHost{name: name, stopped: r.current().host(name).Stopped, reasons: []string{"not yet read"}}
		w.hosts = append(w.hosts, h)
		for _, in := range h.stopped {
			if w.trackers[in.key()] == nil {
				w.trackers[in.key()] = &availability.Tracker{MinAge: r.opts.minHealthy()}
				scope.Jobs = append(scope.Jobs, in.key())
			}
		}
	}
	return w, scope
}

// round records the hosts that a snapshot shows to be back, and says why the others are not.
func (w *waiter) round(ctx context.Context, s kiruna.Snapshot) error {
	for key, tracker := range w.trackers {
		job, err := tracker.Update(ctx, w.client, key, availability.Read{Tasks: s.Jobs[key].Tasks, Sent: s.Time})
		if err != nil {
			return err
		}
		w.jobs[key] = job
	}
	var done []string
	for _, h := range w.hosts {
		h.reasons = w.reasons(ctx, h, s.Hosts[h.name])
		for _, reason := range h.reasons {
			w.reportWait(h.name, w.began, reason)
		}
		if len(h.reasons) == 0 {
			done = append(done, h.name)
		}
	}
	if err := w.record(HostDone, done...); err != nil {
		return err
	}
	w.hosts = slices.DeleteFunc(w.hosts, func(h *awaitedHost) bool { return len(h.reasons) == 0 })
	for _, name := range done {
		w.emit(EventHostDone, name, "back, and done")
	}
	return nil
}

// whyPending notes that a task's job may be waiting for a rolled host, and returns the scheduler's reason if it can.
func (w *waiter) whyPending(ctx context.Context, t *aurora.ScheduledTask) string {
	if t == nil || t.Status != aurora.ScheduleStatus_PENDING || time.Since(w.began) < placementTime {
		return ""
	}
	w.noteWaiting(task.JobOf(t))
	ctx, cancel := context.WithTimeout(ctx, placementTime)
	defer cancel()
	reasons, _ := jobstate.PendingReasons(ctx, w.client, t)
	return reasons[t.AssignedTask.TaskId]
}

// reasons says why a host is not done.
func (w *waiter) reasons(ctx context.Context, h *awaitedHost, host kiruna.HostSnapshot) (reasons []string) {
	// The scheduler lists a host for ever, so only an offer or a task proves that it is up. A full host has no offer, but
	// this one was empty, so any task on it is new.
	h.up = h.up || slices.ContainsFunc(host.Tasks, func(t *aurora.ScheduledTask) bool {
		return t.Status == aurora.ScheduleStatus_STARTING || t.Status == aurora.ScheduleStatus_RUNNING
	})
	var read offerRead
	if !h.up {
		read = w.readOffers(ctx, task.Latest(w.began, time.Now().Add(-offerInterval)))
		h.up = placement.HasOffer(read.List, h.name)
	}
	switch {
	case !host.Known:
		return []string{"waiting for the scheduler to know it again"}
	case host.Mode != aurora.MaintenanceMode_NONE:
		const format = "waiting for someone to return it to service: it is %s again, by a late request or someone else's"
		return []string{fmt.Sprintf(format, host.Mode)}
	case read.Err != nil:
		return []string{"waiting for a task to start on it, since offers cannot be read: " + read.Err.Error()}
	case !h.up:
		return []string{"waiting for it to make an offer or start a task"}
	}

	crashing := func(stopped Instance) bool { return w.crashesAsBefore(h.name, stopped) }
	h.stopped = slices.DeleteFunc(slices.Clone(h.stopped), crashing)
	for _, stopped := range h.stopped {
		job := w.jobs[stopped.key()]
		in, exists := job.Instance(stopped.Instance)
		if in.State == availability.Healthy || !exists && job.ReadTwice || w.lostItsPlace(h, stopped) {
			continue
		}
		reason := fmt.Sprintf("waiting for %s to be healthy: %s", stopped.Job, in)
		if why := w.whyPending(ctx, in.Task); why != "" {
			reason += " (" + why + ")"
		}
		reasons = append(reasons, reason)
	}
	return reasons
}

// lostItsPlace reports whether other instances of a job that has more instances than places now run where its stopped
// ones did. The host is then as it was.
func (w *waiter) lostItsPlace(h *awaitedHost, stopped Instance) bool {
	job := w.jobs[stopped.key()]
	here := job.Where(func(in availability.Instance) bool { return in.State == availability.Healthy && in.Host() == h.name })
	before := slices.DeleteFunc(slices.Clone(h.stopped), func(other Instance) bool { return other.Job != stopped.Job })
	in, _ := job.Instance(stopped.Instance)
	return in.Task != nil && task.IsUnplaced(in.Task) && len(here) >= len(before)
}

// crashesAsBefore warns, and reports true, if an instance has crashed since the command and did so before the drain.
func (w *waiter) crashesAsBefore(host string, stopped Instance) bool {
	job := w.jobs[stopped.key()]
	before := job.EndedTask(stopped.TaskID)
	if before == nil {
		return false
	}
	crash := job.OwnCrash(before)
	if crash == nil || crash == before || task.RanFor(crash, w.opts.minHealthy()) {
		return false
	}
	w.emit(EventWarning, host, fmt.Sprintf("%s/%d crashes as it did before the drain, so it is not waited for: %s",
		stopped.Job, stopped.Instance, availability.DescribeCrash(crash)))
	return true
}
