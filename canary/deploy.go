package canary

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Result is how far a deploy came.
type Result struct {
	// Progress is as from [kiruna.Client.Deploy].
	Progress kiruna.Progress
	// Revert is that of the update that undoes the deploy after a failure. It has no Key if there is none.
	Revert kiruna.Progress
}

// Deploy is [kiruna.Client.Deploy] with a bake at each pause, and one after the update has ended. If the options have no
// bake, check or rollback, it is exactly that. Made again after a crash, the call carries on, and bakes afresh.
//
//	                 failure                  failure, with Rollback    no verdict
//	at a pause       ErrHeld and *Failure     rolls back; *Failure      ErrHeld
//	after the end    *Failure                 reverts; *Failure         ErrHeld
//	with no change   *Failure                 *Failure                  ErrHeld
//
// A revert has no bake or gate. If it cannot be made, as after a job's first deploy, the error says so too.
func Deploy(ctx context.Context, c *kiruna.Client, job kiruna.Job, opts Options) (Result, error) {
	r, err := newJobRun(c, job, opts)
	if err != nil {
		return Result{}, err
	}
	return r.deploy(ctx, func(opts kiruna.DeployOptions) (kiruna.Progress, error) { return c.Deploy(ctx, job, opts) })
}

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

// Revert is [Deploy] for a revert.
func Revert(ctx context.Context, c *kiruna.Client, revert *history.Revert, opts Options) (Result, error) {
	r, err := newRun(c, revert.Request, opts)
	if err != nil {
		return Result{}, err
	}
	return r.deploy(ctx, func(opts kiruna.DeployOptions) (kiruna.Progress, error) { return revert.Deploy(ctx, c, opts) })
}

// PlanRevert is [Plan] for a revert.
func PlanRevert(ctx context.Context, c *kiruna.Client, revert *history.Revert, opts Options) (*kiruna.Plan, error) {
	r, err := newRun(c, revert.Request, opts)
	if err != nil {
		return nil, err
	}
	plan, err := revert.Plan(ctx, c, opts.DeployOptions)
	if err != nil {
		return nil, err
	}
	return r.review(ctx, plan)
}

// Gate returns a gate for [kiruna.DeployOptions] that bakes, and then asks opts.Gate. Options that are not valid make it
// hold. The scheduler does not pause after the last batch, so to judge that too, use [Deploy].
func Gate(c *kiruna.Client, opts Options) func(context.Context, kiruna.Progress) (kiruna.Decision, error) {
	return func(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
		r, err := newRun(c, nil, opts)
		if err != nil {
			return kiruna.Hold, err
		}
		r.updates = []kiruna.UpdateKey{p.Key}
		return r.gate(ctx, p)
	}
}

// run is one call of Deploy or Revert.
type run struct {
	client  *kiruna.Client
	opts    Options
	checker checker
	request *aurora.JobUpdateRequest // nil for Gate

	updates []kiruna.UpdateKey // those followed; a deploy that keeps the count can need more than one
	failure error              // kept, since the update may move on before it is acted on
}

func newJobRun(c *kiruna.Client, job kiruna.Job, opts Options) (*run, error) {
	request, err := job.UpdateRequest()
	if err != nil {
		return nil, err
	}
	return newRun(c, request, opts.For(job))
}

func newRun(c *kiruna.Client, request *aurora.JobUpdateRequest, opts Options) (*run, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	if request != nil {
		if err := checkPlaceholders(opts.Checks, *request.TaskConfig.Job, sampleTasks(request.TaskConfig)); err != nil {
			return nil, fmt.Errorf("job %s: %w", kiruna.FormatJobKey(*request.TaskConfig.Job), err)
		}
	}
	checker, err := newChecker(opts)
	return &run{client: c, opts: opts, checker: checker, request: request}, err
}

// review adds to a plan what the canary changes about it.
func (r *run) review(ctx context.Context, plan *kiruna.Plan) (*kiruna.Plan, error) {
	if plan.Blocked {
		return r.planOwnRevert(ctx, plan)
	}
	if !r.opts.Judges() || len(plan.Added)+len(plan.Updated) == 0 {
		return plan, nil
	}
	warnings, err := r.checker.try(ctx, r.request.TaskConfig)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	plan.Warnings = append(plan.Warnings, warnings...)
	const late = "the canary will be judged only after every instance is updated: "
	if _, pauses := task.BatchStrategy(r.request.Settings); !pauses {
		plan.Warnings = append(plan.Warnings, late+"the update does not pause between batches")
	} else if len(plan.Batches) < 2 && !plan.Adopts {
		plan.Warnings = append(plan.Warnings, late+"the update has one batch")
	}
	return plan, nil
}

