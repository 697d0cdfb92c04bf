package scale

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// step is the next change to a job. The zero value is nothing.
type step struct {
	add, kill []int32
	// dying are the ids that add leaves out because they are still being killed, so the scheduler would not add them.
	dying []int32
}

// next decides how to bring a job to count instances.
func next(now rollout.Job, count int) (step, error) {
	live, active := liveInstances(now.Tasks), task.Instances(now.Tasks)
	switch {
	case now.Update != nil && !task.IsScaleUp(now.Update):
		return step{}, errors.Wrapf(ErrSkipped, "update %q is %s", kiruna.UpdateKeyOf(now.Update.Key), now.Update.State.Status)
	case len(live) == 0:
		return step{}, errors.Wrap(kiruna.ErrNotFound, "an active instance to copy")
	case slices.ContainsFunc(now.Tasks, func(t *aurora.ScheduledTask) bool { return !t.AssignedTask.Task.IsService }):
		return step{}, errors.New("only a service can be scaled")
	case count < len(live):
		return step{kill: live[count:]}, nil
	}
	var m step
	for id := int32(0); len(live)+len(m.add) < count; id++ {
		if !has(active, id) {
			m.add = append(m.add, id)
		} else if !has(live, id) {
			m.dying = append(m.dying, id)
		}
	}
	return m, nil
}

func liveInstances(tasks []*aurora.ScheduledTask) []int32 { return task.Instances(task.Live(tasks)) }

func has(ascending []int32, id int32) bool {
	_, found := slices.BinarySearch(ascending, id)
	return found
}

// commonestConfig returns the configuration that most of the instances have, or nil. Updates start at the lowest
// id, so in a tie it takes that of the highest instance, which is the older one.
func commonestConfig(groups []*aurora.ConfigGroup, instances []int32) *aurora.TaskConfig {
	var (
		best                *aurora.TaskConfig
		mostCount, mostHigh int
	)
	for _, group := range groups {
		count, high := 0, 0
		for _, id := range instances {
			if task.InRanges(group.Instances, id) {
				count, high = count+1, int(id)
			}
		}
		if cmp.Or(cmp.Compare(count, mostCount), cmp.Compare(high, mostHigh)) > 0 {
			best, mostCount, mostHigh = group.Config, count, high
		}
	}
	return best
}

// anyActive reports whether the groups hold one of the instances.
func anyActive(groups []*aurora.ConfigGroup, instances []int32) bool {
	return slices.ContainsFunc(instances, func(id int32) bool {
		return slices.ContainsFunc(groups, func(group *aurora.ConfigGroup) bool { return task.InRanges(group.Instances, id) })
	})
}

// scaleUpRequest returns the update that adds instances. Its scope keeps it off the others, whatever their configurations.
// It takes all at once, so every task exists from its start and ending it early loses nothing; it tolerates every
// failure, so it removes none.
func scaleUpRequest(config *aurora.TaskConfig, live, add []int32, action Action) *aurora.JobUpdateRequest {
	n := int32(len(add))
	settings := &aurora.JobUpdateSettings{
		UpdateStrategy:           &aurora.JobUpdateStrategy{QueueStrategy: &aurora.QueueJobUpdateStrategy{GroupSize: n}},
		UpdateGroupSize:          n,
		MaxFailedInstances:       n,
		UpdateOnlyTheseInstances: task.Ranges(add),
	}
	metadata := []*aurora.Metadata{{Key: task.ScaleKey, Value: strconv.Itoa(action.Count)}}
	for _, key := range slices.Sorted(maps.Keys(action.Metadata)) {
		metadata = append(metadata, &aurora.Metadata{Key: key, Value: action.Metadata[key]})
	}
	return &aurora.JobUpdateRequest{
		TaskConfig:    config,
		InstanceCount: max(slices.Max(live), slices.Max(add)) + 1,
		Settings:      settings,
		Metadata:      metadata,
	}
}
