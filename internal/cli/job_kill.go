package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

type killFlags struct {
	instances instanceList
	detach    bool
}

func (a *app) killCommand() *cobra.Command {
	var f killFlags
	cmd := a.keyCommand("kill", "Kill a job, or some of its instances", func(ctx context.Context, key aurora.JobKey) error {
		return a.kill(ctx, key, f)
	})
	cmd.Flags().Var(&f.instances, "instances", "only these instances, such as 0,2-4")
	cmd.Flags().BoolVar(&f.detach, "detach", false, "do not wait for the tasks to end")
	return cmd
}

func (a *app) kill(ctx context.Context, key aurora.JobKey, f killFlags) error {
	if err := a.mustBeAbleToConfirm("a kill"); err != nil {
		return err
	}
	name := kiruna.FormatJobKey(key)
	tasks, err := a.knownTasks(ctx, key, f.instances)
	if err != nil {
		return err
	}
	active := slices.DeleteFunc(tasks, task.HasEnded)
	if len(active) == 0 {
		a.done(key, "unchanged", "Nothing to kill: those tasks of %s have ended.", name)
		return nil
	}
	what := fmt.Sprintf("%s of %s", task.NameInstances(task.Instances(active)), name)
	if err := a.confirm(ctx, "Kill "+what+"?"); err != nil {
		return err
	}
	if f.instances == nil {
		_, err = a.client.KillJob(ctx, key)
	} else {
		_, err = a.client.KillInstances(ctx, key, f.instances...)
	}
	if err != nil {
		return err
	}
	if f.detach {
		a.done(key, "started", "Killing %s.", what)
		return nil
	}
	if err := a.newTaskView(key, "to be killed").follow(ctx, allGone(active, f.instances)); err != nil {
		return advise(err, "The kill goes on in the scheduler. To see how far it is:", a.suggest("job", "status", name))
	}
	a.done(key, "killed", "Killed %s.", what)
	return nil
}

// allGone is the goal of a kill of some instances, or of all for nil. The kill also takes tasks that appeared after the
// chosen ones were read, but not those that someone creates after it.
func allGone(active []*aurora.ScheduledTask, instances []int32) func([]*aurora.ScheduledTask) bool {
	before := task.ByID(active)
	return func(tasks []*aurora.ScheduledTask) bool {
		return !slices.ContainsFunc(tasks, func(t *aurora.ScheduledTask) bool {
			chosen := instances == nil || slices.Contains(instances, t.AssignedTask.InstanceId)
			return before[t.AssignedTask.TaskId] != nil || chosen && t.Status == aurora.ScheduleStatus_KILLING
		})
	}
}
