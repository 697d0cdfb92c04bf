package availability

import (
	"iter"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// recentCrash is how long a crash counts against new tasks of its instance that do not replace the crashed one, such
// as those of a restart. It is the longest that a stock scheduler throttles an instance.
const recentCrash = 5 * time.Minute

// History is the ended tasks of a job that a [Tracker] has been given.
type History struct {
	byID      map[string]*aurora.ScheduledTask
	lastCrash map[int32]*aurora.ScheduledTask // by instance
	minAge    time.Duration
}

// add records an ended task, and reports whether it is new.
func (h *History) add(t *aurora.ScheduledTask) bool {
	if h.byID == nil {
		h.byID = map[string]*aurora.ScheduledTask{}
		h.lastCrash = map[int32]*aurora.ScheduledTask{}
	}
	if h.byID[t.AssignedTask.TaskId] != nil {
		return false
	}
	h.byID[t.AssignedTask.TaskId] = t
	if last := h.lastCrash[t.AssignedTask.InstanceId]; task.Crashed(t) && (last == nil || task.Supersedes(t, last)) {
		h.lastCrash[t.AssignedTask.InstanceId] = t
	}
	return true
}

// EndedTask returns the ended task with an id, or nil if none has been read.
func (h History) EndedTask(id string) *aurora.ScheduledTask { return h.byID[id] }

// Ancestors yields the task that t replaced, then the one that that replaced, and so on as far as they have been read.
func (h History) Ancestors(t *aurora.ScheduledTask) iter.Seq[*aurora.ScheduledTask] {
	return func(yield func(*aurora.ScheduledTask) bool) {
		ancestor := t
		for range len(h.byID) { // a bound, in case they are a cycle
			ancestor = h.byID[ancestor.AncestorId]
			if ancestor == nil || !yield(ancestor) {
				return
			}
		}
	}
}

// CrashBefore returns the crash that shows that t's instance was already failing when t was created, or nil. There is
// none if t became healthy. Tasks that were stopped before they were healthy tell nothing, and are passed over.
func (h History) CrashBefore(t *aurora.ScheduledTask) *aurora.ScheduledTask {
	if task.RanFor(t, h.minAge) {
		return nil
	}
	for ancestor := range h.Ancestors(t) {
		if task.Crashed(ancestor) {
			return ancestor
		}
		if task.RanFor(ancestor, h.minAge) {
			break
		}
	}
	return nil
}

// crashesBefore returns the tasks that crashed in a row before t, latest first. A task that had run for minAge before
// it crashed is the last of the row.
func (h History) crashesBefore(t *aurora.ScheduledTask, minAge time.Duration) []*aurora.ScheduledTask {
	var crashes []*aurora.ScheduledTask
	for ancestor := range h.Ancestors(t) {
		if !task.Crashed(ancestor) {
			break
		}
		crashes = append(crashes, ancestor)
		if task.RanFor(ancestor, minAge) {
			break
		}
	}
	return crashes
}

// followsCrash reports whether t's instance crashed shortly before t was created.
func (h History) followsCrash(t *aurora.ScheduledTask) bool {
	crash := h.lastCrash[t.AssignedTask.InstanceId]
	if crash == nil {
		return false
	}
	created, _ := task.Span(t)
	_, crashed := task.Span(crash)
	return created-crashed <= recentCrash.Milliseconds()
}
