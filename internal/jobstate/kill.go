package jobstate

import (
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// KillEnded returns a test of whether a job's active tasks show that a kill of some instances, or of all for nil, has
// ended. active are the tasks that were read before the kill. It also takes tasks that appeared after that read, but not
// those that someone creates after the kill.
func KillEnded(active []*aurora.ScheduledTask, instances []int32) func([]*aurora.ScheduledTask) bool {
	before := task.ByID(active)
	return func(tasks []*aurora.ScheduledTask) bool {
		return !slices.ContainsFunc(tasks, func(t *aurora.ScheduledTask) bool {
			chosen := instances == nil || slices.Contains(instances, t.AssignedTask.InstanceId)
			return before[t.AssignedTask.TaskId] != nil || chosen && t.Status == aurora.ScheduleStatus_KILLING
		})
	}
}
