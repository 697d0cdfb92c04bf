package jobstate

import (
	"context"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// TasksOn returns the tasks on hosts that have one of the statuses, without their executors' data.
func TasksOn(
	ctx context.Context, c *kiruna.Client, hosts []string, statuses ...aurora.ScheduleStatus,
) ([]*aurora.ScheduledTask, error) {
	if len(hosts) == 0 { // which a query would take for every host
		return nil, ctx.Err()
	}
	return c.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{SlaveHosts: hosts, Statuses: statuses})
}

// PendingReasons returns why each of the tasks that is PENDING waits, by task id. It asks only if there is such a task.
func PendingReasons(ctx context.Context, c *kiruna.Client, tasks ...*aurora.ScheduledTask) (map[string]string, error) {
	var query aurora.TaskQuery
	for _, t := range tasks {
		if t.Status == aurora.ScheduleStatus_PENDING {
			query.JobKeys = append(query.JobKeys, t.AssignedTask.Task.Job)
		}
	}
	if len(query.JobKeys) == 0 {
		return nil, nil
	}
	list, err := c.GetPendingReason(ctx, query)
	return task.ReasonsByID(list), err
}
