package poll

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// maxHold is the longest that a write waits for a monitor to get an answer.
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
// A client that wrote without pause would make every answer stale, and its monitors would never decide. So once a
// monitor has had a few stale answers in a row, Wrote first waits for its next one, for a second at most.
func (h *Hub) Wrote(ctx context.Context, w Write) {
	ctx, cancel := context.WithTimeout(ctx, maxHold)
	defer cancel()
	for released, changedBy := range h.holds.Range {
		if changedBy.(func(Write) bool)(w) {
			sleep(ctx, maxHold, released.(chan struct{}))
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	e := &entry{write: w}
	h.lastWrite.Swap(e).next.Store(e)
}

// hold makes the writes that match wait until release is called.
func (h *Hub) hold(changedBy func(Write) bool) (release func()) {
	released := make(chan struct{})
	h.holds.Store(released, changedBy)
	return func() {
		h.holds.Delete(released)
		close(released)
	}
}

// entry is a write in a list that is linked from older to newer. The hub keeps only the last, so an entry is freed when
// the rounds that began before it have ended.
type entry struct {
	write Write
	next  atomic.Pointer[entry]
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
