package lease

import (
	"context"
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

// TakeHost takes the lease on a host for a roll, or carries on the owner's. It watches another's until that is dead, or
// is renewed, which is a [*HeldError]. It does not wait until the lease is ready.
func (m *Manager) TakeHost(ctx context.Context, host string, onWait func(*Holder)) (l *Lease, err error) {
	r := record{Subject: host, Owner: ownerOf(ctx), Purpose: Purpose{Operation: "roll"}}
	err = m.wait(ctx, onWait, func() (bool, *Holder, error) {
		h, err := m.read(ctx, hostKey(host))
		if err != nil {
			return false, nil, err
		}
		if h != nil && h.isOwn(ctx) {
			l = m.hold(h, time.Time{})
			return true, nil, nil
		}
		if free, err := m.isFree(ctx, host, h); !free {
			return false, h, err
		}
		l, h, err = m.start(ctx, hostKey(host), aurora.JobKey{}, r)
		return l != nil, h, err
	})
	return l, err
}

// CheckHosts returns once no roll but the owner's has any of the hosts, which as a rule takes one request. It watches
// a lease as [Manager.TakeHost] does.
func (m *Manager) CheckHosts(ctx context.Context, hosts []string, onWait func(*Holder)) error {
	if len(hosts) == 0 {
		return nil
	}
	return m.wait(ctx, onWait, func() (bool, *Holder, error) {
		holders, err := m.list(ctx, hostRole)
		var awaited *Holder
		for _, host := range hosts {
			h := holders[hostKey(host)]
			free, err := m.isFree(ctx, host, h)
			if err != nil {
				return false, h, err
			}
			if !free {
				awaited = h
			}
		}
		return awaited == nil, awaited, err
	})
}

// OwnHosts returns the hosts on which the owner has a lease, in no order.
func (m *Manager) OwnHosts(ctx context.Context) ([]string, error) {
	holders, err := m.list(ctx, hostRole)
	var hosts []string
	for _, h := range holders {
		if h.isOwn(ctx) {
			hosts = append(hosts, h.subject)
		}
	}
	return hosts, err
}

// isFree reports whether a host's holder, which may be nil, is out of the way.
func (m *Manager) isFree(ctx context.Context, host string, h *Holder) (bool, error) {
	switch {
	case h == nil || h.isOwn(ctx):
		return true, nil
	case h.live:
		return false, &HeldError{Subject: "host " + host, Holder: h}
	}
	return m.makeWay(ctx, h)
}
