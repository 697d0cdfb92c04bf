package kiruna

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// effectTimeout is how long to go on checking for a write's effect while the scheduler answers and shows none.
const effectTimeout = 3 * time.Second

// write is a call that must not take effect twice, and the means to tell whether it has.
type write struct {
	method string
	lock   *aurora.JobKey // the job whose lock the write holds, if any

	// A write may have one of these, which runs before each send until one may have arrived.
	record  func(context.Context) error // reads the state that check compares with
	require func(context.Context) error // fails if the write must not be sent

	send  func(context.Context) error                  // does not retry
	check func(context.Context) (effect.Result, error) // runs after a lost reply

	// noopErr, if set, is send's error for "nothing to do". If the resend changes nothing, neither can the lost request.
	noopErr error
	// resendDelay lets a delayed first copy arrive before a second is sent. It takes at most half the time left.
	resendDelay time.Duration
}

// once makes a write that takes effect at most once.
func (c *Client) once(ctx context.Context, w write) (err error) {
	ctx, end := startTrace(ctx, w.method, c.tracer.Call)
	defer func() { end(err) }()
	ctx, stop := c.bind(ctx)
	defer stop()
	if w.lock != nil {
		if c.jobLocks.Lock(ctx, *w.lock) != nil {
			return gaveUp(ctx, w.method, false, fmt.Errorf("another write to %s was still in progress", FormatJobKey(*w.lock)))
		}
		defer c.jobLocks.Unlock(*w.lock)
	}
	r := c.newRetries(w.method)
	err = r.run(ctx, func(ctx context.Context) error {
		if err := w.prepare(ctx); err != nil {
			return fmt.Errorf("%s was not sent: %w", w.method, err)
		}
		return w.send(ctx)
	})
	lost, ok := errors.AsType[*gaveUpError](err)
	if !ok || ctx.Err() != nil || !errors.Is(err, ErrOutcomeUnknown) {
		return err
	}
	c.log.WarnContext(ctx, "reply lost; looking for the write's effect", "method", w.method, "error", lost.last.Error())
	defer c.polls.Wrote(ctx, poll.Write{All: true}) // the write may take effect after callOnce told the monitors of it
	return w.resolve(ctx, r, lost.last)
}

func (w write) prepare(ctx context.Context) error {
	switch {
	case w.require != nil:
		return w.require(ctx)
	case w.record != nil:
		// If the scheduler only refuses the read, the write is still sent: its own answer says better what is wrong.
		if err := w.record(ctx); errors.Is(err, ErrUnavailable) || errors.Is(err, ErrUnauthenticated) {
			return err
		}
	}
	return nil
}

// resolve finds out what became of a write whose reply was lost with the error last.
func (w write) resolve(ctx context.Context, r *retries, last error) error {
	var (
		since    time.Time // the end of the first check since a reply was last lost
		waited   bool
		answered bool // a second copy was refused, perhaps because the first had just arrived
	)
	if deadline, ok := ctx.Deadline(); ok {
		w.resendDelay = min(w.resendDelay, time.Until(deadline)/2)
	}
	for {
		found, err := w.check(ctx)
		if since.IsZero() {
			since = time.Now()
		}
		switch {
		case err != nil:
			return gaveUp(ctx, w.method, true, fmt.Errorf("%s; then could not check: %w", last.Error(), err))
		case found == effect.Applied:
			return nil
		case answered && found == effect.MayResend && w.noopErr != nil && errors.Is(last, w.noopErr):
			return w.noopErr
		case answered, found == effect.NotSeen && time.Since(since) >= effectTimeout:
			return gaveUp(ctx, w.method, true, last)
		case found == effect.MayResend && waited && time.Since(since) < w.resendDelay:
			poll.Sleep(ctx, min(w.resendDelay-time.Since(since), time.Second))
			continue
		case found == effect.MayResend && waited:
			if last = w.send(ctx); last == nil {
				return nil
			}
			if answered = !rpc.Retryable(last); answered {
				continue
			}
			if rpc.FailureOf(last).MayHaveArrived { // this copy too gets its time
				since = time.Time{}
			}
		}
		if waited = r.wait(ctx, last); !waited {
			return gaveUp(ctx, w.method, true, last)
		}
	}
}

// onceWithJobLock is once for a write that is recognised by its effect on a job, or that depends on the job's state.
// Such writes to one job run one at a time, so that none is mistaken for another.
func (c *Client) onceWithJobLock(ctx context.Context, job aurora.JobKey, w write) error {
	w.lock = &job
	return c.once(ctx, w)
}
