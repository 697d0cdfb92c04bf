package kiruna

import (
	"cmp"
	"context"
	"slices"
	"strings"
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
	return c.kill(ctx, job, "", nil)
}

// KillInstances is [Client.KillJob] for some instances. An empty list, which the scheduler would read as all of
// them, is an error.
func (c *Client) KillInstances(ctx context.Context, job aurora.JobKey, ids ...int32) (killed bool, err error) {
	return c.KillInstancesWithMessage(ctx, job, "", ids...)
}

// KillInstancesWithMessage is [Client.KillInstances] with a message for the tasks' events, which takes the token's
// place. After a lost reply it succeeds if a new event has the message and none of the tasks is left.
func (c *Client) KillInstancesWithMessage(ctx context.Context, job aurora.JobKey, message string, ids ...int32) (killed bool, err error) {
	if len(ids) == 0 {
		return false, errors.New("killTasks: no instances given; KillJob kills them all")
	}
	return c.kill(ctx, job, message, wire.SortedSet(ids))
}

func (c *Client) kill(ctx context.Context, job aurora.JobKey, message string, ids []int32) (killed bool, err error) {
	tasks := c.newCensus(job, ids...)
	message = cmp.Or(wire.FitMessage(message, ""), newToken().sign(""))
	err = c.once(ctx, write{
		method:  "killTasks",
		prepare: tasks.take,
		send: func(ctx context.Context) error {
			resp, err := c.rpcNoRetry().KillTasks(ctx, &job, ids, message)
			if err == nil && slices.Contains(wire.MessagesOf(resp), string(errNothingToKill)) {
				return errNothingToKill
			}
			return err
		},
		look: func(ctx context.Context) (finding, error) {
			now, err := tasks.retake(ctx)
			return lookForKill(tasks, now, message), err
		},
		idle:  errNothingToKill,
		grace: 2 * time.Second, // once we return, the caller may create tasks that a late copy would kill
	})
	if errors.Is(err, errNothingToKill) && !errors.Is(err, ErrOutcomeUnknown) {
		return false, nil
	}
	return err == nil, err
}

func lookForKill(tasks *census, now map[string]*aurora.ScheduledTask, message string) finding {
	created := make(map[int32]bool)
	for _, t := range tasks.created(now) {
		created[t.AssignedTask.InstanceId] = true
	}
	var survivors, killed bool
	for id, t := range now {
		killed = killed || tasks.gained(t, func(e *aurora.TaskEvent) bool { return strings.HasSuffix(e.GetMessage(), message) })
		old := tasks.before[id] != nil || !created[t.AssignedTask.InstanceId] // or an old one's replacement
		survivors = survivors || (old && task.IsLive(t))
	}
	for id, t := range tasks.before {
		killed = killed || (task.IsLive(t) && now[id] == nil) // a task killed before it is placed leaves no event
	}
	switch {
	case killed && !survivors:
		return applied
	case len(created) > 0:
		return unseen
	}
	return mayResend
}
