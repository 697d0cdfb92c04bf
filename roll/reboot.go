package roll

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/placement"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

const (
	// offerInterval is how often offers are read while a host is watched.
	offerInterval = 2 * time.Second
	// downAfter is how long an offer must be missing to show that its host is down. One that the scheduler hands back to
	// Mesos is missing for 5 s.
	downAfter = 10 * time.Second
)

type offerRead = placement.Page[kiruna.Offer]

// readOffers returns a read that was sent after the given time, or now. The hosts of a group share their reads, since
// the offers grow with the cluster.
func (r *roller) readOffers(ctx context.Context, after time.Time) offerRead {
	last := <-r.lastOffers
	defer func() { r.lastOffers <- last }()
	if last.Sent.After(after) {
		return last
	}
	read := placement.Read(ctx, r.client.Offers)
	if ctx.Err() == nil {
		last = read
	}
	return read
}

// reboot is what the offers have shown of a drained host. An empty host has one for as long as its agent is up.
type reboot struct {
	host         string
	wasUp        bool
	missingSince time.Time
	wentDown     bool
}

// lookFor reads the offers, and notes whether the host has gone down.
func (r *roller) lookFor(ctx context.Context, b *reboot, after time.Time) offerRead {
	read := r.readOffers(ctx, after)
	up := placement.HasOffer(read.List, b.host)
	b.wasUp = b.wasUp || up
	// Without any offer, it may be Mesos or the scheduler that is away. And if the host was down from the start, its
	// command may take it down again.
	if up || len(read.List) == 0 || !b.wasUp {
		b.missingSince = time.Time{}
		return read
	}
	b.missingSince = cmp.Or(b.missingSince, read.Sent)
	b.wentDown = b.wentDown || read.Sent.Sub(b.missingSince) >= downAfter
	return read
}

// keepLooking looks for a host in the background, until the function that it returns is called.
func (r *roller) keepLooking(ctx context.Context, b *reboot) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var looking sync.WaitGroup
	looking.Go(func() {
		for last := time.Now(); poll.Sleep(ctx, offerInterval); last = time.Now() {
			r.lookFor(ctx, b, last)
		}
	})
	return func() {
		cancel()
		looking.Wait()
	}
}

// settle waits until a host whose command has ended has gone down and come back, or has stayed up for the Settle.
// Either gives a late drainHosts time to arrive.
func (r *roller) settle(ctx context.Context, b *reboot) error {
	ended, settle := time.Now(), r.opts.settle()
	for last := ended; ctx.Err() == nil; {
		read := r.lookFor(ctx, b, last)
		last = time.Now()
		waited, up := read.Sent.Sub(ended), placement.HasOffer(read.List, b.host)
		limit := r.opts.ReturnTimeout
		if !b.wentDown {
			limit += settle
		}
		switch {
		case up && b.wentDown, (up || read.Err != nil) && waited >= settle:
			return ctx.Err()
		case !up && r.opts.ReturnTimeout > 0 && waited >= limit:
			return fmt.Errorf("%w after %v: %s: %s", ErrNotBack, r.opts.ReturnTimeout, text.Escape(b.host), awaitingOffer)
		case b.wentDown || waited >= settle+downAfter:
			r.reportWait(b.host, ended, awaitingOffer)
		case waited < settle:
			r.reportWait(b.host, ended, fmt.Sprintf("staying drained for up to %v, in case it has yet to go down", settle))
		}
		pause := offerInterval
		if waited < settle {
			pause = min(pause, settle-waited)
		}
		poll.Sleep(ctx, pause)
	}
	return fmt.Errorf("%w: %s has had its command, and has yet to settle", ctx.Err(), text.Escape(b.host))
}

const awaitingOffer = "waiting for it to come back, and make an offer"
