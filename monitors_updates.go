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
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// MonitorJobUpdate waits for an update to end. The error is nil only for ROLLED_FORWARD, which can include tolerated
// failures: see Progress.Failed. Any other ending is an *UpdateError, and an unknown update is ErrNotFound.
//
// Like every monitor, it checks at once and then polls, waits through failovers until its context ends, and returns
// what it last saw even with an error. Giving up the wait does not affect the update.
func (c *Client) MonitorJobUpdate(ctx context.Context, key UpdateKey, opts ...MonitorOption) (Progress, error) {
	return c.MonitorJobUpdateStatus(ctx, key, []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLLED_FORWARD}, opts...)
}

// MonitorJobUpdateStatus waits until an update has one of the wanted statuses. If it ends in another, the error is an
// *UpdateError. A status that lasts less than the interval can be missed.
func (c *Client) MonitorJobUpdateStatus(ctx context.Context, key UpdateKey, want []aurora.JobUpdateStatus, opts ...MonitorOption) (Progress, error) {
	if err := checkWanted("update status", want); err != nil {
		return Progress{Key: key}, err
	}
	w := &updateWait{key: key, goal: func(v *updateView) (bool, error) {
		return slices.Contains(want, v.progress.Status), nil
	}}
	err := w.await(ctx, c, "to be "+text.List(want, " or "), opts)
	return w.progress, err
}

// MonitorAutoPausedUpdate waits until an update has paused itself after a batch, or has ended. Progress.AutoPaused
// tells which, and ApproveBatch starts the next batch. There is no pause after the last batch: the update is then
// ROLLED_FORWARD. Any other ending is an *UpdateError.
//
// It waits through a person's pause, and refuses at once an update that will never pause itself.
func (c *Client) MonitorAutoPausedUpdate(ctx context.Context, key UpdateKey, opts ...MonitorOption) (Progress, error) {
	w := &updateWait{key: key, goal: func(v *updateView) (bool, error) {
		switch _, autoPause := task.BatchStrategy(v.settings); {
		case autoPause:
			return v.progress.AutoPaused || v.progress.Status == aurora.JobUpdateStatus_ROLLED_FORWARD, nil
		case v.progress.Batches == 0:
			return false, errors.Errorf("update %s is a queue, which has no batches to auto-pause after", key)
		}
		return false, errors.Errorf("update %s does not auto-pause after its batches", key)
	}}
	err := w.await(ctx, c, "to finish a batch", opts)
	return w.progress, err
}

