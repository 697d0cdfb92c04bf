package history

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// ErrDiffered means that the instances did not all have one configuration before a deploy, so a revert must be told
// which update to go back to.
var ErrDiffered = errors.New("the earlier instances differed")

// Revert is a deploy of a stored configuration, byte for byte. It adds and removes no instance.
type Revert struct {
	// Undoes is the update whose settings it has.
	Undoes kiruna.UpdateKey
	// To is the update whose configuration was asked for. If it is zero, the configuration is that from before Undoes.
	To kiruna.UpdateKey
	// Request is what will be deployed, once it is fitted to the instances that the job then has.
	Request *aurora.JobUpdateRequest
}

// FindRevert works out a revert to the configuration of the update with the id to or, if that is empty, to the one from
// before the job's latest deploy. It writes nothing.
//
// Scales do not count as deploys, and neither do reverts that named no update. So the same revert made again, as after a
// crash, carries on or changes nothing: it never undoes itself.
//
// The error matches [kiruna.ErrNotFound] if there is nothing on record to go back to, or the job has no instances. It
// can also be [ErrDiffered].
func FindRevert(ctx context.Context, c *kiruna.Client, job aurora.JobKey, to string) (*Revert, error) {
	return find(ctx, c, job, func(r record) (*Revert, error) {
		latest := slices.IndexFunc(r.updates, func(u update) bool {
			return u.Kind == KindDeploy || u.Kind == KindRevert && (to != "" || task.HasMark(u.summary, task.RevertToKey))
		})
		switch {
		case latest < 0:
			return nil, fmt.Errorf("%w: no deploy is on record; %s", kiruna.ErrNotFound, pruned)
		case to == "":
			return r.undo(latest)
		}
		return r.revertTo(to, r.updates[latest])
	})
}

// FindUndo is [FindRevert] for undoing one particular update. It fails if another deploy has come after that one.
func FindUndo(ctx context.Context, c *kiruna.Client, key kiruna.UpdateKey) (*Revert, error) {
	return find(ctx, c, key.Job, func(r record) (*Revert, error) {
		i, err := r.index(key.ID)
		if err != nil {
			return nil, err
		}
		for _, later := range r.updates[:i] {
			if later.Kind != KindScale && later.Undoes != key {
				return nil, fmt.Errorf("update %s by %q has come after update %s", later.Key.ID, later.User, key.ID)
			}
		}
		return r.undo(i)
	})
}

// Plan is [kiruna.Client.PlanDeploy] for the revert.
func (r *Revert) Plan(ctx context.Context, c *kiruna.Client, opts kiruna.DeployOptions) (*kiruna.Plan, error) {
	opts.KeepCount = true
	return c.PlanRequest(ctx, r.Request, opts)
}

// Deploy is [kiruna.Client.Deploy] for the revert.
func (r *Revert) Deploy(ctx context.Context, c *kiruna.Client, opts kiruna.DeployOptions) (kiruna.Progress, error) {
	opts.KeepCount = true
	return c.DeployRequest(ctx, r.Request, opts)
}

const pruned = "the scheduler may have pruned it, since by default it keeps a job's last 10 updates, for 30 days"

// record is what a revert is worked out from.
type record struct {
	updates []update                // the latest first
	tasks   []*aurora.ScheduledTask // the live ones, with their whole configurations
}

func find(ctx context.Context, c *kiruna.Client, job aurora.JobKey, choose func(record) (*Revert, error)) (revert *Revert, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("revert %s: %w", kiruna.FormatJobKey(job), err)
		}
	}()
	// Tasks are read first, so that any update that made one of them is among the updates.
	tasks, err := c.GetTasksStatus(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&job}, Statuses: aurora.ACTIVE_STATES})
	if err != nil {
		return nil, err
	}
	r := record{tasks: task.Live(tasks)}
	if r.updates, err = readUpdates(ctx, c, job); err != nil {
		return nil, err
	}
	if len(r.updates)+len(r.tasks) == 0 {
		return nil, errNoRecord
	}
	return choose(r)
}

func (r record) index(id string) (int, error) {
	i := slices.IndexFunc(r.updates, func(u update) bool { return u.Key.ID == id })
	if i < 0 {
		return i, fmt.Errorf("%w: the job has no update %q; %s", kiruna.ErrNotFound, id, pruned)
	}
	return i, nil
}

func (r record) revertTo(id string, undone update) (*Revert, error) {
	i, err := r.index(id)
	if err != nil {
		return nil, err
	}
	to := r.updates[i]
	if to.config == nil {
		return nil, fmt.Errorf("%w: update %s only removed instances, and has no configuration of its own", kiruna.ErrNotFound, id)
	}
	return r.newRevert(to.config, undone, to.Key)
}

func (r record) undo(i int) (*Revert, error) {
	u := r.updates[i]
	if len(u.before) == 0 {
		return nil, fmt.Errorf("%w: update %s only added instances, so there is no earlier configuration to go back to", kiruna.ErrNotFound, u.Key.ID)
	}
	// A revert that has begun was checked when it did.
	begun := slices.ContainsFunc(r.updates[:i], func(later update) bool { return later.Undoes == u.Key && later.Ended.IsZero() })
	if len(u.before) > 1 {
		return nil, fmt.Errorf("%w: they had %d configurations before update %s", ErrDiffered, len(u.before), u.Key.ID)
	} else if others := r.differing(i); len(others) > 0 && !begun {
		return nil, fmt.Errorf("%w: %s did not have the configuration that update %s replaced", ErrDiffered, task.NameInstances(others), u.Key.ID)
	}
	return r.newRevert(u.before[0].Task, u, kiruna.UpdateKey{})
}

// differing returns the instances whose tasks show that they did not have the configuration that update i replaced. An
// update keeps no record of those that it leaves alone.
func (r record) differing(i int) []int32 {
	u := r.updates[i]
	// One deploy can take several updates: if the first was aborted, or an autoscaler added instances as it began.
	began, fingerprint := u.Started, task.Mark(u.summary, task.DeployKey)
	for _, earlier := range r.updates[i+1:] {
		if earlier.Kind == KindScale {
			continue
		} else if fingerprint == "" || task.Mark(earlier.summary, task.DeployKey) != fingerprint {
			break
		}
		began = earlier.Started
	}
	return task.Instances(slices.DeleteFunc(slices.Clone(r.tasks), func(t *aurora.ScheduledTask) bool {
		config := t.AssignedTask.Task
		created, _ := task.Span(t)
		return taskconfig.Equal(config, u.before[0].Task) || taskconfig.Equal(config, u.config) && created >= began.UnixMilli()
	}))
}

func (r record) newRevert(config *aurora.TaskConfig, undone update, to kiruna.UpdateKey) (*Revert, error) {
	if len(r.tasks) == 0 {
		return nil, fmt.Errorf("%w: the job has no instances, and a revert adds none", kiruna.ErrNotFound)
	}
	settings := *undone.settings
	settings.UpdateOnlyTheseInstances = nil // instances that were added since have the new configuration too
	if config.SlaPolicy == nil {
		settings.SlaAware = nil // which the scheduler refuses without a policy
	}
	marks := []*aurora.Metadata{{Key: task.RevertKey, Value: undone.Key.ID}}
	if to.ID != "" {
		marks = append(marks, &aurora.Metadata{Key: task.RevertToKey, Value: to.ID})
	}
	return &Revert{Undoes: undone.Key, To: to, Request: &aurora.JobUpdateRequest{
		TaskConfig: config, InstanceCount: slices.Max(task.Instances(r.tasks)) + 1, Settings: &settings, Metadata: marks,
	}}, nil
}
