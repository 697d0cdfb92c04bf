package auroratest_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// overBoth runs a test in memory and over sockets.
func overBoth(t *testing.T, test func(*testing.T, scene), opts ...auroratest.Option) {
	t.Run("memory", func(t *testing.T) { play(t, test, opts...) })
	t.Run("sockets", func(t *testing.T) { test(t, scene{auroratest.Start(t, opts...), t}) })
}

func TestFaultKinds(t *testing.T) {
	const notPersisted = "ERROR: Failed to persist storage changes"
	for name, c := range map[string]struct {
		kind    auroratest.FaultKind
		said    string
		status  int
		applied bool
	}{
		"Slow":          {auroratest.Slow, "OK", 200, true},
		"Transient":     {auroratest.Transient, "ERROR_TRANSIENT: Storage is not READY", 200, false},
		"StatusBefore":  {auroratest.StatusBefore, "no response", 504, false},
		"StatusAfter":   {auroratest.StatusAfter, "no response", 504, true},
		"DropBefore":    {auroratest.DropBefore, "no response", 0, false},
		"DropAfter":     {auroratest.DropAfter, "no response", 0, true},
		"CutReply":      {auroratest.CutReply, "no response", 200, true},
		"PersistBefore": {auroratest.PersistBefore, notPersisted, 200, false},
		"PersistAfter":  {auroratest.PersistAfter, notPersisted, 200, true},
		"ApplyLate":     {auroratest.ApplyLate, "no response", 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, s scene) {
				s.Inject(auroratest.Fault{Method: "createJob", Kind: c.kind, Status: 504})
				s.ok(s.api(0).GetRoleSummary(ctx))
				equal(t, "reply", said(s.api(0).CreateJob(ctx, job(service(""), 1))), c.said)
				call := s.Calls("createJob")[0]
				equal(t, "status", call.Status, c.status)
				equal(t, "applied, by the log and by the tasks", []bool{call.Applied, len(s.Tasks()) == 1}, []bool{c.applied, c.applied})
			})
		})
	}
}

func TestFaultsTakeTurns(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		start := time.Now()
		s.Inject(auroratest.Fault{Kind: auroratest.StatusBefore, Skip: 1, Times: 2})
		s.Inject(auroratest.Fault{Kind: auroratest.DropBefore, Skip: 1, Times: 1, ReplyDelay: time.Minute})
		removeLatency := s.Inject(auroratest.Fault{Delay: time.Second})
		var statuses []int
		for i := range 6 {
			if i == 5 {
				removeLatency()
			}
			_, _ = s.api(0).Snapshot(ctx)
			statuses = append(statuses, s.Calls()[i].Status)
		}
		equal(t, "statuses", statuses, []int{200, 502, 502, 0, 200, 200})
		equal(t, "time taken", time.Since(start), time.Minute+5*time.Second)
	})
}

func TestDelayedCallOutlivesItsCaller(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.Inject(auroratest.Fault{Delay: time.Minute})
		impatient, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		equal(t, "reply", said(s.api(0).CreateJob(impatient, job(service(""), 1))), "no response")
		equal(t, "tasks at first", len(s.Tasks()), 0)
		time.Sleep(time.Hour)
		call := s.Calls()[0]
		equal(t, "applied after", call.AppliedAt.Sub(call.Time), time.Minute)
		equal(t, "tasks", s.states(), []string{"0 RUNNING"})
	})
}

