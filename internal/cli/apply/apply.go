// Package apply is the apply command.
package apply

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// run is one run of apply.
type run struct {
	*app.App
	files            files.Flags
	gate             release.GateFlags
	deploy           kiruna.DeployOptions
	opts             apply.Options
	prune            []string
	dryRun, exitCode bool

	clusters map[string]*app.App
	view     *printer // nil until the plan is made
}

// Command returns the apply command.
func Command(a *app.App) *cobra.Command {
	r := &run{App: a, clusters: map[string]*app.App{}}
	cmd := a.Command("apply PATH...", "Make the clusters match job files and folders", 1, app.Many, r.run)
	cmd.Long = `Check and plan every service and cron job in the files and folders, print the
plan, and make the changes side by side. If any job cannot be read or would be
refused, nothing is changed. Run again, it carries on.

A job that has changed since it was planned fails, and is not written. The key
"release" in a job's file gives its canary, and the jobs that it comes after; a
one-off job among those is a migration. A job with several clusters goes to one
at a time. The exit code is the worst among the jobs: 5, 3, 1, 4 and then 6.`
	cmd.Example = `  kiruna apply jobs/ --var-file prod.yaml --dry-run --exit-code
  kiruna apply jobs/ --var-file prod.yaml --bake 5m --prune shop/prod --yes`
	flags := cmd.Flags()
	flags.BoolVar(&r.dryRun, "dry-run", false, "show the plan, and change nothing")
	flags.BoolVar(&r.exitCode, "exit-code", false, "with --dry-run, exit with 7 if there are changes")
	flags.IntVar(&r.opts.Parallel, "parallel", apply.DefaultParallel, "change this `many` jobs at a time")
	flags.BoolVar(&r.opts.KeepGoing, "keep-going", false, "start the remaining jobs after one has failed")
	flags.StringSliceVar(&r.prune, "prune", nil, "remove the services and cron jobs in `ROLE/ENV` that no file has")
	flags.BoolVar(&r.deploy.KeepCount, "keep-count", false, release.KeepCountUsage)
	flags.BoolVar(&r.deploy.Again, "again", false, release.AgainUsage)
	a.AddShowSecrets(cmd)
	flags.StringVarP(&r.deploy.Message, "message", "m", "", "`text` to record with each update")
	r.files.AddWithJobTo(cmd)
	app.SetRules(cmd, append(r.gate.Declare(cmd), app.Positive("parallel"),
		app.Explained(app.Excludes("prune", "job"), "pruning needs all the jobs applied"))...)
	return cmd
}

func (r *run) run(ctx context.Context, paths []string) error {
	if err := r.checkFlags(); err != nil {
		return err
	}
	plan, err := r.plan(ctx, paths)
	if err != nil {
		return app.Advise(err, "Nothing was changed.")
	}
	removals := r.showPlan(plan)
	switch {
	case plan.Err() != nil:
		return r.explainRefusals(plan)
	case r.exitCode && plan.Pending():
		return app.ErrChangesPending
	case r.dryRun:
		r.Out.Emit(doneEvent{"done", "dry_run"})
		r.Out.Printf("Dry run: nothing was changed.")
		return nil
	case len(removals) > 0:
		if err := r.Confirm(ctx, fmt.Sprintf("Apply this, and remove %s?", text.List(removals, ", "))); err != nil {
			return err
		}
	}
	r.view = newPrinter(r.App, plan)
	results, err := plan.Run(ctx)
	r.Out.EndProgress()
	showResults(r.App, results)
	if err != nil {
		return r.explainResults(ctx, results, err)
	}
	r.Out.Emit(doneEvent{"done", "applied"})
	return nil
}

