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
}

// follow starts a migration. Of the task's past, only that it was marked is reported.
func (k *tracker) follow(t *taskView) *migration {
	m := &migration{task: t}
	k.migrations, k.migrationOf[t.ID] = append(k.migrations, m), m
	if _, ok := k.reported[t.ID]; !ok {
		k.reported[t.ID] = len(t.raw.TaskEvents)
	}
	if job := k.watchJob(t.Job); t.Status != aurora.ScheduleStatus_KILLING {
		job.instances[t.Instance] = time.Time{}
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
	m.moved = true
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
	m.ended = now == nil || now.ended()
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
	case k.draining(replacement.Host):
		replacement.returned, replacement.forcedBack = true, replacement.forcedBack || m.forced
	case replacement.healthy:
		k.emit(Event{Kind: EventMigrated, Host: m.task.Host, Task: m.task.Task, Replacement: replacement.Task})
		return true
	}
	return false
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
			detail = replacement.unhealthyReason(k.opts.budget(replacement.Job))
		}
		blockers = append(blockers, Blocker{Host: m.task.Host, Job: m.task.Job, Reason: ReasonReplacement, Detail: "waiting for a healthy replacement: " + detail})
	}
	return blockers
}
