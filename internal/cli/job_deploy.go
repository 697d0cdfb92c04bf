package cli

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
)

const keepCountUsage = "keep the number of instances that the job has now"

type planJSON struct {
	Type string `json:"type"`
	Job  string `json:"job"`
	*kiruna.Plan
}

func (a *app) planCommand() *cobra.Command {
	var opts kiruna.DeployOptions
	cmd := a.fileCommand("plan", "Show what a deploy would do", []string{typeService}, func(ctx context.Context, jobs []kiruna.Job) error {
		var plans []planJSON
		for _, job := range jobs {
			plan, err := a.showPlan(ctx, job, opts)
			if err != nil {
				return err
			}
			plans = append(plans, plan)
		}
		a.out.Emit(plans)
		return nil
	})
	cmd.Flags().BoolVar(&opts.KeepCount, "keep-count", false, keepCountUsage)
	return cmd
}

// showPlan prints a plan as text, and returns it for JSON.
func (a *app) showPlan(ctx context.Context, job kiruna.Job, opts kiruna.DeployOptions) (planJSON, error) {
	plan, err := a.client.PlanDeploy(ctx, job, opts)
	if err != nil {
		return planJSON{}, err
	}
	colors := map[string]console.Color{"+": console.Green, "-": console.Red, "~": console.Yellow, keyOf(job) + ":": console.Bold}
	for line := range strings.SplitSeq(plan.String(), "\n") {
		firstWord, _, _ := strings.Cut(strings.TrimSpace(line), " ")
		if firstWord != "warning:" {
			a.out.Colorf(colors[firstWord], "%s", line)
		}
	}
	for _, warning := range plan.Warnings {
		a.out.Notef("warning: %s: %s", keyOf(job), warning)
	}
	return planJSON{"plan", keyOf(job), plan}, nil
}

type deployFlags struct {
	kiruna.DeployOptions
	gate   string
	dryRun bool
}

func (a *app) deployCommand() *cobra.Command {
	var f deployFlags
	cmd := a.fileCommand("deploy", "Create or update a service, batch by batch", []string{typeService}, func(ctx context.Context, jobs []kiruna.Job) error {
		if f.gate != "" && !slices.ContainsFunc(jobs, func(job kiruna.Job) bool { return job.Update.AutoPause }) {
			return usagef("--gate would never run, since the update does not pause between batches: set update.auto_pause in the file")
		}
		return inTurn(jobs, func(job kiruna.Job) error { return a.deploy(ctx, job, f) })
	})
	cmd.Long = `Show the plan, start the update, and follow it to its end. Where the update
pauses between batches, run the --gate, or go on under --yes, or else ask. Run
again, it picks up its own update. The jobs of a file are deployed in turn,
until one fails.`
	cmd.Example = "  kiruna job deploy till.yaml --gate './smoke-test \"$KIRUNA_JOB\"'"
	flags := cmd.Flags()
	flags.StringVar(&f.gate, "gate", "", "at each pause, run this shell `command`: exit 0 continues, and any other holds")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show the plan, and change nothing")
	flags.BoolVar(&f.Detach, "detach", false, "start the update, and do not wait")
	flags.BoolVar(&f.KeepCount, "keep-count", false, keepCountUsage)
	flags.StringVarP(&f.Message, "message", "m", "", "`text` to record with the update")
	setRules(cmd, excludes("detach", "gate"))
	return cmd
}

func (a *app) deploy(ctx context.Context, job kiruna.Job, f deployFlags) error {
	opts := f.DeployOptions
	if f.gate != "" { // the plan warns if it would not run
		opts.Gate = a.gate(f)
	}
	plan, err := a.showPlan(ctx, job, opts)
	if err != nil {
		return adviseIfStopped(ctx, err, "The deploy of "+keyOf(job)+" was not begun.")
	}
	a.out.Emit(plan)
	if f.dryRun {
		a.done(job.Key(), "dry_run", "Dry run: %s was not changed.", keyOf(job))
		return nil
	}

	opts.OnProgress, opts.OnWait = (&updateView{app: a}).show, (&waitView{app: a, job: job.Key()}).show
	if !f.Detach {
		opts.Gate = a.gate(f)
	}
	p, err := a.client.Deploy(ctx, job, opts)
	switch {
	case err != nil:
		return a.explainDeploy(ctx, job, p, err)
	case p.Key == (kiruna.UpdateKey{}) && f.Detach:
		a.done(job.Key(), "unchanged", "%s needs no change.", keyOf(job))
	case p.Key == (kiruna.UpdateKey{}):
		a.done(job.Key(), "unchanged", "%s needs no change, and is running.", keyOf(job))
	case f.Detach:
		a.out.Emit(doneEvent{"done", keyOf(job), "started", p.Key.String()})
		a.out.Printf("Started update %s", p.Key)
		for _, line := range a.howToPickUp(job, p.Key) {
			a.out.Notef("%s", line)
		}
	default:
		a.updateDone(p)
	}
	return nil
}

// explainDeploy adds to an error what goes on in the scheduler, and how to pick it up.
func (a *app) explainDeploy(ctx context.Context, job kiruna.Job, p kiruna.Progress, err error) error {
	var refusal *kiruna.ResponseError
	switch {
	case p.Ended():
		return err
	case kindOf(err) == kindHeld && ctx.Err() == nil:
		return advise(err, "The update stays paused. To carry on, deploy the same file again. To undo it:",
			a.suggest("update", "rollback", p.Key.String()))
	case p.Key != (kiruna.UpdateKey{}):
		return advise(err, a.howToPickUp(job, p.Key)...)
	case errors.As(err, &refusal) && refusal.Update != (kiruna.UpdateKey{}):
		return advise(err, "To see the update that holds the job:", a.suggest("update", "status", refusal.Update.String()))
	case errors.Is(err, kiruna.ErrOutcomeUnknown):
		return advise(err, "The same command is safe to run again: it picks up its own update.")
	}
	return adviseIfStopped(ctx, err, "No update was started. To carry on, run the same command again.")
}

func (a *app) howToPickUp(job kiruna.Job, key kiruna.UpdateKey) []string {
	goesOn := "The update goes on in the scheduler."
	if job.Update.Pulse > 0 {
		goesOn = "The update stays active in the scheduler, but stalls without pulses."
	} else if job.Update.AutoPause {
		goesOn = "The update goes on in the scheduler, and waits at each pause."
	}
	return []string{
		goesOn,
		"To pick it up, deploy the same file again. To watch it, or to undo it:",
		a.suggest("update", "wait", key.String()),
		a.suggest("update", "rollback", key.String()),
	}
}

type waitingEvent struct {
	Type     string           `json:"type"`
	Job      string           `json:"job"`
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
	v.out.Emit(waitingEvent{"waiting", kiruna.FormatJobKey(v.job), problems})
	if v.last == nil {
		v.out.Logf(console.Bold, "Waiting for %s", kiruna.FormatJobKey(v.job))
	}
	v.showNewProblems(problems, v.last, console.Plain)
	v.last = problems
}
