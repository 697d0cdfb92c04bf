package drain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/placement"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// maxMoves is how often a run moves an instance that keeps coming back.
const maxMoves = 6

const awaitingRequests = "waiting for the requests of other operations to arrive"

// actions are what to do next, and why the other tasks wait.
type actions struct {
	move     []*hostTask
	drainNow []*host // empty, but for tasks that may all stop now
	handOver []*host // with only tasks that have their own SLA policy, and pinned ones that may stop

	decided     map[aurora.JobKey]*jobDecision
	prepared    []*hostTask // those for which a lease is to be taken, or a spare added
	needsOffers bool        // a task was taken to have an offer, since they have not been read
	blockers    []Blocker
}

// jobDecision is a round's decision about one job.
type jobDecision struct {
	*job
	returned *hostTask   // the task that has come back most often
	movable  []*hostTask // the tasks that nothing on their own host holds back
	stopped  []int32     // the pinned instances that this round stops
	pinned   *bool       // nil until it is needed
	match    placement.Match
	noMatch  string // why no offer suits it, if it could move

	usesLease bool // this drain's lease, if it has one, is still of use
	usesSpare bool // its spare stands in for a task that this round stops
	step      turnStep
	stepFor   *hostTask // the task that a lease is taken for, or that a spare copies
}

func (a actions) job(t *hostTask) *jobDecision { return a.decided[t.Job] }

// decision is the work of one call of decide.
type decision struct {
	*state
	actions
	claimed map[string]bool // the offers, by id, that are set aside; nil until one is needed
	claims  int             // how many of them are for this round's moves
}

// decide works out a round. It changes nothing, and makes no request.
func decide(s *state) actions {
	d := decision{state: s, actions: actions{decided: map[aurora.JobKey]*jobDecision{}}}
	for key, j := range s.jobs {
		d.decided[key] = &jobDecision{job: j}
	}
	hosts := s.drainingHosts()
	for _, t := range tasksOf(hosts) {
		if j := d.job(t); t.returned && (j.returned == nil || t.moves > j.returned.moves) {
			j.returned = t
		}
	}
	for _, h := range hosts {
		d.host(h)
	}
	for _, j := range sorted(d.decided) {
		d.moveWithinBudget(j)
		d.settleLease(j)
	}
	return d.actions
}

func (d *decision) block(t *hostTask, reason Reason, format string, args ...any) {
	d.blockers = append(d.blockers, t.blocker(reason, format, args...))
}

func (d *decision) blockAll(tasks []*hostTask, reason Reason, detail string) {
	for _, t := range tasks {
		d.block(t, reason, "%s", detail)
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
			d.block(t, ReasonStopping, "instance %d is %s", t.Instance, t.Status)
		default:
			staying = append(staying, t)
		}
	}
	switch {
	case len(h.tasks) == 0 && h.Mode == modeDrained:
		return
	case len(h.tasks) == 0 && draining:
		const detail = "empty, but the scheduler has yet to call it DRAINED"
		d.blockers = append(d.blockers, Blocker{Host: h.Host, Reason: ReasonStopping, Detail: detail})
	case len(h.tasks) == 0 && d.sent.Before(d.ready) && !d.overdue(): // another's mark would reopen it
		d.blockers = append(d.blockers, Blocker{Host: h.Host, Reason: ReasonLease, Detail: awaitingRequests})
	case len(h.tasks) == 0, d.overdue() && !draining && !ignored:
		d.drainNow = append(d.drainNow, h)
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
		switch again := t.forcedBack && !draining; {
		case again && t.moves >= maxMoves:
			d.block(t, ReasonReturned, "%s", t.cameBack())
		case !again || d.claimOffer(t, 1):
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
		switch j := d.job(t); {
		case j.isSpare(t):
			j.movable = append(j.movable, t)
		case d.leftToScheduler(t) && (!hasPinned || t.hasCoordinator()):
			sla = append(sla, t)
		case d.pinned(t):
			pinned = append(pinned, t)
		case d.opts.isSystem(t.Job):
			system = append(system, t)
		default:
			j.movable = append(j.movable, t)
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
		d.job(t).movable = append(d.job(t).movable, t)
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
		d.drainNow = append(d.drainNow, h)
	}
}

// held reports whether a task must stay whatever the budget, and says why.
func (d *decision) held(t *hostTask) bool {
	switch j := d.job(t); {
	case !t.config().IsService:
		d.block(t, ReasonFinishing, "not a service, so it is left to finish")
	case !j.ReadTwice || d.sent.Before(d.ready):
		d.block(t, ReasonLease, awaitingRequests)
	case j.update != nil:
		d.block(t, ReasonUpdating, "held while it is being updated: update %s by %q is %s",
			j.update.Key.ID, j.update.User, j.update.State.Status)
	case j.heldByOther():
		d.block(t, ReasonLease, "%s", j.holderText())
	case j.returned != nil && j.returned.moves >= maxMoves && !d.pinned(t):
		d.block(t, ReasonReturned, "no longer moved: %s, after %d moves", j.returned.cameBack(), j.returned.moves)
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
func (d *decision) moveWithinBudget(j *jobDecision) {
	tasks := j.movable
	rank := func(t *hostTask) int { return slices.Index([]bool{t.returned, t.Host == j.turn.host, true}, true) }
	slices.SortFunc(tasks, func(a, b *hostTask) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(task.Created(a.raw), task.Created(b.raw)), byName(a, b))
	})
	ids := instancesOf(tasks, j.key)
	allowed, wait := j.Admit(ids, d.budget(j.job))
	for _, id := range allowed {
		if t := tasks[slices.Index(ids, id)]; d.spareServes(t) && d.claimOffer(t, 1) && d.hasTurn(t) {
			d.move = append(d.move, t)
		}
	}
	for _, t := range tasks {
		if j.isSpare(t) {
			d.moveSpare(t)
		} else if wait != nil && !slices.Contains(allowed, t.Instance) {
			d.block(t, ReasonBudget, "%s", wait)
		}
	}
}

// instancesOf returns the instances of those tasks that are a job's.
func instancesOf(tasks []*hostTask, job aurora.JobKey) (ids []int32) {
	for _, t := range tasks {
		if t.Job == job {
			ids = append(ids, t.Instance)
		}
	}
	return ids
}

const tooManyPinned = "%d tasks can run nowhere else and would stop together, but only %d may be down at once"

// mayEvict reports whether the scheduler may now be told to drain a host that has only these tasks. The pinned ones can
// only stop together, since one that was moved alone would come back while the host is SCHEDULED.
func (d *decision) mayEvict(sla, pinned []*hostTask) bool {
	may := true
	for _, t := range pinned {
		j := d.job(t)
		ids, budget := instancesOf(pinned, t.Job), d.budget(j.job)
		_, wait := j.Admit(slices.Concat(ids, j.stopped), budget)
		if wait != nil && len(ids) > budget.MaxDown {
			d.block(t, ReasonPinned, tooManyPinned, len(ids), budget.MaxDown)
		} else if wait != nil {
			d.block(t, ReasonBudget, "%s", wait)
		}
		may = may && wait == nil
	}
	if !may {
		return false
	}
	for _, t := range sla { // the scheduler moves these at its own pace, so one spare does for all of a job's
		j := d.job(t)
		may = (j.usesSpare && j.turn.host == t.Host || d.spareServes(t)) && may
	}
	for _, t := range pinned {
		may = d.hasTurn(t) && may
		d.job(t).stopped = append(d.job(t).stopped, t.Instance)
	}
	return may
}
