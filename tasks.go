package kiruna

import (
	"context"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// GetTasksStatus returns the tasks that match a query, in no order, ended ones too unless the query names statuses.
// To the scheduler an empty set is no filter, while an empty environment or job name matches nothing.
func (c *Client) GetTasksStatus(ctx context.Context, query aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	return inParts(query, func(part *aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
		return checkedTasks(tasksOf(c.rpc().GetTasksStatus(ctx, part)))
	})
}

// GetTasksWithoutConfigs is [Client.GetTasksStatus] less each task's executor data. Never resubmit these
// configurations: they pass validation and cannot run.
func (c *Client) GetTasksWithoutConfigs(ctx context.Context, query aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	return inParts(query, func(part *aurora.TaskQuery) (tasks []*aurora.ScheduledTask, err error) {
		err = c.retry(ctx, "getTasksWithoutConfigs", func(ctx context.Context) (err error) {
			tasks, err = tasksOf(c.oneTry().GetTasksWithoutConfigs(ctx, part))
			if brokenReply(err) { // as it is whenever a task has no executor
				tasks, err = tasksOf(c.oneTry().GetTasksStatus(ctx, part))
			}
			return err
		})
		tasks, err = checkedTasks(tasks, err)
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
	return inParts(query, func(part *aurora.TaskQuery) ([]*aurora.PendingReason, error) {
		resp, err := c.rpc().GetPendingReason(ctx, part)
		if err != nil {
			return nil, err
		}
		return resp.Result_.GetPendingReasonResult_.Reasons, nil
	})
}

// ForceTaskState moves a task to a state. The scheduler accepts, and ignores, an unknown task or an illegal move.
func (c *Client) ForceTaskState(ctx context.Context, taskID string, status aurora.ScheduleStatus) error {
	if !known(status) {
		return errors.Errorf("forceTaskState: unknown status %d", status)
	}
	return errorOf(c.rpc().ForceTaskState(ctx, taskID, status))
}

// maxQueryTerms is the most job keys, task ids or hosts in one query. The scheduler's cost is that number times the
// tasks it considers.
const maxQueryTerms = 500

// inParts runs a query, split by its long sets unless it asks for a page.
func inParts[T any](query aurora.TaskQuery, run func(*aurora.TaskQuery) ([]T, error)) ([]T, error) {
	query, err := tidyQuery(query)
	if err != nil {
		return nil, err
	}
	parts := []aurora.TaskQuery{query}
	if query.GetOffset() <= 0 && query.GetLimit() <= 0 {
		parts = splitBy(parts, func(q *aurora.TaskQuery) *[]string { return &q.TaskIds })
		parts = splitBy(parts, func(q *aurora.TaskQuery) *[]*aurora.JobKey { return &q.JobKeys })
		parts = splitBy(parts, func(q *aurora.TaskQuery) *[]string { return &q.SlaveHosts })
	}
	all := []T{}
	for _, part := range parts {
		found, err := run(&part)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// splitBy splits each query whose given set is too long. A task matches one member at most, so no part repeats another.
func splitBy[T any](queries []aurora.TaskQuery, set func(*aurora.TaskQuery) *[]T) []aurora.TaskQuery {
	var parts []aurora.TaskQuery
	for _, query := range queries {
		if len(*set(&query)) == 0 {
			parts = append(parts, query)
		}
		for chunk := range slices.Chunk(*set(&query), maxQueryTerms) {
			*set(&query) = chunk
			parts = append(parts, query)
		}
	}
	return parts
}

// tidyQuery returns a query without the duplicates that the generated writers refuse.
func tidyQuery(q aurora.TaskQuery) (aurora.TaskQuery, error) {
	if slices.Contains(q.JobKeys, nil) {
		return q, errors.New("the query has a nil job key")
	}
	q.TaskIds, q.SlaveHosts = sortedSet(q.TaskIds), sortedSet(q.SlaveHosts)
	q.Statuses, q.InstanceIds = sortedSet(q.Statuses), sortedSet(q.InstanceIds)
	seen := make(map[aurora.JobKey]bool, len(q.JobKeys))
	q.JobKeys = slices.DeleteFunc(slices.Clone(q.JobKeys), func(key *aurora.JobKey) bool {
		duplicate := seen[*key]
		seen[*key] = true
		return duplicate
	})
	return q, nil
}

// sortedSet returns a sorted copy without duplicates. Nil stays nil, which keeps a field off the wire.
func sortedSet[T string | int32 | aurora.ScheduleStatus | aurora.JobUpdateStatus](items []T) []T {
	items = slices.Clone(items)
	slices.Sort(items)
	return slices.Compact(items)
}
