package job

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
)

// CronCommand returns the cron commands.
func CronCommand(shared *app.App) *cobra.Command {
	a := commands{shared}
	return app.Group("cron", "Schedule and start cron jobs",
		a.scheduleCommand(),
		a.KeyCommand("deschedule", "Remove a job's schedule; a run in progress goes on", a.deschedule),
		a.cronStartCommand())
}

func (a commands) scheduleCommand() *cobra.Command {
	cmd := files.Command(a.App, "schedule", "Create or replace a cron job", []string{files.TypeCron}, a.schedule)
	a.AddShowSecrets(cmd)
	return cmd
}

func (a commands) schedule(ctx context.Context, jobs []kiruna.Job) error {
	return files.InTurn(jobs, func(job kiruna.Job) error {
		plan, err := a.Client.ScheduleCron(ctx, job)
		if err != nil {
			return err
		}
		if a.ShowSecrets {
			plan = plan.Unmasked()
		}
		if !plan.New {
			release.PrintLines(a.App, plan.Lines())
		}
		a.Done(job.Key(), "scheduled", "Scheduled %s for %q, in GMT.", app.KeyOf(job), job.Cron)
		return nil
	})
}

func (a commands) deschedule(ctx context.Context, key aurora.JobKey) error {
	// The scheduler says OK to any name, mistyped or not.
	template, err := jobstate.CronJob(ctx, a.Client, key)
	if err != nil {
		return err
	}
	if template == nil {
		return app.NotFoundf("%s has no cron schedule", kiruna.FormatJobKey(key))
	}
	if err := a.Client.DescheduleCronJob(ctx, key); err != nil {
		return err
	}
	a.Done(key, "descheduled", "Descheduled %s. A run in progress goes on.", kiruna.FormatJobKey(key))
	return nil
}

func (a commands) cronStartCommand() *cobra.Command {
	var detach bool
	cmd := a.KeyCommand("start", "Run a cron job now, and wait for the run to begin", func(ctx context.Context, key aurora.JobKey) (err error) {
		name, began := kiruna.FormatJobKey(key), false
		if detach {
			err = a.Client.StartCronJob(ctx, key)
		} else {
			began, err = jobstate.StartCron(ctx, a.Client, key, a.newTaskPrinter(key, "to begin a new run").waiting)
		}
		switch {
		case err != nil:
			return err
		case detach:
			a.Done(key, "started", "Triggered a run of %s.", name)
		case began:
			a.Done(key, "started", "A run of %s has begun.", name)
		default:
			a.Done(key, "skipped", "The run of %s was skipped: the last one was still going, and the policy is CANCEL_NEW.", name)
		}
		return nil
	})
	cmd.Flags().BoolVar(&detach, "detach", false, "do not wait")
	return cmd
}
