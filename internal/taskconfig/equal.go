// Package taskconfig compares task configurations: as the scheduler does, and by their meaning. It also says what one
// asks for.
package taskconfig

import (
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Equal reports whether two configurations that the scheduler has filled in are the same. The generated Equals
// compares sets in order, and their order means nothing.
func Equal(a, b *aurora.TaskConfig) bool {
	if a == nil || b == nil {
		return a == b
	}
	return sameSet(a.Resources, b.Resources, (*aurora.Resource).Equals) &&
		sameSet(a.Constraints, b.Constraints, sameConstraint) &&
		sameSet(a.Metadata, b.Metadata, (*aurora.Metadata).Equals) &&
		sameSet(a.MesosFetcherUris, b.MesosFetcherUris, (*aurora.MesosFetcherURI).Equals) &&
		withoutSets(*a).Equals(withoutSets(*b))
}

func withoutSets(c aurora.TaskConfig) *aurora.TaskConfig {
	c.Resources, c.Constraints, c.Metadata, c.MesosFetcherUris = nil, nil, nil, nil
	return &c
}

func sameConstraint(a, b *aurora.Constraint) bool {
	x, y := valueOf(a), valueOf(b)
	if x == nil || y == nil {
		return a.Equals(b)
	}
	return a.Name == b.Name && x.Negated == y.Negated && sameSet(x.Values, y.Values, func(s, t string) bool { return s == t })
}

func valueOf(c *aurora.Constraint) *aurora.ValueConstraint {
	if c == nil || c.Constraint == nil {
		return nil
	}
	return c.Constraint.Value
}

func sameSet[T any](a, b []T, equal func(T, T) bool) bool {
	missing := func(x T) bool { return !slices.ContainsFunc(b, func(y T) bool { return equal(x, y) }) }
	return len(a) == len(b) && !slices.ContainsFunc(a, missing)
}
