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
)

// Crashed reports whether a task ended without being told to stop. A task of a one-off job that finished did not crash.
func Crashed(t *aurora.ScheduledTask) bool {
	return IsEndStatus(t.Status) && (t.Status != aurora.ScheduleStatus_FINISHED || t.AssignedTask.Task.IsService) &&
		!slices.ContainsFunc(t.TaskEvents, func(e *aurora.TaskEvent) bool { return IsStopStatus(e.Status) })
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
