package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

var (
	// ErrLate means that a write was not sent, since what it was worked out from may no longer hold. Read again.
	ErrLate = errors.New("what it was worked out from may no longer hold")
	// ErrLost means that the lease has ended, and another operation may have had its turn. It matches ErrLate.
	ErrLost = fmt.Errorf("%w: the lease has been lost", ErrLate)
)

// sendWithin is how much of [Bound] may pass before a request is sent. The rest is for it to arrive.
const sendWithin = Bound / 2

// Fresh returns a context for writes that were worked out from a read, which was sent at the given time. Once they
// could no longer arrive within [Bound] of it, they are neither sent nor resent, and fail with [ErrLate].
func Fresh(ctx context.Context, read time.Time) context.Context {
	return rpc.WithGuard(ctx, func() error {
		if time.Since(read) > sendWithin {
			return ErrLate
		}
		return nil
	})
}

// AtOnce returns a context for a write that has just been worked out. It is resent only at once, and otherwise fails
// with [ErrLate].
func AtOnce(ctx context.Context) context.Context { return rpc.WithGuard(ctx, atOnce()) }

func atOnce() rpc.Guard {
	limit := time.Now().Add(renewal) // the client may have to read before it sends
	first := true
	return func() error {
		if time.Now().After(limit) {
			return ErrLate
		}
		if first {
			first = false
			limit = time.Now().Add(sendWithin)
		}
		return nil
	}
}

// Lease is a lease that this process holds. It is renewed in the background until it is released, abandoned or lost.
type Lease struct {
	m       *Manager
	refused error
	holder  *Holder
	ready   time.Time       // when writes that were made without it have arrived
	ctx     context.Context // ends with the renewals
	stop    context.CancelCauseFunc

	mu       sync.Mutex
	until    time.Time // when its term ends
	inDoubt  bool      // the last write may be on its way
	hasSpare bool      // its spare may exist
}

// hold starts to renew a lease, which was taken or last renewed no earlier than the given time.
func (m *Manager) hold(h *Holder, renewed time.Time) *Lease {
	l := &Lease{m: m, holder: h, ready: time.Now().Add(Bound), until: renewed.Add(term)}
	l.ctx, l.stop = context.WithCancelCause(m.ctx)
	go l.keep(renewed)
	return l
}

func (l *Lease) keep(renewed time.Time) {
	for next := renewed.Add(renewal); poll.Sleep(l.ctx, time.Until(next)); {
		sent := time.Now()
		err := l.renew()
		switch outcome := l.m.outcome(err); {
		case outcome == Invalid, outcome == Forbidden:
			l.stop(ErrLost)
		case err != nil:
			next = time.Now().Add(time.Second)
		case time.Since(renewed) >= silence: // an abort may be on its way, which the next renewal would find
			renewed = sent
			next = time.Now().Add(Bound)
		default:
			renewed = sent
			next = sent.Add(renewal)
			l.mu.Lock()
			l.until = sent.Add(term)
			l.mu.Unlock()
		}
	}
}

func (l *Lease) renew() error {
	ctx, cancel := context.WithTimeout(l.ctx, renewal)
	defer cancel()
	if err := l.m.client.PauseJobUpdate(ctx, l.holder.Update, ""); err != nil {
		return err
	}
	return l.m.client.ResumeJobUpdate(ctx, l.holder.Update, "")
}

// Refused returns why the scheduler refused the lease, or nil. A refused lease holds nothing, is always ready, and can
// add no spare.
func (l *Lease) Refused() error { return l.refused }

// Is reports whether a holder, which may be nil, is this lease.
func (l *Lease) Is(h *Holder) bool {
	return l != nil && h != nil && l.refused == nil && h.Update == l.holder.Update
}

// Err returns nil if the holder may write now. It is [ErrLost] once the lease has ended, and [ErrLate] while a renewal
// is overdue, which may pass.
func (l *Lease) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.refused != nil:
		return nil
	case l.ctx.Err() != nil:
		return context.Cause(l.ctx)
	case time.Now().After(l.until):
		return fmt.Errorf("%w: the lease has not been renewed in time", ErrLate)
	}
	return nil
}

// Ready reports whether the holder may act on a read that was sent at the given time.
func (l *Lease) Ready(read time.Time) bool { return !read.Before(l.ready) && l.Err() == nil }

// await waits until the lease is ready for a new read, or has been lost, which [Lease.Do] then says.
func (l *Lease) await(ctx context.Context) error {
	for !l.Ready(time.Now()) && l.ctx.Err() == nil {
		if !poll.Sleep(ctx, max(time.Until(l.ready), l.m.interval()/10)) {
			return fmt.Errorf("waiting for a lease: %w", ended(ctx))
		}
	}
	return nil
}

// Confirm asks the scheduler whether the lease is still held, as before an act that cannot be undone. It outlasts
// failovers, and returns [ErrLost] if not.
func (l *Lease) Confirm(ctx context.Context) error {
	if l.refused != nil {
		return nil
	}
	err := l.m.wait(ctx, nil, func() (bool, *Holder, error) {
		h, err := l.m.read(ctx, l.holder.Update.Job)
		if err == nil && !l.Is(h) {
			l.stop(ErrLost)
		}
		return l.Err() == nil || l.ctx.Err() != nil, nil, err
	})
	return cmp.Or(err, l.Err())
}

// Do makes one write under the lease, which the caller has just worked out. The write is sent only while [Lease.Err]
// is nil, and is resent only at once. Otherwise it fails with [ErrLate].
func (l *Lease) Do(ctx context.Context, write func(context.Context) error) error {
	inTime := atOnce()
	err := write(rpc.WithGuard(ctx, func() error { return cmp.Or(inTime(), l.Err()) }))
	if errors.Is(err, ErrLate) { // the caller reads again, and must not flood a scheduler that is coming back
		poll.Sleep(ctx, l.m.interval()/2)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inDoubt = l.m.outcome(err) == InDoubt || l.inDoubt && err != nil
	return err
}

// Repeat is [Lease.Do] for a write that is safe to make again for as long as the lease is held. It confirms that before
// each try, and so outlasts failovers.
func (l *Lease) Repeat(ctx context.Context, write func(context.Context) error) error {
	for {
		if err := l.Confirm(ctx); err != nil {
			return err
		}
		if err := l.Do(ctx, write); !errors.Is(err, ErrLate) {
			return err
		}
	}
}

// Release ends the lease, even if ctx has ended. It abandons one whose spare may exist, or whose last write is in
// doubt. This client then leaves others two polls to take their turn. It does nothing for nil, or when repeated.
func (l *Lease) Release(ctx context.Context) {
	if l == nil || l.refused != nil || l.ctx.Err() != nil {
		return
	}
	l.Abandon()
	l.m.rest(l.holder.Update.Job, 2*l.m.interval())
	l.mu.Lock()
	runsOut := l.inDoubt || l.hasSpare
	l.mu.Unlock()
	if runsOut {
		return
	}
	poll.Sleep(ctx, time.Until(l.ready)) // a late copy of the request that took it would otherwise take it again
	abort := func(ctx context.Context) error {
		return l.m.client.AbortJobUpdate(rpc.WithGuard(ctx, nil), l.holder.Update, "Released")
	}
	if abort(ctx) != nil && ctx.Err() != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), Bound)
		defer cancel()
		_ = abort(ctx) // then it runs out
	}
}

// Abandon stops renewing the lease, and lets it run out. It does nothing for nil.
func (l *Lease) Abandon() {
	if l != nil && l.refused == nil {
		l.stop(ErrLost)
	}
}
