package poll

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// maxHold is the longest that a write waits for a starved monitor.
const maxHold = time.Second

// Write says what a write may have changed.
type Write struct {
	Job   aurora.JobKey // its tasks and updates
	Hosts []string      // their modes, and the tasks of any job
	Task  bool          // one task, of any job
	All   bool
}

// Wrote records a write. Call it once the write can have taken effect, and before telling its caller.
//
// A client that wrote without pause would overtake every answer, and its monitors would never decide. So once a
// monitor has lost a few rounds in a row, Wrote waits for its next one, for a second at most, or until ctx ends.
// The write is not slowed on its way to the scheduler; its caller just hears of it after the monitor has looked.
func (h *Hub) Wrote(ctx context.Context, w Write) {
	if starved := h.writes.heldBy(w); len(starved) > 0 {
		ctx, cancel := context.WithTimeout(ctx, maxHold)
		defer cancel()
		for _, released := range starved {
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
	}
	h.writes.add(w)
}

// journal is a list of writes, linked from older to newer. It keeps only the last, so an entry lives just as long as
// some round that began before it.
type journal struct {
	last atomic.Pointer[entry]

	mu    sync.Mutex // guards holds, and orders additions
	holds map[*hold]struct{}
}

type entry struct {
	write Write
	next  atomic.Pointer[entry]
}

// hold is a starved monitor's request that writes wait for it.
type hold struct {
	changedBy func(Write) bool
	released  chan struct{}
}

func (j *journal) add(w Write) {
	e := &entry{write: w}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.last.Swap(e).next.Store(e)
}

// followedBy reports whether any later write matches.
func (e *entry) followedBy(match func(Write) bool) bool {
	for e = e.next.Load(); e != nil; e = e.next.Load() {
		if match(e.write) {
			return true
		}
	}
	return false
}

func (j *journal) hold(changedBy func(Write) bool) (release func()) {
	h := &hold{changedBy: changedBy, released: make(chan struct{})}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.holds[h] = struct{}{}
	return func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.holds, h)
		close(h.released)
	}
}

func (j *journal) heldBy(w Write) []<-chan struct{} {
	j.mu.Lock()
	defer j.mu.Unlock()
	var released []<-chan struct{}
	for h := range j.holds {
		if h.changedBy(w) {
			released = append(released, h.released)
		}
	}
	return released
}
