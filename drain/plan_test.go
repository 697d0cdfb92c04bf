package drain_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

type modes = map[string]aurora.MaintenanceMode

func names(tasks []drain.Task) (names []string) {
	for _, t := range tasks {
		names = append(names, fmt.Sprintf("%s/%d", t.Job.Name, t.Instance))
	}
	return names
}

func lines[T fmt.Stringer](items []T) (lines []string) {
	for _, item := range items {
		lines = append(lines, item.String())
	}
	return lines
}

func TestPlan(t *testing.T) {
	scenario(t, "shows what Run then does first", func(t *testing.T, c *cluster) {
		c.start(service("solo"), hostA)
		c.start(service("web"), hostA, hostA, hostC)
		c.start(oneOff("batch"), hostA)
		c.start(service("logs"), hostA)
		c.ok(c.Admin().StartMaintenance(t.Context(), hostSet(hostC)))
		opts := drain.Options{System: []string{"*/*/logs"}, IgnoreSystem: true}
		p, err := drain.Plan(t.Context(), c.client, []string{hostA, hostB}, opts)
		c.OK(err)
		c.Equal("writes", c.writes(), 0)
		c.Equal("modes", p.Modes, modes{hostA: none, hostB: none})
		c.Equal("tasks", [][]string{names(p.Moves), names(p.Waiting), names(p.Ignored)}, [][]string{{"solo/0", "web/0"}, {"batch/0", "web/1"}, {"logs/0"}})
		c.Equal("blockers", lines(p.Blockers), []string{
			"agent-01: shop/prod/batch: not a service, so it is left to finish",
			"agent-01: shop/prod/web: 3 of 3 instances count as healthy, and 1 may be down at once: the rest wait their turn",
		})
		c.Equal("warnings", lines(p.Warnings), []string{
			"shop/prod/solo: has a single instance, and is down while that moves",
			"agent-03: also in maintenance (SCHEDULED)",
		})

		_, err = c.run(15*time.Second, opts, hostA, hostB)
		c.Fails(err, context.DeadlineExceeded)
		var moved []drain.Task
		for _, e := range c.eventsOf(drain.EventTaskMarked) {
			moved = append(moved, e.Task)
		}
		c.Equal("first moves", moved, p.Moves)
	})
	scenario(t, "past the deadline", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		p, err := drain.Plan(t.Context(), c.client, []string{hostA}, drain.Options{Deadline: time.Now()})
		c.OK(err)
		if !p.Forced || len(p.Moves) != 2 || c.writes() > 0 {
			t.Errorf("got %+v, and %d writes", p, c.writes())
		}
		c.Equal("warnings", lines(p.Warnings), []string{"shop/prod/web: all its 2 instances would be down at once"})
	})
	scenario(t, "behind a proxy that serves only the API", func(t *testing.T, c *cluster) {
		c.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.Method == http.MethodGet {
				return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
			}
			return next.RoundTrip(req)
		}
		p, err := drain.Plan(t.Context(), c.client, []string{hostA}, drain.Options{})
		c.OK(err)
		c.Says(fmt.Sprint(p.Warnings), "cannot tell whether other hosts are in maintenance")
	})
}

func TestMonitor(t *testing.T) {
	scenario(t, "follows a Run, and writes nothing", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		watcher := c.newClient(kiruna.WithAttemptHook(func(_ context.Context, a kiruna.Attempt) {
			if a.Method[:3] != "get" && a.Method != "maintenanceStatus" {
				t.Errorf("Monitor called %s", a.Method)
			}
		}))
		ran := make(chan error)
		go func() {
			_, err := c.run(time.Hour, drain.Options{}, hostA)
			ran <- err
		}()
		time.Sleep(time.Second)
		seen := map[drain.EventKind]int{}
		result, err := drain.Monitor(t.Context(), watcher, []string{hostA}, drain.Options{Deadline: time.Now(), OnEvent: func(e drain.Event) { seen[e.Kind]++ }})
		c.OK(errors.Join(err, <-ran))
		c.Equal("drained", result.Drained(), []string{hostA})
		c.Equal("events", []int{seen[drain.EventTaskMarked], seen[drain.EventMigrated], seen[drain.EventHostDrained]}, []int{2, 2, 1})
	})
	scenario(t, "says when nobody is draining", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.ok(c.Admin().StartMaintenance(t.Context(), hostSet(hostA)))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		result, err := drain.Monitor(ctx, c.client, []string{hostA, hostB}, drain.Options{})
		c.Fails(err, drain.ErrCancelled)
		c.Fails(err, context.DeadlineExceeded)
		c.Fails(err, nil, "is a drain running?")
		c.Equal("states", states(result), []drain.HostState{drain.HostUnfinished, drain.HostCancelled})
	})
}

