package kiruna

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Progress is how far an update has come.
type Progress struct {
	Key UpdateKey `json:"key"`
	// Seq is the number of update events so far, which tells two pauses apart. 0 means that nothing was seen, and
	// that no field but Key means anything. A deploy with no change has 0 too, with no Key and as ROLLED_FORWARD.
	Seq    int                    `json:"seq"`
	Status aurora.JobUpdateStatus `json:"status"`

	// Batch is the batch in progress or, at an auto-pause, the one just finished. It counts from 1, is 0 before the
	// first, and stays where it was during a rollback. For a queue, Batch and Batches are both 0.
	Batch   int `json:"batch"`
	Batches int `json:"batches"`

	// Updated and Failed count the instances that succeeded and failed on the way forward; a rollback lowers neither.
	// Total is the number of instances that the update adds, changes or removes.
	Updated int `json:"updated"`
	Failed  int `json:"failed"`
	Total   int `json:"total"`
	// RolledBack counts the instances that a rollback has restored.
	RolledBack int `json:"rolled_back"`

	// AutoPaused is true when the scheduler paused the update after a batch, and false when a person paused it.
	AutoPaused bool `json:"auto_paused"`
	// User and Message are those of the last update event. The scheduler's own events have no user.
	User    string `json:"user,omitempty"`
	Message string `json:"message,omitempty"`

	// Instances holds all Total instances, in the order in which the scheduler takes them.
	Instances []InstanceProgress `json:"instances,omitempty"`
	// Problems says why instances are stuck or have failed, in order of instance. It comes from the job's tasks, so
	// monitors and watchers fill it in and UpdateProgress does not.
	Problems []Problem `json:"problems,omitempty"`
}

// InstanceProgress is how far an update has come with one instance.
type InstanceProgress struct {
	ID int32 `json:"id"`
	// Batch counts from 1. It is 0 in a queue.
	Batch int           `json:"batch"`
	State InstanceState `json:"state"`
	// Message is that of the instance's last event, such as "Checking SLA before continuing."
	Message string `json:"message,omitempty"`
}

// InstanceState is what an update last did to an instance.
type InstanceState string

// The states of an instance. One that is added or removed goes through the same states as one that is changed.
const (
	InstanceWaiting        InstanceState = "WAITING"
	InstanceUpdating       InstanceState = "UPDATING"
	InstanceUpdated        InstanceState = "UPDATED"
	InstanceFailed         InstanceState = "FAILED"
	InstanceRollingBack    InstanceState = "ROLLING_BACK"
	InstanceRolledBack     InstanceState = "ROLLED_BACK"
	InstanceRollbackFailed InstanceState = "ROLLBACK_FAILED"
)

// Problem is a reason why an instance has failed or is still waited for, such as a task that cannot be placed or has
// crashed. It has the Instance, its task's TaskID and Status, and a Message, such as the pending reason.
//
// A wait that concerns the whole job, as for another operation or for the scheduler, has Instance -1 and a Message.
type Problem = monitor.Problem

// Ended reports whether the update is over, in success or otherwise, or a deploy needed none.
func (p Progress) Ended() bool {
	noChange := p.Key == UpdateKey{} && p.Status == aurora.JobUpdateStatus_ROLLED_FORWARD
	return noChange || p.Seq > 0 && !task.IsActiveUpdate(p.Status)
}

// MarshalJSON leaves out the status of a progress that has none yet, since the zero status is ROLLING_FORWARD.
func (p Progress) MarshalJSON() ([]byte, error) {
	type fields Progress
	if p.Seq > 0 || p.Ended() {
		return json.Marshal(fields(p))
	}
	return json.Marshal(struct {
		fields
		Status *struct{} `json:"status,omitempty"`
	}{fields: fields(p)})
}

// sameAs reports whether nothing has happened between two reads of an update.
func (p *Progress) sameAs(other *Progress) bool {
	return p.Seq == other.Seq && slices.Equal(p.Instances, other.Instances) && slices.Equal(p.Problems, other.Problems)
}

// String describes the progress in one line, for people. Messages are quoted, so it is safe to print.
func (p Progress) String() string {
	switch {
	case p.Seq == 0 && p.Ended():
		return "no change"
	case p.Seq == 0:
		return "not seen yet"
	}
	var b strings.Builder
	b.WriteString(p.Status.String())
	switch {
	case p.AutoPaused:
		b.WriteString(" (auto-paused)")
	case p.Status == aurora.JobUpdateStatus_ROLLING_FORWARD:
	case p.User != "" && p.Message != "":
		fmt.Fprintf(&b, " (by %q: %q)", p.User, p.Message)
	case p.User != "":
		fmt.Fprintf(&b, " (by %q)", p.User)
	case p.Message != "":
		fmt.Fprintf(&b, " (%q)", p.Message)
	}
	if p.Batches > 0 {
		fmt.Fprintf(&b, ", batch %d/%d", p.Batch, p.Batches)
	}
	fmt.Fprintf(&b, ", %d of %d instances updated", p.Updated, p.Total)
	if p.Failed > 0 {
		fmt.Fprintf(&b, ", %d failed", p.Failed)
	}
	if p.RolledBack > 0 {
		fmt.Fprintf(&b, ", %d rolled back", p.RolledBack)
	}
	if len(p.Problems) > 0 {
		b.WriteString("; " + text.List(p.Problems, "; "))
	}
	return b.String()
}

// UpdateError reports that an update ended otherwise than wanted.
type UpdateError struct {
	// Progress is the update's final state. Its Problems hold the last messages of the instances that failed.
	Progress Progress
}

