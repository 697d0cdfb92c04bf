package auroratest

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"
)

// NoLeader is what [Server.Leader] returns while no endpoint is announced.
const NoLeader = -1

// An endpoint is one scheduler process.
type endpoint struct {
	index      int
	addr       string
	advertised string
	ctx        context.Context // ends when the endpoint stops
	stop       func()
}

func (e *endpoint) up() bool { return e.ctx.Err() == nil }

func (s *Server) openEndpoints() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := &s.options
	for i := range o.endpoints {
		e := &endpoint{index: i, addr: "127.0.0.1:0"}
		switch {
		case o.listen != nil:
			e.addr = o.listen[i]
		case o.inMemory && o.advertised != nil:
			e.addr = o.advertised[i]
		case o.inMemory:
			e.addr = fmt.Sprintf("scheduler-%d.test:8081", i+1)
		}
		if err := s.boot(e); err != nil {
			return err
		}
		e.advertised = e.addr
		if o.advertised != nil {
			e.advertised = o.advertised[i]
		}
		s.endpoints, s.URLs = append(s.endpoints, e), append(s.URLs, "http://"+e.addr)
	}
	s.URL = s.URLs[0]
	s.elect(0)
	return nil
}

// boot starts an endpoint, as a follower.
func (s *Server) boot(e *endpoint) error {
	ctx, cancel := context.WithCancel(s.ctx)
	if s.options.inMemory {
		e.ctx, e.stop = ctx, cancel
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", e.addr)
	if err != nil {
		cancel()
		return err
	}
	server := &http.Server{Handler: s.handler(ctx, e), ReadHeaderTimeout: time.Minute}
	s.wg.Go(func() { _ = server.Serve(listener) }) // it ends only when stopped
	e.addr, e.ctx = listener.Addr().String(), ctx
	e.stop = func() {
		cancel()
		_ = listener.Close() // in case Serve has yet to begin
		_ = server.Close()
	}
	return nil
}

// Leader returns the index of the endpoint that is announced as leader, or [NoLeader].
func (s *Server) Leader() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leader
}

// Failover makes the leader step down now, and the next running endpoint lead after gap. It does
// not wait. In between, the cluster stands still and every endpoint answers 503.
//
// The old leader becomes a follower, and leads again if it is the only endpoint. To have it die
// instead, call [Server.Stop] first.
func (s *Server) Failover(gap time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stepDown()
	if gap <= 0 || s.ctx.Err() != nil {
		s.electNext()
		return
	}
	var election *time.Timer
	election = time.AfterFunc(gap, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.election == election {
			s.electNext()
		}
	})
	s.election = election
}

// StepDown leaves the cluster with no leader until [Server.Elect] or [Server.Failover].
func (s *Server) StepDown() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stepDown()
}

// Elect makes endpoint i the leader at once. It fails if that endpoint is stopped.
func (s *Server) Elect(i int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.endpoints[i].up() {
		return fmt.Errorf("auroratest: endpoint %d is stopped", i)
	}
	s.elect(i)
	return nil
}

// Stop kills endpoint i: it drops its connections and refuses new ones. A leader that is killed
// stays announced, so that followers redirect to it, until another is elected or it is restarted.
func (s *Server) Stop(i int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endpoints[i].stop()
	if i == s.leader {
		s.model.Suspend()
	}
	s.announce()
}

// Restart starts endpoint i again, if it is stopped. It follows, unless it is still announced as
// leader. Restart fails if the address has been taken meanwhile.
func (s *Server) Restart(i int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.endpoints[i].up() {
		return nil
	}
	if s.ctx.Err() != nil {
		return fmt.Errorf("auroratest: restart endpoint %d: %w", i, http.ErrServerClosed)
	}
	if err := s.boot(s.endpoints[i]); err != nil {
		return fmt.Errorf("auroratest: restart endpoint %d: %w", i, err)
	}
	if i == s.leader {
		s.elect(i)
	}
	s.announce()
	return nil
}

// halted is called when the leader has shut itself down. Another takes over, if there is one.
func (s *Server) halted() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leader != NoLeader && s.model.Suspended() {
		s.endpoints[s.leader].stop()
		s.electNext()
	}
}

func (s *Server) stepDown() {
	s.cancelElection()
	s.model.Suspend()
	s.leader = NoLeader
	s.announce()
}

func (s *Server) cancelElection() {
	if s.election != nil {
		s.election.Stop()
		s.election = nil
	}
}

func (s *Server) electNext() {
	for n := range s.endpoints {
		if i := (s.former + 1 + n) % len(s.endpoints); s.endpoints[i].up() {
			s.elect(i)
			return
		}
	}
}

func (s *Server) elect(i int) {
	s.cancelElection()
	s.leader, s.former = i, i
	s.model.Resume(fmt.Sprintf("scheduler-%d", i+1))
	s.announce()
}

// announce tells ZooKeeper which endpoints are running, and which leads.
func (s *Server) announce() {
	if s.announcer == nil {
		return
	}
	var want election
	for _, e := range s.endpoints {
		if e.up() || e.index == s.leader {
			want.candidates = append(want.candidates, e.advertised)
		}
	}
	if s.leader != NoLeader {
		want.leader = s.endpoints[s.leader].advertised
	}
	s.announcer.publish(want)
}
