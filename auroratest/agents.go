package auroratest

import (
	"cmp"
	"fmt"
	"time"
)

// StopAgent takes a host down, as a reboot does. Its tasks are LOST, and it makes no offer. Like a real scheduler, the
// fake still knows the host: it stays in /agents, and keeps its maintenance mode.
func (s *Server) StopAgent(host string) error { return s.setAgent(host, false, 0) }

// RestartAgent brings a host back after [Server.StopAgent].
func (s *Server) RestartAgent(host string) error { return s.setAgent(host, true, 0) }

// RebootAgent returns at once, as "shutdown -r +1" does. The host goes down after delay, and is back after downtime more.
func (s *Server) RebootAgent(host string, delay, downtime time.Duration) error {
	return cmp.Or(s.setAgent(host, false, delay), s.setAgent(host, true, delay+max(downtime, 0)))
}

func (s *Server) setAgent(host string, up bool, delay time.Duration) error {
	if err := s.model.SetAgent(host, up, delay); err != nil {
		return fmt.Errorf("auroratest: agent on %s: %w", host, err)
	}
	return nil
}
