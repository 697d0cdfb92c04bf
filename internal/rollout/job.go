// Package rollout works out what a deploy or a restart is to do next, from the state of a job. It also holds the two
// calls that they share with package scale.
package rollout

import (
	"context"
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Job is the state of a job. It converts to and from kiruna.JobSnapshot.
type Job struct {
	Tasks  []*aurora.ScheduledTask  // the active ones
	Update *aurora.JobUpdateSummary // the active one, or nil
}

// Reader is the part of kiruna.Client that this package reads with.
type Reader interface {
	GetJobUpdateDetails(context.Context, aurora.JobUpdateQuery) ([]*aurora.JobUpdateDetails, error)
	GetJobUpdateDiff(context.Context, *aurora.JobUpdateRequest) (*aurora.GetJobUpdateDiffResult_, error)
	GetJobUpdateSummaries(context.Context, aurora.JobUpdateQuery) ([]*aurora.JobUpdateSummary, error)
	GetTasksWithoutConfigs(context.Context, aurora.TaskQuery) ([]*aurora.ScheduledTask, error)
	SchedulerTime() time.Time
}

// ReadJob reads a job's active update, and then the active tasks of the given instances, or of all if none is given.
// Unlike a watcher, it gives up when retries run out.
func ReadJob(ctx context.Context, c Reader, key aurora.JobKey, instances ...int32) (Job, error) {
	update, err := activeUpdate(ctx, c, key)
	if err != nil {
		return Job{}, err
	}
	tasks, err := c.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&key}, InstanceIds: instances, Statuses: aurora.ACTIVE_STATES})
	return Job{Tasks: tasks, Update: update}, err
}

func activeUpdate(ctx context.Context, c Reader, key aurora.JobKey) (*aurora.JobUpdateSummary, error) {
	updates, err := c.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &key, UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES})
	if len(updates) == 0 {
		return nil, err
	}
	return updates[0], err
}

// updateKey stands for kiruna.UpdateKey, which this package cannot import.
type updateKey interface {
	~struct {
		Job aurora.JobKey
		ID  string
	}
}

// Aborter is the part of kiruna.Client that aborts an update.
type Aborter[K updateKey] interface {
	Reader
	AbortJobUpdate(ctx context.Context, key K, message string) error
}

// AbortScaleUp aborts an update if it is a scale-up. Its tasks stay, pending or not.
func AbortScaleUp[K updateKey](ctx context.Context, c Aborter[K], update *aurora.JobUpdateSummary, message string) error {
	if !task.IsScaleUp(update) {
		return nil
	}
	err := c.AbortJobUpdate(ctx, K{Job: *update.Key.Job, ID: update.Key.ID}, message)
	if err == nil {
		return nil
	}
	if active, readErr := activeUpdate(ctx, c, *update.Key.Job); readErr == nil && (active == nil || active.Key.ID != update.Key.ID) {
		return nil // the scheduler refuses to abort an update that has just ended by itself
	}
	return fmt.Errorf("abort the job's scale-up: %w", err)
}
