// Package rollout works out what a deploy is to do next, from the state of a job.
package rollout

import (
	"context"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Reader is the part of kiruna.Client that this package reads with.
type Reader interface {
	availability.Reader
	GetJobUpdateDetails(context.Context, aurora.JobUpdateQuery) ([]*aurora.JobUpdateDetails, error)
	GetJobUpdateDiff(context.Context, *aurora.JobUpdateRequest) (*aurora.GetJobUpdateDiffResult_, error)
	GetJobUpdateSummaries(context.Context, aurora.JobUpdateQuery) ([]*aurora.JobUpdateSummary, error)
}

// State is one read of a job.
type State struct {
	Key     aurora.JobKey
	Sent    time.Time                  // when its first request was sent
	Holder  *lease.Holder              // of its lease, or nil
	Updates []*aurora.JobUpdateSummary // all that are on record, the last changed first
	Update  *aurora.JobUpdateSummary   // the active one, or nil
	Tasks   []*aurora.ScheduledTask    // the active ones, spares included
	Spares  []int32
}

// Read reads a job's lease, then its updates, and then its tasks. Unlike a watcher, it gives up when retries run out.
func Read(ctx context.Context, c Reader, leases *lease.Manager, key aurora.JobKey) (State, error) {
	sent := time.Now()
	holder, err := leases.Read(ctx, key)
	if err != nil {
		return State{}, err
	}
	s, err := ReadUnleased(ctx, c, key)
	if err != nil {
		return s, err
	}
	s.Sent, s.Holder = sent, holder
	s.Spares, err = leases.Spares(ctx, key, holder, s.Tasks)
	return s, err
}

// ReadUnleased is [Read] without the lease and the spares.
func ReadUnleased(ctx context.Context, c Reader, key aurora.JobKey) (s State, err error) {
	s.Key = key
	if s.Updates, err = c.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &key}); err != nil {
		return s, err
	}
	for _, update := range s.Updates {
		if task.IsActiveUpdate(update.State.Status) {
			s.Update = update
		}
	}
	s.Tasks, err = task.ReadActive(ctx, c.GetTasksWithoutConfigs, key)
	return s, err
}

// Observe gives the read to a tracker. The last event of the latest update proves the age of the tasks that it watched.
func (s State) Observe(ctx context.Context, c Reader, tracker *availability.Tracker) (availability.Job, error) {
	read := availability.Read{Tasks: s.Tasks, Sent: s.Sent, Spares: s.Spares}
	if len(s.Updates) > 0 {
		read.Reached = task.UpdateTime(s.Updates[0])
	}
	return tracker.Update(ctx, c, s.Key, read)
}

// WasStopped reports whether any instance may be on its way back from a stop. The tasks of an update replace none.
func (s State) WasStopped() bool {
	return slices.ContainsFunc(s.Tasks, func(t *aurora.ScheduledTask) bool {
		return t.AncestorId != "" || task.IsBeingReplaced(t)
	})
}

// own returns the tasks that are not those of spares.
func (s State) own() []*aurora.ScheduledTask { return task.Without(s.Tasks, s.Spares) }
