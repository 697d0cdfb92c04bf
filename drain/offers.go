package drain

import (
	"context"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Mesos withholds a host's offer for 5 s after each launch, and the scheduler uses a SCHEDULED host when no other has
// an offer. Nor does it preempt while that host has room. So a move is made only when a host in service has an offer
// for its replacement.
const (
	// offerWait is how long offers are read in every round for a job that none suits, and its lease is kept.
	offerWait = 15 * time.Second
	// offerRecheck is how often they are read for it after that.
	offerRecheck = 20 * time.Second
	// claimTimeout is how long an offer is set aside for a task that does not end, or a replacement that is not placed.
	claimTimeout = 30 * time.Second
	// maxClaims is how many offers a round hands out. Each job is matched against every offer, and on a large cluster
	// that would otherwise take longer than the round has to make its writes.
	maxClaims = 100
)

// readOffers reads the offers for this round, unless that has lately failed.
func (d *drainer) readOffers(ctx context.Context) {
	if last := d.cluster.Offers; last.Err == nil || time.Since(last.Sent) >= optionalRetry {
		d.cluster.ReadOffers(ctx, d.client)
	}
	page := d.cluster.Offers
	d.offers = page.List
	d.offersKnown = page.Err == nil
	if page.Err != nil && ctx.Err() == nil {
		d.warn(Warning{Detail: "moving without regard to offers, so tasks may come back: "}, page.Err)
	}
}

// readMarks reads which of the other hosts that have an offer, or a task of one of the jobs, are in maintenance.
func (d *drainer) readMarks(ctx context.Context) error {
	var hosts []string
	for _, offer := range d.offers {
		hosts = append(hosts, offer.Host)
	}
	for _, j := range d.jobs {
		for _, t := range j.tasks {
			hosts = append(hosts, t.AssignedTask.SlaveHost)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	isOurs := func(name string) bool { return d.hosts[name] != nil }
	return d.cluster.ReadMarks(ctx, d.client, slices.DeleteFunc(hosts, isOurs))
}

// claimOffer sets aside an offer for a task's replacement or spare, if the offers have room for so many copies of the
// task. Otherwise it says why it waits.
func (d *decision) claimOffer(t *hostTask, copies int) bool {
	j := d.job(t)
	waited := j.noOffer.exceeds(offerWait)
	switch {
	case t.requested: // its offer was set aside when it was first requested
		return true
	case waited && !d.offersKnown && time.Since(d.cluster.Offers.Sent) < offerRecheck:
		j.noMatch = j.noOffer.why
	case !d.offersKnown:
		d.needsOffers = true
		return true
	case d.claims < maxClaims:
		d.claimInFlight()
		if d.claim(j, t.config(), copies) {
			d.claims++
			return true
		}
		j.noMatch = j.match.WhyNone
	}

	j.usesLease = j.noMatch == "" || !waited
	switch {
	case j.noMatch == "":
		d.block(t, ReasonOffer, "waiting for a host in service to have an offer for it")
	case j.returned != nil:
		d.block(t, ReasonReturned, "%s, and no other host has made a new offer that suits it", j.returned.cameBack())
	default:
		d.block(t, ReasonOffer, "no host in service has an offer that suits it%s", j.noMatch)
	}
	return false
}

// claimInFlight sets aside offers for the tasks that are already on their way, once in a round.
func (d *decision) claimInFlight() {
	if d.claimed != nil {
		return
	}
	d.claimed = map[string]bool{}
	for _, j := range sorted(d.decided) {
		moving := j.Where(func(in availability.Instance) bool { return in.Awaited || in.State == availability.Leaving })
		for _, in := range slices.Concat(moving, j.Spares) {
			needsHost := in.Task == nil || in.State == availability.Leaving || task.IsUnplaced(in.Task)
			if needsHost && (in.Running() || in.Age < claimTimeout) && len(j.tasks) > 0 {
				d.claim(j, j.tasks[0].AssignedTask.Task, 1)
			}
		}
	}
}

// claim sets aside an offer that suits a job, and reports whether there was one.
//
// The scheduler bans an offer for a job that it has refused it while the host was drained, and no page shows that. So
// once a task has come back, the offers that seemed to suit it no longer count.
func (d *decision) claim(j *jobDecision, config *aurora.TaskConfig, copies int) bool {
	if j.match.Copies < copies {
		offers := slices.DeleteFunc(slices.Clone(d.offers), func(o kiruna.Offer) bool {
			return !d.inService(o.Host) || j.returned != nil && j.triedOffers[o.ID]
		})
		j.match = d.cluster.Match(config, d.staying(j.job), offers, copies)
	}
	for _, offer := range j.match.Offers {
		if !d.claimed[offer.ID] {
			d.claimed[offer.ID] = true
			return true
		}
	}
	return false
}

// noteOffers remembers for how long no offer has suited each job, and which offers a job was moved for.
func noteOffers(next actions) {
	for _, j := range next.decided {
		if j.noOffer.why == "" {
			j.noOffer.since = time.Now()
		}
		j.noOffer.why = j.noMatch
	}
	for _, t := range next.move {
		if j := next.job(t); j != nil && !t.requested {
			if !t.returned {
				clear(j.triedOffers)
			}
			for _, offer := range j.match.Offers {
				j.triedOffers[offer.ID] = true
			}
		}
	}
}
