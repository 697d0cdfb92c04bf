package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// applyRun is one run of apply.
type applyRun struct {
	*app
	files            fileFlags
	gate             gateFlags
	deploy           kiruna.DeployOptions
	opts             apply.Options
	prune            []string
	dryRun, exitCode bool

	connections map[string]*connect.Settings // by cluster
	view        *applyView                   // nil until the plan is made
}

func (a *app) applyCommand() *cobra.Command {
	r := &applyRun{app: a, connections: map[string]*connect.Settings{}}
	cmd := a.command("apply PATH...", "Make the clusters match job files and folders", 1, many, r.run)
	cmd.Long = `Check and plan every service and cron job in the files and folders, print the
plan, and make the changes side by side. If any job cannot be read or would be
refused, nothing is changed. Run again, it carries on.`
	cmd.Example = `  kiruna apply jobs/ --var-file prod.yaml --dry-run --exit-code
  kiruna apply jobs/ --var-file prod.yaml --bake 5m --prune shop/prod --yes`
	flags := cmd.Flags()
	flags.BoolVar(&r.dryRun, "dry-run", false, "show the plan, and change nothing")
	flags.BoolVar(&r.exitCode, "exit-code", false, "with --dry-run, exit with 7 if there are changes")
	flags.IntVar(&r.opts.Parallel, "parallel", apply.DefaultParallel, "change this `many` jobs at a time")
	flags.BoolVar(&r.opts.KeepGoing, "keep-going", false, "start the remaining jobs after one has failed")
	flags.StringSliceVar(&r.prune, "prune", nil, "remove the services and cron jobs in `ROLE/ENV` that no file has")
	flags.BoolVar(&r.deploy.KeepCount, "keep-count", false, "keep the number of instances that each service has now")
	flags.StringVarP(&r.deploy.Message, "message", "m", "", "`text` to record with each update")
	r.files.addWithJobTo(cmd)
	setRules(cmd, append(r.gate.declare(cmd), positive("parallel"),
		explained(excludes("prune", "job"), "pruning needs all the jobs applied"))...)
	return cmd
}

func (r *applyRun) run(ctx context.Context, paths []string) error {
	if err := r.checkFlags(); err != nil {
		return err
	}
	plan, err := r.plan(ctx, paths)
	if err != nil {
		return advise(err, "Nothing was changed.")
	}
	removals := r.showApplyPlan(plan)
	switch {
	case plan.Err() != nil:
		return r.explainRefusals(plan)
	case r.exitCode && plan.Pending():
		return errChangesPending
	case r.dryRun:
		r.out.Emit(applyDoneEvent{"done", "dry_run"})
		r.out.Printf("Dry run: nothing was changed.")
		return nil
	case len(removals) > 0:
		if err := r.confirm(ctx, fmt.Sprintf("Apply this, and remove %s?", text.List(removals, ", "))); err != nil {
			return err
		}
	}
	r.view = newApplyView(r.app, plan)
	results, err := plan.Run(ctx)
	r.out.EndProgress()
	r.showResults(results)
	if err != nil {
		return r.explainResults(ctx, results)
	}
	r.out.Emit(applyDoneEvent{"done", "applied"})
	return nil
}

func (r *applyRun) checkFlags() error {
	for _, given := range r.prune {
		scope, err := apply.ParseScope(given)
		if err != nil {
			return usagef("--prune: %w", err)
		}
		r.opts.Prune = append(r.opts.Prune, scope)
	}
	switch {
	case r.exitCode && !r.dryRun:
		return usagef("--exit-code needs --dry-run")
	case len(r.prune) > 0 && !r.dryRun:
		return r.mustBeAbleToConfirm("--prune")
	}
	return nil
}

func (r *applyRun) plan(ctx context.Context, paths []string) (*apply.Plan, error) {
	jobs, err := r.load(ctx, paths)
	if err != nil {
		return nil, err
	}
	if err := r.gate.checkPauses(jobs); err != nil {
		return nil, err
	}
	if r.opts.Cluster, err = r.chosenCluster(jobs); err != nil {
		return nil, err
	}
	r.opts.Deploy = r.deployOptions
	r.opts.OnStart = func(s apply.Step) { r.view.started(s) }
	r.opts.OnResult = func(result apply.Result) { r.view.ended(result) }
	r.opts.Connect = func(cluster string) (*kiruna.Client, error) {
		settings, err := r.settings.ForCluster(cluster)
		if err != nil {
			return nil, usageError(err)
		}
		r.connections[cluster] = settings
		return r.newClient(ctx, settings)
	}
	plan, err := apply.NewPlan(ctx, jobs, r.opts)
	if errors.Is(err, apply.ErrInvalid) {
		err = usageError(err)
	}
	return plan, err
}

func (r *applyRun) load(ctx context.Context, paths []string) ([]kiruna.Job, error) {
	read, err := r.files.options(ctx, "")
	if err != nil {
		return nil, err
	}
	opts := apply.LoadOptions{Variables: read.Variables, Prelude: read.Prelude, Ignore: r.files.varFiles, SkipFragments: len(r.prune) == 0}
	jobs, err := input.Await(ctx, func() ([]kiruna.Job, error) {
		jobs, warnings, err := apply.Load(ctx, paths, opts)
		for _, warning := range warnings {
			r.out.Notef("warning: %s", warning)
		}
		if err != nil {
			return nil, err
		}
		return jobfile.Select(jobs, r.files.jobs...)
	})
	if err != nil {
		return nil, inputError(ctx, err)
	}
	return jobs, nil
}

