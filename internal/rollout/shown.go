package rollout

import (
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// Shown is what a plan showed: a goal, and what it would do to the instances as they were.
type Shown struct {
	Goal Goal
	Diff *Diff
}

// IsFor reports whether the plan was made for a goal.
func (s Shown) IsFor(g Goal) bool {
	return s.Diff != nil && s.Goal.fingerprint.Equals(g.fingerprint)
}

// RevertKeepsCount reports whether the plan is that of a revert which leaves the count alone, as after a scale.
func (s Shown) RevertKeepsCount() bool { return s.Goal.isRevert() && s.Goal.keepCount }

// Surprise describes what an update would now do that the plan did not show, or returns "". It may do less, since
// someone may have made a part of the same change.
func (s Shown) Surprise(now *Diff) string {
	for _, kind := range []struct {
		action Action
		done   string
	}{{Remove, "removed"}, {Update, "replaced"}, {Add, "added"}} {
		if ids := s.unshown(now, kind.action); len(ids) > 0 {
			return fmt.Sprintf("%s would be %s otherwise than planned", task.NameInstances(ids), kind.done)
		}
	}
	// A revert restores the count only of a job that nobody has scaled, so even doing less than was shown is wrong.
	if s.Goal.isRevert() && !s.Goal.keepCount && s.size(now) != s.size(s.Diff) {
		return "it has been scaled"
	}
	return ""
}

// size counts the instances that a diff finds, without those that were spares when the plan was made.
func (s Shown) size(d *Diff) int {
	isSpare := func(id int32) bool { return slices.Contains(s.Diff.spares, id) }
	return len(slices.DeleteFunc(d.Instances(Update, Remove, Keep), isSpare))
}

// unshown returns the instances that would get an action which the plan did not show for their configuration.
func (s Shown) unshown(now *Diff, action Action) (ids []int32) {
	shownConfigs, _ := s.Diff.Groups(action)
	configs, instances := now.Groups(action)
	for _, config := range configs {
		alike := slices.DeleteFunc(slices.Clone(shownConfigs), func(shown *aurora.TaskConfig) bool {
			return action != Add && !taskconfig.Equal(shown, config) && !taskconfig.Same(shown, config)
		})
		// An autoscaler adds copies of the instances that the plan saw, so under keepCount their ids don't matter.
		if len(alike) > 0 && action == Update && s.Goal.keepCount {
			continue
		}
		for _, id := range instances[config] {
			if action == Update && s.Diff.actions[id] == Add && slices.Contains(s.Diff.spares, id) {
				continue // a spare has become the instance that was to be added
			}
			if s.Diff.actions[id] != action || !slices.Contains(alike, s.Diff.configs[id]) {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return ids
}
