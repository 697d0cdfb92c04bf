package drain_test

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

const minHealthy = 10 * time.Second // the default

func TestBudget(t *testing.T) {
	scenario(t, "the zero options move one at a time, over all hosts", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA, hostB, hostB, hostC)
		result := c.drain(drain.Options{}, hostB, hostA, hostB)
		c.wantMoves("web", 4, minHealthy)
		c.Equal("result", result.Hosts, []drain.HostResult{
			{Host: hostA, State: drain.HostDrained, Mode: drained, Moved: 2},
			{Host: hostB, State: drain.HostDrained, Mode: drained, Moved: 2},
		})
		if last := slices.MaxFunc(c.changesTo(running, "web"), time.Time.Compare); time.Since(last) < minHealthy {
			t.Errorf("Run returned when the last replacement had run for %v", time.Since(last))
		}
	})
	scenario(t, "jobs move independently, each by its own budget", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA, hostA, hostA)
		c.start(service("api"), hostA, hostA, hostA)
		c.start(service("db"), hostA, hostA)
		c.drain(drain.Options{MaxParallel: 2, Overrides: map[aurora.JobKey]drain.Budget{
			key("api"): {MaxParallel: 3}, key("web"): {MinHealthy: time.Minute}, key("db"): {MaxParallel: 1},
		}}, hostA)
		web, api := c.moves("web"), c.moves("api")
		if web[0] != web[1] || web[2].Sub(web[1]) < time.Minute || api[0] != api[2] || api[0] != web[0] {
			t.Errorf("web moved at %v, api at %v", web, api)
		}
		c.wantMoves("db", 2, minHealthy)
	})
	scenario(t, "as a percentage, and by pattern", func(t *testing.T, c *cluster) {
		for name, n := range map[string]int{"web": 9, "small": 2, "db-a": 4, "db-b": 4, "db-c": 4} {
			c.start(service(name), slices.Repeat([]string{hostA}, n)...)
		}
		p, err := drain.Plan(t.Context(), c.client, []string{hostA}, drain.Options{
			MaxParallelPercent: 30,
			Overrides:          map[aurora.JobKey]drain.Budget{key("db-c"): {MaxParallel: 1}},
			Budgets: []drain.PatternBudget{
				{Jobs: "*/*/db-a", Budget: drain.Budget{MaxParallel: 3}},
				{Jobs: "shop/*/db-*", Budget: drain.Budget{MaxParallelPercent: 50}},
			},
		})
		c.OK(err)
		c.Equal("moves", names(p.Moves), []string{"db-a/0", "db-a/1", "db-a/2", "db-b/0", "db-b/1", "db-c/0", "small/0", "web/0", "web/1"})
	})
	scenario(t, "an instance that is down elsewhere uses the budget", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostC)
		c.setOutcome("web", auroratest.Outcome{Hang: true})
		c.OK(c.ReportTask(c.tasksOf("web")[1].ID, aurora.ScheduleStatus_FAILED, ""))
		_, err := c.run(time.Minute, drain.Options{}, hostA)
		c.wantMoves("web", 0, 0)
		c.Fails(err, nil, hostA+": shop/prod/web: 1 of 2 instances count as healthy", "instance 1 is STARTING")
	})
	scenario(t, "tasks that are not serving move free", func(t *testing.T, c *cluster) {
		c.setOutcome("web", auroratest.Outcome{Hang: true})
		c.start(service("web"), hostA, hostA, hostA)
		c.setOutcome("web", auroratest.Outcome{})
		c.drain(drain.Options{}, hostA)
		if moves := c.moves("web"); len(moves) != 3 || moves[0] != moves[2] {
			t.Errorf("moved at %v, want all three at once", moves)
		}
	})
	scenario(t, "a young task is not free", func(t *testing.T, c *cluster) {
		c.start(service("old"), hostA)
		c.place(service("web"), hostA, hostA)
		time.Sleep(time.Second)
		c.drain(drain.Options{}, hostA)
		c.wantMoves("web", 2, minHealthy)
		if age := c.moves("web")[0].Sub(c.changesTo(running, "web")[1]); age < minHealthy {
			t.Errorf("moved when the other instance had run for %v", age)
		}
	})
	scenario(t, "a job that turns up later", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA, hostA)
		time.AfterFunc(15*time.Second, func() { c.place(service("late"), hostA, hostA) })
		c.drain(drain.Options{}, hostA)
		c.wantMoves("late", 2, minHealthy)
	})
	scenario(t, "a job killed on the way is not waited for", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		c.setOutcome("web", auroratest.Outcome{Hang: true})
		time.AfterFunc(time.Minute, func() { c.ok(c.Admin().KillTasks(t.Context(), new(key("web")), nil, "")) })
		c.Equal("drained", c.drain(drain.Options{}, hostA).Drained(), []string{hostA})
	})
	scenario(t, "a replacement that crashes is followed to the next", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		c.setOutcome("web", auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 5 * time.Second})
		mended := time.Now().Add(time.Minute)
		time.AfterFunc(time.Minute, func() { c.setOutcome("web", auroratest.Outcome{}) })
		c.drain(drain.Options{}, hostA)
		if second := c.moves("web")[1]; second.Before(mended.Add(minHealthy)) {
			t.Errorf("the second task moved %v before the first was replaced for good", mended.Sub(second))
		}
		c.Equal("migrations", len(c.eventsOf(drain.EventMigrated)), 2)
	})
}

