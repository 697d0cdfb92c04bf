package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// TakenBack says who rolled back or reverted the goal's version, and why, unless it has been deployed since.
// Otherwise it returns "". updates are those that the job has on record. A revert is itself never held.
func (g Goal) TakenBack(ctx context.Context, c Reader, updates []*aurora.JobUpdateSummary, d *Diff) (string, error) {
	if g.isRevert() || d.NoChange() || !slices.ContainsFunc(updates, mayTakeBack) {
		return "", nil
	}
	history, err := c.GetJobUpdateDetails(ctx, aurora.JobUpdateQuery{JobKey: new(g.Key())})
	if err != nil {
		return "", err
	}
	desired, err := d.Desired(ctx, c)
	if err != nil {
		return "", err
	}
	slices.SortStableFunc(history, func(a, b *aurora.JobUpdateDetails) int {
		return cmp.Compare(b.Update.Summary.State.CreatedTimestampMs, a.Update.Summary.State.CreatedTimestampMs)
	})
	return version{g, desired}.takenBack(history), nil
}

// mayTakeBack reports whether an update's details are worth reading. A rollback can end in any status but success.
func mayTakeBack(u *aurora.JobUpdateSummary) bool {
	succeeded := u.State.Status == aurora.JobUpdateStatus_ROLLED_FORWARD
	return isRevertByHand(u) || !succeeded && !task.HasMark(u, task.ScaleKey)
}

func isRevertByHand(u *aurora.JobUpdateSummary) bool {
	return task.HasMark(u, task.RevertKey) && !task.HasMark(u, task.CanaryKey)
}

// version is a goal, with its configuration as the scheduler would store it.
type version struct {
	Goal
	config *aurora.TaskConfig
}

// takenBack lets the latest update that concerns the version decide.
//
// An update that changed only the count says nothing against the configuration, which still runs. Taking it back holds
// only the very same deploy.
func (v version) takenBack(history []*aurora.JobUpdateDetails) string {
	for _, u := range history {
		summary, in := u.Update.Summary, u.Update.Instructions
		rollback := rollbackOf(u)
		switch {
		case task.HasMark(summary, task.ScaleKey):
			continue
		case byHand(rollback) && (v.started(summary) || v.isIn(in.DesiredState) && len(in.InitialState) > 0):
			return describe("rolled back", summary, rollback)
		case isRevertByHand(summary) && rollback == nil && len(u.UpdateEvents) > 0 && v.undoneBy(u, history):
			return describe("reverted", summary, u.UpdateEvents[0])
		case !byHand(rollback) && (v.started(summary) || v.isIn(in.DesiredState)):
			return ""
		}
	}
	return ""
}

func (v version) isIn(group *aurora.InstanceTaskConfig) bool {
	return group != nil && group.Task != nil && len(v.match.Changes(group.Task, v.config)) == 0
}

// undoneBy reports whether a revert replaced the version's configuration, or undid the very same deploy.
func (v version) undoneBy(revert *aurora.JobUpdateDetails, history []*aurora.JobUpdateDetails) bool {
	summary, in := revert.Update.Summary, revert.Update.Instructions
	if in.DesiredState != nil && !v.isIn(in.DesiredState) && slices.ContainsFunc(in.InitialState, v.isIn) {
		return true
	}
	undone := func(u *aurora.JobUpdateDetails) bool {
		return u.Update.Summary.Key.ID == task.Mark(summary, task.RevertKey) && v.started(u.Update.Summary)
	}
	return !task.HasMark(summary, task.RevertToKey) && slices.ContainsFunc(history, undone)
}

// rollbackOf returns the event with which an update began to roll back, or nil.
func rollbackOf(u *aurora.JobUpdateDetails) *aurora.JobUpdateEvent {
	for _, e := range u.UpdateEvents {
		if e.GetStatus() == aurora.JobUpdateStatus_ROLLING_BACK {
			return e
		}
	}
	return nil
}

// byHand reports whether a rollback was a person's. The scheduler's own has no user.
func byHand(rollback *aurora.JobUpdateEvent) bool {
	if rollback == nil {
		return false
	}
	_, byGate := GateReason(rollback.GetMessage())
	return rollback.GetUser() != "" && !byGate
}

func describe(how string, update *aurora.JobUpdateSummary, event *aurora.JobUpdateEvent) string {
	line := fmt.Sprintf("this version was %s by %q in update %s", how, event.GetUser(), text.Escape(update.Key.ID))
	if why := effect.WithoutToken(event.GetMessage()); why != "" {
		line += fmt.Sprintf(": %q", why)
	}
	return line
}
