package kiruna

import (
	"context"
	"fmt"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/feed"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/internal/wait"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// AllInstances, as the count for [Client.MonitorInstances], stands for as many as the job has, even if that is none.
const AllInstances = wait.AnyCount

// MonitorInstances waits until a job has exactly n active tasks, and all are RUNNING. An unknown job has none, so
// n = 0 waits for a kill to finish. It returns the active tasks that it last saw, in order of instance.
//
// A task that keeps crashing is RUNNING between its crashes. To wait for tasks that stay up, add [MinHealthy].
//
// The tasks that monitors and watchers return lack ExecutorConfig.Data, so their configs must not be submitted again.
func (c *Client) MonitorInstances(ctx context.Context, job aurora.JobKey, n int, opts ...MonitorOption) ([]*aurora.ScheduledTask, error) {
	w := wait.Tasks{Job: job, N: n, Want: []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING}, NoOthers: true}
	return c.awaitTasks(ctx, w, opts, takesMinHealthy)
}

// MonitorScheduleStatus waits until exactly n instances of a job have one of the wanted statuses, and returns their
// tasks. An instance has the status of its newest task, so history does not count, and neither does a crash that the
// scheduler has already replaced. With an error it returns the tasks that it last saw, wanted or not.
func (c *Client) MonitorScheduleStatus(ctx context.Context, job aurora.JobKey, n int, want []aurora.ScheduleStatus, opts ...MonitorOption) ([]*aurora.ScheduledTask, error) {
	if err := checkWanted("task status", want); err != nil {
		return nil, err
	}
	return c.awaitTasks(ctx, wait.Tasks{Job: job, N: n, Want: want}, opts, 0)
}

func (c *Client) awaitTasks(ctx context.Context, w wait.Tasks, opts []MonitorOption, takes optionSet) ([]*aurora.ScheduledTask, error) {
	if w.N < 0 && (w.N != AllInstances || !w.NoOthers) {
		return nil, errors.Errorf("instance count %d is negative", w.N)
	}
	m, err := c.newMonitor(ctx, opts, takes|takesInstances|takesOnWait, checkWatchedJob(w.Job))
	if err != nil {
		return nil, err
	}
	defer m.stop()

	w.Feeds, w.SchedulerTime = c.polls.Set, c.SchedulerTime
	w.Instances, w.MinHealthy, w.Diagnose = m.instances, m.minHealthy, m.onWait != nil
	var last wait.State
	src := poll.Source[wait.State]{Read: w.Read, ChangedBy: feed.ChangesTasksOf(w.Job), ExplainsTimeout: true}
	err = follow(m, src, func(s wait.State) bool {
		last = s
		done := s.Reached || s.CrashLoop != nil
		if !done && w.Diagnose {
			m.report(problemsOf(w.Problems(s)))
		}
		return done
	}, nil)
	if last.Reached {
		return deepcopy.Of(last.Wanted), nil
	}
	if last.CrashLoop != nil {
		err = newCrashLoopError(last.CrashLoop)
	}
	return deepcopy.Of(last.Tasks), m.explain(err, w.Goal(FormatJobKey(w.Job)), func() string { return w.Shortfall(last) })
}

// explainTasks says why each of a job's tasks is still waited for. It reads only their instances.
func (c *Client) explainTasks(ctx context.Context, job aurora.JobKey, tasks []*aurora.ScheduledTask) []Problem {
	return problemsOf(wait.Explain(ctx, c.polls.Set, job, tasks))
}

// CrashLoopError reports that an instance keeps crashing.
type CrashLoopError struct {
	// Problem is the last task that crashed, with its last message.
	Problem Problem
	// Crashes is how many tasks of the instance crashed in a row.
	Crashes int
}

// newCrashLoopError takes the crashes latest first.
func newCrashLoopError(crashes []*aurora.ScheduledTask) error {
	return errors.WithStack(&CrashLoopError{Problem: Problem(wait.ProblemOf(crashes[0], task.LastMessage(crashes[0]))), Crashes: len(crashes)})
}

func (e *CrashLoopError) Error() string {
	return fmt.Sprintf("%d crashes in a row: %s", e.Crashes, e.Problem)
}

// MonitorHostMaintenance waits until all the hosts are in wanted modes at the same time, and returns the modes that it
// last saw. A host that the scheduler does not know is ErrNotFound at once, returned beside the modes of the others.
//
// DRAINED means that a host's tasks have ended, and not that their replacements are running.
func (c *Client) MonitorHostMaintenance(ctx context.Context, hosts []string, want []aurora.MaintenanceMode, opts ...MonitorOption) (map[string]aurora.MaintenanceMode, error) {
	if len(hosts) == 0 {
		return nil, errors.New("no hosts to wait for")
	}
	m, err := c.newMonitor(ctx, opts, 0, checkWanted("maintenance mode", want))
	if err != nil {
		return nil, err
	}
	defer m.stop()

	hosts = wire.SortedSet(hosts)
	src := poll.Source[[]aurora.MaintenanceMode]{
		Read: func(ctx context.Context, r *poll.Round) ([]aurora.MaintenanceMode, error) {
			return c.polls.Modes.Read(ctx, r, hosts...)
		},
		ChangedBy: feed.ChangesModesOf(hosts),
	}
	unwanted := func(mode aurora.MaintenanceMode) bool { return !slices.Contains(want, mode) }
	var last []aurora.MaintenanceMode
	err = follow(m, src, func(modes []aurora.MaintenanceMode) bool {
		last = modes
		return slices.Contains(modes, feed.UnknownHost) || !slices.ContainsFunc(modes, unwanted)
	}, nil)

	modes := make(map[string]aurora.MaintenanceMode, len(last))
	var unknown, lagging []string
	for i, mode := range last {
		if mode == feed.UnknownHost {
			unknown = append(unknown, fmt.Sprintf("%q", hosts[i]))
			continue
		}
		if modes[hosts[i]] = mode; unwanted(mode) {
			lagging = append(lagging, fmt.Sprintf("%q is %s", hosts[i], mode))
		}
	}
	if len(unknown) > 0 {
		return modes, errors.Wrapf(ErrNotFound, "host %s", text.List(unknown, ", "))
	}
	goal := "hosts to be " + text.List(want, " or ")
	if last == nil {
		goal = fmt.Sprintf("hosts %q to be %s", text.List(hosts, ", "), text.List(want, " or "))
	}
	return modes, m.explain(err, goal, func() string {
		return fmt.Sprintf("%d of %d are not: %s", len(lagging), len(hosts), text.List(lagging, ", "))
	})
}
