package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/observer"
	"github.com/kiruna-sdk/kiruna/status"
)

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

func (a *app) statusCommand() *cobra.Command {
	var opts status.Options
	cmd := a.command("status [ROLE[/ENV]]", "Show what needs attention, worst first", 0, 1, func(ctx context.Context, args []string) (err error) {
		if opts.Scope, err = a.connectToScope(ctx, args); err != nil {
			return err
		}
		report, err := status.Read(ctx, a.client, opts)
		if err == nil || len(report.Findings) > 0 {
			a.printReport(ctx, report)
			return advise(err, "The list above is not complete.")
		}
		return err
	})
	cmd.Long = `Show what needs attention, worst first, each with the command to run next:
instances that keep crashing, wait or are stuck; updates that are held or have
lately failed; and, unless a role is given, hosts in maintenance. It exits 0
whatever it finds. A script can test "healthy" in its JSON.`
	cmd.Flags().DurationVar(&opts.MinHealthy, "min-healthy", status.DefaultMinHealthy, "how long a task must run to end a row of crashes")
	cmd.ValidArgsFunction = a.completeRoles
	setRules(cmd, positive("min-healthy"))
	return cmd
}

func (a *app) printReport(ctx context.Context, r status.Report) {
	var crashes []*aurora.ScheduledTask
	for _, f := range r.Findings {
		if f.LastCrash != nil {
			crashes = append(crashes, f.LastCrash)
		}
	}
	logs := a.suggestLogs(ctx, crashes, "")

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
		if j.Next = logs[j.TaskID]; j.Next == "" {
			j.Next = a.suggestFor(f)
		}
		findings = append(findings, j)

		color := console.Yellow
		if len(f.Instances) > 0 {
			color = console.Red
		}
		a.out.Colorf(color, "%s", f)
		a.printCommand(j.Next)
	}
	a.out.Emit(reportJSON{r.Healthy, r.Time, r.Jobs, r.Tasks, r.NotRunning, r.Updates, findings})
	if r.Healthy {
		a.out.Colorf(console.Green, "Nothing needs attention: %s.", describeTotals(r))
	}
}

func describeTotals(r status.Report) string {
	totals := plural(r.Jobs, "job") + ", " + plural(r.Tasks, "active task")
	if r.NotRunning > 0 {
		totals += fmt.Sprintf(" (%d starting or stopping)", r.NotRunning)
	}
	if r.Updates > 0 {
		totals += ", " + plural(r.Updates, "update") + " under way"
	}
	return totals
}

// maxSuggestedHosts keeps a command short enough to read. Without names, host status shows every host.
const maxSuggestedHosts = 10

// suggestFor returns a command that tells more about a finding. It only reads, so that pasting it does no harm.
func (a *app) suggestFor(f status.Finding) string {
	switch {
	case f.Update.ID != "":
		return a.suggestWith([]string{"update", "status"}, f.Update.String())
	case f.Kind != status.Maintenance:
		return a.suggestWith([]string{"job", "status"}, kiruna.FormatJobKey(f.Job))
	case len(f.Hosts) > maxSuggestedHosts || slices.ContainsFunc(f.Hosts, func(host string) bool { return !identifier.MatchString(host) }):
		return a.suggestWith([]string{"host", "status"})
	}
	return a.suggestWith([]string{"host", "status"}, f.Hosts...)
}

// suggestLogs returns, by task id, the command that prints a crashed task's errors, for those that have such a log.
func (a *app) suggestLogs(ctx context.Context, crashes []*aurora.ScheduledTask, observerURL string) map[string]string {
	var ids []string
	for _, t := range crashes {
		if task.Was(t, aurora.ScheduleStatus_STARTING) && t.Status != aurora.ScheduleStatus_LOST {
			ids = append(ids, t.AssignedTask.TaskId)
		}
	}
	if len(ids) == 0 { // which would be every task
		return nil
	}
	tasks, _ := a.client.GetTasksStatus(ctx, aurora.TaskQuery{TaskIds: ids}) // without them there are other things to suggest
	words := []string{"job", "logs", "--previous", "--stderr"}
	if observerURL != "" {
		words = append(words, "--observer-url", observerURL)
	}
	commands := map[string]string{}
	for _, t := range tasks {
		if assigned := t.AssignedTask; observer.HasLog(assigned.Task) {
			commands[assigned.TaskId] = a.suggestWith(words, kiruna.FormatJobKey(*assigned.Task.Job), fmt.Sprint(assigned.InstanceId))
		}
	}
	return commands
}

// suggestWith is suggest, unindented, for a command of two words and its flags, with names that others have chosen. One
// that begins with a dash is not taken for a flag.
func (a *app) suggestWith(words []string, names ...string) string {
	if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "-") }) {
		return strings.TrimSpace(a.suggest(slices.Concat(words[:2], names, words[2:])...))
	}
	return strings.TrimSpace(a.suggest(words...)) + " --" + strings.TrimPrefix(commandLine(names), commandLine(nil))
}

// printCommand prints a command to copy, which is never broken to fit a terminal.
func (a *app) printCommand(command string) {
	if !a.out.JSON {
		fmt.Fprintf(a.out, "  %s\n", text.Escape(command))
	}
}