func TestEvents(t *testing.T) {
	scenario(t, "in order, once each, to the end", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		c.setLanding("web", hostC)
		c.drain(drain.Options{MinHealthy: time.Nanosecond}, hostA)
		var lines []string
		for _, e := range c.events {
			lines = append(lines, regexp.MustCompile(`shop-prod-web-\S+`).ReplaceAllString(e.String(), "ID"))
		}
		moved := func(i string) []string {
			task := "agent-01: shop/prod/web/" + i
			return []string{task + " is DRAINING", task + " is KILLED", task + " replaced by ID", task + " is PENDING",
				task + " is ASSIGNED on agent-03", task + " is STARTING on agent-03", task + " is RUNNING on agent-03"}
		}
		c.Equal("events", lines, slices.Concat([]string{
			"agent-01: marked for maintenance",
			"agent-01: shop/prod/web/0 marked for migration",
			"agent-01: shop/prod/web: 2 of 2 instances count as healthy, and 1 may be down at once: the rest wait their turn",
		}, moved("0"), []string{
			"agent-01: shop/prod/web/0 migrated to agent-03",
			"agent-01: shop/prod/web/1 marked for migration",
		}, moved("1"), []string{
			"agent-01: shop/prod/web/1 migrated to agent-03",
			"agent-01: drained",
			"agent-01: safe to reboot",
		}))
	})
	scenario(t, "a stuck job says why once, and stops no other host", func(t *testing.T, c *cluster) {
		c.start(service("api"), hostB, hostB)
		c.start(service("web"), hostA, hostC)
		big := service("big")
		big.CPU = 200
		c.start(big, hostA, hostC)
		c.ok(c.Admin().AddInstances(t.Context(), &aurora.InstanceKey{JobKey: new(key("big"))}, 2)) // they find no room
		result, err := c.run(5*time.Minute, drain.Options{}, hostA, hostB)
		c.Fails(err, context.DeadlineExceeded)
		c.Equal("drained", result.Drained(), []string{hostB})
		c.wantMoves("web", 1, 0)
		c.Fails(err, nil, "agent-01: shop/prod/big: 2 of 4 instances count as healthy", "is PENDING (pending: ")
		said := slices.DeleteFunc(c.blocked(drain.ReasonBudget), func(e drain.Event) bool { return e.Blocker.Job != key("big") })
		if len(said) != 1 || said[0].Blocker.PendingReason == "" {
			t.Errorf("big was reported blocked as %v, want once and with the pending reason", said)
		}
	}, auroratest.WithHosts(auroratest.Host{Name: hostA}, auroratest.Host{Name: hostB, CPU: 4}, auroratest.Host{Name: hostC}))
}

