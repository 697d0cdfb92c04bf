package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

func (a commands) restartCommand() *cobra.Command {
	var opts kiruna.RestartOptions
	const short = "Restart a job's instances, one healthy batch after another"
	cmd := a.KeyCommand("restart", short, func(ctx context.Context, key aurora.JobKey) error {
		return a.restart(ctx, key, opts)
	})
	cmd.Long = `Restart a job's instances in batches, those that are down first. The next batch
begins once each new task has run for --watch.

It keeps the job's own SLA, and asks the job's coordinator about each task. It
takes turns with drains, scales and other restarts, and names the one that it
waits for. It stops if a new task crashes, or a deploy begins.`
	flags := cmd.Flags()
	flags.Var((*app.InstanceList)(&opts.Instances), "instances", "only these instances, such as 0,2-4")
	flags.IntVar(&opts.BatchSize, "batch-size", 1, "instances to restart together, less any others that are down")
	flags.DurationVar(&opts.Watch, "watch", 45*time.Second, "how long a new task must run to be healthy")
	flags.BoolVar(&opts.IgnoreSLA, "ignore-sla", false, "do not keep the job's own SLA, or ask its coordinator")
	app.SetRules(cmd, app.Positive("batch-size"))
	return cmd
}

func (a commands) restart(ctx context.Context, key aurora.JobKey, opts kiruna.RestartOptions) error {
	name := kiruna.FormatJobKey(key)
	opts.Watch = app.Literally(opts.Watch)
	opts.OnProgress = (&restartView{App: a.App, job: name}).show
	p, err := a.Client.Restart(ctx, key, opts)
	if err == nil {
		a.Done(key, "restarted", "Restarted %s of %s.", app.Plural(len(p.Restarted), "instance"), name)
		return nil
	}
	if len(p.Current) > 0 && (ctx.Err() != nil || errors.Is(err, kiruna.ErrOutcomeUnknown)) {
		err = app.Advise(err, fmt.Sprintf("The scheduler may still be restarting %s. To see:", task.NameInstances(p.Current)),
			a.Suggest("job", "status", name))
	}
	if _, loop := errors.AsType[*kiruna.CrashLoopError](err); loop || lacksRoom(p) {
		err = app.Advise(err, "To go on while they are down, add them to --instances or raise --batch-size.")
	}
	if p.Batch > 0 && len(p.Remaining) > 0 {
		rest := []string{
			"job", "restart", name, "--instances", task.FormatInstances(p.Remaining),
			"--batch-size", strconv.Itoa(opts.BatchSize), "--watch", opts.Watch.Round(time.Millisecond).String(),
		}
		if opts.IgnoreSLA {
			rest = append(rest, "--ignore-sla")
		}
		err = app.Advise(err, "The rest have not been touched. To restart them:", a.Suggest(rest...))
	}
	return err
}

// lacksRoom reports whether instances that are not healthy hold up the next batch.
func lacksRoom(p kiruna.RestartProgress) bool {
	return len(p.Current) == 0 && len(p.Problems) > 0 && p.Problems[0].Instance >= 0
}

type restartEvent struct {
	Type string `json:"type"`
	Job  string `json:"job"`
	kiruna.RestartProgress
}

// restartView prints what is new in each report of a restart's progress.
type restartView struct {
	*app.App
	job  string
	last kiruna.RestartProgress
}

func (v *restartView) show(p kiruna.RestartProgress) {
	v.Out.Emit(restartEvent{"restart", v.job, p})
	if p.Batch != v.last.Batch {
		v.Out.Logf(console.Bold, "Batch %d of %d", p.Batch, p.Batches)
	}
	if lacksRoom(p) && !lacksRoom(v.last) {
		v.Out.Logf(console.Bold, "Waiting for instances that are not healthy, which count against --batch-size")
	}
	release.ShowNewProblems(v.App, p.Problems, v.last.Problems, console.Plain)
	if len(p.Restarted) > len(v.last.Restarted) {
		v.Out.Logf(console.Plain, "  %s restarted", task.NameInstances(v.last.Current))
	}
	v.last = p
	total := len(slices.Concat(p.Restarted, p.Current, p.Remaining))
	line := fmt.Sprintf("%d of %d restarted, batch %d of %d", len(p.Restarted), total, p.Batch, p.Batches)
	v.Out.Progress(line, len(p.Restarted), total)
}
