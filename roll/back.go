package roll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

const (
	// lookAgain is how often the wait reads what a snapshot lacks. One of those reads, /offers, grows with the cluster.
	lookAgain = 5 * time.Second
	// lookTimeout bounds those reads, which the wait can do without.
	lookTimeout = 10 * time.Second
	// missingGrace is how long an instance must have no task to count as removed. A read can fall between two of its tasks.
	missingGrace = 5 * time.Second
)

// awaitHosts waits until hosts that were returned to service, and their stopped instances, are back.
func (r *roller) awaitHosts(ctx context.Context, hosts []string) error {
	if r.opts.ReturnTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.opts.ReturnTimeout, fmt.Errorf("%w after %v", ErrNotBack, r.opts.ReturnTimeout))
		defer cancel()
	}
	w, scope := r.newWaiter(hosts)
	for snapshot, err := range r.client.Watch(ctx, scope) {
		switch {
		case err == nil:
			if err := w.round(ctx, snapshot); err != nil || len(w.hosts) == 0 {
				return err
			}
		case ctx.Err() != nil:
		case errors.Is(err, kiruna.ErrUnavailable):
			for _, h := range w.hosts {
				w.report(h, []string{"cannot read from the scheduler"})
			}
		default:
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
	hosts  []*awaitedHost // those that are not yet done
	health map[aurora.JobKey]*task.Health

	began     time.Time
	looked    time.Time // when the other reads were last made
	offersErr error
}

type awaitedHost struct {
	name      string
	up        bool // its agent has been heard from
	instances []*awaitedInstance
	reasons   []string // why it is not done
	reported  []string
}

type awaitedInstance struct {
	Instance
	job          aurora.JobKey
	missingSince time.Time // zero if it has a task
	trouble      string    // its pending reason or its last crash
	excused      bool      // it crashes as it did before the drain
}

func (r *roller) newWaiter(hosts []string) (*waiter, kiruna.Scope) {
	w := &waiter{roller: r, health: map[aurora.JobKey]*task.Health{}, began: time.Now()}
	state, scope := r.current(), kiruna.Scope{Hosts: hosts}
	for _, name := range hosts {
		h := &awaitedHost{name: name, reasons: []string{"not yet read"}}
		for _, stopped := range state.host(name).Stopped {
			job, _ := kiruna.ParseJobKey(stopped.Job) // checked when the state was read
			if w.health[job] == nil {
				w.health[job], scope.Jobs = &task.Health{}, append(scope.Jobs, job)
			}
			h.instances = append(h.instances, &awaitedInstance{Instance: stopped, job: job})
		}
		w.hosts = append(w.hosts, h)
	}
	return w, scope
}

// round records the hosts that a snapshot shows to be back, and says why the others are not.
func (w *waiter) round(ctx context.Context, s kiruna.Snapshot) error {
	for job, health := range w.health {
		health.Observe(s.Jobs[job].Tasks, s.Time, w.client.SchedulerTime())
	}
	// The scheduler lists a host for ever, so only an offer or a task proves that it is up. A full host has no offer, but
	// this one was empty, so any task on it is new.
	for _, h := range w.hosts {
		h.up = h.up || slices.ContainsFunc(s.Hosts[h.name].Tasks, func(t *aurora.ScheduledTask) bool {
			return t.Status == aurora.ScheduleStatus_STARTING || t.Status == aurora.ScheduleStatus_RUNNING
		})
	}
	if time.Since(w.looked) >= lookAgain {
		w.look(ctx, s)
	}

	var done []string
	w.hosts = slices.DeleteFunc(w.hosts, func(h *awaitedHost) bool {
		if w.report(h, w.reasons(h, s)); len(h.reasons) == 0 {
			done = append(done, h.name)
		}
		return len(h.reasons) == 0
	})
	if err := w.record(HostDone, done...); err != nil {
		return err
	}
	for _, name := range done {
		w.emit(EventHostDone, name, "back, and done")
	}
	return nil
}

// report sends the reasons that are new, once the wait has lasted longer than a task takes to be placed.
func (w *waiter) report(h *awaitedHost, reasons []string) {
	if h.reasons = reasons; time.Since(w.began) < time.Second {
		return
	}
	for _, reason := range reasons {
		if !slices.Contains(h.reported, reason) {
			h.reported = append(h.reported, reason)
			w.emit(EventWaiting, h.name, reason)
		}
	}
}

// reasons says why a host is not done.
func (w *waiter) reasons(h *awaitedHost, s kiruna.Snapshot) (reasons []string) {
	switch host := s.Hosts[h.name]; {
	case !host.Known:
		return []string{"waiting for the scheduler to know it again"}
	case host.Mode != aurora.MaintenanceMode_NONE:
		return []string{fmt.Sprintf("waiting for someone to return it to service: it is %s again, by a late request or someone else's", host.Mode)}
	case !h.up && w.offersErr != nil:
		return []string{"waiting for a task to start on it, since offers cannot be read: " + w.offersErr.Error()}
	case !h.up:
		return []string{"waiting for it to make an offer or start a task"}
	}
	for _, in := range h.instances {
		current, back := w.check(h, in, s)
		if back {
			continue
		}
		reason := fmt.Sprintf("waiting for %s/%d to be healthy", in.Job, in.Instance.Instance)
		switch {
		case current == nil:
			reason += ": it has no task"
		case in.trouble != "":
			reason += ": " + in.trouble
		}
		reasons = append(reasons, reason)
	}
	return reasons
}

// check returns an instance's active task, if any, and whether there is no need to wait for it.
func (w *waiter) check(h *awaitedHost, in *awaitedInstance, s kiruna.Snapshot) (current *aurora.ScheduledTask, back bool) {
	tasks := task.Live(s.Jobs[in.job].Tasks)
	if current = task.ByInstance(tasks)[in.Instance.Instance]; current == nil {
		in.missingSince = cmp.Or(in.missingSince, s.Time)
		return nil, s.Time.Sub(in.missingSince) >= missingGrace
	}
	in.missingSince = time.Time{}
	healthy := func(t *aurora.ScheduledTask) bool { return w.health[in.job].Healthy(t, w.opts.minHealthy()) }

	// If the job has more instances than places, another may have taken this one's. The host is then as it was.
	places := 0
	for _, other := range h.instances {
		if other.job == in.job {
			places++
		}
	}
	for _, t := range tasks {
		if t.AssignedTask.SlaveHost == h.name && healthy(t) {
			places--
		}
	}
	return current, in.excused || healthy(current) || places <= 0 && task.IsUnplaced(current)
}

// look reads the offers if a host has yet to show that it is up, and why instances are not back.
func (w *waiter) look(ctx context.Context, s kiruna.Snapshot) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	if slices.ContainsFunc(w.hosts, func(h *awaitedHost) bool { return !h.up }) {
		var offers []kiruna.Offer
		offers, w.offersErr = w.client.Offers(ctx)
		for _, h := range w.hosts {
			h.up = h.up || slices.ContainsFunc(offers, func(o kiruna.Offer) bool { return o.Host == h.name })
		}
	}
	for _, h := range w.hosts {
		for _, in := range h.instances {
			if current, back := w.check(h, in, s); h.up && current != nil && !back && !w.looked.IsZero() {
				w.diagnose(ctx, h, in, current)
			}
		}
	}
	w.looked = time.Now()
}

