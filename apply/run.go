package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/internal/lease"
)

// Outcome is how a step ended.
type Outcome string

// The outcomes. The last four come with an error.
const (
	Deployed   Outcome = "deployed"
	Scheduled  Outcome = "scheduled"
	Migrated   Outcome = "migrated"
	Unchanged  Outcome = "unchanged" // and running, if it is a service
	Removed    Outcome = "removed"
	Skipped    Outcome = "skipped"     // see Skip
	NotStarted Outcome = "not_started" // another step failed or is held, or the context ended
	Failed     Outcome = "failed"
	Held       Outcome = "held"    // at a gate, for want of a verdict, or since a person took the version back
	Stopped    Outcome = "stopped" // the context ended; an update goes on in the scheduler
	Unknown    Outcome = "unknown" // a write may have been applied, or may be yet
)

// Result is what came of a step.
type Result struct {
	Step    Step
	Outcome Outcome
	// Deploy is the last that was seen of a service's update, and of any revert.
	Deploy canary.Result
	Err    error
}

// Run carries out the steps in order, Options.Parallel at a time, each once those that it comes after have succeeded.
// A job that has changed since it was planned is not written, and fails with [kiruna.ErrStale]. A service that needs no
// change is checked as [canary.Deploy] does. After a step has failed, those in progress go on to their end. Removals
// come last, and only if all else has succeeded.
//
// There is a result for each step, in the same order. The error joins those of the results, and the context's if
// that kept a step from starting; [kiruna.Classify] gives the worst of their kinds. If the plan has an [Plan.Err], Run
// returns that and writes nothing.
func (p *Plan) Run(ctx context.Context) ([]Result, error) {
	r := &run{opts: p.opts, results: make([]Result, len(p.Steps)), passed: make([]bool, len(p.Steps))}
	var changes, removals []int
	for i, step := range p.Steps {
		r.results[i] = Result{Step: step, Outcome: NotStarted}
		if step.Action == Skip {
			r.results[i].Outcome = Skipped
		}
		if step.Action == Remove {
			removals = append(removals, i)
		} else {
			changes = append(changes, i)
		}
	}
	if err := p.Err(); err != nil {
		return r.results, err
	}
	r.all(ctx, changes)
	if len(r.errs) == 0 {
		r.all(ctx, removals)
	}
	if ctx.Err() != nil && slices.ContainsFunc(r.results, func(r Result) bool { return r.Outcome == NotStarted }) {
		r.errs = append(r.errs, ctx.Err())
	}
	if len(r.errs) == 0 {
		return r.results, nil
	}
	return r.results, r.errs
}

// run is one call of Run.
type run struct {
	opts    Options
	results []Result
	passed  []bool // the step has succeeded, so those that come after it may start
	errs    stepErrors
	stopped bool // no more steps start
}

// unchangedPerChange is how many unchanged jobs are checked in the place of one that changes. They take their turn like
// the others, since one of them may be a canary whose verdict was lost with a killed run.
const unchangedPerChange = 16

// weight is a step's share of Options.Parallel, in unchanged jobs.
func (s Step) weight() int {
	if s.changes() {
		return unchangedPerChange
	}
	return 1
}

// all carries out some steps, and returns when none is running and none can start.
func (r *run) all(ctx context.Context, pending []int) {
	limit := min(cmp.Or(r.opts.Parallel, DefaultParallel), len(pending)) * unchangedPerChange
	load := 0
	ended := make(chan int)
	for {
		next := slices.IndexFunc(pending, r.isReady)
		if next >= 0 && !r.stopped && ctx.Err() == nil && load+r.results[pending[next]].Step.weight() <= limit {
			i := pending[next]
			pending = slices.Delete(pending, next, next+1)
			load += r.start(ctx, i, ended)
			continue
		}
		if load == 0 {
			return
		}
		i := <-ended
		load -= r.results[i].Step.weight()
		r.finish(i)
	}
}

