package drain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// view is the cluster as one round sees it.
type view struct {
	hosts   []hostView // those still in maintenance
	jobs    map[aurora.JobKey]*jobView
	overdue bool
}

type hostView struct {
	name         string
	mode         aurora.MaintenanceMode
	tasks        []*taskView
	slaDrainSent bool // slaDrainHosts has or may have arrived
}

// actions are what to do next, and why the other tasks wait.
type actions struct {
	move          []*taskView // within the budget
	force         []*taskView
	markDrained   []string // hosts that are empty, but for pinned tasks that may stop
	startSLADrain []string // hosts that have only tasks with their own SLA policy, and such pinned ones
	forceHosts    []string
	blockers      []Blocker
	spareActions
}

// step decides a round. It is a pure function.
func step(v view, opts Options) actions {
	s := stepper{
		view: v, opts: opts, ready: map[aurora.JobKey][]*taskView{}, stopped: map[aurora.JobKey]int{},
		changing: map[aurora.JobKey]bool{}, taken: map[*spare]bool{},
	}
	for _, job := range slices.SortedFunc(maps.Keys(v.jobs), task.CompareJobs) {
		s.removeSpares(job)
	}
	for _, h := range v.hosts {
		s.host(h)
	}
	for _, job := range slices.SortedFunc(maps.Keys(s.ready), task.CompareJobs) {
		s.moveWithinBudget(job)
	}
	return s.actions
}

type stepper struct {
	view
	actions
	opts    Options
	ready   map[aurora.JobKey][]*taskView // the tasks that only their job's budget can hold back
	stopped map[aurora.JobKey]int         // how much of each pinned job's budget this round has used

	changing map[aurora.JobKey]bool // the jobs with a spare that is being added or removed
	taken    map[*spare]bool        // the spares that stand in for a task that this round moves
}

func (s *stepper) block(t *taskView, reason Reason, detail string) {
	s.blockers = append(s.blockers, t.blocker(reason, detail))
}

func (s *stepper) host(h hostView) {
	draining := h.mode == aurora.MaintenanceMode_DRAINING
	var staying []*taskView
	ignored := false
	for _, t := range h.tasks {
		switch {
		case s.opts.ignores(t.Job, h.mode):
			ignored = true
		case t.stopping():
			s.block(t, ReasonStopping, fmt.Sprintf("instance %d is %s", t.Instance, t.Status))
		default:
			staying = append(staying, t)
		}
	}
	switch {
	case len(h.tasks) == 0 && h.mode == aurora.MaintenanceMode_SCHEDULED:
		s.markDrained = append(s.markDrained, h.name)
	case len(h.tasks) == 0 && draining:
		s.blockers = append(s.blockers, Blocker{Host: h.name, Reason: ReasonStopping, Detail: "empty, but the scheduler has yet to call it DRAINED"})
	case len(h.tasks) == 0:
	case s.overdue && !draining && !ignored:
		s.forceHosts = append(s.forceHosts, h.name)
	case s.overdue:
		s.forceEach(staying, draining)
	case draining:
		for _, t := range staying {
			s.block(t, ReasonSLA, "the scheduler is draining the host, and decides when it moves")
		}
	default:
		s.classify(h, staying, ignored)
	}
}

// forceEach forces tasks one by one, where drainHosts has been called or would evict an ignored job.
func (s *stepper) forceEach(tasks []*taskView, draining bool) {
	for _, t := range tasks {
		switch {
		case draining || !t.forcedBack:
			s.force = append(s.force, t)
		case t.moves < maxMoves: // whatever the budget, but only when there is an offer
			s.move = append(s.move, t)
		default:
			s.block(t, ReasonReturned, t.cameBack())
		}
	}
}

// classify decides which tasks of a SCHEDULED host wait, which are ready to move, and which the scheduler evicts last.
func (s *stepper) classify(h hostView, staying []*taskView, ignored bool) {
	var sla, pinned, system []*taskView
	for _, t := range staying {
		switch {
		case s.held(t):
		case s.jobs[t.Job].isSpare(t.Instance):
			s.ready[t.Job] = append(s.ready[t.Job], t)
		case t.ownSLA:
			sla = append(sla, t)
		case s.jobs[t.Job].pinned:
			pinned = append(pinned, t)
		case s.opts.isSystem(t.Job):
			system = append(system, t)
		default:
			s.ready[t.Job] = append(s.ready[t.Job], t)
		}
	}

	// The scheduler's drain would evict system jobs unchecked, so they go just before it rather than last of all.
	last := slices.Concat(sla, pinned)
	busy := slices.ContainsFunc(h.tasks, func(t *taskView) bool { return !s.opts.isSystem(t.Job) && !slices.Contains(last, t) })
	for _, t := range system {
		if busy {
			s.block(t, ReasonSystem, "a system job, which goes after the host's other tasks")
		} else {
			s.ready[t.Job] = append(s.ready[t.Job], t)
		}
	}

	switch {
	case len(last) < len(h.tasks) || h.slaDrainSent:
		for _, t := range pinned {
			s.block(t, ReasonPinned, "can run nowhere else, so it is stopped once the host has no other tasks")
		}
	case !s.coveredOnce(sla):
		return
	case !s.stopWithinBudget(pinned):
	case len(sla) > 0:
		s.startSLADrain = append(s.startSLADrain, h.name)
		return
	default:
		s.markDrained = append(s.markDrained, h.name)
	}
	for _, t := range sla {
		switch {
		case h.slaDrainSent:
			s.block(t, ReasonRequest, "slaDrainHosts may yet arrive, so this run does not send it again")
		case ignored:
			s.block(t, ReasonSLA, "has its own SLA policy, but the scheduler's SLA drain would evict the ignored system jobs too")
		default:
			s.block(t, ReasonSLA, "has its own SLA policy, and goes to the scheduler's SLA drain once the host has no other tasks")
		}
	}
}

