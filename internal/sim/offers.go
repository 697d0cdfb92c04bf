package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// unavailabilityThreshold is how long before Mesos's maintenance of a host the scheduler stops using it.
const unavailabilityThreshold = 6 * time.Minute

// An offer stands for all that a host has free. It lasts until it is used, handed back or taken back.
type offer struct {
	id     uint64
	banned []*config // refused because of maintenance, and never tried on this offer again
}

// makeOffer has Mesos offer a host, unless it is down or on offer already.
func (s *Scheduler) makeOffer(h *host) {
	if h.agentDown || h.offer != nil {
		return
	}
	o := &offer{id: s.next()}
	h.offer = o
	s.planPlacement()
	if s.settings.OfferFilter == 0 {
		return
	}
	jitter := time.Duration(s.rand.Int64N(int64(s.settings.OfferHold/5) + 1))
	s.after(s.settings.OfferHold+jitter, func() {
		if h.offer == o {
			s.returnOffer(h)
		}
	})
}

// returnOffer gives Mesos what is left of an offer, which it withholds for the time of the filter.
func (s *Scheduler) returnOffer(h *host) {
	h.offer = nil
	if s.settings.OfferFilter == 0 {
		s.makeOffer(h)
		return
	}
	s.after(s.settings.OfferFilter, func() { s.makeOffer(h) })
}

// offersTo reports whether the host has an offer that may be tried for a configuration.
func (h *host) offersTo(c *config) bool {
	return h.offer != nil && !slices.ContainsFunc(h.offer.banned, c.equal)
}

// closedAs returns the mode for which a host refuses every task, or NONE.
func (s *Scheduler) closedAs(h *host) aurora.MaintenanceMode {
	switch {
	case h.mode == aurora.MaintenanceMode_DRAINING || h.mode == aurora.MaintenanceMode_DRAINED:
		return h.mode
	case !h.unavailableFrom.IsZero() && h.unavailableFrom.Sub(s.now) < unavailabilityThreshold:
		return aurora.MaintenanceMode_DRAINING
	}
	return aurora.MaintenanceMode_NONE
}

// banClosedHosts follows a search that found no offer. Those of closed hosts come last, so only then are they tried.
func (s *Scheduler) banClosedHosts(c *config) {
	for _, h := range s.hosts {
		if s.settings.OfferFilter > 0 && h.offersTo(c) && s.closedAs(h) != aurora.MaintenanceMode_NONE {
			h.offer.banned = append(h.offer.banned, c)
		}
	}
}

// offersPage lists the offers, banned or not. A host with no CPU or no RAM left makes none.
func (s *Scheduler) offersPage() []object {
	offers := []object{}
	for _, h := range s.hosts {
		if h.offer == nil || h.free[cpu] < slack || h.free[ram] < slack {
			continue
		}
		var attributes []object
		for _, name := range slices.Sorted(maps.Keys(h.attributes)) {
			value := object{"value": strings.Join(h.attributes[name], ",")}
			attributes = append(attributes, object{"name": name, "type": "TEXT", "text": value})
		}
		entry := object{
			"id": object{"value": fmt.Sprint("offer-", h.offer.id)}, "framework_id": object{"value": "aurora"},
			"agent_id": object{"value": h.agentID()}, "hostname": h.name,
			"attributes": attributes, "resources": h.offered(),
		}
		if !h.unavailableFrom.IsZero() {
			entry["unavailability"] = object{"start": object{"nanoseconds": h.unavailableFrom.UnixNano()}}
		}
		offers = append(offers, entry)
	}
	return offers
}

func (h *host) offered() []object {
	scalar := func(name string, kind int) object {
		return object{"name": name, "type": "SCALAR", "scalar": object{"value": h.free[kind]}}
	}
	offered := []object{
		scalar("cpus", cpu), scalar("mem", ram), scalar("disk", disk), scalar("gpus", gpus),
		{"name": "ports", "type": "RANGES", "ranges": object{"range": h.freePorts()}},
	}
	if h.free[ips] > slack {
		offered = append(offered, scalar("ips", ips))
	}
	if h.free[revocableCPU] > slack {
		lent := scalar("cpus", revocableCPU)
		lent["revocable"] = object{}
		offered = append(offered, lent)
	}
	return offered
}

func (h *host) freePorts() []object {
	ranges := []object{}
	for i, used := range h.ports {
		if used {
			continue
		}
		if i == 0 || h.ports[i-1] {
			ranges = append(ranges, object{"begin": firstPort + i})
		}
		if i == len(h.ports)-1 || h.ports[i+1] {
			ranges[len(ranges)-1]["end"] = firstPort + i
		}
	}
	return ranges
}
