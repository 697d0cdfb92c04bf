package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
)

func (a *app) cronCommand() *cobra.Command {
	return group("cron", "Schedule and start cron jobs",
		a.fileCommand("schedule", "Create or replace a cron job", []string{typeCron}, a.schedule),
		a.keyCommand("deschedule", "Remove a job's schedule; a run in progress goes on", a.deschedule),
		a.cronStartCommand())
}

func (a *app) schedule(ctx context.Context, jobs []kiruna.Job) error {
	return inTurn(jobs, func(job kiruna.Job) error {
		plan, err := a.client.ScheduleCron(ctx, job)
		if err != nil {
			return err
		}
		if !plan.New {
			a.printPlan("", plan.String())
		}
		a.done(job.Key(), "scheduled", "Scheduled %s for %q, in GMT.", keyOf(job), job.Cron)
		return nil
	})
}

func (a *app) deschedule(ctx context.Context, key aurora.JobKey) error {
	// The scheduler says OK to any name, mistyped or not.
	template, err := jobstate.CronJob(ctx, a.client, key)
	if err != nil {
		return err
	}
	if template == nil {
		return notFoundf("%s has no cron schedule", kiruna.FormatJobKey(key))
	}
	if err := a.client.DescheduleCronJob(ctx, key); err != nil {
		return err
	}
	a.done(key, "descheduled", "Descheduled %s. A run in progress goes on.", kiruna.FormatJobKey(key))
	return nil
}

func (a *app) cronStartCommand() *cobra.Command {
	var detach bool
	cmd := a.keyCommand("start", "Run a cron job now, and wait for the run to begin", func(ctx context.Context, key aurora.JobKey) (err error) {
		name, began := kiruna.FormatJobKey(key), false
		if detach {
			err = a.client.StartCronJob(ctx, key)
		} else {
			began, err = jobstate.StartCron(ctx, a.client, key, a.newTaskView(key, "to begin a new run").waiting)
		}
		switch {
		case err != nil:
			return err
		case detach:
			a.done(key, "started", "Triggered a run of %s.", name)
		case began:
			a.done(key, "started", "A run of %s has begun.", name)
		default:
			a.done(key, "skipped", "The run of %s was skipped: the last one was still going, and the policy is CANCEL_NEW.", name)
		}
		return nil
	})
	cmd.Flags().BoolVar(&detach, "detach", false, "do not wait")
	return cmd
}