func TestHolds(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	scenario(t, "one that lasts is said again now and then", func(t *testing.T, c *cluster) {
		c.start(oneOff("batch"), hostA)
		_, _ = c.run(11*time.Minute, drain.Options{}, hostA)
		const said = "agent-01: shop/prod/batch: not a service, so it is left to finish"
		c.Equal("events", lines(c.eventsOf(drain.EventBlocked)), []string{said, said + ", for 30s now", said + ", for 10m now"})
	})
	scenario(t, "a job in mid-update", func(t *testing.T, c *cluster) {
		job := service("web")
		c.start(job, hostA, hostA)
		job.Instances, job.RAM, job.Update.Pulse = 2, 128, time.Minute
		request, err := job.UpdateRequest()
		c.OK(err)
		update, err := c.client.StartJobUpdate(t.Context(), request, "")
		c.OK(err)
		ended := time.Now().Add(time.Minute)
		time.AfterFunc(time.Minute, func() { c.ok(c.Admin().AbortJobUpdate(t.Context(), update.Thrift(), "")) })
		c.drain(drain.Options{}, hostA)
		if c.moves("web")[0].Before(ended) || len(c.blocked(drain.ReasonUpdating)) != 1 {
			t.Errorf("moved at %v, with the events %v", c.moves("web"), c.events)
		}
	})
	scenario(t, "a task that is not a service finishes", func(t *testing.T, c *cluster) {
		c.setOutcome("batch", auroratest.Outcome{Exit: aurora.ScheduleStatus_FINISHED, After: time.Hour + time.Minute})
		c.start(oneOff("batch"), hostA)
		c.drain(drain.Options{}, hostA)
		c.wantMoves("batch", 0, 0)
		c.Equal("blocked events", len(c.blocked(drain.ReasonFinishing)), 1)
	})
	scenario(t, "system jobs go last", func(t *testing.T, c *cluster) {
		c.start(service("logs"), hostA)
		c.start(service("web"), hostA, hostA)
		c.drain(drain.Options{System: []string{"*/*/log*"}}, hostA)
		if !c.moves("logs")[0].After(c.changesTo(aurora.ScheduleStatus_KILLED, "web")[1]) {
			t.Error("the system job moved before the other had gone")
		}
	})
	for name, after := range map[string]time.Duration{"before the deadline": time.Hour, "at the deadline": 0} {
		scenario(t, "ignored system jobs stay "+name, func(t *testing.T, c *cluster) {
			c.start(service("logs"), hostA)
			c.start(service("web"), hostA, hostA, hostB)
			result := c.drain(drain.Options{System: []string{"*/*/logs"}, IgnoreSystem: true, Deadline: time.Now().Add(after)}, hostA, hostB)
			c.Equal("states", states(result), []drain.HostState{drain.HostCleared, drain.HostDrained})
			c.Equal("drained", result.Drained(), []string{hostB})
			c.Equal("mode", c.mode(hostA), scheduled)
			c.Equal("remaining", result.Hosts[0].Remaining[0].Job, key("logs"))
			c.wantMoves("logs", 0, 0)
		})
	}
	scenario(t, "a job that can go nowhere is not moved, in a rerun either", func(t *testing.T, c *cluster) {
		c.start(pinned("web", hostA), hostA, hostA)
		c.start(service("api"), hostB, hostB)
		for range 2 {
			result, err := c.run(5*time.Minute, drain.Options{}, hostA, hostB)
			c.Equal("drained", result.Drained(), []string{hostB})
			c.Fails(err, nil, "shop/prod/web: no host in service has an offer that suits it", "constraint on host not met")
		}
		c.wantMoves("web", 0, 0)
		c.Equal("blocked events", len(c.blocked(drain.ReasonOffer)), 2)
	})
	scenario(t, "a replacement lands on another of the hosts", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostB)
		c.setLanding("web", hostB)
		_, err := c.run(5*time.Minute, drain.Options{}, hostA, hostB)
		c.Fails(err, nil, "landed on "+hostB)
		c.wantMoves("web", 1, 0)
	})
	scenario(t, "a host that must stay SCHEDULED is forced only once", func(t *testing.T, c *cluster) {
		c.start(service("logs"), hostA)
		c.start(pinned("web", hostA), hostA)
		_, err := c.run(5*time.Minute, drain.Options{System: []string{"*/*/logs"}, IgnoreSystem: true, Deadline: time.Now()}, hostA)
		c.Fails(err, nil, "came back after it was forced off")
		c.wantMoves("web", 1, 0)
	})
}

