package kiruna

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/poll"
)

// Decision is a gate's answer at an auto-pause.
type Decision int

// The answers of a gate.
const (
	Hold     Decision = iota // leave the update paused, and return ErrHeld
	Continue                 // release the next batch
	Rollback                 // roll back, and wait for that to end
)

// String returns "hold", "continue" or "rollback".
func (d Decision) String() string {
	if d >= Hold && d <= Rollback {
		return [...]string{Hold: "hold", Continue: "continue", Rollback: "rollback"}[d]
	}
	return fmt.Sprintf("Decision(%d)", int(d))
}

// gatePoint identifies what a gate was asked about. After a failover the scheduler can pause again with no new progress,
// or in the middle of a batch, so neither the pause nor the batch alone tells whether the gate has been asked already.
type gatePoint struct{ batch, finished int }

// follow waits for an update to end, and sends its pulses meanwhile.
func (d *deployment) follow(ctx context.Context, key UpdateKey) (p Progress, err error) {
	ctx, cancel := context.WithCancel(ctx)
	var (
		pulses  sync.WaitGroup
		refusal error
	)
	if window := d.goal.Pulse(); window > 0 {
		pulses.Go(func() {
			if refusal = d.client.keepPulsing(ctx, key, window); refusal != nil {
				cancel()
			}
		})
	}
	defer func() {
		cancel()
		pulses.Wait()
		if refusal != nil && errors.Is(err, context.Canceled) && !errors.Is(err, ErrOutcomeUnknown) {
			err = errors.WithMessagef(refusal, "update %s cannot go on without pulses", key)
		}
	}()
	return d.runGates(ctx, key)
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

// runGates reports an update's progress, and acts at its auto-pauses.
func (d *deployment) runGates(ctx context.Context, key UpdateKey) (Progress, error) {
	var (
		last     Progress
		handled  int // the Seq of the last pause that was acted on
		rejected bool
	)
	for p, err := range d.client.WatchJobUpdate(ctx, key) {
		if err != nil {
			return p, err
		}
		last = p
		if d.opts.OnProgress != nil {
			d.opts.OnProgress(deepcopy.Of(p))
		}
		if !p.AutoPaused || p.Seq == handled {
			continue
		}
		handled = p.Seq
		decision, gateErr := d.decide(ctx, p)
		rejected = rejected || decision == Rollback
		if err := d.act(ctx, p, decision, gateErr); err != nil {
			return p, err
		}
	}
	switch {
	case last.Status != aurora.JobUpdateStatus_ROLLED_FORWARD:
		return last, errors.WithStack(&UpdateError{Progress: deepcopy.Of(last)})
	case rejected:
		return last, errors.Wrap(&UpdateError{Progress: deepcopy.Of(last)}, "the gate said to roll back, but too late")
	}
	return last, nil
}

// decide returns the decision for a pause. With an error, that is Hold.
func (d *deployment) decide(ctx context.Context, p Progress) (Decision, error) {
	point := gatePoint{p.Batch, p.Updated + p.Failed}
	if d.opts.Gate == nil || d.approved != nil && *d.approved == point {
		return Continue, nil
	}
	decision, err := d.ask(ctx, p)
	switch {
	case err != nil:
		return Hold, err
	case decision == Continue:
		d.approved = &point
	case decision != Hold && decision != Rollback:
		return Hold, errors.Errorf("the gate gave the unknown answer %v", decision)
	}
	return decision, nil
}

// ask calls the gate, and cancels it if the update leaves the pause meanwhile.
func (d *deployment) ask(ctx context.Context, p Progress) (Decision, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel(nil)
	watcher.Go(func() {
		for now, err := range d.client.WatchJobUpdate(ctx, p.Key) {
			if err == nil && now.Seq != p.Seq {
				cancel(ErrStale)
				return
			}
		}
	})
	return d.opts.Gate(ctx, deepcopy.Of(p))
}

// act carries out the decision for the pause p. It returns nil if the update is to be followed further.
func (d *deployment) act(ctx context.Context, p Progress, decision Decision, gateErr error) error {
	var err error
	switch {
	case ctx.Err() != nil:
		return nil // the watch says why
	case decision == Continue:
		err = d.client.retryUnsent(ctx, func() error { return d.client.ApproveBatch(ctx, p) })
	case decision == Rollback:
		err = d.client.retryUnsent(ctx, func() error { return d.rollBack(ctx, p) })
	case gateErr != nil:
		err = fmt.Errorf("%w: %w", ErrHeld, gateErr)
	default:
		err = ErrHeld
	}
	switch {
	case err == nil, errors.Is(err, ErrStale) && decision == Continue:
		return nil
	case errors.Is(err, ErrOutcomeUnknown):
		// The first copy may still land, and beside a second resume it would release a batch that nobody has approved.
	case d.readProgress(ctx, p.Key).Seq > p.Seq:
		return nil // the update has left the pause
	}
	return errors.WithMessagef(err, "update %s, after batch %d of %d", p.Key, p.Batch, p.Batches)
}

// rollBack rolls back an update that is still going forward, even if someone has resumed it since the pause p. Sent to
// a rollback that a person has paused, the call would resume it.
func (d *deployment) rollBack(ctx context.Context, p Progress) error {
	details, err := d.client.GetJobUpdate(ctx, p.Key)
	if err != nil {
		return err
	}
	switch UpdateProgress(details).Status {
	case aurora.JobUpdateStatus_ROLLING_FORWARD, aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED, aurora.JobUpdateStatus_ROLL_FORWARD_AWAITING_PULSE:
		return d.client.RollbackJobUpdate(ctx, p.Key, fmt.Sprintf("The gate rejected batch %d", p.Batch))
	}
	return nil
}

// retryUnsent makes a call again for as long as it is known not to have been applied, as during a failover.
func (c *Client) retryUnsent(ctx context.Context, call func() error) error {
	return poll.Retry(ctx, c.pollInterval, isUnsent, call)
}
