package drain

import (
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// trail follows one task from a host being drained until its instance is healthy elsewhere, or is no more.
type trail struct {
	task   *task // as last seen
	ended  bool
	heir   *task // the instance's active task since then; nil while it has none
	moved  bool  // it was made to leave, by us or anyone
	forced bool  // we have asked for that at the deadline
}

// follow starts a trail. Only what happens to the task from now on is reported, but for its having been marked.
func (k *tracker) follow(t *task) *trail {
	tr := &trail{task: t}
	k.trails, k.trailOf[t.ID] = append(k.trails, tr), tr
	if _, ok := k.reported[t.ID]; !ok {
		k.reported[t.ID] = len(t.events)
	}
	if job := k.watchJob(t.Job); t.Status != aurora.ScheduleStatus_KILLING {
		job.instances[t.Instance] = time.Time{}
	}
	if t.Status == aurora.ScheduleStatus_DRAINING {
		k.noteMoved(tr)
	}
	return tr
}

// noteMoved reports that a task was made to leave. That is known from our request's reply or from the task's events,
// whichever comes first.
func (k *tracker) noteMoved(tr *trail) {
	if tr.moved {
		return
	}
	tr.moved = true
	h, kind := k.hosts[tr.task.Host], EventTaskMarked
	h.Moved++
	if tr.forced {
		h.Forced++
		kind = EventForced
	}
	k.emit(Event{Kind: kind, Host: h.Host, Task: tr.task.Task})
}

// vanished returns the followed tasks that a reading lacks. Only a read by id can tell how, and whether, they ended.
func (k *tracker) vanished(r *reading) []string {
	var ids []string
	for _, tr := range k.trails {
		if !tr.ended && r.tasks[tr.task.ID] == nil {
			ids = append(ids, tr.task.ID)
		}
		if tr.heir != nil && r.tasks[tr.heir.ID] == nil {
			ids = append(ids, tr.heir.ID)
		}
	}
	return ids
}

// advance brings a trail up to date, and reports whether it is over. job is nil until the snapshots cover the job.
func (k *tracker) advance(tr *trail, r *reading, job *jobView) (over bool) {
	over = !k.draining(tr.task.Host) || k.advanceTask(tr, r) || tr.ended && job != nil && k.advanceHeir(tr, r, job)
	if over {
		k.trailOf[tr.task.ID] = nil
	}
	return over
}

// advanceTask reports whether the task has ended with nothing to wait for.
func (k *tracker) advanceTask(tr *trail, r *reading) bool {
	if tr.ended {
		return false
	}
	now := r.tasks[tr.task.ID]
	if now != nil {
		if now.was(aurora.ScheduleStatus_DRAINING) {
			k.noteMoved(tr)
		}
		tr.task = now
		k.report(tr, now)
	}
	tr.ended = now == nil || now.ended()
	return tr.ended && (tr.task.was(aurora.ScheduleStatus_KILLING) || !tr.task.service && !tr.moved)
}

// advanceHeir follows the replacements of a task that has ended, and reports whether the wait for them is over.
func (k *tracker) advanceHeir(tr *trail, r *reading, job *jobView) bool {
	if tr.heir != nil {
		last := r.tasks[tr.heir.ID]
		if last != nil {
			k.report(tr, last)
		}
		if last != nil && last.ended() && (last.was(aurora.ScheduleStatus_KILLING) || !last.service && last.Status == aurora.ScheduleStatus_FINISHED) {
			return true
		}
	}
	tr.heir = job.newest(tr.task.Instance)
	heir := tr.heir
	if heir == nil {
		return !slices.Contains(job.missing, tr.task.Instance)
	}
	if _, known := k.reported[heir.ID]; !known {
		k.emit(Event{Kind: EventReplaced, Host: tr.task.Host, Task: tr.task.Task, Replacement: heir.Task})
		k.report(tr, heir)
	}
	switch {
	case k.draining(heir.Host) && !tr.moved:
		return true // it ended by itself, and the heir gets a trail of its own
	case k.draining(heir.Host):
		heir.returned, heir.forcedBack = true, heir.forcedBack || tr.forced
	case heir.healthy:
		k.emit(Event{Kind: EventMigrated, Host: tr.task.Host, Task: tr.task.Task, Replacement: heir.Task})
		return true
	}
	return false
}

// newest returns an instance's latest active task, or nil.
func (j *jobView) newest(instance int32) (newest *task) {
	for _, t := range j.tasks {
		if t.Instance == instance && (newest == nil || t.created() > newest.created()) {
			newest = t
		}
	}
	return newest
}

// report emits the statuses that a task has had since it was last reported, even those that no poll saw.
func (k *tracker) report(tr *trail, t *task) {
	for _, e := range t.events[min(k.reported[t.ID], len(t.events)):] {
		then := t.Task
		if then.Status = e.Status; !slices.Contains(aurora.SLAVE_ASSIGNED_STATES, e.Status) && !slices.Contains(aurora.TERMINAL_STATES, e.Status) {
			then.Host = ""
		}
		k.emit(Event{Kind: EventStatusChanged, Host: tr.task.Host, Task: then})
	}
	k.reported[t.ID] = max(k.reported[t.ID], len(t.events))
}

// awaited returns a blocker for each task whose replacement is not yet healthy.
func (k *tracker) awaited() []Blocker {
	var blockers []Blocker
	for _, tr := range k.trails {
		if !tr.ended {
			continue
		}
		detail := fmt.Sprintf("instance %d has none yet", tr.task.Instance)
		switch heir := tr.heir; {
		case heir == nil:
		case heir.returned:
			detail = fmt.Sprintf("instance %d is on %s, which is being drained", heir.Instance, heir.Host)
		default:
			detail = heir.ailment(k.opts.budget(heir.Job))
		}
		blockers = append(blockers, Blocker{Host: tr.task.Host, Job: tr.task.Job, Reason: ReasonReplacement, Detail: "waiting for a healthy replacement: " + detail})
	}
	return blockers
}
