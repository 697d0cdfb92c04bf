package history

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

const pruned = "the scheduler may have pruned it, since by default it keeps a job's last 10 updates, for 30 days"

func notFound(format string, args ...any) error {
	return fmt.Errorf("%w: %s", kiruna.ErrNotFound, fmt.Sprintf(format, args...))
}

// record is what a revert is worked out from.
type record struct {
	updates []update                // the latest first
	secrets []string                // that they mark
	tasks   []*aurora.ScheduledTask // the job's own live ones, with their whole configurations
}

func readRecord(ctx context.Context, c *kiruna.Client, job aurora.JobKey) (record, error) {
	// Tasks are read before updates, so that any update that made one of them is on record.
	tasks, _, err := lease.Of(c).ReadOwn(ctx, job, c.GetTasksStatus)
	if err != nil {
		return record{}, err
	}
	r := record{tasks: task.Live(tasks)}
	r.updates, r.secrets, err = readUpdates(ctx, c, job)
	switch {
	case err != nil || r.count() > 0:
		return r, err
	case len(r.updates) == 0:
		return r, errNoRecord
	}
	return r, notFound("the job has no instances, so it must be deployed afresh")
}

// count returns the job's highest instance id, plus one. While an update replaces its instances, it may have no live task.
func (r record) count() int32 {
	ids := task.Instances(r.tasks)
	if len(ids) == 0 && len(r.updates) > 0 && r.updates[0].Ended.IsZero() {
		ids = r.updates[0].Updated
	}
	return slices.Max(append([]int32{-1}, ids...)) + 1
}

// underWay returns the revert that has begun and not ended, or nil.
func (r record) underWay() *update {
	if len(r.updates) > 0 && r.updates[0].Kind == KindRevert && r.updates[0].Ended.IsZero() {
		return &r.updates[0]
	}
	return nil
}

func (r record) revert(to string) (*Revert, error) {
	latest := slices.IndexFunc(r.updates, func(u update) bool { return !task.HasMark(u.summary, task.ScaleKey) })
	// The same revert made again undoes the same deploy, even if another came between its plan and its start.
	if to == "" && latest >= 0 && isUndo(r.updates[latest].summary) {
		undone := r.updates[latest].Undoes
		latest = slices.IndexFunc(r.updates, func(u update) bool { return u.Key == undone })
	}
	if latest < 0 {
		return nil, notFound("no deploy is on record; %s", pruned)
	}
	if to == "" {
		return r.undo(latest)
	}
	found := slices.DeleteFunc(slices.Clone(r.updates), func(u update) bool { return !strings.HasPrefix(u.Key.ID, to) })
	switch {
	case len(found) == 0:
		return nil, notFound("the job has no update %q; %s", to, pruned)
	case len(found) > 1:
		return nil, notFound("the ids of %d updates start with %q", len(found), to)
	case found[0].config == nil:
		return nil, notFound("update %s only removed instances, and has no configuration of its own", found[0].Key.ID)
	}
	revert := r.newRevert(found[0].config, r.updates[latest])
	revert.To = found[0].Key
	mark := &aurora.Metadata{Key: task.RevertToKey, Value: revert.To.ID}
	revert.Request.Metadata = append(revert.Request.Metadata, mark)
	return revert, nil
}

func (r record) newRevert(config *aurora.TaskConfig, undone update) *Revert {
	revert, settings := &Revert{Undoes: undone.Key}, *undone.settings
	// A revert that has begun is picked up only by the same settings.
	if begun := r.underWay(); begun != nil {
		settings = *begun.settings
		_, revert.KeepPauses = task.BatchStrategy(begun.settings)
	}
	settings.UpdateOnlyTheseInstances = nil // instances that were added since have the new configuration too
	if config.SlaPolicy == nil {
		settings.SlaAware = nil // which the scheduler refuses without a policy
	}
	revert.Request = &aurora.JobUpdateRequest{
		TaskConfig: config, InstanceCount: r.count(), Settings: &settings,
		Metadata: append(taskconfig.SecretsMark(config, r.secrets),
			&aurora.Metadata{Key: task.RevertKey, Value: undone.Key.ID}),
	}
	return revert
}

// undo returns the revert of update i.
func (r record) undo(i int) (*Revert, error) {
	u := r.updates[i]
	var tried *update // its latest revert
	if j := slices.IndexFunc(r.updates[:i], func(later update) bool { return later.Undoes == u.Key }); j >= 0 {
		tried = &r.updates[j]
	}
	configs := r.workedBefore(i)
	switch {
	case len(configs) == 0:
		return nil, notFound("there is no earlier configuration that worked, from before update %s", u.Key.ID)
	case len(configs) > 1:
		return nil, fmt.Errorf("%w: they had %d configurations before update %s", ErrDiffered, len(configs), u.Key.ID)
	}
	// A revert that has begun was checked when it did.
	if others := r.differing(i, configs[0]); len(others) > 0 && (tried == nil || !tried.Ended.IsZero()) {
		return nil, fmt.Errorf("%w: %s did not have the configuration that update %s replaced",
			ErrDiffered, task.NameInstances(others), u.Key.ID)
	}
	revert := r.newRevert(configs[0], u)
	revert.latest = r.updates[0].Started
	r.restoreCount(revert, u, tried)
	return revert, nil
}

