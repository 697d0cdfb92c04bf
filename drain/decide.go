package drain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// maxMoves is how often a run moves an instance that keeps coming back.
const maxMoves = 6

// actions are what to do next, and why the other tasks wait.
type actions struct {
	move, force []*hostTask
	markDrained []*host // empty, but for pinned tasks that may stop
	handOver    []*host // with only tasks that have their own SLA policy, and such pinned ones
	forceHosts  []*host

	takeLease []leaseRequest
	addSpare  []*hostTask // the task that each is a copy of
	endTurn   map[*job]ending

	blockers []Blocker
	noOffer  map[*job]string   // why none suits a job that could move
	suitable map[*job][]string // the ids of the offers that suit a job
}

// decision is the work of one call of decide.
type decision struct {
	*state
	actions
	returned  map[*job]*hostTask   // the task that has come back most often
	movable   map[*job][]*hostTask // the tasks that nothing on their own host holds back
	stopped   map[*job][]int32     // the pinned instances that this round stops
	isPinned  map[*job]bool
	usesLease map[*job]bool   // the jobs for which this drain's lease, if it has one, is still of use
	usesSpare map[*job]bool   // the jobs whose spare stands in for a task that this round stops
	claimed   map[string]bool // the offers, by id, that are set aside; nil until one is needed
	claims    int             // how many of them are for this round's moves
}

// decide works out a round. It changes nothing, and makes no request.
func decide(s *state) actions {
	d := decision{
		state:     s,
		actions:   actions{endTurn: map[*job]ending{}, noOffer: map[*job]string{}, suitable: map[*job][]string{}},
		returned:  map[*job]*hostTask{},
		movable:   map[*job][]*hostTask{},
		stopped:   map[*job][]int32{},
		isPinned:  map[*job]bool{},
		usesLease: map[*job]bool{},
		usesSpare: map[*job]bool{},
	}
	hosts := slices.DeleteFunc(slices.Clone(s.names), func(name string) bool { return !s.draining(name) })
	for _, name := range hosts {
		for _, t := range s.hosts[name].tasks {
			if j := s.jobs[t.Job]; t.returned && (d.returned[j] == nil || t.moves > d.returned[j].moves) {
				d.returned[j] = t
			}
		}
	}
	for _, name := range hosts {
		d.host(s.hosts[name])
	}
	for _, j := range s.sortedJobs() {
		d.moveWithinBudget(j)
		d.settleLease(j)
	}
	return d.actions
}

func (d *decision) block(t *hostTask, reason Reason, detail string) {
	d.blockers = append(d.blockers, t.blocker(reason, detail))
}

func (d *decision) blockAll(tasks []*hostTask, reason Reason, detail string) {
	for _, t := range tasks {
		d.block(t, reason, detail)
	}
}

func (d *decision) host(h *host) {
	draining := h.Mode == modeDraining
	var staying []*hostTask
	ignored := false
	for _, t := range h.tasks {
		switch {
		case d.opts.ignores(t.Job, h.Mode):
			ignored = true
		case t.stopping:
			d.block(t, ReasonStopping, fmt.Sprintf("instance %d is %s", t.Instance, t.Status))
		default:
			staying = append(staying, t)
		}
	}
	switch {
	case len(h.tasks) == 0 && h.Mode == modeScheduled:
		d.markDrained = append(d.markDrained, h)
	case len(h.tasks) == 0 && draining:
		const detail = "empty, but the scheduler has yet to call it DRAINED"
		d.blockers = append(d.blockers, Blocker{Host: h.Host, Reason: ReasonStopping, Detail: detail})
	case len(h.tasks) == 0:
		return
	case d.overdue() && !draining && !ignored:
		d.forceHosts = append(d.forceHosts, h)
	case d.overdue():
		d.forceEach(staying, draining)
	case draining:
		d.blockAll(staying, ReasonSLA, "the scheduler is draining the host, and decides when it moves")
	default:
		d.sortTasks(h, staying, ignored)
	}
}

