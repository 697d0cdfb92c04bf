package kiruna

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/poll"
)

// WatchJobUpdate yields an update's progress at once and then on each change, until the update ends. However it ends,
// the final state is yielded with a nil error. Problems are looked up when an instance fails, and every fifth interval
// while instances are in progress.
//
// Like every watcher, it runs on the caller's goroutine and outlasts failovers. It may skip states, more of them if
// the loop body is slow, but never reorders them. An error comes with what it last saw, and ends the sequence.
func (c *Client) WatchJobUpdate(ctx context.Context, key UpdateKey, opts ...MonitorOption) iter.Seq2[Progress, error] {
	return func(yield func(Progress, error) bool) {
		var last Progress
		p, err := c.followUpdate(ctx, key, "to end", opts, updateFollower{
			done: func(v *updateView, problems []Problem) bool {
				p := v.progress
				p.Problems = problems
				if p.Seq == last.Seq && slices.Equal(p.Instances, last.Instances) && slices.Equal(p.Problems, last.Problems) {
					return false
				}
				last = p
				return !yield(deepcopy.Of(p), nil)
			},
		})
		if err != nil {
			yield(p, err)
		}
	}
}

// WatchJob yields a job's active tasks, in order of instance, at once and then whenever one comes, goes or has a new
// event. An unknown job has none. It ends only with an error, or when the loop does.
func (c *Client) WatchJob(ctx context.Context, job aurora.JobKey, opts ...MonitorOption) iter.Seq2[[]*aurora.ScheduledTask, error] {
	return func(yield func([]*aurora.ScheduledTask, error) bool) {
		if err := checkWatchedJob(job); err != nil {
			yield(nil, err)
			return
		}
		m, err := c.newMonitor(ctx, opts, takesInstances)
		if err != nil {
			yield(nil, err)
			return
		}
		defer m.stop()

		var last []*aurora.ScheduledTask
		first := true
		src := poll.Source[[]*aurora.ScheduledTask]{
			Read: func(ctx context.Context, r *poll.Round) ([]*aurora.ScheduledTask, error) {
				return c.polls.activeTasks.Get(ctx, r, jobTasks(job, m.instances...))
			},
			ChangedBy: changesTasksOf(job),
		}
		err = follow(m, src, func(tasks []*aurora.ScheduledTask) bool {
			changed := first || !slices.EqualFunc(tasks, last, sameTaskState)
			first, last = false, tasks
			return changed && !yield(deepcopy.Of(tasks), nil)
		}, nil)
		if err != nil {
			yield(deepcopy.Of(last), m.explain(err, "changes to "+FormatJobKey(job), func() string {
				return fmt.Sprintf("it has %d active tasks", len(last))
			}))
		}
	}
}

func sameTaskState(a, b *aurora.ScheduledTask) bool {
	return a.AssignedTask.TaskId == b.AssignedTask.TaskId && a.AssignedTask.SlaveHost == b.AssignedTask.SlaveHost &&
		a.Status == b.Status && len(a.TaskEvents) == len(b.TaskEvents)
}
