package kiruna

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// MonitorInstances waits until a job has exactly n active tasks, and all are RUNNING. An unknown job has none, so
// n = 0 waits for a kill to finish. It returns the active tasks that it last saw, in order of instance.
//
// The tasks that monitors and watchers return lack ExecutorConfig.Data, so their configs must not be submitted again.
func (c *Client) MonitorInstances(ctx context.Context, job aurora.JobKey, n int, opts ...MonitorOption) ([]*aurora.ScheduledTask, error) {
	goal := taskGoal{job: job, n: n, want: []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING}, only: true}
	return c.awaitTasks(ctx, goal, opts)
}

// MonitorScheduleStatus waits until exactly n instances of a job have one of the wanted statuses, and returns their
// tasks. An instance has the status of its newest task, so history does not count, and neither does a crash that the
// scheduler has already replaced. With an error it returns the tasks that it last saw, wanted or not.
func (c *Client) MonitorScheduleStatus(ctx context.Context, job aurora.JobKey, n int, want []aurora.ScheduleStatus, opts ...MonitorOption) ([]*aurora.ScheduledTask, error) {
	if err := checkWanted("task status", want); err != nil {
		return nil, err
	}
	return c.awaitTasks(ctx, taskGoal{job: job, n: n, want: want}, opts)
}

// taskGoal is n instances of a job in the wanted statuses.
type taskGoal struct {
	job  aurora.JobKey
	n    int
	want []aurora.ScheduleStatus
	only bool // and no other active task
}

func (c *Client) awaitTasks(ctx context.Context, goal taskGoal, opts []MonitorOption) ([]*aurora.ScheduledTask, error) {
	if goal.n < 0 {
		return nil, errors.Errorf("instance count %d is negative", goal.n)
	}
	if err := checkWatchedJob(goal.job); err != nil {
		return nil, err
	}
	m, err := c.newMonitor(ctx, opts)
	if err != nil {
		return nil, err
	}
	look := m.lookBeforeDeadline(goal.job)
	defer m.stop()

	feed := c.polls.activeTasks
	if slices.ContainsFunc(goal.want, task.IsEndStatus) {
		feed = c.polls.allTasks
	}
	var tasks, wanted []*aurora.ScheduledTask
	err = follow(m, jobSource(feed, goal.job), func(all []*aurora.ScheduledTask) bool {
		tasks = all
		if !goal.only {
			tasks = newestTasks(all)
		}
		wanted = slices.DeleteFunc(slices.Clone(tasks), goal.unwanted)
		look.wanted.Store(len(wanted) < goal.n)
		return len(wanted) == goal.n && (!goal.only || len(tasks) == goal.n)
	}, nil)
	if err == nil {
		return deepcopy.Of(wanted), nil
	}
	return deepcopy.Of(tasks), m.explain(err, goal.String(), func() string { return goal.shortfall(tasks, look.diagnosis.Load()) })
}

func jobSource(feed *jobFeed, job aurora.JobKey) poll.Source[[]*aurora.ScheduledTask] {
	return poll.Source[[]*aurora.ScheduledTask]{
		Read: func(ctx context.Context, r *poll.Round) ([]*aurora.ScheduledTask, error) {
			return feed.Get(ctx, r, job)
		},
		ChangedBy: changesTasksOf(job),
	}
}

func (g taskGoal) unwanted(t *aurora.ScheduledTask) bool { return !slices.Contains(g.want, t.Status) }

func (g taskGoal) String() string {
	return fmt.Sprintf("%d instances of %s to be %s", g.n, FormatJobKey(g.job), text.List(g.want, " or "))
}

// shortfall says how the tasks miss the goal, and why if the diagnosis tells.
func (g taskGoal) shortfall(tasks []*aurora.ScheduledTask, d *diagnosis) string {
	others, wanted := map[aurora.ScheduleStatus]int{}, 0
	newest := map[int32]*aurora.ScheduledTask{}
	for _, t := range tasks {
		newest[t.AssignedTask.InstanceId] = t
		if g.unwanted(t) {
			others[t.Status]++
		} else {
			wanted++
		}
	}
	s := fmt.Sprintf("%d of %d are", wanted, g.n)
	if len(tasks) == 0 {
		s += ", and the job has no active tasks"
	}
	for _, status := range slices.Sorted(maps.Keys(others)) {
		s += fmt.Sprintf(", %d %s", others[status], status)
	}
	problems := d.problems(func(t *aurora.ScheduledTask) bool {
		id, now := t.AssignedTask.TaskId, newest[t.AssignedTask.InstanceId]
		if now == nil {
			return int(t.AssignedTask.InstanceId) < g.n
		}
		return g.unwanted(now) && (id == now.AssignedTask.TaskId || id == now.AncestorId || t.AncestorId != "")
	})
	if len(problems) > 0 {
		s += "; " + text.List(problems, "; ")
	}
	return s
}

// newestTasks keeps each instance's newest task, out of tasks that are in order of instance.
func newestTasks(tasks []*aurora.ScheduledTask) []*aurora.ScheduledTask {
	var newest []*aurora.ScheduledTask
	for _, t := range tasks {
		switch last := len(newest) - 1; {
		case last < 0 || newest[last].AssignedTask.InstanceId != t.AssignedTask.InstanceId:
			newest = append(newest, t)
		case task.Supersedes(t, newest[last]):
			newest[last] = t
		}
	}
	return newest
}
