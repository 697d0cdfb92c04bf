// Package history tells how a job was deployed, and takes it back to an earlier configuration.
//
// It keeps nothing itself. All that it knows comes from the updates that the scheduler has on record, which by default
// are a job's last 10, for 30 days.
package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// History is a job's updates. No list in its JSON is null.
type History struct {
	// Entries has the latest first. Leases and the spare instances of a drain are left out.
	Entries []Entry `json:"entries"`
	// Incomplete is true if the job is older than its oldest entry: the scheduler has pruned its earlier updates, or it
	// was created without one. The scheduler does not record which.
	Incomplete bool `json:"incomplete"`
}

// Kind is what an update was for.
type Kind string

// The kinds of update.
const (
	KindDeploy Kind = "deploy" // it brought a new configuration, whichever tool started it
	KindScale  Kind = "scale"  // it changed only the number of instances
	KindRevert Kind = "revert" // it came from a [Revert]
)

// Entry is one update.
type Entry struct {
	Key  kiruna.UpdateKey `json:"key"`
	Kind Kind             `json:"kind"`
	// Undoes is the update that a revert undoes.
	Undoes kiruna.UpdateKey `json:"undoes,omitzero"`

	// Started and Ended are by the scheduler's clock. Ended is zero while the update is active.
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
	// User and Message are those of the update's start.
	User    string `json:"user"`
	Message string `json:"message"`

	Status aurora.JobUpdateStatus `json:"status"`
	// Reason is why an update was rolled back, was aborted or failed, if its events say.
	Reason string `json:"reason,omitempty"`
	// Decisions are what people and gates did to the update after its start, in order.
	Decisions []Decision `json:"decisions"`

	// These are what the update set out to do, as in a [kiruna.Plan], with secrets masked. Only one that is
	// ROLLED_FORWARD did it all.
	Added   []int32               `json:"added"`
	Updated []int32               `json:"updated"`
	Removed []int32               `json:"removed"`
	Changes []kiruna.ConfigChange `json:"changes"`
}

// Decision is a pause, a resume, a rollback or an abort that someone asked for.
type Decision struct {
	Time time.Time `json:"time"`
	// Status is the one that the update was given.
	Status aurora.JobUpdateStatus `json:"status"`
	// User is the login that sent it. At a gate, Message says who decided and why, if the gate has told.
	User    string `json:"user"`
	Message string `json:"message"`
}

var errNoRecord = fmt.Errorf("%w: the job has no updates and no tasks; of a cron job, the scheduler keeps no history",
	kiruna.ErrNotFound)

// Read returns a job's history. If the job has neither updates nor tasks, the error matches [kiruna.ErrNotFound].
func Read(ctx context.Context, c *kiruna.Client, job aurora.JobKey) (History, error) {
	h, err := read(ctx, c, job)
	if err != nil {
		return History{}, fmt.Errorf("history of %s: %w", kiruna.FormatJobKey(job), err)
	}
	return h, nil
}

func read(ctx context.Context, c *kiruna.Client, job aurora.JobKey) (History, error) {
	updates, secrets, err := readUpdates(ctx, c, job)
	if err != nil {
		return History{}, err
	}
	if len(updates) == 0 {
		tasks, err := c.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&job}, Limit: new(int32(1))})
		if err == nil && len(tasks) == 0 {
			err = errNoRecord
		}
		return History{Entries: []Entry{}, Incomplete: true}, err
	}
	h := History{Incomplete: !updates[len(updates)-1].created()}
	for _, u := range updates {
		u.Changes = u.changes(secrets)
		h.Entries = append(h.Entries, u.Entry)
	}
	return h, nil
}

// update is an entry, without its Changes, beside what the scheduler has stored for it.
type update struct {
	Entry
	summary  *aurora.JobUpdateSummary
	settings *aurora.JobUpdateSettings
	before   []*aurora.InstanceTaskConfig // of the instances that it changes or removes
	config   *aurora.TaskConfig           // nil if it only removes instances
}

// readUpdates returns a job's updates, the latest first, and the secrets that they mark. Earlier releases added a
// drain's spare instance by an update, which is left out.
func readUpdates(ctx context.Context, c *kiruna.Client, job aurora.JobKey) (_ []update, secrets []string, _ error) {
	all, err := c.GetJobUpdateDetails(ctx, aurora.JobUpdateQuery{JobKey: &job})
	if err != nil {
		return nil, nil, err
	}
	all = slices.DeleteFunc(all, func(d *aurora.JobUpdateDetails) bool { return task.IsSurge(d.Update.Summary) })
	slices.SortStableFunc(all, func(a, b *aurora.JobUpdateDetails) int {
		return cmp.Compare(b.Update.Summary.State.CreatedTimestampMs, a.Update.Summary.State.CreatedTimestampMs)
	})
	updates := make([]update, len(all))
	var previous *aurora.TaskConfig
	for i, details := range slices.Backward(all) {
		u, err := newUpdate(details)
		if err != nil {
			return nil, nil, fmt.Errorf("update %s: %w", u.Key, err)
		}
		u.Kind = u.kind(previous)
		if u.Status == aurora.JobUpdateStatus_ROLLED_FORWARD {
			previous = cmp.Or(u.config, previous)
		}
		updates[i] = u
	}
	return updates, taskconfig.SecretsOf(all), nil
}

