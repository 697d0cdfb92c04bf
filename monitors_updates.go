package kiruna

import (
	"context"
	"fmt"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// MonitorJobUpdate waits for an update to end. The error is nil only for ROLLED_FORWARD, which can include tolerated
// failures: see Progress.Failed. Any other ending is an *UpdateError, and an unknown update is ErrNotFound.
//
// Like every monitor, it checks at once and then polls, outlasts failovers until its context ends, and returns what it
// last saw even with an error. Giving up the wait does not affect the update.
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
	filter, err := updateFilterOf(query)
	if err != nil {
		return nil, errors.Wrap(err, "update query")
	}
	var matches []*aurora.JobUpdateSummary
	if filter.id != "" {
		_, err := c.awaitUpdate(ctx, UpdateKeyOf(query.Key), "to match "+filter.String(), opts, func(v *updateView) (bool, error) {
			matches = filter.apply([]*aurora.JobUpdateSummary{v.summary})
			return len(matches) > 0, nil
		})
		if err != nil {
			return nil, err
		}
		return deepcopy.Of(matches), nil
	}

	m, err := c.newMonitor(ctx, opts, 0)
	if err != nil {
		return nil, err
	}
	defer m.stop()
	src := poll.Source[[]*aurora.JobUpdateSummary]{
		Read: func(ctx context.Context, r *poll.Round) ([]*aurora.JobUpdateSummary, error) {
			return c.polls.summaries.Get(ctx, r, filter)
		},
		ChangedBy: func(w poll.Write) bool {
			return w.All || w.Job != (aurora.JobKey{}) && unsetOr(filter.job, w.Job) && unsetOr(filter.role, w.Job.Role)
		},
	}
	err = follow(m, src, func(found []*aurora.JobUpdateSummary) bool {
		matches = found
		return len(matches) > 0
	}, nil)
	return deepcopy.Of(matches), m.explain(err, "an update to match "+filter.String(), func() string { return "none does" })
}

// updateFilterOf refuses the queries that no update could ever match.
func updateFilterOf(q aurora.JobUpdateQuery) (updateFilter, error) {
	f := updateFilter{role: q.GetRole(), user: q.GetUser(), offset: q.Offset, limit: max(q.Limit, 0)}
	switch {
	case q.Role != nil && f.role == "":
		return f, errors.New("role is set but empty")
	case q.User != nil && f.user == "":
		return f, errors.New("user is set but empty")
	case q.Offset < 0:
		return f, errors.Errorf("offset %d is negative", q.Offset)
	}
	if len(q.UpdateStatuses) > 0 {
		if err := checkWanted("update status", q.UpdateStatuses); err != nil {
			return f, err
		}
		f.statuses = updateStatusSetOf(q.UpdateStatuses...)
	}
	switch {
	case q.Key != nil:
		key := UpdateKeyOf(q.Key)
		if q.JobKey != nil && *q.JobKey != key.Job {
			return f, errors.New("key and jobKey name different jobs")
		}
		f.job, f.id = key.Job, key.ID
		return f, checkWatchedUpdate(key)
	case q.JobKey != nil:
		f.job = *q.JobKey
		return f, checkWatchedJob(f.job)
	}
	return f, nil
}

// String lists the terms that are set, other than the id.
func (f updateFilter) String() string {
	var terms []string
	if f.role != "" {
		terms = append(terms, fmt.Sprintf("role %q", f.role))
	}
	if f.job != (aurora.JobKey{}) {
		terms = append(terms, "job "+FormatJobKey(f.job))
	}
	if f.user != "" {
		terms = append(terms, fmt.Sprintf("user %q", f.user))
	}
	if f.statuses != 0 {
		terms = append(terms, "status "+text.List(f.statuses.list(), " or "))
	}
	if f.offset > 0 {
		terms = append(terms, fmt.Sprintf("offset %d", f.offset))
	}
	return "{" + text.List(terms, ", ") + "}"
}
