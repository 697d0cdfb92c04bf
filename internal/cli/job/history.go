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
	"github.com/kiruna-sdk/kiruna/internal/task"
)

type historyJSON struct {
	Job string `json:"job"`
	history.History
}

func (a commands) historyCommand() *cobra.Command {
	return a.KeyCommand("history", "Show who deployed what, the latest first", func(ctx context.Context, job aurora.JobKey) error {
		h, err := history.Read(ctx, a.Client, job)
		if err != nil {
			return err
		}
		a.Out.Emit(historyJSON{kiruna.FormatJobKey(job), h})
		for i, entry := range h.Entries {
			if i > 0 {
				a.Out.Printf("")
			}
			a.printEntry(entry)
		}
		if h.Incomplete && !a.Out.JSON {
			a.Out.Notef("Nothing earlier is on record: the scheduler has pruned it, or the job was created without an update.")
		}
		return nil
	})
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
	status := e.Status.String()
	if !e.Ended.IsZero() {
		status += " after " + e.Ended.Sub(e.Started).Round(time.Second).String()
	}
	row("status", app.WithMessage(status, e.Reason))
	row("add", task.FormatInstances(e.Added))
	row("remove", task.FormatInstances(e.Removed))
	for _, change := range e.Changes {
		row("changes", "to "+task.FormatInstances(change.Instances))
		for _, field := range change.Fields {
			a.Out.Colorf(release.ChangeColor(field.String()), "    %s", field)
		}
	}
}
