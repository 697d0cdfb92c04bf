package drain

import (
	"context"
	"slices"
	"time"
)

// round reads, decides and writes once. Its events are delivered afterwards, so that a slow OnEvent cannot delay its
// writes.
func (d *drainer) round(ctx context.Context) error {
	d.offers.list = nil
	d.offers.known = false
	if err := d.refresh(ctx); err != nil {
		return err
	}
	// The lock and the offers cost too much to have in every round, so they are got only when something is due.
	next := decide(&d.state)
	due := next.hostsChanged()
	act := func(ctx context.Context) (inDoubt bool, err error) {
		if err := d.prepare(ctx, next); err != nil {
			return false, err
		}
		next = decide(&d.state)
		stops, inDoubt, err := d.writeStops(ctx, next)
		next.blockers = append(stops, next.blockers...)
		return inDoubt, err
	}
	var (
		noLock string
		err    error
	)
	switch {
	case d.readOnly:
		d.settle(ctx, append(next.unattended(), next.blockers...))
		return nil
	case len(due) > 0 && d.needsLock():
		noLock, err = underLock(ctx, d.opts.Lock, act)
	case len(due) > 0:
		_, err = act(ctx)
	}
	if noLock != "" {
		for _, host := range due {
			next.blockers = append(next.blockers, Blocker{Host: host, Reason: ReasonLock, Detail: noLock})
		}
		next.takeLease, next.addSpare, next.move = nil, nil, nil
	}
	var failures []Blocker
	if err == nil {
		d.noteOffers(next)
		failures, err = d.writeLeases(ctx, next)
	}
	d.watchNeededJobs()
	d.settle(ctx, append(failures, next.blockers...))
	return err
}

// needsLock reports whether writes need Options.Lock. The deadline forces whatever the budget, and so needs none.
func (s *state) needsLock() bool { return s.opts.Lock != nil && !s.overdue() }

// hostsChanged returns the hosts for which something is due.
func (a actions) hostsChanged() []string {
	hosts := namesOf(slices.Concat(a.markDrained, a.handOver, a.forceHosts))
	for _, t := range slices.Concat(a.move, a.force, a.addSpare) {
		hosts = append(hosts, t.Host)
	}
	for _, r := range a.takeLease {
		hosts = append(hosts, r.Host)
	}
	return hosts
}

// prepare reads the rest of what the actions that are due depend on. Under the lock it reads the jobs again, to see the
// moves of the holder before. It does so too if the offers were slow to come.
func (d *drainer) prepare(ctx context.Context, due actions) error {
	d.offers.known = true
	if len(due.move)+len(due.addSpare)+len(due.takeLease) > 0 {
		d.readOffers(ctx)
	}
	if d.needsLock() || time.Since(d.received) > slowRead/4 {
		if err := d.refresh(ctx); err != nil {
			return err
		}
	}
	if d.overdue() && len(d.offers.list) == 0 {
		return nil
	}
	if err := d.readMarks(ctx); err != nil {
		return err
	}
	d.received = time.Now()
	return nil
}

// settle completes a round's blockers, and reports them.
func (d *drainer) settle(ctx context.Context, blockers []Blocker) {
	blockers = distinct(append(blockers, d.awaited()...))
	ctx, cancel := context.WithTimeout(ctx, d.writeTimeout())
	defer cancel()
	d.readPendingReasons(ctx, d.client)
	d.addPendingReasons(blockers)
	d.notify(blockers)
}
