package kiruna

import (
	"context"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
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
	return c.kill(ctx, job, sortedSet(ids))
}

func (c *Client) kill(ctx context.Context, job aurora.JobKey, ids []int32) (killed bool, err error) {
	tasks, token := c.newCensus(job, ids...), newToken()
	err = c.once(ctx, write{
		method:  "killTasks",
		prepare: tasks.take,
		send: func(ctx context.Context) error {
			resp, err := c.oneTry().KillTasks(ctx, &job, ids, token.sign(""))
			if err == nil && slices.Contains(messagesOf(resp), string(errNothingToKill)) {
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
	for _, task := range tasks.created(now) {
		created[task.AssignedTask.InstanceId] = true
	}
	var survivors, deleted bool
	for id, task := range now {
		if tasks.gained(task, func(e *aurora.TaskEvent) bool { return token.signed(e.GetMessage()) }) {
			return applied
		}
		old := tasks.before[id] != nil || !created[task.AssignedTask.InstanceId] // or an old one's replacement
		survivors = survivors || (old && stays(task))
	}
	for id, task := range tasks.before {
		deleted = deleted || (stays(task) && now[id] == nil) // a task killed before it is placed leaves no event
	}
	switch {
	case deleted && !survivors:
		return applied
	case len(created) > 0:
		return unseen
	}
	return mayResend
}
