package jobstate

import (
	"context"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// PendingReasons returns why each of a job's PENDING tasks waits, by task id. It asks only if there is such a task.
func PendingReasons(ctx context.Context, c *kiruna.Client, job aurora.JobKey, tasks []*aurora.ScheduledTask) (map[string]string, error) {
	if !slices.ContainsFunc(tasks, func(t *aurora.ScheduledTask) bool { return t.Status == aurora.ScheduleStatus_PENDING }) {
		return nil, nil
	}
	list, err := c.GetPendingReason(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&job}})
	return task.ReasonsByID(list), err
}
