package drain_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

var crashes = auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 8 * time.Second, Message: "no config"}

func noHook(context.Context, string) error { return nil }

func onePerHost(name string) kiruna.Job {
	job := service(name)
	job.Constraints = []kiruna.Constraint{{Name: "host", Limit: 1}}
	return job
}

func TestCrashingJobs(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	for name, deadline := range map[string]time.Duration{"left to crash": time.Hour, "forced off": 0} {
		scenario(t, "do not hold the drain when "+name, func(t *testing.T, c *cluster) {
			c.setOutcome("web", crashes)
			c.setLanding("web", hostA)
			c.start(service("web"), hostA)
			for c.tasksOf("web")[0].Status != running {
				time.Sleep(time.Second)
			}
			c.setLanding("web", hostC)
			result := c.drain(drain.Options{Deadline: time.Now().Add(deadline), PostDrain: noHook}, hostA)
			c.Equal("outcomes", outcomes(result), []drain.HookOutcome{drain.HookOK})
			c.Says(fmt.Sprint(c.events), "instance 0 keeps crashing", "no config")
		})
	}
	scenario(t, "do not hold the drain when a move has brought them back", func(t *testing.T, c *cluster) {
		awaitRunning := func() string {
			for time.Sleep(100 * time.Millisecond); c.tasksOf("web")[0].Status != running; {
				time.Sleep(100 * time.Millisecond)
			}
			return c.tasksOf("web")[0].ID
		}
		c.setOutcome("web", crashes)
		c.setLanding("web", hostA)
		c.start(service("web"), hostA)
		c.OK(c.client.ForceTaskState(t.Context(), awaitRunning(), aurora.ScheduleStatus_DRAINING))
		awaitRunning()
		c.setLanding("web", hostC)
		c.drain(drain.Options{Deadline: time.Now()}, hostA)
		c.Says(fmt.Sprint(c.events), "instance 0 keeps crashing")
	})
	scenario(t, "keep their last healthy instance, and the crash is named", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostC)
		c.setOutcome("web", crashes)
		c.OK(c.ReportTask(c.tasksOf("web")[1].ID, aurora.ScheduleStatus_FAILED, "no config"))
		time.Sleep(time.Minute)
		_, err := c.run(time.Minute, drain.Options{}, hostA)
		c.Fails(err, nil, "1 of 2 instances count as healthy", "no config")
		c.wantMoves("web", 0, 0)
	})
	scenario(t, "are waited for if the move made them crash, and the crash is named", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.setOutcome("web", crashes)
		_, err := c.run(5*time.Minute, drain.Options{}, hostA)
		c.Fails(err, nil, "waiting for a healthy replacement", "no config")
	})
}

func TestSLAThatTheSchedulerSkips(t *testing.T) {
	scenario(t, "is kept by the drain, with the budget", func(t *testing.T, c *cluster) {
		c.start(c.guarded("db", 17), slices.Repeat([]string{hostA, hostB, hostC}, 7)[:20]...)
		c.ok(c.Admin().KillTasks(t.Context(), new(key("db")), []int32{19}, ""))
		time.Sleep(time.Minute)
		c.drain(drain.Options{MinHealthy: time.Second}, hostA, hostB)
		c.wantMoves("db", 13, time.Second)
		moves := c.moves("db")
		for i := range moves[2:] { // 17 of 19 must have run for 20 s
			if gap := moves[i+2].Sub(moves[i]); gap < 20*time.Second {
				t.Errorf("three moves within %v", gap)
			}
		}
	}, auroratest.WithStockLimits())
	scenario(t, "limits a larger budget", func(t *testing.T, c *cluster) {
		c.start(c.guarded("db", 18), slices.Repeat([]string{hostA, hostB, hostC, hostC}, 5)...)
		c.ok(c.Admin().KillTasks(t.Context(), new(key("db")), []int32{19}, ""))
		time.Sleep(time.Minute)
		c.drain(drain.Options{MaxParallel: 5}, hostA)
		c.wantMoves("db", 5, 20*time.Second)
	}, auroratest.WithStockLimits())
}

