package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/internal/task"
)

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func joinCommas(items []string) string { return strings.Join(items, ",") }

// schedulerTime converts one of the scheduler's timestamps.
func schedulerTime(ms int64) time.Time { return time.UnixMilli(ms).UTC() }

// schedulerNow returns the time on the scheduler's clock, or on this machine's if no reply has told it.
func (a *app) schedulerNow() time.Time {
	if now := task.Now(a.client.SchedulerTime()); !now.IsZero() {
		return now
	}
	return time.Now()
}

// age says how long ago one of the scheduler's times was.
func (a *app) age(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return task.FormatAge(a.schedulerNow().Sub(t))
}

// printDetail prints a line that is for people. In a pipe it goes to standard error, since scripts count the lines that
// come before a table.
func (a *app) printDetail(format string, args ...any) {
	if a.out.Terminal() || a.out.JSON {
		a.out.Printf(format, args...)
	} else {
		a.out.Notef(format, args...)
	}
}

func formatCores(cores float64) string {
	return strconv.FormatFloat(cores, 'g', 10, 64) // few enough digits to hide the noise of a sum
}

// orEmpty keeps an empty list from being null in JSON.
func orEmpty[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