// held reports whether a task must stay whatever the budget, and says why.
func (s *stepper) held(t *taskView) bool {
	switch job := s.jobs[t.Job]; {
	case !t.service:
		s.block(t, ReasonFinishing, "not a service, so it is left to finish")
	case job == nil || !job.readTwice: // until the next round
	case job.updating:
		s.block(t, ReasonUpdating, "held while it is being updated")
	default:
		back := job.returned()
		if back == nil || back.moves < maxMoves || job.pinned {
			return false
		}
		s.block(t, ReasonReturned, fmt.Sprintf("%s, after %d moves", back.cameBack(), back.moves))
	}
	return true
}

// allowance is the state of a job's budget.
type allowance struct {
	Budget
	job              *jobView
	healthy, desired int
}

func (v view) allowance(key aurora.JobKey, opts Options) allowance {
	job := v.jobs[key]
	healthy, desired := job.count()
	return allowance{opts.budget(key).resolve(desired, job.skippedSLA), job, healthy, desired}
}

// left returns how many more instances may be down.
func (a allowance) left() int { return a.healthy - (a.desired - a.MaxParallel) }

func (a allowance) String() string {
	return fmt.Sprintf("%d of %d instances count as healthy, and %d may be down at once: %s",
		a.healthy, a.desired, a.MaxParallel, cmp.Or(a.job.unhealthyReason(a.MinHealthy), "the rest wait their turn"))
}

// moveWithinBudget moves as many of a job's ready tasks as its budget allows.
//
// Tasks that came back go first, so that a job with nowhere to go does not have every instance restarted. Then those go
// whose hosts have a spare, and then the oldest: a run that follows a killed one thus picks the same tasks, and a late
// request of the old run takes down no other.
func (s *stepper) moveWithinBudget(key aurora.JobKey) {
	budget := s.allowance(key, s.opts)
	left := budget.left()

	// Retry unconfirmed moves first, without counting them twice, and only while the budget still allows them.
	var evicting, returned, withSpare, others []*taskView
	for _, t := range slices.SortedFunc(slices.Values(s.ready[key]), byAge) {
		switch {
		case budget.job.isSpare(t.Instance):
			s.moveSpare(t, budget)
			continue
		case t.evicting:
			evicting = append(evicting, t)
		case t.returned:
			returned = append(returned, t)
		case budget.job.spareFor(t.Host) != nil:
			withSpare = append(withSpare, t)
		default:
			others = append(others, t)
		}
		if t.evicting && t.healthy {
			left++
		}
	}

	detail, reserved := "", map[string]bool{}
	for _, t := range slices.Concat(evicting, returned, withSpare, others) {
		switch {
		case !t.running():
			s.move = append(s.move, t)
		case left > 0 && s.covered(t):
			s.move, reserved[t.Host] = append(s.move, t), true
			left--
		case left > 0: // a host that waits for its spare keeps its share, so that a job has no more spares than its budget
			if sp := budget.job.spareFor(t.Host); !reserved[t.Host] && (sp == nil || !sp.inUse) {
				reserved[t.Host] = true
				left--
			}
		default:
			if detail == "" {
				detail = budget.String()
			}
			s.block(t, ReasonBudget, detail)
		}
	}
}

// stopWithinBudget reports whether a host's pinned tasks may all stop now, and if so counts them as down. They can only
// stop together: one that was moved alone would come back while the host is SCHEDULED.
func (s *stepper) stopWithinBudget(pinned []*taskView) bool {
	running, cost := map[aurora.JobKey]int{}, map[aurora.JobKey]int{}
	for _, t := range pinned {
		if t.running() {
			running[t.Job]++
			if !t.evicting || !t.healthy { // else an unconfirmed request has counted it
				cost[t.Job]++
			}
		}
	}
	allowed := true
	for _, t := range pinned {
		switch budget := s.allowance(t.Job, s.opts); {
		case running[t.Job] > budget.MaxParallel:
			s.block(t, ReasonPinned, tooManyPinned(running[t.Job], budget.Budget))
			allowed = false
		case t.running() && cost[t.Job] > budget.left()-s.stopped[t.Job]:
			s.block(t, ReasonBudget, budget.String())
			allowed = false
		}
	}
	if allowed {
		for key, n := range cost {
			s.stopped[key] += n
		}
	}
	return allowed
}

func tooManyPinned(tasks int, budget Budget) string {
	return fmt.Sprintf("%d tasks can run nowhere else and would stop together, but only %d may be down at once", tasks, budget.MaxParallel)
}
