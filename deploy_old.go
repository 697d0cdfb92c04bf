package kiruna

import (
	"context"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// abortScaleUpMessage goes on a scale-up that a deploy or a restart aborts.
const abortScaleUpMessage = "Making way for other work; the new instances stay"

// errPollAgain is the answer to awaitJob for a read that proves to be incomplete.
const errPollAgain = sentinel("the poll missed an instance")

// awaitJob watches some instances of a job, or all if none is given, until awaited returns no tasks, or an error that will
// not pass. awaited gets each read, and when it was sent. report gets the reasons for waiting whenever they change.
func (c *Client) awaitJob(ctx context.Context, key aurora.JobKey, instances []int32, report func([]Problem),
	awaited func(rollout.Job, time.Time) ([]*aurora.ScheduledTask, error),
) error {
	var (
		opts     []MonitorOption
		problems []Problem
		failure  error
	)
	if len(instances) > 0 {
		opts = append(opts, OnlyInstances(instances...))
	}
	for s, err := range c.Watch(ctx, Scope{Jobs: []aurora.JobKey{key}}, opts...) {
		if failure = err; err != nil {
			continue // the watch ends after one that will not pass
		}
		tasks, err := awaited(rollout.Job(s.Jobs[key]), s.Time)
		if errors.Is(err, errPollAgain) || errors.Is(err, ErrUnavailable) {
			continue
		}
		if err != nil || len(tasks) == 0 {
			return err
		}
		if now := c.explainTasks(ctx, key, tasks); ctx.Err() == nil && !slices.Equal(now, problems) {
			problems = now
			report(problems)
		}
	}
	if len(problems) > 0 {
		return errors.WithMessage(failure, "waiting for "+text.List(problems, "; "))
	}
	return failure
}
