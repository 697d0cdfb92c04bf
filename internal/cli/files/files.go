// Package files reads job files for the commands that take them.
package files

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/jobfile"
	"github.com/kiruna-sdk/kiruna/jobload"
)

// UseClustersFile is the advice for an address that cannot stand for the jobs' clusters.
const UseClustersFile = "Leave out --url, --zk, AURORA_URL and AURORA_ZK, so that clusters.json is used, " +
	"or choose with --cluster."

// CheckAddress refuses a connection that is known to lead elsewhere than to the jobs' cluster, and warns if it may.
func CheckAddress(a *app.App, cluster string) error {
	known, err := a.Settings.IsAt(cluster)
	if err != nil {
		return app.Advise(app.UsageError(err), UseClustersFile)
	}
	if !known {
		a.Out.Notef("warning: the scheduler at the given address is taken for cluster %q", cluster)
	}
	return nil
}

// The types of job.
const (
	TypeService = "service"
	TypeCron    = "cron"
	TypeOneOff  = "one-off"
)

// TypeOf returns the type of a job.
func TypeOf(service bool, cron string) string {
	switch {
	case cron != "":
		return TypeCron
	case service:
		return TypeService
	}
	return TypeOneOff
}

// Run acts on the jobs of a file.
type Run = func(context.Context, []kiruna.Job) error

// Command returns a command that acts on the jobs in a file, which must be of the given types and for one cluster.
// All of them are checked, and the client is made, before run is called.
func Command(a *app.App, name, short string, types []string, run Run) *cobra.Command {
	return ClustersCommand(a, name, short, types, func(ctx context.Context, jobs []kiruna.Job) error {
		if named, _ := ClustersOf(jobs); len(named) > 1 {
			return errSeveralClusters(named)
		}
		return run(ctx, jobs)
	})
}

// ClustersCommand is like [Command], but also takes jobs of several clusters if each names one and no connection is
// given. It then makes no client, and run connects for each job.
func ClustersCommand(a *app.App, name, short string, types []string, run Run) *cobra.Command {
	var flags Flags
	cmd := a.Command(name+" FILE", short, 1, 1, func(ctx context.Context, args []string) error {
		cluster, given := a.Settings.Chosen()
		opts, err := flags.Options(ctx, cluster)
		if err != nil {
			return err
		}
		jobs, _, err := Read(ctx, a, args[0], opts)
		if err != nil {
			return err
		}
		if err := flags.CheckUsed(); err != nil {
			return err
		}
		if err := checkTypes(jobs, types); err != nil {
			return err
		}
		if named, someNameNone := ClustersOf(jobs); len(named) > 1 && !someNameNone && !given {
			return run(ctx, jobs)
		}
		if err := useClusterOf(a, jobs, given); err != nil {
			return err
		}
		if err := a.Connect(ctx); err != nil {
			return err
		}
		return run(ctx, jobs)
	})
	flags.AddWithJobTo(cmd)
	return cmd
}

// useClusterOf chooses the cluster that the jobs name, unless a connection is given. No scheduler is that of two
// clusters.
func useClusterOf(a *app.App, jobs []kiruna.Job, connectionGiven bool) error {
	switch named, someNameNone := ClustersOf(jobs); {
	case len(named) > 1:
		return errSeveralClusters(named)
	case len(named) == 0:
		return nil
	case connectionGiven:
		return CheckAddress(a, named[0])
	case someNameNone:
		return app.Advise(app.Usagef("some jobs are for cluster %s, and some name none", named[0]),
			"Choose with --cluster or --job.")
	default:
		return a.Settings.UseCluster(named[0])
	}
}

func errSeveralClusters(named []string) error {
	return app.Advise(app.Usagef("the jobs are for several clusters: %s", text.List(named, ", ")),
		"Choose with --cluster, or with --job CLUSTER/ROLE/ENV/NAME.")
}

// ClustersOf returns the clusters that jobs name, sorted, and whether any job names none.
func ClustersOf(jobs []kiruna.Job) (named []string, someNameNone bool) {
	clusters := map[string]bool{}
	for _, job := range jobs {
		clusters[job.Cluster] = true
	}
	someNameNone = clusters[""]
	delete(clusters, "")
	return slices.Sorted(maps.Keys(clusters)), someNameNone
}

// Read reads a job file, or standard input for "-", and prints its warnings. It returns at least one job.
func Read(ctx context.Context, a *app.App, path string, opts jobload.Options) ([]kiruna.Job, []jobfile.Problem, error) {
	type contents struct {
		jobs     []kiruna.Job
		warnings []jobfile.Problem
	}
	file, err := input.Await(ctx, func() (file contents, err error) {
		if path == "-" {
			stream := jobfile.Options{
				Variables: opts.Variables, OnVariable: opts.OnVariable, Jobs: opts.Jobs, Cluster: opts.Cluster,
			}
			file.jobs, file.warnings, err = stream.Read(os.Stdin, "standard input")
		} else {
			file.jobs, file.warnings, err = jobload.Load(ctx, path, opts)
		}
		return file, err
	})
	for _, warning := range file.warnings {
		a.Out.Notef("warning: %s", warning)
	}
	switch {
	case err != nil:
		return nil, nil, app.InputError(ctx, err)
	case len(file.jobs) == 0:
		return nil, nil, app.Usagef("%s has no job for cluster %q", path, opts.Cluster)
	}
	return file.jobs, file.warnings, nil
}

func checkTypes(jobs []kiruna.Job, types []string) error {
	commandFor := map[string]string{TypeService: "job deploy", TypeCron: "cron schedule", TypeOneOff: "job create"}
	for _, job := range jobs {
		jobType := TypeOf(job.Service, job.Cron)
		if slices.Contains(types, jobType) {
			continue
		}
		err := app.Usagef("%s is a %s job, not a %s job: use 'kiruna %s'",
			app.KeyOf(job), jobType, strings.Join(types, " or "), commandFor[jobType])
		if len(jobs) > 1 {
			return app.Advise(err, "Choose among the file's jobs with --job.")
		}
		return err
	}
	return nil
}

// InTurn acts on one job after another, and stops at the first that fails.
func InTurn(jobs []kiruna.Job, act func(kiruna.Job) error) error {
	for i, job := range jobs {
		err := act(job)
		if rest := jobs[i+1:]; err != nil && len(rest) > 0 {
			return app.Advise(err, "Not begun: "+text.List(app.Convert(rest, app.KeyOf), ", "))
		} else if err != nil {
			return err
		}
	}
	return nil
}
