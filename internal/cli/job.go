package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
)

func (a *app) jobCommand() *cobra.Command {
	return group("job", "Deploy, inspect, scale, restart and kill jobs",
		a.validateCommand(), a.renderCommand(), a.exportCommand(),
		a.planCommand(), a.fitCommand(), a.deployCommand(), a.historyCommand(), a.revertCommand(),
		a.createCommand(),
		a.jobListCommand(), a.jobStatusCommand(), a.logsCommand(), a.scaleCommand(), a.restartCommand(), a.killCommand(), a.jobWaitCommand())
}

// keyCommand returns a command whose one argument is a job's key.
func (a *app) keyCommand(name, short string, run func(context.Context, aurora.JobKey) error) *cobra.Command {
	cmd := a.command(name+" JOB", short, 1, 1, func(ctx context.Context, args []string) error {
		key, err := a.connectToJob(ctx, args[0])
		if err != nil {
			return err
		}
		return run(ctx, key)
	})
	cmd.ValidArgsFunction = a.completeJobs
	return cmd
}

// doneEvent ends the stream of a command that changes or waits for a job.
type doneEvent struct {
	Type string `json:"type"`
	Job  string `json:"job"`
	// Result is a word such as "created", "killed" or "unchanged".
	Result string `json:"result"`
	Update string `json:"update,omitempty"`
}

// done says that a job is as the command was asked to make it.
func (a *app) done(job aurora.JobKey, result, format string, args ...any) {
	a.out.EndProgress()
	a.out.Emit(doneEvent{Type: "done", Job: kiruna.FormatJobKey(job), Result: result})
	a.out.Colorf(console.Green, format, args...)
}

func (a *app) createCommand() *cobra.Command {
	var (
		detach     bool
		minHealthy time.Duration
	)
	cmd := a.fileCommand("create", "Create a job all at once, and wait for its tasks to start", []string{typeService, typeOneOff},
		func(ctx context.Context, jobs []kiruna.Job) error {
			return inTurn(jobs, func(job kiruna.Job) error { return a.create(ctx, job, detach, minHealthy) })
		})
	cmd.Flags().BoolVar(&detach, "detach", false, "do not wait")
	addMinHealthy(cmd, &minHealthy)
	setRules(cmd, excludes("min-healthy", "detach"))
	return cmd
}

func (a *app) create(ctx context.Context, job kiruna.Job, detach bool, minHealthy time.Duration) error {
	config, err := job.Config()
	if err != nil {
		return usageError(err)
	}
	if err := a.client.CreateJob(ctx, config); err != nil {
		return err
	}
	count := int(config.InstanceCount)
	if !detach {
		if err := a.awaitStart(ctx, job.Key(), count, minHealthy); err != nil {
			return advise(err, keyOf(job)+" was created. To see its tasks:", a.suggest("job", "status", keyOf(job), "--all"))
		}
	}
	a.done(job.Key(), "created", "Created %s with %s.", keyOf(job), plural(count, "instance"))
	return nil
}

// awaitStart waits until each of a new job's instances is healthy or, unless it is a service, has finished.
func (a *app) awaitStart(ctx context.Context, key aurora.JobKey, count int, minHealthy time.Duration) error {
	view := a.newTaskView(key, "to start")
	active, err := view.awaitHealthy(ctx, kiruna.AllInstances, minHealthy)
	if err != nil || len(active) >= count {
		return err
	}
	verdict, err := a.judgeRun(ctx, key, &view.run)
	return cmp.Or(err, runError(key, verdict))
}
