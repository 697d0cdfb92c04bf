package kiruna

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// diagnosisPeriod is how often the problems of an update in progress are looked up, in intervals.
const diagnosisPeriod = 5

// slowInstance is how long an update must have worked on an instance before a task that is starting or stopping is
// worth a mention.
const slowInstance = 2 * time.Second

// updateFollower is what differs between the update monitors and the update watcher.
type updateFollower struct {
	takes optionSet
	// returnsAt reports whether a monitor will return this view. It is nil for the watcher, which yields them all.
	returnsAt func(*updateView) bool
	// done takes each round's view, and reports whether to stop before the update has ended.
	done func(*updateView, []Problem) bool
}

// followUpdate follows an update until it ends or f is done, and returns the last progress.
func (c *Client) followUpdate(ctx context.Context, key UpdateKey, goal string, opts []MonitorOption, f updateFollower) (Progress, error) {
	if err := checkWatchedUpdate(key); err != nil {
		return Progress{Key: key}, err
	}
	m, err := c.newMonitor(ctx, opts, f.takes)
	if err != nil {
		return Progress{Key: key}, err
	}
	defer m.stop()

	reader := &updateReader{polls: c.polls, key: key, returnsAt: f.returnsAt, began: map[int32]time.Time{}}
	if f.returnsAt == nil || m.onWait != nil {
		reader.period = diagnosisPeriod * m.interval
	}
	last, vanished := &updateView{progress: Progress{Key: key}}, false
	src := poll.Source[*updateView]{Read: reader.read, ChangedBy: changesUpdatesOf(key.Job), ExplainsTimeout: true}
	err = follow(m, src, func(v *updateView) bool {
		if vanished = v == nil; vanished || v.progress.Seq == 0 { // an update is stored just before its first event
			return vanished
		}
		last = v
		problems := reader.problems(v)
		if f.done(v, problems) || v.progress.Ended() {
			return true
		}
		m.report(problems)
		return false
	}, nil)

	p := deepcopy.Of(last.progress)
	p.Problems = reader.problems(last)
	if vanished {
		return p, errors.Wrapf(ErrNotFound, "update %s", key)
	}
	return p, m.explain(err, fmt.Sprintf("update %s %s", key, goal), func() string { return "it is " + p.String() })
}

// updateReader reads one update round after round, and fetches its details only when its summary has moved.
type updateReader struct {
	polls     *polls
	key       UpdateKey
	returnsAt func(*updateView) bool // may be nil
	period    time.Duration          // between diagnoses, or 0 if nobody hears of problems during the wait

	view      *updateView
	diagnosis *diagnosis
	diagnosed time.Time           // the period of the last diagnosis
	began     map[int32]time.Time // when each unfinished instance was first seen to be
	failed    int                 // instances that had failed by then
}

// read returns nil for an unknown update.
func (r *updateReader) read(ctx context.Context, round *poll.Round) (*updateView, error) {
	moved, err := r.moved(ctx, round)
	if err != nil {
		return nil, err
	}
	if moved {
		view, err := r.readDetails(ctx, round)
		if view == nil {
			return nil, err
		}
		r.view = view
	}
	ids := r.view.unfinished()
	for _, id := range ids {
		r.began[id] = cmp.Or(r.began[id], round.Sent())
	}
	if len(ids) > 0 && r.needsDiagnosis(round) {
		r.diagnosed, r.failed = round.Sent().Truncate(r.period), r.view.progress.Failed
		r.diagnosis = cmp.Or(r.polls.diagnoseTasks(ctx, round, jobTasks(r.key.Job, ids...)), r.diagnosis)
	}
	return r.view, nil
}

func (r *updateReader) needsDiagnosis(round *poll.Round) bool {
	if v := r.view; v.progress.Ended() || r.returnsAt != nil && r.returnsAt(v) {
		return v.hasFailures()
	}
	// Periods are cut from the clock, so that all watchers look in the same round and share the requests.
	return round.NearDeadline ||
		r.period > 0 && (r.view.progress.Failed != r.failed || !round.Sent().Truncate(r.period).Equal(r.diagnosed))
}

func (r *updateReader) moved(ctx context.Context, round *poll.Round) (bool, error) {
	if r.view == nil {
		return true, nil
	}
	active, err := r.polls.summaries.Get(ctx, round, activeUpdates(r.key.Job, r.key.ID))
	if err != nil {
		return false, err
	}
	return len(active) == 0 || *active[0].State != *r.view.summary.State || r.view.racy || r.view.progress.Seq == 0, nil
}

// readDetails reads again if it catches the scheduler between an auto-pause and the outcome of the batch's last
// instance, which may be a failure. It does not insist, since scheduler 0.22.0 stores that outcome only on resume.
func (r *updateReader) readDetails(ctx context.Context, round *poll.Round) (*updateView, error) {
	for wait := 20 * time.Millisecond; ; wait *= 4 {
		view, err := r.polls.details.Get(ctx, round, r.key)
		if view == nil || !view.progress.AutoPaused || !view.hasInstanceIn(InstanceUpdating) || wait > time.Second {
			return view, err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return view, nil
		}
	}
}

func (v *updateView) hasInstanceIn(states ...InstanceState) bool {
	return slices.ContainsFunc(v.progress.Instances, func(i InstanceProgress) bool { return slices.Contains(states, i.State) })
}

// unfinished returns the instances that the update has taken on and not seen succeed.
func (v *updateView) unfinished() (ids []int32) {
	for _, i := range v.progress.Instances {
		if i.State != InstanceWaiting && i.State != InstanceUpdated {
			ids = append(ids, i.ID)
		}
	}
	return ids
}

func (v *updateView) hasFailures() bool {
	return v.progress.Failed > 0 || v.hasInstanceIn(InstanceRollbackFailed) ||
		v.progress.Status == aurora.JobUpdateStatus_FAILED || v.progress.Status == aurora.JobUpdateStatus_ROLLED_BACK
}

// problems picks out what the update is to blame for: crashes during it, of instances that it has taken on and not
// seen succeed, and the tasks that are pending, or slow to start or stop, of those that it is still working on.
func (r *updateReader) problems(v *updateView) []Problem {
	d := r.diagnosis
	if d == nil || len(d.tasks) == 0 || v.summary == nil {
		return nil
	}
	states := make(map[int32]InstanceState, len(v.progress.Instances))
	for _, i := range v.progress.Instances {
		states[i.ID] = i.State
	}
	return d.problems(func(t *aurora.ScheduledTask) bool {
		state := states[t.AssignedTask.InstanceId]
		if !task.IsEndStatus(t.Status) {
			slow := d.sent.Sub(r.began[t.AssignedTask.InstanceId]) >= slowInstance && !v.progress.Ended()
			return (state == InstanceUpdating || state == InstanceRollingBack) && (slow || t.Status == aurora.ScheduleStatus_PENDING)
		}
		began, ended := task.Span(t)
		during := ended >= v.summary.State.CreatedTimestampMs && (!v.progress.Ended() || began <= v.summary.State.LastModifiedTimestampMs)
		return during && state != "" && state != InstanceWaiting && state != InstanceUpdated
	})
}
