package kiruna

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/batch"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/feed"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/internal/wait"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// MonitorJobUpdate waits for an update to end. The error is nil only for ROLLED_FORWARD, which can include tolerated
// failures: see Progress.Failed. Any other ending is an *UpdateError, and an unknown update is ErrNotFound.
//
// Like every monitor, it checks at once and then polls, waits through failovers until its context ends, and returns what
// it last saw even with an error. Giving up the wait does not affect the update.
func (c *Client) MonitorJobUpdate(ctx context.Context, key UpdateKey, opts ...MonitorOption) (Progress, error) {
	return c.MonitorJobUpdateStatus(ctx, key, []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLLED_FORWARD}, opts...)
}

// MonitorJobUpdateStatus waits until an update has one of the wanted statuses. If it ends in another, the error is an
// *UpdateError. A status that lasts less than the interval can be missed.
func (c *Client) MonitorJobUpdateStatus(ctx context.Context, key UpdateKey, want []aurora.JobUpdateStatus, opts ...MonitorOption) (Progress, error) {
	if err := checkWanted("update status", want); err != nil {
		return Progress{Key: key}, err
	}
	return c.awaitUpdate(ctx, key, "to be "+text.List(want, " or "), opts, func(v *updateView) (bool, error) {
		return slices.Contains(want, v.progress.Status), nil
	})
}

// MonitorAutoPausedUpdate waits until an update has paused itself after a batch, or has ended. Progress.AutoPaused
// tells which, and ApproveBatch starts the next batch. There is no pause after the last batch: the update is then
// ROLLED_FORWARD. Any other ending is an *UpdateError.
//
// It waits through a person's pause, and refuses at once an update that will never pause itself.
func (c *Client) MonitorAutoPausedUpdate(ctx context.Context, key UpdateKey, opts ...MonitorOption) (Progress, error) {
	return c.awaitUpdate(ctx, key, "to finish a batch", opts, func(v *updateView) (bool, error) {
		switch {
		case v.autoPause:
			return v.progress.AutoPaused || v.progress.Status == aurora.JobUpdateStatus_ROLLED_FORWARD, nil
		case v.progress.Batches == 0:
			return false, errors.Errorf("update %s is a queue, which has no batches to auto-pause after", key)
		}
		return false, errors.Errorf("update %s does not auto-pause after its batches", key)
	})
}

// awaitUpdate follows an update until reached returns true or an error, or the update ends.
func (c *Client) awaitUpdate(ctx context.Context, key UpdateKey, goal string, opts []MonitorOption, reached func(*updateView) (bool, error)) (Progress, error) {
	var (
		ok      bool
		refusal error
	)
	p, err := c.followUpdate(ctx, key, goal, opts, updateFollower{
		takes: takesOnWait,
		returnsAt: func(v *updateView) bool {
			ok, _ := reached(v)
			return ok
		},
		done: func(v *updateView, _ []Problem) bool {
			ok, refusal = reached(v)
			return ok || refusal != nil
		},
	})
	switch {
	case err != nil:
		return p, err
	case ok || refusal != nil:
		return p, refusal
	}
	return p, errors.WithStack(&UpdateError{Progress: deepcopy.Of(p)})
}

