// Package host has the commands that drain, roll and show hosts.
package host

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

type commands struct{ *app.App }

// Command returns the host commands.
func Command(shared *app.App) *cobra.Command {
	a := commands{shared}
	status := a.hostStatusCommand()
	status.Aliases = []string{"list"}
	cmd := app.Group("host", "Drain hosts for maintenance",
		a.drainCommand(), a.rollCommand(), a.cordonCommand(), status, a.hostWaitCommand())
	cmd.SuggestFor = []string{"node"}
	return cmd
}

func (a commands) cordonCommand() *cobra.Command {
	const short = "Mark hosts for maintenance, and move nothing"
	cmd := a.hostsCommand("cordon HOST...", short, func(ctx context.Context, choice hostChoice) error {
		hosts, err := a.connectToHosts(ctx, choice)
		if err != nil {
			return err
		}
		modes, err := drain.Cordon(ctx, a.Client, hosts)
		if err == nil {
			a.printModes("cordoned", modes)
		}
		return err
	})
	cmd.Long = `Mark hosts SCHEDULED, so that the scheduler uses them only when no other host has
an offer. Their tasks stay. 'kiruna host drain --disable' undoes it.`
	return cmd
}

func (a commands) hostWaitCommand() *cobra.Command {
	var (
		mode       string
		minHealthy time.Duration
	)
	const short = "Wait until hosts are drained, or in a given mode"
	cmd := a.hostsCommand("wait HOST...", short, func(ctx context.Context, choice hostChoice) error {
		wanted, err := aurora.MaintenanceModeFromString(strings.ToUpper(mode))
		if mode != "" && err != nil {
			return app.Usagef("--mode must be NONE, SCHEDULED, DRAINING or DRAINED, not %q", mode)
		}
		hosts, err := a.connectToHosts(ctx, choice)
		if err != nil {
			return err
		}
		if mode == "" {
			return a.awaitDrain(ctx, hosts, minHealthy)
		}
		modes, err := a.awaitModes(ctx, hosts, wanted)
		if err == nil {
			a.printModes("reached", modes)
		}
		return err
	})
	cmd.Long = `Wait for a drain of the hosts to begin, and follow it until they are drained and
their tasks are healthy elsewhere. A cancelled drain is exit code 3.`
	cmd.Flags().StringVar(&mode, "mode", "", "wait only for this maintenance `mode`, such as NONE")
	cmd.Flags().DurationVar(&minHealthy, "min-healthy", defaultMinHealthy, minHealthyUsage)
	names := []string{"NONE", "SCHEDULED", "DRAINING", "DRAINED"}
	modes := cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("mode", modes) // fails only for an unknown flag
	app.SetRules(cmd, app.Excludes("mode", "min-healthy"))
	return cmd
}

func (a commands) awaitDrain(ctx context.Context, hosts []string, minHealthy time.Duration) error {
	_, err := a.awaitModes(ctx, hosts,
		aurora.MaintenanceMode_SCHEDULED, aurora.MaintenanceMode_DRAINING, aurora.MaintenanceMode_DRAINED)
	if err != nil {
		return err
	}
	return a.monitorDrain(ctx, hosts, drain.Options{MinHealthy: app.Literally(minHealthy)}, "")
}

// awaitModes says which hosts it has to wait for, if any, and waits.
func (a commands) awaitModes(
	ctx context.Context, hosts []string, want ...aurora.MaintenanceMode,
) (map[string]aurora.MaintenanceMode, error) {
	modes, err := a.Client.MaintenanceStatus(ctx, hosts...)
	if err != nil {
		return nil, err
	}
	var others []string
	for _, host := range hosts {
		if !slices.Contains(want, modes[host]) {
			others = append(others, fmt.Sprintf("%s is %s", host, modes[host]))
		}
	}
	if len(others) == 0 {
		return modes, nil
	}
	a.Out.Notef("Waiting for a change of mode: %s.", text.List(others, ", "))
	modes, err = a.Client.MonitorHostMaintenance(ctx, hosts, want)
	return modes, app.AdviseIfStopped(ctx, err, "Only the wait has ended: the hosts are as they were.")
}

type modesEvent struct {
	Type   string                            `json:"type"`
	Result string                            `json:"result"`
	Modes  map[string]aurora.MaintenanceMode `json:"modes"`
}

// printModes ends a command that sets or waits for modes.
func (a commands) printModes(result string, modes map[string]aurora.MaintenanceMode) {
	a.Out.Emit(modesEvent{"done", result, modes})
	var rows [][]string
	for _, host := range slices.Sorted(maps.Keys(modes)) {
		rows = append(rows, []string{host, modes[host].String()})
	}
	a.Out.Table([]string{"HOST", "MODE"}, rows)
}
