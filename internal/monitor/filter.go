package monitor

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// statusSet has a bit for each status.
type statusSet uint64

func statusSetOf(statuses ...aurora.JobUpdateStatus) statusSet {
	var set statusSet
	for _, s := range statuses {
		set |= 1 << uint64(s)
	}
	return set
}

func activeStatuses() statusSet { return statusSetOf(aurora.ACTIVE_JOB_UPDATE_STATES...) }

func (set statusSet) list() []aurora.JobUpdateStatus {
	var statuses []aurora.JobUpdateStatus
	for s := aurora.JobUpdateStatus(0); set>>s != 0; s++ {
		if set>>s&1 != 0 {
			statuses = append(statuses, s)
		}
	}
	return statuses
}

// UpdateFilter is a JobUpdateQuery that can be compared, merged with others, and applied to a reply. A field that
// is zero does not filter.
type UpdateFilter struct {
	role, user    string
	job           aurora.JobKey
	id            string // only with job
	statuses      statusSet
	offset, limit int32
}

// ActiveUpdates matches a job's active updates, or only the one with the id if that is not empty.
func ActiveUpdates(job aurora.JobKey, id string) UpdateFilter {
	return UpdateFilter{job: job, id: id, statuses: activeStatuses()}
}

func (f UpdateFilter) query() *aurora.JobUpdateQuery {
	q := &aurora.JobUpdateQuery{
		Role: rpc.NilIfZero(f.role), User: rpc.NilIfZero(f.user), UpdateStatuses: f.statuses.list(),
	}
	if f.limit > 0 { // the offset is left to Apply, since the scheduler would count leases towards it
		q.Limit = int32(min(int64(f.offset)+int64(f.limit), math.MaxInt32))
	}
	if f.id != "" {
		q.Key = &aurora.JobUpdateKey{Job: &f.job, ID: f.id}
	} else if f.job != (aurora.JobKey{}) {
		q.JobKey = &f.job
	}
	return q
}

// Apply returns what the scheduler would, given all the updates that might match in its order.
func (f UpdateFilter) Apply(summaries []*aurora.JobUpdateSummary) []*aurora.JobUpdateSummary {
	var matches []*aurora.JobUpdateSummary
	for _, s := range summaries {
		named := f.job == *s.Key.Job || f.job == aurora.JobKey{} && !lease.Is(s)
		inStatus := f.statuses == 0 || f.statuses&statusSetOf(s.State.Status) != 0
		if named && inStatus && unsetOr(f.role, s.Key.Job.Role) && unsetOr(f.user, s.User) && unsetOr(f.id, s.Key.ID) {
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

// coveringFilter returns a narrow filter that matches all that the given ones can. Each must name statuses.
func coveringFilter(filters []UpdateFilter) UpdateFilter {
	all := UpdateFilter{
		role: common(filters, func(f UpdateFilter) string { return cmp.Or(f.role, f.job.Role) }),
		user: common(filters, func(f UpdateFilter) string { return f.user }),
		job:  common(filters, func(f UpdateFilter) aurora.JobKey { return f.job }),
	}
	for _, f := range filters {
		all.statuses |= f.statuses
	}
	return all
}

// common returns the value of a field if all the items have the same, and otherwise zero.
func common[T any, F comparable](items []T, field func(T) F) (value F) {
	if slices.ContainsFunc(items, func(item T) bool { return field(item) != field(items[0]) }) {
		return value
	}
	return field(items[0])
}

// FilterOf converts a query whose statuses are known ones. Its key, if any, must be of the same job as its job key.
func FilterOf(q aurora.JobUpdateQuery) UpdateFilter {
	key := task.UpdateKeyOf(q.Key)
	if q.JobKey != nil {
		key.Job = *q.JobKey
	}
	return UpdateFilter{
		role: q.GetRole(), user: q.GetUser(), job: key.Job, id: key.ID,
		statuses: statusSetOf(q.UpdateStatuses...), offset: q.Offset, limit: max(q.Limit, 0),
	}
}

// ChangedBy reports whether a write may have changed which updates match.
func (f UpdateFilter) ChangedBy(w poll.Write) bool {
	return w.All || w.Job != (aurora.JobKey{}) && unsetOr(f.job, w.Job) && unsetOr(f.role, w.Job.Role)
}

// String lists the terms that are set, other than the id.
func (f UpdateFilter) String() string {
	var terms []string
	if f.role != "" {
		terms = append(terms, fmt.Sprintf("role %q", f.role))
	}
	if f.job != (aurora.JobKey{}) {
		terms = append(terms, fmt.Sprintf("job %s/%s/%s", f.job.Role, f.job.Environment, f.job.Name))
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