func TestDeadline(t *testing.T) {
	scenario(t, "forces on time, between polls, whatever holds", func(t *testing.T, c *cluster) {
		c.start(oneOff("batch"), hostA)
		c.start(service("web"), hostA, hostA)
		c.client = c.newClient(kiruna.WithPollInterval(time.Minute))
		deadline := time.Now().Add(10 * time.Second)
		result := c.drain(drain.Options{Deadline: deadline}, hostA)
		c.Equal("moves", slices.Concat(c.moves("web"), c.moves("batch")), []time.Time{deadline, deadline, deadline})
		c.Equal("result", result.Hosts, []drain.HostResult{{Host: hostA, State: drain.HostDrained, Mode: drained, Moved: 3, Forced: 3}})
		c.Equal("forced and migrated", []int{len(c.eventsOf(drain.EventForced)), len(c.eventsOf(drain.EventMigrated))}, []int{3, 3})
	})
	scenario(t, "does not end the wait for replacements", func(t *testing.T, c *cluster) {
		c.start(pinned("web", hostA), hostA)
		result, err := c.run(time.Minute, drain.Options{Deadline: time.Now()}, hostA)
		c.Fails(err, context.DeadlineExceeded)
		c.Equal("drained", result.Drained(), []string{hostA})
		c.Fails(err, nil, "shop/prod/web: waiting for a healthy replacement: instance 0 is PENDING (pending: ")
	})
	scenario(t, "a cancelled context never forces", func(t *testing.T, c *cluster) {
		c.start(oneOff("batch"), hostA)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Minute, cancel)
		result, err := drain.Run(ctx, c.client, []string{hostA}, drain.Options{Deadline: time.Now().Add(time.Hour)})
		time.Sleep(2 * time.Hour)
		c.Fails(err, context.Canceled)
		c.Equal("states", states(result), []drain.HostState{drain.HostUnfinished})
		c.Equal("writes", c.writes(), 1)
		c.Equal("mode", c.mode(hostA), scheduled)
	})
	scenario(t, "nor does one cancelled past the deadline", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		ctx, cancel := context.WithCancel(t.Context())
		_, err := drain.Run(ctx, c.client, []string{hostA}, drain.Options{Deadline: time.Now(), OnEvent: func(drain.Event) { cancel() }})
		c.Fails(err, context.Canceled)
		c.wantMoves("web", 0, 0)
	})
}

