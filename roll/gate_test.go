package roll_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/roll"
)

var errClosed = errors.New("the window is closed")

func TestGate(t *testing.T) {
	scenario(t, "a no leaves every host in service, and a rerun goes on", func(f *fleet) {
		f.start(service("web"), hostA, hostD)
		var asked []roll.Group
		f.opts.GroupBy = "rack"
		f.opts.Gate = func(_ context.Context, next roll.Group) error {
			asked = append(asked, next)
			f.Equal("hosts in maintenance at the gate", len(f.marked()), 0)
			if len(asked) == 2 {
				return errClosed
			}
			return nil
		}
		state, err := f.run(time.Hour, agents(4)...)
		f.Fails(err, kiruna.ErrHeld, "before rack-2")
		f.Fails(err, errClosed)
		f.Equal("pending", state.Names(roll.HostPending), []string{hostD})
		f.Equal("hosts in maintenance", len(f.marked()), 0)

		f.finish(agents(4)...)
		second := roll.Group{Name: "rack-2", Hosts: []string{hostD}}
		f.Equal("asked", asked, []roll.Group{{Name: "rack-1", Hosts: agents(3)}, second, second})
	})
	scenario(t, "hosts that were left half way are returned, and get no command", func(f *fleet) {
		f.ok(f.Server.Admin().DrainHosts(f.Ctx, hostSet(hostA, hostB)))
		f.setFile(`{"version": 1, "cluster": "local", "hosts": [{"host": "agent-01", "state": "succeeded"}, {"host": "agent-02", "state": "draining"}]}`)
		f.opts.Gate = func(context.Context, roll.Group) error { return errClosed }
		state, err := f.run(time.Hour, hostA, hostB)
		f.Fails(err, kiruna.ErrHeld)
		f.Equal("states", states(state), []roll.HostState{roll.HostReturned, roll.HostPending})
		f.Equal("commands, and hosts in maintenance", len(f.commands)+len(f.marked()), 0)
	})
	scenario(t, "the end of the context is no answer", func(f *fleet) {
		f.opts.Gate = func(ctx context.Context, _ roll.Group) error {
			<-ctx.Done()
			return ctx.Err()
		}
		_, err := f.run(time.Hour, hostA)
		kind, _ := kiruna.Classify(err)
		f.Equal("kind", kind, kiruna.KindTimeout)
	})
}
