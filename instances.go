package kiruna

import (
	"context"
	"math"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// CreateJob creates a job that is not a cron job. Its tasks start out PENDING.
//
// It is never resent. After a lost reply, new tasks for exactly its instances, with its configuration, count as its
// effect; without them it returns [ErrOutcomeUnknown].
func (c *Client) CreateJob(ctx context.Context, config *aurora.JobConfiguration) error {
	if config == nil || config.Key == nil {
		return errors.New("createJob: the configuration has no job key")
	}
	tasks := c.newCensus(*config.Key)
	return c.onceInTurn(ctx, *config.Key, write{
		method:  "createJob",
		prepare: tasks.take,
		send:    func(ctx context.Context) error { return wire.ErrorOf(c.rpcNoRetry().CreateJob(ctx, config)) },
		look: func(ctx context.Context) (finding, error) {
			now, err := tasks.retake(ctx)
			created := tasks.created(now)
			if err != nil || !consecutive(created, 0, int(config.InstanceCount)) {
				return unseen, err
			}
			populated, err := c.PopulateJobConfig(ctx, config)
			if err != nil {
				return unseen, err
			}
			return c.runs(ctx, created[0], populated)
		},
	})
}

// AddInstances adds count copies of an active instance, numbered above the job's highest. Gaps are not filled.
//
// It is never resent. After a lost reply, exactly count such new instances count as its effect; without them it
// returns [ErrOutcomeUnknown].
func (c *Client) AddInstances(ctx context.Context, model aurora.InstanceKey, count int) error {
	if model.JobKey == nil {
		return errors.New("addInstances: the instance key has no job key")
	}
	if count < math.MinInt32 || count > math.MaxInt32 {
		return errors.Errorf("addInstances: the count %d is out of range", count)
	}
	tasks := c.newCensus(*model.JobKey)
	return c.onceInTurn(ctx, *model.JobKey, write{
		method:  "addInstances",
		prepare: tasks.take,
		send: func(ctx context.Context) error {
			return wire.ErrorOf(c.rpcNoRetry().AddInstances(ctx, &model, int32(count)))
		},
		look: func(ctx context.Context) (finding, error) { return c.lookForAdded(ctx, tasks, model.InstanceId, count) },
	})
}

func (c *Client) lookForAdded(ctx context.Context, tasks *census, model int32, count int) (finding, error) {
	now, err := tasks.retake(ctx)
	if err != nil {
		return unseen, err
	}
	var original *aurora.ScheduledTask
	highest := int32(-1)
	for _, task := range tasks.before {
		if slices.Contains(aurora.ACTIVE_STATES, task.Status) {
			highest = max(highest, task.AssignedTask.InstanceId)
			if task.AssignedTask.InstanceId == model {
				original = task
			}
		}
	}
	created := tasks.created(now)
	if original == nil || len(created) == 0 {
		return unseen, nil
	}
	// The numbering starts lower if the highest instances ended just before the call.
	first := min(created[0].AssignedTask.InstanceId, highest+1)
	if first <= model || !consecutive(created, first, count) {
		return unseen, nil
	}
	config, err := c.fullConfig(ctx, original)
	if err != nil {
		return unseen, err
	}
	return c.runs(ctx, created[0], config)
}

// RestartShards restarts the given instances all at once, with no regard for any SLA. The scheduler skips those that
// are PENDING, THROTTLED or being killed. An empty list is an error.
//
// It is never resent. After a lost reply, a new restart of each listed instance that had been placed counts as its
// effect; without that it returns [ErrOutcomeUnknown].
func (c *Client) RestartShards(ctx context.Context, job aurora.JobKey, ids ...int32) error {
	if len(ids) == 0 {
		return errors.New("restartShards: no instances given")
	}
	ids = wire.SortedSet(ids)
	tasks := c.newCensus(job, ids...)
	return c.onceInTurn(ctx, job, write{
		method:  "restartShards",
		prepare: tasks.take,
		send:    func(ctx context.Context) error { return wire.ErrorOf(c.rpcNoRetry().RestartShards(ctx, &job, ids)) },
		look: func(ctx context.Context) (finding, error) {
			now, err := tasks.retake(ctx)
			return appliedIf(allRestarted(tasks, now)), err
		},
	})
}

func allRestarted(tasks *census, now map[string]*aurora.ScheduledTask) bool {
	restarted := make(map[int32]bool)
	for _, task := range now {
		if tasks.gained(task, func(e *aurora.TaskEvent) bool { return e.Status == aurora.ScheduleStatus_RESTARTING }) {
			restarted[task.AssignedTask.InstanceId] = true
		}
	}
	for _, task := range tasks.before {
		switch task.Status {
		case aurora.ScheduleStatus_ASSIGNED, aurora.ScheduleStatus_STARTING, aurora.ScheduleStatus_RUNNING:
			if !restarted[task.AssignedTask.InstanceId] {
				return false
			}
		}
	}
	return len(restarted) > 0
}
