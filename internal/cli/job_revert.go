package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

type revertEvent struct {
	jobEvent
	Undoes kiruna.UpdateKey `json:"undoes"`
	To     kiruna.UpdateKey `json:"to,omitzero"`
}

func (a *app) revertCommand() *cobra.Command {
	var (
		f  deployFlags
		to string
	)
	cmd := a.keyCommand("revert", "Go back to the configuration from before the latest deploy", func(ctx context.Context, job aurora.JobKey) error {
		return a.revert(ctx, job, to, &f)
	})
	cmd.Long = `Deploy the configuration that the scheduler has stored from before the job's
latest deploy, at the job's present size and with that deploy's settings. The
plan and the gates are those of 'job deploy'. Run again, it carries on or changes
nothing: to go further back, or to undo a revert, give --to.`
	cmd.Example = "  kiruna job revert shop/prod/till --dry-run"
	cmd.Flags().StringVar(&to, "to", "", "go back to the configuration that this `update` deployed: its id or key")
	f.declare(cmd)
	return cmd
}

func (a *app) revert(ctx context.Context, key aurora.JobKey, to string, f *deployFlags) error {
	job := kiruna.FormatJobKey(key)
	id := strings.TrimPrefix(to, job+"/")
	if to != "" && !identifier.MatchString(id) {
		return usagef("--to %.1100q is not the id or the key of an update of %s", to, job)
	}
	revert, err := history.FindRevert(ctx, a.client, key, id)
	switch {
	case errors.Is(err, history.ErrDiffered):
		return advise(err, "Choose an update with --to. To list them:", a.suggest("job", "history", job))
	case errors.Is(err, kiruna.ErrNotFound):
		return advise(err, "To see what is on record:", a.suggest("job", "history", job))
	case err != nil:
		return err
	}
	_, pauses := task.BatchStrategy(revert.Request.Settings)
	if f.gates.gate != "" && !pauses {
		return usagef("--gate would never run, since update %s, whose settings the revert takes, did not pause between batches", revert.Undoes.ID)
	}

	a.out.Emit(revertEvent{eventOf("revert", key), revert.Undoes, revert.To})
	if to == "" {
		a.out.Printf("Going back to the configuration from before update %s.", revert.Undoes.ID)
	} else {
		a.out.Printf("Going back to the configuration of update %s.", revert.To.ID)
	}
	plan, err := a.deploy(ctx, deployTarget{
		job: key, pulses: revert.Request.Settings.GetBlockIfNoPulsesAfterMs() > 0, pauses: pauses, again: "run the same command again",
		plan:   func(opts canary.Options) (*kiruna.Plan, error) { return canary.PlanRevert(ctx, a.client, revert, opts) },
		deploy: func(opts canary.Options) (canary.Result, error) { return canary.Revert(ctx, a.client, revert, opts) },
	}, f)
	if err == nil && to == "" && plan.NoChange() && plan.Active == (kiruna.UpdateKey{}) {
		a.out.Notef("That deploy is undone already. To go further back, or forward again, give --to. To list the updates:")
		a.out.Notef("%s", a.suggest("job", "history", job))
	}
	return err
}
