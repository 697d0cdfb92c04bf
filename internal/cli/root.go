// Package cli is the kiruna command: flags and printing around the SDK. Each of its nouns has a package below.
package cli

//go:generate go test -run TestReferenceIsUpToDate -update

import (
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna/internal/cli/admin"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/apply"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/cli/host"
	"github.com/kiruna-sdk/kiruna/internal/cli/job"
	"github.com/kiruna-sdk/kiruna/internal/cli/sandbox"
	"github.com/kiruna-sdk/kiruna/internal/cli/status"
	"github.com/kiruna-sdk/kiruna/internal/cli/update"
)

// Main runs the command on the process's streams and environment, and returns its exit code.
func Main(args []string) int {
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)

	a := &app.App{Settings: connect.NewSettings()}
	a.StopOnSignal(ctx, stop)
	a.Out = console.New(os.Stdin, os.Stdout, os.Stderr, func(err error) { stop(app.OutputError(err)) })
	defer a.Close()
	root := rootCommand(a)
	root.SetArgs(args)
	root.SetOut(a.Out)
	cmd, err := root.ExecuteContextC(ctx)
	a.Out.EndProgress()

	if err == nil && a.Out.Err() != nil {
		err = app.OutputError(a.Out.Err())
	} else if err != nil && !a.Began {
		a.Out.JSON = a.Out.JSON || slices.Contains(args, "--json") // parsing may have stopped before it
		err = app.Advise(app.UsageError(err), briefUsage(a, cmd)...)
	}
	return a.Report(err)
}

func rootCommand(a *app.App) *cobra.Command {
	root := app.Group("kiruna", "Deploy jobs and drain hosts on an Aurora cluster",
		status.Command(a), apply.Command(a), job.Command(a), update.Command(a), host.Command(a), job.CronCommand(a), admin.QuotaCommand(a),
		admin.LeaderCommand(a), admin.Command(a), sandbox.Command(a), completionCommand(a), versionCommand(a))
	root.Long = root.Short + ".\n\nTo try it without a cluster, run 'kiruna sandbox'."
	root.SilenceErrors, root.SilenceUsage = true, true

	flags := root.PersistentFlags()
	flags.BoolVar(&a.Out.JSON, "json", false, "print JSON, one value to a line")
	flags.DurationVar(&a.Timeout, "timeout", 0, "give up after this long, with exit code 4")
	flags.BoolVarP(&a.Yes, "yes", "y", false, "answer yes to any question")
	flags.AddFlagSet(a.Settings.Flags)
	version := root.Flags().Bool("version", false, "print the version of this command")
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if *version && len(args) == 0 {
			printVersion(a)
			return nil
		}
		return app.UnknownCommand(cmd, args)
	}
	setUpHelp(a, root)
	_ = root.RegisterFlagCompletionFunc("cluster", a.CompleteClusters) // fails only for an unknown flag
	return root
}
