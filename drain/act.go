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
)

// writesAtOnce bounds the requests that a round has in flight.
const writesAtOnce = 16

// decisionTTL is how soon after the snapshot a write must start, and how long it may take. Without it the client would
// retry through a failover, and move a task because of a read from before it. A slow scheduler gets longer.
func (m readTime) decisionTTL() time.Duration {
	return min(time.Second+2*m.received.Sub(m.sent), 10*time.Second)
}

// expired reports whether it is too late to start a write that was decided from this read.
func (m readTime) expired() bool { return time.Since(m.received) >= m.decisionTTL() }

// holds reports whether a write that was chosen may still start.
func (c *choice) holds() bool {
	select {
	case <-c.lost:
		return false
	default:
		return !c.expired()
	}
}

// write is one request of a round.
type write struct {
	// send runs beside the other writes' and may only read the tracker.
	send func(context.Context) error
	// record takes the outcome of a write that was started, and returns what is now being waited for.
	record func(error) []Blocker
}

// act makes a round's writes. One that fails becomes a blocker, and the next round decides afresh.
func (d *drainer) act(ctx context.Context, c *choice) error {
	v, next := c.view, c.actions
	var writes, repeats []write
	if len(next.forceHosts) > 0 {
		writes = append(writes, d.forceHosts(v, next.forceHosts))
	}
	if len(next.markDrained) > 0 {
		writes = append(writes, d.markDrained(next.markDrained))
	}
	if len(next.startSLADrain) > 0 {
		writes = append(writes, d.startSLADrain(next.startSLADrain))
	}
	for _, t := range slices.Concat(next.force, next.move) {
		if t.moveRequested {
			repeats = append(repeats, d.move(t, v.overdue)) // last, so that requests that keep failing do not delay the rest
		} else {
			writes = append(writes, d.move(t, v.overdue))
		}
	}
	writes = slices.Concat(writes, d.spareWrites(v, next.spareActions), repeats)

	started, errs := make([]bool, len(writes)), make([]error, len(writes))
	var g errgroup.Group
	g.SetLimit(writesAtOnce)
	for i, w := range writes {
		g.Go(func() error {
			if started[i] = ctx.Err() == nil && c.holds(); started[i] {
				ctx, cancel := context.WithTimeout(ctx, c.decisionTTL())
				defer cancel()
				errs[i] = w.send(ctx)
			}
			return nil
		})
	}
	_ = g.Wait() // the errors are in errs

	var blockers []Blocker
	for i, w := range writes {
		if started[i] {
			blockers = append(blockers, w.record(errs[i])...)
			c.inDoubt = c.inDoubt || errors.Is(errs[i], kiruna.ErrOutcomeUnknown)
		}
	}
	c.blockers = append(blockers, c.blockers...)
	if i := slices.IndexFunc(errs, fatal); i >= 0 {
		return errs[i]
	}
	return nil
}

// mayHaveArrived reports whether a write that returned err has, or may yet have, an effect.
func mayHaveArrived(err error) bool { return err == nil || errors.Is(err, kiruna.ErrOutcomeUnknown) }

func (d *drainer) move(t *taskView, forced bool) write {
	return write{
		send: func(ctx context.Context) error {
			return d.client.ForceTaskState(ctx, t.ID, aurora.ScheduleStatus_DRAINING)
		},
		record: func(err error) []Blocker {
			d.noteMoveRequest(t, forced, err)
			if err != nil {
				return []Blocker{{Host: t.Host, Job: t.Job, Reason: ReasonRequest, Detail: fmt.Sprintf("moving instance %d: %v", t.Instance, err)}}
			}
			return []Blocker{{Host: t.Host, Job: t.Job, Reason: ReasonStopping, Detail: fmt.Sprintf("instance %d was %s, and has been told to move", t.Instance, t.Status)}}
		},
	}
}

// noteMoveRequest records a request to move a task. Unless that surely failed, the task counts as down until it ends.
func (d *drainer) noteMoveRequest(t *taskView, forced bool, err error) {
	if !mayHaveArrived(err) {
		return
	}
	d.moveRequested[t.ID] = time.Now()
	m := d.migrationOf[t.ID]
	m.forced, m.changed = m.forced || forced, time.Now()
	if err == nil {
		d.noteMoved(m)
	}
}

func (d *drainer) forceHosts(v view, hosts []string) write {
	var modes map[string]aurora.MaintenanceMode
	return write{
		send: func(ctx context.Context) (err error) {
			modes, err = d.client.DrainHosts(ctx, hosts...)
			return err
		},
		record: func(err error) []Blocker {
			for _, h := range v.hosts {
				for _, t := range h.tasks {
					if _, forced := slices.BinarySearch(hosts, h.name); forced && !t.stopping() {
						d.noteMoveRequest(t, true, err)
					}
				}
			}
			return d.noteDrainRequest(hosts, modes, err)
		},
	}
}

// markDrained makes hosts DRAINED that are empty, or have only pinned tasks. drainHosts evicts whatever it finds, so they
// are read once more just before. A task that is placed even later has not begun to serve, and resumeMigrations finds it.
func (d *drainer) markDrained(hosts []string) write {
	var modes map[string]aurora.MaintenanceMode
	return write{
		send: func(ctx context.Context) (err error) {
			if hosts, err = d.withoutNewTasks(ctx, hosts); err == nil && len(hosts) > 0 {
				modes, err = d.client.DrainHosts(ctx, hosts...)
			}
			return err
		},
		record: func(err error) []Blocker { return d.noteDrainRequest(hosts, modes, err) },
	}
}

func (d *drainer) startSLADrain(hosts []string) write {
	var modes map[string]aurora.MaintenanceMode
	return write{
		send: func(ctx context.Context) (err error) {
			if hosts, err = d.withoutNewTasks(ctx, hosts); err == nil && len(hosts) > 0 {
				modes, err = slaDrain(ctx, d.client, hosts, d.opts)
			}
			return err
		},
		record: func(err error) []Blocker {
			for _, name := range hosts {
				if mayHaveArrived(err) {
					d.hosts[name].slaDrainSent = time.Now()
				}
			}
			return d.noteDrainRequest(hosts, modes, err)
		},
	}
}

// withoutNewTasks returns the hosts that, by a new read, have only tasks that the round knew of. With an error it returns all.
func (d *drainer) withoutNewTasks(ctx context.Context, hosts []string) ([]string, error) {
	tasks, err := readTasks(ctx, d.client, aurora.TaskQuery{SlaveHosts: hosts, Statuses: aurora.ACTIVE_STATES})
	return slices.DeleteFunc(slices.Clone(hosts), func(name string) bool {
		return slices.ContainsFunc(tasks, func(t *taskView) bool { return t.Host == name && d.migrationOf[t.ID] == nil })
	}), err
}

// noteDrainRequest records a request that has the scheduler drain hosts.
func (d *drainer) noteDrainRequest(hosts []string, modes map[string]aurora.MaintenanceMode, err error) []Blocker {
	var blockers []Blocker
	for _, name := range hosts {
		h := d.hosts[name]
		h.drainRequested = h.drainRequested || mayHaveArrived(err)
		if mode, ok := modes[name]; ok {
			d.noteMode(h, mode)
		}
		if err != nil {
			blockers = append(blockers, Blocker{Host: name, Reason: ReasonRequest, Detail: err.Error()})
		}
	}
	return blockers
}
