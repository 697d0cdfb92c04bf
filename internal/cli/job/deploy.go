package job

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
	"github.com/kiruna-sdk/kiruna/internal/joborder"
)

func (a commands) deployCommand() *cobra.Command {
	var f release.Flags
	cmd := files.ClustersCommand(a.App, "deploy", "Create or update a service, batch by batch",
		[]string{files.TypeService},
		func(ctx context.Context, jobs []kiruna.Job) error { return a.deploy(ctx, jobs, &f) })
	cmd.Long = `Show the plan, start an update that does just that, and follow it to its end.
Where the update pauses between batches, --bake and --check judge the new
instances, and then the --gate runs. With none of them, go on under --yes, or
else ask. Run again, it picks up its own update.

A job's release policy counts, and a flag beats its key. The jobs of a file,
and the clusters of a job, are deployed in turn until one fails.`
	cmd.Example = `  kiruna job deploy till.yaml --gate './smoke-test "$KIRUNA_JOB"'
  kiruna job deploy till.yaml --bake 5m --on-failure rollback`
	f.Declare(a.App, cmd)
	cmd.Flags().BoolVar(&f.KeepCount, "keep-count", false, release.KeepCountUsage)
	cmd.Flags().BoolVar(&f.Again, "again", false, release.AgainUsage)
	return cmd
}

func (a commands) deploy(ctx context.Context, jobs []kiruna.Job, f *release.Flags) error {
	if err := f.Gates.Prepare(ctx, jobs); err != nil {
		return err
	}
	jobs, clusters, err := a.arrange(ctx, jobs)
	if err != nil {
		return err
	}
	order, awaited := joborder.New(jobs), map[string]bool{}
	for i, job := range jobs {
		for _, j := range order.After(i) {
			before := joborder.NameOf(jobs[j])
			if f.Detach {
				return app.Usagef("--detach cannot be used: %s must wait for %s", joborder.NameOf(job), before)
			}
			awaited[before] = true
		}
	}
	return files.InTurn(jobs, func(job kiruna.Job) error {
		in := clusters[job.Cluster]
		_, err := release.Deploy(ctx, in, release.Target{
			Job:    job.Key(),
			File:   job,
			Pulses: job.Update.Pulse > 0,
			Pauses: job.Update.AutoPause,
			Again:  "deploy the same file again",
			Plan:   func(o canary.Options) (*kiruna.Plan, error) { return canary.Plan(ctx, in.Client, job, o) },
			Deploy: func(o canary.Options) (canary.Result, error) {
				o.BakeUnchanged = awaited[joborder.NameOf(job)]
				return canary.Deploy(ctx, in.Client, job, o)
			},
		}, f)
		return err
	})
}

// arrange puts jobs in the order of their release, and connects to their clusters, which it returns by name.
func (a commands) arrange(ctx context.Context, jobs []kiruna.Job) ([]kiruna.Job, map[string]*app.App, error) {
	order := joborder.New(jobs)
	positions, cycle := order.Sorted()
	if cycle != nil {
		return nil, nil, app.UsageError(cycle)
	}
	for _, unknown := range order.Unknown {
		job := jobs[unknown.Job]
		a.Out.Notef("%s does not wait for %s, which this command was not given.",
			app.KeyOf(job), kiruna.FormatJobKey(job.After()[unknown.Name]))
	}
	clusters := map[string]*app.App{}
	for _, job := range jobs {
		var err error
		if a.Client != nil { // which the command lacks only if the jobs are for several clusters
			clusters[job.Cluster] = a.App
		} else if clusters[job.Cluster] == nil {
			clusters[job.Cluster], err = a.ConnectTo(ctx, job.Cluster)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return app.Convert(positions, func(i int) kiruna.Job { return jobs[i] }), clusters, nil
}
