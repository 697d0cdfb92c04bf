package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

type taskJSON struct {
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

func describeTask(task *aurora.ScheduledTask) taskJSON {
	assigned := task.AssignedTask
	t := taskJSON{
		Job: kiruna.FormatJobKey(*assigned.Task.Job), Instance: assigned.InstanceId, TaskID: assigned.TaskId,
		Status: task.Status, Host: assigned.SlaveHost, Ports: assigned.AssignedPorts,
	}
	if events := task.TaskEvents; len(events) > 0 {
		last := events[len(events)-1]
		t.Since, t.Message = schedulerTime(last.Timestamp), last.GetMessage()
	}
	return t
}

// describeTasks sorts tasks by job, instance and age.
func describeTasks(tasks []*aurora.ScheduledTask) []taskJSON {
	list := convert(tasks, describeTask)
	active := func(t taskJSON) int { return min(slices.Index(aurora.ACTIVE_STATES, t.Status), 0) } // -1 once it has ended
	slices.SortFunc(list, func(s, t taskJSON) int {
		return cmp.Or(cmp.Compare(s.Job, t.Job), cmp.Compare(s.Instance, t.Instance), active(s)-active(t), s.Since.Compare(t.Since))
	})
	return list
}

// knownTasks returns the tasks of a job, or of some of its instances, ended ones included. It is an error if there is
// none, so that a mistyped name is never taken for work already done.
func (a *app) knownTasks(ctx context.Context, key aurora.JobKey, ids []int32) ([]*aurora.ScheduledTask, error) {
	tasks, err := a.client.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&key}, InstanceIds: ids})
	switch {
	case err != nil || len(tasks) > 0:
		return tasks, err
	case len(ids) > 0:
		return nil, notFoundf("%s has no %s", kiruna.FormatJobKey(key), task.NameInstances(ids))
	}
	return nil, notFoundf("%s has no tasks", kiruna.FormatJobKey(key))
}

// pendingReasons returns why each of a job's PENDING tasks waits, by task id. A task not yet considered has no reason.
func (a *app) pendingReasons(ctx context.Context, key aurora.JobKey, tasks []*aurora.ScheduledTask) (map[string]string, error) {
	if !slices.ContainsFunc(tasks, func(t *aurora.ScheduledTask) bool { return t.Status == aurora.ScheduleStatus_PENDING }) {
		return nil, nil
	}
	list, err := a.client.GetPendingReason(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&key}})
	return task.ReasonsByID(list), err
}
