package monitor

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// fewUpdates is how many queries for one update's details are cheaper than a broad one, which brings others' too.
const fewUpdates = 2

// maxOverRead is how many updates a broad query may bring for each that is wanted.
const maxOverRead = 10

// summaryPoll reads updates' summaries.
//
// A query cannot list several jobs, so one that covers them brings other jobs' updates too. If those are far more than
// the wanted ones, a few filters are asked about one by one, until they have read as much as that surplus.
type summaryPoll struct {
	scheduler
	surplus atomic.Int64 // in summaries
}

// fetch answers the filters for active updates with one request, as a rule. Each that can match ended updates has its
// own, since a query that covered several could bring every update that the scheduler remembers.
func (s *summaryPoll) fetch(ctx context.Context, filters []UpdateFilter, answer poll.Answer[UpdateFilter, []*aurora.JobUpdateSummary]) {
	var active, historic []UpdateFilter
	for _, f := range filters {
		if f.statuses != 0 && f.statuses&^activeStatuses() == 0 {
			active = append(active, f)
		} else {
			historic = append(historic, f)
		}
	}
	size := len(filters)
	if n := len(active); n > 1 && n <= maxInFlight && s.surplus.Add(-int64(n)) > 0 {
		size = 1
	}
	var running sync.WaitGroup
	running.Go(func() { inChunks(1, s.read)(ctx, historic, answer) })
	inChunks(size, s.read)(ctx, active, answer)
	running.Wait()
}

func (s *summaryPoll) read(ctx context.Context, filters []UpdateFilter) (map[UpdateFilter][]*aurora.JobUpdateSummary, error) {
	asked := filters[0]
	if len(filters) > 1 {
		asked = coveringFilter(filters)
	}
	summaries, err := s.readSummaries(ctx, asked)
	if err != nil {
		return nil, err
	}
	if len(filters) > 1 && len(summaries) > maxOverRead*len(filters) {
		s.surplus.Store(int64(len(summaries)))
	}
	byJob := map[aurora.JobKey][]*aurora.JobUpdateSummary{}
	for _, summary := range summaries {
		job := task.UpdateKeyOf(summary.Key).Job
		byJob[job] = append(byJob[job], summary)
	}
	// Without a key, an update could be anyone's.
	if _, err := rpc.Checked(byJob[aurora.JobKey{}], rpc.CheckSummary); err != nil {
		return nil, keyError{err}
	}
	byJob[aurora.JobKey{}] = summaries // in a filter, the zero key means any job

	matches := make(map[UpdateFilter][]*aurora.JobUpdateSummary, len(filters))
	for _, f := range filters {
		if _, err := rpc.Checked(byJob[f.job], rpc.CheckSummary); err != nil {
			return nil, keyError{err}
		}
		matches[f] = f.Apply(byJob[f.job])
	}
	return matches, nil
}

// readSummaries reads again without the limit if leases have used up some of it.
func (s *summaryPoll) readSummaries(ctx context.Context, f UpdateFilter) ([]*aurora.JobUpdateSummary, error) {
	query := f.query()
	summaries, err := rpc.SummariesOf(s.rpc().GetJobUpdateSummaries(ctx, query))
	isLease := func(u *aurora.JobUpdateSummary) bool { return lease.IsKey(task.UpdateKeyOf(u.Key).Job) }
	if err != nil || f.limit == 0 || !slices.ContainsFunc(summaries, isLease) {
		return summaries, err
	}
	query.Limit = 0
	return rpc.SummariesOf(s.rpc().GetJobUpdateSummaries(ctx, query))
}

// fetchDetails reads updates' details. A query cannot list several keys, but monitors ask about updates that have just
// changed, which the scheduler sorts first, or else about active ones. So many keys are first searched for in those two
// places, and only what is still missing is read by key.
func (s scheduler) fetchDetails(ctx context.Context, keys []task.UpdateKey, answer poll.Answer[task.UpdateKey, *aurora.JobUpdateDetails]) {
	if len(keys) > fewUpdates {
		keys = s.searchDetails(ctx, keys, UpdateFilter{limit: int32(2 * len(keys))}, answer)
	}
	if len(keys) > maxInFlight {
		active := UpdateFilter{statuses: activeStatuses(), limit: int32(maxOverRead * len(keys))}
		keys = s.searchDetails(ctx, keys, active, answer)
	}
	inChunks(1, s.readOneUpdate)(ctx, keys, answer)
}

func (s scheduler) readOneUpdate(ctx context.Context, keys []task.UpdateKey) (map[task.UpdateKey]*aurora.JobUpdateDetails, error) {
	found, err := s.readDetails(ctx, UpdateFilter{job: keys[0].Job, id: keys[0].ID})
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return map[task.UpdateKey]*aurora.JobUpdateDetails{keys[0]: found[0]}, rpc.CheckDetails(found[0])
}

// searchDetails answers the keys that one broad query finds, and returns the others.
func (s scheduler) searchDetails(ctx context.Context, keys []task.UpdateKey, broad UpdateFilter, answer poll.Answer[task.UpdateKey, *aurora.JobUpdateDetails]) []task.UpdateKey {
	broad.role = common(keys, func(k task.UpdateKey) string { return k.Job.Role })
	all, err := s.readDetails(ctx, broad)
	if err != nil && !keyMayCause(err) && !rpc.BrokenReply(err) {
		for _, key := range keys {
			answer(key, nil, err)
		}
		return nil
	}
	found := make(map[task.UpdateKey]*aurora.JobUpdateDetails, len(all))
	for _, details := range all {
		if rpc.CheckDetails(details) == nil {
			found[task.UpdateKeyOf(details.Update.Summary.Key)] = details
		}
	}
	return slices.DeleteFunc(keys, func(key task.UpdateKey) bool {
		details, ok := found[key]
		if ok {
			answer(key, details, nil)
		}
		return ok
	})
}

func (s scheduler) readDetails(ctx context.Context, f UpdateFilter) ([]*aurora.JobUpdateDetails, error) {
	return rpc.DetailsOf(s.rpc().GetJobUpdateDetails(ctx, nil, f.query()))
}
