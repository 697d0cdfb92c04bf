package kiruna

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/batch"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/transport"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// fewUpdateQueries is how many narrow queries are cheaper than a broad one that brings history or task configs.
const fewUpdateQueries = 4

// updateStatusSet has a bit for each status.
type updateStatusSet uint64

func updateStatusSetOf(statuses ...aurora.JobUpdateStatus) updateStatusSet {
	var set updateStatusSet
	for _, s := range statuses {
		set |= 1 << uint64(s)
	}
	return set
}

func (set updateStatusSet) list() []aurora.JobUpdateStatus {
	var statuses []aurora.JobUpdateStatus
	for s := aurora.JobUpdateStatus(0); set>>s != 0; s++ {
		if set>>s&1 != 0 {
			statuses = append(statuses, s)
		}
	}
	return statuses
}

// updateFilter is a JobUpdateQuery that can be compared, merged with others, and applied to a reply. A field that
// is zero does not filter.
type updateFilter struct {
	role, user    string
	job           aurora.JobKey
	id            string // only with job
	statuses      updateStatusSet
	offset, limit int32
}

// activeUpdates matches a job's active updates, or only the one with the id if that is not empty.
func activeUpdates(job aurora.JobKey, id string) updateFilter {
	return updateFilter{job: job, id: id, statuses: updateStatusSetOf(aurora.ACTIVE_JOB_UPDATE_STATES...)}
}

func (f updateFilter) query() *aurora.JobUpdateQuery {
	q := &aurora.JobUpdateQuery{UpdateStatuses: f.statuses.list(), Offset: f.offset, Limit: f.limit}
	if f.role != "" {
		q.Role = &f.role
	}
	if f.user != "" {
		q.User = &f.user
	}
	if f.id != "" {
		q.Key = &aurora.JobUpdateKey{Job: &f.job, ID: f.id}
	} else if f.job != (aurora.JobKey{}) {
		q.JobKey = &f.job
	}
	return q
}

// apply returns what the scheduler would, given all the updates that might match in its order.
func (f updateFilter) apply(summaries []*aurora.JobUpdateSummary) []*aurora.JobUpdateSummary {
	var matches []*aurora.JobUpdateSummary
	for _, s := range summaries {
		if unsetOr(f.role, s.Key.Job.Role) && unsetOr(f.user, s.User) && unsetOr(f.job, *s.Key.Job) && unsetOr(f.id, s.Key.ID) &&
			(f.statuses == 0 || f.statuses&updateStatusSetOf(s.State.Status) != 0) {
			matches = append(matches, s)
		}
	}
	matches = matches[min(int(f.offset), len(matches)):]
	if f.limit > 0 {
		matches = matches[:min(int(f.limit), len(matches))]
	}
	return matches
}

func unsetOr[T comparable](term, value T) bool {
	var unset T
	return term == unset || term == value
}

// coveringFilter returns the narrowest filter that matches all that the given ones can. Each must name statuses.
func coveringFilter(filters []updateFilter) updateFilter {
	var all updateFilter
	for i, f := range filters {
		if f.role == "" {
			f.role = f.job.Role
		}
		if i == 0 {
			all = updateFilter{role: f.role, user: f.user, job: f.job, statuses: f.statuses}
		}
		if f.role != all.role {
			all.role = ""
		}
		if f.user != all.user {
			all.user = ""
		}
		if f.job != all.job {
			all.job = aurora.JobKey{}
		}
		all.statuses |= f.statuses
	}
	return all
}

// pollSummaries answers all filters for active updates with one request. Each that reaches into history has its own,
// since a query that covered several could bring every update that the scheduler remembers.
func (c *Client) pollSummaries(ctx context.Context, filters []updateFilter, answer poll.Answer[updateFilter, []*aurora.JobUpdateSummary]) {
	var active, historic []updateFilter
	activeStatuses := updateStatusSetOf(aurora.ACTIVE_JOB_UPDATE_STATES...)
	for _, f := range filters {
		if f.statuses != 0 && f.statuses&^activeStatuses == 0 {
			active = append(active, f)
		} else {
			historic = append(historic, f)
		}
	}
	var running sync.WaitGroup
	running.Go(func() { inChunks(1, c.readSummaries)(ctx, historic, answer) })
	inChunks(len(filters), c.readSummaries)(ctx, active, answer)
	running.Wait()
}

