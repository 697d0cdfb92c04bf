// Package app has what the commands share: the connection, the output, flags, errors and exit codes.
package app

import (
	"context"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/cli/hook"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
	"github.com/kiruna-sdk/kiruna/internal/joborder"
)

// App is one run of the command.
type App struct {
	Out      *console.Console
	Settings *connect.Settings
	Timeout  time.Duration
	Yes      bool
	// ShowSecrets is the flag of the commands that show changes.
	ShowSecrets bool

	Client *kiruna.Client // nil until Connect
	// Cluster is that of Client, if the command covers several, and otherwise empty.
	Cluster string
	Began   bool // the command line was accepted
	Defers  []func()

	onInterrupt atomic.Pointer[func() bool]
}

// Close releases what the command has opened, last first.
func (a *App) Close() {
	for _, f := range slices.Backward(a.Defers) {
		f()
	}
}

// action is the body of a command. Its context ends at --timeout, at a signal, or when standard output fails.
type action func(ctx context.Context, args []string) error

// Command returns a command that takes from least to most arguments.
func (a *App) Command(use, short string, least, most int, run action) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: argumentCount(least, most), ValidArgsFunction: cobra.NoFileCompletions}
	cmd.Flags().SortFlags = false
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkValues(cmd.Flags()); err != nil {
			return err
		}
		a.Began = true
		ctx := cmd.Context()
		if a.Timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, a.Timeout, timeoutError(a.Timeout))
			a.Defers = append(a.Defers, cancel)
		}
		a.Out.Limit(ctx)
		return BlameContext(ctx, run(ctx, args))
	}
	return cmd
}

// Connect makes a.Client.
func (a *App) Connect(ctx context.Context) (err error) {
	a.Client, err = a.newClient(ctx, a.Settings)
	return err
}

// ConnectTo returns the command as it reaches one of several clusters.
func (a *App) ConnectTo(ctx context.Context, cluster string) (*App, error) {
	settings, err := a.Settings.ForCluster(cluster)
	if err != nil {
		return nil, UsageError(err)
	}
	in := &App{Out: a.Out, Settings: settings, Yes: a.Yes, ShowSecrets: a.ShowSecrets, Cluster: cluster}
	in.Client, err = a.newClient(ctx, settings)
	return in, err
}

// Qualify puts the cluster, if the command covers several, before a job's key or a line that starts with one.
func (a *App) Qualify(job string) string { return joborder.InCluster(a.Cluster, job) }

// AddShowSecrets gives a command that flag.
func (a *App) AddShowSecrets(cmd *cobra.Command) {
	const usage = "show passwords and tokens in changes, which are otherwise masked"
	cmd.Flags().BoolVar(&a.ShowSecrets, "show-secrets", false, usage)
}

// newClient returns a client that is closed when the command ends. It sends nothing, so any failure is the settings' fault.
func (a *App) newClient(ctx context.Context, settings *connect.Settings) (*kiruna.Client, error) {
	var release func()
	opts, err := input.Await(ctx, func() (opts []kiruna.Option, err error) {
		opts, release, err = settings.Options()
		return opts, err
	})
	if err != nil {
		return nil, InputError(ctx, err)
	}
	a.Defers = append(a.Defers, release)
	client, err := kiruna.NewClient(append(opts, connect.ReportOutages(a.Out.Notef)...)...)
	if err != nil {
		return nil, UsageError(err)
	}
	a.Defers = append(a.Defers, func() { client.Close() })
	return client, nil
}

// RunHook runs a user's command, with its output on standard error.
func (a *App) RunHook(ctx context.Context, command string, env ...string) error {
	env = append(a.Settings.Environ(), env...)
	return a.Out.Yield(func(stderr *os.File) error { return hook.Run(ctx, command, env, stderr) })
}