func (r *run) deploy(ctx context.Context, start func(kiruna.DeployOptions) (kiruna.Progress, error)) (Result, error) {
	opts := r.opts.DeployOptions
	if r.opts.Judges() || r.opts.Rollback && opts.Gate != nil {
		opts.Gate = r.gate
	}
	opts.OnProgress = func(p kiruna.Progress) {
		if !slices.Contains(r.updates, p.Key) {
			r.updates = append(r.updates, p.Key)
		}
		if r.opts.OnProgress != nil {
			r.opts.OnProgress(p)
		}
	}
	p, err := start(opts)
	result := Result{Progress: p}

	if refusal, ok := errors.AsType[*kiruna.ResponseError](err); ok && refusal.Update.ID != "" {
		return r.finishRevert(ctx, refusal.Update, err)
	}
	switch ended := p.Status == aurora.JobUpdateStatus_ROLLED_FORWARD; {
	case r.failure != nil && ended: // someone resumed the update, and it ended before the failure was acted on
		err = r.failure
	case r.failure != nil && !errors.Is(err, r.failure):
		return result, fmt.Errorf("%w; %w", r.failure, err)
	case err != nil || !r.opts.Judges():
		return result, err
	default:
		err = r.judge(ctx, p)
	}

	job := kiruna.FormatJobKey(*r.request.TaskConfig.Job)
	switch {
	case err == nil:
		return result, nil
	case !isFailure(err) && ctx.Err() != nil:
		return result, fmt.Errorf("%s is deployed, but its canary was not finished: %w", job, err)
	case !isFailure(err):
		return result, fmt.Errorf("%w: %s is deployed, but its canary has no verdict: %w", kiruna.ErrHeld, job, err)
	case r.opts.Rollback && p.Key.ID != "":
		result.Revert, err = r.revert(ctx, p.Key, err)
		return result, err
	}
	return result, fmt.Errorf("%s is deployed, and has failed its canary: %w", job, err)
}

func (r *run) gate(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	err := r.failure
	if err == nil && r.opts.Judges() {
		if err = r.judge(ctx, p); isFailure(err) {
			r.failure = err
		}
	}
	decision := kiruna.Continue
	if err == nil && r.opts.Gate != nil {
		decision, err = r.opts.Gate(ctx, p)
	}
	switch {
	case isFailure(err) && r.opts.Rollback:
		r.failure = err
		return kiruna.Rollback, nil
	case err != nil:
		return kiruna.Hold, err
	}
	return decision, nil
}

// judge bakes the instances that are new at p, and returns as bake.watch does.
func (r *run) judge(ctx context.Context, p kiruna.Progress) error {
	b := &bake{run: r}
	err := r.retryRead(ctx, func() (err error) {
		if p.Key.ID == "" {
			b.subject, err = unchangedJob(ctx, r.client, r.request, r.opts.Bake)
		} else {
			b.subject, err = newInstances(ctx, r.client, r.updates, p)
		}
		return err
	})
	if err == nil && p.Key.ID != "" && len(b.instances) == 0 {
		return nil // the update only removes instances
	}
	if err == nil {
		err = b.watch(ctx)
	}
	switch {
	case err == nil:
		b.report(Passed, nil)
	case isFailure(err):
		b.report(Failed, err)
	case errors.Is(context.Cause(ctx), kiruna.ErrStale):
		b.report(Undecided, errors.New("someone else has moved the update on; if it goes forward, the next bake covers these instances too"))
	case ctx.Err() == nil:
		b.report(Undecided, err)
	}
	return err
}

// retryRead makes reads again for as long as the scheduler is unavailable, as a deploy does once its update has started.
func (r *run) retryRead(ctx context.Context, read func() error) error {
	unavailable := func(err error) bool {
		return errors.Is(err, kiruna.ErrUnavailable) && !errors.Is(err, kiruna.ErrClosed)
	}
	return poll.Retry(ctx, r.client.PollInterval(), unavailable, read)
}

func (r *run) emit(e Event) {
	if r.opts.OnEvent != nil {
		e.Instances = slices.Clone(e.Instances)
		r.opts.OnEvent(e)
	}
}
