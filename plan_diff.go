package kiruna

import (
	"cmp"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/batch"
)

// updateDiff is the scheduler's diff, instance by instance.
type updateDiff struct {
	fates   map[int32]fate
	configs map[int32]*aurora.TaskConfig // of the active instances; those that are alike share one
	desired *aurora.TaskConfig           // nil if the diff adds nothing
}

// fate is what an update does to an instance.
type fate int

const (
	fateAdded fate = iota + 1
	fateUpdated
	fateRemoved
	fateUnchanged
	fateGone // it is being killed, and will not come back
)

func newUpdateDiff(reply *aurora.GetJobUpdateDiffResult_) (*updateDiff, error) {
	d := &updateDiff{fates: map[int32]fate{}, configs: map[int32]*aurora.TaskConfig{}}
	for f, groups := range map[fate][]*aurora.ConfigGroup{
		fateAdded: reply.Add, fateUpdated: reply.Update, fateRemoved: reply.Remove, fateUnchanged: reply.Unchanged,
	} {
		for _, group := range groups {
			ids, err := batch.IDs(group.Instances)
			if err != nil {
				return nil, err
			}
			for _, id := range ids {
				if d.fates[id] = f; f == fateAdded {
					d.desired = group.Config
				} else {
					d.configs[id] = group.Config
				}
			}
		}
	}
	return d, nil
}

// forget makes the diff what it will be once the dying instances have ended.
func (d *updateDiff) forget(request *aurora.JobUpdateRequest, dying []int32) {
	for _, id := range dying {
		switch d.fates[id] = fateGone; {
		case !inUpdateScope(request.Settings, id):
			delete(d.configs, id) // Deploy does not wait for it, so its quota is not free yet
		case id < request.InstanceCount:
			d.fates[id] = fateAdded
		}
	}
}

// checkScope refuses a scope that the scheduler takes in a diff, but not in an update.
func (d *updateDiff) checkScope(settings *aurora.JobUpdateSettings) error {
	for _, r := range settings.UpdateOnlyTheseInstances {
		for id := r.First; id <= r.Last; id++ {
			if f := d.fates[id]; f == 0 || f == fateGone {
				return errors.Errorf("update.only names instance %d, which the job neither has nor would get", id)
			}
		}
	}
	return nil
}

// ids returns the instances with a fate, ascending and never nil.
func (d *updateDiff) ids(f fate) []int32 {
	ids := []int32{}
	for id, other := range d.fates {
		if other == f {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// spare returns an instance that the job does not have.
func (d *updateDiff) spare() (id int32) {
	for d.fates[id] != 0 {
		id++
	}
	return id
}

// plan returns the parts of a plan that follow from the diff alone.
func (d *updateDiff) plan(request *aurora.JobUpdateRequest) *Plan {
	p := &Plan{
		Job:   *request.TaskConfig.Job,
		Added: d.ids(fateAdded), Updated: d.ids(fateUpdated), Removed: d.ids(fateRemoved), Unchanged: d.ids(fateUnchanged),
		Changes: []ConfigChange{},
		Quota:   QuotaCheck{Sufficient: true},
	}
	var sizes []int32
	sizes, p.AutoPause = batch.Strategy(request.Settings)
	p.Batches = append([][]int32{}, batch.Cut(slices.Concat(p.Added, p.Updated, p.Removed), sizes)...)
	if queue := request.Settings.UpdateStrategy.QueueStrategy; queue != nil {
		p.Queue = int(queue.GroupSize)
	}
	return p
}

// changesTo compares each configuration of the updated instances with the new one.
func (d *updateDiff) changesTo(config *aurora.TaskConfig) ([]ConfigChange, error) {
	groups := map[*aurora.TaskConfig][]int32{}
	for _, id := range d.ids(fateUpdated) {
		groups[d.configs[id]] = append(groups[d.configs[id]], id)
	}
	changes := []ConfigChange{}
	for old, ids := range groups {
		fields, err := fieldChanges(old, config)
		if err != nil {
			return nil, err
		}
		changes = append(changes, ConfigChange{Instances: ids, Fields: fields})
	}
	slices.SortFunc(changes, func(a, b ConfigChange) int { return cmp.Compare(a.Instances[0], b.Instances[0]) })
	return changes, nil
}
