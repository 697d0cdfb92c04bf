package job

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
)

const keepCountUsage = "keep the number of instances that the job has now"

func (a commands) deployCommand() *cobra.Command {
	var f release.Flags
	cmd := files.Command(a.App, "deploy", "Create or update a service, batch by batch", []string{files.TypeService}, func(ctx context.Context, jobs []kiruna.Job) error {
		if err := f.Gates.CheckPauses(jobs); err != nil {
			return err
		}
		return files.InTurn(jobs, func(job kiruna.Job) error {
			_, err := release.Deploy(ctx, a.App, a.jobTarget(ctx, job), &f)
			return err
		})
	})
	cmd.Long = `Show the plan, start the update, and follow it to its end. Where the update
pauses between batches, --bake and --check judge the new instances, and then
the --gate runs. With none of them, go on under --yes, or else ask. Run again,
it picks up its own update. The jobs of a file are deployed in turn, until one
fails.`
	cmd.Example = `  kiruna job deploy till.yaml --gate './smoke-test "$KIRUNA_JOB"'
  kiruna job deploy till.yaml --bake 5m --on-failure rollback`
	f.Declare(cmd)
	cmd.Flags().BoolVar(&f.KeepCount, "keep-count", false, keepCountUsage)
	return cmd
}

func (a commands) jobTarget(ctx context.Context, job kiruna.Job) release.Target {
	return release.Target{
		Job: job.Key(), Pulses: job.Update.Pulse > 0, Pauses: job.Update.AutoPause, Again: "deploy the same file again",
		Plan:   func(opts canary.Options) (*kiruna.Plan, error) { return canary.Plan(ctx, a.Client, job, opts) },
		Deploy: func(opts canary.Options) (canary.Result, error) { return canary.Deploy(ctx, a.Client, job, opts) },
	}
}
