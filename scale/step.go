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

// state is what a step is decided from. Its lists of instances are ascending.
type state struct {
	rollout.Job
	live    []int32               // active, and not being killed
	configs []*aurora.ConfigGroup // read only for a scale-up
	// These are read only where they can change the step.
	healthy, recovering []int32
}

// step is the next change to a job. The zero value is nothing.
type step struct {
	Plan
	config *aurora.TaskConfig // for Add
	// dying are the ids that Add leaves out because they are still being killed, so the scheduler would not add them.
	dying []int32
	// undecided means that there is no plan until it is known whether the recovering instances stay up.
	undecided bool
}

// nextStep decides how to bring a job to the action's count.
func nextStep(now state, action Action) (s step, err error) {
	if err := checkScalable(now); err != nil {
		return step{}, err
	}
	if action.Count < len(now.live) {
		return shrinkStep(now, action)
	}
	if len(now.recovering) > 0 {
		return step{undecided: true}, nil
	}
	s.Add, s.dying = idsToAdd(now.Tasks, action.Count)
	s.config = cmp.Or(commonestConfig(now.configs, now.healthy), commonestConfig(now.configs, now.live))
	return s, nil
}

func checkScalable(now state) error {
	switch {
	case now.Update != nil && !task.IsScaleUp(now.Update):
		return errors.Wrapf(ErrSkipped, "update %q is %s", kiruna.UpdateKeyOf(now.Update.Key), now.Update.State.Status)
	case len(now.live) == 0:
		return errors.Wrap(kiruna.ErrNotFound, "an active instance to copy")
	case slices.ContainsFunc(now.Tasks, func(t *aurora.ScheduledTask) bool { return !t.AssignedTask.Task.IsService }):
		return errors.New("only a service can be scaled")
	}
	return nil
}

func shrinkStep(now state, action Action) (step, error) {
	order := now.live // those to keep come first
	if action.UnhealthyFirst {
		order = slices.Concat(split(now.live, now.healthy))
	}
	keep, kill := order[:action.Count], slices.Sorted(slices.Values(order[action.Count:]))
	_, keptDown := split(keep, now.healthy)
	killedUp, _ := split(kill, now.healthy)
	switch mostlyDown := 2*len(keptDown) > len(keep); {
	case len(now.recovering) > 0 && (mostlyDown || action.UnhealthyFirst):
		return step{undecided: true}, nil
	case mostlyDown && len(killedUp) > 0:
		return step{}, errors.WithStack(&UnhealthyError{Unhealthy: keptDown, Healthy: killedUp})
	}
	return step{Plan: Plan{Kill: kill}}, nil
}

// idsToAdd returns the lowest free ids that bring a job to count, and the ids below them that are being killed.
func idsToAdd(tasks []*aurora.ScheduledTask, count int) (add, dying []int32) {
	live, active := liveInstances(tasks), task.Instances(tasks)
	for id := int32(0); len(live)+len(add) < count; id++ {
		if !has(active, id) {
			add = append(add, id)
		} else if !has(live, id) {
			dying = append(dying, id)
		}
	}
	return add, dying
}

// split parts ids into those that are in an ascending set, and the rest.
func split(ids, set []int32) (in, out []int32) {
	for _, id := range ids {
		if has(set, id) {
			in = append(in, id)
		} else {
			out = append(out, id)
		}
	}
	return in, out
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
		TaskConfig:    rollout.AsStored(config),
		InstanceCount: max(slices.Max(live), slices.Max(add)) + 1,
		Settings:      settings,
		Metadata:      metadata,
	}
}
