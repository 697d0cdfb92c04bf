package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Mesos withholds a host's offer for 5 s after each launch, and the scheduler uses a SCHEDULED host when no other has
// an offer. So a move is made only when a host in service has an offer for its replacement.
const (
	// offerWait is how long a job waits when no offer suits it. Then it moves without one, since the scheduler may
	// preempt for it, unless one of its tasks has already come back.
	offerWait = 15 * time.Second
	// offerRecheck is how often offers are read for jobs that have come back and found none.
	offerRecheck = 30 * time.Second
	// claimTimeout is how long an offer is set aside for a task that does not end, or for a replacement that is not placed.
	claimTimeout = 30 * time.Second
	// maxMoves is how often a run moves an instance that keeps coming back.
	maxMoves = 6
	// maxClaims is how many offers a round hands out. Each job is matched against every offer, and on a large cluster that
	// would otherwise take longer than the round has to make its writes.
	maxClaims = 100
)

// offerState is what is remembered of offers from round to round.
type offerState struct {
	read, failed time.Time
	late         []kiruna.Offer              // came too late for their round, and are for the next
	noneSince    map[aurora.JobKey]time.Time // for jobs that could move, but that no offer suits
	warnedOf     map[string]bool             // hosts that others may be draining
}

// limitToOffers returns the moves for which there are offers, and blockers for the rest. If the offers cannot be read,
// it allows every move.
func (d *drainer) limitToOffers(ctx context.Context, at readTime, v view, moves []*taskView) (allowed []*taskView, blockers []Blocker) {
	state := &d.offers
	noneSince, offers := state.noneSince, state.late
	state.noneSince, state.late = map[aurora.JobKey]time.Time{}, nil
	waitedOut := func(job aurora.JobKey) bool {
		return !noneSince[job].IsZero() && at.sent.Sub(noneSince[job]) >= offerWait
	}

	needed := slices.ContainsFunc(moves, func(t *taskView) bool {
		held := waitedOut(t.Job) && v.jobs[t.Job].returned() != nil
		return !t.moveRequested && (!held || at.sent.Sub(state.read) >= offerRecheck)
	})
	if needed && offers == nil {
		var ok bool
		if offers, ok = d.readOffers(ctx); !ok {
			return moves, nil
		}
		if at.expired() {
			state.late = offers
		}
	}

	const noOffer = "waiting for a host in service to have an offer for it"
	pool := d.newOfferPool(v, offers)
	inFlight := len(pool.claimed)
	for _, t := range moves {
		if t.moveRequested { // its offer was set aside when it was first requested
			allowed = append(allowed, t)
			continue
		}
		if len(pool.claimed)-inFlight == maxClaims {
			blockers = append(blockers, t.blocker(ReasonOffer, noOffer))
			continue
		}
		suitable := pool.suitable(t)
		if len(suitable) == 0 {
			if state.noneSince[t.Job] = noneSince[t.Job]; noneSince[t.Job].IsZero() {
				state.noneSince[t.Job] = at.sent
			}
		}
		switch back := v.jobs[t.Job].returned(); {
		case pool.claim(t):
			allowed = append(allowed, t)
		case len(suitable) > 0 || !waitedOut(t.Job):
			blockers = append(blockers, t.blocker(ReasonOffer, noOffer))
		case back != nil:
			blockers = append(blockers, t.blocker(ReasonReturned, back.cameBack()+", and no other host has an offer that suits it"))
		default:
			allowed = append(allowed, t)
		}
	}
	return allowed, blockers
}

// readOffers reads the offers, and which hosts others have marked. It reports whether it got the offers.
func (d *drainer) readOffers(ctx context.Context) ([]kiruna.Offer, bool) {
	if time.Since(d.offers.failed) < optionalRetry {
		return nil, false
	}
	modesCtx, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	if modes, err := d.client.HostsInMaintenance(modesCtx); err == nil {
		d.cluster.modes = modes
		d.warnOfOtherDrains()
	}

	offersCtx, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	offers, err := d.client.Offers(offersCtx)
	if err != nil {
		if d.offers.failed.IsZero() && ctx.Err() == nil {
			d.warn(Warning{Detail: "moving without regard to offers, so tasks may come back: " + err.Error()})
		}
		d.offers.failed = time.Now()
		return nil, false
	}
	d.offers.read = time.Now()
	return offers, true
}

// warnOfOtherDrains warns once of each host that someone else has marked. A drain marks its hosts before it looks, so of
// two that begin together at least one warns.
func (d *drainer) warnOfOtherDrains() {
	if d.opts.Lock != nil {
		return
	}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(d.cluster.modes)), func(name string) bool {
		return d.hosts[name] != nil || d.offers.warnedOf[name] || d.cluster.modes[name] == aurora.MaintenanceMode_DRAINED
	})
	for _, name := range others {
		d.offers.warnedOf[name] = true
	}
	if len(others) > 0 {
		d.warn(Warning{Kind: WarningOtherDrain, Detail: fmt.Sprintf("others may be draining %s; %s", text.List(others, ", "), budgetPerRun)})
	}
}

// offerPool hands out each host's offer once.
type offerPool struct {
	suitable func(*taskView) (hosts []string)
	claimed  map[string]bool
}

// newOfferPool returns the offers that the moves and spares in flight leave free.
func (k *tracker) newOfferPool(v view, offers []kiruna.Offer) offerPool {
	ofJob := map[aurora.JobKey][]string{}
	pool := offerPool{claimed: map[string]bool{}, suitable: func(t *taskView) []string {
		hosts, known := ofJob[t.Job]
		if known || len(offers) == 0 || v.jobs[t.Job] == nil {
			return hosts
		}
		fit, _ := k.fit(t, v.jobs[t.Job], offers) // with an error no offer suits, and the job moves after offerWait
		for _, h := range fit.Hosts {
			if h.Count > 0 {
				hosts = append(hosts, h.Host)
			}
		}
		ofJob[t.Job] = hosts
		return hosts
	}}
	claimed := map[instanceKey]bool{} // an instance that came back has several migrations
	for _, m := range k.migrations {
		unplaced := m.replacement == nil || task.IsUnplaced(m.replacement.raw)
		if unplaced && time.Since(m.changed) < claimTimeout && !claimed[m.task.instance()] {
			claimed[m.task.instance()] = pool.claim(m.task)
		}
	}
	for key := range k.spareJobs {
		if job := v.jobs[key]; job != nil && time.Since(k.jobs[key].spares.sent) < claimTimeout {
			for _, s := range job.ourSpares() {
				if s.task != nil && task.IsUnplaced(s.task.raw) && !claimed[s.task.instance()] {
					pool.claim(s.task)
				}
			}
		}
	}
	return pool
}

// claim sets aside an offer that suits a task, and reports whether there was one.
func (p offerPool) claim(t *taskView) bool {
	for _, host := range p.suitable(t) {
		if !p.claimed[host] {
			p.claimed[host] = true
			return true
		}
	}
	return false
}