// MonitorJobUpdateQuery waits until at least one update matches the query, and returns all that do, newest first.
// With query.Key set it follows that one update: ErrNotFound if it is unknown, and an *UpdateError if it ends without
// matching. A term that is set but empty could match nothing, and is an error.
func (c *Client) MonitorJobUpdateQuery(ctx context.Context, query aurora.JobUpdateQuery, opts ...MonitorOption) ([]*aurora.JobUpdateSummary, error) {
	if err := checkUpdateQuery(query); err != nil {
		return nil, errors.Wrap(err, "update query")
	}
	filter := feed.FilterOf(query)
	var matches []*aurora.JobUpdateSummary
	if query.Key != nil {
		_, err := c.awaitUpdate(ctx, UpdateKeyOf(query.Key), "to match "+filter.String(), opts, func(v *updateView) (bool, error) {
			matches = filter.Apply([]*aurora.JobUpdateSummary{v.summary})
			return len(matches) > 0, nil
		})
		if err != nil {
			return nil, err
		}
		return deepcopy.Of(matches), nil
	}

	m, err := c.newMonitor(ctx, opts, 0, nil)
	if err != nil {
		return nil, err
	}
	defer m.stop()
	src := poll.Source[[]*aurora.JobUpdateSummary]{
		Read: func(ctx context.Context, r *poll.Round) ([]*aurora.JobUpdateSummary, error) {
			return c.polls.Summaries.Get(ctx, r, filter)
		},
		ChangedBy: filter.ChangedBy,
	}
	err = follow(m, src, func(found []*aurora.JobUpdateSummary) bool {
		matches = found
		return len(matches) > 0
	}, nil)
	return deepcopy.Of(matches), m.explain(err, "an update to match "+filter.String(), func() string { return "none does" })
}

