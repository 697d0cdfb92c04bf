package canary

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// revertMessage comes before the reason in the message of a revert.
const revertMessage = "Canary failed: "

// revert undoes an update that has ended. It never returns nil, since the deploy has failed however the revert goes.
func (r *run) revert(ctx context.Context, update kiruna.UpdateKey, failure error) (p kiruna.Progress, err error) {
	var revert *history.Revert
	err = r.retryRead(ctx, func() (err error) {
		revert, err = r.findRevert(ctx, update)
		return err
	})
	if err == nil {
		r.emit(Event{Job: update.Job, Update: update, State: Reverting, Reason: "going back to the configuration from before update " + update.ID})
		p, err = revert.Deploy(ctx, r.client, kiruna.DeployOptions{
			Message: revertMessage + failure.Error(), OnProgress: r.opts.OnProgress, OnWait: r.opts.OnWait,
		})
	}
	job := kiruna.FormatJobKey(update.Job)
	if err != nil {
		return p, fmt.Errorf("%s has failed its canary (%w), and is not reverted: %w", job, failure, err)
	}
	return p, fmt.Errorf("%s has failed its canary, and is reverted: %w", job, failure)
}

// findRevert returns the revert of an update, with the mark by which a later run knows it for its own.
func (r *run) findRevert(ctx context.Context, update kiruna.UpdateKey) (*history.Revert, error) {
	revert, err := history.FindUndo(ctx, r.client, update)
	if err == nil {
		revert.Request.Metadata = append(revert.Request.Metadata, &aurora.Metadata{Key: task.CanaryKey, Value: r.configHash()})
	}
	return revert, err
}

// planOwnRevert returns the plan of the update that holds the job, if it is this deploy's own revert, and otherwise the
// blocked plan.
func (r *run) planOwnRevert(ctx context.Context, blocked *kiruna.Plan) (*kiruna.Plan, error) {
	own, err := r.ownRevert(ctx, blocked.Active)
	if own == nil {
		return blocked, err
	}
	revert, err := r.findRevert(ctx, undoneBy(own))
	if err != nil {
		return nil, err
	}
	plan, err := revert.Plan(ctx, r.client, kiruna.DeployOptions{})
	if err != nil {
		return nil, err
	}
	plan.Warnings = append(plan.Warnings, "this configuration has failed its canary, and its revert will be finished instead")
	return plan, nil
}

func undoneBy(revert *aurora.JobUpdateDetails) kiruna.UpdateKey {
	summary := revert.Update.Summary
	return kiruna.UpdateKey{Job: *summary.Key.Job, ID: task.Mark(summary, task.RevertKey)}
}

// finishRevert carries on with the update that holds the job, if it is this deploy's own revert, and otherwise returns
// the refusal.
func (r *run) finishRevert(ctx context.Context, active kiruna.UpdateKey, refusal error) (result Result, err error) {
	own, err := r.ownRevert(ctx, active)
	if own == nil {
		return result, cmp.Or(err, refusal)
	}
	failure := &Failure{"in an earlier run"}
	if len(own.UpdateEvents) > 0 {
		failure.Reason = strings.TrimPrefix(own.UpdateEvents[0].GetMessage(), revertMessage)
	}
	result.Revert, err = r.revert(ctx, undoneBy(own), failure)
	return result, err
}

// ownRevert returns an update if an earlier run of this deploy started it after a failure, and otherwise nil.
func (r *run) ownRevert(ctx context.Context, key kiruna.UpdateKey) (*aurora.JobUpdateDetails, error) {
	if !r.opts.Rollback {
		return nil, nil
	}
	details, err := r.client.GetJobUpdate(ctx, key)
	if err != nil || task.Mark(details.Update.Summary, task.CanaryKey) != r.configHash() {
		return nil, err
	}
	return details, nil
}

func (r *run) configHash() string {
	hash, _ := task.Fingerprint(r.request.TaskConfig) // the deploy's own fingerprint has encoded it already
	return hash
}
