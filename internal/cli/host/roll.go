package host

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/roll"
)

type rollFlags struct {
	all, resume, dryRun bool
	command             string
	budgets             budgetFlags
	roll.Options
}

func (a commands) rollCommand() *cobra.Command {
	var f rollFlags
	cmd := a.hostsCommand("roll HOST...", "Drain hosts in turn, and run a command such as a reboot on each", func(ctx context.Context, choice hostChoice) error {
		return a.roll(ctx, choice, f)
	})
	cmd.Long = `Take hosts one group at a time: drain each, run the command, return it to service,
and wait until it and its jobs are back. The first failed command stops the roll.
Run it again with the same --state to carry on.`
	cmd.Example = `  kiruna host roll --all --group-by rack --dry-run
  kiruna host roll --all --group-by rack --exec ./reboot.sh --state roll.json`
	flags := cmd.Flags()
	flags.BoolVar(&f.all, "all", false, "every host that the scheduler knows")
	flags.BoolVar(&f.resume, "resume", false, "the hosts of the --state file")
	flags.StringVar(&f.command, "exec", "", "the shell `command` for each drained host, with $KIRUNA_HOST; it should return once the host is up")
	flags.StringVar(&f.StateFile, "state", "", "keep in this `file` which hosts have had the command")
	flags.StringVar(&f.GroupBy, "group-by", "", "take together the hosts that share this `attribute`, such as rack")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only show the groups, and what would be down or cannot move")
	f.budgets.register(flags)
	flags.DurationVar(&f.Drain.MinHealthy, "min-healthy", defaultMinHealthy, minHealthyUsage)
	flags.StringArrayVar(&f.Drain.System, "system", nil, "move last the jobs that match this `pattern`; may be repeated")
	flags.DurationVar(&f.Deadline, "deadline", 0, "force off what remains after a group has drained for this long")
	flags.DurationVar(&f.ReturnTimeout, "return-timeout", 30*time.Minute, "stop if a group is not back this long after its commands; 0 for never")
	flags.BoolVar(&f.IncludeMarked, "include-marked", false, "also roll hosts that someone else has in maintenance")
	flags.StringSliceVar(&f.Succeeded, "succeeded", nil, "say that the command succeeded on these `hosts`, where its end was not seen")
	flags.StringSliceVar(&f.Failed, "failed", nil, "say that it failed on these `hosts`, so that it runs again")
	flags.StringSliceVar(&f.Skip, "skip", nil, "give up these `hosts`, and leave them as they are")
	app.SetRules(cmd,
		app.Explained(app.OneOf("exec", "dry-run"), "--exec is the command to run for each host"),
		app.Explained(app.OneOf("state", "dry-run"), "--state names the file that lets a rerun skip finished hosts"),
		app.Excludes("all", "resume", "hosts-file", "self"),
		app.Excludes("resume", "hosts-file", "self", "where"),
		app.Explained(app.Positive("deadline"), "leave it out never to force"))
	return cmd
}

func (a commands) roll(ctx context.Context, choice hostChoice, f rollFlags) error {
	if err := f.budgets.openLock(a.Settings); err != nil {
		return err
	}
	opts := f.Options
	opts.Drain = f.budgets.apply(opts.Drain)
	opts.Drain.MinHealthy = app.Literally(opts.Drain.MinHealthy)
	if err := opts.Validate(); err != nil {
		return app.UsageError(err)
	}
	if err := a.MustBeAbleToConfirm("a roll"); err != nil && !f.dryRun {
		return err
	}

	hosts, err := a.connectToRollHosts(ctx, choice, f)
	if err != nil {
		return explainRoll(err)
	}
	slow := time.AfterFunc(5*time.Second, func() { a.Out.Notef("Reading the jobs of %s, to show the plan.", app.Plural(len(hosts), "host")) })
	preview, err := roll.Plan(ctx, a.Client, hosts, opts)
	slow.Stop()
	if err != nil {
		return app.AdviseIfStopped(ctx, explainRoll(err), "No host was changed.")
	}
	toRoll := a.printRollPreview(preview, f)
	if f.dryRun {
		return nil
	}
	if toRoll > 0 {
		if err := a.Confirm(ctx, fmt.Sprintf("Drain %s and run the command on each?", app.Plural(toRoll, "host"))); err != nil {
			return err
		}
	}

	view := &rollPrinter{a.App, map[string]bool{}}
	opts.OnEvent, opts.Drain.OnEvent = view.show, a.printRollDrainEvent
	opts.Exec = func(ctx context.Context, host string) error {
		err := a.RunHook(ctx, f.command, "KIRUNA_HOST="+host)
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && !exit.Exited() { // killed, as when this machine shuts down
			return fmt.Errorf("%w: %w", err, kiruna.ErrOutcomeUnknown)
		}
		return err
	}
	state, err := roll.Run(ctx, a.Client, hosts, opts)
	a.Out.EndProgress()
	if len(state.Hosts) > 0 {
		a.printRollResult(state)
	}
	return a.adviseOnRoll(explainRoll(err), state)
}

