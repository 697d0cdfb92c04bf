package kiruna

import (
	"context"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// ScheduleCronJob creates or replaces a cron job. A run in progress keeps its configuration.
func (c *Client) ScheduleCronJob(ctx context.Context, config *aurora.JobConfiguration) error {
	return rpc.ErrorOf(c.rpc().ScheduleCronJob(ctx, config))
}

// ReplaceCronTemplate replaces a cron job, and returns [ErrNotFound] if there is none.
func (c *Client) ReplaceCronTemplate(ctx context.Context, config *aurora.JobConfiguration) error {
	return rpc.ErrorOf(c.rpc().ReplaceCronTemplate(ctx, config))
}

// DescheduleCronJob removes a job's schedule, if it has one. A run in progress goes on.
func (c *Client) DescheduleCronJob(ctx context.Context, job aurora.JobKey) error {
	return rpc.ErrorOf(c.rpc().DescheduleCronJob(ctx, &job))
}

// StartCronJob runs a cron job now, subject to its collision policy. The tasks appear after it returns.
//
// It is never resent. After a lost reply, one new run counts as its effect, or the killing of the old run to make way
// for it, even if the schedule was the cause. Without either it returns [ErrOutcomeUnknown].
func (c *Client) StartCronJob(ctx context.Context, job aurora.JobKey) error {
	tasks := effect.NewBaseline(c, job)
	return c.onceWithJobLock(ctx, job, write{
		method: "startCronJob",
		record: tasks.Record,
		send:   func(ctx context.Context) error { return rpc.ErrorOf(c.rpcNoRetry().StartCronJob(ctx, &job)) },
		check:  tasks.CronStarted,
	})
}
