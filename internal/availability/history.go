package availability

import (
	"iter"
	"slices"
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
	return task.Created(t)-task.Changed(crash).UnixMilli() <= recentCrash.Milliseconds()
}

// UnreadAncestors returns the ids of the next ended tasks that can show why instances and spares are not healthy. It is
// for a caller that reads many jobs at once, for whom the instances' whole histories can be a hundred times as much.
func (j Job) UnreadAncestors() []string {
	var ids []string
	for _, oldest := range Tasks(slices.Concat(j.Unhealthy(), j.Spares)) {
		for oldest = range j.Ancestors(oldest) {
			if task.RanFor(oldest, j.minAge) {
				break
			}
		}
		if oldest.AncestorId != "" && !task.RanFor(oldest, j.minAge) {
			ids = append(ids, oldest.AncestorId)
		}
	}
	return ids
}

// OwnCrash returns the latest crash of an instance that keeps crashing, and not because one of its tasks was stopped.
// That takes two of these: a crash before that task, which never became healthy; its own; and a replacement's.
func (j Job) OwnCrash(stopped *aurora.ScheduledTask) *aurora.ScheduledTask {
	var crashes []*aurora.ScheduledTask
	if before := j.CrashBefore(stopped); before != nil {
		crashes = append(crashes, before)
	}
	if task.Crashed(stopped) {
		crashes = append(crashes, stopped)
	}
	in, _ := j.Instance(stopped.AssignedTask.InstanceId)
	if len(in.Crashes) > 0 && in.Crashes[0].AssignedTask.TaskId != stopped.AssignedTask.TaskId {
		crashes = append(crashes, in.Crashes[0])
	}
	if len(crashes) < 2 {
		return nil
	}
	return crashes[len(crashes)-1]
}

// Replacements has tasks by the id of the task that each replaced.
type Replacements map[string]*aurora.ScheduledTask

// ReplacementsAmong indexes tasks of any jobs.
func ReplacementsAmong(tasks []*aurora.ScheduledTask) Replacements {
	r := Replacements{}
	for _, t := range tasks {
		r[t.AncestorId] = t
	}
	return r
}

// Awaited reports whether a task that has ended is replaced by one that is active, or is about to be, and none has been
// healthy since. It returns the instance with that task.
func (r Replacements) Awaited(t *aurora.ScheduledTask, minAge time.Duration) (in Instance, awaited bool) {
	for range r { // a bound, in case they are a cycle
		next := r[t.AssignedTask.TaskId]
		switch {
		case next == nil: // either it was killed, or the read came just before its replacement was created
			return in, t.AssignedTask.Task.IsService && !task.Was(t, aurora.ScheduleStatus_KILLING)
		case task.RanFor(next, minAge):
			return in, false
		case !task.HasEnded(next):
			return Instance{ID: next.AssignedTask.InstanceId, Task: next}, true
		}
		t = next
	}
	return in, false
}
