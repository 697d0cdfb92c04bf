package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/cli/hook"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
)

// GateFlags say who decides after each batch of a deploy.
type GateFlags struct {
	Gate string

	flags            *pflag.FlagSet
	opts             canary.Options
	onFailure        string
	prometheusConfig string
}

// Declare adds the flags to a command, and returns their rules.
func (g *GateFlags) Declare(cmd *cobra.Command) []app.Rule {
	flags := cmd.Flags()
	g.flags = flags
	flags.StringVar(&g.Gate, "gate", "", "at each pause, run this shell `command`: exit 0 continues, any other fails")
	flags.DurationVar(&g.opts.Bake, "bake", 0, "after each batch, watch the new instances for this long: a crash fails")
	flags.StringArrayVar(&g.opts.Checks, "check", nil,
		"a PromQL `query` to ask during the bake: 1 passes, and 0 fails (repeatable)")
	flags.DurationVar(&g.opts.WarmUp, "warm-up", 0,
		"how long new tasks run before the checks' bake (default 1m plus the check's longest range, up to 10m)")
	flags.StringVar(&g.opts.Prometheus, "prometheus", "", "the `URL` to ask each check of")
	flags.StringVar(&g.prometheusConfig, "prometheus-config", "",
		"a `file` of Prometheus's HTTP client settings, as promtool takes: a token, headers, a CA")
	flags.StringVar(&g.onFailure, "on-failure", "hold", "the `action` on a failed gate, bake or check: hold or rollback")
	_ = cmd.RegisterFlagCompletionFunc("on-failure", // fails only for an unknown flag
		cobra.FixedCompletions([]string{"hold", "rollback"}, cobra.ShellCompDirectiveNoFileComp))
	return []app.Rule{func(*pflag.FlagSet) error { return g.validate() }}
}

func (g *GateFlags) validate() error {
	g.opts.Rollback = g.onFailure == "rollback"
	if g.flags.Changed("warm-up") {
		g.opts.WarmUp = app.Literally(g.opts.WarmUp)
	}
	switch {
	case g.onFailure != "hold" && !g.opts.Rollback:
		return fmt.Errorf("--on-failure must be hold or rollback, not %q", g.onFailure)
	case len(g.opts.Checks) > 0 && g.opts.Prometheus == "":
		return errors.New("--check needs --prometheus")
	case g.prometheusConfig != "" && g.opts.Prometheus == "":
		return errors.New("--prometheus-config needs --prometheus")
	}
	return g.opts.Validate()
}

// Prepare comes between loading jobs and planning them, and has none for a revert. It reads --prometheus-config, and
// refuses flags and policies that cannot work together.
//
// [canary.Options.For] merges the flags with each job's policy. It cannot tell a flag that says no from an absent one,
// so Prepare first writes the flags into the jobs.
func (g *GateFlags) Prepare(ctx context.Context, jobs []kiruna.Job) error {
	var services, pauses, hasPolicy bool
	for i := range jobs {
		job := &jobs[i]
		hasPolicy = hasPolicy || canary.Options{}.For(*job).Judges()
		g.override(&job.Release)
		if !job.Service {
			continue
		}
		opts := g.opts.For(*job)
		opts.Detach, _ = g.flags.GetBool("detach") // false if the command has no such flag
		if len(opts.Checks) > 0 && opts.Prometheus == "" {
			return app.Usagef("job %s has release.checks, which need --prometheus", app.KeyOf(*job))
		}
		if err := opts.Validate(); err != nil {
			return app.Usagef("job %s: %w", app.KeyOf(*job), err)
		}
		services = true
		pauses = pauses || job.Update.AutoPause
	}
	switch {
	case g.Gate != "" && services && !pauses:
		return app.Usagef("--gate would never run, since the update does not pause between batches: " +
			"set update.auto_pause in the file")
	case g.opts.Rollback && !hasPolicy && !g.opts.Judges() && g.Gate == "":
		return app.Usagef("--on-failure rollback needs --bake, --check or --gate")
	case g.opts.Prometheus != "" && !hasPolicy && len(g.opts.Checks) == 0:
		return app.Usagef("--prometheus needs --check, or release.checks in a file")
	case g.flags.Changed("bake") && !hasPolicy && g.opts.Bake == 0:
		return app.Usagef("--bake must be more than 0, unless it overrides a file's release.bake")
	case g.prometheusConfig == "":
		return nil
	}
	var err error
	g.opts.HTTPClient, err = input.Await(ctx, func() (*http.Client, error) {
		return prometheusClient(g.prometheusConfig)
	})
	if err != nil {
		return app.InputError(ctx, fmt.Errorf("--prometheus-config: %w", err))
	}
	return nil
}

// override writes the flags that were given over a job's own keys.
func (g *GateFlags) override(policy *kiruna.Release) {
	g.flags.Visit(func(f *pflag.Flag) {
		switch f.Name {
		case "bake":
			policy.Bake = g.opts.Bake
		case "warm-up":
			policy.WarmUp = g.opts.WarmUp
		case "on-failure":
			policy.OnFailure = g.onFailure
		case "keep-count":
			policy.KeepCount = f.Value.String() == "true"
		}
	})
}

// GateDecider decides at the pauses of one job's deploy.
type GateDecider struct {
	*app.App
	Flags  *GateFlags
	Job    kiruna.Job // for its policy; zero for a revert
	Prefix string     // names the job in notes and questions, if several are deployed side by side
}

// Options returns the options to plan with.
func (k GateDecider) Options(base kiruna.DeployOptions) canary.Options {
	opts := k.Flags.opts
	opts.DeployOptions = base
	if k.Flags.Gate != "" {
		opts.Gate = k.run
	}
	return opts.For(k.Job)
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

func (k GateDecider) run(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	var instances []string
	for _, instance := range p.Instances {
		if instance.Batch == p.Batch {
			instances = append(instances, fmt.Sprint(instance.ID))
		}
	}
	k.Out.Notef("%sRunning the gate for batch %d of %d.", k.Prefix, p.Batch, p.Batches)
	err := k.RunHook(ctx, k.Flags.Gate,
		"KIRUNA_JOB="+kiruna.FormatJobKey(p.Key.Job),
		"KIRUNA_UPDATE="+p.Key.String(),
		"KIRUNA_BATCH="+fmt.Sprint(p.Batch),
		"KIRUNA_BATCHES="+fmt.Sprint(p.Batches),
		"KIRUNA_INSTANCES="+strings.Join(instances, " "),
		"KIRUNA_FAILED="+fmt.Sprint(p.Failed),
	)
	switch {
	case err == nil:
		return kiruna.Continue, nil
	case hook.SaidNo(err):
		return kiruna.Hold, &canary.Failure{Reason: "--gate: " + err.Error()}
	default:
		return kiruna.Hold, fmt.Errorf("--gate: %w", err)
	}
}

// Ask asks at the terminal whether to go on.
func (k GateDecider) Ask(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	if !k.Out.Interactive() {
		return kiruna.Hold, errors.New("there is no terminal to ask at: give --yes or --gate")
	}
	const question = "%sContinue with batch %d of %d? [y]es, [n]o and hold, [r]oll back:"
	for {
		answer, err := k.Out.Ask(ctx, fmt.Sprintf(question, k.Prefix, p.Batch+1, p.Batches))
		if errors.Is(err, io.EOF) {
			return kiruna.Hold, nil
		}
		if err != nil {
			return kiruna.Hold, err
		}
		kiruna.Decided(ctx, cmp.Or(os.Getenv("USER"), os.Getenv("USERNAME"), "an operator"), "at the terminal")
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
