package kiruna

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Attach follows an update by its key, as the deploy that began it would: it sends its pulses, asks the gate at each
// pause, and returns as [Client.Deploy] does. It starts no update, so one that has been rolled back meanwhile is an
// [*UpdateError]. Of the options it uses Gate, OnProgress and OnWait.
func (c *Client) Attach(ctx context.Context, key UpdateKey, opts DeployOptions) (p Progress, err error) {
	ctx, end := c.traceDeploy(ctx, &opts)
	defer func() { end(p, err) }()
	if err := checkWatchedUpdate(key); err != nil {
		return Progress{Key: key}, usageError(err)
	}
	ctx, stop := c.bind(ctx)
	defer stop()

	f := &follower{client: c, opts: opts}
	var details *aurora.JobUpdateDetails
	err = c.retryUnsent(ctx, func() (err error) {
		details, err = c.GetJobUpdate(f.tellingOutages(ctx), key)
		return err
	})
	if err != nil {
		return Progress{Key: key}, err
	}
	return f.follow(ctx, key, details.Update.Instructions.Settings)
}

// follower takes one update to its end, and tells the caller how things stand.
type follower struct {
	client *Client
	opts   DeployOptions

	waitingFor []Problem // as last given to OnWait
	last       Progress  // as last given to OnProgress
	outOfReach bool

	approved *verdict // the gate's last Continue
	rejected bool     // the gate has said to roll back
}

// follow waits for an update to end, and sends its pulses meanwhile. asked are the settings that it was started with.
func (f *follower) follow(ctx context.Context, key UpdateKey, asked *aurora.JobUpdateSettings) (Progress, error) {
	ctx, cancel := context.WithCancel(ctx)
	var (
		pulses  sync.WaitGroup
		refusal error
	)
	defer pulses.Wait()
	defer cancel()
	if window := time.Duration(asked.GetBlockIfNoPulsesAfterMs()) * time.Millisecond; window > 0 {
		pulses.Go(func() {
			if refusal = f.client.keepPulsing(ctx, key, window); refusal != nil {
				cancel()
			}
		})
	}
	p, err := f.watch(ctx, key, asked)
	cancel()
	pulses.Wait()
	if refusal != nil && errors.Is(err, context.Canceled) && !errors.Is(err, ErrOutcomeUnknown) {
		err = errors.WithMessagef(refusal, "update %s cannot go on without pulses", key)
	}
	return p, err
}

// keepPulsing pulses until ctx ends, or the scheduler refuses.
func (c *Client) keepPulsing(ctx context.Context, key UpdateKey, window time.Duration) error {
	// Two pulses in a row may be lost. Under a long window, a new leader should still get one soon.
	ticker := time.NewTicker(min(max(window/3, 10*time.Millisecond), 10*time.Second))
	defer ticker.Stop()
	for {
		attempt, cancel := context.WithTimeout(ctx, max(window, time.Second))
		_, err := c.PulseJobUpdate(attempt, key)
		cancel()
		if err != nil && !errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrOutcomeUnknown) {
			return err
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// watch reports an update's progress, and acts at its auto-pauses.
func (f *follower) watch(ctx context.Context, key UpdateKey, asked *aurora.JobUpdateSettings) (Progress, error) {
	var (
		handled int // the Seq of the last pause that was acted on
		failure error
		dropped error
	)
	w := &updateWait{key: key, failed: f.noteAttempt}
	p := &w.progress
	err := w.run(ctx, f.client, "to end", nil, func() bool {
		if f.outOfReach || !p.sameAs(&f.last) {
			f.last = *p
			f.outOfReach = false
			f.showProgress()
		}
		switch {
		case dropped == nil && f.strategyDropped(asked, w.view.settings, p.Total):
			dropped = errNoStrategies
			failure = f.rollBack(ctx, key, rollout.NoStrategyMessage)
		case p.AutoPaused && p.Seq != handled:
			handled = p.Seq
			failure = f.pass(ctx, *p)
		}
		return failure != nil
	})
	switch err = cmp.Or(failure, err); {
	case dropped != nil && err != nil:
		err = errors.WithMessagef(err, "%v; rolling back", dropped)
	case dropped != nil:
		err = errors.Wrapf(dropped, "update %s is %s", key, p.Status)
	case err == nil && p.Status != aurora.JobUpdateStatus_ROLLED_FORWARD:
		err = newUpdateError(p)
	case err == nil && f.rejected:
		err = errors.WithMessage(newUpdateError(p), "the gate said to roll back, but too late")
	}
	return *p, err
}

const errNoStrategies = sentinel("a scheduler before Aurora 0.22 can neither pause between batches nor vary their size")

// strategyDropped reports whether an update of n instances will run otherwise than was asked. A scheduler before 0.22
// skips the strategy without a word, and runs batches of the first size, with no pause for a gate.
func (f *follower) strategyDropped(asked, stored *aurora.JobUpdateSettings, n int) bool {
	if asked.UpdateStrategy == nil || stored.UpdateStrategy != nil {
		return false
	}
	ids := make([]int32, n)
	askedSizes, pauses := task.BatchStrategy(asked)
	storedSizes, _ := task.BatchStrategy(stored)
	batches := task.CutBatches(ids, askedSizes)
	needsPauses := pauses && len(batches) > 1 && (f.opts.Gate != nil || f.opts.Detach)
	return needsPauses || !slices.EqualFunc(batches, task.CutBatches(ids, storedSizes), slices.Equal)
}

// readProgress returns an update's progress, or just its key if that cannot be read.
func (f *follower) readProgress(ctx context.Context, key UpdateKey) Progress {
	details, err := f.client.GetJobUpdate(ctx, key)
	if err != nil {
		return Progress{Key: key}
	}
	return UpdateProgress(details)
}

// tellingOutages returns a context whose calls make the callbacks say when the scheduler is out of reach. It must stay
// on the caller's goroutine.
func (f *follower) tellingOutages(ctx context.Context) context.Context {
	return rpc.WithListener(ctx, f.noteAttempt)
}

// noteAttempt takes the outcome of a request.
func (f *follower) noteAttempt(err error) {
	outOfReach := rpc.Retryable(err) || errors.Is(err, ErrUnavailable)
	if outOfReach == f.outOfReach {
		return
	}
	f.outOfReach = outOfReach
	if f.last.Seq > 0 {
		f.showProgress()
	} else {
		f.showWait()
	}
}

// report tells OnWait of new reasons to wait.
func (f *follower) report(problems []Problem) {
	if !slices.Equal(problems, f.waitingFor) {
		f.waitingFor = problems
		f.showWait()
	}
}

func (f *follower) showWait() {
	if f.opts.OnWait != nil {
		f.opts.OnWait(f.withOutage(f.waitingFor))
	}
}

func (f *follower) showProgress() {
	if f.opts.OnProgress != nil {
		p := deepcopy.Of(f.last)
		p.Problems = f.withOutage(p.Problems)
		f.opts.OnProgress(p)
	}
}

func (f *follower) withOutage(problems []Problem) []Problem {
	if f.outOfReach {
		return append([]Problem{monitor.OutOfReach()}, problems...)
	}
	return slices.Clone(problems)
}