// forceEach forces tasks one by one, where drainHosts has been called or would evict an ignored job. A host that must
// stay SCHEDULED can get a task back, which is forced again only when there is an offer for it.
func (d *decision) forceEach(tasks []*hostTask, draining bool) {
	for _, t := range tasks {
		switch {
		case draining || !t.forcedBack:
			d.force = append(d.force, t)
		case t.moves >= maxMoves:
			d.block(t, ReasonReturned, t.cameBack())
		case d.claimOffer(t, 1):
			d.move = append(d.move, t)
		}
	}
}

// sortTasks decides which tasks of a SCHEDULED host wait, which may move, and which the scheduler evicts last.
func (d *decision) sortTasks(h *host, staying []*hostTask, ignored bool) {
	free := slices.DeleteFunc(staying, d.held)
	// The scheduler's SLA drain would stop pinned tasks at its start, so beside them the drain keeps what policies it can.
	hasPinned := slices.ContainsFunc(free, func(t *hostTask) bool { return d.pinned(t) && !d.leftToScheduler(t) })
	var sla, pinned, system []*hostTask
	for _, t := range free {
		switch j := d.jobs[t.Job]; {
		case j.isSpare(t):
			d.movable[j] = append(d.movable[j], t)
		case d.leftToScheduler(t) && (!hasPinned || t.hasCoordinator()):
			sla = append(sla, t)
		case d.pinned(t):
			pinned = append(pinned, t)
		case d.opts.isSystem(t.Job):
			system = append(system, t)
		default:
			d.movable[j] = append(d.movable[j], t)
		}
	}

	// The scheduler's drain would evict system jobs unchecked, so they go just before it rather than last of all.
	last := slices.Concat(sla, pinned)
	goesFirst := func(t *hostTask) bool { return !d.opts.isSystem(t.Job) && !slices.Contains(last, t) }
	if slices.ContainsFunc(h.tasks, goesFirst) {
		d.blockAll(system, ReasonSystem, "a system job, which goes after the host's other tasks")
		system = nil
	}
	for _, t := range system {
		d.movable[d.jobs[t.Job]] = append(d.movable[d.jobs[t.Job]], t)
	}

	why := "has its own SLA policy, and goes to the scheduler's SLA drain once the host has no other tasks"
	if ignored {
		why = "has its own SLA policy, but the scheduler's SLA drain would evict the ignored system jobs too"
	}
	switch {
	case !h.handedOver.IsZero():
		d.blockAll(last, ReasonRequest, "slaDrainHosts may yet arrive, so this run does not send it again")
	case len(last) < len(h.tasks):
		d.blockAll(pinned, ReasonPinned, "can run nowhere else, so it is stopped once the host has no other tasks")
		d.blockAll(sla, ReasonSLA, why)
	case !d.mayEvict(sla, pinned):
		d.blockAll(slices.DeleteFunc(sla, d.surges), ReasonSLA, why)
	case len(sla) > 0:
		d.handOver = append(d.handOver, h)
	default:
		d.markDrained = append(d.markDrained, h)
	}
}

// held reports whether a task must stay whatever the budget, and says why.
func (d *decision) held(t *hostTask) bool {
	j := d.jobs[t.Job]
	switch back := d.returned[j]; {
	case !t.config().IsService:
		d.block(t, ReasonFinishing, "not a service, so it is left to finish")
	case !j.ReadTwice || d.sent.Before(d.ready):
		d.block(t, ReasonLease, "waiting for the requests of other operations to arrive")
	case j.update != nil:
		const format = "held while it is being updated: update %s by %q is %s"
		d.block(t, ReasonUpdating, fmt.Sprintf(format, j.update.Key.ID, j.update.User, j.update.State.Status))
	case j.heldByOther():
		d.block(t, ReasonLease, j.holderText())
	case back != nil && back.moves >= maxMoves && !d.pinned(t):
		d.block(t, ReasonReturned, fmt.Sprintf("no longer moved: %s, after %d moves", back.cameBack(), back.moves))
	default:
		return false
	}
	return true
}

func (t *hostTask) hasCoordinator() bool {
	return t.config().SlaPolicy != nil && t.config().SlaPolicy.CoordinatorSlaPolicy != nil
}

