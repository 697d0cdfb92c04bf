package drain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// writeTimeout is how soon after the read a write must start, and how long it may take. Without it the client would
// retry through a failover, and move a task because of a read from before it. A slow scheduler gets longer.
func (s *state) writeTimeout() time.Duration {
	return min(time.Second+2*s.received.Sub(s.sent), 10*time.Second)
}

// write is one request: the move of a task, or else the scheduler's drain of hosts.
type write struct {
	task  *hostTask
	hosts []*host
	bySLA bool      // the scheduler keeps the SLA policies of the hosts' tasks
	modes hostModes // from the reply
}

var errNotSent = errors.New("not sent")

// writeStops makes a round's moves, and closes its hosts. A write that fails becomes a blocker, and the next round
// decides afresh.
func (d *drainer) writeStops(ctx context.Context, next *actions) (fatalErr error) {
	writes := []*write{{hosts: next.drainNow}, {hosts: next.handOver, bySLA: true}}
	for _, repeated := range []bool{false, true} { // so that requests that keep failing do not delay the rest
		for _, t := range next.move {
			if t.requested == repeated {
				writes = append(writes, &write{task: t})
			}
		}
	}
	for i, err := range inParallel(writes, func(w *write) error { return d.send(ctx, w) }) {
		if !errors.Is(err, errNotSent) {
			d.record(writes[i], err)
			next.blockers = append(next.blockers, writes[i].blockers(err)...)
		}
		if fatal(err) {
			fatalErr = err
		}
	}
	return fatalErr
}

// stops returns the tasks that a write stops by this drain's decision, and not by the scheduler's.
func (s *state) stops(w *write) []*hostTask {
	if w.task != nil {
		return []*hostTask{w.task}
	}
	return slices.DeleteFunc(tasksOf(w.hosts), func(t *hostTask) bool {
		return t.stopping || w.bySLA && s.leftToScheduler(t)
	})
}

// send makes a write, beside the others. It changes nothing in the state.
func (d *drainer) send(ctx context.Context, w *write) error {
	if w.task == nil && len(w.hosts) == 0 || ctx.Err() != nil || time.Since(d.received) >= d.writeTimeout() {
		return errNotSent
	}
	ctx, cancel := context.WithTimeout(ctx, d.writeTimeout())
	defer cancel()
	unleased := func(t *hostTask) bool { return d.jobs[t.Job].turn.lease == nil }
	if !d.overdue() && slices.ContainsFunc(d.stops(w), unleased) {
		ctx = lease.Fresh(ctx, d.sent)
	}
	if w.task != nil {
		return d.client.ForceTaskState(ctx, w.task.ID, aurora.ScheduleStatus_DRAINING)
	}

	// The scheduler evicts whatever it finds, so the hosts are read once more. A task that is placed even later has not
	// begun to serve, and readEvicted finds it.
	tasks, err := jobstate.TasksOn(ctx, d.client, namesOf(w.hosts), aurora.ACTIVE_STATES...)
	for _, raw := range tasks {
		if t := taskOf(raw); d.moveOf[t.ID] == nil && (!d.overdue() || d.opts.ignores(t.Job, modeScheduled)) {
			w.hosts = slices.DeleteFunc(w.hosts, func(h *host) bool { return h.Host == t.Host })
		}
	}
	switch {
	case err != nil || len(w.hosts) == 0:
		return err
	case w.bySLA:
		w.modes, err = slaDrain(d.client, d.opts)(ctx, namesOf(w.hosts)...)
	default:
		w.modes, err = d.client.DrainHosts(ctx, namesOf(w.hosts)...)
	}
	return err
}

// record takes the outcome of a write. Unless that surely failed, its tasks count as down until they end.
func (d *drainer) record(w *write, err error) {
	if !jobstate.MayHaveArrived(err) {
		return
	}
	var inDoubt time.Time
	if err != nil {
		inDoubt = time.Now().Add(lease.Bound)
		d.inDoubt = inDoubt
	}
	for _, t := range d.stops(w) {
		if j := d.jobs[t.Job]; j != nil && !d.overdue() {
			j.turn.used = time.Now()
			j.turn.inDoubt = task.Latest(j.turn.inDoubt, inDoubt)
		}
		if w.bySLA {
			continue
		}
		d.requested[t.ID] = time.Now()
		m := d.moveOf[t.ID]
		m.forced = m.forced || d.overdue()
		if err == nil {
			d.noteMoved(m)
		}
	}
	for _, h := range w.hosts {
		h.drainRequested = true
		if w.bySLA {
			h.handedOver = time.Now()
		}
		d.noteMode(h, cmp.Or(w.modes[h.Host], h.Mode))
	}
}

// blockers returns what is waited for after a write.
func (w *write) blockers(err error) (blockers []Blocker) {
	switch t := w.task; {
	case t != nil && err == nil:
		return []Blocker{t.blocker(ReasonStopping, "instance %d was %s, and has been told to move", t.Instance, t.Status)}
	case t != nil:
		return []Blocker{t.blocker(ReasonRequest, "moving instance %d: %v", t.Instance, err)}
	case err != nil:
		for _, h := range w.hosts {
			blockers = append(blockers, Blocker{Host: h.Host, Reason: ReasonRequest, Detail: err.Error()})
		}
	}
	return blockers
}

func namesOf(hosts []*host) (names []string) {
	for _, h := range hosts {
		names = append(names, h.Host)
	}
	return names
}

func tasksOf(hosts []*host) (tasks []*hostTask) {
	for _, h := range hosts {
		tasks = append(tasks, h.tasks...)
	}
	return tasks
}
