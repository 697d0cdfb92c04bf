package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

const (
	defaultMinHealthy = 10 * time.Second
	minHealthyUsage   = "how long a task must have run to be healthy"
)

type drainFlags struct {
	enable, disable, monitor, dryRun bool
	detach, keepIneligible           bool
	force, noDeadline                bool
	deadline                         time.Duration
	postDrain                        string
	budgets                          budgetFlags
	drain.Options
}

func (a commands) drainCommand() *cobra.Command {
	var f drainFlags
	const short = "Move every task off hosts, keeping each job up"
	cmd := a.hostsCommand("drain HOST...", short, func(ctx context.Context, choice hostChoice) error {
		return a.drain(ctx, choice, f)
	})
	cmd.Long = `Move every task off hosts, a few of each job at a time, and wait until their
replacements are healthy. The hosts take no tasks afterwards, until --disable.

Only --deadline and --force force tasks off. Without them, a drain that is not
done after an hour ends with exit code 4 and says what holds it; --timeout and
--no-deadline change how long it waits. The same command carries on.`
	cmd.Example = `  kiruna host drain --enable agent-01 agent-02 --deadline 30m
  kiruna host drain --disable agent-01 agent-02`
	flags := cmd.Flags()
	flags.BoolVar(&f.enable, "enable", false, "drain the hosts")
	flags.BoolVar(&f.disable, "disable", false, "cancel their drain, return them to service, and remove their spares")
	flags.BoolVar(&f.monitor, "monitor", false, "only follow a drain that runs elsewhere")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show what would move and what would wait")
	flags.DurationVar(&f.deadline, "deadline", 0, "force off what remains after this long")
	flags.BoolVar(&f.noDeadline, "no-deadline", false, "wait for as long as it takes")
	flags.BoolVar(&f.force, "force", false, "force everything off at once")
	f.budgets.register(flags)
	flags.DurationVar(&f.MinHealthy, "min-healthy", defaultMinHealthy, minHealthyUsage)
	flags.StringArrayVar(&f.System, "system", nil,
		"move last the jobs that match this `pattern`, such as 'infra/*/*'; may be repeated")
	flags.BoolVar(&f.IgnoreSystem, "ignore-system", false, "leave the --system jobs running")
	flags.StringVar(&f.postDrain, "post-drain", "",
		"run this shell `command` for each host that drained, with $KIRUNA_HOST")
	flags.BoolVar(&f.detach, "detach", false, "hand over to the scheduler's SLA drain, and do not wait")
	flags.BoolVar(&f.keepIneligible, "keep-ineligible", false, "with --disable, keep the hosts marked")
	app.SetRules(cmd,
		app.Explained(app.OneOf("enable", "disable", "monitor", "dry-run"), "--enable starts the drain"),
		app.Excludes("disable", "enable", "monitor", "dry-run", "deadline", "no-deadline", "force",
			"max-parallel", "budget", "min-healthy", "system", "ignore-system", "post-drain", "surge", "lock"),
		app.Explained(app.Excludes("keep-ineligible", "enable", "monitor", "dry-run"),
			"it goes with --disable, and a drain keeps its hosts marked anyway"),
		app.Explained(app.Excludes("monitor", "enable", "dry-run", "detach", "deadline", "no-deadline", "force", "lock"),
			"--monitor only follows a drain that runs elsewhere, and --enable follows its own"),
		app.Excludes("deadline", "no-deadline", "force"),
		app.Excludes("force", "no-deadline", "max-parallel", "budget", "surge", "lock"),
		app.Explained(app.Excludes("detach", "dry-run", "max-parallel", "budget", "system",
			"ignore-system", "post-drain", "surge", "lock"),
			"the scheduler's own drain has no such thing, so leave out one of them"),
		app.Explained(app.Positive("deadline"), "give --force to force at once, or leave it out never to"))
	return cmd
}

