package rollout

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// smallJob is the size up to which a restart reads the whole job before each batch.
const smallJob = 20

// condition is how much reason there is to doubt that an instance is serving. Higher is worse.
type condition int

const (
	healthy  condition = iota
	young              // its first task is RUNNING, but not yet for long enough
	replaced           // the same, for a task that replaced another
	down               // not RUNNING
)

// Restart chooses the batches of a restart. It remembers the job's instances, so that it need not read all of a large
// job more than once.
type Restart struct {
	*Health
	size       int
	tasks      map[int32]*aurora.ScheduledTask // each as last read
	conditions map[int32]condition             // of the live ones; an instance never becomes healthy without a read
}

// NewRestart returns a restart with the given batch size, which has read nothing yet.
func NewRestart(health *Health, size int) *Restart {
	return &Restart{Health: health, size: size, tasks: map[int32]*aurora.ScheduledTask{}, conditions: map[int32]condition{}}
}

// Read reads what [Restart.Next] needs, and returns the job's active update. Of a large job that it has read before, it
// reads only the instances that are next in turn, were not healthy, or are not RUNNING.
func (r *Restart) Read(ctx context.Context, remaining []int32) (*aurora.JobUpdateSummary, error) {
	var instances []int32
	if len(r.tasks) > smallJob {
		instances = slices.Concat(remaining[:min(r.size, len(remaining))], task.Instances(r.worseThan(healthy)))
	}
	sent := time.Now()
	job, err := ReadJob(ctx, r.client, r.key, instances...)
	if err != nil {
		return nil, err
	}
	// The second read also finds an instance that the first missed, between a task's end and its replacement.
	query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{&r.key}, Statuses: aurora.ACTIVE_STATES}
	if max(len(r.tasks), len(job.Tasks)) > smallJob {
		query.Statuses = task.ActiveExcept(aurora.ScheduleStatus_RUNNING)
	}
	more, err := r.client.GetTasksWithoutConfigs(ctx, query)
	if err != nil {
		return nil, err
	}
	return job.Update, r.Record(ctx, instances, append(job.Tasks, more...), sent)
}

// Record takes the active tasks from a read of the given instances, or of all if there are none. Of two tasks of one
// instance, the last counts.
func (r *Restart) Record(ctx context.Context, instances []int32, tasks []*aurora.ScheduledTask, sent time.Time) error {
	if len(instances) == 0 {
		clear(r.tasks)
	}
	for _, id := range instances {
		delete(r.tasks, id)
	}
	for _, t := range tasks {
		r.tasks[t.AssignedTask.InstanceId] = t
	}
	err := r.Observe(ctx, slices.Collect(maps.Values(r.tasks)), sent)
	for _, t := range tasks {
		r.conditions[t.AssignedTask.InstanceId] = r.conditionOf(t)
	}
	maps.DeleteFunc(r.conditions, func(id int32, _ condition) bool { return r.tasks[id] == nil || !task.IsLive(r.tasks[id]) })
	return err
}

func (r *Restart) conditionOf(t *aurora.ScheduledTask) condition {
	switch {
	case r.Healthy(t):
		return healthy
	case t.Status != aurora.ScheduleStatus_RUNNING:
		return down
	case t.AncestorId != "":
		return replaced
	}
	return young
}

// Instances returns the job's instances, ascending, less those that are being killed.
func (r *Restart) Instances() []int32 { return slices.Sorted(maps.Keys(r.conditions)) }

// Task returns an instance's active task, or nil.
func (r *Restart) Task(instance int32) *aurora.ScheduledTask { return r.tasks[instance] }

// Next chooses a batch from the remaining instances: the first of those in the worst condition. The job's instances that
// are in a still worse one count against the batch size. If they leave no room, it returns their tasks instead.
func (r *Restart) Next(remaining []int32) (batch []int32, waitFor []*aurora.ScheduledTask) {
	worst := healthy
	for _, id := range remaining {
		worst = max(worst, r.conditions[id])
	}
	worse := r.worseThan(worst)
	if len(worse) >= r.size {
		return nil, worse
	}
	batch = slices.DeleteFunc(slices.Clone(remaining), func(id int32) bool { return r.conditions[id] != worst })
	return batch[:min(len(batch), r.size-len(worse))], nil
}

func (r *Restart) worseThan(c condition) (tasks []*aurora.ScheduledTask) {
	for _, id := range r.Instances() {
		if r.conditions[id] > c {
			tasks = append(tasks, r.tasks[id])
		}
	}
	return tasks
}

// IsNewTask reports whether t is the task that a restart of before brings up: its replacement, or itself if it had no
// host yet.
func IsNewTask(t, before *aurora.ScheduledTask) bool {
	if task.IsUnplaced(before) {
		return t.AssignedTask.TaskId == before.AssignedTask.TaskId
	}
	return t.AncestorId == before.AssignedTask.TaskId
}

// IsOldOrNewTask reports whether t is before, or the task that a restart of it brings up.
func IsOldOrNewTask(t, before *aurora.ScheduledTask) bool {
	return t.AssignedTask.TaskId == before.AssignedTask.TaskId || IsNewTask(t, before)
}
