package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
)

func (a *app) jobWaitCommand() *cobra.Command {
	var (
		cmd      *cobra.Command
		count    int
		finished bool
	)
	cmd = a.keyCommand("wait", "Wait until a job's instances are running, or have finished", func(ctx context.Context, key aurora.JobKey) (err error) {
		switch {
		case finished:
			err = a.awaitFinish(ctx, key)
		case cmd.Flags().Changed("count"):
			err = a.awaitCount(ctx, key, count)
		default:
			err = a.awaitRunning(ctx, key)
		}
		return adviseIfStopped(ctx, err, "Only the wait has ended: the job is as it was.")
	})
	cmd.Flags().IntVar(&count, "count", 0, "until exactly this many are active, and all are running")
	cmd.Flags().BoolVar(&finished, "finished", false, "until none is active; exit 3 unless all FINISHED")
	setRules(cmd, excludes("count", "finished"))
	return cmd
}

func (a *app) awaitCount(ctx context.Context, key aurora.JobKey, count int) error {
	goal := "to have " + plural(count, "running instance")
	_, err := a.followTasks(ctx, key, goal, func(tasks []*aurora.ScheduledTask) bool { return len(tasks) == count && allRunning(tasks) })
	if err == nil {
		a.done(key, "running", "%s has %s.", kiruna.FormatJobKey(key), plural(count, "running instance"))
	}
	return err
}

func (a *app) awaitRunning(ctx context.Context, key aurora.JobKey) error {
	tasks, err := a.followTasks(ctx, key, "to be running", allRunning)
	if err != nil {
		return err
	}
	if len(tasks) == 0 {
		return advise(notFoundf("%s has no active tasks", kiruna.FormatJobKey(key)), "To wait for a job that is yet to come, give --count.")
	}
	a.done(key, "running", "%s has %s.", kiruna.FormatJobKey(key), plural(len(tasks), "running instance"))
	return nil
}

func (a *app) awaitFinish(ctx context.Context, key aurora.JobKey) error {
	seen := seenTasks{}
	if _, err := a.followTasks(ctx, key, "to finish", seen.while(func(tasks []*aurora.ScheduledTask) bool { return len(tasks) == 0 })); err != nil {
		return err
	}
	if err := a.checkFinished(ctx, key, nil, seen); err != nil {
		return err
	}
	a.done(key, "finished", "%s has finished.", kiruna.FormatJobKey(key))
	return nil
}

// taskGoal reports whether a job's active tasks are as wanted.
type taskGoal func([]*aurora.ScheduledTask) bool

// seenTasks holds the id of each instance's last task that a wait saw active.
type seenTasks map[int32]string

func (s seenTasks) while(reached taskGoal) taskGoal {
	return func(tasks []*aurora.ScheduledTask) bool {
		for _, task := range tasks {
			s[task.AssignedTask.InstanceId] = task.AssignedTask.TaskId
		}
		return reached(tasks)
	}
}

// checkFinished fails unless the last task of each instance has FINISHED. No ids means all that are on record.
func (a *app) checkFinished(ctx context.Context, key aurora.JobKey, ids []int32, seen seenTasks) error {
	tasks, err := a.knownTasks(ctx, key, ids)
	if err != nil && (kindOf(err) != kindNotFound || len(seen) == 0) {
		return err
	}
	last := map[int32]taskJSON{}
	for _, task := range describeTasks(tasks) {
		last[task.Instance] = task
		if seen[task.Instance] == task.TaskID {
			delete(seen, task.Instance)
		}
	}
	for id := range seen { // such a task leaves no record, and an earlier run's must not speak for it
		if ids == nil || slices.Contains(ids, id) {
			last[id] = taskJSON{Status: aurora.ScheduleStatus_KILLED, Message: "killed before it was placed"}
		}
	}
	var failures []string
	for _, id := range slices.Sorted(maps.Keys(last)) {
		if task := last[id]; task.Status != aurora.ScheduleStatus_FINISHED {
			failures = append(failures, kiruna.Problem{Instance: id, Status: task.Status, Message: task.Message}.String())
		}
	}
	if len(failures) > 0 {
		return failedf("%s did not finish: %s", kiruna.FormatJobKey(key), listSome(failures))
	}
	return nil
}

// followTasks prints what a job's active tasks do, and why they wait, until they have reached a goal.
func (a *app) followTasks(ctx context.Context, key aurora.JobKey, goal string, reached taskGoal) ([]*aurora.ScheduledTask, error) {
	view := &taskView{app: a, shown: map[int32]taskJSON{}}
	state := "the scheduler has not answered"
	for snapshot, err := range a.client.Watch(ctx, kiruna.Scope{Jobs: []aurora.JobKey{key}}) {
		if errors.Is(err, kiruna.ErrUnavailable) && ctx.Err() == nil {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("waiting for %s %s: %s: %w", kiruna.FormatJobKey(key), goal, state, cmp.Or(context.Cause(ctx), err))
		}
		tasks := snapshot.Jobs[key].Tasks
		view.show(tasks, view.reasons(ctx, key, tasks))
		if state = "it has " + countStatuses(tasks); reached(tasks) {
			return tasks, nil
		}
	}
	return nil, context.Cause(ctx)
}

// taskView prints the changes in a job's tasks.
type taskView struct {
	*app
	shown map[int32]taskJSON // by instance
}

type taskEvent struct {
	Type string `json:"type"`
	taskJSON
}

// reasons is nil if there are none or they cannot be read: they are only an explanation.
func (v *taskView) reasons(ctx context.Context, key aurora.JobKey, tasks []*aurora.ScheduledTask) map[string]string {
	if !slices.ContainsFunc(tasks, isPending) {
		return nil
	}
	reasons, _ := v.pendingReasons(ctx, key)
	return reasons
}

func (v *taskView) show(tasks []*aurora.ScheduledTask, reasons map[string]string) {
	var changes instanceChanges
	first := len(v.shown) == 0
	for _, task := range describeTasks(tasks) {
		task.Message = cmp.Or(reasons[task.TaskID], task.Message)
		before := v.shown[task.Instance]
		if before.TaskID == task.TaskID && before.Status == task.Status && before.Message == task.Message {
			continue
		}
		v.shown[task.Instance] = task
		v.out.Emit(taskEvent{"task", task})
		if first && task.Status == aurora.ScheduleStatus_RUNNING {
			continue // nothing to wait for, and no news
		}
		what := withMessage(task.Status.String(), task.Message)
		if before.TaskID != "" && before.TaskID != task.TaskID {
			what = "replaced, " + what
		}
		changes.add(task.Instance, console.Plain, what)
	}
	changes.print(v.app)
}
