package kiruna

import (
	"context"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// ScheduleCronJob creates or replaces a cron job. A run in progress keeps its configuration.
func (c *Client) ScheduleCronJob(ctx context.Context, config *aurora.JobConfiguration) error {
	return wire.ErrorOf(c.rpc().ScheduleCronJob(ctx, config))
}

// ReplaceCronTemplate replaces a cron job, and returns [ErrNotFound] if there is none.
func (c *Client) ReplaceCronTemplate(ctx context.Context, config *aurora.JobConfiguration) error {
	return wire.ErrorOf(c.rpc().ReplaceCronTemplate(ctx, config))
}

// DescheduleCronJob removes a job's schedule, if it has one. A run in progress goes on.
func (c *Client) DescheduleCronJob(ctx context.Context, job aurora.JobKey) error {
	return wire.ErrorOf(c.rpc().DescheduleCronJob(ctx, &job))
}

// StartCronJob runs a cron job now, subject to its collision policy. The tasks appear after it returns.
//
// It is never resent. After a lost reply, one new run counts as its effect, or the killing of the old run to make way
// for it, even if the schedule was the cause. Without either it returns [ErrOutcomeUnknown].
func (c *Client) StartCronJob(ctx context.Context, job aurora.JobKey) error {
	tasks := c.newCensus(job)
	return c.onceInTurn(ctx, job, write{
		method:  "startCronJob",
		prepare: tasks.take,
		send:    func(ctx context.Context) error { return wire.ErrorOf(c.rpcNoRetry().StartCronJob(ctx, &job)) },
		look:    func(ctx context.Context) (finding, error) { return lookForCronRun(ctx, tasks) },
	})
}

func lookForCronRun(ctx context.Context, tasks *census) (finding, error) {
	makesWay := func(e *aurora.TaskEvent) bool { return e.GetMessage() == "Killed by cronScheduler" }
	for _, task := range tasks.before {
		if task.Status == aurora.ScheduleStatus_KILLING && slices.ContainsFunc(task.TaskEvents, makesWay) {
			return unseen, errors.New("another run was already about to start")
		}
	}
	now, err := tasks.retake(ctx)
	for _, task := range now {
		if tasks.gained(task, makesWay) {
			return applied, nil
		}
	}
	created := tasks.created(now)
	return appliedIf(consecutive(created, 0, len(created))), err
}
