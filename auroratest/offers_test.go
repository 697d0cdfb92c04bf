package auroratest_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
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