func TestBadOptions(t *testing.T) {
	for want, opts := range map[string]drain.Options{
		"MaxParallel is negative":    {MaxParallel: -1},
		"MinHealthy is negative":     {MinHealthy: -1},
		"override for shop/prod/web": {Overrides: map[aurora.JobKey]drain.Budget{key("web"): {MaxParallel: -1}}},
		"override: job key":          {Overrides: map[aurora.JobKey]drain.Budget{{Name: "web"}: {}}},
		"not from 0 to 100":          {MaxParallelPercent: 101},
		"both MaxParallel and":       {MaxParallel: 1, MaxParallelPercent: 1},
		"budget: pattern":            {Budgets: []drain.PatternBudget{{Jobs: "web"}}},
		"syntax error":               {System: []string{"a/b/["}},
		"can match no job":           {System: []string{"infra/*"}},
	} {
		_, err := drain.Run(t.Context(), nil, []string{hostA}, opts) // any request would panic
		rig.T{TB: t}.Fails(err, nil, want)
	}
}

// Programs read this JSON, so it may gain fields but never change.
func TestJSON(t *testing.T) {
	const (
		job     = `"job":{"role":"shop","environment":"prod","name":"web"}`
		task    = `{"id":"t",` + job + `,"instance":0,"status":"PENDING"}`
		blocker = `{"host":"a",` + job + `,"reason":"budget","detail":"d","pending_reason":"p"}`
		at      = `{"time":"0001-01-01T00:00:00Z",`
	)
	tk := drain.Task{ID: "t", Job: key("web")}
	b := drain.Blocker{Host: "a", Job: key("web"), Reason: drain.ReasonBudget, Detail: "d", PendingReason: "p"}
	for want, value := range map[string]any{
		at + `"kind":"replaced","host":"a","task":` + task + `,"replacement":` + task + `}`: drain.Event{Kind: drain.EventReplaced, Host: "a", Task: tk, Replacement: tk},
		at + `"kind":"blocked","blocker":` + blocker + `}`:                                  drain.Event{Kind: drain.EventBlocked, Blocker: b},
		`{"hosts":[{"host":"a","state":"unfinished","mode":"SCHEDULED","moved":2,"forced":1,"remaining":[` + task + `],"blockers":[` + blocker + `]}]}`: drain.Result{
			Hosts: []drain.HostResult{{Host: "a", State: drain.HostUnfinished, Mode: scheduled, Moved: 2, Forced: 1, Remaining: []drain.Task{tk}, Blockers: []drain.Blocker{b}}},
		},
		`{"modes":{"a":"NONE"},"forced":false,"moves":[` + task + `],"warnings":[{"host":"b","detail":"d"}]}`: drain.Preview{
			Modes: modes{"a": none}, Moves: []drain.Task{tk}, Warnings: []drain.Warning{{Host: "b", Detail: "d"}},
		},
	} {
		got, err := json.Marshal(value)
		if err != nil {
			t.Fatal(err)
		}
		rig.T{TB: t}.Equal("JSON", string(got), want)
	}
}

func TestLinesCannotControlATerminal(t *testing.T) {
	rig.T{TB: t}.Equal("lines", lines([]drain.Event{
		{Kind: drain.EventBlocked, Blocker: drain.Blocker{Detail: "d", PendingReason: "\x1b[2J\n"}},
		{Kind: drain.EventHostDrained, Host: "a\r"},
	}), []string{`d (pending: \x1b[2J\n)`, `a\r: drained`})
}

func TestPlanGroups(t *testing.T) {
	scenario(t, "each as if alone, with one read of all hosts", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostB)
		c.start(pinned("db", hostB), hostB)
		reads := 0
		c.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.URL.Path == "/agents" {
				c.locked(func() { reads++ })
			}
			return next.RoundTrip(req)
		}
		groups, opts := [][]string{{hostA}, {hostB}, {hostC}}, drain.Options{StopPinned: true}
		previews, err := drain.PlanGroups(t.Context(), c.client, groups, opts)
		c.OK(err)
		c.Equal("reads of /agents", reads, 1)
		for i, hosts := range groups {
			alone, err := drain.Plan(t.Context(), c.client, hosts, opts)
			c.OK(err)
			c.Equal(hosts[0], previews[i], alone)
		}
	})
}