func (r *run) checkFlags() error {
	for _, given := range r.prune {
		scope, err := apply.ParseScope(given)
		if err != nil {
			return app.Usagef("--prune: %w", err)
		}
		r.opts.Prune = append(r.opts.Prune, scope)
	}
	switch {
	case r.exitCode && !r.dryRun:
		return app.Usagef("--exit-code needs --dry-run")
	case len(r.prune) > 0 && !r.dryRun:
		return r.MustBeAbleToConfirm("--prune")
	}
	return nil
}

func (r *run) plan(ctx context.Context, paths []string) (*apply.Plan, error) {
	jobs, err := r.load(ctx, paths)
	if err != nil {
		return nil, err
	}
	if err := r.gate.Prepare(ctx, jobs); err != nil {
		return nil, err
	}
	if r.opts.Cluster, err = r.chosenCluster(jobs); err != nil {
		return nil, err
	}
	byKey := map[apply.Key]kiruna.Job{}
	for _, job := range jobs {
		byKey[apply.Key{Cluster: cmp.Or(job.Cluster, r.opts.Cluster), Job: job.Key()}] = job
	}
	r.opts.Partial = len(r.files.Jobs) > 0
	r.opts.Deploy = func(key apply.Key) canary.Options { return r.deployOptions(key, byKey[key]) }
	r.opts.OnStart = func(s apply.Step) { r.view.started(s) }
	r.opts.OnResult = func(result apply.Result) { r.view.ended(result) }
	r.opts.Connect = func(cluster string) (*kiruna.Client, error) {
		in, err := r.ConnectTo(ctx, cluster)
		if err != nil {
			return nil, err
		}
		r.clusters[cluster] = in
		return in.Client, nil
	}
	return apply.NewPlan(ctx, jobs, r.opts)
}

func (r *run) load(ctx context.Context, paths []string) ([]kiruna.Job, error) {
	read, err := r.files.Options(ctx, "")
	if err != nil {
		return nil, err
	}
	opts := apply.LoadOptions{
		Variables: read.Variables, OnVariable: read.OnVariable, Prelude: read.Prelude,
		Ignore: r.files.VarFiles, SkipFragments: len(r.prune) == 0,
	}
	jobs, err := input.Await(ctx, func() ([]kiruna.Job, error) {
		jobs, warnings, err := apply.Load(ctx, paths, opts)
		for _, warning := range warnings {
			r.Out.Notef("warning: %s", warning)
		}
		if err != nil {
			return nil, err
		}
		if err := r.files.CheckUsed(); err != nil {
			return nil, err
		}
		return jobfile.Select(jobs, r.files.Jobs...)
	})
	if err != nil {
		return nil, app.InputError(ctx, err)
	}
	return jobs, nil
}

// chosenCluster returns the cluster that the connection stands for, if one is given. An address stands for the one that
// the jobs name, if any.
func (r *run) chosenCluster(jobs []kiruna.Job) (string, error) {
	if cluster, given := r.Settings.Chosen(); cluster != "" || !given {
		return cluster, nil
	}
	switch names, _ := files.ClustersOf(jobs); len(names) {
	case 0:
		return "", nil
	case 1:
		return names[0], files.CheckAddress(r.App, names[0])
	default:
		const several = "the jobs are for several clusters, %s, but the scheduler is given by its address"
		return "", app.Advise(app.Usagef(several, text.List(names, ", ")), files.UseClustersFile)
	}
}

// deployOptions leaves the terminal out while planning, or the plan would warn of a gate that nobody asked for.
func (r *run) deployOptions(key apply.Key, job kiruna.Job) canary.Options {
	in := r.clusters[key.Cluster]
	gates := release.GateDecider{App: in, Flags: &r.gate, Job: job, Prefix: key.String() + ": "}
	opts := gates.Options(r.deploy)
	if r.view == nil {
		return opts
	}
	if gates.Asks(opts) {
		opts.Gate = r.view.asking(gates.Ask)
	}
	log := func(color console.Color, news string) { r.view.log(color, key, news) }
	return (&release.Printer{App: in, Job: key.Job, Log: log}).Follow(opts)
}