func TestPinnedJobs(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	scenario(t, "are stopped last, and the hook then runs", func(t *testing.T, c *cluster) {
		c.start(pinned("db", hostA), hostA)
		c.start(service("web"), hostA, hostA)
		c.start(service("logs"), hostA)
		result := c.drain(drain.Options{StopPinned: true, PostDrain: noHook, System: []string{"*/*/logs"}}, hostA)
		c.wantMoves("db", 1, 0)
		if !c.moves("db")[0].After(c.moves("logs")[0]) {
			t.Error("the pinned job was stopped before the others had gone")
		}
		c.Equal("outcomes", outcomes(result), []drain.HookOutcome{drain.HookOK})
		c.Equal("stopped", names(result.Hosts[0].Stopped), []string{"db/0"})
		c.Equal("stopped, in a rerun", names(c.drain(drain.Options{StopPinned: true}, hostA).Hosts[0].Stopped), []string{"db/0"})
	})
	scenario(t, "wait for the deadline if they would pass their budget", func(t *testing.T, c *cluster) {
		c.start(pinned("db", hostA), hostA, hostA)
		deadline := time.Now().Add(time.Minute)
		result := c.drain(drain.Options{StopPinned: true, PostDrain: noHook, Deadline: deadline}, hostA)
		c.Equal("moves", c.moves("db"), []time.Time{deadline, deadline})
		c.Equal("stopped", names(result.Hosts[0].Stopped), []string{"db/0", "db/1"})
		c.Says(fmt.Sprint(c.blocked(drain.ReasonPinned)), "2 tasks can run nowhere else")
	})
	scenario(t, "use a free host first", func(t *testing.T, c *cluster) {
		c.start(onePerHost("db"), agents(1, 11)...)
		result := c.drain(drain.Options{StopPinned: true}, hostA, hostB)
		c.wantMoves("db", 2, minHealthy)
		c.Equal("migrated and stopped", []int{len(c.eventsOf(drain.EventMigrated)), len(result.Hosts[0].Stopped) + len(result.Hosts[1].Stopped)}, []int{1, 1})
	})
	scenario(t, "keep their budget when drainHosts is late", func(t *testing.T, c *cluster) {
		c.start(onePerHost("db"), agents(1, 12)...)
		c.Inject(auroratest.Fault{Method: "drainHosts", Kind: auroratest.ApplyLate, Late: 20 * time.Second})
		result, _ := c.run(5*time.Minute, drain.Options{StopPinned: true}, hostA, hostB)
		c.Equal("drained", result.Drained(), []string{hostA})
		c.wantMoves("db", 1, 0)
	})
	scenario(t, "are in the preview", func(t *testing.T, c *cluster) {
		c.start(onePerHost("each"), agents(1, 12)...)
		c.start(pinned("two", hostA), hostA, hostA)
		c.start(onePerHost("free"), hostA, hostB)
		for stop, want := range map[bool][]string{false: {"each cannot_move", "two cannot_move"}, true: {"each pinned", "two cannot_move"}} {
			p, err := drain.Plan(t.Context(), c.client, []string{hostA}, drain.Options{StopPinned: stop})
			c.OK(err)
			var got []string
			for _, w := range p.Warnings {
				got = append(got, w.Job.Name+" "+string(w.Kind))
			}
			c.Equal("warnings", got, want)
		}
	})
	scenario(t, "are stopped only after the tasks that have an SLA have left", func(t *testing.T, c *cluster) {
		c.start(pinned("cache", hostA), hostA)
		c.start(c.guarded("db", 2), hostA, hostA, hostC)
		c.drain(drain.Options{StopPinned: true, MaxParallel: 3}, hostA)
		c.wantMoves("db", 2, 20*time.Second)
		if !c.moves("cache")[0].After(c.moves("db")[1]) {
			t.Errorf("the pinned job was stopped at %v, and the other moved at %v", c.moves("cache"), c.moves("db"))
		}
	})
	scenario(t, "beside a task with a coordinator are down for as long as that takes, says the preview", func(t *testing.T, c *cluster) {
		c.start(pinned("cache", hostA), hostA)
		db := c.guarded("db", 1)
		db.SLA = &kiruna.SLAPolicy{Coordinator: "http://coordinator.invalid/"}
		c.start(db, hostA, hostC)
		p, err := drain.Plan(t.Context(), c.client, []string{hostA}, drain.Options{StopPinned: true})
		c.OK(err)
		c.Says(fmt.Sprint(p.Warnings), "shop/prod/cache: ", "for as long as the coordinator of shop/prod/db takes")
	})
	scenario(t, "include every job of a cluster's only host", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		p, err := drain.Plan(t.Context(), c.client, []string{hostA}, drain.Options{StopPinned: true})
		c.OK(err)
		c.Equal("the first warning", p.Warnings[0].Kind, drain.WarningPinned)
		result := c.drain(drain.Options{StopPinned: true}, hostA)
		c.Equal("stopped", names(result.Hosts[0].Stopped), []string{"web/0"})
		c.wantMoves("web", 1, 0)
	}, auroratest.WithHosts(auroratest.Hosts(1)...))
	scenario(t, "make hosts take turns", func(t *testing.T, c *cluster) {
		c.start(onePerHost("db"), agents(1, 12)...)
		c.start(service("web"), hostA, hostB, hostC)
		result, err := c.run(time.Hour, drain.Options{StopPinned: true, MaxPostDrains: 3, PostDrain: func(ctx context.Context, host string) error {
			time.Sleep(time.Minute)
			_, err := drain.Cancel(ctx, c.client, []string{host}, drain.CancelOptions{})
			return err
		}}, hostA, hostB, hostC)
		c.OK(err)
		c.Equal("drained", result.Drained(), []string{hostA, hostB, hostC})
		c.wantMoves("db", 3, time.Minute+minHealthy)
	}, withheld)
}