func (c *Client) readSummaries(ctx context.Context, filters []updateFilter) (map[updateFilter][]*aurora.JobUpdateSummary, error) {
	asked := filters[0]
	if len(filters) > 1 {
		asked = coveringFilter(filters)
	}
	summaries, err := wire.SummariesOf(c.rpcNoRetry().GetJobUpdateSummaries(ctx, asked.query()))
	if err != nil {
		return nil, err
	}
	byJob := map[aurora.JobKey][]*aurora.JobUpdateSummary{}
	for _, s := range summaries {
		job := UpdateKeyOf(s.Key).Job
		byJob[job] = append(byJob[job], s)
	}
	if _, err := wire.Checked(byJob[aurora.JobKey{}], wire.CheckSummary); err != nil { // without a key, it could be anyone's
		return nil, badItemError{err}
	}
	byJob[aurora.JobKey{}] = summaries // in a filter, the zero key means any job

	matches := make(map[updateFilter][]*aurora.JobUpdateSummary, len(filters))
	for _, f := range filters {
		if _, err := wire.Checked(byJob[f.job], wire.CheckSummary); err != nil {
			return nil, badItemError{err}
		}
		rest := f
		rest.offset -= asked.offset // the scheduler has skipped those
		matches[f] = rest.apply(byJob[f.job])
	}
	return matches, nil
}

// updateView is what monitors keep of an update's details.
type updateView struct {
	summary   *aurora.JobUpdateSummary
	progress  Progress
	autoPause bool // the update pauses between batches
	// racy means that the details were read in the instant of their last event. Another event in that millisecond
	// would not show in the summary.
	racy bool
}

func viewOfUpdate(key UpdateKey, details *aurora.JobUpdateDetails, sent time.Time) (*updateView, error) {
	if err := wire.CheckDetails(details); err != nil {
		return nil, err
	}
	if got := UpdateKeyOf(details.Update.Summary.Key); got != key {
		return nil, wire.Malformed("asked for update %q, and got %q", key, got)
	}
	in := details.Update.Instructions
	if _, err := instanceOrder(in); err != nil {
		return nil, wire.Malformed("update %q: %v", key, err)
	}
	v := &updateView{summary: details.Update.Summary, progress: UpdateProgress(details)}
	_, v.autoPause = batch.Strategy(in.Settings)
	v.racy = sent.Sub(time.UnixMilli(v.summary.State.LastModifiedTimestampMs)).Abs() < 2*time.Millisecond
	return v, nil
}

// pollDetails reads updates' details. A query cannot list several keys, but monitors ask about updates that have just
// moved, which the scheduler sorts first, or else about active ones. So many keys are first sought in those two
// places, and only what is still missing is read by key.
func (c *Client) pollDetails(ctx context.Context, keys []UpdateKey, answer poll.Answer[UpdateKey, *updateView]) {
	if len(keys) > fewUpdateQueries {
		keys = c.sweepDetails(ctx, keys, updateFilter{limit: int32(2 * len(keys))}, answer)
	}
	if len(keys) > pollsAtOnce {
		keys = c.sweepDetails(ctx, keys, activeUpdates(aurora.JobKey{}, ""), answer)
	}
	inChunks(1, func(ctx context.Context, one []UpdateKey) (map[UpdateKey]*updateView, error) {
		key, sent := one[0], time.Now()
		found, err := c.readDetails(ctx, updateFilter{job: key.Job, id: key.ID})
		if err != nil || len(found) == 0 {
			return nil, err
		}
		view, err := viewOfUpdate(key, found[0], sent)
		return map[UpdateKey]*updateView{key: view}, err
	})(ctx, keys, answer)
}

// sweepDetails answers the keys that one broad query finds, and returns the others.
func (c *Client) sweepDetails(ctx context.Context, keys []UpdateKey, broad updateFilter, answer poll.Answer[UpdateKey, *updateView]) []UpdateKey {
	role := keys[0].Job.Role
	if !slices.ContainsFunc(keys, func(k UpdateKey) bool { return k.Job.Role != role }) {
		broad.role = role
	}
	sent := time.Now()
	all, err := c.readDetails(ctx, broad)
	if err != nil && !keyMayCause(err) && !transport.BrokenReply(err) {
		for _, key := range keys {
			answer(key, nil, err)
		}
		return nil
	}
	found := make(map[UpdateKey]*aurora.JobUpdateDetails, len(all))
	for _, details := range all {
		if wire.CheckDetails(details) == nil {
			found[UpdateKeyOf(details.Update.Summary.Key)] = details
		}
	}
	return slices.DeleteFunc(keys, func(key UpdateKey) bool {
		details, ok := found[key]
		if ok {
			view, err := viewOfUpdate(key, details, sent)
			answer(key, view, err)
		}
		return ok
	})
}

func (c *Client) readDetails(ctx context.Context, f updateFilter) ([]*aurora.JobUpdateDetails, error) {
	return wire.DetailsOf(c.rpcNoRetry().GetJobUpdateDetails(ctx, nil, f.query()))
}
