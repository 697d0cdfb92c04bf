package roll

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/internal/lease"
)

// claim returns the hosts of a group that are the roll's to take. It records them before they are marked, so that a
// rerun can tell its own marks from those of others.
func (r *roller) claim(ctx context.Context, group []string) ([]string, error) {
	if err := r.takeLeases(ctx, group); err != nil {
		return nil, err
	}
	modes, err := r.client.MaintenanceStatus(ctx, group...)
	if err != nil {
		return nil, err
	}
	var hosts []string
	for _, name := range group {
		if r.leases[name] == nil || r.current().leavesOut(name, modes, r.opts) {
			r.emit(EventWarning, name, fmt.Sprintf("left out, since someone else has it in maintenance (%s)", modes[name]))
		} else {
			hosts = append(hosts, name)
		}
	}
	r.releaseLeases(ctx, hosts...)
	take := func(h *Host) {
		if h.State == HostPending {
			h.enter(HostDraining)
		}
		h.Leased = slices.Contains(inHand, h.State) && r.leases[h.Name].Refused() == nil
	}
	return hosts, r.update(take, hosts...)
}

// leavesOut reports whether a host's maintenance is someone else's, and the options do not include such hosts.
func (s State) leavesOut(host string, modes hostModes, opts Options) bool {
	return s.host(host).State == HostPending && modes[host] != aurora.MaintenanceMode_NONE && !opts.IncludeMarked
}

// lost returns the hosts in hand whose leases someone has cleared, given those that still have one.
func (s State) lost(stillLeased iter.Seq[string]) []string {
	leased := slices.Collect(stillLeased)
	return slices.DeleteFunc(s.Names(inHand...), func(name string) bool {
		return !s.host(name).Leased || slices.Contains(leased, name)
	})
}

// checkNotTaken fails if a host whose lease was lost is in maintenance. Someone may be repairing it, and the roll would
// return it to service.
func checkNotTaken(ctx context.Context, c *kiruna.Client, lost []string, opts Options) error {
	if len(lost) == 0 || opts.IncludeMarked {
		return nil
	}
	modes, err := c.MaintenanceStatus(ctx, lost...)
	inService := func(name string) bool { return modes[name] == aurora.MaintenanceMode_NONE }
	taken := slices.DeleteFunc(slices.Clone(lost), inService)
	if err != nil || len(taken) == 0 {
		return err
	}
	const format = "someone else may now have %s in maintenance: the roll's lease has been cleared since it stopped"
	return fault.Restate(fmt.Sprintf(format, list(taken)), ErrMarked)
}

// resumeLeases gets the leases on the hosts that an earlier run has left half way, unless someone has taken one.
func (r *roller) resumeLeases(ctx context.Context) (err error) {
	if r.leases, err = lease.Of(r.client).CarryOn(ctx); err != nil {
		return err
	}
	begun, lost := r.current().Names(begunStates...), r.current().lost(maps.Keys(r.leases))
	if err := checkNotTaken(ctx, r.client, lost, r.opts); err != nil {
		return err
	}
	if err = r.takeLeases(ctx, begun); err == nil {
		err = checkNotTaken(ctx, r.client, lost, r.opts) // a drain may have been just before the new lease
	}
	if err != nil {
		for _, host := range lost { // or the next run would not know that they were lost
			r.leases[host].Release(ctx)
		}
	}
	r.releaseLeases(ctx, begun...)
	return err
}

// takeLeases keeps other rolls and drains off hosts, but for those that the roll leaves out. It fails if a roll that
// is running has one of them.
func (r *roller) takeLeases(ctx context.Context, hosts []string) error {
	for _, host := range hosts {
		if r.leases[host] != nil {
			continue
		}
		wanted := func() (bool, error) {
			modes, err := r.client.MaintenanceStatus(ctx, host)
			return !r.current().leavesOut(host, modes, r.opts), err
		}
		onWait := func(h *lease.Holder) { r.emit(EventWaiting, host, "waiting for "+h.String()) }
		l, err := lease.Of(r.client).TakeHost(ctx, host, wanted, onWait)
		if held, ok := errors.AsType[*lease.HeldError](err); ok {
			return fault.WithKind(kiruna.KindFailed, held)
		}
		if err != nil {
			return err
		}
		if l != nil {
			r.leases[host] = l
		}
	}
	return nil
}

// releaseLeases ends the roll's leases. That of a host in hand only stops being renewed, so that a rerun can tell
// whether anyone has had the host since.
func (r *roller) releaseLeases(ctx context.Context, except ...string) {
	for host, l := range r.leases {
		if slices.Contains(except, host) {
			continue
		}
		if h := r.current().host(host); h != nil && h.Leased {
			l.Abandon()
		} else {
			l.Release(ctx)
		}
		delete(r.leases, host)
	}
}
