package rollout

import (
	"context"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Health reads what [task.Health] needs to know about a job besides its active tasks, and passes on its answers.
type Health struct {
	client  Reader
	key     aurora.JobKey
	minAge  time.Duration
	updated time.Time // the last event of the job's latest update, which proves the age of the tasks that it watched

	health task.Health
	seen   map[string]*aurora.ScheduledTask
}

// NewHealth reads the job's latest update. minAge is how long a task must run to be healthy.
func NewHealth(ctx context.Context, c Reader, key aurora.JobKey, minAge time.Duration) (*Health, error) {
	h := &Health{client: c, key: key, minAge: minAge}
	latest, err := c.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &key, Limit: 1})
	if len(latest) > 0 {
		h.updated = task.UpdateTime(latest[0])
	}
	return h, err
}

// Observe takes the tasks of a read that was sent at the given time. For each new task that is not healthy yet, it
// reads the instance's ended tasks.
func (h *Health) Observe(ctx context.Context, tasks []*aurora.ScheduledTask, sent time.Time) error {
	h.health.Observe(tasks, sent, h.client.SchedulerTime(), h.updated)
	var young []int32
	for _, t := range h.health.Unhealthy(tasks, max(h.minAge, task.MinAgeAfterCrash)) {
		if h.seen[t.AssignedTask.TaskId] == nil {
			young = append(young, t.AssignedTask.InstanceId)
		}
	}
	if len(young) > 0 {
		query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{&h.key}, InstanceIds: young, Statuses: aurora.TERMINAL_STATES}
		ended, err := h.client.GetTasksWithoutConfigs(ctx, query)
		if err != nil {
			return err
		}
		h.health.AddEnded(ended)
	}
	h.seen = task.ByID(tasks)
	return nil
}

// Healthy reports whether a task was healthy at the latest read.
func (h *Health) Healthy(t *aurora.ScheduledTask) bool {
	return h.health.Healthy(t, h.minAge)
}

// Down returns the instances of the tasks that are not RUNNING, or that follow a crash and are not healthy yet.
func (h *Health) Down(tasks []*aurora.ScheduledTask) []int32 {
	return task.Instances(slices.DeleteFunc(slices.Clone(tasks), func(t *aurora.ScheduledTask) bool {
		return h.Healthy(t) || t.Status == aurora.ScheduleStatus_RUNNING && !h.health.FollowsCrash(t)
	}))
}

// CrashLoops returns the crashes, latest first, of each of the tasks that is in a crash loop.
func (h *Health) CrashLoops(tasks []*aurora.ScheduledTask) (loops [][]*aurora.ScheduledTask) {
	for _, t := range tasks {
		if crashes := h.health.CrashLoop(t, h.minAge); crashes != nil {
			loops = append(loops, crashes)
		}
	}
	return loops
}
