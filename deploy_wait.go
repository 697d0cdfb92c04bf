package kiruna

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// This file holds the ways of looking at a job, and of waiting for it, that Plan, Deploy and Restart share.

// checkNoUpdate returns the refusal that a write would meet during any update but a scale-up, for callers to treat like
// the scheduler's own.
func checkNoUpdate(method string, update *aurora.JobUpdateSummary) error {
	if update == nil || task.IsScaleUp(update) {
		return nil
	}
	key := UpdateKeyOf(update.Key)
	return errors.WithStack(&ResponseError{
		Method:   method,
		Code:     aurora.ResponseCode_JOB_UPDATING_ERROR,
		Messages: []string{fmt.Sprintf("update %s by %q is %s", key, update.User, update.State.Status)},
		Update:   key,
	})
}

// abortScaleUpMessage goes on a scale-up that a deploy or a restart aborts.
const abortScaleUpMessage = "Making way for other work; the new instances stay"

// errPollAgain is the answer to awaitJob for a snapshot that proves to be incomplete.
const errPollAgain = sentinel("the poll missed an instance")

// awaitJob watches a job until awaited returns no tasks, or an error. It tells report why it waits, when that changes.
func (c *Client) awaitJob(ctx context.Context, job aurora.JobKey, report func([]Problem), awaited func(Snapshot) ([]*aurora.ScheduledTask, error)) error {
	var (
		problems []Problem
		failure  error
	)
	for s, err := range c.Watch(ctx, Scope{Jobs: []aurora.JobKey{job}}) {
		if failure = err; err != nil {
			continue // the watch ends after one that will not pass
		}
		tasks, err := awaited(s)
		if errors.Is(err, errPollAgain) {
			continue
		}
		if err != nil || len(tasks) == 0 {
			return err
		}
		if now := c.whyAwaited(ctx, job, tasks); ctx.Err() == nil && !slices.Equal(now, problems) {
			problems = now
			report(problems)
		}
	}
	if len(problems) > 0 {
		return errors.WithMessage(failure, "waiting for "+text.List(problems, "; "))
	}
	return failure
}

// whyAwaited gives each task's status, with its pending reason or else the way the task before it ended.
func (c *Client) whyAwaited(ctx context.Context, job aurora.JobKey, tasks []*aurora.ScheduledTask) []Problem {
	var found diagnosis
	if slices.ContainsFunc(tasks, func(t *aurora.ScheduledTask) bool {
		return t.Status == aurora.ScheduleStatus_PENDING || t.AncestorId != ""
	}) {
		found = valueOr(c.polls.diagnose(ctx, new(poll.Round), job, false), found)
	}
	ended := task.ByID(found.tasks)
	problems := make([]Problem, len(tasks))
	for i, t := range tasks {
		p := Problem{Instance: t.AssignedTask.InstanceId, TaskID: t.AssignedTask.TaskId, Status: t.Status}
		switch before := ended[t.AncestorId]; {
		case found.reasons[p.TaskID] != "":
			p.Message = found.reasons[p.TaskID]
		case before != nil:
			p.Message = fmt.Sprintf("the task before it ended as %s: %s", before.Status, task.LastMessage(before))
		case t.Status == aurora.ScheduleStatus_RUNNING:
			p.Message = "being watched"
		}
		problems[i] = p
	}
	return problems
}

// stopwatch times how long tasks have been RUNNING, by this machine's clock alone: the scheduler's may differ.
type stopwatch map[string]time.Time

// running returns the least time for which a task had been RUNNING at a look, or -1 if it was not.
func (w stopwatch) running(t *aurora.ScheduledTask, look time.Time) time.Duration {
	id := t.AssignedTask.TaskId
	if t.Status != aurora.ScheduleStatus_RUNNING {
		delete(w, id)
		return -1
	}
	if _, seen := w[id]; !seen {
		w[id] = time.Now()
	}
	return max(look.Sub(w[id]), 0)
}

// steadiness tells tasks that are running from those caught between two crashes.
type steadiness struct {
	watch   time.Duration
	clock   stopwatch
	trusted map[string]bool // tasks that were running at the first look, with no reason for doubt
}

// unsteady returns the tasks that are not RUNNING, and those that have just started and not yet run for the watch time.
func (s *steadiness) unsteady(tasks []*aurora.ScheduledTask, look time.Time) []*aurora.ScheduledTask {
	if s.clock == nil {
		s.clock, s.trusted = stopwatch{}, map[string]bool{}
		for _, t := range tasks {
			_, since := task.Span(t)
			settled := t.AncestorId == "" || look.Sub(time.UnixMilli(since)) >= s.watch
			s.trusted[t.AssignedTask.TaskId] = settled && t.Status == aurora.ScheduleStatus_RUNNING
		}
	}
	return slices.DeleteFunc(slices.Clone(tasks), func(t *aurora.ScheduledTask) bool {
		ran := s.clock.running(t, look)
		return ran >= s.watch || ran >= 0 && s.trusted[t.AssignedTask.TaskId]
	})
}
