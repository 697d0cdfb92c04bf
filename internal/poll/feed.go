package poll

import (
	"context"
	"sync"
	"time"
)

const (
	// batchDelay is how long concurrent reads that are due wait to share a request. A single read does not wait.
	batchDelay = 10 * time.Millisecond
	// fetchOverlap is how long a fetch must have been running before the next one may start beside it.
	fetchOverlap = 500 * time.Millisecond
)

// Fetch looks up distinct keys. It must answer each of them before it returns, and should do so as soon as it can,
// so that a slow key delays no other. Its context ends when nobody waits for its answers any more.
type Fetch[K comparable, V any] func(ctx context.Context, keys []K, answer Answer[K, V])

// Answer takes the outcome for one key, from any goroutine. Only the first for each key counts. Every reader of the
// key gets the same value, so nobody may change it afterwards.
type Answer[K comparable, V any] func(K, V, error)

// Feed merges many readers' look-ups into few fetches.
//
// Readers wait in one of two queues, and a fetch takes a whole queue. Those whose round is due later are all fetched
// for when the first of them is due, so monitors come to poll together, at the shortest interval. Those who need an
// answer now have their own queue, or each new monitor would cause a poll for all the old ones.
type Feed[K comparable, V any] struct {
	scheduled, immediate *queue[K, V]
}

// NewFeed returns a feed that answers its readers with fetch.
func NewFeed[K comparable, V any](h *Hub, fetch Fetch[K, V]) *Feed[K, V] {
	newQueue := func(delay time.Duration) *queue[K, V] {
		return &queue[K, V]{
			hub: h, fetch: fetch, delay: delay,
			waiting: map[*reader[K, V]]struct{}{}, changed: make(chan struct{}, 1),
		}
	}
	return &Feed[K, V]{scheduled: newQueue(0), immediate: newQueue(batchDelay)}
}

// Read returns a value for each key, or the first error of any. The first read of a round waits until the round is
// due, or until another reader's is; later reads go at once. The values are shared: copy them before handing them on.
func (f *Feed[K, V]) Read(ctx context.Context, round *Round, keys ...K) ([]V, error) {
	if err := ctx.Err(); err != nil || len(keys) == 0 {
		return nil, err
	}
	r := &reader[K, V]{keys: keys, values: make([]V, len(keys)), missing: len(keys), done: make(chan struct{})}
	r.expectsOthers = round.shared
	q := f.immediate
	if round.lastWrite == nil && time.Until(round.due) > 0 {
		q, r.due = f.scheduled, round.due
	}
	q.add(r)
	select {
	case <-r.done:
	case <-ctx.Done():
		q.remove(r)
		return nil, ctx.Err()
	}
	if round.lastWrite == nil {
		round.sent, round.lastWrite = r.batch.sent, r.batch.lastWrite
	}
	round.shared = r.batch.shared
	if r.err != nil {
		return nil, r.err
	}
	return r.values, nil
}

// Get is Read for one key.
func (f *Feed[K, V]) Get(ctx context.Context, round *Round, key K) (value V, err error) {
	values, err := f.Read(ctx, round, key)
	if err != nil {
		return value, err
	}
	return values[0], nil
}

// reader is one call of Read. Its queue's mutex guards it until done is closed.
type reader[K comparable, V any] struct {
	keys          []K
	due           time.Time
	expectsOthers bool

	batch   *batch // nil while it is queued
	values  []V
	missing int // answers still to come; 0 once it is finished
	err     error
	done    chan struct{}
}

// batch is one fetch, and the readers that share it.
type batch struct {
	sent      time.Time
	lastWrite *entry
	shared    bool // it began with several readers
	readers   int  // unfinished ones
	cancel    context.CancelFunc
}

// finish ends a reader's part in its batch, and the batch with its last reader.
func (r *reader[K, V]) finish(err error) {
	r.missing, r.err = 0, err
	if r.batch.readers--; r.batch.readers == 0 {
		r.batch.cancel()
	}
	close(r.done)
}

// queue holds readers until their fetch starts. It has a goroutine only while it has readers.
type queue[K comparable, V any] struct {
	hub     *Hub
	fetch   Fetch[K, V]
	delay   time.Duration
	changed chan struct{} // the queue is empty, or due sooner

	mu      sync.Mutex
	waiting map[*reader[K, V]]struct{}
	due     time.Time // what run is waiting for
	running bool
}

func (q *queue[K, V]) add(r *reader[K, V]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting[r] = struct{}{}
	switch {
	case !q.running:
		q.running = true
		q.hub.spawn(q.run)
	case r.due.Before(q.due) || len(q.waiting) == 1:
		q.wake()
	}
}

func (q *queue[K, V]) remove(r *reader[K, V]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case r.batch == nil:
		if delete(q.waiting, r); len(q.waiting) == 0 {
			q.wake()
		}
	case r.missing > 0:
		r.finish(context.Canceled)
	}
}

func (q *queue[K, V]) wake() {
	select {
	case q.changed <- struct{}{}:
	default:
	}
}

func (q *queue[K, V]) run() {
	for q.hub.ctx.Err() == nil {
		waiting, moreLikely, wait := q.next()
		switch {
		case !waiting:
			return
		case wait > 0:
			sleep(q.hub.ctx, wait, q.changed)
			continue
		case moreLikely && q.delay > 0:
			Sleep(q.hub.ctx, q.delay)
		}
		sleep(q.hub.ctx, fetchOverlap, q.startFetch())
	}
}

// next reports whether any reader is waiting, whether more are likely to come, and the time until the first is due.
// If none is waiting, run must return.
func (q *queue[K, V]) next() (waiting, moreLikely bool, wait time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	first := true
	for r := range q.waiting {
		if first || r.due.Before(q.due) {
			q.due, first = r.due, false
		}
		moreLikely = len(q.waiting) > 1 || r.expectsOthers
	}
	q.running = len(q.waiting) > 0
	return q.running, moreLikely, time.Until(q.due)
}

// slot is where a reader wants a key's value.
type slot[K comparable, V any] struct {
	reader *reader[K, V]
	index  int
}

// startFetch starts a fetch for all who are waiting. The channel is closed when each has its answer or has left.
func (q *queue[K, V]) startFetch() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	ctx, cancel := context.WithCancel(q.hub.ctx)
	b := &batch{sent: time.Now(), lastWrite: q.hub.lastWrite.Load(), readers: len(q.waiting), cancel: cancel}
	b.shared = b.readers > 1
	keys := make([]K, 0, len(q.waiting))
	slots := make(map[K][]slot[K, V], len(q.waiting))
	for r := range q.waiting {
		r.batch = b
		for i, key := range r.keys {
			if slots[key] == nil {
				keys = append(keys, key)
			}
			slots[key] = append(slots[key], slot[K, V]{r, i})
		}
	}
	clear(q.waiting)
	if len(keys) == 0 {
		cancel()
		return ctx.Done()
	}
	q.hub.spawn(func() {
		q.fetch(ctx, keys, func(key K, value V, err error) {
			q.mu.Lock()
			defer q.mu.Unlock()
			for _, s := range slots[key] {
				s.fill(value, err)
			}
			delete(slots, key)
		})
	})
	return ctx.Done()
}

func (s slot[K, V]) fill(value V, err error) {
	r := s.reader
	if r.missing == 0 {
		return
	}
	r.values[s.index] = value
	if r.missing--; r.missing == 0 || err != nil {
		r.finish(err)
	}
}