// workedBefore returns the configurations that update i replaced. For one that came from a deploy that did not succeed,
// it takes those which that deploy replaced.
func (r record) workedBefore(i int) []*aurora.TaskConfig {
	u := r.updates[i]
	configs := u.replaced()
	if len(u.Updated) == 0 { // it changed only the count
		for _, t := range r.tasks {
			if !slices.Contains(u.Added, t.AssignedTask.InstanceId) && !u.created() {
				return []*aurora.TaskConfig{t.AssignedTask.Task}
			}
		}
		return configs
	}
	for _, earlier := range r.updates[i+1:] {
		if len(earlier.Updated) == 0 && !earlier.created() {
			continue
		}
		if earlier.Status == aurora.JobUpdateStatus_ROLLED_FORWARD || earlier.Kind == KindRevert {
			break
		}
		if j := slices.IndexFunc(configs, equalTo(earlier.config)); j >= 0 {
			configs = slices.Delete(configs, j, j+1)
			for _, config := range earlier.replaced() {
				configs = append(slices.DeleteFunc(configs, equalTo(config)), config)
			}
		}
	}
	return configs
}

// differing returns the instances whose tasks show that they had neither the given configuration, nor one that update i
// replaced. An update keeps no record of those that it leaves alone.
func (r record) differing(i int, config *aurora.TaskConfig) []int32 {
	u := r.updates[i]
	// One deploy can take several updates: if the first was aborted, or an autoscaler added instances as it began.
	began, fingerprint := u.Started, task.Mark(u.summary, task.DeployKey)
	for _, earlier := range r.updates[i+1:] {
		if earlier.Kind == KindScale {
			continue
		}
		if fingerprint == "" || task.Mark(earlier.summary, task.DeployKey) != fingerprint {
			break
		}
		began = earlier.Started
	}
	known := append(u.replaced(), config)
	return task.Instances(slices.DeleteFunc(slices.Clone(r.tasks), func(t *aurora.ScheduledTask) bool {
		has := equalTo(t.AssignedTask.Task)
		return slices.ContainsFunc(known, has) || has(u.config) && task.Created(t) >= began.UnixMilli()
	}))
}

// restoreCount has a revert undo the deploy's change to the count, unless the job has been scaled since. Scaling leaves
// no update, so only the job's size can show that. tried is the deploy's latest revert, or nil.
func (r record) restoreCount(revert *Revert, deploy update, tried *update) {
	if len(deploy.Added) == len(deploy.Removed) || deploy.Status == aurora.JobUpdateStatus_ROLLED_BACK {
		return
	}
	// The scheduler does not store the count that an update asked for. The ids that it touched show it.
	var after int
	if len(deploy.Removed) > 0 {
		after = int(deploy.Removed[0])
	} else {
		after = int(slices.Max(slices.Concat(deploy.Added, deploy.Updated))) + 1
	}
	before, now := after-len(deploy.Added)+len(deploy.Removed), len(r.tasks)
	const succeeded = aurora.JobUpdateStatus_ROLLED_FORWARD
	revert.least, revert.most = after, after
	if tried != nil || deploy.Status != succeeded { // the deploy or its revert may have stopped on the way
		revert.least, revert.most = min(before, after), max(before, after)
	}
	switch {
	case tried != nil && tried.Ended.IsZero():
		revert.resizes = len(tried.Added)+len(tried.Removed) > 0
	case tried != nil && tried.Status == succeeded:
		return
	default:
		revert.resizes = !revert.wasScaled(now)
	}
	if revert.resizes {
		revert.Request.InstanceCount = int32(before)
	} else if now != before {
		revert.warning = fmt.Sprintf("the job has been scaled since the deploy, so it keeps its %d instances, "+
			"and does not go back to %d", now, before)
	}
}

// replaced returns the configurations of the instances that the update changes or removes.
func (u update) replaced() (configs []*aurora.TaskConfig) {
	for _, group := range u.before {
		configs = append(configs, group.Task)
	}
	return configs
}

// isUndo reports whether an update is a revert that named no update to go back to.
func isUndo(u *aurora.JobUpdateSummary) bool {
	return task.HasMark(u, task.RevertKey) && !task.HasMark(u, task.RevertToKey)
}

// created reports whether the update was the job's first.
func (u update) created() bool {
	return u.Kind == KindDeploy && len(u.before) == 0 && slices.Contains(u.Added, 0)
}

func equalTo(config *aurora.TaskConfig) func(*aurora.TaskConfig) bool {
	return func(other *aurora.TaskConfig) bool { return taskconfig.Equal(config, other) }
}
