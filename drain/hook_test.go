package drain_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
)

func outcomes(r drain.Result) (outcomes []drain.HookOutcome) {
	for _, h := range r.Hosts {
		outcomes = append(outcomes, h.PostDrain)
	}
	return outcomes
}

func TestPostDrain(t *testing.T) {
	scenario(t, "waits for healthy replacements, delays no move, and may return its host", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostB, hostB, hostB)
		called := map[string]time.Time{}
		result, err := c.run(time.Hour, drain.Options{Deadline: time.Now().Add(30 * time.Minute), PostDrain: func(ctx context.Context, host string) error {
			called[host] = time.Now()
			_, err := drain.Cancel(ctx, c.client, []string{host}, drain.CancelOptions{})
			time.Sleep(5 * time.Minute)
			return err
		}}, hostA, hostB)
		c.OK(err)
		c.Equal("drained", result.Drained(), []string{hostA, hostB})
		c.Equal("cancelled", len(c.eventsOf(drain.EventHostCancelled)), 0)
		moves := c.moves("web")
		if after := called[hostA].Sub(moves[0]); after < minHealthy || after > 2*minHealthy || moves[3].Sub(moves[0]) > time.Minute {
			t.Errorf("called at %v, with moves at %v", called, moves)
		}
		c.Equal("time between the calls", called[hostB].Sub(called[hostA]), 5*time.Minute)
	})
	scenario(t, "is skipped for a host that was reopened while it waited", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostB)
		result, err := c.run(time.Hour, drain.Options{PostDrain: func(context.Context, string) error {
			time.Sleep(time.Minute)
			c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostB)))
			return errors.New("no route")
		}}, hostA, hostB)
		c.Fails(err, nil, "failed for agent-01 (no route)", "skipped for agent-02 (it is now NONE")
		c.Equal("outcomes", outcomes(result), []drain.HookOutcome{drain.HookFailed, drain.HookSkipped})
	})
	scenario(t, "outlasts an outage of the scheduler just before its call", func(t *testing.T, c *cluster) {
		var downUntil atomic.Int64
		c.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if time.Now().Unix() < downUntil.Load() {
				return nil, errors.New("connection refused")
			}
			return next.RoundTrip(req)
		}
		_, err := drain.Run(t.Context(), c.client, []string{hostA}, drain.Options{PostDrain: noHook, OnEvent: func(e drain.Event) {
			if e.Kind == drain.EventHostSafe {
				downUntil.Store(time.Now().Add(10 * time.Minute).Unix())
			}
		}})
		c.OK(err)
	})
	scenario(t, "does not wait for an instance that was scaled away", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostC, hostA)
		c.start(oneOff("batch"), hostB)
		c.setOutcome("web", auroratest.Outcome{Hang: true})
		time.AfterFunc(time.Minute, func() { c.ok(c.Admin().KillTasks(t.Context(), new(key("web")), []int32{1}, "")) })
		result, err := c.run(5*time.Minute, drain.Options{PostDrain: func(context.Context, string) error { return nil }}, hostA, hostB)
		c.Equal("outcomes", outcomes(result), []drain.HookOutcome{drain.HookOK, drain.HookSkipped})
		if strings.Contains(err.Error(), "post-drain") {
			t.Errorf("the error blames the hook for a host that was not drained: %v", err)
		}
	})
}
