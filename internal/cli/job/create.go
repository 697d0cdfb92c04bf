package job

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
)

func (a commands) createCommand() *cobra.Command {
	var (
		detach     bool
		minHealthy time.Duration
	)
	cmd := files.Command(a.App, "create", "Create a job all at once, and wait for its tasks to start", []string{files.TypeService, files.TypeOneOff},
		func(ctx context.Context, jobs []kiruna.Job) error {
			return files.InTurn(jobs, func(job kiruna.Job) error { return a.create(ctx, job, detach, minHealthy) })
		})
	cmd.Flags().BoolVar(&detach, "detach", false, "do not wait")
	addMinHealthy(cmd, &minHealthy)
	app.SetRules(cmd, app.Excludes("min-healthy", "detach"))
	return cmd
}

func (a commands) create(ctx context.Context, job kiruna.Job, detach bool, minHealthy time.Duration) error {
	config, err := job.Config()
	if err != nil {
		return app.UsageError(err)
	}
	if err := a.Client.CreateJob(ctx, config); err != nil {
		return err
	}
	count := int(config.InstanceCount)
	if !detach {
		if err := a.awaitStart(ctx, job.Key(), count, minHealthy); err != nil {
			return app.Advise(err, app.KeyOf(job)+" was created. To see its tasks:", a.Suggest("job", "status", app.KeyOf(job), "--all"))
		}
	}
	a.Done(job.Key(), "created", "Created %s with %s.", app.KeyOf(job), app.Plural(count, "instance"))
	return nil
}

// awaitStart waits until each of a new job's instances is healthy or, unless it is a service, has finished.
func (a commands) awaitStart(ctx context.Context, key aurora.JobKey, count int, minHealthy time.Duration) error {
	view := a.newTaskPrinter(key, "to start")
	active, err := view.awaitHealthy(ctx, kiruna.AllInstances, minHealthy)
	if err != nil || len(active) >= count {
		return err
	}
	verdict, err := a.judgeRun(ctx, key, &view.run)
	return cmp.Or(err, runError(key, verdict))
}
