package task

import (
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Health decides whether a job's tasks are healthy: RUNNING for long enough, and not told to stop.
//
// This machine's clock is never compared with the scheduler's, which may be far from it. A task's age is the time for
// which it has been watched, plus what the scheduler's own times prove against each other.
//
// The zero value has seen nothing. It is not safe for concurrent use.
type Health struct {
	sent    time.Time                // of the latest read; zero before the first
	running map[string]runningPeriod // by task id

	ended     map[string]*aurora.ScheduledTask // by id
	lastCrash map[int32]*aurora.ScheduledTask  // by instance
}

// runningPeriod is a task's present period of RUNNING.
type runningPeriod struct {
	stamp    int64     // when it began, by the scheduler's clock
	since    time.Time // when it began at the latest, by ours
	predates bool      // it began before the first read
}

// Observe takes the tasks of a read that was sent at the given time by this machine's clock, and forgets all other
// active ones.
//
// reached are times that the scheduler's clock is known to have reached, besides those of the tasks' own events:
// Client.SchedulerTime, [Newest] of other tasks, and [UpdateTime].
func (h *Health) Observe(tasks []*aurora.ScheduledTask, sent time.Time, reached ...time.Time) {
	received, newest := time.Now(), Latest(Newest(tasks), reached...)
	running := make(map[string]runningPeriod, len(tasks))
	for _, t := range tasks {
		if t.Status != aurora.ScheduleStatus_RUNNING {
			continue
		}
		_, stamp := Span(t)
		p, ok := h.running[t.AssignedTask.TaskId]
		if !ok || p.stamp != stamp {
			p = runningPeriod{stamp: stamp, since: received, predates: h.sent.IsZero() && stamp > 0}
		}
		// A task that we saw start needs no proof, and a new leader whose clock is ahead would give a false one.
		if proved := received.Add(-newest.Sub(time.UnixMilli(stamp))); p.predates && proved.Before(p.since) {
			p.since = proved
		}
		running[t.AssignedTask.TaskId] = p
	}
	h.sent, h.running = sent, running
}

// Healthy reports whether, at the latest read, a task had been RUNNING for at least minAge, and for at least
// [MinAgeAfterCrash] if it follows a crash.
func (h *Health) Healthy(t *aurora.ScheduledTask, minAge time.Duration) bool {
	if h.FollowsCrash(t) {
		minAge = max(minAge, MinAgeAfterCrash)
	}
	p, running := h.running[t.AssignedTask.TaskId]
	return running && max(h.sent.Sub(p.since), 0) >= minAge
}

// Unhealthy returns the tasks for which [Health.Healthy] does not hold.
func (h *Health) Unhealthy(tasks []*aurora.ScheduledTask, minAge time.Duration) []*aurora.ScheduledTask {
	return slices.DeleteFunc(slices.Clone(tasks), func(t *aurora.ScheduledTask) bool { return h.Healthy(t, minAge) })
}

// Newest returns the time of the tasks' latest event, by the scheduler's clock.
func Newest(tasks []*aurora.ScheduledTask) time.Time {
	var newest int64
	for _, t := range tasks {
		_, last := Span(t)
		newest = max(newest, last)
	}
	return time.UnixMilli(newest)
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
