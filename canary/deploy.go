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
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Result is how far a deploy came.
type Result struct {
	// Progress is as from [kiruna.Client.Deploy].
	Progress kiruna.Progress
	// Revert is that of the update that undoes the deploy after a failure. It has no Key if there is none.
	Revert kiruna.Progress
}

// Deploy is [kiruna.Client.Deploy] with a bake at each pause, and one after the update has ended. It takes the job's
// own policy too, as [Options.For] does. With no bake, check or rollback, it is a plain deploy. Made again after a
// crash, the call carries on, and bakes afresh.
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
	job.Release = kiruna.Release{} // the run's options have it now
	return r.deploy(ctx, func(opts kiruna.DeployOptions) (kiruna.Progress, error) { return c.Deploy(ctx, job, opts) })
}

// Revert is [Deploy] for a revert.
func Revert(ctx context.Context, c *kiruna.Client, revert *history.Revert, opts Options) (Result, error) {
	r, revert, err := newRevertRun(c, revert, opts)
	if err != nil {
		return Result{}, err
	}
	return r.deploy(ctx, func(opts kiruna.DeployOptions) (kiruna.Progress, error) { return revert.Deploy(ctx, c, opts) })
}

// Attach follows an update as the [Deploy] that began it would, and judges its last batch even if it has ended. It
// starts no update but the revert after a failure, so of one that was rolled back or reverted, it reports that.
// An update that ended over an hour ago is judged too, but not reverted.
//
// The scheduler does not store a job's policy: give it with [Options.For].
func Attach(ctx context.Context, c *kiruna.Client, key kiruna.UpdateKey, opts Options) (Result, error) {
	r, err := newRun(c, key.Job, new(aurora.JobUpdateRequest), opts) // the request is filled in once it has been read
	if err != nil {
		return Result{}, err
	}
	var details, revert *aurora.JobUpdateDetails
	err = r.retryRead(ctx, func(ctx context.Context) (err error) {
		if details, err = c.GetJobUpdate(ctx, key); err != nil {
			return err
		}
		revert, err = r.findUpdate(ctx, func(u *aurora.JobUpdateSummary) bool {
			return task.Mark(u, task.RevertKey) == key.ID || u.Key.ID == key.ID && task.HasMark(u, task.CanaryKey)
		})
		return err
	})
	if err != nil {
		return Result{}, err
	}
	if revert != nil {
		result, err := r.finishRevert(ctx, revert)
		if result.Revert.Key != key {
			result.Progress = kiruna.UpdateProgress(details)
		}
		return result, err
	}

	update := details.Update
	r.request.Settings = update.Instructions.Settings
	r.request.Metadata = update.Summary.Metadata
	if desired := update.Instructions.DesiredState; desired != nil {
		r.request.TaskConfig = desired.Task
	}
	if err := r.checkPlaceholders(); err != nil {
		return Result{}, err
	}
	return r.deploy(ctx, func(opts kiruna.DeployOptions) (kiruna.Progress, error) { return c.Attach(ctx, key, opts) })
}

// run is one call of Deploy, Revert or Attach.
type run struct {
	client  *kiruna.Client
	opts    Options
	checker checker

	job     aurora.JobKey
	request *aurora.JobUpdateRequest // for Attach, it has no configuration if the update has none

	failure  error           // kept, since the update may move on before it is acted on
	gateErr  error           // the last of the caller's gate
	approved kiruna.Progress // at the last yes of the caller's gate, which is not asked twice about one batch
}

func newJobRun(c *kiruna.Client, job kiruna.Job, opts Options) (*run, error) {
	request, err := job.UpdateRequest()
	if err != nil {
		return nil, err
	}
	return newRun(c, job.Key(), request, opts.For(job))
}

// newRevertRun also returns the revert to make, which keeps its pauses if there is something to judge at them.
func newRevertRun(c *kiruna.Client, revert *history.Revert, opts Options) (*run, *history.Revert, error) {
	judged := *revert
	judged.KeepPauses = revert.KeepPauses || opts.Judges()
	r, err := newRun(c, revert.Undoes.Job, revert.Request, opts)
	return r, &judged, err
}

func newRun(c *kiruna.Client, job aurora.JobKey, request *aurora.JobUpdateRequest, opts Options) (*run, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	checker, err := newChecker(opts)
	r := &run{client: c, opts: opts, checker: checker, job: job, request: request}
	return r, cmp.Or(r.checkPlaceholders(), err)
}

