package sim

import (
	"context"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// A heldRead is a read that waits to overlap a write. Here a write is one call or one queued event.
type heldRead struct {
	read    func() *aurora.Response
	answers []*aurora.Response // before the current write, and after each step of it that changed the answer
	done    chan struct{}
	result  *aurora.Response
}

// IsRead reports whether a method only reads, and so takes no lock in the real scheduler.
func IsRead(name string) bool {
	m, ok := methods[name]
	return ok && m.access == anyone || name == "maintenanceStatus"
}

// ReadHalfWrite waits for a write that changes a read's answer in several steps, and returns the
// answer between two of them. It returns nil if no such write comes within limit.
//
// Since the read really overlaps the write, it never contradicts an earlier reply.
func (s *Scheduler) ReadHalfWrite(ctx context.Context, req *Request, limit time.Duration) *aurora.Response {
	read := func() *aurora.Response { return methods[req.Method].run(s, req.args) }
	s.lock()
	r := &heldRead{read: read, answers: []*aurora.Response{read()}, done: make(chan struct{})}
	s.heldReads = append(s.heldReads, r)
	s.unlock()

	select {
	case <-r.done:
	case <-time.After(limit):
	case <-ctx.Done():
	}

	s.lock()
	defer s.unlock()
	s.heldReads = slices.DeleteFunc(s.heldReads, func(other *heldRead) bool { return other == r })
	return r.result
}

// stored ends one step of a write.
func (s *Scheduler) stored() {
	for _, r := range s.heldReads {
		if answer := r.read(); !answer.Equals(r.answers[len(r.answers)-1]) {
			r.answers = append(r.answers, answer)
		}
	}
}

// endWrite answers the held reads that could have seen only a part of the write.
func (s *Scheduler) endWrite() {
	s.heldReads = slices.DeleteFunc(s.heldReads, func(r *heldRead) bool {
		last := len(r.answers) - 1
		if last < 2 {
			r.answers = r.answers[last:]
			return false
		}
		r.result = r.answers[1+s.rand.IntN(last-1)]
		close(r.done)
		return true
	})
}