// leftToScheduler reports whether a task has an SLA policy that the scheduler would keep.
func (s *state) leftToScheduler(t *hostTask) bool {
	return t.hasCoordinator() || t.config().SlaPolicy != nil && s.jobs[t.Job].schedulerKeepsSLA
}

// cameBack describes a task that has returned.
func (t *hostTask) cameBack() string {
	if t.forcedBack {
		const format = "instance %d came back after it was forced off, as system jobs keep the host SCHEDULED"
		return fmt.Sprintf(format, t.Instance)
	}
	return fmt.Sprintf("the replacement of instance %d landed on %s, which is SCHEDULED", t.Instance, t.Host)
}

func (s *state) budget(j *job) availability.Budget {
	return availability.Budget{MaxDown: s.opts.budget(j.key).maxDown(len(j.Instances)), AwaitYoung: true}
}

// moveWithinBudget moves as many of a job's movable tasks as its budget allows.
//
// Tasks that came back go first, so that a job with nowhere to go does not have every instance restarted. Then those go
// whose host the lease was taken for, and then the oldest: a run that follows a killed one thus picks the same tasks,
// and a late request of the old run takes down no other.
func (d *decision) moveWithinBudget(j *job) {
	tasks := d.movable[j]
	rank := func(t *hostTask) int {
		return slices.Index([]bool{t.returned, t.Host == j.turn.host, true}, true)
	}
	slices.SortFunc(tasks, func(a, b *hostTask) int {
		aCreated, _ := task.Span(a.raw)
		bCreated, _ := task.Span(b.raw)
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(aCreated, bCreated), byName(a, b))
	})
	allowed, wait := j.Admit(instancesOf(tasks), d.budget(j))
	for _, id := range allowed {
		t := tasks[slices.IndexFunc(tasks, func(t *hostTask) bool { return t.Instance == id })]
		if d.spareServes(t) && d.claimOffer(t, 1) && d.hasTurn(t) {
			d.move = append(d.move, t)
		}
	}
	for _, t := range tasks {
		if j.isSpare(t) {
			d.moveSpare(t)
		} else if wait != nil && !slices.Contains(allowed, t.Instance) {
			d.block(t, ReasonBudget, wait.String())
		}
	}
}

func instancesOf(tasks []*hostTask) []int32 {
	ids := make([]int32, len(tasks))
	for i, t := range tasks {
		ids[i] = t.Instance
	}
	return ids
}

// mayEvict reports whether the scheduler may now be told to drain a host that has only these tasks. The pinned ones can
// only stop together, since one that was moved alone would come back while the host is SCHEDULED.
func (d *decision) mayEvict(sla, pinned []*hostTask) bool {
	ofJob := map[*job][]*hostTask{}
	for _, t := range pinned {
		ofJob[d.jobs[t.Job]] = append(ofJob[d.jobs[t.Job]], t)
	}
	may := true
	for _, t := range pinned {
		j := d.jobs[t.Job]
		budget := d.budget(j)
		_, wait := j.Admit(append(instancesOf(ofJob[j]), d.stopped[j]...), budget)
		if wait != nil && len(ofJob[j]) > budget.MaxDown {
			d.block(t, ReasonPinned, tooManyPinned(len(ofJob[j]), budget))
		} else if wait != nil {
			d.block(t, ReasonBudget, wait.String())
		}
		may = may && wait == nil
	}
	if !may {
		return false
	}
	for _, t := range sla { // the scheduler moves these at its own pace, so one spare does for all of a job's
		j := d.jobs[t.Job]
		may = (d.usesSpare[j] && j.turn.host == t.Host || d.spareServes(t)) && may
	}
	for _, t := range pinned {
		may = d.hasTurn(t) && may
		d.stopped[d.jobs[t.Job]] = append(d.stopped[d.jobs[t.Job]], t.Instance)
	}
	return may
}

func tooManyPinned(tasks int, budget availability.Budget) string {
	const format = "%d tasks can run nowhere else and would stop together, but only %d may be down at once"
	return fmt.Sprintf(format, tasks, budget.MaxDown)
}
