package kiruna

import (
	"context"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// census notes a job's tasks before a write, so that the write's effect can be seen should its reply be lost.
type census struct {
	c      *Client
	query  aurora.TaskQuery
	before map[string]*aurora.ScheduledTask // by id, ended ones too
	failed error                            // why before is unknown
}

// newCensus covers the given instances of a job, or all if there are none.
func (c *Client) newCensus(job aurora.JobKey, instances ...int32) *census {
	return &census{c: c, query: aurora.TaskQuery{JobKeys: []*aurora.JobKey{&job}, InstanceIds: instances}}
}

// take is a write's prepare step.
func (s *census) take(ctx context.Context) error {
	tasks, err := s.c.GetTasksWithoutConfigs(ctx, s.query)
	s.before, s.failed = task.ByID(tasks), err
	return onlyIfUnavailable(err)
}

// onlyIfUnavailable keeps the error of a read before a write only if the scheduler can't be reached. If it refuses
// the read, the write is still sent: its own answer says better what is wrong.
func onlyIfUnavailable(err error) error {
	if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrUnauthenticated) {
		return err
	}
	return nil
}

// retake returns the tasks as they are now, by id.
func (s *census) retake(ctx context.Context) (map[string]*aurora.ScheduledTask, error) {
	if s.failed != nil {
		return nil, s.failed
	}
	tasks, err := s.c.GetTasksWithoutConfigs(ctx, s.query)
	return task.ByID(tasks), err
}

// created returns the tasks that are new since the census and replace no other, in order of instance.
func (s *census) created(now map[string]*aurora.ScheduledTask) []*aurora.ScheduledTask {
	var tasks []*aurora.ScheduledTask
	for id, task := range now {
		if s.before[id] == nil && task.AncestorId == "" {
			tasks = append(tasks, task)
		}
	}
	slices.SortFunc(tasks, func(a, b *aurora.ScheduledTask) int {
		return int(a.AssignedTask.InstanceId) - int(b.AssignedTask.InstanceId)
	})
	return tasks
}

// gained reports whether a task has had an event since the census that satisfies match.
func (s *census) gained(task *aurora.ScheduledTask, match func(*aurora.TaskEvent) bool) bool {
	events := task.TaskEvents
	if old := s.before[task.AssignedTask.TaskId]; old != nil {
		events = events[min(len(old.TaskEvents), len(events)):]
	}
	return slices.ContainsFunc(events, match)
}

// consecutive reports whether tasks, in order of instance, are exactly n instances from first on.
func consecutive(tasks []*aurora.ScheduledTask, first int32, n int) bool {
	for i, task := range tasks {
		if int(task.AssignedTask.InstanceId) != int(first)+i {
			return false
		}
	}
	return n > 0 && len(tasks) == n
}

// runs reports whether a task has the given configuration, executor data included.
func (c *Client) runs(ctx context.Context, task *aurora.ScheduledTask, config *aurora.TaskConfig) (finding, error) {
	actual, err := c.fullConfig(ctx, task)
	return appliedIf(actual != nil && taskconfig.Equal(actual, config)), err
}

// fullConfig returns the configuration of a task that was read without it, or nil if the task has been deleted.
func (c *Client) fullConfig(ctx context.Context, task *aurora.ScheduledTask) (*aurora.TaskConfig, error) {
	tasks, err := c.GetTasksStatus(ctx, aurora.TaskQuery{TaskIds: []string{task.AssignedTask.TaskId}})
	if len(tasks) == 0 {
		return nil, err
	}
	return tasks[0].AssignedTask.Task, nil
}
