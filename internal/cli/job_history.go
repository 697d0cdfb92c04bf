package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

type historyJSON struct {
	Job string `json:"job"`
	history.History
}

func (a *app) historyCommand() *cobra.Command {
	return a.keyCommand("history", "Show who deployed what, the latest first", func(ctx context.Context, job aurora.JobKey) error {
		h, err := history.Read(ctx, a.client, job)
		if err != nil {
			return err
		}
		a.out.Emit(historyJSON{kiruna.FormatJobKey(job), h})
		for i, entry := range h.Entries {
			if i > 0 {
				a.out.Printf("")
			}
			a.printEntry(entry)
		}
		if h.Incomplete && !a.out.JSON {
			a.out.Notef("Nothing earlier is on record: the scheduler has pruned it, or the job was created without an update.")
		}
		return nil
	})
}

func (a *app) printEntry(e history.Entry) {
	row := func(label, value string) {
		if value != "" {
			a.out.Printf("  %-10s %s", label, value)
		}
	}
	a.out.Colorf(console.Bold, "%s  %s %s", e.Started.Format(time.RFC3339), e.Kind, e.Key.ID)
	row("by", e.User)
	row("message", e.Message)
	row("undoes", e.Undoes.ID)
	status := e.Status.String()
	if !e.Ended.IsZero() {
		status += " after " + e.Ended.Sub(e.Started).Round(time.Second).String()
	}
	row("status", withMessage(status, e.Reason))
	row("add", task.FormatInstances(e.Added))
	row("remove", task.FormatInstances(e.Removed))
	for _, change := range e.Changes {
		row("changes", "to "+task.FormatInstances(change.Instances))
		for _, field := range change.Fields {
			a.out.Colorf(changeColor(field.String()), "    %s", field)
		}
	}
}
