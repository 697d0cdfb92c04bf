package auroratest

import (
	"slices"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// A Call is a request that an endpoint received on /api, whether or not it was applied.
type Call struct {
	// Method is the RPC's name on the wire, such as "killTasks". It is empty if the request was unreadable.
	Method string
	// Args is the generated struct of the method's arguments, such as
	// *aurora.AuroraSchedulerManagerKillTasksArgs.
	Args thrift.TStruct
	// Endpoint is an index into Server.URLs.
	Endpoint int
	// User is who logged in, if anyone.
	User string
	// Time is when the request arrived.
	Time time.Time
	// Status is that of the HTTP reply: zero if there is none yet, or the connection was dropped.
	Status int

	// Applied says whether the scheduler ran the call. If so, AppliedAt says when, and Code and Messages
	// are its answer, which may be a refusal and which the caller may never have seen.
	Applied   bool
	AppliedAt time.Time
	Code      aurora.ResponseCode
	Messages  []string
	// HalfWrite says that the answer was from the middle of a write: see [Fault].
	HalfWrite bool
}

func (s *Server) log(c *Call) {
	s.counts[c.Method]++
	if s.options.callLimit <= 0 {
		return
	}
	if len(s.calls) == s.options.callLimit {
		s.calls[0], s.calls = nil, s.calls[1:]
	}
	s.calls = append(s.calls, c)
}

// Calls returns the calls received of the given methods, or of all if none is given, oldest first.
func (s *Server) Calls(methods ...string) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	var calls []Call
	for _, c := range s.calls {
		if len(methods) == 0 || slices.Contains(methods, c.Method) {
			calls = append(calls, *c)
		}
	}
	return calls
}

// Count returns how many calls of the given methods were received, or of all if none is given. It
// includes those past [WithCallLimit].
func (s *Server) Count(methods ...string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	total := 0
	for method, n := range s.counts {
		if len(methods) == 0 || slices.Contains(methods, method) {
			total += n
		}
	}
	return total
}

// ResetCalls forgets the calls received so far, and their counts.
func (s *Server) ResetCalls() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = nil
	clear(s.counts)
}