func newUpdateError(p *Progress) error {
	return errors.WithStack(&UpdateError{Progress: deepcopy.Of(*p)})
}

func (e *UpdateError) Error() string {
	return fmt.Sprintf("update %s ended as %s", e.Progress.Key, e.Progress)
}

// UpdateProgress works out an update's progress from its details. It sends nothing, and leaves at zero whatever
// incomplete details do not tell.
//
// The scheduler stores an auto-pause just before the outcome of the batch's last instance. Details read between the
// two give the right batch, with that instance still InstanceUpdating; monitors read such details again.
func UpdateProgress(details *aurora.JobUpdateDetails) Progress {
	var p Progress
	if details == nil || details.Update == nil {
		return p
	}
	if summary := details.Update.Summary; summary != nil {
		p.Key = UpdateKeyOf(summary.Key)
		if summary.State != nil {
			p.Status = summary.State.Status
		}
	}
	for _, e := range details.UpdateEvents {
		if e != nil {
			p.Seq++
			p.Status, p.User, p.Message = e.Status, e.GetUser(), e.GetMessage()
		}
	}
	p.AutoPaused = p.Status == aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED &&
		p.User == "" && p.Message == "Update auto paused"

	p.Instances, p.Batches = plannedInstances(details.Update.Instructions)
	p.Total = len(p.Instances)
	p.count(p.replay(details.InstanceEvents))
	return p
}

// plannedInstances lists an update's instances as they are before it starts, and counts its batches.
func plannedInstances(in *aurora.JobUpdateInstructions) ([]InstanceProgress, int) {
	if in == nil {
		return nil, 0
	}
	order, err := instanceOrder(in)
	if err != nil {
		return nil, 0
	}
	instances := make([]InstanceProgress, len(order))
	for i, id := range order {
		instances[i] = InstanceProgress{ID: id, State: InstanceWaiting}
	}
	sizes, _ := task.BatchStrategy(in.Settings)
	batches, rest := task.CutBatches(order, sizes), instances
	for n, ids := range batches {
		for i := range ids {
			rest[i].Batch = n + 1
		}
		rest = rest[len(ids):]
	}
	return instances, len(batches)
}

// instanceOrder lists an update's instances in the order in which the scheduler takes them.
func instanceOrder(in *aurora.JobUpdateInstructions) ([]int32, error) {
	initial, err := task.RangeIDs(rangesOfGroups(in.InitialState...))
	if err != nil {
		return nil, err
	}
	desired, err := task.RangeIDs(rangesOfGroups(in.DesiredState))
	if err != nil {
		return nil, err
	}
	return task.UpdateOrder(initial, desired), nil
}

func rangesOfGroups(groups ...*aurora.InstanceTaskConfig) []*aurora.Range {
	var ranges []*aurora.Range
	for _, g := range groups {
		if g != nil {
			ranges = append(ranges, g.Instances...)
		}
	}
	return ranges
}

// replay applies the events to p.Instances and p.Batch. For each instance it returns the state that it reached on the
// way forward, which a rollback hides, or "" if there was none.
func (p *Progress) replay(events []*aurora.JobInstanceUpdateEvent) []InstanceState {
	position := make(map[int32]int, len(p.Instances))
	for i, inst := range p.Instances {
		position[inst.ID] = i
	}
	reached := make([]InstanceState, len(p.Instances))
	for _, e := range events {
		if e == nil {
			continue
		}
		i, planned := position[e.InstanceId]
		state, forward := stateAfterAction(e.Action)
		if !planned || state == "" {
			continue
		}
		// An SLA check on an instance that is looked at again does not undo its outcome.
		if state == InstanceUpdating && reached[i] != "" && reached[i] != InstanceUpdating {
			continue
		}
		p.Instances[i].State, p.Instances[i].Message = state, e.GetMessage()
		if forward {
			reached[i] = state
			p.Batch = max(p.Batch, p.Instances[i].Batch)
		}
	}
	return reached
}

func stateAfterAction(action aurora.JobUpdateAction) (state InstanceState, forward bool) {
	switch action {
	case aurora.JobUpdateAction_INSTANCE_UPDATING:
		return InstanceUpdating, true
	case aurora.JobUpdateAction_INSTANCE_UPDATED:
		return InstanceUpdated, true
	case aurora.JobUpdateAction_INSTANCE_UPDATE_FAILED:
		return InstanceFailed, true
	case aurora.JobUpdateAction_INSTANCE_ROLLING_BACK:
		return InstanceRollingBack, false
	case aurora.JobUpdateAction_INSTANCE_ROLLED_BACK:
		return InstanceRolledBack, false
	case aurora.JobUpdateAction_INSTANCE_ROLLBACK_FAILED:
		return InstanceRollbackFailed, false
	}
	return "", false
}

// count fills in the totals. An instance that was already right when its turn came has no events, so every instance
// that the scheduler has passed without an outcome counts as updated.
func (p *Progress) count(reached []InstanceState) {
	succeeded := p.Status == aurora.JobUpdateStatus_ROLLED_FORWARD
	if succeeded {
		p.Batch = p.Batches
	}
	for i := range p.Instances {
		inst := &p.Instances[i]
		passed := succeeded || inst.Batch < p.Batch || p.AutoPaused && inst.Batch == p.Batch && reached[i] == ""
		switch {
		case reached[i] == InstanceFailed:
			p.Failed++
		case reached[i] == InstanceUpdated || passed:
			p.Updated++
			if inst.State == InstanceWaiting || inst.State == InstanceUpdating {
				inst.State = InstanceUpdated
			}
		}
		if inst.State == InstanceRolledBack {
			p.RolledBack++
		}
	}
}
