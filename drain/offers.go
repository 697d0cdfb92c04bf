package drain

import (
	"context"
	"errors"
	"fmt"
	"maps"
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

// offers are the scheduler's offers.
type offers struct {
	list []kiruna.Offer
	// known means that list is what this round may use. Otherwise a task is taken to have an offer: the page cannot be
	// read, or the round is finding out whether it needs to be.
	known        bool
	read, failed time.Time
}

// readOffers reads the offers, unless that has lately failed.
func (d *drainer) readOffers(ctx context.Context) {
	d.offers.known = false
	if time.Since(d.offers.failed) < optionalRetry {
		return
	}
	pageCtx, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	list, err := d.client.Offers(pageCtx)
	if err != nil {
		if d.offers.failed.IsZero() && ctx.Err() == nil {
			d.warn(Warning{Detail: "moving without regard to offers, so tasks may come back: " + err.Error()})
		}
		d.offers.failed = time.Now()
		return
	}
	d.offers = offers{list: list, known: true, read: time.Now(), failed: d.offers.failed}
	for _, offer := range list {
		d.cluster.attributes[offer.Host] = offer.Attributes
	}
}

// readMarks reads which of the other hosts that have an offer, or a task of one of the jobs, are in maintenance.
func (d *drainer) readMarks(ctx context.Context) error {
	hosts := map[string]bool{}
	for _, offer := range d.offers.list {
		hosts[offer.Host] = true
	}
	for _, j := range d.jobs {
		for _, t := range j.tasks {
			hosts[t.AssignedTask.SlaveHost] = true
		}
	}
	maps.DeleteFunc(hosts, func(name string, _ bool) bool { return name == "" || d.hosts[name] != nil })
	if len(hosts) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	modes, err := d.client.MaintenanceStatus(ctx, slices.Collect(maps.Keys(hosts))...)
	if err != nil && !errors.Is(err, kiruna.ErrNotFound) {
		return err
	}
	for name, mode := range modes {
		d.cluster.marked[name] = mode != modeNone
	}
	return nil
}

// claimOffer sets aside an offer for a task's replacement or spare, if the offers have room for so many copies of the
// task. Otherwise it says why it waits.
func (d *decision) claimOffer(t *hostTask, copies int) bool {
	j := d.jobs[t.Job]
	waited := j.noOffer.exceeds(offerWait)
	switch {
	case t.requested: // its offer was set aside when it was first requested
		return true
	case waited && !d.offers.known && time.Since(d.offers.read) < offerRecheck:
		d.noOffer[j] = j.noOffer.why
	case !d.offers.known:
		return true
	case d.claims < maxClaims:
		d.claimInFlight()
		if d.claim(j, t.config(), copies) {
			d.claims++
			return true
		}
	}

	why, none := d.noOffer[j]
	d.usesLease[j] = !none || !waited
	switch back := d.returned[j]; {
	case !none:
		d.block(t, ReasonOffer, "waiting for a host in service to have an offer for it")
	case back != nil:
		d.block(t, ReasonReturned, back.cameBack()+", and no other host has made a new offer that suits it")
	default:
		d.block(t, ReasonOffer, "no host in service has an offer that suits it"+why)
	}
	return false
}

// claimInFlight sets aside offers for the tasks that are already on their way, once in a round.
func (d *decision) claimInFlight() {
	if d.claimed != nil {
		return
	}
	d.claimed = map[string]bool{}
	for _, j := range d.sortedJobs() {
		moving := j.Where(func(in availability.Instance) bool { return in.Awaited || in.State == availability.Leaving })
		for _, in := range slices.Concat(moving, j.Spares) {
			needsHost := in.Task == nil || in.State == availability.Leaving || task.IsUnplaced(in.Task)
			if needsHost && (in.Running() || in.Age < claimTimeout) && len(j.tasks) > 0 {
				d.claim(j, j.tasks[0].AssignedTask.Task, 1)
			}
		}
	}
	clear(d.noOffer) // it is for the jobs that could move
	maps.DeleteFunc(d.suitable, func(_ *job, ids []string) bool { return len(ids) == 0 })
}

// claim sets aside an offer that suits a job, and reports whether there was one.
func (d *decision) claim(j *job, config *aurora.TaskConfig, copies int) bool {
	if _, known := d.suitable[j]; !known || copies > 1 {
		d.suitable[j] = d.findOffers(j, config, copies)
	}
	for _, id := range d.suitable[j] {
		if !d.claimed[id] {
			d.claimed[id] = true
			return true
		}
	}
	return false
}

// findOffers returns the ids of the offers that suit a job, or else notes why none does.
//
// The scheduler bans an offer for a job that it has refused it while the host was drained, and no page shows that. So
// once a task has come back, the offers that seemed to suit it no longer count.
func (d *decision) findOffers(j *job, config *aurora.TaskConfig, copies int) []string {
	offers := slices.DeleteFunc(slices.Clone(d.offers.list), func(o kiruna.Offer) bool {
		return !d.inService(o.Host) || d.returned[j] != nil && slices.Contains(j.triedOffers, o.ID)
	})
	fit, err := d.fit(config, d.staying(j), offers)
	var ids []string
	for i, offer := range offers {
		if err != nil || fit.Hosts[i].Count > 0 { // a task that cannot be judged is given its chance
			ids = append(ids, offer.ID)
		}
	}
	switch {
	case len(offers) == 0:
		d.noOffer[j] = ": any others are full, or have just started tasks"
	case len(ids) == 0:
		d.noOffer[j] = fmt.Sprintf(" (%s: %s)", fit.Hosts[0].Host, fit.Hosts[0].Reason)
	case err == nil && fit.Count < copies:
		d.noOffer[j] = ": there is no room for both a spare and a replacement"
		return nil
	}
	return ids
}

// noteOffers remembers for how long no offer has suited each job, and which offers a job was moved for.
func (d *drainer) noteOffers(next actions) {
	for _, j := range d.jobs {
		if j.noOffer.why == "" {
			j.noOffer.since = time.Now()
		}
		j.noOffer.why = next.noOffer[j]
	}
	for _, t := range slices.DeleteFunc(slices.Clone(next.move), func(t *hostTask) bool { return t.requested }) {
		j := d.jobs[t.Job]
		if !t.returned {
			j.triedOffers = nil
		}
		j.triedOffers = append(j.triedOffers, next.suitable[j]...)
	}
}
