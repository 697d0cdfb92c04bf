package job

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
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
	f.Declare(cmd)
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
	awaited := map[apply.Key]bool{}
	for i, job := range jobs {
		if j := slices.IndexFunc(jobs[i+1:], func(later kiruna.Job) bool { return follows(later, job) }); j >= 0 {
			if f.Detach {
				return app.Usagef("--detach cannot be used: %s must wait for %s", keyOf(jobs[i+1+j]), keyOf(job))
			}
			awaited[keyOf(job)] = true
		}
	}
	return files.InTurn(jobs, func(job kiruna.Job) error {
		in := clusters[job.Cluster]
		_, err := release.Deploy(ctx, in.App, release.Target{
			Job:     job.Key(),
			Cluster: in.label,
			File:    job,
			Pulses:  job.Update.Pulse > 0,
			Pauses:  job.Update.AutoPause,
			Again:   "deploy the same file again",
			Plan:    func(o canary.Options) (*kiruna.Plan, error) { return canary.Plan(ctx, in.Client, job, o) },
			Deploy: func(o canary.Options) (canary.Result, error) {
				o.BakeUnchanged = awaited[keyOf(job)]
				return canary.Deploy(ctx, in.Client, job, o)
			},
		}, f)
		return err
	})
}

func keyOf(job kiruna.Job) apply.Key { return apply.Key{Cluster: job.Cluster, Job: job.Key()} }

// follows reports whether a job waits for an earlier one: itself in another cluster, or one that its release names.
func follows(job, earlier kiruna.Job) bool {
	return job.Key() == earlier.Key() || job.Cluster == earlier.Cluster && slices.Contains(job.After(), earlier.Key())
}

// cluster is the command as it reaches one cluster.
type cluster struct {
	*app.App
	label release.Label
}

// arrange puts jobs in the order of their release, and connects to their clusters, which it returns by name.
func (a commands) arrange(ctx context.Context, jobs []kiruna.Job) ([]kiruna.Job, map[string]cluster, error) {
	jobs, err := apply.Order(jobs)
	if err != nil {
		return nil, nil, app.UsageError(err)
	}
	clusters := map[string]cluster{}
	for _, job := range jobs {
		for _, key := range job.After() {
			named := func(j kiruna.Job) bool { return j.Key() == key && j.Cluster == job.Cluster }
			if !slices.ContainsFunc(jobs, named) {
				a.Out.Notef("%s does not wait for %s, which this command was not given.",
					app.KeyOf(job), kiruna.FormatJobKey(key))
			}
		}
		if _, known := clusters[job.Cluster]; !known {
			if clusters[job.Cluster], err = a.connectTo(ctx, job.Cluster); err != nil {
				return nil, nil, err
			}
		}
	}
	return jobs, clusters, nil
}

// connectTo uses the command's own connection, which it lacks only if the jobs are for several clusters.
func (a commands) connectTo(ctx context.Context, name string) (cluster, error) {
	if a.Client != nil {
		return cluster{App: a.App}, nil
	}
	settings, err := a.Settings.ForCluster(name)
	if err != nil {
		return cluster{}, app.UsageError(err)
	}
	client, err := a.NewClient(ctx, settings)
	return cluster{&app.App{Out: a.Out, Settings: settings, Yes: a.Yes, Client: client}, release.Label(name)}, err
}
