package scale

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// step is the next change to a job. The zero value is nothing.
type step struct {
	Plan
	model   int32                    // the instance that a scale-up copies
	request *aurora.JobUpdateRequest // for a scale-up that fills a gap, which addInstances cannot
	// dying are the ids that Add leaves out because they are still being killed.
	dying []int32
	// undecided means that there is no plan until the job has been read again.
	undecided bool
}

// decide works out how to bring the job to the count.
func (s *scaling) decide(ctx context.Context) (step, error) {
	if s.Count <= len(s.job.Instances) {
		return s.shrink()
	}
	summary, err := s.client.GetConfigSummary(ctx, s.key)
	if err != nil {
		return step{}, err
	}
	var updates []*aurora.JobUpdateDetails
	if len(summary.Groups) > 1 {
		if s.awaitsRecovery() {
			return step{undecided: true}, nil
		}
		if updates, err = s.client.GetJobUpdateDetails(ctx, aurora.JobUpdateQuery{JobKey: &s.key}); err != nil {
			return step{}, err
		}
	}
	var next step
	next.Add, next.dying = idsToAdd(s.active, s.Count-len(s.job.Instances))
	model, config := chooseModel(s.job, summary.Groups, updates)
	if config == nil || slices.ContainsFunc(next.Add, func(id int32) bool { return groupOf(summary.Groups, id) != nil }) {
		return step{undecided: true}, nil // the job has changed between the reads
	}
	next.model = model
	if next.Add[0] < *lease.NextInstance(s.active) {
		config, err = rollout.Sendable(ctx, s.client, config)
		next.request = s.fillRequest(config, next.Add)
	}
	return next, err
}

// awaitsRecovery reports whether to wait and see if instances that are running after a crash stay up.
func (s *scaling) awaitsRecovery() bool {
	young := availability.IDs(s.job.Where(func(in availability.Instance) bool { return in.State == availability.Young }))
	return len(young) > 0 && s.waits(&s.recoveryDue, Wait{Recovering: young, Limit: task.MinAgeAfterCrash})
}

func (s *scaling) shrink() (step, error) {
	isDown := func(in availability.Instance) bool { return in.State != availability.Healthy }
	isUp := func(in availability.Instance) bool { return !isDown(in) }
	order := s.job.Instances // those to keep come first
	if s.UnhealthyFirst {
		order = slices.Concat(s.job.Where(isUp), s.job.Where(isDown))
	}
	keep, kill := order[:s.Count], order[s.Count:]
	keptDown := availability.IDs(slices.DeleteFunc(slices.Clone(keep), isUp))
	killedUp := availability.IDs(slices.DeleteFunc(slices.Clone(kill), isDown))
	switch mostlyDown := 2*len(keptDown) > len(keep); {
	case len(kill) > 0 && (mostlyDown || s.UnhealthyFirst) && s.awaitsRecovery():
		return step{undecided: true}, nil
	case mostlyDown && len(killedUp) > 0:
		return step{}, &UnhealthyError{Unhealthy: keptDown, Healthy: killedUp}
	}
	return step{Plan: Plan{Kill: slices.Sorted(slices.Values(availability.IDs(kill)))}}, nil
}

// idsToAdd returns the n lowest free ids, and the ids below them that are being killed.
func idsToAdd(active []*aurora.ScheduledTask, n int) (add, dying []int32) {
	tasks := task.ByInstance(active)
	for id := int32(0); len(add) < n; id++ {
		if tasks[id] == nil {
			add = append(add, id)
		} else if !task.IsLive(tasks[id]) {
			dying = append(dying, id)
		}
	}
	return add, dying
}

// chooseModel returns the instance to copy, and its configuration. It prefers a healthy instance, then a configuration
// that was not given up, and then the commonest. Updates start at the lowest id, so in a tie the highest is the older.
func chooseModel(
	job availability.Job, groups []*aurora.ConfigGroup, updates []*aurora.JobUpdateDetails,
) (int32, *aurora.TaskConfig) {
	candidates := job.Where(func(in availability.Instance) bool { return in.State == availability.Healthy })
	if len(candidates) == 0 {
		candidates = job.Instances
	}
	members := map[*aurora.TaskConfig][]int32{}
	for _, in := range candidates {
		config := groupOf(groups, in.ID)
		members[config] = append(members[config], in.ID)
	}
	configs := slices.Collect(maps.Keys(members))
	givenUp := func(config *aurora.TaskConfig) bool { return config == nil || wasGivenUp(config, updates) }
	if trusted := slices.DeleteFunc(slices.Clone(configs), givenUp); len(trusted) > 0 {
		configs = trusted
	}
	best := slices.MaxFunc(configs, func(a, b *aurora.TaskConfig) int {
		return cmp.Or(len(members[a])-len(members[b]), cmp.Compare(slices.Max(members[a]), slices.Max(members[b])))
	})
	return slices.Max(members[best]), best
}

// groupOf returns an instance's configuration, or nil.
func groupOf(groups []*aurora.ConfigGroup, id int32) *aurora.TaskConfig {
	for _, group := range groups {
		if task.InRanges(group.Instances, id) {
			return group.Config
		}
	}
	return nil
}

// wasGivenUp reports whether the latest deploy of a configuration ended badly. The updates come latest first.
func wasGivenUp(config *aurora.TaskConfig, updates []*aurora.JobUpdateDetails) bool {
	for _, details := range updates {
		summary, desired := details.Update.Summary, details.Update.Instructions.DesiredState
		if desired != nil && !task.HasMark(summary, task.ScaleKey) && taskconfig.Equal(desired.Task, config) {
			return summary.State.Status != aurora.JobUpdateStatus_ROLLED_FORWARD
		}
	}
	return false
}

// fillRequest returns the update that adds instances. Its scope keeps it off the others. It takes all at once, so every
// task exists from its start and aborting it loses nothing. It tolerates every failure, so it removes none.
func (s *scaling) fillRequest(config *aurora.TaskConfig, add []int32) *aurora.JobUpdateRequest {
	n := int32(len(add))
	metadata := []*aurora.Metadata{{Key: task.ScaleKey, Value: strconv.Itoa(s.Count)}}
	for _, key := range slices.Sorted(maps.Keys(s.Metadata)) {
		metadata = append(metadata, &aurora.Metadata{Key: key, Value: s.Metadata[key]})
	}
	return &aurora.JobUpdateRequest{
		TaskConfig:    config,
		InstanceCount: max(*lease.NextInstance(s.active), slices.Max(add)+1),
		Metadata:      metadata,
		Settings: &aurora.JobUpdateSettings{
			UpdateStrategy:           &aurora.JobUpdateStrategy{QueueStrategy: &aurora.QueueJobUpdateStrategy{GroupSize: n}},
			UpdateGroupSize:          n,
			MaxFailedInstances:       n,
			UpdateOnlyTheseInstances: task.Ranges(add),
		},
	}
}