// checkUpdateQuery refuses the queries that no update could ever match.
func checkUpdateQuery(q aurora.JobUpdateQuery) (err error) {
	switch key := UpdateKeyOf(q.Key); {
	case q.Role != nil && *q.Role == "":
		err = errors.New("role is set but empty")
	case q.User != nil && *q.User == "":
		err = errors.New("user is set but empty")
	case q.Offset < 0:
		err = errors.Errorf("offset %d is negative", q.Offset)
	case q.Key != nil && q.JobKey != nil && *q.JobKey != key.Job:
		err = errors.New("key and jobKey name different jobs")
	case q.Key != nil:
		err = checkWatchedUpdate(key)
	case q.JobKey != nil:
		err = checkWatchedJob(*q.JobKey)
	}
	if err == nil && len(q.UpdateStatuses) > 0 {
		err = checkWanted("update status", q.UpdateStatuses)
	}
	return err
}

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
	m, err := c.newMonitor(ctx, opts, f.takes, checkWatchedUpdate(key))
	if err != nil {
		return Progress{Key: key}, err
	}
	defer m.stop()

	reader := &updateReader{feeds: c.polls, key: key, returnsAt: f.returnsAt, began: map[int32]time.Time{}}
	if f.returnsAt == nil || m.onWait != nil {
		reader.period = diagnosisPeriod * m.interval
	}
	last, notFound := &updateView{progress: Progress{Key: key}}, false
	src := poll.Source[*updateView]{Read: reader.read, ChangedBy: feed.ChangesUpdatesOf(key.Job), ExplainsTimeout: true}
	err = follow(m, src, func(v *updateView) bool {
		if notFound = v == nil; notFound || v.progress.Seq == 0 { // an update is stored just before its first event
			return notFound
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
	if notFound {
		return p, errors.Wrapf(ErrNotFound, "update %s", key)
	}
	return p, m.explain(err, fmt.Sprintf("update %s %s", key, goal), func() string { return "it is " + p.String() })
}

// updateReader reads one update round after round, and fetches its details only when its summary has changed.
type updateReader struct {
	feeds     *feed.Set
	key       UpdateKey
	returnsAt func(*updateView) bool // may be nil
	period    time.Duration          // between diagnoses, or 0 if problems are not reported during the wait

	view      *updateView
	diagnosis *wait.Diagnosis
	diagnosed time.Time           // the period of the last diagnosis
	failed    int                 // how many instances had failed by then
	began     map[int32]time.Time // when the update was first seen working on each instance
}

// read returns nil for an unknown update.
func (r *updateReader) read(ctx context.Context, round *poll.Round) (*updateView, error) {
	changed, err := r.hasChanged(ctx, round)
	if err != nil {
		return nil, err
	}
	if changed {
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
		r.diagnosis = cmp.Or(wait.Diagnose(ctx, r.feeds, round, r.key.Job, ids), r.diagnosis)
	}
	return r.view, nil
}

func (r *updateReader) needsDiagnosis(round *poll.Round) bool {
	if v := r.view; v.progress.Ended() || r.returnsAt != nil && r.returnsAt(v) {
		return v.hasFailures()
	}
	// Periods are aligned to the clock, so that all watchers diagnose in the same round and share the requests.
	return round.NearDeadline ||
		r.period > 0 && (r.view.progress.Failed != r.failed || !round.Sent().Truncate(r.period).Equal(r.diagnosed))
}

func (r *updateReader) hasChanged(ctx context.Context, round *poll.Round) (bool, error) {
	if r.view == nil {
		return true, nil
	}
	active, err := r.feeds.Summaries.Get(ctx, round, feed.ActiveUpdates(r.key.Job, r.key.ID))
	if err != nil {
		return false, err
	}
	return len(active) == 0 || *active[0].State != *r.view.summary.State || r.view.progress.Seq == 0, nil
}

// readDetails reads again if it catches the scheduler between an auto-pause and the outcome of the batch's last
// instance, which may be a failure. It soon gives up, since scheduler 0.22.0 stores that outcome only on resume.
func (r *updateReader) readDetails(ctx context.Context, round *poll.Round) (*updateView, error) {
	for pause := 20 * time.Millisecond; ; pause *= 4 {
		details, err := r.feeds.Details.Get(ctx, round, feed.UpdateKey(r.key))
		if details == nil {
			return nil, err
		}
		view, err := viewOfUpdate(r.key, details)
		if err != nil || !view.progress.AutoPaused || !view.hasInstanceIn(InstanceUpdating) || pause > time.Second {
			return view, err
		}
		if sleep(ctx, pause); ctx.Err() != nil {
			return view, nil
		}
	}
}

// updateView is what monitors keep of an update's details.
type updateView struct {
	summary   *aurora.JobUpdateSummary
	progress  Progress
	autoPause bool // the update pauses between batches
}

func viewOfUpdate(key UpdateKey, details *aurora.JobUpdateDetails) (*updateView, error) {
	if got := UpdateKeyOf(details.Update.Summary.Key); got != key {
		return nil, wire.Malformed("asked for update %q, and got %q", key, got)
	}
	in := details.Update.Instructions
	if _, err := instanceOrder(in); err != nil {
		return nil, wire.Malformed("update %q: %v", key, err)
	}
	_, autoPause := batch.Strategy(in.Settings)
	return &updateView{details.Update.Summary, UpdateProgress(details), autoPause}, nil
}

func (v *updateView) hasInstanceIn(states ...InstanceState) bool {
	return slices.ContainsFunc(v.progress.Instances, func(i InstanceProgress) bool { return slices.Contains(states, i.State) })
}

// unfinished returns the instances that the update has begun and not seen succeed.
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

// problems picks out those that concern the update: crashes during it, of instances that it has begun and not
// seen succeed, and the tasks that are pending, or slow to start or stop, of those that it is still working on.
func (r *updateReader) problems(v *updateView) []Problem {
	d := r.diagnosis
	if d == nil || v.summary == nil {
		return nil
	}
	states := make(map[int32]InstanceState, len(v.progress.Instances))
	for _, i := range v.progress.Instances {
		states[i.ID] = i.State
	}
	return problemsOf(d.Problems(func(t *aurora.ScheduledTask) bool {
		state := states[t.AssignedTask.InstanceId]
		if !task.IsEndStatus(t.Status) {
			slow := d.Sent.Sub(r.began[t.AssignedTask.InstanceId]) >= slowInstance && !v.progress.Ended()
			return (state == InstanceUpdating || state == InstanceRollingBack) && (slow || t.Status == aurora.ScheduleStatus_PENDING)
		}
		began, ended := task.Span(t)
		during := ended >= v.summary.State.CreatedTimestampMs && (!v.progress.Ended() || began <= v.summary.State.LastModifiedTimestampMs)
		return during && state != "" && state != InstanceWaiting && state != InstanceUpdated
	}))
}
