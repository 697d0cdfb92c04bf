package job

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

type killFlags struct {
	instances app.InstanceList
	detach    bool
}

func (a commands) killCommand() *cobra.Command {
	var f killFlags
	cmd := a.KeyCommand("kill", "Kill a job, or some of its instances", func(ctx context.Context, key aurora.JobKey) error {
		return a.kill(ctx, key, f)
	})
	cmd.Flags().Var(&f.instances, "instances", "only these instances, such as 0,2-4")
	cmd.Flags().BoolVar(&f.detach, "detach", false, "do not wait for the tasks to end")
	return cmd
}

func (a commands) kill(ctx context.Context, key aurora.JobKey, f killFlags) error {
	if err := a.MustBeAbleToConfirm("a kill"); err != nil {
		return err
	}
	name := kiruna.FormatJobKey(key)
	tasks, err := a.knownTasks(ctx, key, f.instances)
	if err != nil {
		return err
	}
	active := slices.DeleteFunc(tasks, task.HasEnded)
	if len(active) == 0 {
		a.Done(key, "unchanged", "Nothing to kill: those tasks of %s have ended.", name)
		return nil
	}
	what := fmt.Sprintf("%s of %s", task.NameInstances(task.Instances(active)), name)
	if err := a.Confirm(ctx, "Kill "+what+"?"); err != nil {
		return err
	}
	if f.instances == nil {
		_, err = a.Client.KillJob(ctx, key)
	} else {
		_, err = a.Client.KillInstances(ctx, key, f.instances...)
	}
	if err != nil {
		return err
	}
	if f.detach {
		a.Done(key, "started", "Killing %s.", what)
		return nil
	}
	if err := a.newTaskPrinter(key, "to be killed").follow(ctx, jobstate.KillEnded(active, f.instances)); err != nil {
		return app.Advise(err, "The kill goes on in the scheduler. To see how far it is:", a.Suggest("job", "status", name))
	}
	a.Done(key, "killed", "Killed %s.", what)
	return nil
}
