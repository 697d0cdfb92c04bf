// Package admin has the commands for those who run the scheduler: admin, quota and leader.
package admin

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
)

type commands struct{ *app.App }

// Command returns the admin commands.
func Command(shared *app.App) *cobra.Command {
	a := commands{shared}
	return app.Group("admin", "Snapshot, back up, restore and reconcile the scheduler",
		a.saveCommand("snapshot", "Compact the scheduler's log", "Snapshot written.", (*kiruna.Client).Snapshot),
		a.saveCommand("backup", "Write a backup on the leader", "Backup written.", (*kiruna.Client).PerformBackup),
		a.recoveryCommand(), a.reconcileCommand())
}

func (a commands) saveCommand(name, short, done string, save func(*kiruna.Client, context.Context) error) *cobra.Command {
	return a.Command(name, short, 0, 0, func(ctx context.Context, _ []string) error {
		if err := a.Connect(ctx); err != nil {
			return err
		}
		if err := save(a.Client, ctx); err != nil {
			return err
		}
		a.Out.Emit(app.DoneJSON{Action: name})
		a.Out.Printf("%s", done)
		return nil
	})
}

func (a commands) reconcileCommand() *cobra.Command {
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
	app.SetRules(cmd, app.Excludes("implicit", "batch-size"), app.Positive("batch-size"))
	return cmd
}

// LeaderCommand returns the leader command.
func LeaderCommand(shared *app.App) *cobra.Command {
	a := commands{shared}
	return a.Command("leader", "Print the address of the scheduler that leads", 0, 0, func(ctx context.Context, _ []string) error {
		if err := a.Connect(ctx); err != nil {
			return err
		}
		leader, err := a.Client.Leader(ctx)
		if err != nil {
			return err
		}
		a.Out.Emit(struct {
			Leader string `json:"leader"`
		}{leader})
		a.Out.Printf("%s", leader)
		return nil
	})
}