// options returns the drain's options, with the deadline counted from now.
func (f drainFlags) options() drain.Options {
	opts := f.budgets.apply(f.Options)
	opts.StopPinned = f.postDrain != "" // they could only start again after the command
	opts.MinHealthy = app.Literally(opts.MinHealthy)
	if f.force || f.deadline > 0 {
		opts.Deadline = time.Now().Add(f.deadline)
	}
	return opts
}

func (a commands) drain(ctx context.Context, choice hostChoice, f drainFlags) error {
	if err := f.budgets.openLock(a.Settings); err != nil {
		return err
	}
	hosts, err := a.confirmDrain(ctx, choice, f)
	if err != nil {
		return app.AdviseIfStopped(ctx, err, "No host was changed.")
	}
	if f.IgnoreSystem && len(f.System) == 0 && f.monitor { // a plan says so itself
		a.Out.Notef("warning: --ignore-system has no effect, since no job is named with --system")
	}
	switch {
	case f.dryRun:
		return a.previewDrain(ctx, hosts, f.options())
	case f.keepIneligible:
		return a.stopSLADrain(ctx, hosts)
	case f.disable:
		return a.cancelDrain(ctx, hosts)
	case f.monitor:
		return a.monitorDrain(ctx, hosts, f.options(), f.postDrain)
	case f.detach:
		return a.detachDrain(ctx, hosts, f.options())
	}
	opts, run := f.options(), drain.Run
	if f.deadline > 0 {
		at := opts.Deadline.Format("2006-01-02 15:04:05 MST")
		a.Out.Notef("Tasks that remain at %s, in %v, will be forced off.", at, f.deadline)
	}
	if opts.Deadline.IsZero() && !f.noDeadline && a.Timeout == 0 {
		run = runForAnHour
	}
	err = a.followDrain(ctx, run, hosts, opts, f.postDrain)
	if ctx.Err() == nil && !errors.Is(err, errAnHour) {
		return err
	}
	return app.Advise(err,
		"Marked hosts stay marked, and tasks already told to move still move. Nothing more is moved or forced, "+
			"except on hosts handed over to the scheduler's SLA drain.",
		"To carry on, run the same command again. To return the hosts to service and remove their spares:",
		a.suggestDrain("--disable", hosts))
}

var errAnHour = fault.WithKind(kiruna.KindTimeout, errors.New("not done after an hour, and nothing was forced"))

// runForAnHour is drain.Run, but gives up after an hour. That begins again after each --post-drain command, and never
// ends one.
func runForAnHour(ctx context.Context, c *kiruna.Client, hosts []string, opts drain.Options) (drain.Result, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(time.Hour, func() { cancel(errAnHour) })
	defer timer.Stop()
	if postDrain := opts.PostDrain; postDrain != nil { // they run one at a time
		opts.PostDrain = func(ctx context.Context, host string) error {
			timer.Stop()
			defer timer.Reset(time.Hour)
			return postDrain(ctx, host)
		}
	}
	result, err := drain.Run(ctx, c, hosts, opts)
	if err != nil && errors.Is(context.Cause(ctx), errAnHour) {
		err = fmt.Errorf("%w: %w", errAnHour, err)
	}
	return result, err
}

// confirmDrain connects and returns the hosts, once all that needs confirming has been confirmed.
func (a commands) confirmDrain(ctx context.Context, choice hostChoice, f drainFlags) ([]string, error) {
	if err := f.options().Validate(); err != nil {
		return nil, app.UsageError(err)
	}
	forces := f.force && !f.dryRun
	if err := a.MustBeAbleToConfirm("a forced drain"); forces && err != nil {
		return nil, err
	}
	choice.confirmPrefix = func(ctx context.Context, prefix, host string) error {
		if a.Yes || f.dryRun {
			a.Out.Notef("Taking %s to mean %s.", prefix, host)
			return nil
		}
		if err := a.MustBeAbleToConfirm(fmt.Sprintf("that %s means %s", prefix, host)); err != nil {
			return err
		}
		return a.Confirm(ctx, fmt.Sprintf("Does %s mean %s?", prefix, host))
	}
	hosts, err := a.connectToHosts(ctx, choice)
	if err != nil || !f.enable || f.dryRun {
		return hosts, err
	}
	noHostsLeft, err := a.warnOfDrain(ctx, hosts, f)
	switch {
	case err != nil:
		return nil, err
	case forces:
		return hosts, a.Confirm(ctx, fmt.Sprintf("Force every task off %s at once?", text.List(hosts, ", ")))
	case noHostsLeft && a.Out.Interactive(): // scripts that name every host go on working
		return hosts, a.Confirm(ctx, "Drain every host that is in service?")
	}
	return hosts, nil
}

