package cli

import (
	"context"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// doneJSON is the result of a command that makes one write.
type doneJSON struct {
	Action string `json:"action"`
	Update string `json:"update,omitempty"`
}

func (a *app) adminCommand() *cobra.Command {
	return group("admin", "Snapshot, back up, restore and reconcile the scheduler",
		a.saveCommand("snapshot", "Compact the scheduler's log", "Snapshot written.", (*kiruna.Client).Snapshot),
		a.saveCommand("backup", "Write a backup on the leader", "Backup written.", (*kiruna.Client).PerformBackup),
		a.recoveryCommand(), a.reconcileCommand())
}

func (a *app) saveCommand(name, short, done string, save func(*kiruna.Client, context.Context) error) *cobra.Command {
	return a.command(name, short, 0, 0, func(ctx context.Context, _ []string) error {
		if err := a.connect(ctx); err != nil {
			return err
		}
		if err := save(a.client, ctx); err != nil {
			return err
		}
		a.out.Emit(doneJSON{Action: name})
		a.out.Printf("%s", done)
		return nil
	})
}

func (a *app) reconcileCommand() *cobra.Command {
	var (
		implicit  bool
		batchSize int32
	)
	cmd := a.saveCommand("reconcile", "Have the scheduler check its tasks with Mesos", "Reconciliation started.",
		func(c *kiruna.Client, ctx context.Context) error {
			if implicit {
				return c.TriggerImplicitTaskReconciliation(ctx)
			}
			var settings aurora.ExplicitReconciliationSettings
			if batchSize > 0 {
				settings.BatchSize = &batchSize
			}
			return c.TriggerExplicitTaskReconciliation(ctx, settings)
		})
	cmd.Flags().BoolVar(&implicit, "implicit", false, "ask Mesos for all the tasks that it knows of")
	cmd.Flags().Int32Var(&batchSize, "batch-size", 0, "tasks to ask about at once")
	setRules(cmd, excludes("implicit", "batch-size"), positive("batch-size"))
	return cmd
}

func (a *app) leaderCommand() *cobra.Command {
	return a.command("leader", "Print the address of the scheduler that leads", 0, 0, func(ctx context.Context, _ []string) error {
		if err := a.connect(ctx); err != nil {
			return err
		}
		leader, err := a.client.Leader(ctx)
		if err != nil {
			return err
		}
		a.out.Emit(struct {
			Leader string `json:"leader"`
		}{leader})
		a.out.Printf("%s", leader)
		return nil
	})
}

func (a *app) versionCommand() *cobra.Command {
	return a.command("version", "Print the version of this command", 0, 0, func(context.Context, []string) error {
		a.printVersion()
		return nil
	})
}

func (a *app) printVersion() {
	version := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		version = info.Main.Version
	}
	a.out.Emit(struct {
		Version string `json:"version"`
		Go      string `json:"go"`
	}{version, runtime.Version()})
	a.out.Printf("kiruna %s, built with %s", version, runtime.Version())
}