func (r *run) isReady(i int) bool {
	return !slices.ContainsFunc(r.results[i].Step.after, func(j int) bool { return !r.passed[j] })
}

// start starts a step, and returns the load that it adds. Its number is sent on ended once it has a result.
func (r *run) start(ctx context.Context, i int, ended chan<- int) (load int) {
	result := &r.results[i]
	if result.Outcome == Skipped {
		r.passed[i] = true
		return 0
	}
	if r.opts.OnStart != nil {
		r.opts.OnStart(result.Step)
	}
	go func() {
		result.Outcome, result.Deploy, result.Err = result.Step.do(ctx, r.opts)
		if result.Err != nil {
			result.Outcome = outcomeOf(ctx, result.Err)
		}
		ended <- i
	}()
	return result.Step.weight()
}

func (r *run) finish(i int) {
	result := r.results[i]
	r.passed[i] = result.Err == nil
	if result.Err != nil {
		r.errs = append(r.errs, fmt.Errorf("%s: %w", result.Step.Key, result.Err))
		// That a person took one job back says nothing against the others.
		r.stopped = r.stopped || !r.opts.KeepGoing && result.Step.Action != Hold
	}
	if r.opts.OnResult != nil {
		r.opts.OnResult(result)
	}
}

// do carries out a step. The outcome holds only if there is no error.
func (s Step) do(ctx context.Context, options Options) (outcome Outcome, deploy canary.Result, err error) {
	opts := options.deploy(s.Key)
	report := onWait(opts.OnWait)
	if report == nil {
		report = func([]kiruna.Problem) {}
	}
	switch {
	case s.Action == Hold:
		return Held, deploy, fault.Restate(s.Service.Held, kiruna.ErrHeld)
	case s.Removal != nil:
		return Removed, deploy, s.remove(ctx, report)
	case s.Cron != nil && s.Action == Keep:
		return Unchanged, deploy, s.client.ScheduleCronPlan(ctx, s.Cron)
	case s.Cron != nil:
		return Scheduled, deploy, s.client.ScheduleCronPlan(ctx, s.Cron)
	case s.Migration != nil && s.Action == Keep:
		return Unchanged, deploy, lease.Of(s.client).Finish(ctx, s.Key.Job, report.holder)
	case s.Migration != nil:
		return Migrated, deploy, s.migrate(ctx, report)
	}
	opts.Plan = s.Service
	opts.BakeUnchanged = opts.BakeUnchanged || s.awaited
	deploy, err = canary.Deploy(ctx, s.client, s.Job, opts)
	if deploy.Progress.Key.ID == "" {
		return Unchanged, deploy, err
	}
	return Deployed, deploy, err
}

func outcomeOf(ctx context.Context, err error) Outcome {
	switch {
	case errors.Is(err, kiruna.ErrOutcomeUnknown):
		return Unknown
	case errors.Is(err, ctx.Err()):
		return Stopped
	case errors.Is(err, kiruna.ErrHeld):
		return Held
	}
	return Failed
}

// stepErrors is the error of a run.
type stepErrors []error

func (e stepErrors) Error() string { return errors.Join(e...).Error() }

func (e stepErrors) Unwrap() []error { return e }

// Classify gives the worst kind. A write in doubt comes first, since the caller must look before trying again, and
// the last two need only another run. Even then it takes a new plan, so the call is not to be repeated.
func (e stepErrors) Classify() (kind kiruna.Kind, repeat bool) {
	worstFirst := []kiruna.Kind{
		kiruna.KindUnknown, kiruna.KindFailed, kiruna.KindUsage, kiruna.KindError, kiruna.KindTimeout, kiruna.KindHeld,
	}
	for _, worst := range worstFirst {
		for _, err := range e {
			if kind, _ = kiruna.Classify(err); kind == worst {
				return kind, false
			}
		}
	}
	return kind, false
}
