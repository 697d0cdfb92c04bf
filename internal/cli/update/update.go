// Package update has the commands that follow and control updates.
package update

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

type commands struct{ *app.App }

// Command returns the update commands.
func Command(shared *app.App) *cobra.Command {
	a := commands{shared}
	cmd := app.Group("update", "Follow and control updates",
		a.updateListCommand(),
		a.updateKeyCommand("status", "Show how far an update has come, and why it is stuck",
			latestUpdate, a.updateStatus),
		a.updateKeyCommand("wait", "Follow an update to its end, through any pauses", latestUpdate, a.updateWait),
		a.controlCommand("pause", "Pause an update at once", "Paused", (*kiruna.Client).PauseJobUpdate),
		a.controlCommand("resume", "Resume a paused update", "Resumed", (*kiruna.Client).ResumeJobUpdate),
		a.controlCommand("abort", "End an update where it stands", "Aborted", (*kiruna.Client).AbortJobUpdate),
		a.controlCommand("rollback", "Start rolling an active update back", "Rolling back",
			(*kiruna.Client).RollbackJobUpdate),
		a.updateKeyCommand("pulse", "Let an update that needs pulses go on", activeUpdate, a.pulse))
	cmd.SuggestFor = []string{"rollout"}
	cmd.Long = `Follow and control updates. An update's key is role/env/name/id. A job's key means
its active update or, for status and wait, its latest deploy (its latest scale-up
if it has none). An active scale-up never hides a deploy that failed.`
	return cmd
}

// updateChoice says which update a job's key stands for.
type updateChoice bool

const (
	activeUpdate updateChoice = true
	latestUpdate updateChoice = false
)

// updateKeyCommand returns a command whose one argument is the key of an update, or of its job.
func (a commands) updateKeyCommand(name, short string, choice updateChoice, run func(context.Context, kiruna.UpdateKey) error) *cobra.Command {
	cmd := a.Command(name+" JOB|UPDATE", short, 1, 1, func(ctx context.Context, args []string) error {
		key, err := a.ConnectToUpdate(ctx, args[0])
		if err == nil && key.ID == "" {
			key, err = a.updateOf(ctx, key.Job, choice)
		}
		if err != nil {
			return err
		}
		return run(ctx, key)
	})
	cmd.ValidArgsFunction = a.CompleteJobs
	return cmd
}

func (a commands) updateOf(ctx context.Context, job aurora.JobKey, choice updateChoice) (kiruna.UpdateKey, error) {
	updates, err := jobstate.ReadUpdates(ctx, a.Client, job)
	switch {
	case err != nil:
		return kiruna.UpdateKey{}, err
	case choice == activeUpdate && updates.Active != nil:
		return kiruna.UpdateKeyOf(updates.Active.Key), nil
	case updates.Latest == nil:
		return kiruna.UpdateKey{}, app.NotFoundf("%s has no updates", kiruna.FormatJobKey(job))
	case choice == activeUpdate:
		return kiruna.UpdateKey{}, app.NotFoundf("%s has no active update; its latest is %s",
			kiruna.FormatJobKey(job), updates.Latest.State.Status)
	}
	return kiruna.UpdateKeyOf(updates.Latest.Key), nil
}

func (a commands) updateListCommand() *cobra.Command {
	var (
		active bool
		limit  int
	)
	run := func(ctx context.Context, args []string) error {
		scope, err := a.ConnectToScope(ctx, args)
		if err != nil {
			return err
		}
		return a.listUpdates(ctx, scope, active, limit)
	}
	cmd := a.Command("list [ROLE[/ENV[/NAME]]]", "List updates, the last changed first", 0, 1, run)
	cmd.Flags().BoolVar(&active, "active", false, "only those that have not ended")
	cmd.Flags().IntVar(&limit, "limit", 0, "at most this many")
	cmd.ValidArgsFunction = a.CompleteJobs
	app.SetRules(cmd, app.Positive("limit"))
	return cmd
}

type listedUpdateJSON struct {
	app.UpdateJSON
	Events []updateEventJSON `json:"events,omitempty"`
}

// defaultEventsLimit is for how many updates a list reads the events, which come only with whole configurations.
const defaultEventsLimit = 100

