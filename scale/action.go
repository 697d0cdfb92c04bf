package scale

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// maxCount is far above the 4,000 instances that a scheduler allows unless its operator says otherwise.
const maxCount = 100_000

// Action is a size for a job.
type Action struct {
	// Count is the number of instances wanted, at least 1.
	Count int
	// Reason and Metadata are recorded on the job's lease, in the events of the tasks that are killed, and on an update
	// that fills a gap. Keys that start with "kiruna." are reserved.
	Reason   string
	Metadata map[string]string
	// DryRun makes Scale return the error of [Target.Plan], and change nothing.
	DryRun bool
	// UnhealthyFirst makes a shrink kill unhealthy instances before healthy ones, which can leave gaps in the ids.
	UnhealthyFirst bool
	// OnWait is called on the caller's goroutine as a wait begins.
	OnWait func(Wait) `json:"-"`
}

func (a Action) check() error {
	if a.Count < 1 || a.Count > maxCount {
		return fmt.Errorf("the count must be from 1 to %d", maxCount)
	}
	for key := range a.Metadata {
		if strings.HasPrefix(key, task.ReservedPrefix) {
			return fmt.Errorf("the metadata key %q is reserved", key)
		}
	}
	return nil
}

// message holds the metadata too, since a kill has no other place for it.
func (a Action) message() string {
	text := fmt.Sprintf("Scaled to %d", a.Count)
	if a.Reason != "" {
		text += ": " + a.Reason
	}
	for _, key := range slices.Sorted(maps.Keys(a.Metadata)) {
		text += fmt.Sprintf(" [%s=%s]", key, a.Metadata[key])
	}
	return text
}

// Plan lists, in ascending order, the instances that an action adds or kills. It is empty if the job has the count.
type Plan struct {
	Add  []int32 `json:"add,omitempty"`
	Kill []int32 `json:"kill,omitempty"`
}

// Wait says what an action is waiting for. One of its first three fields is set.
type Wait struct {
	// Dying are instances that are being killed, and whose ids a scale-up would reuse.
	Dying []int32
	// Recovering are instances that are running after a crash, but not yet for long enough to be healthy.
	Recovering []int32
	// Lease is that of an operation which seems to have died.
	Lease *kiruna.Lease
	// Limit is the longest that the wait will take.
	Limit time.Duration
}

// String describes the wait in one line, for people.
func (w Wait) String() string {
	if w.Lease != nil {
		return "waiting for " + w.Lease.String()
	}
	if len(w.Dying) > 0 {
		return fmt.Sprintf("waiting up to %v for the kill of %s to finish, to reuse the ids",
			w.Limit.Round(time.Second), task.NameInstances(w.Dying))
	}
	return fmt.Sprintf("waiting %v to see whether %s, which crashed lately, can stay up",
		w.Limit, task.NameInstances(w.Recovering))
}

// ErrSkipped means that the job's size was left alone, and is no reason for an autoscaler to start a cooldown. Either
// someone else's update holds the job, and the error also matches [kiruna.ErrJobUpdating], or it is a [*HeldError]
// or an [*UnhealthyError].
var ErrSkipped = fmt.Errorf("skipped: %w", kiruna.ErrJobUpdating)

// HeldError means that another operation, such as a drain or a restart, holds the job. It matches [ErrSkipped].
type HeldError struct {
	Lease *kiruna.Lease
}

func (e *HeldError) Error() string { return "skipped: the job is held by " + e.Lease.String() }

// Is supports [errors.Is].
func (e *HeldError) Is(target error) bool { return target == ErrSkipped }

// Classify tells [kiruna.Classify] that the call may be repeated.
func (*HeldError) Classify() (kind kiruna.Kind, repeat bool) { return kiruna.KindError, true }

// UnhealthyError refuses a shrink that would keep mostly unhealthy instances, and kill healthy ones. It matches
// [ErrSkipped].
type UnhealthyError struct {
	// Unhealthy would have been kept, and Healthy killed.
	Unhealthy, Healthy []int32
}

func (e *UnhealthyError) Error() string {
	return fmt.Sprintf("it would keep unhealthy %s and kill healthy %s",
		task.NameInstances(e.Unhealthy), task.NameInstances(e.Healthy))
}

// Is supports [errors.Is].
func (e *UnhealthyError) Is(target error) bool { return target == ErrSkipped }