// diagnose finds out why an instance is not healthy. If a read fails, the last answer stands.
func (w *waiter) diagnose(ctx context.Context, h *awaitedHost, in *awaitedInstance, current *aurora.ScheduledTask) {
	query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{&in.job}, InstanceIds: []int32{in.Instance.Instance}}
	tasks, err := w.client.GetTasksWithoutConfigs(ctx, query)
	if err != nil {
		return
	}
	history := task.ByID(tasks)
	in.trouble = ""
	if last := history[current.AncestorId]; last != nil && task.Crashed(last) {
		in.trouble = fmt.Sprintf("its last task was %s (%s)", last.Status, cmp.Or(task.LastMessage(last), "no message"))
		// A crash that is new since the command holds up the roll, since the command may have caused it.
		if stopped := history[in.TaskID]; stopped != nil && last != stopped && !task.RanFor(last, w.opts.minHealthy()) && w.wasCrashing(stopped, history) {
			in.excused = true
			w.emit(EventWarning, h.name, fmt.Sprintf("%s/%d crashes as it did before the drain, so it is not waited for: %s", in.Job, in.Instance.Instance, in.trouble))
			return
		}
	}
	switch current.Status {
	case aurora.ScheduleStatus_RUNNING, aurora.ScheduleStatus_THROTTLED:
	case aurora.ScheduleStatus_PENDING:
		if reasons, _ := w.client.GetPendingReason(ctx, query); len(reasons) > 0 && reasons[0].Reason != "" {
			in.trouble = "it is PENDING (" + reasons[0].Reason + ")"
			return
		}
		fallthrough
	default:
		in.trouble = cmp.Or(in.trouble, "it is "+current.Status.String())
	}
}

// wasCrashing reports whether a task never became healthy, and it or a task just before it crashed. The tasks that a
// drain moved on before they were healthy tell nothing either way.
func (w *waiter) wasCrashing(t *aurora.ScheduledTask, history map[string]*aurora.ScheduledTask) bool {
	for range history { // a bound, in case the line of ancestors is a cycle
		if t == nil || task.RanFor(t, w.opts.minHealthy()) {
			break
		}
		if task.Crashed(t) {
			return true
		}
		t = history[t.AncestorId]
	}
	return false
}
