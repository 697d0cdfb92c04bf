package task

import (
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// DateMargin is what Client.SchedulerTime takes off the Date header, in case a proxy wrote it.
const DateMargin = time.Minute

// Now estimates the time on the scheduler's clock, from Client.SchedulerTime and other times that it has reached. It
// is for telling ages to people. It proves nothing, since a proxy may have written the Date header.
func Now(schedulerTime time.Time, reached ...time.Time) time.Time {
	now := schedulerTime
	if !now.IsZero() {
		now = now.Add(DateMargin)
	}
	return Latest(now, reached...).UTC()
}

// Latest returns the latest of the times.
func Latest(first time.Time, others ...time.Time) time.Time {
	for _, at := range others {
		if at.After(first) {
			first = at
		}
	}
	return first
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

// Newest returns the time of the tasks' latest event by the scheduler's clock, or the zero time if they have none.
func Newest(tasks []*aurora.ScheduledTask) (newest time.Time) {
	for _, t := range tasks {
		if _, last := Span(t); last > 0 {
			newest = Latest(newest, time.UnixMilli(last))
		}
	}
	return newest
}

// UpdateTime returns the time of an update's latest event by the scheduler's clock, or the zero time for nil.
func UpdateTime(update *aurora.JobUpdateSummary) time.Time {
	if update == nil {
		return time.Time{}
	}
	return time.UnixMilli(update.State.LastModifiedTimestampMs)
}

// RanFor reports whether a task has completed a period of RUNNING that lasted d.
func RanFor(t *aurora.ScheduledTask, d time.Duration) bool {
	for i := 1; i < len(t.TaskEvents); i++ {
		from, to := t.TaskEvents[i-1], t.TaskEvents[i]
		if from.Status == aurora.ScheduleStatus_RUNNING && to.Timestamp-from.Timestamp >= d.Milliseconds() {
			return true
		}
	}
	return false
}
