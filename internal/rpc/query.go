package rpc

import (
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// MaxHostsPerCall keeps the generated writer's quadratic search for duplicates to milliseconds.
const MaxHostsPerCall = 2000

// MaxQueryTerms is the most job keys, task ids or hosts in one query. The scheduler's cost is that number times the
// tasks it considers.
const MaxQueryTerms = 500

// InParts runs a query, split by its long sets unless it asks for a page.
func InParts[T any](query aurora.TaskQuery, run func(*aurora.TaskQuery) ([]T, error)) ([]T, error) {
	query, err := DedupQuery(query)
	if err != nil {
		return nil, err
	}
	parts := []aurora.TaskQuery{query}
	if query.GetOffset() <= 0 && query.GetLimit() <= 0 {
		parts = splitBy(parts, func(q *aurora.TaskQuery) *[]string { return &q.TaskIds })
		parts = splitBy(parts, func(q *aurora.TaskQuery) *[]*aurora.JobKey { return &q.JobKeys })
		parts = splitBy(parts, func(q *aurora.TaskQuery) *[]string { return &q.SlaveHosts })
	}
	all := []T{}
	for _, part := range parts {
		found, err := run(&part)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// splitBy splits each query whose given set is too long. A task matches one member at most, so no part repeats another.
func splitBy[T any](queries []aurora.TaskQuery, set func(*aurora.TaskQuery) *[]T) []aurora.TaskQuery {
	var parts []aurora.TaskQuery
	for _, query := range queries {
		if len(*set(&query)) == 0 {
			parts = append(parts, query)
		}
		for chunk := range slices.Chunk(*set(&query), MaxQueryTerms) {
			*set(&query) = chunk
			parts = append(parts, query)
		}
	}
	return parts
}

// DedupQuery returns a query without the duplicates that the generated writers refuse.
func DedupQuery(q aurora.TaskQuery) (aurora.TaskQuery, error) {
	if slices.Contains(q.JobKeys, nil) {
		return q, errors.New("the query has a nil job key")
	}
	q.TaskIds, q.SlaveHosts = SortedSet(q.TaskIds), SortedSet(q.SlaveHosts)
	q.Statuses, q.InstanceIds = SortedSet(q.Statuses), SortedSet(q.InstanceIds)
	seen := make(map[aurora.JobKey]bool, len(q.JobKeys))
	q.JobKeys = slices.DeleteFunc(slices.Clone(q.JobKeys), func(key *aurora.JobKey) bool {
		duplicate := seen[*key]
		seen[*key] = true
		return duplicate
	})
	return q, nil
}

// SortedSet returns a sorted copy without duplicates. Nil stays nil, which keeps a field off the wire.
func SortedSet[T string | int32 | aurora.ScheduleStatus | aurora.JobUpdateStatus](items []T) []T {
	items = slices.Clone(items)
	slices.Sort(items)
	return slices.Compact(items)
}

// NilIfZero returns a pointer to v or, for the zero value, nil, which keeps a field off the wire. In a query, an empty
// term would match nothing.
func NilIfZero[T comparable](v T) *T {
	if v == *new(T) {
		return nil
	}
	return &v
}
