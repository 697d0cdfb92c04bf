package job

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

type historyJSON struct {
	Job string `json:"job"`
	history.History
}

func (a commands) historyCommand() *cobra.Command {
	cmd := a.KeyCommand("history", "Show who deployed what, the latest first", a.history)
	cmd.Long = `Show each update that the scheduler has on record: who started it, what it
changed, who decided at its gates, and how it ended. By default the scheduler
keeps a job's last 10 updates, for 30 days.`
	a.AddShowSecrets(cmd)
	return cmd
}

func (a commands) history(ctx context.Context, job aurora.JobKey) error {
	h, err := history.Read(ctx, a.Client, job)
	if err != nil {
		return err
	}
	for i, entry := range h.Entries {
		if i > 0 {
			a.Out.Printf("")
		}
		for i, change := range entry.Changes {
			if a.ShowSecrets {
				entry.Changes[i].Fields = taskconfig.Unmasked(change.Fields)
			}
		}
		a.printEntry(entry)
	}
	a.Out.Emit(historyJSON{kiruna.FormatJobKey(job), h})
	if h.Incomplete && !a.Out.JSON {
		a.Out.Notef("Nothing earlier is on record: the scheduler has pruned it, or the job was created without an update.")
	}
	return nil
}

func (a commands) printEntry(e history.Entry) {
	row := func(label, value string) {
		if value != "" {
			a.Out.Printf("  %-10s %s", label, value)
		}
	}
	a.Out.Colorf(console.Bold, "%s  %s %s", e.Started.Format(time.RFC3339), e.Kind, e.Key.ID)
	row("by", e.User)
	row("message", e.Message)
	row("undoes", e.Undoes.ID)
	for _, d := range e.Decisions {
		if d.Message != new(rollout.Answer).Approval(0) { // an approval with no name or reason tells nothing
			row("decided", app.WithMessage(d.Status.String()+" by "+d.User, d.Message))
		}
	}
	status := e.Status.String()
	if !e.Ended.IsZero() {
		status += " after " + e.Ended.Sub(e.Started).Round(time.Second).String()
	}
	row("status", app.WithMessage(status, e.Reason))
	row("add", task.FormatInstances(e.Added))
	row("remove", task.FormatInstances(e.Removed))
	for _, change := range e.Changes {
		row("changes", "to "+task.FormatInstances(change.Instances))
		release.PrintChanges(a.App, change.Fields)
	}
}
