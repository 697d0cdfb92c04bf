package canary

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// revertMessage comes before the reason in the message of a revert.
const revertMessage = "Canary failed: "

// revert undoes an update that has ended. It never returns nil, since the deploy has failed however the revert goes.
func (r *run) revert(ctx context.Context, update kiruna.UpdateKey, failure error) (p kiruna.Progress, err error) {
	var revert *history.Revert
	opts := r.revertOptions()
	opts.Message = revertMessage + failure.Error()
	err = r.retryRead(ctx, func(ctx context.Context) (err error) {
		if revert, err = r.findRevert(ctx); err != nil {
			return err
		}
		if revert.Undoes != update {
			return fmt.Errorf("update %s has come after update %s", revert.Undoes.ID, update.ID)
		}
		opts.Plan, err = revert.Plan(ctx, r.client, opts)
		return err
	})
	if err == nil {
		r.announceRevert(update.ID)
		p, err = revert.Deploy(ctx, r.client, opts)
	}
	return p, r.revertError(failure, err)
}

// finishRevert follows a revert that an earlier run started, and returns as that run would have. A person's revert is
// theirs to follow, and is only reported.
func (r *run) finishRevert(ctx context.Context, revert *aurora.JobUpdateDetails) (Result, error) {
	summary := revert.Update.Summary
	if !task.HasMark(summary, task.CanaryKey) {
		p := kiruna.UpdateProgress(revert)
		reason := fmt.Sprintf("the deploy was reverted by %q in update %s, which is %s", summary.User, p.Key, p.Status)
		return Result{Revert: p}, &Failure{reason}
	}
	failure := &Failure{"in an earlier run"}
	if len(revert.UpdateEvents) > 0 {
		failure.Reason = strings.TrimPrefix(effect.WithoutToken(revert.UpdateEvents[0].GetMessage()), revertMessage)
	}
	r.announceRevert(task.Mark(summary, task.RevertKey))
	p, err := r.client.Attach(ctx, kiruna.UpdateKeyOf(summary.Key), r.revertOptions())
	return Result{Revert: p}, r.revertError(failure, err)
}

// withReason adds to the error of a rollback the failure for which an earlier run began it, if one did.
func (r *run) withReason(ctx context.Context, key kiruna.UpdateKey, err error) error {
	details, readErr := r.client.GetJobUpdate(ctx, key)
	if readErr != nil {
		return err
	}
	for _, e := range details.UpdateEvents {
		if why, _ := rollout.GateReason(e.GetMessage()); why != "" && r.opts.Rollback {
			return fmt.Errorf("%w; %w", &Failure{why}, err)
		}
	}
	return err
}

func (r *run) revertOptions() kiruna.DeployOptions {
	return kiruna.DeployOptions{OnProgress: r.opts.OnProgress, OnWait: r.opts.OnWait}
}

func (r *run) announceRevert(undone string) {
	r.emit(Event{
		Job: r.job, Update: kiruna.UpdateKey{Job: r.job, ID: undone},
		State: Reverting, Reason: "going back to the configuration from before update " + undone,
	})
}

// revertError tells of a failure, and of how its revert ended.
func (r *run) revertError(failure, revertErr error) error {
	job := kiruna.FormatJobKey(r.job)
	if revertErr != nil {
		return fmt.Errorf("%s has failed its canary (%w), and is not reverted: %w", job, failure, revertErr)
	}
	return fmt.Errorf("%s has failed its canary, and is reverted: %w", job, failure)
}

// findRevert returns the revert of the job's latest deploy, with the mark by which a later run knows it for its own.
func (r *run) findRevert(ctx context.Context) (*history.Revert, error) {
	// A revert that named no update is no deploy to FindRevert. To undo it is to go to the update that it undid.
	to, marks := "", &aurora.JobUpdateSummary{Metadata: r.request.Metadata}
	if !task.HasMark(marks, task.RevertToKey) {
		to = task.Mark(marks, task.RevertKey)
	}
	revert, err := history.FindRevert(ctx, r.client, r.job, to)
	if err != nil {
		return nil, err
	}
	mark := &aurora.Metadata{Key: task.CanaryKey, Value: r.configHash()}
	revert.Request.Metadata = append(revert.Request.Metadata, mark)
	return revert, nil
}

// holder returns the update that may have kept a deploy from starting. If that is the deploy's own revert, the plan was
// the revert's too, and so is refused before the scheduler is asked.
func (r *run) holder(err error) kiruna.UpdateKey {
	if refusal, ok := errors.AsType[*kiruna.ResponseError](err); ok {
		return refusal.Update
	}
	if err != nil && r.opts.Plan != nil {
		return r.opts.Plan.Active
	}
	return kiruna.UpdateKey{}
}

// ownRevert returns an update if an earlier run of this deploy started it after a failure, and otherwise nil.
func (r *run) ownRevert(ctx context.Context, key kiruna.UpdateKey) (*aurora.JobUpdateDetails, error) {
	return r.findUpdate(ctx, func(u *aurora.JobUpdateSummary) bool {
		return r.opts.Rollback && u.Key.ID == key.ID && task.Mark(u, task.CanaryKey) == r.configHash()
	})
}

// findUpdate returns the latest of the job's updates to match, or nil.
func (r *run) findUpdate(ctx context.Context, match func(*aurora.JobUpdateSummary) bool,
) (*aurora.JobUpdateDetails, error) {
	updates, err := r.client.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &r.job})
	if i := slices.IndexFunc(updates, match); i >= 0 {
		return r.client.GetJobUpdate(ctx, kiruna.UpdateKeyOf(updates[i].Key))
	}
	return nil, err
}

func (r *run) configHash() string {
	hash, _ := task.Fingerprint(r.request.TaskConfig) // a configuration that was sent can be encoded
	return hash
}
