package update

import (
	"context"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/effect"
)

// updateEventJSON is a change of an update's status. The first is its start. The scheduler's own have no user.
type updateEventJSON struct {
	Time    time.Time              `json:"time"`
	Status  aurora.JobUpdateStatus `json:"status"`
	User    string                 `json:"user,omitempty"`
	Message string                 `json:"message,omitempty"`
}

func describeEvents(details *aurora.JobUpdateDetails) []updateEventJSON {
	return app.Convert(details.UpdateEvents, func(e *aurora.JobUpdateEvent) updateEventJSON {
		message := effect.WithoutToken(e.GetMessage())
		return updateEventJSON{app.SchedulerTime(e.TimestampMs), e.Status, e.GetUser(), message}
	})
}

// routine reports whether an event after the first is one that any deploy has for each batch.
func (e updateEventJSON) routine() bool {
	if e.Status == aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED {
		return e.User == "" // an auto-pause
	}
	return e.Message == "" && (e.User == "" || e.Status == aurora.JobUpdateStatus_ROLLING_FORWARD)
}

// printEvents tells who started an update, and what else was done to it and why.
func (a commands) printEvents(events []updateEventJSON) {
	for i, e := range events {
		what := app.InWords(e.Status.String())
		switch {
		case i == 0:
			what = "started"
		case e.routine():
			continue
		}
		if e.User != "" {
			what += " by " + e.User
		}
		a.PrintDetail("%s ago, %s", a.Age(e.Time), app.WithMessage(what, e.Message))
	}
}

// messagesOf returns the messages that printEvents would, each once.
func messagesOf(events []updateEventJSON) (messages []string) {
	for i, e := range events {
		if e.Message != "" && (i == 0 || !e.routine()) && !slices.Contains(messages, e.Message) {
			messages = append(messages, e.Message)
		}
	}
	return messages
}

// readEvents returns the events of the first n updates that a query matches.
func (a commands) readEvents(ctx context.Context, query aurora.JobUpdateQuery, n int) (map[kiruna.UpdateKey][]updateEventJSON, error) {
	const slack = 10 // for updates that have come to the top since the caller counted
	query.Limit = int32(n + slack)
	list, err := a.Client.GetJobUpdateDetails(ctx, query)
	events := map[kiruna.UpdateKey][]updateEventJSON{}
	for _, details := range list {
		events[kiruna.UpdateKeyOf(details.Update.Summary.Key)] = describeEvents(details)
	}
	return events, err
}
