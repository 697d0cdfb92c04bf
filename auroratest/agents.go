package auroratest

import "fmt"

// StopAgent takes a host down, as a reboot does. Its tasks are LOST, and it makes no offer. Like a real scheduler, the
// fake still knows the host: it stays in /agents, and keeps its maintenance mode.
func (s *Server) StopAgent(host string) error { return s.setAgent(host, false) }

// RestartAgent brings a host back after [Server.StopAgent].
func (s *Server) RestartAgent(host string) error { return s.setAgent(host, true) }

func (s *Server) setAgent(host string, up bool) error {
	if err := s.model.SetAgent(host, up); err != nil {
		return fmt.Errorf("auroratest: agent on %s: %w", host, err)
	}
	return nil
}
