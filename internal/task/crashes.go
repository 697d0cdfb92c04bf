package task

import (
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	// CrashLoopLength is how many crashes in a row make a crash loop.
	CrashLoopLength = 3
	// MinAgeAfterCrash is how long a task must run to be healthy, at least, if its instance has lately failed.
	MinAgeAfterCrash = 10 * time.Second
	// recentCrash is how long a crash counts against new tasks of its instance that do not replace the crashed one, such
	// as those of a restart. It is the longest that a stock scheduler throttles an instance.
	recentCrash = 5 * time.Minute
)

// Crashed reports whether a task ended without being told to stop. A task of a one-off job that finished did not crash.
func Crashed(t *aurora.ScheduledTask) bool {
	return IsEndStatus(t.Status) && (t.Status != aurora.ScheduleStatus_FINISHED || t.AssignedTask.Task.IsService) &&
		!slices.ContainsFunc(t.TaskEvents, func(e *aurora.TaskEvent) bool { return IsStopStatus(e.Status) })
}

// crashesBefore returns the tasks that crashed in a row before t, latest first, out of ended tasks by id. A task that
// had run for minAge before it crashed is the last of the row.
func crashesBefore(t *aurora.ScheduledTask, ended map[string]*aurora.ScheduledTask, minAge time.Duration) []*aurora.ScheduledTask {
	var crashes []*aurora.ScheduledTask
	for t = ended[t.AncestorId]; t != nil && Crashed(t) && len(crashes) < len(ended); t = ended[t.AncestorId] {
		if crashes = append(crashes, t); RanFor(t, minAge) {
			break
		}
	}
	return crashes
}

// CrashesSince returns, by instance, those of a job's tasks that crashed at or after a time of the scheduler's, latest first.
func CrashesSince(tasks []*aurora.ScheduledTask, since time.Time) map[int32][]*aurora.ScheduledTask {
	crashes := map[int32][]*aurora.ScheduledTask{}
	for _, t := range tasks {
		if Crashed(t) && !Changed(t).Before(since) {
			crashes[t.AssignedTask.InstanceId] = append(crashes[t.AssignedTask.InstanceId], t)
		}
	}
	for _, list := range crashes {
		slices.SortFunc(list, func(a, b *aurora.ScheduledTask) int { return Changed(b).Compare(Changed(a)) })
	}
	return crashes
}

// AddEnded records those of the job's tasks that have ended, and returns the ones that are new. Health knows of no other
// crashes.
func (h *Health) AddEnded(tasks []*aurora.ScheduledTask) (added []*aurora.ScheduledTask) {
	if h.ended == nil {
		h.ended, h.lastCrash = map[string]*aurora.ScheduledTask{}, map[int32]*aurora.ScheduledTask{}
	}
	for _, t := range tasks {
		id, instance := t.AssignedTask.TaskId, t.AssignedTask.InstanceId
		if !IsEndStatus(t.Status) || h.ended[id] != nil {
			continue
		}
		h.ended[id], added = t, append(added, t)
		if last := h.lastCrash[instance]; Crashed(t) && (last == nil || Supersedes(t, last)) {
			h.lastCrash[instance] = t
		}
	}
	return added
}

// FollowsCrash reports whether t's instance crashed shortly before t was created.
func (h *Health) FollowsCrash(t *aurora.ScheduledTask) bool {
	crash := h.lastCrash[t.AssignedTask.InstanceId]
	if crash == nil {
		return false
	}
	created, _ := Span(t)
	_, crashed := Span(crash)
	return created-crashed <= recentCrash.Milliseconds()
}

// CrashLoop returns the crashes before the active task t, latest first, if they are a crash loop, and otherwise nil.
//
// They are none once t has run for long enough, or has been told to stop. Nor are they while t, having been RUNNING
// at the first read, still is: it may have recovered long ago, and only watching it can tell.
func (h *Health) CrashLoop(t *aurora.ScheduledTask, minAge time.Duration) []*aurora.ScheduledTask {
	if h.running[t.AssignedTask.TaskId].predates {
		return nil
	}
	return h.PossibleCrashLoop(t, minAge)
}

// PossibleCrashLoop is [Health.CrashLoop] for a caller that reads once and cannot watch: a RUNNING task is in the loop
// until it is proved healthy.
func (h *Health) PossibleCrashLoop(t *aurora.ScheduledTask, minAge time.Duration) []*aurora.ScheduledTask {
	minAge = max(minAge, MinAgeAfterCrash)
	if h.Healthy(t, minAge) || RanFor(t, minAge) || IsStopStatus(t.Status) {
		return nil
	}
	if crashes := crashesBefore(t, h.ended, minAge); len(crashes) >= CrashLoopLength {
		return crashes
	}
	return nil
}
