package auroratest_test

import (
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestStoppedAgent(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.run(service(""), 1)
		check(s.StopAgent("agent-01"))
		time.Sleep(time.Minute)
		equal(t, "tasks while it is down", s.states(), []string{"0 LOST", "0 PENDING"})
		equal(t, "offers", s.offeringHosts(), nil)
		_, _, agents := s.get(0, "/agents")
		equal(t, "still listed", strings.Contains(agents, "agent-01"), true)

		check(s.RestartAgent("agent-01"))
		time.Sleep(time.Second)
		equal(t, "tasks afterwards", s.states(), []string{"0 LOST", "0 RUNNING"})
		equal(t, "offers afterwards", s.offeringHosts(), []string{"agent-01"})
		if s.StopAgent("agent-02") == nil {
			t.Error("an unknown host was stopped")
		}
	}, auroratest.WithHosts(auroratest.Hosts(1)...))
}

func TestRebootedAgentKeepsItsMode(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.run(service(""), 1)
		s.ok(s.Admin().StartMaintenance(ctx, hosts("agent-01")))
		s.did(s.RebootAgent("agent-01", time.Minute, 2*time.Minute))
		time.Sleep(59 * time.Second)
		equal(t, "before it goes down", s.states(), []string{"0 RUNNING"})
		time.Sleep(2 * time.Minute)
		equal(t, "while it is down", s.states(), []string{"0 LOST", "0 PENDING"})
		time.Sleep(2 * time.Second)
		equal(t, "once it is back", s.states(), []string{"0 LOST", "0 RUNNING"})
		_, _, page := s.get(0, "/maintenance")
		rig.T{TB: t}.Says(page, `"SCHEDULED":["agent-01"]`)
	}, auroratest.WithHosts(auroratest.Hosts(1)...))
}
