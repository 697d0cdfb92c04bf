package cli

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/scale"
)

type scaleFlags struct {
	scale.Action
	detach     bool
	minHealthy time.Duration
}

func (a *app) scaleCommand() *cobra.Command {
	var f scaleFlags
	cmd := a.command("scale JOB COUNT", "Set the number of a service's instances, restarting none", 2, 2, func(ctx context.Context, args []string) (err error) {
		if f.Count, err = strconv.Atoi(args[1]); err != nil || f.Count < 1 || f.Count > maxInstance {
			return usagef("the count must be a whole number from 1 to %d, not %q; 'kiruna job kill' removes every instance", maxInstance, args[1])
		}
		key, err := a.connectToJob(ctx, args[0])
		if err != nil {
			return err
		}
		err = a.scale(ctx, key, f)
		if _, refused := errors.AsType[*scale.UnhealthyError](err); refused {
			return advise(err, "Nothing was killed. To kill the unhealthy instances first:",
				a.suggest("job", "scale", kiruna.FormatJobKey(key), args[1], "--unhealthy-first"))
		}
		return err
	})
	cmd.Flags().BoolVar(&f.DryRun, "dry-run", false, "list the instances to add or kill, and change nothing")
	cmd.Flags().BoolVar(&f.UnhealthyFirst, "unhealthy-first", false, "kill unhealthy instances before the highest ids")
	cmd.Flags().BoolVar(&f.detach, "detach", false, "do not wait for the instances")
	addMinHealthy(cmd, &f.minHealthy)
	cmd.Flags().StringVarP(&f.Reason, "message", "m", "", "`text` to record with the change")
	cmd.ValidArgsFunction = a.completeJobs
	setRules(cmd, excludes("min-healthy", "detach"))
	return cmd
}

func (a *app) scale(ctx context.Context, key aurora.JobKey, f scaleFlags) error {
	target := scale.NewTarget(a.client)
	defer target.Close()
	name := kiruna.FormatJobKey(key)
	f.OnWait = func(w scale.Wait) { a.out.Notef("%s: %s.", name, w) }
	if f.DryRun {
		plan, err := target.Plan(ctx, key, f.Action)
		if err == nil {
			a.printScalePlan(name, f.Count, plan)
		}
		return err
	}
	if err := target.Scale(ctx, key, f.Action); err != nil {
		return err
	}
	if f.detach {
		a.done(key, "started", "Scaling %s to %s.", name, plural(f.Count, "instance"))
		return nil
	}
	err := a.awaitCount(ctx, key, f.Count, f.minHealthy)
	if kindOf(err) == kindFailed {
		return advise(err, name+" was scaled. To see its tasks:", a.suggest("job", "status", name, "--all"))
	}
	wait := []string{"job", "wait", name, "--count", strconv.Itoa(f.Count)}
	if f.minHealthy > 0 {
		wait = append(wait, "--min-healthy", f.minHealthy.String())
	}
	return advise(err, "The scaling goes on in the scheduler. To wait for it again:", a.suggest(wait...))
}

func (a *app) printScalePlan(job string, count int, plan scale.Plan) {
	a.out.Emit(struct {
		doneEvent
		scale.Plan
	}{doneEvent{Type: "done", Job: job, Result: "dry_run"}, plan})
	how := "which it has already"
	if len(plan.Add) > 0 {
		how = "adding " + task.NameInstances(plan.Add)
	} else if len(plan.Kill) > 0 {
		how = "killing " + task.NameInstances(plan.Kill)
	}
	a.out.Colorf(console.Green, "Would scale %s to %s, %s.", job, plural(count, "instance"), how)
}
