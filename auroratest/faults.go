package auroratest

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/internal/sim"
)

// A FaultKind is what goes wrong with a call.
type FaultKind int

// The kinds of fault. "Before" and "after" are relative to the call being applied.
const (
	// Slow only adds the fault's delays.
	Slow FaultKind = iota
	// Transient answers ERROR_TRANSIENT, and does not apply the call.
	Transient
	// StatusBefore answers with the fault's HTTP status, as a proxy would, and does not apply the call.
	StatusBefore
	// StatusAfter applies the call, and answers with the fault's HTTP status.
	StatusAfter
	// DropBefore drops the connection, and does not apply the call.
	DropBefore
	// DropAfter applies the call, and drops the connection.
	DropAfter
	// CutReply applies the call, and drops the connection half way through the reply.
	CutReply
	// PersistBefore answers ERROR "Failed to persist storage changes", and does not apply the call.
	PersistBefore
	// PersistAfter applies the call, and answers as PersistBefore does.
	PersistAfter
	// ApplyLate drops the connection, and applies the call later: see Fault.Late.
	ApplyLate
)

// A Fault delays calls or makes them fail. It affects only those that are not redirected or refused for a bad password.
type Fault struct {
	// Method is an RPC's name on the wire, such as "killTasks". Empty means all.
	Method string
	Kind   FaultKind
	// Skip is how many calls to let through first.
	Skip int
	// Times is how many calls to affect. Zero means all, until the fault is removed.
	Times int

	// Delay holds up the call, with any Kind. It goes ahead afterwards even if its caller has given up.
	Delay time.Duration
	// ReplyDelay holds up the reply, or the drop, with any Kind.
	ReplyDelay time.Duration
	// Status is for StatusBefore and StatusAfter: 502 if zero.
	Status int
	// Late is how long ApplyLate holds the call: if zero, until [Server.Release]. The call is lost if
	// by then its endpoint has been stopped or does not lead.
	Late time.Duration
	// HalfWrite, with any Kind, holds a read for up to this long, until a write changes its answer in
	// several steps. The read is answered from between two of them: a task has ended and has no
	// replacement yet, or only some instances are added or killed, or only some hosts are marked.
	// A fault with HalfWrite matches only reads.
	HalfWrite time.Duration
}

// Inject adds a fault, and returns a function that removes it. The delays of all faults that match a
// call add up; of the other kinds, the first injected is used and the rest are kept for later calls.
//
// Inject panics on a method, kind or status that does not exist.
func (s *Server) Inject(f Fault) (remove func()) {
	switch {
	case f.Method != "" && sim.NewArgs(f.Method) == nil:
		panic(fmt.Sprintf("auroratest: no RPC is named %q", f.Method))
	case f.Kind < Slow || f.Kind > ApplyLate:
		panic(fmt.Sprintf("auroratest: no kind of fault is numbered %d", f.Kind))
	case f.Status != 0 && (f.Status < 200 || f.Status > 599):
		panic(fmt.Sprintf("auroratest: %d is not the status of an HTTP reply", f.Status))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, &f)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.faults = slices.DeleteFunc(s.faults, func(other *Fault) bool { return other == &f })
	}
}

// Release applies the calls that [ApplyLate] is holding with no time set, in the order they came,
// and returns how many it held.
func (s *Server) Release() int {
	s.mu.Lock()
	held := s.held
	s.held = nil
	s.mu.Unlock()
	for _, x := range held {
		s.run(x)
	}
	return len(held)
}

// takeFault returns the sum of the faults that match a call, and uses them up.
func (s *Server) takeFault(method string) Fault {
	var sum Fault
	s.faults = slices.DeleteFunc(s.faults, func(f *Fault) bool {
		matches := (f.Method == "" || f.Method == method) && (f.HalfWrite <= 0 || sim.IsRead(method))
		if !matches || f.Kind != Slow && sum.Kind != Slow {
			return false
		}
		if f.Skip > 0 {
			f.Skip--
			return false
		}
		sum.Delay += f.Delay
		sum.ReplyDelay += f.ReplyDelay
		sum.HalfWrite += f.HalfWrite
		if f.Kind != Slow {
			sum.Kind, sum.Status, sum.Late = f.Kind, cmp.Or(f.Status, http.StatusBadGateway), f.Late
		}
		f.Times--
		return f.Times == 0
	})
	return sum
}

// answer serves a call with a fault, which may be zero.
func (s *Server) answer(x *exchange, f Fault) *reply {
	if !sleep(x.ctx, f.Delay) {
		return nil
	}
	x.halfWrite = f.HalfWrite
	rep := s.applyFault(x, f)
	if !sleep(x.ctx, f.ReplyDelay) {
		return nil
	}
	return rep
}

func (s *Server) applyFault(x *exchange, f Fault) *reply {
	if f.Kind == StatusAfter || f.Kind == DropAfter || f.Kind == PersistAfter {
		s.run(x)
	}
	switch f.Kind {
	case Transient:
		return x.encode(sim.NotReady())
	case StatusBefore, StatusAfter:
		return newReply(f.Status, plainText, http.StatusText(f.Status)+"\n")
	case DropBefore, DropAfter:
		return nil
	case PersistBefore, PersistAfter:
		return x.encode(sim.NotPersisted())
	case ApplyLate:
		s.hold(x, f.Late)
		return nil
	default:
		rep := s.run(x)
		rep.cut = f.Kind == CutReply
		return rep
	}
}

func (s *Server) hold(x *exchange, d time.Duration) {
	if d > 0 {
		s.wg.Go(func() {
			if sleep(x.ctx, d) {
				s.run(x)
			}
		})
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, x)
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return true
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