// warnOfDrain prints the warnings of a dry run, and reports whether the drain would leave no host in service.
func (a commands) warnOfDrain(ctx context.Context, hosts []string, f drainFlags) (noHostsLeft bool, err error) {
	preview, err := drain.Plan(ctx, a.Client, hosts, f.options())
	if err != nil {
		return false, err
	}
	var others []string
	for _, warning := range preview.Warnings {
		if warning.Kind == drain.WarningOtherDrain {
			others = append(others, warning.Host)
		} else {
			a.Out.Notef("warning: %s", warning)
		}
	}
	if len(others) > 0 {
		a.Out.Notef("Also in maintenance: %s.", text.List(others, ", "))
	}
	return a.adviseIfNoHostsLeft(preview), nil
}

// adviseIfNoHostsLeft follows a preview's warnings, and reports whether the drain would leave no host in service.
func (a commands) adviseIfNoHostsLeft(p *drain.Preview) bool {
	none := slices.ContainsFunc(p.Warnings, func(w drain.Warning) bool { return w.Kind == drain.WarningNoHostsLeft })
	if none {
		a.Out.Notef("To take the hosts a few at a time, use 'kiruna host roll'.")
	}
	return none
}

func (a commands) suggestDrain(flag string, hosts []string) string {
	return a.Suggest(append([]string{"host", "drain", flag}, hosts...)...)
}

func (a commands) stopSLADrain(ctx context.Context, hosts []string) error {
	modes, err := drain.Cancel(ctx, a.Client, hosts, drain.CancelOptions{KeepMarked: true, OnEvent: a.printDrainEvent})
	if err != nil {
		return err
	}
	a.printModes("disabled", modes)
	a.Out.Notef("This stops only the scheduler's own drain, and removes no spare. " +
		"Stop a running 'kiruna host drain' with Ctrl-C.")
	return nil
}

func (a commands) cancelDrain(ctx context.Context, hosts []string) error {
	modes, err := drain.Cancel(ctx, a.Client, hosts, drain.CancelOptions{OnEvent: a.printDrainEvent})
	if err != nil && modes != nil {
		return app.Advise(err, "The hosts are back in service. To remove their spares, run the same command again.")
	}
	if err != nil {
		return err
	}
	a.printModes("disabled", modes)
	return nil
}

func (a commands) detachDrain(ctx context.Context, hosts []string, opts drain.Options) error {
	modes, err := drain.Detach(ctx, a.Client, hosts, opts)
	if err != nil {
		return err
	}
	a.printModes("started", modes)
	a.Out.Notef("The scheduler's SLA drain has taken over, so Kiruna's budget does not apply: it " +
		"protects only large production jobs and those with a coordinator. To follow it:")
	a.Out.Notef("%s", a.suggestDrain("--monitor", hosts))
	return nil
}

func (a commands) monitorDrain(ctx context.Context, hosts []string, opts drain.Options, postDrain string) error {
	return app.AdviseIfStopped(ctx, a.followDrain(ctx, drain.Monitor, hosts, opts, postDrain),
		"Only the wait has ended: the drain is as it was. To follow it again:", a.suggestDrain("--monitor", hosts))
}
