// Package release has what the commands that deploy share: their flags, gates, plans and progress.
package release

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
)

// The usages of flags that several commands have.
const (
	KeepCountUsage = "keep the number of instances that a service has now"
	AgainUsage     = "deploy a version that a person has rolled back or reverted"
)

// Flags are those that deploy and revert share.
type Flags struct {
	kiruna.DeployOptions
	Gates  GateFlags
	dryRun bool
}

// Declare adds the flags to a command.
func (f *Flags) Declare(a *app.App, cmd *cobra.Command) {
	rules := f.Gates.Declare(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&f.dryRun, "dry-run", false, "show the plan, and change nothing")
	a.AddShowSecrets(cmd)
	flags.BoolVar(&f.Detach, "detach", false, "start the update, and do not wait")
	flags.StringVarP(&f.Message, "message", "m", "", "`text` to record with the update")
	app.SetRules(cmd, append(rules, app.Excludes("detach", "gate", "bake", "check"))...)
}

// Target is what is to be deployed: a job from a file, or a revert.
type Target struct {
	Job            aurora.JobKey
	File           kiruna.Job // for its policy; zero for a revert
	Pulses, Pauses bool
	Again          string // how to carry on
	Plan           func(canary.Options) (*kiruna.Plan, error)
	Deploy         func(canary.Options) (canary.Result, error)
}

// Deploy shows a target's plan, and carries out just that unless this is a dry run.
func Deploy(ctx context.Context, a *app.App, target Target, f *Flags) (*kiruna.Plan, error) {
	job := kiruna.FormatJobKey(target.Job)
	gates := GateDecider{App: a, Flags: &f.Gates, Job: target.File}
	opts := gates.Options(f.DeployOptions)
	plan, err := target.Plan(opts)
	if err != nil {
		return nil, app.AdviseIfStopped(ctx, err, "The deploy of "+job+" was not begun.")
	}
	a.Out.Emit(ShowPlan(a, plan))
	if f.dryRun {
		a.Done(target.Job, "dry_run", "Dry run: %s was not changed.", job)
		return plan, nil
	}

	if target.Pauses && gates.Asks(opts) {
		opts.Gate = gates.Ask
	}
	opts.Plan = plan
	printer := &Printer{App: a, Job: target.Job}
	result, err := target.Deploy(printer.Follow(opts))
	switch p := result.Progress; {
	case err != nil:
		return plan, explainDeploy(ctx, a, target, result, err)
	case p.Key == (kiruna.UpdateKey{}) && f.Detach:
		a.Done(target.Job, "unchanged", "%s needs no change.", job)
	case p.Key == (kiruna.UpdateKey{}):
		a.Done(target.Job, "unchanged", "%s needs no change, and is running.", job)
	case f.Detach:
		a.Out.Emit(app.DoneEvent{Type: "done", Job: job, Result: "started", Update: p.Key.String()})
		a.Out.Printf("Started update %s", p.Key)
		for _, line := range howToPickUp(a, target, p.Key) {
			a.Out.Notef("%s", line)
		}
	default:
		UpdateDone(a, p)
	}
	return plan, nil
}

// explainDeploy adds to an error what goes on in the scheduler, and how to pick it up.
func explainDeploy(ctx context.Context, a *app.App, target Target, result canary.Result, err error) error {
	p, job := result.Progress, kiruna.FormatJobKey(target.Job)
	refusal, _ := errors.AsType[*kiruna.ResponseError](err)
	deployed := p.Status == aurora.JobUpdateStatus_ROLLED_FORWARD
	switch failed := errors.As(err, new(*canary.Failure)); {
	case result.Revert.Key != (kiruna.UpdateKey{}) && !result.Revert.Ended():
		return app.Advise(err, "The revert has begun. To finish it:", a.Suggest("job", "revert", job, "--yes"))
	case result.Revert.Status == aurora.JobUpdateStatus_ROLLED_FORWARD:
		return err
	case deployed && failed:
		return app.Advise(err,
			"The job stays as it is. To see what there is to go back to, and to undo the latest deploy:",
			a.Suggest("job", "history", job), a.Suggest("job", "revert", job))
	case deployed && !errors.As(err, new(*kiruna.UpdateError)):
		return app.Advise(err, "To judge it again, "+target.Again+".")
	case p.Ended():
		return err
	case errors.Is(err, kiruna.ErrHeld) && p.Key == (kiruna.UpdateKey{}):
		return app.Advise(err, "Nothing was changed. To deploy this version all the same, add --again.")
	case errors.Is(err, kiruna.ErrStale):
		return app.Advise(err, "To see and carry out a new plan, run the same command again.")
	case app.KindOf(err) == kiruna.KindHeld && ctx.Err() == nil:
		carryOn := "To carry on, " + target.Again
		if failed {
			carryOn += ": without the gate, bake or check that failed, if it is to be overruled"
		}
		return app.Advise(err, "The update stays paused. "+carryOn+". To undo it:",
			a.Suggest("update", "rollback", p.Key.String()))
	case p.Key != (kiruna.UpdateKey{}):
		return app.Advise(err, howToPickUp(a, target, p.Key)...)
	case refusal != nil && refusal.Update != (kiruna.UpdateKey{}):
		holder := refusal.Update.String()
		return app.Advise(err, "To see the update that holds the job, to let it go on if it is paused, or to undo it:",
			a.Suggest("update", "status", holder), a.Suggest("update", "resume", holder),
			a.Suggest("update", "rollback", holder))
	case errors.Is(err, kiruna.ErrOutcomeUnknown):
		return app.Advise(err, "The same command is safe to run again: it picks up its own update.")
	}
	return app.AdviseIfStopped(ctx, err, "No update was started. To carry on, run the same command again.")
}

func howToPickUp(a *app.App, target Target, key kiruna.UpdateKey) []string {
	goesOn := "The update goes on in the scheduler."
	if target.Pulses {
		goesOn = "The update stays active in the scheduler, but stalls without pulses."
	} else if target.Pauses {
		goesOn = "The update goes on in the scheduler, and waits at each pause."
	}
	return []string{
		goesOn,
		"To pick it up, " + target.Again + ". To watch it, or to undo it:",
		a.Suggest("update", "wait", key.String()),
		a.Suggest("update", "rollback", key.String()),
	}
}
