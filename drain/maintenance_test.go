package drain_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestDetach(t *testing.T) {
	scenario(t, "hands each host over once", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		c.ok(c.Admin().DrainHosts(t.Context(), hostSet(hostB)))
		for range 2 {
			got, err := drain.Detach(t.Context(), c.client, []string{hostA, hostB}, drain.Options{Deadline: time.Now().Add(time.Hour)})
			c.OK(err)
			c.Equal("modes", got, modes{hostA: draining, hostB: drained})
		}
		c.Equal("writes", c.writes(), 1)
		c.Equal("timeout", c.Calls("slaDrainHosts")[0].Args.(*aurora.AuroraAdminSlaDrainHostsArgs).TimeoutSecs, int64(3600))
		result, err := drain.Monitor(t.Context(), c.client, []string{hostA}, drain.Options{})
		c.OK(err)
		c.Equal("moved", result.Hosts[0].Moved, 2)
	})
	scenario(t, "forces past the deadline", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		_, err := drain.Detach(t.Context(), c.client, []string{hostA}, drain.Options{Deadline: time.Now()})
		c.OK(err)
		c.wantMoves("web", 2, 0)
	})
	scenario(t, "cannot spare system jobs", func(t *testing.T, c *cluster) {
		_, err := drain.Detach(t.Context(), c.client, []string{hostA}, drain.Options{IgnoreSystem: true})
		c.Fails(err, nil, "cannot ignore system jobs")
		c.Equal("requests", c.Count(), 0)
	})
}

func TestCancel(t *testing.T) {
	hosts := []string{hostA, hostB, hostC, "agent-04"}
	for name, test := range map[string]struct {
		opts drain.CancelOptions
		want []aurora.MaintenanceMode
	}{
		"back to service": {drain.CancelOptions{}, []aurora.MaintenanceMode{none, none, none, none}},
		"kept marked":     {drain.CancelOptions{KeepMarked: true}, []aurora.MaintenanceMode{scheduled, scheduled, drained, none}},
	} {
		scenario(t, name, func(t *testing.T, c *cluster) {
			c.start(service("web"), hostB)
			c.ok(c.Admin().StartMaintenance(t.Context(), hostSet(hostA)))
			c.ok(c.Admin().DrainHosts(t.Context(), hostSet(hostB, hostC)))
			_, err := drain.Cancel(t.Context(), c.client, []string{hostB, "nope"}, test.opts)
			c.Fails(err, kiruna.ErrNotFound)
			c.Equal("writes", c.writes(), 0)

			got, err := drain.Cancel(t.Context(), c.client, hosts, test.opts)
			c.OK(err)
			for i, host := range hosts {
				c.Equal(host, []aurora.MaintenanceMode{got[host], c.mode(host)}, []aurora.MaintenanceMode{test.want[i], test.want[i]})
			}
		})
	}
}

// A request can hang for 20 s and then fail, whether it was applied or not. Someone else changes the host meanwhile.
func TestChangeIsNotResentLate(t *testing.T) {
	hosts := []string{hostA}
	hang := func(c *cluster, method string, kind auroratest.FaultKind) {
		c.Inject(auroratest.Fault{Method: method, Kind: kind, ReplyDelay: 20 * time.Second, Times: 1})
	}
	meanwhile := func(other func()) (wait func()) {
		var wg sync.WaitGroup
		wg.Go(func() {
			time.Sleep(time.Second)
			other()
		})
		return wg.Wait
	}
	scenario(t, "a cancel does not undo the next drain", func(t *testing.T, c *cluster) {
		c.drain(drain.Options{}, hostA)
		hang(c, "endMaintenance", auroratest.DropAfter)
		wait := meanwhile(func() { c.drain(drain.Options{}, hostA) })
		_, err := drain.Cancel(t.Context(), c.newClient(), hosts, drain.CancelOptions{})
		wait()
		c.Fails(err, kiruna.ErrOutcomeUnknown, "got no reply")
		c.Equal("mode", c.mode(hostA), drained)
	})
	scenario(t, "a cancel whose effect shows succeeds", func(t *testing.T, c *cluster) {
		c.drain(drain.Options{}, hostA)
		hang(c, "endMaintenance", auroratest.DropAfter)
		got, err := drain.Cancel(t.Context(), c.client, hosts, drain.CancelOptions{})
		c.OK(err)
		c.Equal("modes", got, modes{hostA: none})
	})
	scenario(t, "a cancel is refused a host that a roll has since taken", func(t *testing.T, c *cluster) {
		c.drain(drain.Options{}, hostA)
		hang(c, "endMaintenance", auroratest.Transient)
		wait := meanwhile(func() {
			c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostA)))
			c.OK(c.roll(func(context.Context, string) error {
				time.Sleep(time.Minute)
				c.Equal("mode at the reboot", c.mode(hostA), drained)
				return nil
			}, nil, hostA))
		})
		_, err := drain.Cancel(t.Context(), c.newClient(), hosts, drain.CancelOptions{})
		wait()
		c.Fails(err, nil, "agent-01 is held by a roll")
	})
	scenario(t, "a cancel that keeps the mark does not reopen a host that has drained", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		_, err := drain.Detach(t.Context(), c.client, hosts, drain.Options{})
		c.OK(err)
		hang(c, "startMaintenance", auroratest.Transient)
		wait := meanwhile(func() { c.ok(c.Admin().DrainHosts(t.Context(), hostSet(hostA))) })
		_, err = drain.Cancel(t.Context(), c.client, hosts, drain.CancelOptions{KeepMarked: true})
		wait()
		c.OK(err)
		c.Equal("mode", c.mode(hostA), drained)
	})
	scenario(t, "a forced drain does not undo a cancel", func(t *testing.T, c *cluster) {
		hang(c, "drainHosts", auroratest.DropAfter)
		wait := meanwhile(func() { c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostA))) })
		_, err := drain.Detach(t.Context(), c.client, hosts, drain.Options{Deadline: time.Now()})
		wait()
		c.Fails(err, kiruna.ErrOutcomeUnknown)
		c.Equal("mode", c.mode(hostA), none)
	})
	scenario(t, "a change is tried for as long as any call", func(t *testing.T, c *cluster) {
		remove := c.Inject(auroratest.Fault{Method: "startMaintenance", Kind: auroratest.Transient})
		_, err := drain.Cordon(t.Context(), c.client, hosts)
		c.Fails(err, kiruna.ErrUnavailable)
		time.AfterFunc(time.Minute, remove)
		got, err := drain.Cordon(t.Context(), c.client, hosts)
		c.OK(err)
		c.Equal("modes", got, modes{hostA: scheduled})
	})
	scenario(t, "a slow scheduler still gets each change", func(t *testing.T, c *cluster) {
		c.Inject(auroratest.Fault{Delay: 8 * time.Second})
		_, err := drain.Cordon(t.Context(), c.client, hosts)
		c.OK(err)
		_, err = drain.Detach(t.Context(), c.client, hosts, drain.Options{})
		c.OK(err)
		_, err = drain.Cancel(t.Context(), c.client, hosts, drain.CancelOptions{})
		c.OK(err)
		c.Equal("writes", c.writes(), 3)
	})
}
