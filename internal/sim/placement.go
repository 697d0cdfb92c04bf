package sim

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	dedicated = "dedicated"
	firstPort = 31000
	// tasksPerMatch is how many like tasks the real scheduler matches to offers before it counts any
	// of them against a limit.
	tasksPerMatch = 5
)

// Indexes into resources.
const (
	cpu = iota
	ram
	disk
	ports
	gpus
	ips
	revocableCPU
	resourceKinds
)

type resources [resourceKinds]float64

var (
	resourceNames = [resourceKinds]string{"CPU", "RAM", "disk", "ports", "GPU", "IP", "CPU"}
	// typicalHost is what the scheduler measures a shortfall against.
	typicalHost = resources{cpu: 16, ram: 24 << 10, disk: 450 << 10, ports: 1000, gpus: 4, ips: 128, revocableCPU: 16}
)

// slack absorbs the rounding in sums of fractions of a core.
const slack = 1e-6

// plus returns r + n×other.
func (r resources) plus(other resources, n int) resources {
	for i := range r {
		r[i] += float64(other[i] * float64(n)) // rounded twice on every processor, as in Java
	}
	return r
}

func (r resources) atLeast(other resources) resources {
	for i := range r {
		r[i] = max(r[i], other[i])
	}
	return r
}

type host struct {
	name       string
	attributes map[string][]string
	free       resources
	ports      []bool // in use, from firstPort up
	tasks      map[*task]bool
	active     map[*task]bool
	mode       aurora.MaintenanceMode
	drain      drainRequest

	offer           *offer // nil while Mesos withholds it
	agentDown       bool
	unavailableFrom time.Time // zero unless Mesos has maintenance planned

	observerDown    bool
	observerStarted time.Time // zero if it has always run
}

func (s *Scheduler) addHost(spec Host) {
	h := &host{
		name:       spec.Name,
		attributes: map[string][]string{"host": {spec.Name}},
		free: resources{
			cpu: spec.CPU, revocableCPU: spec.RevocableCPU, ram: float64(spec.RAM), disk: float64(spec.Disk),
			ports: float64(spec.Ports), gpus: float64(spec.GPUs), ips: float64(spec.IPAddrs),
		},
		ports:  make([]bool, spec.Ports),
		tasks:  map[*task]bool{},
		active: map[*task]bool{},
		mode:   aurora.MaintenanceMode_NONE,

		unavailableFrom: spec.UnavailableFrom,
	}
	for name, values := range spec.Attributes {
		h.attributes[name] = strings.Split(values, ",")
	}
	s.hosts = append(s.hosts, h)
	s.hostByName[h.name] = h
}

func (h *host) agentID() string { return h.name + "-id" }

// A veto is why a host will not take a task. Of all hosts' vetoes, the least severe is the task's
// pending reason.
type veto struct {
	severity float64
	reason   string
}

// Each kind of resource that is short adds up to 1 to a veto's severity. The real scheduler ranks a
// constraint level with a limit, but does not ask a host again once a constraint has ruled it out. So
// a limit, or a DRAINING host that meets the constraints, is the reason that remains.
const (
	vetoLimit = resourceKinds + 1 + iota
	vetoDraining
	vetoConstraint
	vetoMaintenance
	vetoDedicated
)

// planPlacement queues a round of placement, after something that may let a pending task run.
func (s *Scheduler) planPlacement() {
	if len(s.pending) > 0 {
		s.once(&s.placing, s.settings.Timings.Schedule, s.placePending)
	}
}

func (s *Scheduler) placePending() {
	queue := ranked(slices.Values(s.pending))
	s.pending = nil
	stuck, peers, placed := map[*config]string{}, map[*config]map[attribute]int{}, map[*config]int{}
	for _, t := range queue {
		if t.deleted || t.Status != pending {
			continue
		}
		reason, known := stuck[t.config]
		if !known {
			if s.settings.OfferFilter == 0 || placed[t.config]%tasksPerMatch == 0 {
				peers[t.config] = t.peersByAttribute()
			}
			var h *host
			if h, reason = s.choose(t, peers[t.config]); h != nil {
				s.launch(t, h)
				placed[t.config]++
				continue
			}
			stuck[t.config] = reason
			s.banClosedHosts(t.config)
		}
		t.reason = cmp.Or(reason, t.reason) // with no offer there is no new reason
		s.pending = append(s.pending, t)
	}
}

