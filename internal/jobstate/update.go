// Package jobstate picks, out of all that the scheduler has on record for a job, the update and the run that stand for it.
package jobstate

import (
	"context"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Updates holds the updates that a job's key can stand for. Each is nil if there is none.
type Updates struct {
	Active *aurora.JobUpdateSummary
	// Latest is the latest deploy, or the latest scale-up if there is no deploy. A scale-up that is still active comes
	// before a deploy that succeeded, but never hides one that failed. Another tool's update counts as a deploy.
	// One by which a drain added a spare instance is never the latest.
	Latest *aurora.JobUpdateSummary
	// Deploy is the latest that is not a scale-up, however it stands.
	Deploy *aurora.JobUpdateSummary
}

// ReadUpdates reads a job's updates.
func ReadUpdates(ctx context.Context, c *kiruna.Client, job aurora.JobKey) (Updates, error) {
	all, err := c.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &job})
	return ChooseUpdates(all), err
}

// ChooseUpdates takes a job's updates in the scheduler's order, the last changed first.
func ChooseUpdates(all []*aurora.JobUpdateSummary) (u Updates) {
	if i := slices.IndexFunc(all, isActive); i >= 0 {
		u.Active = all[i]
	}
	if i := slices.IndexFunc(all, isDeploy); i >= 0 {
		u.Deploy = all[i]
	}
	if all = slices.DeleteFunc(slices.Clone(all), task.IsSurge); len(all) == 0 {
		return u
	}
	u.Latest = all[max(slices.IndexFunc(all, isDeploy), 0)]
	failedDeploy := isDeploy(u.Latest) && u.Latest.State.Status != aurora.JobUpdateStatus_ROLLED_FORWARD
	if u.Active != nil && !task.IsSurge(u.Active) && (isDeploy(u.Active) || !failedDeploy) {
		u.Latest = u.Active
	}
	return u
}

func isActive(update *aurora.JobUpdateSummary) bool {
	return task.IsActiveUpdate(update.State.Status)
}

func isDeploy(update *aurora.JobUpdateSummary) bool { return !task.HasMark(update, task.ScaleKey) }
