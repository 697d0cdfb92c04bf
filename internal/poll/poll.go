// Package poll is the one polling loop, shared between monitors.
//
// Each monitor ranges over [Rounds] on its own goroutine. In a round it reads what it needs from one or more feeds,
// and a [Feed] answers all the monitors that are waiting on it with one fetch. Nothing is cached or pushed: a monitor
// that is busy or gone is not waiting, so it costs nothing and delays nobody, and every answer comes from a request
// that was sent after the monitor asked.
package poll

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// retryInterval is the longest wait after a failed round, so that a long interval does not prolong a failover.
	retryInterval = 500 * time.Millisecond
	// maxStale is how many answers in a row writes may make stale before they wait for the monitor.
	maxStale = 2
	// deadlineMargin is how long before a deadline the first extra round is made. See Source.ExplainsTimeout.
	deadlineMargin = 2 * time.Second
)

// Hub holds what one client's feeds have in common: their lifetime, and the client's writes.
type Hub struct {
	ctx    context.Context
	cancel context.CancelFunc

	lastAnswer atomic.Pointer[time.Time]
	lastWrite  atomic.Pointer[entry]
	holds      sync.Map // of each monitor that writes wait for: a channel that it will close, and its ChangedBy

	mu      sync.Mutex // orders spawn and Close, and changes to lastWrite
	running sync.WaitGroup
}

// NewHub returns a hub that works until ctx ends or it is closed. An idle hub has no goroutines.
func NewHub(ctx context.Context) *Hub {
	h := new(Hub)
	h.lastWrite.Store(&entry{})
	h.lastAnswer.Store(new(time.Time))
	h.ctx, h.cancel = context.WithCancel(ctx)
	return h
}

// Close ends all fetches and waits for them. Readers are left to their own contexts.
func (h *Hub) Close() {
	h.mu.Lock()
	h.cancel()
	h.mu.Unlock()
	h.running.Wait()
}

// LastAnswer returns when a round last succeeded, or the zero time.
func (h *Hub) LastAnswer() time.Time { return *h.lastAnswer.Load() }

// spawn runs f on a goroutine that Close waits for, unless the hub is closed.
func (h *Hub) spawn(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx.Err() == nil {
		h.running.Go(f)
	}
}

// Round is one check of the scheduler's state, which may take several reads. The zero value is due at once.
type Round struct {
	// NearDeadline marks the rounds that Source.ExplainsTimeout asks for.
	NearDeadline bool

	due       time.Time
	sent      time.Time
	lastWrite *entry // before sent
	// shared means that the last read was batched with other monitors, as the next one is likely to be.
	shared bool
}

// Sent returns a time just before the round's first request was sent.
func (r *Round) Sent() time.Time { return r.sent }

// Source is what a monitor watches.
type Source[V any] struct {
	// Read reads the present state, starting with a read from a feed.
	Read func(context.Context, *Round) (V, error)
	// ChangedBy reports whether a write may have changed that state. It is called from any goroutine.
	ChangedBy func(Write) bool
	// ExplainsTimeout asks for two rounds shortly before the context's deadline, whatever the interval, in which Read
	// can find out why the wait is failing. One is early enough for a slow scheduler, and one sees late changes.
	ExplainsTimeout bool
}

// Rounds reads the source at once and then at least every interval, and yields each outcome until ctx ends. It
// never yields a value that was asked for before the last write that may have changed it.
func Rounds[V any](ctx context.Context, h *Hub, interval time.Duration, src Source[V]) iter.Seq2[V, error] {
	return func(yield func(V, error) bool) {
		var (
			due   time.Time
			extra []time.Time
		)
		if deadline, ok := ctx.Deadline(); ok && src.ExplainsTimeout {
			margin := min(time.Until(deadline)/2, deadlineMargin)
			extra = []time.Time{deadline.Add(-margin), deadline.Add(-margin / 4)}
		}
		for ctx.Err() == nil {
			next := Round{due: due}
			if len(extra) > 0 && !extra[0].After(due) {
				// It waits here: in a feed's queue it would make every other monitor poll early too.
				Sleep(ctx, time.Until(extra[0]))
				next, extra = Round{NearDeadline: true}, extra[1:]
			}
			value, sent, err := readFresh(ctx, h, next, src)
			if err != nil && ctx.Err() != nil {
				return
			}
			if err == nil {
				due = sent.Add(interval)
				h.lastAnswer.Store(new(time.Now()))
			} else {
				due = time.Now().Add(min(interval, retryInterval))
			}
			if !yield(value, err) {
				return
			}
		}
	}
}

// readFresh reads until it has an answer that was requested after the last write that matters.
func readFresh[V any](ctx context.Context, h *Hub, next Round, src Source[V]) (V, time.Time, error) {
	for stale := 0; ; stale++ {
		if stale == maxStale {
			defer h.hold(src.ChangedBy)()
		}
		round := next
		value, err := src.Read(ctx, &round)
		if err != nil || !round.lastWrite.followedBy(src.ChangedBy) {
			return value, round.sent, err
		}
		next.due = time.Time{}
	}
}

// Retry makes a call again after each interval, for as long as retryable holds for its error and ctx has not ended.
func Retry(ctx context.Context, interval time.Duration, retryable func(error) bool, call func() error) error {
	for {
		err := call()
		if !retryable(err) || ctx.Err() != nil {
			return err
		}
		Sleep(ctx, interval) // if ctx ends, the next try fails at once, and says why
	}
}

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool { return sleep(ctx, d, nil) }

// sleep is [Sleep], but also ends when interrupt is ready.
func sleep(ctx context.Context, d time.Duration, interrupt <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-interrupt:
	case <-ctx.Done():
		return false
	}
	return true
}
