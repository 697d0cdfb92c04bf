package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/recovery"
)

func (a commands) recoveryCommand() *cobra.Command {
	return app.Group("recovery", "Restore the scheduler from a backup",
		a.Command("list", "List the leader's backups, oldest first", 0, 0, a.listBackups),
		a.Command("stage BACKUP", "Load a backup beside the live state", 1, 1, a.stageBackup),
		a.stagedTasksCommand(), a.commitCommand(),
		a.saveCommand("unload", "Discard the staged backup", "No backup is staged now.", (*kiruna.Client).UnloadRecovery))
}

type backupJSON struct {
	Backup string `json:"backup"`
}

func (a commands) listBackups(ctx context.Context, _ []string) error {
	if err := a.Connect(ctx); err != nil {
		return err
	}
	names, err := a.Client.ListBackups(ctx)
	if err != nil {
		return err
	}
	list, rows := []backupJSON{}, [][]string{}
	for _, name := range names {
		list, rows = append(list, backupJSON{name}), append(rows, []string{name})
	}
	a.PrintList(list, "The leader has no backups.", []string{"BACKUP"}, rows)
	return nil
}

func (a commands) stageBackup(ctx context.Context, args []string) error {
	if strings.TrimSpace(args[0]) == "" {
		return app.Usagef("the backup's name is empty")
	}
	if err := a.Connect(ctx); err != nil {
		return err
	}
	switch err := a.Client.StageRecovery(ctx, args[0]); {
	case errors.Is(err, kiruna.ErrNotFound):
		return app.Advise(err, "Each scheduler has its own backups. To list the leader's:",
			a.Suggest("admin", "recovery", "list"))
	case errors.As(err, new(*kiruna.ResponseError)):
		return app.Advise(err, "If another backup is staged, someone may be restoring it. To discard it:",
			a.Suggest("admin", "recovery", "unload"))
	case err != nil:
		return err
	}
	a.Out.Emit(struct {
		app.DoneJSON
		backupJSON
	}{app.DoneJSON{Action: "stage"}, backupJSON{args[0]}})
	a.Out.Printf("Staged %s. The live state has not changed.", args[0])
	a.Out.Notef("To see what restoring it would lose:")
	a.Out.Notef("%s", a.Suggest("admin", "recovery", "commit", "--dry-run"))
	return nil
}

// adviseOnStaged is for the calls that need a staged backup.
func (a commands) adviseOnStaged(err error) error {
	if !errors.Is(err, kiruna.ErrNotFound) {
		return err
	}
	return app.Advise(err, "Stage one first. A change of leader unloads it. To list them:",
		a.Suggest("admin", "recovery", "list"))
}

func (a commands) stagedTasksCommand() *cobra.Command {
	var all bool
	cmd := a.Command("tasks [ROLE[/ENV[/NAME]]]", "List the staged backup's tasks", 0, 1, func(ctx context.Context, args []string) error {
		scope, err := a.ConnectToScope(ctx, args)
		if err != nil {
			return err
		}
		query := aurora.TaskQuery{Role: rpc.NilIfZero(scope.Role)}
		if !all {
			query.Statuses = aurora.ACTIVE_STATES
		}
		tasks, err := a.Client.QueryRecovery(ctx, query)
		if err != nil {
			return a.adviseOnStaged(err)
		}
		list := app.DescribeTasks(slices.DeleteFunc(tasks, func(t *aurora.ScheduledTask) bool { return !task.InScope(task.JobOf(t), scope) }))
		var rows [][]string
		for _, t := range list {
			rows = append(rows, []string{t.Job, fmt.Sprint(t.Instance), t.Status.String(), t.Host, t.TaskID})
		}
		a.PrintList(list, "The staged backup has no such tasks.", []string{"JOB", "INSTANCE", "STATUS", "HOST", "TASK"}, rows)
		return nil
	})
	cmd.Flags().BoolVar(&all, "all", false, "include tasks that had ended")
	return cmd
}

func (a commands) commitCommand() *cobra.Command {
	var dryRun bool
	cmd := a.Command("commit", "Replace all state with the staged backup, and stop the scheduler", 0, 0,
		func(ctx context.Context, _ []string) error { return a.commit(ctx, dryRun) })
	cmd.Long = `Show what would be lost, ask, and replace all of the scheduler's state with the
staged backup. The scheduler then stops. Once a leader is back, within two
minutes, have it reconcile with Mesos, which ends the tasks that the backup lacks.`
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only show what would be lost")
	return cmd
}

