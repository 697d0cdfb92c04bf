package app

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Plural returns "1 job" or "2 jobs".
func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// JoinCommas joins items as a flag takes them.
func JoinCommas(items []string) string { return strings.Join(items, ",") }

// SchedulerTime converts one of the scheduler's timestamps.
func SchedulerTime(ms int64) time.Time { return time.UnixMilli(ms).UTC() }

// SchedulerNow returns the time on the scheduler's clock, or on this machine's if no reply has told it.
func (a *App) SchedulerNow() time.Time {
	if now := task.Now(a.Client.SchedulerTime()); !now.IsZero() {
		return now
	}
	return time.Now()
}

// Age says how long ago one of the scheduler's times was.
func (a *App) Age(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return task.FormatAge(a.SchedulerNow().Sub(t))
}

// PrintDetail prints a line that is for people. In a pipe it goes to standard error, since scripts count the lines that
// come before a table.
func (a *App) PrintDetail(format string, args ...any) {
	if a.Out.Terminal() || a.Out.JSON {
		a.Out.Printf(format, args...)
	} else {
		a.Out.Notef(format, args...)
	}
}

// FormatCores writes a number of cores.
func FormatCores(cores float64) string {
	return strconv.FormatFloat(cores, 'g', 10, 64) // few enough digits to hide the noise of a sum
}

// OrEmpty keeps an empty list from being null in JSON.
func OrEmpty[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

// Convert never returns nil.
func Convert[From, To any](items []From, f func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = f(item)
	}
	return converted
}

// PrintList prints a list as JSON or as a table, and says so if it is empty.
func (a *App) PrintList(list any, none string, header []string, rows [][]string) {
	a.Out.Emit(list)
	a.Out.Table(header, rows)
	if len(rows) == 0 && !a.Out.JSON {
		a.Out.Notef("%s", none)
	}
}

// KeyOf returns a job's key as text.
func KeyOf(job kiruna.Job) string { return kiruna.FormatJobKey(job.Key()) }

// WithMessage adds an event's message, if it has one, without our token.
func WithMessage(what, message string) string {
	message = effect.WithoutToken(message)
	if message == "" {
		return what
	}
	return what + ": " + message
}

// InWords turns ROLLING_BACK into "rolling back".
func InWords(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", " ")) }
