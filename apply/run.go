package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
)

// Outcome is how a step ended.
type Outcome string

// The outcomes. The last four come with an error.
const (
	Deployed   Outcome = "deployed"
	Scheduled  Outcome = "scheduled"
	Unchanged  Outcome = "unchanged" // and running, if it is a service
	Removed    Outcome = "removed"
	Skipped    Outcome = "skipped"     // see Skip
	NotStarted Outcome = "not_started" // another step failed, or the context ended
	Failed     Outcome = "failed"
	Held       Outcome = "held"    // at a gate, or for want of a verdict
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

// maxUnchanged is how many unchanged jobs in a row are checked at once, in the place of one that changes. They take
// their turn like the others, since one of them may be a canary whose verdict was lost with a killed run.
const maxUnchanged = 16

// Run carries out the steps in order, Options.Parallel at a time. A service that needs no change is checked as
// [canary.Deploy] does. After a step has failed, those in progress go on to their end. Removals come last, and only
// if all else has succeeded.
//
// There is a result for each step, in the same order. The error joins those of the results, and the context's if
// that kept a step from starting. If the plan has an [Plan.Err], Run returns that and writes nothing.
func (p *Plan) Run(ctx context.Context) ([]Result, error) {
	r := &run{opts: p.opts, results: make([]Result, len(p.Steps))}
	var changes, removals []*Result
	for i, step := range p.Steps {
		switch r.results[i] = (Result{Step: step, Outcome: NotStarted}); step.Action {
		case Skip:
			r.results[i].Outcome = Skipped
		case Remove:
			removals = append(removals, &r.results[i])
		default:
			changes = append(changes, &r.results[i])
		}
	}
	if err := p.Err(); err != nil {
		return r.results, err
	}
	if r.all(ctx, changes); len(r.errs) == 0 {
		r.all(ctx, removals)
	}
	if slices.ContainsFunc(r.results, func(r Result) bool { return r.Outcome == NotStarted }) {
		r.errs = append(r.errs, ctx.Err())
	}
	return r.results, errors.Join(r.errs...)
}

// run is one call of Run.
type run struct {
	opts Options

	mu      sync.Mutex // also held for the callbacks
	results []Result
	errs    []error
}

// all carries out the steps of some results, and fills those in.
func (r *run) all(ctx context.Context, pending []*Result) {
	var running sync.WaitGroup
	defer running.Wait()
	slots := make(chan struct{}, cmp.Or(r.opts.Parallel, DefaultParallel))
	for len(pending) > 0 {
		group := nextGroup(pending)
		pending = pending[len(group):]
		slots <- struct{}{}
		if !r.start(ctx, group) {
			return
		}
		running.Go(func() {
			var together sync.WaitGroup
			for _, result := range group {
				together.Go(func() { r.finish(result, r.do(ctx, result.Step)) })
			}
			together.Wait()
			<-slots
		})
	}
}

// nextGroup returns the first step, or the unchanged ones at the front.
func nextGroup(pending []*Result) []*Result {
	n := 0
	for n < min(len(pending), maxUnchanged) && pending[n].Step.Action == Keep {
		n++
	}
	return pending[:max(n, 1)]
}

// start reports whether the steps may start, and announces them if so.
func (r *run) start(ctx context.Context, group []*Result) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ctx.Err() != nil || len(r.errs) > 0 && !r.opts.KeepGoing {
		return false
	}
	if r.opts.OnStart != nil {
		for _, result := range group {
			r.opts.OnStart(result.Step)
		}
	}
	return true
}

func (r *run) finish(place *Result, result Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if *place = result; result.Err != nil {
		r.errs = append(r.errs, fmt.Errorf("%s: %w", result.Step.Key, result.Err))
	}
	if r.opts.OnResult != nil {
		r.opts.OnResult(result)
	}
}

func (r *run) do(ctx context.Context, s Step) Result {
	result := Result{Step: s, Outcome: Unchanged}
	switch {
	case s.Action == Remove:
		result.Outcome, result.Err = Removed, s.remove(ctx)
	case s.Service != nil:
		if result.Deploy, result.Err = canary.Deploy(ctx, s.client, s.Job, r.opts.deploy(s.Key)); result.Deploy.Progress.Key.ID != "" {
			result.Outcome = Deployed
		}
	case s.Action != Keep:
		result.Outcome, result.Err = Scheduled, s.client.ScheduleCronJob(ctx, s.Cron.Config)
	}
	switch err := result.Err; {
	case err == nil:
	case errors.Is(err, kiruna.ErrOutcomeUnknown):
		result.Outcome = Unknown
	case errors.Is(err, ctx.Err()):
		result.Outcome = Stopped
	case errors.Is(err, kiruna.ErrHeld):
		result.Outcome = Held
	default:
		result.Outcome = Failed
	}
	return result
}
