package job

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

func (a commands) jobWaitCommand() *cobra.Command {
	var (
		cmd        *cobra.Command
		count      int
		finished   bool
		minHealthy time.Duration
	)
	cmd = a.KeyCommand("wait", "Wait until a job's instances are healthy, or have finished", func(ctx context.Context, key aurora.JobKey) (err error) {
		if !cmd.Flags().Changed("count") {
			count = kiruna.AllInstances
		}
		if finished {
			err = a.awaitFinish(ctx, key)
		} else {
			err = a.awaitCount(ctx, key, count, minHealthy)
		}
		return app.AdviseIfStopped(ctx, err, "Only the wait has ended: the job is as it was.")
	})
	cmd.Flags().IntVar(&count, "count", 0, "until exactly this many are active, and all are healthy")
	cmd.Flags().BoolVar(&finished, "finished", false, "until none is active; exit 3 unless the latest run FINISHED")
	addMinHealthy(cmd, &minHealthy)
	app.SetRules(cmd, app.Excludes("count", "finished"), app.Excludes("min-healthy", "finished"))
	return cmd
}

func addMinHealthy(cmd *cobra.Command, d *time.Duration) {
	cmd.Flags().DurationVar(d, "min-healthy", 0, "how long every task must run; at least 10s after a crash")
}

// awaitCount takes kiruna.AllInstances too.
func (a commands) awaitCount(ctx context.Context, key aurora.JobKey, count int, minHealthy time.Duration) error {
	view := a.newTaskPrinter(key, "to be healthy")
	if count != kiruna.AllInstances {
		view.goal = "to have " + app.Plural(count, "healthy instance")
	}
	tasks, err := view.awaitHealthy(ctx, count, minHealthy)
	if err != nil {
		return err
	}
	if len(tasks) == 0 && count != 0 {
		return app.Advise(app.NotFoundf("%s has no active tasks", kiruna.FormatJobKey(key)), "To wait for a job that is yet to come, give --count.")
	}
	a.Done(key, "running", "%s has %s.", kiruna.FormatJobKey(key), app.Plural(len(tasks), "running instance"))
	return nil
}

func (a commands) awaitFinish(ctx context.Context, key aurora.JobKey) error {
	view := a.newTaskPrinter(key, "to finish")
	for {
		if err := view.follow(ctx, func(tasks []*aurora.ScheduledTask) bool { return len(tasks) == 0 }); err != nil {
			return err
		}
		verdict, err := a.judgeRun(ctx, key, &view.run)
		if err != nil {
			return err
		}
		if verdict.Active { // the poll fell between a task and its replacement
			continue
		}
		if err := runError(key, verdict); err != nil {
			return err
		}
		a.Done(key, "finished", "%s has finished.", kiruna.FormatJobKey(key))
		return nil
	}
}

func (a commands) judgeRun(ctx context.Context, key aurora.JobKey, run *jobstate.Run) (jobstate.Verdict, error) {
	tasks, err := a.Client.GetTasksWithoutConfigs(ctx, task.Query(key))
	return run.Judge(tasks), err
}

func runError(key aurora.JobKey, verdict jobstate.Verdict) error {
	switch {
	case !verdict.Known:
		return app.NotFoundf("%s has no tasks", kiruna.FormatJobKey(key))
	case len(verdict.Failures) > 0:
		return app.Failedf("%s did not finish: %s", kiruna.FormatJobKey(key), text.List(verdict.Failures, ", "))
	}
	return nil
}
