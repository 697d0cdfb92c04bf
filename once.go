package kiruna

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/transport"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// patience is how long to go on looking for a write's effect while the scheduler answers and shows none.
const patience = 3 * time.Second

// write is a call that must not take effect twice, and the means to tell whether it has.
type write struct {
	method string

	// prepare, if set, runs before each try until one may have arrived: to check a condition, or to note how things stand.
	prepare func(context.Context) error
	// send makes one try.
	send func(context.Context) error
	// look searches for the effect of a try whose reply was lost.
	look func(context.Context) (finding, error)
	// idle, if set, is send's error for "there was nothing to do", which then holds for a late first copy too.
	idle error
	// grace is how long a late first copy is given to land before a second is sent, but at most half the time left.
	grace time.Duration
}

// finding is the result of looking for a write's effect.
type finding int

const (
	unseen    finding = iota // which proves nothing: the first copy may still be on its way
	mayResend                // unseen, but a second copy cannot take effect beside the first
	applied
)

func appliedIf(found bool) finding {
	if found {
		return applied
	}
	return unseen
}

// once makes a write that takes effect at most once.
func (c *Client) once(ctx context.Context, w write) error {
	ctx, stop := c.bind(ctx)
	defer stop()
	r := c.newRetries(w.method)
	err := r.run(ctx, func(ctx context.Context) error {
		if w.prepare != nil {
			if err := w.prepare(ctx); err != nil {
				return errors.WithMessagef(err, "%s was not sent", w.method)
			}
		}
		return w.send(ctx)
	})
	var lost *gaveUpError
	if ctx.Err() != nil || !errors.Is(err, ErrOutcomeUnknown) || !errors.As(err, &lost) {
		return err
	}
	c.log.WarnContext(ctx, "reply lost; looking for the write's effect", "method", w.method, "error", lost.last.Error())
	defer c.polls.hub.Wrote(ctx, poll.Write{All: true}) // it may land after the try that told the monitors of it
	return w.settle(ctx, r, lost.last)
}

// settle finds out what became of a write whose reply was lost to the error last.
func (w write) settle(ctx context.Context, r *retries, last error) error {
	var (
		since    time.Time // of the first look that the scheduler answered
		waited   bool
		answered bool // a second copy got an answer, but the first may have caused it
	)
	if deadline, ok := ctx.Deadline(); ok {
		w.grace = min(w.grace, time.Until(deadline)/2)
	}
	for {
		found, err := w.look(ctx)
		if since.IsZero() {
			since = time.Now()
		}
		switch {
		case err != nil:
			return gaveUp(ctx, w.method, true, errors.WithMessagef(err, "%v; then could not check", last))
		case found == applied:
			return nil
		case answered && found == mayResend && w.idle != nil && errors.Is(last, w.idle):
			return w.idle
		case answered, found == unseen && time.Since(since) >= patience:
			return gaveUp(ctx, w.method, true, last)
		case found == mayResend && waited && time.Since(since) < w.grace:
			sleep(ctx, min(w.grace-time.Since(since), time.Second))
			continue
		case found == mayResend && waited:
			if last = w.send(ctx); last == nil {
				return nil
			}
			if answered = !transport.Retryable(last); answered {
				continue
			}
		}
		if waited = r.wait(ctx, last); !waited {
			return gaveUp(ctx, w.method, true, last)
		}
	}
}

// onceInTurn is once for a write that is told by its effect on a job, or that depends on the job's state. Such writes
// to one job take turns, so that none is taken for another.
func (c *Client) onceInTurn(ctx context.Context, job aurora.JobKey, w write) error {
	ctx, stop := c.bind(ctx)
	defer stop()
	if c.jobLocks.Lock(ctx, job) != nil {
		return gaveUp(ctx, w.method, false, errors.Errorf("another write to %s was still in progress", FormatJobKey(job)))
	}
	defer c.jobLocks.Unlock(job)
	return c.once(ctx, w)
}

// token marks one write, so that it can be told from any other.
type token string

func newToken() token { return token(rand.Text()) }

// sign appends the token to the message of an event.
func (t token) sign(message string) string {
	return strings.TrimPrefix(wire.FitMessage(message, " [kiruna "+string(t)+"]"), " ")
}

func (t token) signed(message string) bool { return strings.Contains(message, string(t)) }
