package job

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

type revertEvent struct {
	app.JobEvent
	Undoes kiruna.UpdateKey `json:"undoes"`
	To     kiruna.UpdateKey `json:"to,omitzero"`
}

func (a commands) revertCommand() *cobra.Command {
	var (
		f  release.Flags
		to string
	)
	cmd := a.KeyCommand("revert", "Go back to what worked before the latest deploy",
		func(ctx context.Context, job aurora.JobKey) error { return a.revert(ctx, job, to, &f) })
	cmd.Long = `Deploy the configuration that last worked before the job's latest deploy, as
the scheduler has stored it. The deploy's change to the count is undone too,
unless the job has been scaled since. The revert keeps that deploy's batches,
and its pauses only if there is a --gate, --bake or --check.

Run again, it carries on or changes nothing: to go further back, or to undo a
revert, give --to. The version that was taken back needs --again to go out.`
	cmd.Example = "  kiruna job revert shop/prod/till --dry-run"
	cmd.Flags().StringVar(&to, "to", "", "go back to what this `update` deployed: its key, id or start of an id")
	f.Declare(a.App, cmd)
	return cmd
}

func (a commands) revert(ctx context.Context, key aurora.JobKey, to string, f *release.Flags) error {
	job := kiruna.FormatJobKey(key)
	id := strings.TrimPrefix(to, job+"/")
	if to != "" && !task.IsIdentifier(id) {
		return app.Usagef("--to %.1100q is not the id or the key of an update of %s", to, job)
	}
	if err := f.Gates.Prepare(ctx, nil); err != nil {
		return err
	}
	revert, err := history.FindRevert(ctx, a.Client, key, id)
	switch {
	case errors.Is(err, history.ErrDiffered):
		return app.Advise(err, "Choose an update with --to. To list them:", a.Suggest("job", "history", job))
	case errors.Is(err, kiruna.ErrNotFound):
		return app.Advise(err, "To see what is on record:", a.Suggest("job", "history", job))
	case err != nil:
		return err
	}
	if _, pauses := task.BatchStrategy(revert.Request.Settings); f.Gates.Gate != "" && !pauses {
		return app.Usagef("--gate would never run, since update %s, whose settings the revert takes, "+
			"did not pause between batches", revert.Undoes.ID)
	}

	a.Out.Emit(revertEvent{a.EventOf("revert", key), revert.Undoes, revert.To})
	if to == "" {
		a.Out.Printf("Going back to the configuration from before update %s.", revert.Undoes.ID)
	} else {
		a.Out.Printf("Going back to the configuration of update %s.", revert.To.ID)
	}
	plan, err := release.Deploy(ctx, a.App, release.Target{
		Job: key, Again: "run the same command again",
		Pulses: revert.Request.Settings.GetBlockIfNoPulsesAfterMs() > 0, Pauses: revert.KeepPauses,
		Plan:   func(opts canary.Options) (*kiruna.Plan, error) { return canary.PlanRevert(ctx, a.Client, revert, opts) },
		Deploy: func(opts canary.Options) (canary.Result, error) { return canary.Revert(ctx, a.Client, revert, opts) },
	}, f)
	if err == nil && to == "" && plan.NoChange() && plan.Active == (kiruna.UpdateKey{}) {
		a.Out.Notef("That deploy is undone already. To go further back, or forward again, give --to. To list the updates:")
		a.Out.Notef("%s", a.Suggest("job", "history", job))
	}
	return err
}
