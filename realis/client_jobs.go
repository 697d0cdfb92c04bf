package realis

import (
	"context"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// CreateJob creates a job, and does not wait for its tasks. A job that exists is an error.
func (c *Client) CreateJob(job *AuroraJob) error {
	return c.submit(job, (*kiruna.Client).CreateJob)
}

// ScheduleCronJob creates or replaces a cron job.
func (c *Client) ScheduleCronJob(job *AuroraJob) error {
	return c.submit(job, (*kiruna.Client).ScheduleCronJob)
}

func (c *Client) submit(job *AuroraJob, send func(*kiruna.Client, context.Context, *aurora.JobConfiguration) error) error {
	config, err := job.submission()
	if err != nil {
		return err
	}
	return c.do(func(ctx context.Context, k *kiruna.Client) error { return send(k, ctx, config) })
}

// DescheduleCronJob removes a job's schedule. A run in progress goes on.
func (c *Client) DescheduleCronJob(key aurora.JobKey) error {
	return c.do(func(ctx context.Context, k *kiruna.Client) error { return k.DescheduleCronJob(ctx, key) })
}

// StartCronJob runs a cron job now.
func (c *Client) StartCronJob(key aurora.JobKey) error {
	return c.do(func(ctx context.Context, k *kiruna.Client) error { return k.StartCronJob(ctx, key) })
}

// KillJob kills all of a job's tasks, if it has any, and does not wait for them to end.
func (c *Client) KillJob(key aurora.JobKey) error {
	_, err := get(c, func(ctx context.Context, k *kiruna.Client) (bool, error) { return k.KillJob(ctx, key) })
	return err
}

// KillInstances kills instances, and reports whether there was any to kill. No ids is an error.
func (c *Client) KillInstances(key aurora.JobKey, ids ...int32) (bool, error) {
	return get(c, func(ctx context.Context, k *kiruna.Client) (bool, error) { return k.KillInstances(ctx, key, ids...) })
}

// RestartInstances restarts active instances all at once, and does not wait.
func (c *Client) RestartInstances(key aurora.JobKey, ids ...int32) error {
	return c.do(func(ctx context.Context, k *kiruna.Client) error { return k.RestartShards(ctx, key, ids...) })
}

// RestartJob restarts all of a job's active instances at once. A job with none is an error.
func (c *Client) RestartJob(key aurora.JobKey) error {
	ids, err := c.GetInstanceIds(key, aurora.ACTIVE_STATES)
	if err != nil {
		return err
	}
	if len(ids) == 0 {
		return errors.Wrapf(kiruna.ErrNotFound, "active instances of %q", kiruna.FormatJobKey(key))
	}
	return c.RestartInstances(key, ids...)
}

// AddInstances adds count copies of an active instance.
func (c *Client) AddInstances(model aurora.InstanceKey, count int32) error {
	return c.do(func(ctx context.Context, k *kiruna.Client) error { return k.AddInstances(ctx, model, int(count)) })
}

// RemoveInstances kills the count highest of a job's active instances, less any that are being killed already. Zero
// does nothing, and more than the job has is an error.
func (c *Client) RemoveInstances(key aurora.JobKey, count int) error {
	if count < 0 {
		return errors.Errorf("cannot remove %d instances", count)
	}
	if count == 0 {
		return nil
	}
	ids, err := c.GetInstanceIds(key, task.ActiveExcept(aurora.ScheduleStatus_KILLING))
	if err != nil {
		return err
	}
	ids = slices.Compact(ids)
	if count > len(ids) {
		return errors.Errorf("cannot remove %d instances: %q has %d", count, kiruna.FormatJobKey(key), len(ids))
	}
	killed, err := c.KillInstances(key, ids[len(ids)-count:]...)
	if err == nil && !killed {
		return errors.Errorf("the instances to remove from %q had just ended, so none was killed", kiruna.FormatJobKey(key))
	}
	return err
}

// JobExists reports whether a job has any active task.
func (c *Client) JobExists(key aurora.JobKey) (bool, error) {
	return get(c, func(ctx context.Context, k *kiruna.Client) (bool, error) {
		summary, err := k.GetConfigSummary(ctx, key)
		return err == nil && len(summary.Groups) > 0, err
	})
}

// GetJobs returns the jobs of a role, or of all roles if it is empty.
func (c *Client) GetJobs(role string) (*aurora.GetJobsResult_, error) {
	configs, err := get(c, func(ctx context.Context, k *kiruna.Client) ([]*aurora.JobConfiguration, error) {
		return k.GetJobs(ctx, role)
	})
	if err != nil {
		return nil, err
	}
	return &aurora.GetJobsResult_{Configs: configs}, nil
}

// GetJobSummary returns the counts of tasks in each job of a role.
func (c *Client) GetJobSummary(role string) (*aurora.JobSummaryResult_, error) {
	summaries, err := get(c, func(ctx context.Context, k *kiruna.Client) ([]*aurora.JobSummary, error) {
		return k.GetJobSummary(ctx, role)
	})
	if err != nil {
		return nil, err
	}
	return &aurora.JobSummaryResult_{Summaries: summaries}, nil
}

// GetInstanceIds returns the instance of each of a job's tasks that is in one of the states, in order. Ended tasks can
// repeat an id.
func (c *Client) GetInstanceIds(key aurora.JobKey, states []aurora.ScheduleStatus) ([]int32, error) {
	tasks, err := c.GetTasksWithoutConfigs(jobQuery(key, states))
	if err != nil {
		return nil, err
	}
	ids := make([]int32, len(tasks))
	for i, t := range tasks {
		ids[i] = t.AssignedTask.InstanceId
	}
	slices.Sort(ids)
	return ids, nil
}

// GetTaskStatus returns the tasks that match a query.
func (c *Client) GetTaskStatus(query *aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	return get(c, func(ctx context.Context, k *kiruna.Client) ([]*aurora.ScheduledTask, error) {
		return k.GetTasksStatus(ctx, valueOf(query))
	})
}

// GetTasksWithoutConfigs is [Client.GetTaskStatus] less each task's executor data.
func (c *Client) GetTasksWithoutConfigs(query *aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	return get(c, func(ctx context.Context, k *kiruna.Client) ([]*aurora.ScheduledTask, error) {
		return k.GetTasksWithoutConfigs(ctx, valueOf(query))
	})
}

// GetPendingReason says why each matching PENDING task has not been placed.
func (c *Client) GetPendingReason(query *aurora.TaskQuery) ([]*aurora.PendingReason, error) {
	return get(c, func(ctx context.Context, k *kiruna.Client) ([]*aurora.PendingReason, error) {
		return k.GetPendingReason(ctx, valueOf(query))
	})
}

// FetchTaskConfig returns the configuration of an active instance. Any other is an error.
func (c *Client) FetchTaskConfig(instance aurora.InstanceKey) (*aurora.TaskConfig, error) {
	if instance.JobKey == nil {
		return nil, errors.New("the instance key has no job key")
	}
	query := jobQuery(*instance.JobKey, aurora.ACTIVE_STATES)
	query.InstanceIds = []int32{instance.InstanceId}
	tasks, err := c.GetTaskStatus(query)
	if err != nil {
		return nil, err
	}
	if len(tasks) == 0 {
		return nil, errors.Wrapf(kiruna.ErrNotFound, "active instance %d of %q", instance.InstanceId, kiruna.FormatJobKey(*instance.JobKey))
	}
	return tasks[0].AssignedTask.Task, nil
}

func jobQuery(key aurora.JobKey, states []aurora.ScheduleStatus) *aurora.TaskQuery {
	return new(task.Query(key, states...))
}
