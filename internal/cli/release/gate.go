package release

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/cli/hook"
)

// GateFlags say who decides after each batch of a deploy.
type GateFlags struct {
	Gate       string
	bake       time.Duration
	checks     []string
	prometheus string
	onFailure  string
}

// Declare adds the flags to a command, and returns their rules.
func (g *GateFlags) Declare(cmd *cobra.Command) []app.Rule {
	flags := cmd.Flags()
	flags.StringVar(&g.Gate, "gate", "", "at each pause, run this shell `command`: exit 0 continues, and any other fails")
	flags.DurationVar(&g.bake, "bake", 0, "after each batch, watch the new instances for this long: a crash fails")
	flags.StringArrayVar(&g.checks, "check", nil, "a PromQL `query` to ask during the bake: 1 passes, and 0 fails (repeatable)")
	flags.StringVar(&g.prometheus, "prometheus", "", "the `URL` to ask each --check of")
	flags.StringVar(&g.onFailure, "on-failure", "hold", "the `action` when a gate, bake or check fails: hold or rollback")
	_ = cmd.RegisterFlagCompletionFunc("on-failure", // fails only for an unknown flag
		cobra.FixedCompletions([]string{"hold", "rollback"}, cobra.ShellCompDirectiveNoFileComp))
	return []app.Rule{app.Positive("bake"), func(*pflag.FlagSet) error { return g.validate() }}
}

func (g *GateFlags) validate() error {
	switch opts := g.options(); {
	case g.onFailure != "hold" && !opts.Rollback:
		return fmt.Errorf("--on-failure must be hold or rollback, not %q", g.onFailure)
	case opts.Rollback && !opts.Judges() && g.Gate == "":
		return errors.New("--on-failure rollback needs --bake, --check or --gate")
	case len(g.checks) > 0 && g.prometheus == "":
		return errors.New("--check needs --prometheus")
	case len(g.checks) == 0 && g.prometheus != "":
		return errors.New("--prometheus needs --check")
	default:
		return opts.Validate()
	}
}

func (g *GateFlags) options() canary.Options {
	return canary.Options{Bake: g.bake, Checks: g.checks, Prometheus: g.prometheus, Rollback: g.onFailure == "rollback"}
}

// CheckPauses refuses a --gate that none of the services would pause for.
func (g *GateFlags) CheckPauses(jobs []kiruna.Job) error {
	hasService := slices.ContainsFunc(jobs, func(job kiruna.Job) bool { return job.Service })
	if g.Gate != "" && hasService && !slices.ContainsFunc(jobs, func(job kiruna.Job) bool { return job.Update.AutoPause }) {
		return app.Usagef("--gate would never run, since the update does not pause between batches: set update.auto_pause in the file")
	}
	return nil
}

// GateDecider decides at the pauses of one job's deploy.
type GateDecider struct {
	*app.App
	Flags   *GateFlags
	Environ []string // tells a --gate how to reach the job's cluster
	Prefix  string   // names the job in notes and questions, if several are deployed side by side
}

// Options returns the options to plan with.
func (k GateDecider) Options(base kiruna.DeployOptions) canary.Options {
	opts := k.Flags.options()
	opts.DeployOptions = base
	if k.Flags.Gate != "" {
		opts.Gate = k.run
	}
	return opts
}

// Asks reports whether a pause is for the terminal to decide, since nothing else does.
func (k GateDecider) Asks(opts canary.Options) bool {
	return opts.Gate == nil && !opts.Judges() && !opts.Detach && !k.Yes
}

// CanaryEvent is a line of JSON with news of a canary.
type CanaryEvent struct {
	app.JobEvent
	canary.Event
}

// CanaryColors has the colour of each state of a canary.
var CanaryColors = map[canary.State]console.Color{
	canary.Waiting: console.Yellow, canary.Undecided: console.Yellow, canary.Passed: console.Green,
	canary.Failed: console.Red, canary.Reverting: console.Red,
}

func showCanary(a *app.App, e canary.Event) {
	a.Out.Emit(CanaryEvent{app.EventOf("canary", e.Job), e})
	a.Out.Logf(CanaryColors[e.State], "%s", e)
}

func (k GateDecider) run(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	var instances []string
	for _, instance := range p.Instances {
		if instance.Batch == p.Batch {
			instances = append(instances, fmt.Sprint(instance.ID))
		}
	}
	k.Out.Notef("%sRunning the gate for batch %d of %d.", k.Prefix, p.Batch, p.Batches)
	env := slices.Concat(k.Environ, []string{
		"KIRUNA_JOB=" + kiruna.FormatJobKey(p.Key.Job),
		"KIRUNA_UPDATE=" + p.Key.String(),
		"KIRUNA_BATCH=" + fmt.Sprint(p.Batch),
		"KIRUNA_BATCHES=" + fmt.Sprint(p.Batches),
		"KIRUNA_INSTANCES=" + strings.Join(instances, " "),
		"KIRUNA_FAILED=" + fmt.Sprint(p.Failed),
	})
	switch err := k.Out.Yield(func(stderr *os.File) error { return hook.Run(ctx, k.Flags.Gate, env, stderr) }); {
	case err == nil:
		return kiruna.Continue, nil
	case exitedWithFailure(err):
		return kiruna.Hold, &canary.Failure{Reason: "--gate: " + err.Error()}
	default:
		return kiruna.Hold, fmt.Errorf("--gate: %w", err)
	}
}

// exitedWithFailure reports whether a hook ran to its end and failed. From 126 up, the shell says that it could not be run or was
// killed, which is no verdict.
func exitedWithFailure(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() > 0 && exit.ExitCode() < 126
}

// Ask asks at the terminal whether to go on.
func (k GateDecider) Ask(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	if !k.Out.Interactive() {
		return kiruna.Hold, errors.New("there is no terminal to ask at: give --yes or --gate")
	}
	for {
		answer, err := k.Out.Ask(ctx, fmt.Sprintf("%sContinue with batch %d of %d? [y]es, [n]o and hold, [r]oll back:", k.Prefix, p.Batch+1, p.Batches))
		if errors.Is(err, io.EOF) {
			return kiruna.Hold, nil
		} else if err != nil {
			return kiruna.Hold, err
		}
		switch strings.ToLower(answer) {
		case "y", "yes":
			return kiruna.Continue, nil
		case "n", "no", "hold":
			return kiruna.Hold, nil
		case "r", "roll back", "rollback":
			return kiruna.Rollback, nil
		}
	}
}
