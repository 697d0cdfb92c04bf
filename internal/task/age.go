package task

import (
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// dateMargin is what Client.SchedulerTime takes off the Date header.
const dateMargin = time.Minute

// Now estimates the time on the scheduler's clock, from Client.SchedulerTime and other times that it has reached. It
// is for telling ages to people. It proves nothing, since a proxy may have written the Date header: see [Health].
func Now(schedulerTime time.Time, reached ...time.Time) time.Time {
	now := schedulerTime
	if !now.IsZero() {
		now = now.Add(dateMargin)
	}
	for _, at := range reached {
		if at.After(now) {
			now = at
		}
	}
	return now.UTC()
}

// Changed returns when a task came to its status, by the scheduler's clock.
func Changed(t *aurora.ScheduledTask) time.Time {
	_, last := Span(t)
	return time.UnixMilli(last).UTC()
}

// FormatAge gives an age in one unit, as in "90s" or "3h".
func FormatAge(d time.Duration) string {
	switch d = max(d, 0); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}
