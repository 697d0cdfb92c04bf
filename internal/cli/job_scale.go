package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/scale"
)

func (a *app) scaleCommand() *cobra.Command {
	var (
		action scale.Action
		detach bool
	)
	cmd := a.command("scale JOB COUNT", "Set the number of a service's instances, restarting none", 2, 2, func(ctx context.Context, args []string) (err error) {
		if action.Count, err = strconv.Atoi(args[1]); err != nil || action.Count < 1 || action.Count > maxInstance {
			return usagef("the count must be a whole number from 1 to %d, not %q; 'kiruna job kill' removes every instance", maxInstance, args[1])
		}
		key, err := a.connectToJob(ctx, args[0])
		if err != nil {
			return err
		}
		return a.scale(ctx, key, action, detach)
	})
	cmd.Flags().BoolVar(&action.DryRun, "dry-run", false, "check, and change nothing")
	cmd.Flags().BoolVar(&detach, "detach", false, "do not wait for the instances")
	cmd.Flags().StringVarP(&action.Reason, "message", "m", "", "`text` to record with the change")
	cmd.ValidArgsFunction = a.completeJobs
	return cmd
}

func (a *app) scale(ctx context.Context, key aurora.JobKey, action scale.Action, detach bool) error {
	target := scale.NewTarget(a.client)
	defer target.Close()
	if err := target.Scale(ctx, key, action); err != nil {
		return err
	}
	name, size := kiruna.FormatJobKey(key), plural(action.Count, "instance")
	switch {
	case action.DryRun:
		a.done(key, "dry_run", "Would scale %s to %s.", name, size)
	case detach:
		a.done(key, "started", "Scaling %s to %s.", name, size)
	default:
		return advise(a.awaitCount(ctx, key, action.Count), "The scaling goes on in the scheduler. To wait for it again:",
			a.suggest("job", "wait", name, "--count", strconv.Itoa(action.Count)))
	}
	return nil
}
