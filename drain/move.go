package drain

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// move follows one task from a host being drained until its instance is healthy elsewhere, or has been killed.
type move struct {
	Task                              // as last seen
	task        *aurora.ScheduledTask // the same, in full
	ended       time.Time             // when it was seen to have ended, or zero
	replacement availability.Instance // its instance since then
	successor   *aurora.ScheduledTask // the last task that the instance has had since then, or nil

	moved   bool // it was made to leave, by anyone
	forced  bool // this run has asked for that at the deadline
	resumed bool // an earlier run moved it
}

// follow starts to follow a task. Of its past, only that it was told to move is reported.
func (d *drainer) follow(t *aurora.ScheduledTask) *move {
	m := &move{Task: taskOf(t), task: t}
	d.moves = append(d.moves, m)
	d.moveOf[m.ID] = m
	if _, known := d.reported[m.ID]; !known {
		d.reported[m.ID] = len(t.TaskEvents)
	}
	if task.HasEnded(t) {
		m.ended = time.Now()
	}
	if t.Status == aurora.ScheduleStatus_DRAINING {
		d.noteMoved(m)
	}
	return m
}

// followEvicted follows a task that has come and gone between two reads, and reports its end.
func (d *drainer) followEvicted(t *aurora.ScheduledTask) {
	m := d.follow(t)
	d.noteMoved(m)
	d.reported[m.ID] = slices.IndexFunc(t.TaskEvents, func(e *aurora.TaskEvent) bool {
		return e.Status == aurora.ScheduleStatus_DRAINING
	})
	d.report(m, t)
}

// noteMoved reports that a task was made to leave. That is known from a reply or from the task's events, whichever
// comes first.
func (d *drainer) noteMoved(m *move) {
	if m.moved {
		return
	}
	m.moved = true
	h, kind := d.hosts[m.Host], EventTaskMarked
	h.Moved++
	if m.forced {
		h.Forced++
		kind = EventForced
	}
	d.emit(Event{Kind: kind, Host: m.Host, Task: m.Task})
}

// advanceMoves brings the moves up to a reading, drops those that are over, and notes which tasks have come back.
func (d *drainer) advanceMoves(r *reading, onHosts map[string]*hostTask) {
	var going []*move
	for _, m := range d.moves {
		if !d.draining(m.Host) || d.advanceTask(m, r) || d.advanceReplacement(m, r) {
			d.moveOf[m.ID] = nil
			continue
		}
		going = append(going, m)
		if !d.cameBack(m) {
			continue
		}
		back := onHosts[m.successor.AssignedTask.TaskId]
		back.returned = true
		back.forcedBack = back.forcedBack || m.forced
		if !m.resumed {
			back.moves++
		}
	}
	d.moves = going
}

// cameBack reports whether a task's replacement is itself on a host being drained.
func (s *state) cameBack(m *move) bool { return s.draining(m.replacement.Host()) }

// advanceTask reports whether the task has ended with nothing to wait for.
func (d *drainer) advanceTask(m *move, r *reading) bool {
	if !m.ended.IsZero() {
		return false
	}
	now := cmp.Or(r.active[m.ID], r.ended[m.ID])
	if now != nil {
		if task.Was(now, aurora.ScheduleStatus_DRAINING) {
			d.noteMoved(m)
		}
		m.task = now
		m.Status = now.Status
		d.report(m, now)
	}
	if now != nil && !task.HasEnded(now) {
		return false
	}
	m.ended = time.Now()
	return task.Was(m.task, aurora.ScheduleStatus_KILLING) || !m.moved && !m.task.AssignedTask.Task.IsService
}

// advanceReplacement follows the replacements of a task that has ended, and reports whether the wait for them is over.
func (d *drainer) advanceReplacement(m *move, r *reading) bool {
	j := d.jobs[m.Job]
	if _, read := r.Jobs[m.Job]; !read || m.ended.IsZero() {
		return false
	}
	if m.successor != nil {
		id := m.successor.AssignedTask.TaskId
		d.report(m, cmp.Or(r.active[id], r.ended[id], m.successor))
	}
	in, found := j.Instance(m.Instance)
	m.replacement = in
	if in.Task == nil { // the job's first reads may have fallen between the task and its replacement
		return !found && (m.successor != nil || time.Since(m.ended) >= lease.Bound)
	}
	m.successor = in.Task
	replaced := Event{Kind: EventReplaced, Host: m.Host, Task: m.Task, Replacement: taskOf(in.Task)}
	if _, known := d.reported[replaced.Replacement.ID]; !known {
		d.emit(replaced)
		d.report(m, in.Task)
	}

	switch crash := j.OwnCrash(m.task); {
	case d.cameBack(m) && !m.moved: // it ended by itself, and the replacement is followed in its own right
		return true
	case d.waitsForHost(m):
		d.noteStopped(m)
		return true
	case d.cameBack(m):
		return false
	case in.State == availability.Healthy:
		replaced.Kind = EventMigrated
		d.emit(replaced)
		return true
	case crash != nil:
		const format = "instance %d keeps crashing, and not because it was moved, so it is not waited for (%s)"
		detail := fmt.Sprintf(format, m.Instance, availability.DescribeCrash(crash))
		d.warn(Warning{Kind: WarningCrashing, Host: m.Host, Job: m.Job, Detail: detail}, nil)
		return true
	}
	return false
}

// waitsForHost reports whether, with StopPinned, a task of a host that takes no more tasks can get no replacement on a
// host in service.
func (s *state) waitsForHost(m *move) bool {
	elsewhere := !task.IsUnplaced(m.successor) && !s.cameBack(m)
	if !s.opts.StopPinned || elsewhere || !rejectsTasks(s.hosts[m.Host].Mode) {
		return false
	}
	return s.room(m.successor.AssignedTask.Task, 1) == 0
}

// noteStopped reports an instance as stopped, once for its host.
func (d *drainer) noteStopped(m *move) {
	h := d.hosts[m.Host]
	if !slices.ContainsFunc(h.Stopped, func(t Task) bool { return t.Job == m.Job && t.Instance == m.Instance }) {
		h.Stopped = append(h.Stopped, m.Task)
		d.emit(Event{Kind: EventTaskStopped, Host: m.Host, Task: m.Task})
	}
}

// report emits the statuses that a task has had since it was last reported, even those that no read saw.
func (d *drainer) report(m *move, t *aurora.ScheduledTask) {
	id := t.AssignedTask.TaskId
	for _, e := range t.TaskEvents[min(d.reported[id], len(t.TaskEvents)):] {
		then := taskOf(t)
		then.Status = e.Status
		if !slices.Contains(aurora.SLAVE_ASSIGNED_STATES, e.Status) && !task.IsEndStatus(e.Status) {
			then.Host = ""
		}
		d.emit(Event{Kind: EventStatusChanged, Host: m.Host, Task: then})
	}
	d.reported[id] = max(d.reported[id], len(t.TaskEvents))
}

// awaited returns a blocker for each task whose replacement is not yet healthy.
func (d *drainer) awaited() []Blocker {
	var blockers []Blocker
	for _, m := range d.moves {
		if m.ended.IsZero() {
			continue
		}
		why := fmt.Sprintf("instance %d has none yet", m.Instance)
		if d.cameBack(m) {
			why = fmt.Sprintf("instance %d is on %s, which is being drained", m.Instance, m.replacement.Host())
		} else if m.replacement.Task != nil {
			why = m.replacement.String()
		}
		blockers = append(blockers, m.blocker(ReasonReplacement, "waiting for a healthy replacement: %s", why))
	}
	return blockers
}
