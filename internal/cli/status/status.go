// Package status is the command that shows what needs attention.
package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/status"
)

type commands struct{ *app.App }

type reportJSON struct {
	Healthy    bool          `json:"healthy"`
	Time       time.Time     `json:"time,omitzero"`
	Jobs       int           `json:"jobs"`
	Tasks      int           `json:"tasks"`
	NotRunning int           `json:"not_running"`
	Updates    int           `json:"updates"`
	Findings   []findingJSON `json:"findings"`
}

type findingJSON struct {
	Kind       status.Kind      `json:"kind"`
	Job        string           `json:"job,omitempty"`
	Instances  []int32          `json:"instances,omitempty"`
	Hosts      []string         `json:"hosts,omitempty"`
	Status     string           `json:"status"`
	Since      time.Time        `json:"since,omitzero"`
	Message    string           `json:"message,omitempty"`
	Crashes    int              `json:"crashes,omitempty"`
	TaskID     string           `json:"task_id,omitempty"`
	Update     kiruna.UpdateKey `json:"update,omitzero"`
	User       string           `json:"user,omitempty"`
	AutoPaused bool             `json:"auto_paused,omitempty"`
	Next       string           `json:"next"`
}

// Command returns the status command.
func Command(shared *app.App) *cobra.Command {
	a := commands{shared}
	var opts status.Options
	cmd := a.Command("status [ROLE[/ENV]]", "Show what needs attention, worst first", 0, 1, func(ctx context.Context, args []string) (err error) {
		if opts.Scope, err = a.ConnectToScope(ctx, args); err != nil {
			return err
		}
		report, err := status.Read(ctx, a.Client, opts)
		if err == nil || len(report.Findings) > 0 {
			a.printReport(ctx, report)
			return app.Advise(err, "The list above is not complete.")
		}
		return err
	})
	cmd.Long = `Show what needs attention, worst first, each with the command to run next:
instances that keep crashing, wait or are stuck; updates that are held or have
lately failed; and, unless a role is given, hosts in maintenance. It exits 0
whatever it finds. A script can test "healthy" in its JSON.`
	cmd.Flags().DurationVar(&opts.MinHealthy, "min-healthy", status.DefaultMinHealthy, "how long a task must run to end a row of crashes")
	cmd.ValidArgsFunction = a.CompleteRoles
	app.SetRules(cmd, app.Positive("min-healthy"))
	return cmd
}

func (a commands) printReport(ctx context.Context, r status.Report) {
	var crashes []*aurora.ScheduledTask
	for _, f := range r.Findings {
		if f.LastCrash != nil {
			crashes = append(crashes, f.LastCrash)
		}
	}
	logs := a.SuggestLogs(ctx, crashes, "")

	findings := []findingJSON{}
	for _, f := range r.Findings {
		j := findingJSON{
			Kind: f.Kind, Instances: f.Instances, Hosts: f.Hosts, Status: f.Status, Since: f.Since, Message: f.Message,
			Crashes: f.Crashes, Update: f.Update, User: f.User, AutoPaused: f.AutoPaused,
		}
		if f.Kind != status.Maintenance {
			j.Job = kiruna.FormatJobKey(f.Job)
		}
		if f.LastCrash != nil {
			j.TaskID = f.LastCrash.AssignedTask.TaskId
		}
		j.Next = logs[j.TaskID]
		if j.Next == "" {
			j.Next = a.suggestFor(f)
		}
		findings = append(findings, j)

		color := console.Yellow
		if len(f.Instances) > 0 {
			color = console.Red
		}
		a.Out.Colorf(color, "%s", f)
		a.printCommand(j.Next)
	}
	a.Out.Emit(reportJSON{r.Healthy, r.Time, r.Jobs, r.Tasks, r.NotRunning, r.Updates, findings})
	if r.Healthy {
		a.Out.Colorf(console.Green, "Nothing needs attention: %s.", describeTotals(r))
	}
}

func describeTotals(r status.Report) string {
	totals := app.Plural(r.Jobs, "job") + ", " + app.Plural(r.Tasks, "active task")
	if r.NotRunning > 0 {
		totals += fmt.Sprintf(" (%d starting or stopping)", r.NotRunning)
	}
	if r.Updates > 0 {
		totals += ", " + app.Plural(r.Updates, "update") + " under way"
	}
	return totals
}

// maxSuggestedHosts keeps a command short enough to read. Without names, host status shows every host.
const maxSuggestedHosts = 10

// suggestFor returns a command that tells more about a finding. It only reads, so that pasting it does no harm.
func (a commands) suggestFor(f status.Finding) string {
	switch {
	case f.Update.ID != "":
		return a.SuggestWith([]string{"update", "status"}, f.Update.String())
	case f.Kind != status.Maintenance:
		return a.SuggestWith([]string{"job", "status"}, kiruna.FormatJobKey(f.Job))
	case len(f.Hosts) > maxSuggestedHosts || slices.ContainsFunc(f.Hosts, func(host string) bool { return !task.IsIdentifier(host) }):
		return a.SuggestWith([]string{"host", "status"})
	}
	return a.SuggestWith([]string{"host", "status"}, f.Hosts...)
}

// printCommand prints a command to copy, which is never broken to fit a terminal.
func (a commands) printCommand(command string) {
	if !a.Out.JSON {
		fmt.Fprintf(a.Out, "  %s\n", text.Escape(command))
	}
}
