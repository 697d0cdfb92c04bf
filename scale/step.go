package scale

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// growthKey marks a growth in its update's metadata. Other processes read it, and so does Client.Deploy.
const growthKey = "kiruna.scale"

// isGrowth reports whether a target, in any process, started an active update. Once a person has paused it or rolled it
// back, it is theirs.
func isGrowth(update *aurora.JobUpdateSummary) bool {
	return update != nil && update.State.Status == aurora.JobUpdateStatus_ROLLING_FORWARD &&
		slices.ContainsFunc(update.Metadata, func(m *aurora.Metadata) bool { return m.Key == growthKey })
}

// size is a job's active instances, ascending.
type size struct {
	staying, dying []int32
}

func sizeOf(tasks []*aurora.ScheduledTask) (s size) {
	for _, task := range tasks {
		if id := task.AssignedTask.InstanceId; task.Status == aurora.ScheduleStatus_KILLING {
			s.dying = append(s.dying, id)
		} else {
			s.staying = append(s.staying, id)
		}
	}
	slices.Sort(s.dying)
	slices.Sort(s.staying)
	s.staying = slices.Compact(s.staying) // a read can catch a task beside its replacement
	return s
}

// move is the next thing to do to a job. The zero value is nothing.
type move struct {
	add, kill []int32
	// crowded means that some of add are higher than they need be, because lower instances are still being killed.
	// Until they have ended, the scheduler counts them as present and would not add them.
	crowded bool
}

// next decides how to bring a job to count instances.
func next(now kiruna.JobSnapshot, count int) (move, error) {
	s := sizeOf(now.Tasks)
	switch {
	case now.Update != nil && !isGrowth(now.Update):
		return move{}, errors.Wrapf(ErrSkipped, "update %q is %s", kiruna.UpdateKeyOf(now.Update.Key), now.Update.State.Status)
	case len(s.staying) == 0:
		return move{}, errors.Wrap(kiruna.ErrNotFound, "an active instance to copy")
	case slices.ContainsFunc(now.Tasks, func(t *aurora.ScheduledTask) bool { return !t.AssignedTask.Task.IsService }):
		return move{}, errors.New("only a service can be scaled")
	case count < len(s.staying):
		return move{kill: s.staying[count:]}, nil
	}
	var m move
	for id := int32(0); len(s.staying)+len(m.add) < count; id++ {
		if has(s.dying, id) {
			m.crowded = true
		} else if !has(s.staying, id) {
			m.add = append(m.add, id)
		}
	}
	return m, nil
}

func has(ascending []int32, id int32) bool {
	_, found := slices.BinarySearch(ascending, id)
	return found
}

// liveConfig returns the configuration that most of the instances have, or nil. Updates go upwards and canaries sit
// low, so in a tie the one with the highest instance is the better tried.
func liveConfig(groups []*aurora.ConfigGroup, instances []int32) *aurora.TaskConfig {
	var (
		best                *aurora.TaskConfig
		mostCount, mostHigh int
	)
	for _, group := range groups {
		count, high := 0, 0
		for _, id := range instances {
			if inGroup(group, id) {
				count, high = count+1, int(id)
			}
		}
		if cmp.Or(cmp.Compare(count, mostCount), cmp.Compare(high, mostHigh)) > 0 {
			best, mostCount, mostHigh = group.Config, count, high
		}
	}
	return best
}

func inGroup(group *aurora.ConfigGroup, id int32) bool {
	return slices.ContainsFunc(group.Instances, func(r *aurora.Range) bool { return r.First <= id && id <= r.Last })
}

// anyActive reports whether the groups hold one of the instances.
func anyActive(groups []*aurora.ConfigGroup, instances []int32) bool {
	return slices.ContainsFunc(instances, func(id int32) bool {
		return slices.ContainsFunc(groups, func(group *aurora.ConfigGroup) bool { return inGroup(group, id) })
	})
}

func rangesOf(ascending []int32) (ranges []*aurora.Range) {
	for i, id := range ascending {
		if i == 0 || ascending[i-1] != id-1 {
			ranges = append(ranges, &aurora.Range{First: id})
		}
		ranges[len(ranges)-1].Last = id
	}
	return ranges
}

// growth returns the update that adds instances. Its scope keeps it off the others, whatever their configurations.
// It takes all at once, so every task exists from its start and ending it early loses nothing; it tolerates every
// failure, so it removes none.
func growth(config *aurora.TaskConfig, staying, add []int32, action Action) *aurora.JobUpdateRequest {
	n := int32(len(add))
	settings := &aurora.JobUpdateSettings{
		UpdateStrategy:           &aurora.JobUpdateStrategy{QueueStrategy: &aurora.QueueJobUpdateStrategy{GroupSize: n}},
		UpdateGroupSize:          n,
		MaxFailedInstances:       n,
		UpdateOnlyTheseInstances: rangesOf(add),
	}
	metadata := []*aurora.Metadata{{Key: growthKey, Value: strconv.Itoa(action.Count)}}
	for _, key := range slices.Sorted(maps.Keys(action.Metadata)) {
		metadata = append(metadata, &aurora.Metadata{Key: key, Value: action.Metadata[key]})
	}
	return &aurora.JobUpdateRequest{
		TaskConfig:    config,
		InstanceCount: max(slices.Max(staying), slices.Max(add)) + 1,
		Settings:      settings,
		Metadata:      metadata,
	}
}
