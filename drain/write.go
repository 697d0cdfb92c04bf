package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
)

// writesAtOnce bounds the requests that a round has in flight.
const writesAtOnce = 16

// writeTimeout is how soon after the read a write must start, and how long it may take. Without it the client would
// retry through a failover, and move a task because of a read from before it. A slow scheduler gets longer.
func (s *state) writeTimeout() time.Duration {
	return min(time.Second+2*s.received.Sub(s.sent), 10*time.Second)
}

// write is one request that stops tasks, or closes hosts.
type write struct {
	tasks []*hostTask // that it stops within the budget
	// send runs beside the other writes', and changes nothing in the state.
	send func(context.Context) error
	// record takes the outcome of a write that was started, and returns what is now being waited for.
	record func(error) []Blocker
}

// writeStops makes a round's moves, and closes its hosts. A write that fails becomes a blocker, and the next round
// decides afresh. It also reports whether one of them may yet arrive.
func (d *drainer) writeStops(ctx context.Context, next actions) (blockers []Blocker, inDoubt bool, err error) {
	writes := d.listWrites(next)
	started, errs := make([]bool, len(writes)), make([]error, len(writes))
	var g errgroup.Group
	g.SetLimit(writesAtOnce)
	for i, w := range writes {
		g.Go(func() error {
			started[i] = ctx.Err() == nil && time.Since(d.received) < d.writeTimeout()
			if started[i] {
				errs[i] = d.send(ctx, w)
			}
			return nil
		})
	}
	_ = g.Wait() // the errors are in errs

	for i, w := range writes {
		if !started[i] {
			continue
		}
		blockers = append(blockers, w.record(errs[i])...)
		unknown := errors.Is(errs[i], kiruna.ErrOutcomeUnknown)
		inDoubt = inDoubt || unknown
		for _, t := range w.tasks {
			turn := &d.jobs[t.Job].turn
			turn.used = time.Now()
			if unknown {
				turn.inDoubt = time.Now()
			}
		}
		if fatal(errs[i]) {
			err = errs[i]
		}
	}
	return blockers, inDoubt, err
}

// send makes a write. One that stops a task of a job without its lease must arrive within lease.Bound of the read.
func (d *drainer) send(ctx context.Context, w write) error {
	ctx, cancel := context.WithTimeout(ctx, d.writeTimeout())
	defer cancel()
	if slices.ContainsFunc(w.tasks, func(t *hostTask) bool { return d.jobs[t.Job].turn.lease == nil }) {
		ctx = lease.Fresh(ctx, d.sent)
	}
	return w.send(ctx)
}

func (d *drainer) listWrites(next actions) []write {
	var writes, repeats []write
	if len(next.forceHosts) > 0 {
		writes = append(writes, d.forceHosts(next.forceHosts))
	}
	if len(next.markDrained) > 0 {
		writes = append(writes, d.closeHosts(next.markDrained, false))
	}
	if len(next.handOver) > 0 {
		writes = append(writes, d.closeHosts(next.handOver, true))
	}
	for _, t := range slices.Concat(next.force, next.move) {
		if t.requested {
			repeats = append(repeats, d.moveTask(t)) // last, so that requests that keep failing do not delay the rest
		} else {
			writes = append(writes, d.moveTask(t))
		}
	}
	return append(writes, repeats...)
}

// mayHaveArrived reports whether a write that returned err has, or may yet have, an effect.
func mayHaveArrived(err error) bool { return err == nil || errors.Is(err, kiruna.ErrOutcomeUnknown) }

func (d *drainer) moveTask(t *hostTask) write {
	w := write{
		send: func(ctx context.Context) error {
			return d.client.ForceTaskState(ctx, t.ID, aurora.ScheduleStatus_DRAINING)
		},
		record: func(err error) []Blocker {
			d.noteMoveRequest(t, err)
			if err != nil {
				return []Blocker{t.blocker(ReasonRequest, fmt.Sprintf("moving instance %d: %v", t.Instance, err))}
			}
			detail := fmt.Sprintf("instance %d was %s, and has been told to move", t.Instance, t.Status)
			return []Blocker{t.blocker(ReasonStopping, detail)}
		},
	}
	if !d.overdue() {
		w.tasks = []*hostTask{t}
	}
	return w
}

// noteMoveRequest records a request to move a task. Unless that surely failed, the task counts as down until it ends.
func (d *drainer) noteMoveRequest(t *hostTask, err error) {
	if !mayHaveArrived(err) {
		return
	}
	d.requested[t.ID] = time.Now()
	m := d.moveOf[t.ID]
	m.forced = m.forced || d.overdue()
	if err == nil {
		d.noteMoved(m)
	}
}

// forceHosts has the scheduler evict every task from hosts at once.
func (d *drainer) forceHosts(hosts []*host) write {
	var modes hostModes
	return write{
		send: func(ctx context.Context) (err error) {
			modes, err = d.client.DrainHosts(ctx, namesOf(hosts)...)
			return err
		},
		record: func(err error) []Blocker {
			for _, t := range tasksOf(hosts) {
				if !t.stopping {
					d.noteMoveRequest(t, err)
				}
			}
			return d.noteDrainRequest(hosts, modes, err)
		},
	}
}

// closeHosts has the scheduler drain hosts that have only tasks which it may evict, at once or by their SLA policies.
// It evicts whatever it finds, so the hosts are read once more just before. A task that is placed even later has not
// begun to serve, and readEvicted finds it.
func (d *drainer) closeHosts(hosts []*host, bySLA bool) write {
	var modes hostModes
	return write{
		tasks: slices.DeleteFunc(tasksOf(hosts), d.leftToScheduler),
		send: func(ctx context.Context) error {
			tasks, err := readHostTasks(ctx, d.client, namesOf(hosts), aurora.ACTIVE_STATES)
			for _, t := range tasks {
				if d.moveOf[t.AssignedTask.TaskId] == nil {
					hosts = slices.DeleteFunc(hosts, func(h *host) bool { return h.Host == t.AssignedTask.SlaveHost })
				}
			}
			switch {
			case err != nil || len(hosts) == 0:
				return err
			case bySLA:
				modes, err = slaDrain(ctx, d.client, namesOf(hosts), d.opts)
			default:
				modes, err = d.client.DrainHosts(ctx, namesOf(hosts)...)
			}
			return err
		},
		record: func(err error) []Blocker {
			for _, h := range hosts {
				if bySLA && mayHaveArrived(err) {
					h.handedOver = time.Now()
				}
			}
			return d.noteDrainRequest(hosts, modes, err)
		},
	}
}

// noteDrainRequest records a request that has the scheduler drain hosts.
func (d *drainer) noteDrainRequest(hosts []*host, modes hostModes, err error) []Blocker {
	var blockers []Blocker
	for _, h := range hosts {
		h.drainRequested = h.drainRequested || mayHaveArrived(err)
		if mode, ok := modes[h.Host]; ok {
			d.noteMode(h, mode)
		}
		if err != nil {
			blockers = append(blockers, Blocker{Host: h.Host, Reason: ReasonRequest, Detail: err.Error()})
		}
	}
	return blockers
}

func namesOf(hosts []*host) []string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.Host
	}
	return names
}

func tasksOf(hosts []*host) []*hostTask {
	var tasks []*hostTask
	for _, h := range hosts {
		tasks = append(tasks, h.tasks...)
	}
	return tasks
}
