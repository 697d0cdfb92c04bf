package kiruna

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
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

// Decided records who made a gate's decision, and why, on the resume or the rollback that follows. A gate calls it with
// its own context, before it returns. Either may be empty.
//
// who names a person, so a Rollback that has one holds the version: see [DeployOptions.Again].
func Decided(ctx context.Context, who, why string) { rollout.Decided(ctx, who, why) }

// gatePoint identifies what a gate was asked about. After a failover the scheduler can pause again with no new
// progress, or in the middle of a batch, so neither the pause nor the batch alone tells whether the gate has been asked
// already.
type gatePoint struct{ batch, finished int }

// verdict is a gate's decision at one point.
type verdict struct {
	*rollout.Answer
	decision Decision
	err      error // why the decision is Hold, if the gate did not say so itself
	point    gatePoint
	until    time.Time // how long a Continue that expires may wait for its resume
}

// expired reports whether a Continue counted only for a moment that has passed.
func (v verdict) expired() bool { return v.Expires() && time.Now().After(v.until) }

const errExpired = sentinel("the gate's answer is too old")

// pass decides at the pause p, and acts on that. It returns nil if the update is to be followed further.
func (f *follower) pass(ctx context.Context, p Progress) error {
	// If the scheduler is so slow that an answer expires, the next gets longer, up to the time that one read may take.
	for limit := lease.Bound; ; limit = min(2*limit, lease.Bound+defaultAttemptTimeout) {
		v := f.decide(ctx, p)
		v.until = time.Now().Add(limit)
		f.rejected = f.rejected || v.decision == Rollback
		err := f.act(ctx, p, v)
		switch {
		case err == nil, errors.Is(err, ErrStale) && v.decision == Continue:
			return nil
		case errors.Is(err, errExpired):
			continue
		case errors.Is(err, ErrOutcomeUnknown):
			// The first copy may still land, and beside a second resume it would release a batch that nobody approved.
		case f.readProgress(ctx, p.Key).Seq > p.Seq:
			return nil // the update has left the pause
		}
		return errors.WithMessagef(err, "update %s, after batch %d of %d", p.Key, p.Batch, p.Batches)
	}
}

// decide returns the verdict for a pause. Aurora 0.22 pauses after the last batch too, when there is nothing to
// release.
func (f *follower) decide(ctx context.Context, p Progress) verdict {
	ctx, answer := rollout.WithAnswer(ctx)
	v := verdict{Answer: answer, decision: Continue, point: gatePoint{p.Batch, p.Updated + p.Failed}}
	again := f.approved != nil && f.approved.point == v.point
	switch {
	case f.opts.Gate == nil, p.Batch == p.Batches:
		return v
	case again && !f.approved.Expires():
		return *f.approved
	}
	v.decision, v.err = f.ask(ctx, p)
	if v.err == nil && (v.decision < Hold || v.decision > Rollback) {
		v.err = errors.Errorf("the gate gave the unknown answer %v", v.decision)
	}
	if v.err != nil {
		v.decision = Hold
	}
	if v.decision == Continue {
		if again {
			v.Answer = f.approved.Answer // which names whoever approved
		}
		f.approved = &v
	}
	return v
}

// ask calls the gate, and cancels it if the update leaves the pause meanwhile.
func (f *follower) ask(ctx context.Context, p Progress) (Decision, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel(nil)
	watcher.Go(func() {
		for now, err := range f.client.WatchJobUpdate(ctx, p.Key) {
			if err == nil && now.Seq != p.Seq {
				cancel(ErrStale)
				return
			}
		}
	})
	return f.opts.Gate(ctx, deepcopy.Of(p))
}

// act carries out the verdict for the pause p.
func (f *follower) act(ctx context.Context, p Progress, v verdict) error {
	ctx = f.tellingOutages(ctx)
	switch {
	case ctx.Err() != nil:
		return nil // the watch says why
	case v.decision == Continue:
		return f.client.retryUnsent(ctx, func() error {
			return f.client.approve(ctx, p, v.Approval(p.Batch), v.expired)
		})
	case v.decision == Rollback:
		return f.rollBack(ctx, p.Key, v.Rejection(p.Batch))
	case v.err != nil:
		return fmt.Errorf("%w: %w", ErrHeld, v.err)
	}
	return ErrHeld
}

// approve is [Client.ApproveBatch] with a message. It is errExpired if expired holds when the resume is to be sent.
func (c *Client) approve(ctx context.Context, p Progress, message string, expired func() bool) error {
	w := c.signedWrite("resumeJobUpdate", (*aurora.AuroraAdminClient).ResumeJobUpdate, p.Key, message)
	w.require = func(ctx context.Context) error {
		details, err := c.GetJobUpdate(ctx, p.Key)
		switch now := UpdateProgress(details); {
		case err != nil:
			return err
		case now.Seq != p.Seq || now.Status != p.Status:
			return errors.Wrapf(ErrStale, "%s is %s at event %d, not at the pause of event %d",
				p.Key, now.Status, now.Seq, p.Seq)
		case expired():
			return errExpired
		}
		return nil
	}
	return c.onceWithJobLock(ctx, p.Key.Job, w)
}

// rollBack rolls back an update that is still going forward, even if someone has resumed it since its pause. Sent to a
// rollback that a person has paused, the call would resume it.
func (f *follower) rollBack(ctx context.Context, key UpdateKey, message string) error {
	return f.client.retryUnsent(ctx, func() error {
		details, err := f.client.GetJobUpdate(ctx, key)
		if err != nil {
			return err
		}
		switch UpdateProgress(details).Status {
		case aurora.JobUpdateStatus_ROLLING_FORWARD, aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED,
			aurora.JobUpdateStatus_ROLL_FORWARD_AWAITING_PULSE:
			return f.client.RollbackJobUpdate(ctx, key, message)
		}
		return nil
	})
}

// retryUnsent makes a call again for as long as it is known not to have been applied, as during a failover.
func (c *Client) retryUnsent(ctx context.Context, call func() error) error {
	return poll.Retry(ctx, c.pollInterval, isUnsent, call)
}
