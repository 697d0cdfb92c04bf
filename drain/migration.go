package drain

import (
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// migration follows one task from a host being drained until its instance is healthy elsewhere, or has been killed.
type migration struct {
	task        *taskView // as last seen
	ended       bool
	replacement *taskView // the instance's active task since then; nil while it has none
	moved       bool      // it was made to leave, by us or anyone
	forced      bool      // we have asked for that at the deadline
	resumed     bool      // an earlier run moved it
	changed     time.Time // when it was last asked to move, or was seen to be moved or to have ended
}

// follow starts a migration. Of the task's past, only that it was marked is reported.
func (k *tracker) follow(t *taskView) *migration {
	m := &migration{task: t}
	k.migrations, k.migrationOf[t.ID] = append(k.migrations, m), m
	if _, ok := k.reported[t.ID]; !ok {
		k.reported[t.ID] = len(t.raw.TaskEvents)
	}
	if t.service {
		k.expect(t)
	}
	if t.Status == aurora.ScheduleStatus_DRAINING {
		k.noteMoved(m)
	}
	return m
}

// noteMoved reports that a task was made to leave. That is known from our request's reply or from the task's events,
// whichever comes first.
func (k *tracker) noteMoved(m *migration) {
	if m.moved {
		return
	}
	m.moved, m.changed = true, time.Now()
	h, kind := k.hosts[m.task.Host], EventTaskMarked
	h.Moved++
	if m.forced {
		h.Forced++
		kind = EventForced
	}
	k.emit(Event{Kind: kind, Host: h.Host, Task: m.task.Task})
}

// vanished returns the followed tasks that a reading lacks. Only a read by id can tell how, and whether, they ended.
func (k *tracker) vanished(r *reading) []string {
	var ids []string
	for _, m := range k.migrations {
		if !m.ended && r.tasks[m.task.ID] == nil {
			ids = append(ids, m.task.ID)
		}
		if m.replacement != nil && r.tasks[m.replacement.ID] == nil {
			ids = append(ids, m.replacement.ID)
		}
	}
	return ids
}

// advance brings a migration up to date, and reports whether it is over. job is nil until the snapshots cover the job.
func (k *tracker) advance(m *migration, r *reading, job *jobView) (over bool) {
	over = !k.draining(m.task.Host) || k.advanceTask(m, r) || m.ended && job != nil && k.advanceReplacement(m, r, job)
	if over {
		k.migrationOf[m.task.ID] = nil
	}
	return over
}

// advanceTask reports whether the task has ended with nothing to wait for.
func (k *tracker) advanceTask(m *migration, r *reading) bool {
	if m.ended {
		return false
	}
	now := r.tasks[m.task.ID]
	if now != nil {
		if task.Was(now.raw, aurora.ScheduleStatus_DRAINING) {
			k.noteMoved(m)
		}
		m.task = now
		k.report(m, now)
	}
	if m.ended = now == nil || now.ended(); m.ended {
		m.changed = time.Now()
	}
	return m.ended && (task.Was(m.task.raw, aurora.ScheduleStatus_KILLING) || !m.task.service && !m.moved)
}

// advanceReplacement follows the replacements of a task that has ended, and reports whether the wait for them is over.
func (k *tracker) advanceReplacement(m *migration, r *reading, job *jobView) bool {
	if m.replacement != nil {
		last := r.tasks[m.replacement.ID]
		if last != nil {
			k.report(m, last)
		}
		if last != nil && last.ended() && (task.Was(last.raw, aurora.ScheduleStatus_KILLING) || !last.service && last.Status == aurora.ScheduleStatus_FINISHED) {
			return true
		}
	}
	m.replacement = job.newest(m.task.Instance)
	replacement := m.replacement
	if replacement == nil {
		return !slices.Contains(job.missing, m.task.Instance)
	}
	if _, known := k.reported[replacement.ID]; !known {
		k.emit(Event{Kind: EventReplaced, Host: m.task.Host, Task: m.task.Task, Replacement: replacement.Task})
		k.report(m, replacement)
	}
	switch {
	case k.draining(replacement.Host) && !m.moved:
		return true // it ended by itself, and the replacement gets a migration of its own
	case k.waitsForHost(m, job):
		k.noteStopped(m)
		return true
	case k.draining(replacement.Host):
		replacement.returned, replacement.forcedBack = true, replacement.forcedBack || m.forced
		if !m.resumed {
			replacement.moves++
		}
	case replacement.healthy:
		k.emit(Event{Kind: EventMigrated, Host: m.task.Host, Task: m.task.Task, Replacement: replacement.Task})
		return true
	default:
		if crash := k.ownCrash(m); crash != nil {
			detail := fmt.Sprintf("instance %d keeps crashing, and not because it was moved, so it is not waited for (%s)", m.task.Instance, describeCrash(crash))
			k.warn(Warning{Kind: WarningCrashing, Host: m.task.Host, Job: m.task.Job, Detail: detail})
			return true
		}
	}
	return false
}

// waitsForHost reports whether, with StopPinned, a task of a host that takes no more tasks can get no replacement on a
// host in service.
func (k *tracker) waitsForHost(m *migration, job *jobView) bool {
	elsewhere := !task.IsUnplaced(m.replacement.raw) && !k.draining(m.replacement.Host)
	if !k.opts.StopPinned || elsewhere || !rejectsTasks(k.hosts[m.task.Host].Mode) {
		return false
	}
	room, known := k.room(m.replacement, job)
	return known && room == 0
}

// noteStopped reports an instance as stopped, once for its host.
func (k *tracker) noteStopped(m *migration) {
	h := k.hosts[m.task.Host]
	if !slices.ContainsFunc(h.Stopped, func(t Task) bool { return t.Job == m.task.Job && t.Instance == m.task.Instance }) {
		h.Stopped = append(h.Stopped, m.task.Task)
		k.emit(Event{Kind: EventTaskStopped, Host: h.Host, Task: m.task.Task})
	}
}

// newest returns an instance's latest active task, or nil.
func (j *jobView) newest(instance int32) (newest *taskView) {
	for _, t := range j.tasks {
		if t.Instance == instance && (newest == nil || t.created > newest.created) {
			newest = t
		}
	}
	return newest
}

// report emits the statuses that a task has had since it was last reported, even those that no poll saw.
func (k *tracker) report(m *migration, t *taskView) {
	for _, e := range t.raw.TaskEvents[min(k.reported[t.ID], len(t.raw.TaskEvents)):] {
		then := t.Task
		if then.Status = e.Status; !slices.Contains(aurora.SLAVE_ASSIGNED_STATES, e.Status) && !task.IsEndStatus(e.Status) {
			then.Host = ""
		}
		k.emit(Event{Kind: EventStatusChanged, Host: m.task.Host, Task: then})
	}
	k.reported[t.ID] = max(k.reported[t.ID], len(t.raw.TaskEvents))
}

// awaited returns a blocker for each task whose replacement is not yet healthy.
func (k *tracker) awaited() []Blocker {
	var blockers []Blocker
	for _, m := range k.migrations {
		if !m.ended {
			continue
		}
		detail := fmt.Sprintf("instance %d has none yet", m.task.Instance)
		switch replacement := m.replacement; {
		case replacement == nil:
		case replacement.returned:
			detail = fmt.Sprintf("instance %d is on %s, which is being drained", replacement.Instance, replacement.Host)
		default:
			detail = replacement.unhealthyReason(k.minHealthy(replacement.Job))
		}
		blockers = append(blockers, Blocker{Host: m.task.Host, Job: m.task.Job, Reason: ReasonReplacement, Detail: "waiting for a healthy replacement: " + detail})
	}
	return blockers
}