// connectToRollHosts connects, and returns the hosts to roll.
func (a commands) connectToRollHosts(ctx context.Context, choice hostChoice, f rollFlags) ([]string, error) {
	switch {
	case (f.all || f.resume) && choice.named():
		return nil, app.Usagef("hosts cannot be named with --all or --resume")
	case f.resume && f.StateFile == "":
		return nil, app.Usagef("--resume needs --state")
	case f.resume:
		state, err := roll.ReadState(f.StateFile)
		if err != nil {
			return nil, err
		}
		return state.Names(), a.Connect(ctx)
	case choice.named() || len(choice.where) > 0:
		return a.connectToHosts(ctx, choice)
	case f.all:
		hosts, err := a.selectHosts(ctx, choice)
		return app.HostNames(hosts), err
	}
	return nil, app.Usagef("name hosts, or give --all, --where, --hosts-file or --resume")
}

// explainRoll gives an error of package roll its exit code, and says what to do about it.
func explainRoll(err error) error {
	if unknown, ok := errors.AsType[*roll.UnknownError](err); ok {
		// Only the text is kept, so that the Ctrl-C or timeout that cut the command off does not decide the exit code.
		return app.Advise(app.WithKind(kiruna.KindUnknown, errors.New(err.Error())),
			fmt.Sprintf("Find out what became of the command on %s: it may even be running still. Then run this again with "+
				"--succeeded HOST, or with --failed HOST to repeat the command.", text.List(unknown.Hosts, ", ")))
	}
	switch {
	case errors.Is(err, roll.ErrOtherHosts):
		return app.Advise(app.UsageError(err), "To carry on with the file's hosts, give --resume in place of the hosts. To begin a new roll, name another file.")
	case errors.Is(err, roll.ErrState):
		return app.UsageError(err)
	case errors.Is(err, roll.ErrCommandFailed):
		return app.Advise(app.WithKind(kiruna.KindFailed, err), "Run this again to repeat the command, or with --succeeded HOST if you have finished it by hand, or with --skip HOST.")
	case errors.Is(err, roll.ErrNotBack):
		return app.Advise(app.WithKind(kiruna.KindTimeout, err), "Run this again to go on waiting, or with --skip HOST. The command is not repeated.")
	case errors.Is(err, roll.ErrMarked):
		return app.Advise(app.WithKind(kiruna.KindFailed, err), "Run this again once they are in service, or with --include-marked, or with --skip HOST.")
	}
	return err
}

// adviseOnRoll says what a roll that has stopped leaves in maintenance.
func (a commands) adviseOnRoll(err error, state roll.State) error {
	if len(app.AdviceOf(err)) == 0 && len(state.Hosts) > 0 {
		err = app.Advise(err, "To carry on, run the same command again.")
	}
	if drained := state.Names(roll.HostRunning, roll.HostFailed, roll.HostSucceeded); len(drained) > 0 {
		err = app.Advise(err, "Left in maintenance: "+text.List(drained, ", ")+".")
	}
	if marked := state.Names(roll.HostDraining); len(marked) > 0 {
		err = app.Advise(err, "Hosts that were being drained stay marked, and keep any spares. If you give up the roll, undo that with:",
			a.suggestDrain("--disable", marked))
	}
	return err
}
