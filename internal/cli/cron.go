package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func (a *app) cronCommand() *cobra.Command {
	return group("cron", "Schedule and start cron jobs",
		a.fileCommand("schedule", "Create or replace a cron job", []string{typeCron}, a.schedule),
		a.keyCommand("deschedule", "Remove a job's schedule; a run in progress goes on", a.deschedule),
		a.keyCommand("start", "Run a cron job now", a.startCron))
}

func (a *app) schedule(ctx context.Context, jobs []kiruna.Job) error {
	return inTurn(jobs, func(job kiruna.Job) error {
		config, err := job.Config()
		if err != nil {
			return usageError(err)
		}
		if err := a.client.ScheduleCronJob(ctx, config); err != nil {
			return err
		}
		a.done(job.Key(), "scheduled", "Scheduled %s for %q, in GMT.", keyOf(job), job.Cron)
		return nil
	})
}

func (a *app) deschedule(ctx context.Context, key aurora.JobKey) error {
	// The scheduler says OK to any name, mistyped or not.
	schedule, err := a.cronSchedule(ctx, key)
	if err != nil {
		return err
	}
	if schedule == "" {
		return notFoundf("%s has no cron schedule", kiruna.FormatJobKey(key))
	}
	if err := a.client.DescheduleCronJob(ctx, key); err != nil {
		return err
	}
	a.done(key, "descheduled", "Descheduled %s. A run in progress goes on.", kiruna.FormatJobKey(key))
	return nil
}

func (a *app) startCron(ctx context.Context, key aurora.JobKey) error {
	if err := a.client.StartCronJob(ctx, key); err != nil {
		return err
	}
	a.done(key, "started", "Triggered a run of %s.", kiruna.FormatJobKey(key))
	return nil
}

// cronSchedule returns a job's schedule, or "" if it has none.
func (a *app) cronSchedule(ctx context.Context, key aurora.JobKey) (string, error) {
	jobs, err := a.client.GetJobs(ctx, key.Role)
	for _, job := range jobs {
		if *job.Key == key {
			return job.GetCronSchedule(), nil
		}
	}
	return "", err
}
