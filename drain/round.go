package drain

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// round reads, decides and writes once. Its events are delivered afterwards, so that a slow OnEvent cannot delay its
// writes.
func (d *drainer) round(ctx context.Context) (err error) {
	d.offers = nil
	d.offersKnown = false
	if err := d.refresh(ctx); err != nil {
		return err
	}
	next := decide(&d.state)
	if d.readOnly {
		d.settle(ctx, append(next.unattended(), next.blockers...))
		return nil
	}
	// The lock and the offers cost too much to have in every round, so they are got only when something is due.
	if due := next.hostsChanged(); len(due) > 0 {
		var noLock string
		noLock, err = d.underLock(ctx, func(ctx context.Context) error { return d.act(ctx, &next) })
		if noLock != "" {
			next.move = nil
			for _, host := range due {
				next.blockers = append(next.blockers, Blocker{Host: host, Reason: ReasonLock, Detail: noLock})
			}
		}
	}
	if err == nil {
		noteOffers(next)
		err = d.endTurns(ctx, &next)
	}
	d.watchNeededJobs()
	d.settle(ctx, next.blockers)
	return err
}

// hostsChanged returns the hosts for which something is due.
func (a actions) hostsChanged() []string {
	hosts := namesOf(slices.Concat(a.drainNow, a.handOver))
	for _, t := range slices.Concat(a.move, a.prepared) {
		hosts = append(hosts, t.Host)
	}
	return hosts
}

// act reads the rest of what the actions that are due depend on, decides again, and carries that out. Under the lock it
// reads the jobs again, to see the moves of the holder before. It does so too if the offers were slow to come.
func (d *drainer) act(ctx context.Context, next *actions) error {
	d.offersKnown = true
	if next.needsOffers {
		d.readOffers(ctx)
	}
	if d.needsLock() || time.Since(d.received) > slowRead/4 {
		if err := d.refresh(ctx); err != nil {
			return err
		}
	}
	if !d.overdue() || len(d.offers) > 0 {
		if err := d.readMarks(ctx); err != nil {
			return err
		}
		d.received = time.Now()
	}
	*next = decide(&d.state)
	if err := d.writeStops(ctx, next); err != nil {
		return err
	}
	return d.beginTurns(ctx, next)
}

// inParallel calls f for a few items at a time, and returns its errors in their order.
func inParallel[T any](items []T, f func(T) error) []error {
	errs := make([]error, len(items))
	var g errgroup.Group
	g.SetLimit(16)
	for i, item := range items {
		g.Go(func() error {
			errs[i] = f(item)
			return nil
		})
	}
	_ = g.Wait() // none fails
	return errs
}