func (a commands) listUpdates(ctx context.Context, scope aurora.JobKey, active bool, limit int) error {
	var query aurora.JobUpdateQuery
	if scope.Name != "" {
		query.JobKey = &scope
	} else if scope.Role != "" {
		query.Role = &scope.Role
	}
	if active {
		query.UpdateStatuses = aurora.ACTIVE_JOB_UPDATE_STATES
	}
	summaries, err := a.Client.GetJobUpdateSummaries(ctx, query)
	if err != nil {
		return err
	}
	updates, depth := []listedUpdateJSON{}, 0
	for i, summary := range summaries {
		if u := app.DescribeUpdate(summary); task.InScope(u.Key.Job, scope) && (limit == 0 || len(updates) < limit) {
			updates = append(updates, listedUpdateJSON{UpdateJSON: u})
			if len(updates) <= max(limit, defaultEventsLimit) {
				depth = i + 1
			}
		}
	}
	var events map[kiruna.UpdateKey][]updateEventJSON
	if depth > 0 {
		if events, err = a.readEvents(ctx, query, depth); err != nil {
			return err
		}
	}
	var rows [][]string
	for i, u := range updates {
		updates[i].Events = events[u.Key]
		rows = append(rows, []string{u.Key.String(), u.Status.String(), a.Age(u.Modified), u.User,
			strings.Join(messagesOf(events[u.Key]), "; ")})
	}
	if a.Out.Terminal() && !a.Out.JSON && len(rows) > 0 {
		a.printUpdateRows(rows)
	} else {
		a.PrintList(updates, "No updates.", nil, rows)
	}
	if len(updates) > max(limit, defaultEventsLimit) {
		a.Out.Notef("Messages were read for the first %d updates. For all of them, add --limit %d.",
			defaultEventsLimit, len(updates))
	}
	return nil
}

// printUpdateRows puts each update's user and messages below it, since its key, status and age fill 80 columns.
func (a commands) printUpdateRows(rows [][]string) {
	var keyWidth, statusWidth int
	for _, row := range rows {
		keyWidth, statusWidth = max(keyWidth, len(row[0])), max(statusWidth, len(row[1]))
	}
	a.Out.Printf("%-*s  %-*s  AGE", keyWidth, "UPDATE", statusWidth, "STATUS")
	for _, row := range rows {
		a.Out.Printf("%-*s  %-*s  %s", keyWidth, row[0], statusWidth, row[1], row[2])
		a.Out.Printf("  by %s", app.WithMessage(row[3], row[4]))
	}
}

func (a commands) updateStatus(ctx context.Context, key kiruna.UpdateKey) error {
	// Unlike the update's details, a watch says why it is stuck.
	for p, err := range a.Client.WatchJobUpdate(ctx, key) {
		if err != nil {
			return err
		}
		details, err := a.Client.GetJobUpdate(ctx, key)
		if err != nil {
			return err
		}
		events := describeEvents(details)
		a.printUpdateStatus(p, events[:min(p.Seq, len(events))]) // none that is newer than the rest
		break
	}
	return nil
}

func (a commands) updateWait(ctx context.Context, key kiruna.UpdateKey) error {
	view := &release.Printer{App: a.App, Job: key.Job}
	for p, err := range a.Client.WatchJobUpdate(ctx, key) {
		if err != nil {
			return app.AdviseIfStopped(ctx, err,
				"Only the wait has ended: the update is as it was. To follow it again:",
				a.Suggest("update", "wait", key.String()))
		}
		view.Show(p)
	}
	if view.Last.Status != aurora.JobUpdateStatus_ROLLED_FORWARD {
		return &kiruna.UpdateError{Progress: view.Last}
	}
	release.UpdateDone(a.App, view.Last)
	return nil
}

// controlCommand returns a command that makes one call on an active update.
func (a commands) controlCommand(name, short, done string, call func(*kiruna.Client, context.Context, kiruna.UpdateKey, string) error) *cobra.Command {
	var message string
	cmd := a.updateKeyCommand(name, short, activeUpdate, func(ctx context.Context, key kiruna.UpdateKey) error {
		if err := call(a.Client, ctx, key, message); err != nil {
			return err
		}
		a.Out.Emit(app.DoneJSON{Action: name, Update: key.String()})
		a.Out.Printf("%s update %s", done, key)
		return nil
	})
	cmd.Flags().StringVarP(&message, "message", "m", "", "`text` to record with the event")
	return cmd
}

func (a commands) pulse(ctx context.Context, key kiruna.UpdateKey) error {
	status, err := a.Client.PulseJobUpdate(ctx, key)
	if err != nil {
		return err
	}
	if status != aurora.JobUpdatePulseStatus_OK {
		return fmt.Errorf("update %s took no pulse: it has ended, needs none, or does not exist", key)
	}
	a.Out.Emit(app.DoneJSON{Action: "pulse", Update: key.String()})
	a.Out.Printf("Pulsed update %s", key)
	return nil
}