func newUpdate(details *aurora.JobUpdateDetails) (u update, err error) {
	summary, instructions := details.Update.Summary, details.Update.Instructions
	u = update{summary: summary, settings: instructions.Settings, before: instructions.InitialState, Entry: Entry{
		Key: kiruna.UpdateKeyOf(summary.Key), User: summary.User, Status: summary.State.Status,
		Started: time.UnixMilli(summary.State.CreatedTimestampMs).UTC(), Decisions: []Decision{},
	}}
	if id := task.Mark(summary, task.RevertKey); id != "" {
		u.Undoes = kiruna.UpdateKey{Job: u.Key.Job, ID: id}
	}
	if !task.IsActiveUpdate(u.Status) {
		u.Ended = task.UpdateTime(summary).UTC()
	}
	for i, e := range details.UpdateEvents {
		message := effect.WithoutToken(e.GetMessage())
		if i == 0 {
			u.Message = message
		} else if e.GetUser() != "" {
			u.Decisions = append(u.Decisions, Decision{time.UnixMilli(e.TimestampMs).UTC(), e.Status, e.GetUser(), message})
		}
		if givesUp(e.Status) {
			u.Reason = cmp.Or(u.Reason, message)
		}
	}

	desired := instructions.DesiredState
	lacksConfig := func(group *aurora.InstanceTaskConfig) bool { return group != nil && group.Task == nil }
	if lacksConfig(desired) || slices.ContainsFunc(u.before, lacksConfig) {
		return u, errors.New("the scheduler's reply lacks one of its configurations")
	}
	var old, next []*aurora.Range
	for _, group := range u.before {
		old = append(old, group.Instances...)
	}
	if desired != nil {
		u.config, next = desired.Task, desired.Instances
	}
	oldIDs, errOld := task.RangeIDs(old)
	nextIDs, errNext := task.RangeIDs(next)
	u.Added = outside(nextIDs, old)
	u.Updated = inside(nextIDs, old)
	u.Removed = outside(oldIDs, next)
	return u, cmp.Or(errOld, errNext)
}

func givesUp(status aurora.JobUpdateStatus) bool {
	switch status {
	case aurora.JobUpdateStatus_ROLLING_BACK, aurora.JobUpdateStatus_ABORTED, aurora.JobUpdateStatus_FAILED,
		aurora.JobUpdateStatus_ERROR:
		return true
	}
	return false
}

// kind takes the configuration that the job was last given before the update, or nil if that is unknown.
func (u update) kind(previous *aurora.TaskConfig) Kind {
	switch {
	case u.Undoes != kiruna.UpdateKey{}:
		return KindRevert
	case len(u.Updated) > 0:
		return KindDeploy
	case u.config == nil, task.HasMark(u.summary, task.ScaleKey), taskconfig.Equal(u.config, previous):
		return KindScale
	case len(u.settings.UpdateOnlyTheseInstances) == 0 && !slices.Contains(u.Added, 0):
		return KindScale // it left instance 0 alone, which therefore had this configuration
	}
	return KindDeploy
}

// changes compares the update's configuration with each that it replaces.
func (u update) changes(secrets []string) []kiruna.ConfigChange {
	changes := []kiruna.ConfigChange{}
	for _, group := range u.before {
		if ids := inside(u.Updated, group.Instances); len(ids) > 0 {
			fields := append([]kiruna.FieldChange{}, taskconfig.Changes(group.Task, u.config, secrets...)...)
			changes = append(changes, kiruna.ConfigChange{Instances: ids, Fields: fields})
		}
	}
	slices.SortFunc(changes, func(a, b kiruna.ConfigChange) int { return cmp.Compare(a.Instances[0], b.Instances[0]) })
	return changes
}

func inside(ids []int32, ranges []*aurora.Range) []int32 {
	return sortedExcept(ids, func(id int32) bool { return !task.InRanges(ranges, id) })
}

func outside(ids []int32, ranges []*aurora.Range) []int32 {
	return sortedExcept(ids, func(id int32) bool { return task.InRanges(ranges, id) })
}

// sortedExcept never returns nil, which would be null in JSON.
func sortedExcept(ids []int32, drop func(int32) bool) []int32 {
	kept := slices.DeleteFunc(append([]int32{}, ids...), drop)
	slices.Sort(kept)
	return kept
}
