package host

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/hook"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/roll"
)

type rollFlags struct {
	all, resume, dryRun bool
	command, gate       string
	ignoreCrashes       []string
	budgets             budgetFlags
	roll.Options
}

const rollHelp = `Take hosts one group at a time: drain each, run the command, see the host go
down and come back, return it to service, and wait until its pinned jobs run.

The roll stops at a command that fails, at three crashes within ten minutes on
hosts that have had the command, and where the gate says no. On a terminal, the
first Ctrl-C during a command stops it once the hosts in hand are done. Run it
again with the same --state to carry on.

The command gets $KIRUNA_HOST. The gate gets $KIRUNA_GROUP and $KIRUNA_HOSTS.`

func (a commands) rollCommand() *cobra.Command {
	var f rollFlags
	cmd := a.hostsCommand("roll HOST...", "Drain hosts in turn, and run a command such as a reboot on each",
		func(ctx context.Context, choice hostChoice) error { return a.roll(ctx, choice, f) })
	cmd.Long = rollHelp
	cmd.Example = `  kiruna host roll --all --group-by rack --dry-run
  kiruna host roll --all --group-by rack --exec ./reboot.sh --state roll.json`
	flags := cmd.Flags()
	flags.BoolVar(&f.all, "all", false, "every host that the scheduler knows")
	flags.BoolVar(&f.resume, "resume", false, "the hosts of the --state file")
	flags.StringVar(&f.command, "exec", "", "the shell `command` for each drained host")
	flags.StringVar(&f.StateFile, "state", "", "keep in this `file` which hosts have had the command")
	flags.StringVar(&f.GroupBy, "group-by", "", "take together the hosts that share this `attribute`, such as rack")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only show the groups, and what would be down or cannot move")
	flags.DurationVar(&f.Settle, "settle", 2*time.Minute, "how long a host may take to go down after its command")
	flags.StringVar(&f.gate, "gate", "", "ask this shell `command` before each group, and stop there if it fails")
	flags.StringArrayVar(&f.ignoreCrashes, "ignore-crashes", nil,
		"go on though the jobs that match this `pattern` crash; may be repeated")
	f.budgets.register(flags)
	flags.DurationVar(&f.Drain.MinHealthy, "min-healthy", defaultMinHealthy, minHealthyUsage)
	flags.StringArrayVar(&f.Drain.System, "system", nil, "move last the jobs that match this `pattern`; may be repeated")
	flags.DurationVar(&f.Deadline, "deadline", 0, "force off what remains after a group has drained for this long")
	flags.DurationVar(&f.ReturnTimeout, "return-timeout", 30*time.Minute,
		"stop if a host, or then a job pinned to it, is not back in this time; 0 for never")
	flags.BoolVar(&f.IncludeMarked, "include-marked", false, "also roll hosts that someone else has in maintenance")
	flags.StringSliceVar(&f.Succeeded, "succeeded", nil, "say that the command succeeded, unseen, on these `hosts`")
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
	opts.Settle = app.Literally(opts.Settle)
	opts.IgnoreCrashes = app.Convert(f.ignoreCrashes, func(s string) drain.Pattern { return drain.Pattern(s) })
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
	slow := time.AfterFunc(5*time.Second, func() { a.Out.Notef("Reading the hosts' jobs, to show the plan.") })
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
		question := fmt.Sprintf("Drain %s and run the command on each?", app.Plural(toRoll, "host"))
		if err := a.Confirm(ctx, question); err != nil {
			return err
		}
	}

	printer := &rollPrinter{commands: a, warned: map[drain.Warning]bool{}}
	opts.OnEvent = printer.show
	opts.Drain.OnEvent = printer.showDrain
	hooks := &rollHooks{App: a.App, command: f.command, gate: f.gate}
	opts.Exec = hooks.runCommand
	opts.Gate = hooks.askGate
	if a.Out.Interactive() {
		a.OnInterrupt(hooks.interrupt)
	}
	state, err := roll.Run(ctx, a.Client, hosts, opts)
	a.Out.EndProgress()
	if len(state.Hosts) > 0 {
		a.printRollResult(state)
	}
	return a.adviseOnRoll(explainRoll(err), state)
}

var errNoAnswer = errors.New("--gate gave no answer")

// rollHooks runs --exec and --gate. A Ctrl-C that comes once a group's first command has begun closes the gate.
type rollHooks struct {
	*app.App
	command, gate      string
	begun, interrupted atomic.Bool
}

func (h *rollHooks) runCommand(ctx context.Context, host string) error {
	h.begun.Store(true)
	return h.RunHook(ctx, h.command, "KIRUNA_HOST="+host)
}

func (h *rollHooks) interrupt() (handled bool) {
	if !h.begun.Load() || h.interrupted.Swap(true) {
		return false
	}
	h.Out.Notef("Stopping once the hosts in hand are done. Press Ctrl-C again to stop at once.")
	return true
}

func (h *rollHooks) askGate(ctx context.Context, next roll.Group) error {
	h.begun.Store(false)
	if h.interrupted.Load() {
		return errors.New("you pressed Ctrl-C")
	}
	if h.gate == "" {
		return nil
	}
	h.Out.Notef("Running the gate for %s.", next.Name)
	switch err := h.RunHook(ctx, h.gate, "KIRUNA_GROUP="+next.Name, "KIRUNA_HOSTS="+strings.Join(next.Hosts, " ")); {
	case err == nil:
		return nil
	case hook.SaidNo(err):
		return fmt.Errorf("--gate: %w", err)
	default:
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	}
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

func explainRoll(err error) error {
	// In these two cases only the text is kept, so that nothing else in the error decides the exit code or the advice.
	if unknown, ok := errors.AsType[*roll.UnknownError](err); ok {
		return app.Advise(fault.WithKind(kiruna.KindUnknown, errors.New(err.Error())),
			fmt.Sprintf("Find out what became of the command on %s: it may even be running still. Then run this again with "+
				"--succeeded HOST, or with --failed HOST to repeat the command.", text.List(unknown.Hosts, ", ")))
	}
	if errors.Is(err, errNoAnswer) {
		kind := kiruna.KindError
		if errors.Is(err, hook.ErrKilled) {
			kind = kiruna.KindUnknown
		}
		return fault.WithKind(kind, errors.New(err.Error()))
	}
	return err
}

// adviseOnRoll says what a roll that has stopped leaves in maintenance.
func (a commands) adviseOnRoll(err error, state roll.State) error {
	if len(a.AdviceFor(err)) == 0 && len(state.Hosts) > 0 {
		err = app.Advise(err, "To carry on, run the same command again.")
	}
	if drained := state.Names(roll.HostRunning, roll.HostFailed, roll.HostSucceeded); len(drained) > 0 {
		err = app.Advise(err, "Left in maintenance: "+text.List(drained, ", ")+".")
	}
	if marked := state.Names(roll.HostDraining); len(marked) > 0 {
		err = app.Advise(err,
			"Hosts that were being drained stay marked, and keep any spares. If you give up the roll, undo that with:",
			a.suggestDrain("--disable", marked))
	}
	return err
}
