package canary

import (
	"cmp"
	"context"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/history"
)

// Plan is [kiruna.Client.PlanDeploy] for [Deploy]. If there is something to deploy, it asks each check once: it fails
// if Prometheus cannot parse one, and warns if it does not answer, or if the canary would be judged only at the end.
func Plan(ctx context.Context, c *kiruna.Client, job kiruna.Job, opts Options) (*kiruna.Plan, error) {
	r, err := newJobRun(c, job, opts)
	if err != nil {
		return nil, err
	}
	plan, err := c.PlanDeploy(ctx, job, r.opts.DeployOptions)
	if err != nil {
		return nil, err
	}
	return r.review(ctx, plan)
}

// PlanRevert is [Plan] for [Revert].
func PlanRevert(ctx context.Context, c *kiruna.Client, revert *history.Revert, opts Options) (*kiruna.Plan, error) {
	r, revert, err := newRevertRun(c, revert, opts)
	if err != nil {
		return nil, err
	}
	plan, err := revert.Plan(ctx, c, opts.DeployOptions)
	if err != nil {
		return nil, err
	}
	return r.review(ctx, plan)
}

// review adds to a plan what the canary changes about it.
func (r *run) review(ctx context.Context, plan *kiruna.Plan) (*kiruna.Plan, error) {
	if plan.Blocked {
		return r.planOwnRevert(ctx, plan)
	}
	plan.Release.Bake = r.opts.Bake
	plan.Release.WarmUp = r.opts.WarmUp
	plan.Release.Checks = r.opts.Checks
	if r.opts.Rollback {
		plan.Release.OnFailure = "rollback"
	}
	if !r.opts.Judges() || len(plan.Added)+len(plan.Updated) == 0 {
		return plan, nil
	}
	warnings, err := r.checker.try(ctx, r.opts.Checks, madeUp(r.request.TaskConfig))
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	plan.Warnings = append(plan.Warnings, warnings...)
	const late = "the canary will be judged only after every instance is updated: "
	if !plan.AutoPause {
		plan.Warnings = append(plan.Warnings, late+"the update does not pause between batches")
	} else if len(plan.Batches) < 2 && !plan.Adopts {
		plan.Warnings = append(plan.Warnings, late+"the update has one batch")
	}
	return plan, nil
}

// planOwnRevert returns the plan of the update that holds the job, if it is this deploy's own revert, and otherwise the
// blocked plan.
func (r *run) planOwnRevert(ctx context.Context, blocked *kiruna.Plan) (*kiruna.Plan, error) {
	own, err := r.ownRevert(ctx, blocked.Active)
	if own == nil {
		return blocked, err
	}
	revert, err := r.findRevert(ctx)
	if err != nil {
		return nil, err
	}
	plan, err := revert.Plan(ctx, r.client, kiruna.DeployOptions{})
	if err != nil {
		return nil, err
	}
	const instead = "this configuration has failed its canary, and its revert will be finished instead"
	plan.Warnings = append(plan.Warnings, instead)
	return plan, nil
}