// MonitorJobUpdateQuery waits until at least one update matches the query, and returns all that do, newest first.
// With query.Key set it follows that one update: ErrNotFound if it is unknown, and an *UpdateError if it ends without
// matching. A term that is set but empty could match nothing, and is an error.
func (c *Client) MonitorJobUpdateQuery(ctx context.Context, query aurora.JobUpdateQuery, opts ...MonitorOption) ([]*aurora.JobUpdateSummary, error) {
	if err := checkUpdateQuery(query); err != nil {
		return nil, errors.Wrap(err, "update query")
	}
	filter := monitor.FilterOf(query)
	var matches []*aurora.JobUpdateSummary
	if query.Key != nil {
		w := &updateWait{key: UpdateKeyOf(query.Key), goal: func(v *updateView) (bool, error) {
			matches = filter.Apply([]*aurora.JobUpdateSummary{v.summary})
			return len(matches) > 0, nil
		}}
		if err := w.await(ctx, c, "to match "+filter.String(), opts); err != nil {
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
	err = m.explain(err, "an update to match "+filter.String(), func() string { return "none does" })
	return deepcopy.Of(matches), err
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

// updateGoal reports whether an update is as a monitor wants it, or why it never will be.
type updateGoal func(*updateView) (bool, error)

// updateWait reads one update round after round, and fetches its details only when its summary has changed.
//
// A Progress is large. It is kept here and passed by pointer, since copies in a few frames double the stack that each
// waiting monitor holds.
type updateWait struct {
	*monitorRun
	key    UpdateKey
	goal   updateGoal  // nil for a watcher
	failed func(error) // gets each round's failure that may pass; may be nil

	progress  Progress // the last that was seen
	view      *updateView
	diagnosis *monitor.Diagnosis
	diagnosed time.Time           // the period of the last diagnosis
	failures  int                 // how many instances had failed by then
	began     map[int32]time.Time // when the update was first seen working on each instance
}

// await follows the update until it reaches the goal, or ends.
func (w *updateWait) await(ctx context.Context, c *Client, what string, opts []MonitorOption) error {
	var (
		reached bool
		refusal error
	)
	err := w.run(ctx, c, what, opts, func() bool {
		reached, refusal = w.goal(w.view)
		return reached || refusal != nil
	})
	if err = cmp.Or(err, refusal); err != nil || reached {
		return err
	}
	return newUpdateError(&w.progress)
}

// run calls done after each round, until that returns true or the update ends.
func (w *updateWait) run(ctx context.Context, c *Client, what string, opts []MonitorOption, done func() bool) (err error) {
	w.progress.Key = w.key
	w.began = map[int32]time.Time{}
	var takes optionSet
	if w.goal != nil {
		takes = takesOnWait
	}
	if w.monitorRun, err = c.newMonitor(ctx, opts, takes, checkWatchedUpdate(w.key)); err != nil {
		return err
	}
	defer w.stop()

	src := poll.Source[*updateView]{Read: w.read, ChangedBy: monitor.ChangesUpdatesOf(w.key.Job), ExplainsTimeout: true}
	err = follow(w.monitorRun, src, func(v *updateView) bool {
		if v.progress.Seq == 0 { // an update is stored just before its first event
			return false
		}
		w.progress = v.progress
		w.progress.Problems = w.problems(v)
		if done() || w.progress.Ended() {
			return true
		}
		w.report(w.progress.Problems)
		return false
	}, func(err error) bool {
		if w.failed != nil {
			w.failed(err)
		}
		return false
	})
	return w.explainEnd(err, what)
}

func (w *updateWait) explainEnd(err error, what string) error {
	if errors.Is(err, ErrNotFound) {
		return errors.Wrapf(ErrNotFound, "update %s", w.key)
	}
	return w.explain(err, fmt.Sprintf("update %s %s", w.key, what), func() string {
		return "it is " + w.progress.String()
	})
}

func (w *updateWait) read(ctx context.Context, round *poll.Round) (*updateView, error) {
	changed := w.view == nil
	if !changed {
		active, err := w.client.polls.Summaries.Get(ctx, round, monitor.ActiveUpdates(w.key.Job, w.key.ID))
		if err != nil {
			return nil, err
		}
		changed = len(active) == 0 || *active[0].State != *w.view.summary.State || w.view.progress.Seq == 0
	}
	if changed {
		view, err := w.readDetails(ctx, round)
		if view == nil {
			return nil, cmp.Or(err, ErrNotFound)
		}
		w.view = view
	}
	var ids []int32
	for _, i := range w.view.progress.Instances {
		if i.State.unfinished() {
			ids = append(ids, i.ID)
			w.began[i.ID] = cmp.Or(w.began[i.ID], round.Sent())
		}
	}
	// Periods are aligned to the clock, so that all watchers diagnose in the same round and share the requests.
	if period := round.Sent().Truncate(diagnosisPeriod * w.interval); len(ids) > 0 && w.needsDiagnosis(round, period) {
		w.diagnosed = period
		w.failures = w.view.progress.Failed
		w.diagnosis = cmp.Or(monitor.Diagnose(ctx, w.client.polls, round, w.key.Job, ids), w.diagnosis)
	}
	return w.view, nil
}

func (w *updateWait) needsDiagnosis(round *poll.Round, period time.Time) bool {
	last := w.view.progress.Ended()
	if w.goal != nil && !last {
		last, _ = w.goal(w.view)
	}
	if last {
		return w.view.hasFailures()
	}
	reports := w.goal == nil || w.onWait != nil
	return round.NearDeadline || reports && (w.view.progress.Failed != w.failures || !period.Equal(w.diagnosed))
}

// readDetails reads again if it catches the scheduler between an auto-pause and the outcome of the batch's last
// instance, which may be a failure. It soon gives up, since scheduler 0.22.0 stores that outcome only on resume.
func (w *updateWait) readDetails(ctx context.Context, round *poll.Round) (*updateView, error) {
	for pause := 20 * time.Millisecond; ; pause *= 4 {
		details, err := w.client.polls.Details.Get(ctx, round, w.key)
		if details == nil {
			return nil, err
		}
		view, err := viewOfUpdate(w.key, details)
		if err != nil || !view.progress.AutoPaused || !view.hasInstanceIn(InstanceUpdating) || pause > time.Second {
			return view, err
		}
		if !poll.Sleep(ctx, pause) {
			return view, nil
		}
	}
}

// updateView is what monitors keep of an update's details.
type updateView struct {
	summary  *aurora.JobUpdateSummary
	progress Progress
	settings *aurora.JobUpdateSettings
}

func viewOfUpdate(key UpdateKey, details *aurora.JobUpdateDetails) (*updateView, error) {
	if got := UpdateKeyOf(details.Update.Summary.Key); got != key {
		return nil, rpc.Malformed("asked for update %q, and got %q", key, got)
	}
	in := details.Update.Instructions
	if _, err := instanceOrder(in); err != nil {
		return nil, rpc.Malformed("update %q: %v", key, err)
	}
	return &updateView{details.Update.Summary, UpdateProgress(details), in.Settings}, nil
}

func (v *updateView) hasInstanceIn(state InstanceState) bool {
	return slices.ContainsFunc(v.progress.Instances, func(i InstanceProgress) bool { return i.State == state })
}

// unfinished reports whether the update has begun the instance and not seen it succeed.
func (s InstanceState) unfinished() bool {
	return s != "" && s != InstanceWaiting && s != InstanceUpdated
}

func (v *updateView) hasFailures() bool {
	return v.progress.Failed > 0 || v.hasInstanceIn(InstanceRollbackFailed) ||
		v.progress.Status == aurora.JobUpdateStatus_FAILED || v.progress.Status == aurora.JobUpdateStatus_ROLLED_BACK
}

// problems picks out those that concern the update: crashes during it, of instances that it has begun and not
// seen succeed, and the tasks that are pending, or slow to start or stop, of those that it is still working on.
func (w *updateWait) problems(v *updateView) []Problem {
	d := w.diagnosis
	if d == nil {
		return nil
	}
	states := make(map[int32]InstanceState, len(v.progress.Instances))
	for _, i := range v.progress.Instances {
		states[i.ID] = i.State
	}
	return d.Problems(func(t *aurora.ScheduledTask) bool {
		state := states[t.AssignedTask.InstanceId]
		if !task.IsEndStatus(t.Status) {
			slow := d.Sent.Sub(w.began[t.AssignedTask.InstanceId]) >= slowInstance && !v.progress.Ended()
			working := state == InstanceUpdating || state == InstanceRollingBack
			return working && (slow || t.Status == aurora.ScheduleStatus_PENDING)
		}
		began, ended := task.Span(t)
		during := ended >= v.summary.State.CreatedTimestampMs &&
			(!v.progress.Ended() || began <= v.summary.State.LastModifiedTimestampMs)
		return during && state.unfinished()
	})
}