// chosenCluster returns the cluster that the connection stands for, if one is given. An address stands for the one that
// the jobs name, if any.
func (r *applyRun) chosenCluster(jobs []kiruna.Job) (string, error) {
	if cluster, given := r.settings.Chosen(); cluster != "" || !given {
		return cluster, nil
	}
	switch names, _ := clustersOf(jobs); len(names) {
	case 0:
		return "", nil
	case 1:
		return names[0], r.checkAddress(names[0])
	default:
		return "", advise(usagef("the jobs are for several clusters, %s, but the scheduler is given by its address", text.List(names, ", ")), useClustersFile)
	}
}

const useClustersFile = "Leave out --url, --zk, AURORA_URL and AURORA_ZK, so that clusters.json is used, or choose with --cluster."

// checkAddress refuses a connection that is known to lead elsewhere than to the jobs' cluster, and warns if it may.
func (a *app) checkAddress(cluster string) error {
	known, err := a.settings.IsAt(cluster)
	if err != nil {
		return advise(usageError(err), useClustersFile)
	}
	if !known {
		a.out.Notef("warning: the scheduler at the given address is taken for cluster %q", cluster)
	}
	return nil
}

// deployOptions leaves the terminal out while planning, or the plan would warn of a gate that nobody asked for.
func (r *applyRun) deployOptions(key apply.Key) canary.Options {
	gates := gateDecider{r.app, &r.gate, r.connections[key.Cluster].Environ(), key.String() + ": "}
	opts := gates.options(r.deploy)
	if r.view == nil {
		return opts
	}
	if gates.asks(opts) {
		opts.Gate = r.view.asking(gates.ask)
	}
	return r.view.follow(key, opts)
}

// explainRefusals returns the error for a plan that cannot be run.
func (r *applyRun) explainRefusals(plan *apply.Plan) error {
	err := advise(errors.New(strings.ReplaceAll(plan.Err().Error(), "\n", "; ")), "Nothing was changed.")
	for _, s := range plan.Steps {
		if s.Service != nil && s.Service.Blocked {
			err = advise(err, "Wait for the update that holds "+s.Key.String()+", or end it. To see it, or to undo it:",
				r.suggestFor(s.Key, "update", "status", s.Service.Active.String()),
				r.suggestFor(s.Key, "update", "rollback", s.Service.Active.String()))
		}
	}
	return err
}

// worstFirst orders the ways to fail. A write in doubt comes first, since the caller must look before trying again,
// and the last two need only another run.
var worstFirst = []kind{kindUnknown, kindFailed, kindError, kindNotFound, kindInterrupted, kindTimeout, kindHeld}

// explainResults returns the error for a run that did not finish, which is of the worst kind among the results.
func (r *applyRun) explainResults(ctx context.Context, results []apply.Result) error {
	var (
		kinds []kind
		undo  []string
	)
	for _, result := range results {
		switch {
		case result.Err != nil:
			kinds = append(kinds, kindOf(blameContext(ctx, result.Err)))
		case result.Outcome == apply.NotStarted && ctx.Err() != nil:
			kinds = append(kinds, kindOf(context.Cause(ctx)))
		}
		switch key, update := result.Step.Key, result.Deploy.Progress; {
		case result.Err == nil || result.Deploy.Revert.Key.ID != "":
		case update.Key.ID == "" && !errors.As(result.Err, new(*canary.Failure)): // a failure may be that of a killed run's update
		case update.Key.ID != "" && !update.Ended():
			undo = append(undo, r.suggestFor(key, "update", "rollback", update.Key.String()))
		case update.Status == aurora.JobUpdateStatus_ROLLED_FORWARD:
			undo = append(undo, r.suggestFor(key, "job", "revert", kiruna.FormatJobKey(key.Job)))
		}
	}
	summary := describeNotApplied(results)
	if cause := context.Cause(ctx); cause != nil {
		summary = cause.Error() + ": " + summary // as text, or the cause would decide the kind
	}
	worst := slices.MinFunc(kinds, func(a, b kind) int { return slices.Index(worstFirst, a) - slices.Index(worstFirst, b) })
	var err error = kindedError{worst, errors.New(summary)}
	if len(undo) > 0 {
		err = advise(advise(err, "To undo the updates that are still active, or have ended without passing:"), undo...)
	}
	if worst != kindFailed { // which would only fail again
		err = advise(err, "To carry on, run the same command again: it picks up its own updates.")
	}
	return err
}

// describeNotApplied names the jobs that went wrong, since a log's last line is often all that is read.
func describeNotApplied(results []apply.Result) string {
	jobs := map[apply.Outcome][]string{}
	for _, result := range results {
		jobs[result.Outcome] = append(jobs[result.Outcome], result.Step.Key.String())
	}
	var parts []string
	notApplied := len(jobs[apply.NotStarted])
	for _, outcome := range []apply.Outcome{apply.Unknown, apply.Failed, apply.Stopped, apply.Held} {
		if names := jobs[outcome]; len(names) > 0 {
			notApplied += len(names)
			parts = append(parts, text.List(names, ", ")+" "+string(outcome))
		}
	}
	if n := len(jobs[apply.NotStarted]); n > 0 {
		parts = append(parts, fmt.Sprintf("%d not started", n))
	}
	return fmt.Sprintf("%d of %s not applied: %s", notApplied, plural(len(results), "job"), strings.Join(parts, "; "))
}

// suggestFor is suggest for the connection of a job's cluster.
func (r *applyRun) suggestFor(key apply.Key, args ...string) string {
	return (&app{settings: r.connections[key.Cluster]}).suggest(args...)
}
