package kiruna

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// GetTasksStatus returns the tasks that match a query, in no order, ended ones too unless the query names statuses.
// To the scheduler an empty set is no filter, while an empty environment or job name matches nothing.
func (c *Client) GetTasksStatus(ctx context.Context, query aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	return rpc.InParts(query, func(part *aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
		return rpc.CheckedTasks(rpc.TasksOf(c.rpc().GetTasksStatus(ctx, part)))
	})
}

// GetTasksWithoutConfigs is [Client.GetTasksStatus] without each task's executor data. Never resubmit these
// configurations: they pass validation and cannot run.
func (c *Client) GetTasksWithoutConfigs(ctx context.Context, query aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	return rpc.InParts(query, func(part *aurora.TaskQuery) (tasks []*aurora.ScheduledTask, err error) {
		err = c.retry(ctx, "getTasksWithoutConfigs", func(ctx context.Context) (err error) {
			tasks, err = rpc.TasksOf(c.rpcNoRetry().GetTasksWithoutConfigs(ctx, part))
			if rpc.BrokenReply(err) { // the scheduler fails this way whenever a task has no executor
				tasks, err = rpc.TasksOf(c.rpcNoRetry().GetTasksStatus(ctx, part))
			}
			return err
		})
		tasks, err = rpc.CheckedTasks(tasks, err)
		for _, task := range tasks {
			if executor := task.AssignedTask.Task.ExecutorConfig; executor != nil {
				executor.Data = ""
			}
		}
		return tasks, err
	})
}

// GetPendingReason says why each matching PENDING task has not been placed. The query may not name statuses or hosts.
func (c *Client) GetPendingReason(ctx context.Context, query aurora.TaskQuery) ([]*aurora.PendingReason, error) {
	return rpc.InParts(query, func(part *aurora.TaskQuery) ([]*aurora.PendingReason, error) {
		resp, err := c.rpc().GetPendingReason(ctx, part)
		if err != nil {
			return nil, err
		}
		return resp.Result_.GetPendingReasonResult_.Reasons, nil
	})
}

// ForceTaskState moves a task to a state. The scheduler accepts, and ignores, an unknown task or an illegal move.
func (c *Client) ForceTaskState(ctx context.Context, taskID string, status aurora.ScheduleStatus) error {
	if !rpc.Known(status) {
		return errors.Errorf("forceTaskState: unknown status %d", status)
	}
	return rpc.ErrorOf(c.rpc().ForceTaskState(ctx, taskID, status))
}

// CreateJob creates a job that is not a cron job. Its tasks start out PENDING.
//
// It is never resent. After a lost reply, new tasks for exactly its instances, with its configuration, count as its
// effect; without them it returns [ErrOutcomeUnknown].
func (c *Client) CreateJob(ctx context.Context, config *aurora.JobConfiguration) error {
	if config == nil || config.Key == nil {
		return errors.New("createJob: the configuration has no job key")
	}
	tasks := effect.NewBaseline(c, *config.Key)
	return c.onceWithJobLock(ctx, *config.Key, write{
		method: "createJob",
		record: tasks.Record,
		send:   func(ctx context.Context) error { return rpc.ErrorOf(c.rpcNoRetry().CreateJob(ctx, config)) },
		check:  func(ctx context.Context) (effect.Result, error) { return tasks.Created(ctx, config) },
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
	tasks := effect.NewBaseline(c, *model.JobKey)
	return c.onceWithJobLock(ctx, *model.JobKey, write{
		method: "addInstances",
		record: tasks.Record,
		send: func(ctx context.Context) error {
			return rpc.ErrorOf(c.rpcNoRetry().AddInstances(ctx, &model, int32(count)))
		},
		check: func(ctx context.Context) (effect.Result, error) { return tasks.Added(ctx, model.InstanceId, count) },
	})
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
	ids = rpc.SortedSet(ids)
	tasks := effect.NewBaseline(c, job, ids...)
	return c.onceWithJobLock(ctx, job, write{
		method: "restartShards",
		record: tasks.Record,
		send:   func(ctx context.Context) error { return rpc.ErrorOf(c.rpcNoRetry().RestartShards(ctx, &job, ids)) },
		check:  tasks.Restarted,
	})
}

const errNothingToKill = sentinel("No tasks to kill.") // the scheduler's message

// KillJob kills every instance of a job, and reports whether there was any to kill. It returns while the tasks are
// still KILLING. A cron schedule stays.
//
// After a lost reply it looks for its token in the tasks' events. It is resent only if no instance has been created
// since; otherwise it returns [ErrOutcomeUnknown].
func (c *Client) KillJob(ctx context.Context, job aurora.JobKey) (killed bool, err error) {
	return c.kill(ctx, job, "", nil)
}

// KillInstances is [Client.KillJob] for some instances. An empty list, which the scheduler would read as all of
// them, is an error.
func (c *Client) KillInstances(ctx context.Context, job aurora.JobKey, ids ...int32) (killed bool, err error) {
	return c.KillInstancesWithMessage(ctx, job, "", ids...)
}

// KillInstancesWithMessage is [Client.KillInstances] with a message for the tasks' events, recorded in place of the
// token. After a lost reply it succeeds if a new event has the message and none of the tasks is left.
func (c *Client) KillInstancesWithMessage(ctx context.Context, job aurora.JobKey, message string, ids ...int32) (killed bool, err error) {
	if len(ids) == 0 {
		return false, errors.New("killTasks: no instances given; KillJob kills them all")
	}
	return c.kill(ctx, job, message, rpc.SortedSet(ids))
}

func (c *Client) kill(ctx context.Context, job aurora.JobKey, message string, ids []int32) (killed bool, err error) {
	tasks := effect.NewBaseline(c, job, ids...)
	message = cmp.Or(rpc.FitMessage(message, ""), effect.NewToken().Sign(""))
	err = c.once(ctx, write{
		method: "killTasks",
		record: tasks.Record,
		send: func(ctx context.Context) error {
			resp, err := c.rpcNoRetry().KillTasks(ctx, &job, ids, message)
			if err == nil && slices.Contains(rpc.MessagesOf(resp), string(errNothingToKill)) {
				return errNothingToKill
			}
			return err
		},
		check:       func(ctx context.Context) (effect.Result, error) { return tasks.Killed(ctx, message) },
		noopErr:     errNothingToKill,
		resendDelay: 2 * time.Second, // once we return, the caller may create tasks that a late copy would kill
	})
	if errors.Is(err, errNothingToKill) && !errors.Is(err, ErrOutcomeUnknown) {
		return false, nil
	}
	return err == nil, err
}