// choose returns the host for a task, or else why there is none.
func (s *Scheduler) choose(t *task, peers map[attribute]int) (*host, string) {
	if s.settings.Prefer != nil {
		h := s.hostByName[s.settings.Prefer(t.view())]
		if h != nil && h.offersTo(t.config) && s.veto(h, t.config, peers) == (veto{}) {
			return h, ""
		}
	}
	var best *host
	var bestRank int
	var nearest veto
	for _, h := range s.hosts {
		rank := len(h.active)
		if s.settings.RandomPlacement {
			rank = s.rand.Int()
		}
		if !h.offersTo(t.config) || best != nil && cmp.Or(cmp.Compare(h.mode, best.mode), rank-bestRank) >= 0 {
			continue
		}
		if v := s.veto(h, t.config, peers); v == (veto{}) {
			best, bestRank = h, rank
		} else if nearest == (veto{}) || v.severity < nearest.severity {
			nearest = v
		}
	}
	return best, nearest.reason
}

type attribute struct{ name, value string }

// peersByAttribute counts the job's placed tasks, by each attribute that the task limits.
func (t *task) peersByAttribute() map[attribute]int {
	peers := map[attribute]int{}
	for i, c := range t.config.Constraints {
		sameLimit := func(o *aurora.Constraint) bool { return o.Name == c.Name && orZero(o.Constraint).Limit != nil }
		if slices.IndexFunc(t.config.Constraints, sameLimit) != i {
			continue
		}
		for h, n := range t.job.hosts {
			for _, value := range h.attributes[c.Name] {
				peers[attribute{c.Name, value}] += n
			}
		}
	}
	return peers
}

func (s *Scheduler) veto(h *host, c *config, peers map[attribute]int) veto {
	if h.attributes[dedicated] != nil && !c.dedicated {
		return veto{vetoDedicated, "Host is dedicated"}
	}
	unmet := slices.IndexFunc(c.Constraints, func(con *aurora.Constraint) bool {
		v := orZero(con.Constraint).Value
		return v != nil && v.Negated == overlap(v.Values, h.attributes[con.Name])
	})
	if mode := s.closedAs(h); mode != aurora.MaintenanceMode_NONE {
		v := veto{vetoMaintenance, "Host " + strings.ToLower(mode.String()) + " for maintenance"}
		if unmet < 0 && mode == aurora.MaintenanceMode_DRAINING {
			v.severity = vetoDraining
		}
		return v
	}
	if unmet >= 0 {
		return veto{vetoConstraint, "Constraint not satisfied: " + text(c.Constraints[unmet].Name)}
	}
	for _, con := range c.Constraints {
		limit, values := orZero(con.Constraint).Limit, h.attributes[con.Name]
		switch {
		case limit == nil:
		case values == nil:
			return veto{vetoConstraint, "Constraint not satisfied: " + text(con.Name)}
		case slices.ContainsFunc(values, func(v string) bool { return peers[attribute{con.Name, v}] >= int(limit.Limit) }):
			return veto{vetoLimit, "Limit not satisfied: " + con.Name}
		}
	}
	var short []string
	var severity float64
	for kind, need := range c.withOverhead {
		if need > h.free[kind]+slack {
			short = append(short, "Insufficient: "+resourceNames[kind])
			severity += min((need-h.free[kind])/typicalHost[kind], 1)
		}
	}
	return veto{severity, strings.Join(short, ",")}
}

func overlap[T comparable](a, b []T) bool {
	return slices.ContainsFunc(a, func(v T) bool { return slices.Contains(b, v) })
}

func (s *Scheduler) launch(t *task, h *host) {
	record, assignment := *t.ScheduledTask, *t.AssignedTask
	assignment.SlaveHost, assignment.SlaveId = h.name, h.agentID()
	assignment.AssignedPorts = map[string]int32{}
	for _, r := range t.config.Resources {
		if r.NamedPort == nil {
			continue
		}
		i := s.rand.IntN(len(h.ports))
		for h.ports[i] {
			i = (i + 1) % len(h.ports)
		}
		h.ports[i] = true
		assignment.AssignedPorts[*r.NamedPort] = int32(firstPort + i)
	}
	record.AssignedTask = &assignment
	t.ScheduledTask = &record
	h.occupy(t)
	t.outcome = s.outcomeOf(t)
	s.enter(t, assigned, null)
	s.returnOffer(h)
}

func (h *host) occupy(t *task) {
	t.host, h.tasks[t] = h, true
	if !t.active() {
		return
	}
	h.active[t] = true
	h.free = h.free.plus(t.config.withOverhead, -1)
	for _, port := range t.AssignedTask.AssignedPorts {
		h.ports[port-firstPort] = true
	}
	t.job.hosts[h]++
}

func (s *Scheduler) releaseHost(t *task) {
	h := t.host
	delete(h.active, t)
	h.free = h.free.plus(t.config.withOverhead, 1)
	for _, port := range t.AssignedTask.AssignedPorts {
		h.ports[port-firstPort] = false
	}
	t.job.hosts[h]--
	if t.job.hosts[h] == 0 {
		delete(t.job.hosts, h)
	}
	if h.mode == aurora.MaintenanceMode_DRAINING && len(h.active) == 0 {
		h.mode = aurora.MaintenanceMode_DRAINED
	}
	s.planPlacement()
}
