package kiruna

import (
	"context"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

const errNothingToKill = sentinel("No tasks to kill.") // the scheduler's words

// KillJob kills every instance of a job, and reports whether there was any to kill. It returns while the tasks are
// still KILLING. A cron schedule stays.
//
// After a lost reply it looks for its token in the tasks' events. It is resent only if no instance has been created
// since; otherwise it returns [ErrOutcomeUnknown].
func (c *Client) KillJob(ctx context.Context, job aurora.JobKey) (killed bool, err error) {
	return c.kill(ctx, job, nil)
}

// KillInstances is [Client.KillJob] for some instances. An empty list, which the scheduler would read as all of
// them, is an error.
func (c *Client) KillInstances(ctx context.Context, job aurora.JobKey, ids ...int32) (killed bool, err error) {
	if len(ids) == 0 {
		return false, errors.New("killTasks: no instances given; KillJob kills them all")
	}
	return c.kill(ctx, job, wire.SortedSet(ids))
}

func (c *Client) kill(ctx context.Context, job aurora.JobKey, ids []int32) (killed bool, err error) {
	tasks, token := c.newCensus(job, ids...), newToken()
	err = c.once(ctx, write{
		method:  "killTasks",
		prepare: tasks.take,
		send: func(ctx context.Context) error {
			resp, err := c.rpcNoRetry().KillTasks(ctx, &job, ids, token.sign(""))
			if err == nil && slices.Contains(wire.MessagesOf(resp), string(errNothingToKill)) {
				return errNothingToKill
			}
			return err
		},
		look: func(ctx context.Context) (finding, error) {
			now, err := tasks.retake(ctx)
			return lookForKill(tasks, now, token), err
		},
		idle:  errNothingToKill,
		grace: 2 * time.Second, // once we return, the caller may create tasks that a late copy would kill
	})
	if errors.Is(err, errNothingToKill) && !errors.Is(err, ErrOutcomeUnknown) {
		return false, nil
	}
	return err == nil, err
}

func lookForKill(tasks *census, now map[string]*aurora.ScheduledTask, token token) finding {
	created := make(map[int32]bool)
	for _, t := range tasks.created(now) {
		created[t.AssignedTask.InstanceId] = true
	}
	var survivors, deleted bool
	for id, t := range now {
		if tasks.gained(t, func(e *aurora.TaskEvent) bool { return token.signed(e.GetMessage()) }) {
			return applied
		}
		old := tasks.before[id] != nil || !created[t.AssignedTask.InstanceId] // or an old one's replacement
		survivors = survivors || (old && task.IsLive(t))
	}
	for id, t := range tasks.before {
		deleted = deleted || (task.IsLive(t) && now[id] == nil) // a task killed before it is placed leaves no event
	}
	switch {
	case deleted && !survivors:
		return applied
	case len(created) > 0:
		return unseen
	}
	return mayResend
}
