package status

import (
	"context"
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// A Job is what the scheduler has on record for one job.
type Job struct {
	// Tasks include those that have ended, and lack their executor data.
	Tasks []*aurora.ScheduledTask
	// Reasons says why each PENDING task waits, by task id. One that has not been considered yet has none.
	Reasons map[string]string
	// Cron is nil unless the job has a schedule.
	Cron *aurora.JobConfiguration
	// Update is the latest deploy, or nil.
	Update *aurora.JobUpdateSummary
	// Lease is the operation that holds the job, or nil. It is Dead if its last renewal was over a minute ago.
	Lease *kiruna.Lease
}

// ReadJob reads one job. The error matches [kiruna.ErrNotFound] if the scheduler has no record of it.
func ReadJob(ctx context.Context, client *kiruna.Client, key aurora.JobKey) (job Job, err error) {
	if job.Lease, err = lease.Of(client).Read(ctx, key); err != nil {
		return Job{}, err
	}
	if job.Lease != nil {
		job.Lease.Dead = lease.Overdue(job.Lease, task.Now(client.SchedulerTime()))
	}
	if job.Tasks, err = client.GetTasksWithoutConfigs(ctx, task.Query(key)); err != nil {
		return Job{}, err
	}
	isService := func(t *aurora.ScheduledTask) bool { return !task.HasEnded(t) && t.AssignedTask.Task.IsService }
	if !slices.ContainsFunc(job.Tasks, isService) {
		if job.Cron, err = jobstate.CronJob(ctx, client, key); err != nil {
			return Job{}, err
		}
	}
	updates, err := jobstate.ReadUpdates(ctx, client, key)
	if err != nil {
		return Job{}, err
	}
	job.Update = updates.Latest
	if len(job.Tasks) == 0 && job.Cron == nil && job.Update == nil {
		return Job{}, fmt.Errorf("there is no job %s: %w", kiruna.FormatJobKey(key), kiruna.ErrNotFound)
	}
	job.Reasons, err = jobstate.PendingReasons(ctx, client, job.Tasks...)
	return job, err
}
