package cli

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
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/cli/hook"
)

// gateFlags say who decides after each batch of a deploy.
type gateFlags struct {
	gate       string
	bake       time.Duration
	checks     []string
	prometheus string
	onFailure  string
}

// declare adds the flags to a command, and returns their rules.
func (g *gateFlags) declare(cmd *cobra.Command) []rule {
	flags := cmd.Flags()
	flags.StringVar(&g.gate, "gate", "", "at each pause, run this shell `command`: exit 0 continues, and any other fails")
	flags.DurationVar(&g.bake, "bake", 0, "after each batch, watch the new instances for this long: a crash fails")
	flags.StringArrayVar(&g.checks, "check", nil, "a PromQL `query` to ask during the bake: 1 passes, and 0 fails (repeatable)")
	flags.StringVar(&g.prometheus, "prometheus", "", "the `URL` to ask each --check of")
	flags.StringVar(&g.onFailure, "on-failure", "hold", "the `action` when a gate, bake or check fails: hold or rollback")
	_ = cmd.RegisterFlagCompletionFunc("on-failure", // fails only for an unknown flag
		cobra.FixedCompletions([]string{"hold", "rollback"}, cobra.ShellCompDirectiveNoFileComp))
	return []rule{positive("bake"), func(*pflag.FlagSet) error { return g.validate() }}
}

func (g *gateFlags) validate() error {
	switch opts := g.options(); {
	case g.onFailure != "hold" && !opts.Rollback:
		return fmt.Errorf("--on-failure must be hold or rollback, not %q", g.onFailure)
	case opts.Rollback && !opts.Judges() && g.gate == "":
		return errors.New("--on-failure rollback needs --bake, --check or --gate")
	case len(g.checks) > 0 && g.prometheus == "":
		return errors.New("--check needs --prometheus")
	case len(g.checks) == 0 && g.prometheus != "":
		return errors.New("--prometheus needs --check")
	default:
		return opts.Validate()
	}
}

func (g *gateFlags) options() canary.Options {
	return canary.Options{Bake: g.bake, Checks: g.checks, Prometheus: g.prometheus, Rollback: g.onFailure == "rollback"}
}

// checkPauses refuses a --gate that none of the services would pause for.
func (g *gateFlags) checkPauses(jobs []kiruna.Job) error {
	hasService := slices.ContainsFunc(jobs, func(job kiruna.Job) bool { return job.Service })
	if g.gate != "" && hasService && !slices.ContainsFunc(jobs, func(job kiruna.Job) bool { return job.Update.AutoPause }) {
		return usagef("--gate would never run, since the update does not pause between batches: set update.auto_pause in the file")
	}
	return nil
}

// gateDecider decides at the pauses of one job's deploy.
type gateDecider struct {
	*app
	flags   *gateFlags
	environ []string // tells a --gate how to reach the job's cluster
	prefix  string   // names the job in notes and questions, if several are deployed side by side
}

// options returns the options to plan with.
func (k gateDecider) options(base kiruna.DeployOptions) canary.Options {
	opts := k.flags.options()
	opts.DeployOptions = base
	if k.flags.gate != "" {
		opts.Gate = k.run
	}
	return opts
}

// asks reports whether a pause is for the terminal to decide, since nothing else does.
func (k gateDecider) asks(opts canary.Options) bool {
	return opts.Gate == nil && !opts.Judges() && !opts.Detach && !k.yes
}

type canaryEvent struct {
	jobEvent
	canary.Event
}

var canaryColors = map[canary.State]console.Color{
	canary.Waiting: console.Yellow, canary.Undecided: console.Yellow, canary.Passed: console.Green,
	canary.Failed: console.Red, canary.Reverting: console.Red,
}

func (a *app) showCanary(e canary.Event) {
	a.out.Emit(canaryEvent{eventOf("canary", e.Job), e})
	a.out.Logf(canaryColors[e.State], "%s", e)
}

func (k gateDecider) run(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	var instances []string
	for _, instance := range p.Instances {
		if instance.Batch == p.Batch {
			instances = append(instances, fmt.Sprint(instance.ID))
		}
	}
	k.out.Notef("%sRunning the gate for batch %d of %d.", k.prefix, p.Batch, p.Batches)
	env := slices.Concat(k.environ, []string{
		"KIRUNA_JOB=" + kiruna.FormatJobKey(p.Key.Job),
		"KIRUNA_UPDATE=" + p.Key.String(),
		"KIRUNA_BATCH=" + fmt.Sprint(p.Batch),
		"KIRUNA_BATCHES=" + fmt.Sprint(p.Batches),
		"KIRUNA_INSTANCES=" + strings.Join(instances, " "),
		"KIRUNA_FAILED=" + fmt.Sprint(p.Failed),
	})
	switch err := k.out.Yield(func(stderr *os.File) error { return hook.Run(ctx, k.flags.gate, env, stderr) }); {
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

func (k gateDecider) ask(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	if !k.out.Interactive() {
		return kiruna.Hold, errors.New("there is no terminal to ask at: give --yes or --gate")
	}
	for {
		answer, err := k.out.Ask(ctx, fmt.Sprintf("%sContinue with batch %d of %d? [y]es, [n]o and hold, [r]oll back:", k.prefix, p.Batch+1, p.Batches))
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

// runHook runs a user's command, with its output on standard error.
func (a *app) runHook(ctx context.Context, command string, env ...string) error {
	env = append(a.settings.Environ(), env...)
	return a.out.Yield(func(stderr *os.File) error { return hook.Run(ctx, command, env, stderr) })
}