func (a commands) commit(ctx context.Context, dryRun bool) error {
	if err := a.MustBeAbleToConfirm("a commit"); err != nil && !dryRun {
		return err
	}
	if err := a.Connect(ctx); err != nil {
		return err
	}
	comparison, err := recovery.Compare(ctx, a.Client)
	if err != nil {
		return a.adviseOnStaged(err)
	}
	a.printComparison(comparison)
	if dryRun {
		return nil
	}
	if err := a.Out.Err(); err != nil { // what would be lost has not been shown
		return app.OutputError(err)
	}
	changed := app.Plural(len(comparison.Jobs), "job")
	if err := a.Confirm(ctx, "Replace the cluster's state, changing "+changed+", and stop the scheduler?"); err != nil {
		return err
	}
	if err := a.Client.CommitRecovery(ctx); err != nil {
		return a.adviseOnStaged(err)
	}
	a.Out.Colorf(console.Green, "Committed. The scheduler stops now, and has the backup's state when it starts again.")
	a.Out.Emit(commitJSON{Type: "done", Action: "commit", Reconciled: a.reconcile(ctx)})
	return nil
}

type commitJSON struct {
	Type       string `json:"type"`
	Action     string `json:"action"`
	Reconciled bool   `json:"reconciled"`
}

// restartTimeout is how long a commit waits for a leader. Someone may have to start the scheduler by hand.
const restartTimeout = 2 * time.Minute

// reconcile reports whether it has started a reconciliation. A failure is no error, which would invite a second commit.
func (a commands) reconcile(ctx context.Context) bool {
	a.Out.Notef("Waiting for a leader, to have it reconcile with Mesos.")
	ctx, cancel := context.WithTimeout(ctx, restartTimeout)
	defer cancel()
	if err := recovery.Reconcile(ctx, a.Client); err != nil {
		a.Out.Notef("warning: no reconciliation was started: %v", err)
		a.Out.Notef("Old tasks run beside the restored ones until one is. Once a leader is back, run:")
		a.Out.Notef("%s", a.Suggest("admin", "reconcile", "--implicit"))
		return false
	}
	a.Out.Printf("Reconciliation started.")
	return true
}

type comparisonJSON struct {
	Type      string          `json:"type"`
	Jobs      []jobChangeJSON `json:"jobs"`
	Unchanged int             `json:"unchanged"`
	Updates   []string        `json:"active_updates"`
}

type jobChangeJSON struct {
	Job       string  `json:"job"`
	Removed   []int32 `json:"removed,omitempty"`
	Reverted  []int32 `json:"reverted,omitempty"`
	Restarted []int32 `json:"restarted,omitempty"`
	Restored  []int32 `json:"restored,omitempty"`
}

func (a commands) printComparison(c recovery.Comparison) {
	out := comparisonJSON{"comparison", []jobChangeJSON{}, c.Unchanged, []string{}}
	for _, change := range c.Jobs {
		name := kiruna.FormatJobKey(change.Job)
		out.Jobs = append(out.Jobs, jobChangeJSON{name, change.Removed, change.Reverted, change.Restarted, change.Restored})
		line := func(color console.Color, ids []int32, what string) {
			if len(ids) > 0 {
				a.Out.Colorf(color, "  %s: %s", task.NameInstances(ids), what)
			}
		}
		a.Out.Colorf(console.Bold, "%s", name)
		line(console.Red, change.Removed, "killed (not in the backup)")
		line(console.Red, change.Reverted, "back to the backup's configuration")
		line(console.Yellow, change.Restarted, "restarted (the backup has another task)")
		line(console.Yellow, change.Restored, "started again (only in the backup)")
	}
	for _, update := range c.Updates {
		out.Updates = append(out.Updates, update.String())
		a.Out.Colorf(console.Red, "Active update %s would be forgotten, or set back.", update)
	}
	a.Out.Emit(out)
	a.Out.Printf("%s would stay the same.", app.Plural(c.Unchanged, "instance"))
	a.Out.Printf("Cron schedules, quotas, maintenance modes and updates would go back to the backup's too. The scheduler does not show those.")
}
