package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
)

const keepCountUsage = "keep the number of instances that the job has now"

// jobEvent is the start of a line of JSON about one job. Only apply gives the cluster.
type jobEvent struct {
	Type    string `json:"type"`
	Cluster string `json:"cluster,omitempty"`
	Job     string `json:"job"`
}

func eventOf(eventType string, job aurora.JobKey) jobEvent {
	return jobEvent{Type: eventType, Job: kiruna.FormatJobKey(job)}
}

// deployFlags are those that deploy and revert share.
type deployFlags struct {
	kiruna.DeployOptions
	gates  gateFlags
	dryRun bool
}

func (f *deployFlags) declare(cmd *cobra.Command) {
	rules := f.gates.declare(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&f.dryRun, "dry-run", false, "show the plan, and change nothing")
	flags.BoolVar(&f.Detach, "detach", false, "start the update, and do not wait")
	flags.StringVarP(&f.Message, "message", "m", "", "`text` to record with the update")
	setRules(cmd, append(rules, excludes("detach", "gate", "bake", "check"))...)
}

func (a *app) deployCommand() *cobra.Command {
	var f deployFlags
	cmd := a.fileCommand("deploy", "Create or update a service, batch by batch", []string{typeService}, func(ctx context.Context, jobs []kiruna.Job) error {
		if err := f.gates.checkPauses(jobs); err != nil {
			return err
		}
		return inTurn(jobs, func(job kiruna.Job) error {
			_, err := a.deploy(ctx, a.jobTarget(ctx, job), &f)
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
	f.declare(cmd)
	cmd.Flags().BoolVar(&f.KeepCount, "keep-count", false, keepCountUsage)
	return cmd
}

// deployTarget is what is to be deployed: a job from a file, or a revert.
type deployTarget struct {
	job            aurora.JobKey
	pulses, pauses bool
	again          string // how to carry on
	plan           func(canary.Options) (*kiruna.Plan, error)
	deploy         func(canary.Options) (canary.Result, error)
}

func (a *app) jobTarget(ctx context.Context, job kiruna.Job) deployTarget {
	return deployTarget{
		job: job.Key(), pulses: job.Update.Pulse > 0, pauses: job.Update.AutoPause, again: "deploy the same file again",
		plan:   func(opts canary.Options) (*kiruna.Plan, error) { return canary.Plan(ctx, a.client, job, opts) },
		deploy: func(opts canary.Options) (canary.Result, error) { return canary.Deploy(ctx, a.client, job, opts) },
	}
}

// deploy shows a target's plan, and carries it out unless this is a dry run.
func (a *app) deploy(ctx context.Context, target deployTarget, f *deployFlags) (*kiruna.Plan, error) {
	job := kiruna.FormatJobKey(target.job)
	gates := gateDecider{app: a, flags: &f.gates, environ: a.settings.Environ()}
	opts := gates.options(f.DeployOptions)
	plan, err := target.plan(opts)
	if err != nil {
		return nil, adviseIfStopped(ctx, err, "The deploy of "+job+" was not begun.")
	}
	a.out.Emit(a.showPlan(plan))
	if f.dryRun {
		a.done(target.job, "dry_run", "Dry run: %s was not changed.", job)
		return plan, nil
	}

	if gates.asks(opts) {
		opts.Gate = gates.ask
	}
	opts.OnProgress, opts.OnWait, opts.OnEvent = (&updateView{app: a}).show, (&waitView{app: a, job: target.job}).show, a.showCanary
	result, err := target.deploy(opts)
	switch p := result.Progress; {
	case err != nil:
		return plan, a.explainDeploy(ctx, target, result, err)
	case p.Key == (kiruna.UpdateKey{}) && f.Detach:
		a.done(target.job, "unchanged", "%s needs no change.", job)
	case p.Key == (kiruna.UpdateKey{}):
		a.done(target.job, "unchanged", "%s needs no change, and is running.", job)
	case f.Detach:
		a.out.Emit(doneEvent{"done", job, "started", p.Key.String()})
		a.out.Printf("Started update %s", p.Key)
		for _, line := range a.howToPickUp(target, p.Key) {
			a.out.Notef("%s", line)
		}
	default:
		a.updateDone(p)
	}
	return plan, nil
}

// explainDeploy adds to an error what goes on in the scheduler, and how to pick it up.
func (a *app) explainDeploy(ctx context.Context, target deployTarget, result canary.Result, err error) error {
	p, job := result.Progress, kiruna.FormatJobKey(target.job)
	refusal, _ := errors.AsType[*kiruna.ResponseError](err)
	deployed := p.Status == aurora.JobUpdateStatus_ROLLED_FORWARD
	switch failed := errors.As(err, new(*canary.Failure)); {
	case result.Revert.Key != (kiruna.UpdateKey{}) && !result.Revert.Ended():
		return advise(err, "The revert has begun. To finish it:", a.suggest("job", "revert", job, "--yes"))
	case result.Revert.Status == aurora.JobUpdateStatus_ROLLED_FORWARD:
		return err
	case deployed && failed:
		return advise(err, "The job stays as it is. To see what there is to go back to, and to undo the latest deploy:",
			a.suggest("job", "history", job), a.suggest("job", "revert", job))
	case deployed && !errors.As(err, new(*kiruna.UpdateError)):
		return advise(err, "To judge it again, "+target.again+".")
	case p.Ended():
		return err
	case kindOf(err) == kindHeld && ctx.Err() == nil:
		carryOn := "To carry on, " + target.again
		if failed {
			carryOn += ": without the gate, bake or check that failed, if it is to be overruled"
		}
		return advise(err, "The update stays paused. "+carryOn+". To undo it:", a.suggest("update", "rollback", p.Key.String()))
	case p.Key != (kiruna.UpdateKey{}):
		return advise(err, a.howToPickUp(target, p.Key)...)
	case refusal != nil && refusal.Update != (kiruna.UpdateKey{}):
		holder := refusal.Update.String()
		return advise(err, "To see the update that holds the job, to let it go on if it is paused, or to undo it:",
			a.suggest("update", "status", holder), a.suggest("update", "resume", holder), a.suggest("update", "rollback", holder))
	case errors.Is(err, kiruna.ErrOutcomeUnknown):
		return advise(err, "The same command is safe to run again: it picks up its own update.")
	}
	return adviseIfStopped(ctx, err, "No update was started. To carry on, run the same command again.")
}

func (a *app) howToPickUp(target deployTarget, key kiruna.UpdateKey) []string {
	goesOn := "The update goes on in the scheduler."
	if target.pulses {
		goesOn = "The update stays active in the scheduler, but stalls without pulses."
	} else if target.pauses {
		goesOn = "The update goes on in the scheduler, and waits at each pause."
	}
	return []string{
		goesOn,
		"To pick it up, " + target.again + ". To watch it, or to undo it:",
		a.suggest("update", "wait", key.String()),
		a.suggest("update", "rollback", key.String()),
	}
}

type waitingEvent struct {
	jobEvent
	Problems []kiruna.Problem `json:"problems"`
}

// waitView prints what is new among the instances that a deploy or a restart is waiting for.
type waitView struct {
	*app
	job  aurora.JobKey
	last []kiruna.Problem
}

func (v *waitView) show(problems []kiruna.Problem) {
	if len(problems) == 0 {
		return
	}
	v.out.Emit(waitingEvent{eventOf("waiting", v.job), problems})
	if v.last == nil {
		v.out.Logf(console.Bold, "Waiting for %s", kiruna.FormatJobKey(v.job))
	}
	v.showNewProblems(problems, v.last, console.Plain)
	v.last = problems
}
