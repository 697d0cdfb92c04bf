package job

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/scale"
)

type scaleFlags struct {
	scale.Action
	detach     bool
	minHealthy time.Duration
}

func (a commands) scaleCommand() *cobra.Command {
	var f scaleFlags
	const short = "Set the number of a service's instances, restarting none"
	cmd := a.Command("scale JOB COUNT", short, 2, 2, func(ctx context.Context, args []string) (err error) {
		if f.Count, err = strconv.Atoi(args[1]); err != nil || f.Count < 1 || f.Count > app.MaxInstance {
			return app.Usagef("the count must be a whole number from 1 to %d, not %q; 'kiruna job kill' removes every instance",
				app.MaxInstance, args[1])
		}
		key, err := a.ConnectToJob(ctx, args[0])
		if err != nil {
			return err
		}
		err = a.scale(ctx, key, f)
		if _, refused := errors.AsType[*scale.UnhealthyError](err); refused {
			return app.Advise(err, "Nothing was killed. To kill the unhealthy instances first:",
				a.Suggest("job", "scale", kiruna.FormatJobKey(key), args[1], "--unhealthy-first"))
		}
		return err
	})
	cmd.Long = `Add the lowest missing instances, as copies of a healthy one, or kill the highest.
Then wait until all are healthy.

Nothing is changed while a deploy, a drain or a restart holds the job, or if
healthy instances would be killed and mostly unhealthy ones kept.`
	cmd.Flags().BoolVar(&f.DryRun, "dry-run", false, "list the instances to add or kill, and change nothing")
	cmd.Flags().BoolVar(&f.UnhealthyFirst, "unhealthy-first", false, "kill unhealthy instances before the highest ids")
	cmd.Flags().BoolVar(&f.detach, "detach", false, "do not wait for the instances")
	addMinHealthy(cmd, &f.minHealthy)
	cmd.Flags().StringVarP(&f.Reason, "message", "m", "", "`text` to record with the change")
	cmd.ValidArgsFunction = a.CompleteJobs
	app.SetRules(cmd, app.Excludes("min-healthy", "detach"))
	return cmd
}

func (a commands) scale(ctx context.Context, key aurora.JobKey, f scaleFlags) error {
	target := scale.NewTarget(a.Client)
	defer target.Close()
	name := kiruna.FormatJobKey(key)
	f.OnWait = func(w scale.Wait) { a.Out.Notef("%s: %s.", name, w) }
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
		a.Done(key, "started", "Scaling %s to %s.", name, app.Plural(f.Count, "instance"))
		return nil
	}
	err := a.awaitCount(ctx, key, f.Count, f.minHealthy)
	if app.KindOf(err) == kiruna.KindFailed {
		return app.Advise(err, name+" was scaled. To see its tasks:", a.Suggest("job", "status", name, "--all"))
	}
	wait := []string{"job", "wait", name, "--count", strconv.Itoa(f.Count)}
	if f.minHealthy > 0 {
		wait = append(wait, "--min-healthy", f.minHealthy.String())
	}
	return app.Advise(err, "The scaling goes on in the scheduler. To wait for it again:", a.Suggest(wait...))
}

func (a commands) printScalePlan(job string, count int, plan scale.Plan) {
	a.Out.Emit(struct {
		app.DoneEvent
		scale.Plan
	}{app.DoneEvent{Type: "done", Job: job, Result: "dry_run"}, plan})
	how := "which it has already"
	if len(plan.Add) > 0 {
		how = "adding " + task.NameInstances(plan.Add)
	} else if len(plan.Kill) > 0 {
		how = "killing " + task.NameInstances(plan.Kill)
	}
	a.Out.Colorf(console.Green, "Would scale %s to %s, %s.", job, app.Plural(count, "instance"), how)
}
