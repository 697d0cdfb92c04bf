package auroratest_test

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func (s scene) offeringHosts() (names []string) {
	_, _, body := s.get(0, "/offers")
	var offers []struct{ Hostname string }
	check(json.Unmarshal([]byte(body), &offers))
	for _, o := range offers {
		names = append(names, o.Hostname)
	}
	return names
}

func TestOfferFilter(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.ok(s.Admin().StartMaintenance(ctx, hosts("agent-01")))
		s.run(service(""), 1)
		equal(t, "offers after a launch", s.offeringHosts(), []string{"agent-01"})

		s.ok(s.Admin().AddInstances(ctx, &aurora.InstanceKey{JobKey: web}, 2))
		time.Sleep(3900 * time.Millisecond)
		equal(t, "one takes the SCHEDULED host, and one waits", s.whereabouts(), []string{"", "agent-01", "agent-02"})
		equal(t, "offers meanwhile", s.offeringHosts(), nil)
		time.Sleep(500 * time.Millisecond)
		equal(t, "once an offer is back", s.whereabouts(), []string{"agent-01", "agent-02", "agent-02"})
		time.Sleep(5 * time.Second)
		equal(t, "offers in the end", s.offeringHosts(), []string{"agent-01", "agent-02"})
	}, auroratest.WithHosts(auroratest.Hosts(2)...), auroratest.WithOfferFilter(5*time.Second),
		auroratest.WithPlacement(func(auroratest.Task) string { return "agent-02" }))

	if _, err := auroratest.Listen(auroratest.WithInMemory(), auroratest.WithOfferFilter(-1)); err == nil {
		t.Error("a negative filter was accepted")
	}
}

func TestLimitsAreCountedOnceForFiveOffers(t *testing.T) {
	for filter, want := range map[time.Duration]int{0: 2, time.Second: 5} {
		play(t, func(t *testing.T, s scene) {
			config := service("")
			config.Constraints = []*aurora.Constraint{{Name: "rack", Constraint: &aurora.TaskConstraint{Limit: &aurora.LimitConstraint{Limit: 1}}}}
			s.run(config, 6)
			time.Sleep(time.Minute)
			running := s.ok(s.Admin().GetTasksStatus(ctx, &aurora.TaskQuery{Statuses: aurora.LIVE_STATES})).ScheduleStatusResult_.Tasks
			equal(t, "tasks on two racks", len(running), want)
		}, auroratest.WithHosts(auroratest.Hosts(6)...), auroratest.WithOfferFilter(filter))
	}
}

func pinned(data, host string) *aurora.TaskConfig {
	config := service(data)
	config.Constraints = []*aurora.Constraint{valueConstraint("host", host)}
	return config
}

func TestAnOfferSeenWhileItsHostWasDrainedIsBanned(t *testing.T) {
	probe := func(s scene) {
		config := pinned("FINISH", "agent-01")
		config.IsService, config.Job = false, &aurora.JobKey{Role: "www", Environment: "prod", Name: "probe"}
		s.run(config, 1)
	}
	for name, c := range map[string]struct {
		hold time.Duration
		then func(scene)
		runs bool
	}{
		"soon after":       {5 * time.Minute, func(scene) { time.Sleep(4 * time.Minute) }, false},
		"once handed back": {5 * time.Minute, func(scene) { time.Sleep(6 * time.Minute) }, true},
		"held for ever":    {math.MaxInt64, func(scene) { time.Sleep(24 * time.Hour) }, false},
		"after a restart":  {time.Hour, func(s scene) { s.ok(s.Admin().RestartShards(ctx, web, []int32{0})) }, false},
		"after a one-off":  {time.Hour, probe, true},
		"after a failover": {time.Hour, func(s scene) { s.Failover(0) }, true},
		"with a new agent": {time.Hour, func(s scene) { s.did(s.RebootAgent("agent-01", 0, time.Second)) }, true},
	} {
		play(t, func(t *testing.T, s scene) {
			s.run(pinned("", "agent-01"), 1)
			s.ok(s.Admin().DrainHosts(ctx, hosts("agent-01")))
			time.Sleep(10 * time.Second)
			s.ok(s.Admin().EndMaintenance(ctx, hosts("agent-01")))
			equal(t, "offers", s.offeringHosts(), []string{"agent-01"})
			c.then(s)
			time.Sleep(8 * time.Second)
			equal(t, name, slices.Contains(s.states(), "0 RUNNING"), c.runs)
		}, auroratest.WithHosts(auroratest.Hosts(1)...), auroratest.WithOfferFilter(5*time.Second),
			auroratest.WithOfferHold(c.hold))
	}
}

func TestAnUnusedOfferIsHandedBackAndComesAgain(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		_, _, before := s.get(0, "/offers")
		missing := 0
		for range 7 * 60 {
			time.Sleep(time.Second)
			missing += 1 - len(s.offeringHosts())
		}
		equal(t, "seconds without an offer", missing, 5)
		_, _, after := s.get(0, "/offers")
		equal(t, "it has a new id", after != before, true)
	}, auroratest.WithHosts(auroratest.Hosts(1)...), auroratest.WithOfferFilter(5*time.Second))
}

func TestAnOfferIsRefusedWhenItsUnavailabilityIsNear(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now().Add(7 * time.Minute)
		host := auroratest.Host{Name: "a", UnavailableFrom: start}
		s := scene{auroratest.Start(t, auroratest.WithInMemory(), auroratest.WithHosts(host)), t}
		_, _, page := s.get(0, "/offers")
		rig.T{TB: t}.Says(page, fmt.Sprintf(`"unavailability":{"start":{"nanoseconds":%d}}`, start.UnixNano()))
		s.run(service(""), 1)
		time.Sleep(time.Minute)
		s.ok(s.Admin().AddInstances(ctx, &aurora.InstanceKey{JobKey: web}, 1))
		time.Sleep(time.Second)
		equal(t, "tasks", s.states(), []string{"0 RUNNING", "1 PENDING"})
	})
}

func TestRandomPlacement(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.ok(s.Admin().StartMaintenance(ctx, hosts("agent-01")))
		s.run(service(""), 11)
		used := slices.Compact(s.whereabouts())
		if len(used) < 3 || len(used) == 11 || used[0] == "agent-01" {
			t.Errorf("11 tasks went to %v; want some hosts shared, and none SCHEDULED", used)
		}
	}, auroratest.WithRandomPlacement())
}
