// Package cli is the kiruna command: flags and printing around the SDK.
package cli

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
)

// app is one run of the command.
type app struct {
	out      *console.Console
	settings *connect.Settings
	timeout  time.Duration
	yes      bool

	client *kiruna.Client // nil until connect
	began  bool           // the command line was accepted
	defers []func()
}

// Main runs the command on the process's streams and environment, and returns its exit code.
func Main(args []string) int {
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	stopOnSignal(ctx, stop)

	a := &app{settings: connect.NewSettings()}
	a.out = console.New(os.Stdin, os.Stdout, os.Stderr, func(err error) { stop(outputError(err)) })
	defer a.close()
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(a.out)
	cmd, err := root.ExecuteContextC(ctx)
	a.out.EndProgress()

	if err == nil && a.out.Err() != nil {
		err = outputError(a.out.Err())
	} else if err != nil && !a.began {
		a.out.JSON = a.out.JSON || slices.Contains(args, "--json") // parsing may have stopped before it
		err = advise(usageError(err), a.briefUsage(cmd)...)
	}
	return a.report(err)
}

func (a *app) close() {
	for _, f := range slices.Backward(a.defers) {
		f()
	}
}

// stopOnSignal ends the context at the first signal. A second one kills the process.
func stopOnSignal(ctx context.Context, stop context.CancelCauseFunc) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // so that a closed pipe is an error to report
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		defer signal.Stop(signals)
		select {
		case <-signals:
			stop(errInterrupted)
		case <-ctx.Done():
		}
	}()
}

func (a *app) rootCommand() *cobra.Command {
	root := group("kiruna", "Deploy jobs and drain hosts on an Aurora cluster",
		a.statusCommand(), a.applyCommand(), a.jobCommand(), a.updateCommand(), a.hostCommand(), a.cronCommand(), a.quotaCommand(),
		a.leaderCommand(), a.adminCommand(), a.sandboxCommand(), a.completionCommand(), a.versionCommand())
	root.Long = root.Short + ".\n\nTo try it without a cluster, run 'kiruna sandbox'."
	root.SilenceErrors, root.SilenceUsage = true, true

	flags := root.PersistentFlags()
	flags.BoolVar(&a.out.JSON, "json", false, "print JSON, one value to a line")
	flags.DurationVar(&a.timeout, "timeout", 0, "give up after this long, with exit code 4")
	flags.BoolVarP(&a.yes, "yes", "y", false, "answer yes to any question")
	flags.AddFlagSet(a.settings.Flags)
	version := root.Flags().Bool("version", false, "print the version of this command")
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if *version && len(args) == 0 {
			a.printVersion()
			return nil
		}
		return unknownCommand(cmd, args)
	}
	a.setUpHelp(root)
	_ = root.RegisterFlagCompletionFunc("cluster", a.completeClusters) // fails only for an unknown flag
	return root
}

// action is the body of a command. Its context ends at --timeout, at a signal, or when standard output fails.
type action func(ctx context.Context, args []string) error

// command returns a command that takes from least to most arguments.
func (a *app) command(use, short string, least, most int, run action) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: argumentCount(least, most), ValidArgsFunction: cobra.NoFileCompletions}
	cmd.Flags().SortFlags = false
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkValues(cmd.Flags()); err != nil {
			return err
		}
		a.began = true
		ctx := cmd.Context()
		if a.timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, a.timeout, timeoutError(a.timeout))
			a.defers = append(a.defers, cancel)
		}
		a.out.Limit(ctx)
		return blameContext(ctx, run(ctx, args))
	}
	return cmd
}

// connect makes a.client.
func (a *app) connect(ctx context.Context) (err error) {
	a.client, err = a.newClient(ctx, a.settings)
	return err
}

// newClient returns a client that is closed when the command ends. It sends nothing, so any failure is the settings' fault.
func (a *app) newClient(ctx context.Context, settings *connect.Settings) (*kiruna.Client, error) {
	var release func()
	opts, err := input.Await(ctx, func() (opts []kiruna.Option, err error) {
		opts, release, err = settings.Options()
		return opts, err
	})
	if err != nil {
		return nil, inputError(ctx, err)
	}
	a.defers = append(a.defers, release)
	client, err := kiruna.NewClient(append(opts, connect.ReportOutages(a.out.Notef)...)...)
	if err != nil {
		return nil, usageError(err)
	}
	a.defers = append(a.defers, func() { client.Close() })
	return client, nil
}