// checkPlaceholders fails if a check names a port that the request's configuration lacks.
func (r *run) checkPlaceholders() error {
	if r.request.TaskConfig == nil {
		return nil
	}
	if err := madeUp(r.request.TaskConfig).checkPlaceholders(r.opts.Checks); err != nil {
		return fmt.Errorf("job %s: %w", kiruna.FormatJobKey(r.job), err)
	}
	return nil
}

// deploy judges the update that follow starts or picks up.
func (r *run) deploy(ctx context.Context, follow func(kiruna.DeployOptions) (kiruna.Progress, error)) (Result, error) {
	opts := r.opts.DeployOptions
	if r.opts.Judges() || r.opts.Rollback && opts.Gate != nil {
		opts.Gate = r.gate
	}
	p, err := follow(opts)
	result := Result{Progress: p}

	if holder := r.holder(err); p.Key.ID == "" && holder.ID != "" {
		own, readErr := r.ownRevert(ctx, holder)
		if own == nil {
			return result, errors.Join(err, readErr)
		}
		return r.finishRevert(ctx, own)
	}
	var last *bake
	switch ended := p.Status == aurora.JobUpdateStatus_ROLLED_FORWARD; {
	case r.failure != nil && ended: // someone resumed the update, and it ended before the failure was acted on
		err = r.failure
	case r.failure != nil && !errors.Is(err, r.failure):
		return result, fmt.Errorf("%w; %w", r.failure, err)
	case r.failure == nil && p.Status == aurora.JobUpdateStatus_ROLLED_BACK:
		return result, r.withReason(ctx, p.Key, err)
	case err != nil:
		return result, err
	default:
		last, err = r.judge(ctx, p)
	}

	job := kiruna.FormatJobKey(r.job)
	switch {
	case err == nil:
		return result, nil
	case !isFailure(err) && ctx.Err() != nil:
		return result, fmt.Errorf("%s is deployed, but its canary was not finished: %w", job, err)
	case !isFailure(err):
		return result, fmt.Errorf("%w: %s is deployed, but its canary has no verdict: %w", kiruna.ErrHeld, job, err)
	case r.opts.Rollback && p.Key.ID != "" && (last == nil || !last.noRevert):
		result.Revert, err = r.revert(ctx, p.Key, err)
		return result, err
	}
	return result, fmt.Errorf("%s is deployed, and has failed its canary: %w", job, err)
}

// gate is the deploy's gate. It turns a failure into a rollback, if the options say so.
func (r *run) gate(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	decision, err := r.decide(ctx, p)
	switch {
	case isFailure(err) && r.opts.Rollback:
		r.failure = err
		who := ""
		if errors.Is(err, r.gateErr) { // and not a failure that came after someone's yes
			who = rollout.Decider(ctx)
		}
		kiruna.Decided(ctx, who, err.Error())
		return kiruna.Rollback, nil
	case err != nil:
		return kiruna.Hold, err
	}
	return decision, nil
}

// decide bakes, and then asks the caller's gate.
func (r *run) decide(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	if r.failure != nil {
		return kiruna.Hold, r.failure
	}
	b, err := r.judge(ctx, p)
	if b != nil {
		rollout.AskAgainIfLate(ctx) // a verdict counts only for its moment, and a failover can hold up the resume
	}
	switch {
	case err != nil:
		return kiruna.Hold, err
	case r.opts.Gate == nil, p.Key == r.approved.Key && p.Updated+p.Failed == r.approved.Updated+r.approved.Failed:
		return kiruna.Continue, nil
	case b == nil:
		return r.callGate(ctx, p)
	}
	decision, err := b.askGate(ctx, p)
	if err == nil && decision == kiruna.Continue {
		r.approved = p
	}
	return decision, err
}

func (r *run) callGate(ctx context.Context, p kiruna.Progress) (decision kiruna.Decision, err error) {
	decision, r.gateErr = r.opts.Gate(ctx, p)
	return decision, r.gateErr
}

// retryRead makes reads again for as long as the scheduler is unavailable, and says so, as a deploy does.
func (r *run) retryRead(ctx context.Context, read func(context.Context) error) error {
	var told []kiruna.Problem
	listening := rpc.WithListener(ctx, func(err error) {
		var problems []kiruna.Problem
		if rpc.Retryable(err) {
			problems = append(problems, monitor.OutOfReach())
		}
		if r.opts.OnWait != nil && len(problems) != len(told) {
			r.opts.OnWait(problems)
		}
		told = problems
	})
	return poll.Retry(ctx, r.client.PollInterval(), jobstate.IsOutage, func() error { return read(listening) })
}

func (r *run) emit(e Event) {
	if r.opts.OnEvent != nil {
		e.Instances = slices.Clone(e.Instances)
		r.opts.OnEvent(e)
	}
}