func TestApplyLate(t *testing.T) {
	for name, c := range map[string]struct {
		late      time.Duration
		meanwhile func(scene)
		tasks     int
	}{
		"after a delay":    {time.Minute, func(scene) {}, 1},
		"on release":       {0, func(scene) {}, 1},
		"after a failover": {0, func(s scene) { s.Failover(0) }, 0},
		"after a restart":  {time.Minute, func(s scene) { s.Stop(0); check(s.Restart(0)) }, 0},
		"not before Close": {100 * time.Hour, func(scene) {}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(t *testing.T, s scene) {
				s.Inject(auroratest.Fault{Kind: auroratest.ApplyLate, Late: c.late})
				_, _ = s.api(0).CreateJob(ctx, job(service(""), 1))
				time.Sleep(59 * time.Second)
				equal(t, "tasks before", len(s.Tasks()), 0)
				c.meanwhile(s)
				time.Sleep(2 * time.Second)
				equal(t, "held", s.Release() == 1, c.late == 0)
				equal(t, "tasks after", len(s.Tasks()), c.tasks)
				equal(t, "applied", s.Calls()[0].Applied, c.tasks == 1)
			}, auroratest.WithEndpoints(2))
		})
	}
}

func TestInjectRefusesAFaultThatCannotHappen(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		for _, f := range []auroratest.Fault{{Method: "KillTasks"}, {Kind: 99}, {Status: 42}} {
			func() {
				defer func() { equal(t, "panicked", recover() != nil, true) }()
				s.Inject(f)
			}()
		}
	})
}

func TestStoppedEndpointRefusesConnections(t *testing.T) {
	overBoth(t, func(t *testing.T, s scene) {
		s.Stop(0)
		body := strings.NewReader("unread")
		resp, err := s.Client().Post(s.URL+"/api", binaryType, body)
		if err == nil {
			resp.Body.Close()
		}
		if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "dial" || body.Len() != len("unread") {
			t.Errorf("got %v with %d bytes unread, want a dial error and none read", err, body.Len())
		}
		equal(t, "electing it fails", s.Elect(0) != nil, true)
		check(s.Restart(0))
		s.ok(s.api(0).Snapshot(ctx))
	})
}

func TestNoLeaderPage(t *testing.T) {
	overBoth(t, func(t *testing.T, s scene) {
		s.StepDown()
		status, header, body := s.get(0, "/api")
		if status != http.StatusServiceUnavailable || header["Content-Type"] != nil || !strings.Contains(body, "<h2>No Leader Found</h2>") {
			t.Errorf("got %d %v %s", status, header, body)
		}
	})
}

func TestFailover(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		health := func(endpoint int) int {
			status, _, _ := s.get(endpoint, "/leaderhealth")
			return status
		}
		s.ok(s.api(2).CreateJob(ctx, job(service(""), 1)))
		s.Stop(0)
		_, header, _ := s.get(1, "/api")
		equal(t, "redirect to the dead leader", header.Get("Location"), s.URL+"/api")

		s.Failover(time.Minute)
		time.Sleep(59 * time.Second)
		equal(t, "in the gap", []int{s.Leader(), health(1), health(2)}, []int{auroratest.NoLeader, 502, 502})
		equal(t, "tasks in the gap", s.states(), []string{"0 PENDING"})

		time.Sleep(2 * time.Second)
		equal(t, "after the gap", []int{s.Leader(), health(1), health(2)}, []int{1, 200, 503})
		events := s.ok(s.api(2).GetTasksStatus(ctx, &aurora.TaskQuery{})).ScheduleStatusResult_.Tasks[0].TaskEvents
		equal(t, "who wrote the events", []string{*events[0].Scheduler, *events[3].Scheduler}, []string{"scheduler-1", "scheduler-2"})

		s.Failover(0)
		s.Failover(0)
		equal(t, "leader, passing over the dead one", s.Leader(), 1)
		s.Failover(time.Hour) // Close must not wait for this
	}, auroratest.WithEndpoints(3))
}

func TestCloseDropsCallsInProgress(t *testing.T) {
	overBoth(t, func(t *testing.T, s scene) {
		s.Inject(auroratest.Fault{Delay: time.Hour})
		reply := make(chan string)
		go func() { reply <- said(s.api(0).Snapshot(ctx)) }()
		for s.Count() == 0 {
			time.Sleep(time.Millisecond)
		}
		s.Close()
		equal(t, "reply", <-reply, "no response")
	})
}
