package sim

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// maxRange bounds the instance ids that one request can make the model list.
const maxRange = 1 << 20

// A layout gives instances their configurations.
type layout map[int32]*config

func (l layout) ids() []int32 { return slices.Sorted(maps.Keys(l)) }

// groups lists each distinct configuration once, with its instances as ranges.
func (l layout) groups() []*aurora.ConfigGroup {
	var groups []*aurora.ConfigGroup
	for _, id := range l.ids() {
		i := slices.IndexFunc(groups, func(g *aurora.ConfigGroup) bool { return l[id].Equals(g.Config) })
		if i < 0 {
			only := []*aurora.Range{{First: id, Last: id}}
			groups = append(groups, &aurora.ConfigGroup{Config: l[id].TaskConfig, Instances: only})
		} else if g := groups[i]; g.Instances[len(g.Instances)-1].Last == id-1 {
			g.Instances[len(g.Instances)-1].Last = id
		} else {
			g.Instances = append(g.Instances, &aurora.Range{First: id, Last: id})
		}
	}
	return groups
}

// split returns the instances that other has too, and those that it has not.
func (l layout) split(other layout) (shared, own layout) {
	shared, own = layout{}, layout{}
	for id, c := range l {
		if other[id] != nil {
			shared[id] = c
		} else {
			own[id] = c
		}
	}
	return shared, own
}

// A diff is what an update would do. A changed instance is in both before and after.
type diff struct {
	before, after, unchanged layout
	scope                    filter[int32]
}

func (j *job) diff(c *config, count int32, only []*aurora.Range) (diff, *aurora.Response) {
	if count < 0 {
		return diff{}, failure("Invalid range: [0..%d)", count)
	}
	if count > maxRange {
		return diff{}, checkCount(int(count))
	}
	scope, refusal := scopeOf(only)
	d := diff{before: layout{}, after: layout{}, unchanged: layout{}, scope: scope}
	for id, t := range j.active {
		if !scope.admits(id) || id < count && t.config.equal(c) {
			d.unchanged[id] = t.config
		} else {
			d.before[id] = t.config
		}
	}
	for id := range count {
		if scope.admits(id) && d.unchanged[id] == nil {
			d.after[id] = c
		}
	}
	return d, refusal
}

func scopeOf(ranges []*aurora.Range) (filter[int32], *aurora.Response) {
	scope := filter[int32]{}
	ranges = slices.Clone(ranges)
	slices.SortFunc(ranges, func(a, b *aurora.Range) int { return cmp.Compare(a.First, b.First) })
	for i, r := range ranges {
		switch {
		case r.First > r.Last || int64(len(scope))+int64(r.Last)-int64(r.First) > maxRange:
			return nil, failure("Invalid range: [%d..%d]", r.First, r.Last)
		case i > 0 && r.First <= ranges[i-1].Last:
			return nil, failure("Overlapping ranges not permitted but found [%d..%d] overlapping [%d..%d]",
				ranges[i-1].First, ranges[i-1].Last, r.First, r.Last)
		}
		for n := range r.Last - r.First + 1 {
			scope[r.First+n] = true
		}
	}
	return scope, nil
}

// irrelevant returns the ids in the scope that are neither active nor to be added.
func (d diff) irrelevant() []int32 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.scope)), func(id int32) bool {
		return cmp.Or(d.before[id], d.after[id], d.unchanged[id]) != nil
	})
}

// order lists the instances as an update takes them: added, then changed, then removed.
func (d diff) order() []int32 {
	changed, removed := d.before.split(d.after)
	_, added := d.after.split(d.before)
	return slices.Concat(added.ids(), changed.ids(), removed.ids())
}

func (s *Scheduler) getJobUpdateDiff(a *aurora.ReadOnlySchedulerGetJobUpdateDiffArgs) *aurora.Response {
	req := a.Request
	if req == nil || req.TaskConfig == nil {
		return bareFailure()
	}
	c, refusal := s.checkTask(req.TaskConfig, req.InstanceCount)
	switch {
	case refusal != nil:
		return refusal
	case s.jobOrEmpty(*c.Job).cron != nil:
		return invalid("Cron jobs are not supported.")
	case req.Settings == nil:
		return bareFailure()
	}
	d, refusal := s.jobOrEmpty(*c.Job).diff(c, req.InstanceCount, req.Settings.UpdateOnlyTheseInstances)
	if refusal != nil {
		return refusal
	}
	changed, removed := d.before.split(d.after)
	_, added := d.after.split(d.before)
	return result(&aurora.Result_{GetJobUpdateDiffResult_: &aurora.GetJobUpdateDiffResult_{
		Add: added.groups(), Remove: removed.groups(), Update: changed.groups(), Unchanged: d.unchanged.groups(),
	}})
}