func TestHosts(t *testing.T) {
	scenario(t, "an unknown one changes nothing", func(t *testing.T, c *cluster) {
		_, err := c.run(time.Minute, drain.Options{}, hostA, "nope")
		c.Fails(err, kiruna.ErrNotFound)
		c.Fails(err, nil, "nope")
		c.Equal("writes", c.writes(), 0)
	})
	scenario(t, "none given", func(t *testing.T, c *cluster) {
		_, err := c.run(time.Minute, drain.Options{})
		c.Fails(err, nil, "no hosts")
		c.Equal("requests", c.Count(), 0)
	})
	scenario(t, "DRAINED and DRAINING ones are not reopened", func(t *testing.T, c *cluster) {
		c.setOutcome("web", auroratest.Outcome{Kill: time.Minute})
		c.start(service("web"), hostB, hostC)
		c.ok(c.Admin().DrainHosts(t.Context(), hostSet(hostA, hostB)))
		c.Equal("drained", c.drain(drain.Options{}, hostA, hostB, hostC).Drained(), []string{hostA, hostB, hostC})
		marks := c.Calls("startMaintenance")
		c.Equal("marked", marks[0].Args.(*aurora.AuroraAdminStartMaintenanceArgs).Hosts.HostNames, []string{hostC})
		c.Equal("calls", len(marks), 1)
		c.wantMoves("web", 2, time.Minute+minHealthy)
	})
	scenario(t, "a task that the scheduler is about to evict uses the budget", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostB)
		_, err := drain.Detach(t.Context(), c.client, []string{hostA}, drain.Options{})
		c.OK(err)
		time.AfterFunc(15*time.Second, func() { c.ok(c.Admin().DrainHosts(t.Context(), hostSet(hostA))) })
		c.drain(drain.Options{}, hostA, hostB)
		c.wantMoves("web", 2, minHealthy)
	}, auroratest.WithTimings(auroratest.Timings{DrainPoll: 24 * time.Hour}))
	scenario(t, "someone ends the maintenance of one", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA, hostA)
		c.start(service("api"), hostB, hostB, hostB)
		result, err := c.run(time.Hour, drain.Options{Deadline: time.Now().Add(time.Minute), OnEvent: func(e drain.Event) {
			if e.Kind == drain.EventTaskMarked && e.Host == hostA {
				c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostA)))
			}
		}}, hostA, hostB)
		c.Fails(err, drain.ErrCancelled)
		c.Fails(err, nil, hostA)
		c.Equal("states", states(result), []drain.HostState{drain.HostCancelled, drain.HostDrained})
		c.Equal("mode", c.mode(hostA), none)
		c.wantMoves("web", 1, 0)
	})
	scenario(t, "someone reopens one that had drained", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostB, hostB)
		result, err := c.run(time.Hour, drain.Options{OnEvent: func(e drain.Event) {
			if e.Kind == drain.EventHostDrained && e.Host == hostA {
				c.ok(c.Admin().StartMaintenance(t.Context(), hostSet(hostA)))
			}
		}}, hostA, hostB)
		c.Fails(err, drain.ErrCancelled)
		c.Equal("drained", result.Drained(), []string{hostB})
	})
}

func TestRerun(t *testing.T) {
	scenario(t, "keeps the budget, however often", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA, hostA)
		for limit := time.Second; ; limit += 700 * time.Millisecond {
			if _, err := c.run(limit, drain.Options{}, hostA); !errors.Is(err, context.DeadlineExceeded) {
				c.OK(err)
				break
			}
		}
		c.wantMoves("web", 3, minHealthy)
	})
	scenario(t, "waits for the last run's replacements", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.setOutcome("web", auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: time.Second})
		for range 2 {
			result, err := c.run(time.Minute, drain.Options{}, hostA)
			c.Equal("drained", result.Drained(), []string{hostA})
			c.Fails(err, nil, "waiting for a healthy replacement")
		}
		c.setOutcome("web", auroratest.Outcome{})
		c.drain(drain.Options{}, hostA)
	})
	scenario(t, "but not for those that have since been healthy", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.drain(drain.Options{}, hostA)
		c.setOutcome("web", auroratest.Outcome{Hang: true})
		c.OK(c.ReportTask(c.tasksOf("web")[0].ID, aurora.ScheduleStatus_FAILED, ""))
		c.drain(drain.Options{}, hostA)
	})
	scenario(t, "nor for those of a maintenance that is over", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.setOutcome("web", auroratest.Outcome{Hang: true})
		c.ok(c.Admin().DrainHosts(t.Context(), hostSet(hostA)))
		time.Sleep(time.Minute)
		c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostA)))
		c.drain(drain.Options{}, hostA)
	})
	scenario(t, "yesterday's move to today's host is no return", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.setLanding("web", hostB)
		c.drain(drain.Options{}, hostA)
		c.setLanding("web", hostC)
		c.ok(c.Admin().StartMaintenance(t.Context(), hostSet(hostB)))
		c.drain(drain.Options{}, hostA, hostB)
	})
}
