package effect

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// Scheduler has the reads that a [Baseline] needs.
type Scheduler interface {
	GetTasksStatus(context.Context, aurora.TaskQuery) ([]*aurora.ScheduledTask, error)
	GetTasksWithoutConfigs(context.Context, aurora.TaskQuery) ([]*aurora.ScheduledTask, error)
	PopulateJobConfig(context.Context, *aurora.JobConfiguration) (*aurora.TaskConfig, error)
}

// Baseline holds a job's tasks as they were before a write. Each check reads them again, and compares.
type Baseline struct {
	scheduler Scheduler
	query     aurora.TaskQuery
	before    tasksByID // ended ones too
	err       error     // why before is unknown
}

type tasksByID = map[string]*aurora.ScheduledTask

// NewBaseline covers the given instances of a job, or all if there are none.
func NewBaseline(s Scheduler, job aurora.JobKey, instances ...int32) *Baseline {
	return &Baseline{scheduler: s, query: aurora.TaskQuery{JobKeys: []*aurora.JobKey{&job}, InstanceIds: instances}}
}

// Record reads the tasks before the write. If it fails, every check fails with its error.
func (b *Baseline) Record(ctx context.Context) error {
	tasks, err := b.scheduler.GetTasksWithoutConfigs(ctx, b.query)
	b.before, b.err = task.ByID(tasks), err
	return err
}

// Created checks for new tasks for exactly the job's instances, with its configuration.
func (b *Baseline) Created(ctx context.Context, job *aurora.JobConfiguration) (Result, error) {
	_, created, err := b.reread(ctx)
	if err != nil || !consecutive(created, 0, int(job.InstanceCount)) {
		return NotSeen, err
	}
	config, err := b.scheduler.PopulateJobConfig(ctx, job)
	if err != nil {
		return NotSeen, err
	}
	return b.hasConfig(ctx, created[0], config)
}

// Added checks for exactly count new instances above the others, with the configuration of the instance model.
func (b *Baseline) Added(ctx context.Context, model int32, count int) (Result, error) {
	var original *aurora.ScheduledTask
	highest := int32(-1)
	for _, t := range b.before {
		if slices.Contains(aurora.ACTIVE_STATES, t.Status) {
			highest = max(highest, t.AssignedTask.InstanceId)
			if t.AssignedTask.InstanceId == model {
				original = t
			}
		}
	}
	_, created, err := b.reread(ctx)
	if original == nil || len(created) == 0 {
		return NotSeen, err
	}
	// The numbering starts lower if the highest instances ended just before the call.
	first := min(created[0].AssignedTask.InstanceId, highest+1)
	if first <= model || !consecutive(created, first, count) {
		return NotSeen, nil
	}
	config, err := b.fullConfig(ctx, original)
	if err != nil {
		return NotSeen, err
	}
	return b.hasConfig(ctx, created[0], config)
}

// Restarted checks for a new restart of each instance that had been placed.
func (b *Baseline) Restarted(ctx context.Context) (Result, error) {
	now, _, err := b.reread(ctx)
	restarted := make(map[int32]bool)
	for _, t := range now {
		if b.hasNewEvent(t, func(e *aurora.TaskEvent) bool { return e.Status == aurora.ScheduleStatus_RESTARTING }) {
			restarted[t.AssignedTask.InstanceId] = true
		}
	}
	for _, t := range b.before {
		switch t.Status {
		case aurora.ScheduleStatus_ASSIGNED, aurora.ScheduleStatus_STARTING, aurora.ScheduleStatus_RUNNING:
			if !restarted[t.AssignedTask.InstanceId] {
				return NotSeen, err
			}
		}
	}
	return AppliedIf(len(restarted) > 0), err
}

// Killed checks that a kill with the message has left none of the tasks. It allows a resend unless an instance has been
// created since, which that would kill too.
func (b *Baseline) Killed(ctx context.Context, message string) (Result, error) {
	now, created, err := b.reread(ctx)
	if err != nil {
		return NotSeen, err
	}
	var killed, survivors bool
	newInstances := task.ByInstance(created)
	for id, t := range now {
		killed = killed || b.hasNewEvent(t, func(e *aurora.TaskEvent) bool { return strings.HasSuffix(e.GetMessage(), message) })
		old := b.before[id] != nil || newInstances[t.AssignedTask.InstanceId] == nil // or an old one's replacement
		survivors = survivors || (old && task.IsLive(t))
	}
	for id, t := range b.before {
		killed = killed || (task.IsLive(t) && now[id] == nil) // a task killed before it is placed is deleted, with no event
	}
	switch {
	case killed && !survivors:
		return Applied, nil
	case len(created) > 0:
		return NotSeen, nil
	}
	return MayResend, nil
}

// CronStarted checks for one new run, or for the kill of the old run that comes before it.
func (b *Baseline) CronStarted(ctx context.Context) (Result, error) {
	killedByCron := func(e *aurora.TaskEvent) bool { return e.GetMessage() == "Killed by cronScheduler" }
	for _, t := range b.before {
		if t.Status == aurora.ScheduleStatus_KILLING && slices.ContainsFunc(t.TaskEvents, killedByCron) {
			return NotSeen, errors.New("another run was already about to start")
		}
	}
	now, created, err := b.reread(ctx)
	for _, t := range now {
		if b.hasNewEvent(t, killedByCron) {
			return Applied, nil
		}
	}
	return AppliedIf(consecutive(created, 0, len(created))), err
}

// reread returns the tasks as they are now, and in order of instance those that are new and replace no other.
func (b *Baseline) reread(ctx context.Context) (now tasksByID, created []*aurora.ScheduledTask, err error) {
	if b.err != nil {
		return nil, nil, b.err
	}
	tasks, err := b.scheduler.GetTasksWithoutConfigs(ctx, b.query)
	for _, t := range tasks {
		if b.before[t.AssignedTask.TaskId] == nil && t.AncestorId == "" {
			created = append(created, t)
		}
	}
	slices.SortFunc(created, task.CompareInstances)
	return task.ByID(tasks), created, err
}

func (b *Baseline) hasNewEvent(t *aurora.ScheduledTask, match func(*aurora.TaskEvent) bool) bool {
	events := t.TaskEvents
	if old := b.before[t.AssignedTask.TaskId]; old != nil {
		events = events[min(len(old.TaskEvents), len(events)):]
	}
	return slices.ContainsFunc(events, match)
}

// hasConfig checks that a task has the given configuration, executor data included.
func (b *Baseline) hasConfig(ctx context.Context, t *aurora.ScheduledTask, config *aurora.TaskConfig) (Result, error) {
	actual, err := b.fullConfig(ctx, t)
	return AppliedIf(actual != nil && taskconfig.Equal(actual, config)), err
}

// fullConfig returns the configuration of a task that was read without it, or nil if the task has been deleted.
func (b *Baseline) fullConfig(ctx context.Context, t *aurora.ScheduledTask) (*aurora.TaskConfig, error) {
	tasks, err := b.scheduler.GetTasksStatus(ctx, aurora.TaskQuery{TaskIds: []string{t.AssignedTask.TaskId}})
	if len(tasks) == 0 {
		return nil, err
	}
	return tasks[0].AssignedTask.Task, nil
}

// consecutive reports whether tasks, in order of instance, are exactly n instances from first on.
func consecutive(tasks []*aurora.ScheduledTask, first int32, n int) bool {
	for i, t := range tasks {
		if int(t.AssignedTask.InstanceId) != int(first)+i {
			return false
		}
	}
	return n > 0 && len(tasks) == n
}
