package app

import (
	"cmp"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// TaskJSON is a task as the commands show it.
type TaskJSON struct {
	Job      string                `json:"job"`
	Instance int32                 `json:"instance"`
	TaskID   string                `json:"task_id"`
	Status   aurora.ScheduleStatus `json:"status"`
	Since    time.Time             `json:"since,omitzero"`
	Host     string                `json:"host,omitempty"`
	Ports    map[string]int32      `json:"ports,omitempty"`
	// Message is the pending reason, or that of the task's last event.
	Message string `json:"message,omitempty"`
}

// DescribeTask returns a task as the commands show it.
func DescribeTask(task *aurora.ScheduledTask) TaskJSON {
	assigned := task.AssignedTask
	t := TaskJSON{
		Job: kiruna.FormatJobKey(*assigned.Task.Job), Instance: assigned.InstanceId, TaskID: assigned.TaskId,
		Status: task.Status, Host: assigned.SlaveHost, Ports: assigned.AssignedPorts,
	}
	if events := task.TaskEvents; len(events) > 0 {
		last := events[len(events)-1]
		t.Since, t.Message = SchedulerTime(last.Timestamp), last.GetMessage()
	}
	return t
}

// DescribeTasks sorts tasks by job, instance and age.
func DescribeTasks(tasks []*aurora.ScheduledTask) []TaskJSON {
	list := Convert(tasks, DescribeTask)
	active := func(t TaskJSON) int { return min(slices.Index(aurora.ACTIVE_STATES, t.Status), 0) } // -1 once it has ended
	slices.SortFunc(list, func(s, t TaskJSON) int {
		return cmp.Or(cmp.Compare(s.Job, t.Job), cmp.Compare(s.Instance, t.Instance), active(s)-active(t), s.Since.Compare(t.Since))
	})
	return list
}
