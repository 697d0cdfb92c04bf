package jobstate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

const (
	// skipTime is how long a run that CANCEL_NEW may have skipped is waited for. The scheduler acts on a trigger after
	// it has replied, and leaves no record of a skip.
	skipTime = 3 * time.Second
	// beginTime is how long a run may take to begin once the job has no active task.
	beginTime = time.Minute
)

// CronJob returns a job's cron template, or nil if it has none.
func CronJob(ctx context.Context, c *kiruna.Client, key aurora.JobKey) (*aurora.JobConfiguration, error) {
	jobs, err := c.GetJobs(ctx, key.Role)
	for _, job := range jobs {
		if *job.Key == key && job.GetCronSchedule() != "" {
			return job, nil
		}
	}
	return nil, err
}

// StartCron triggers a cron job, and waits until the new run has tasks. It returns false if the scheduler skipped the
// run because the last one was still going. After each read that shows no new run, it gives onWait the active tasks.
func StartCron(ctx context.Context, c *kiruna.Client, key aurora.JobKey, onWait func([]*aurora.ScheduledTask)) (began bool, err error) {
	template, err := CronJob(ctx, c, key)
	if err != nil {
		return false, err
	}
	all := task.Query(key) // ended tasks too: a short run can fall between two reads
	tasks, err := c.GetTasksWithoutConfigs(ctx, all)
	if err != nil {
		return false, err
	}
	before := task.ByID(tasks)
	maySkip := template != nil && template.CronCollisionPolicy == aurora.CronCollisionPolicy_CANCEL_NEW
	collides := slices.ContainsFunc(tasks, func(t *aurora.ScheduledTask) bool { return !task.HasEnded(t) })
	if err := c.StartCronJob(ctx, key); err != nil {
		return false, err
	}

	triggered := time.Now()
	for lastActive := triggered; ; {
		sent := time.Now()
		if tasks, err = c.GetTasksWithoutConfigs(ctx, all); err != nil {
			// The trigger was applied, so the error must not match ErrUnavailable, which invites a second one.
			return false, notSeen(ctx, key, err.Error())
		}
		if slices.ContainsFunc(tasks, func(t *aurora.ScheduledTask) bool { return t.AncestorId == "" && before[t.AssignedTask.TaskId] == nil }) {
			return true, nil
		}
		active := slices.DeleteFunc(tasks, task.HasEnded)
		switch {
		case maySkip && collides && sent.Sub(triggered) >= skipTime:
			return false, nil
		case len(active) > 0:
			lastActive = sent
		case sent.Sub(lastActive) >= beginTime:
			return false, notSeen(ctx, key, fmt.Sprintf("it has had no tasks for %v", beginTime))
		}
		onWait(active)
		if !poll.Sleep(ctx, c.PollInterval()) {
			return false, notSeen(ctx, key, "")
		}
	}
}

// notSeen says that a triggered run was not seen to begin, because the context ended or else for the given reason.
func notSeen(ctx context.Context, key aurora.JobKey, reason string) error {
	what := fmt.Sprintf("a run of %s was triggered, but not seen to begin", kiruna.FormatJobKey(key))
	if ctx.Err() != nil {
		return fmt.Errorf("%s: %w", what, ctx.Err())
	}
	return fmt.Errorf("%s: %s", what, reason)
}
