package kiruna

import (
	"context"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/transport"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// GetTasksStatus returns the tasks that match a query, in no order, ended ones too unless the query names statuses.
// To the scheduler an empty set is no filter, while an empty environment or job name matches nothing.
func (c *Client) GetTasksStatus(ctx context.Context, query aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	return wire.InParts(query, func(part *aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
		return wire.CheckedTasks(wire.TasksOf(c.rpc().GetTasksStatus(ctx, part)))
	})
}

// GetTasksWithoutConfigs is [Client.GetTasksStatus] less each task's executor data. Never resubmit these
// configurations: they pass validation and cannot run.
func (c *Client) GetTasksWithoutConfigs(ctx context.Context, query aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	return wire.InParts(query, func(part *aurora.TaskQuery) (tasks []*aurora.ScheduledTask, err error) {
		err = c.retry(ctx, "getTasksWithoutConfigs", func(ctx context.Context) (err error) {
			tasks, err = wire.TasksOf(c.rpcNoRetry().GetTasksWithoutConfigs(ctx, part))
			if transport.BrokenReply(err) { // as it is whenever a task has no executor
				tasks, err = wire.TasksOf(c.rpcNoRetry().GetTasksStatus(ctx, part))
			}
			return err
		})
		tasks, err = wire.CheckedTasks(tasks, err)
		for _, task := range tasks {
			if executor := task.AssignedTask.Task.ExecutorConfig; executor != nil {
				executor.Data = ""
			}
		}
		return tasks, err
	})
}

// GetPendingReason says why each matching PENDING task has not been placed. The query may not name statuses or hosts.
func (c *Client) GetPendingReason(ctx context.Context, query aurora.TaskQuery) ([]*aurora.PendingReason, error) {
	return wire.InParts(query, func(part *aurora.TaskQuery) ([]*aurora.PendingReason, error) {
		resp, err := c.rpc().GetPendingReason(ctx, part)
		if err != nil {
			return nil, err
		}
		return resp.Result_.GetPendingReasonResult_.Reasons, nil
	})
}

// ForceTaskState moves a task to a state. The scheduler accepts, and ignores, an unknown task or an illegal move.
func (c *Client) ForceTaskState(ctx context.Context, taskID string, status aurora.ScheduleStatus) error {
	if !wire.Known(status) {
		return errors.Errorf("forceTaskState: unknown status %d", status)
	}
	return wire.ErrorOf(c.rpc().ForceTaskState(ctx, taskID, status))
}
