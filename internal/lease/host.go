package lease

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

type ownerKey struct{}

// WithOwner returns a context for a roll and its drains. The owner is a random string, which the roll has stored.
// Leases on hosts that have the same owner are its own, even if an earlier run took them.
func WithOwner(ctx context.Context, owner string) context.Context {
	return context.WithValue(ctx, ownerKey{}, owner)
}

func ownerOf(ctx context.Context) string {
	owner, _ := ctx.Value(ownerKey{}).(string)
	return owner
}

func (h *Holder) isOwn(ctx context.Context) bool { return h.owner != "" && h.owner == ownerOf(ctx) }

// TakeHost takes the lease on a host for a roll. It watches another's until that is dead, or is renewed, which is a
// [*HeldError]. It does not wait until the lease is ready.
//
// It returns no lease if the host is not wanted by then. A lease would refuse the drain that has the host, and clearing
// a dead one would tell its roll that the host had been taken.
func (m *Manager) TakeHost(
	ctx context.Context, host string, wanted func() (bool, error), onWait func(*Holder),
) (l *Lease, err error) {
	r := record{Subject: host, Owner: ownerOf(ctx), Purpose: Purpose{Operation: "roll"}}
	err = m.wait(ctx, onWait, func() (bool, *Holder, error) {
		h, err := m.read(ctx, hostKey(host))
		switch {
		case err != nil:
			return false, nil, err
		case h != nil && h.isOwn(ctx): // the reply to an earlier try was lost
			l = m.hold(h, time.Time{})
			return true, nil, nil
		case h == nil || h.Dead:
			if still, err := wanted(); !still || err != nil {
				return true, nil, err
			}
		case h.live:
			return false, h, hostHeld(host, h)
		}
		if free, err := m.makeWay(ctx, h); !free {
			return false, h, err
		}
		l, h, err = m.start(ctx, hostKey(host), aurora.JobKey{}, r)
		return l != nil, h, err
	})
	return l, err
}

// CheckHosts returns once no roll but the owner's has any of the hosts, which as a rule takes one request. It watches
// a lease as [Manager.TakeHost] does. It clears the dead ones last, so that a caller who is refused has taken no host.
func (m *Manager) CheckHosts(ctx context.Context, hosts []string, onWait func(*Holder)) error {
	if len(hosts) == 0 {
		return nil
	}
	return m.wait(ctx, onWait, func() (bool, *Holder, error) {
		holders, err := m.list(ctx, hostRole)
		var awaited *Holder
		var dead []*Holder
		for _, host := range hosts {
			switch h := holders[hostKey(host)]; {
			case h == nil, h.isOwn(ctx):
				continue
			case h.live:
				return false, h, hostHeld(host, h)
			case h.Dead:
				dead = append(dead, h)
			default:
				awaited = h
			}
		}
		if awaited != nil || err != nil {
			return false, awaited, err
		}
		for _, h := range dead {
			if free, err := m.makeWay(ctx, h); !free {
				return false, h, err
			}
		}
		return true, nil, nil
	})
}

// OwnHosts returns the owner's leases, by host.
func (m *Manager) OwnHosts(ctx context.Context) (map[string]*Holder, error) {
	holders, err := m.list(ctx, hostRole)
	own := map[string]*Holder{}
	for _, h := range holders {
		if h.isOwn(ctx) {
			own[h.subject] = h
		}
	}
	return own, err
}

// CarryOn renews the leases that the owner's earlier runs have left, and returns them by host, even with an error.
// Someone may be clearing one at that moment, so it confirms each, and leaves out those that are lost.
func (m *Manager) CarryOn(ctx context.Context) (map[string]*Lease, error) {
	own, err := m.OwnHosts(ctx)
	leases := map[string]*Lease{}
	for host, h := range own {
		leases[host] = m.hold(h, time.Time{})
	}
	for host, l := range leases {
		if failure := l.Confirm(ctx); errors.Is(failure, ErrLost) {
			delete(leases, host)
		} else {
			err = cmp.Or(err, failure)
		}
	}
	return leases, err
}

func hostHeld(host string, h *Holder) error { return &HeldError{Subject: "host " + host, Holder: h} }
