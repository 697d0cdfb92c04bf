// Package task answers questions about the scheduler's tasks. It also has the keys, marks and batches of
// jobs and updates.
package task

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// IsEndStatus reports whether a task with the status has ended.
func IsEndStatus(s aurora.ScheduleStatus) bool { return slices.Contains(aurora.TERMINAL_STATES, s) }

// ActiveExcept returns the active statuses but one.
func ActiveExcept(status aurora.ScheduleStatus) []aurora.ScheduleStatus {
	return slices.DeleteFunc(slices.Clone(aurora.ACTIVE_STATES), func(s aurora.ScheduleStatus) bool { return s == status })
}

// HasEnded reports whether a task has ended.
func HasEnded(t *aurora.ScheduledTask) bool { return IsEndStatus(t.Status) }

// IsLive reports whether a task is active and not being killed, so that its instance goes on.
func IsLive(t *aurora.ScheduledTask) bool {
	return t.Status != aurora.ScheduleStatus_KILLING && slices.Contains(aurora.ACTIVE_STATES, t.Status)
}

// IsUnplaced reports whether a task is waiting for a host.
func IsUnplaced(t *aurora.ScheduledTask) bool {
	return t.Status == aurora.ScheduleStatus_PENDING || t.Status == aurora.ScheduleStatus_THROTTLED
}

// IsBeingReplaced reports whether a task has been told to stop, and will get a replacement.
func IsBeingReplaced(t *aurora.ScheduledTask) bool {
	return IsStopStatus(t.Status) && t.Status != aurora.ScheduleStatus_KILLING
}

// IsStopStatus reports whether a task with the status has been told to stop, and has not ended yet.
func IsStopStatus(s aurora.ScheduleStatus) bool {
	switch s {
	case aurora.ScheduleStatus_KILLING, aurora.ScheduleStatus_RESTARTING, aurora.ScheduleStatus_DRAINING,
		aurora.ScheduleStatus_PREEMPTING:
		return true
	}
	return false
}

// Was reports whether a task has, or has had, a status.
func Was(t *aurora.ScheduledTask, status aurora.ScheduleStatus) bool {
	return t.Status == status || slices.ContainsFunc(t.TaskEvents, func(e *aurora.TaskEvent) bool { return e.Status == status })
}

// Span returns the times of a task's first and last events in the scheduler's milliseconds, or zeros if it has none.
func Span(t *aurora.ScheduledTask) (first, last int64) {
	if len(t.TaskEvents) == 0 {
		return 0, 0
	}
	return t.TaskEvents[0].Timestamp, t.TaskEvents[len(t.TaskEvents)-1].Timestamp
}

// LastMessage returns the latest message among a task's events, or "".
func LastMessage(t *aurora.ScheduledTask) string {
	for _, e := range slices.Backward(t.TaskEvents) {
		if e.GetMessage() != "" {
			return e.GetMessage()
		}
	}
	return ""
}

// CrashStatuses returns the statuses in which to look for crashes. Those that end as KILLED are left out: they are few
// among the many such tasks that drains and deploys leave.
func CrashStatuses() []aurora.ScheduleStatus {
	return []aurora.ScheduleStatus{aurora.ScheduleStatus_FAILED, aurora.ScheduleStatus_LOST, aurora.ScheduleStatus_FINISHED}
}

// Supersedes reports whether t came after another task of the same instance.
func Supersedes(t, other *aurora.ScheduledTask) bool {
	if ended := IsEndStatus(t.Status); ended != IsEndStatus(other.Status) {
		return !ended
	}
	return Created(t) > Created(other) || Created(t) == Created(other) && t.AncestorId == other.AssignedTask.TaskId
}

// Live returns the tasks for which [IsLive] holds.
func Live(tasks []*aurora.ScheduledTask) []*aurora.ScheduledTask {
	return slices.DeleteFunc(slices.Clone(tasks), func(t *aurora.ScheduledTask) bool { return !IsLive(t) })
}

// ByID indexes tasks by their ids.
func ByID(tasks []*aurora.ScheduledTask) map[string]*aurora.ScheduledTask {
	byID := make(map[string]*aurora.ScheduledTask, len(tasks))
	for _, t := range tasks {
		byID[t.AssignedTask.TaskId] = t
	}
	return byID
}

// ByInstance returns each instance's newest task.
func ByInstance(tasks []*aurora.ScheduledTask) map[int32]*aurora.ScheduledTask {
	byInstance := make(map[int32]*aurora.ScheduledTask, len(tasks))
	for _, t := range tasks {
		if other := byInstance[t.AssignedTask.InstanceId]; other == nil || Supersedes(t, other) {
			byInstance[t.AssignedTask.InstanceId] = t
		}
	}
	return byInstance
}

// SameState reports whether two reads saw the same task, with nothing happening to it between them.
func SameState(a, b *aurora.ScheduledTask) bool {
	return a.AssignedTask.TaskId == b.AssignedTask.TaskId && a.AssignedTask.SlaveHost == b.AssignedTask.SlaveHost &&
		a.Status == b.Status && len(a.TaskEvents) == len(b.TaskEvents)
}

// CountStatuses returns "2 PENDING, 5 RUNNING", or "" for no tasks.
func CountStatuses(tasks []*aurora.ScheduledTask) string {
	counts := map[aurora.ScheduleStatus]int{}
	for _, t := range tasks {
		counts[t.Status]++
	}
	var parts []string
	for _, status := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[status], status))
	}
	return strings.Join(parts, ", ")
}

// ReasonsByID indexes pending reasons by their tasks' ids.
func ReasonsByID(pending []*aurora.PendingReason) map[string]string {
	reasons := make(map[string]string, len(pending))
	for _, p := range pending {
		reasons[p.TaskId] = p.Reason
	}
	return reasons
}

// Created returns the time of a task's first event, in the scheduler's milliseconds.
func Created(t *aurora.ScheduledTask) int64 {
	first, _ := Span(t)
	return first
}

// ByJob groups tasks by their jobs.
func ByJob(tasks []*aurora.ScheduledTask) map[aurora.JobKey][]*aurora.ScheduledTask {
	jobs := map[aurora.JobKey][]*aurora.ScheduledTask{}
	for _, t := range tasks {
		jobs[JobOf(t)] = append(jobs[JobOf(t)], t)
	}
	return jobs
}

// Query returns a query for a job's tasks that have one of the statuses, or for all if none is given.
func Query(job aurora.JobKey, statuses ...aurora.ScheduleStatus) aurora.TaskQuery {
	return aurora.TaskQuery{JobKeys: []*aurora.JobKey{&job}, Statuses: statuses}
}
