package drain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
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

type jobView struct {
	tasks     []*taskView // the active ones on all hosts, in order of instance
	missing   []int32     // instances that had a task a moment ago, and may be between two
	updating  bool
	readTwice bool // it has been read twice, since one read can miss an instance that is between two tasks
}

// actions are what to do next, and why the other tasks wait.
type actions struct {
	move          []*taskView // within the budget
	force         []*taskView
	markDrained   []string // hosts that are empty
	startSLADrain []string // hosts that have only tasks with their own SLA policy
	forceHosts    []string
	blockers      []Blocker
}

// step decides a round. It is a pure function.
func step(v view, opts Options) actions {
	s := stepper{view: v, opts: opts, ready: map[aurora.JobKey][]*taskView{}}
	for _, h := range v.hosts {
		s.host(h)
	}
	for _, job := range slices.SortedFunc(maps.Keys(s.ready), compareJobs) {
		s.moveWithinBudget(job)
	}
	return s.actions
}

type stepper struct {
	view
	actions
	opts  Options
	ready map[aurora.JobKey][]*taskView // the tasks that only their job's budget can hold back
}

func (s *stepper) block(t *taskView, reason Reason, detail string) {
	s.blockers = append(s.blockers, Blocker{Host: t.Host, Job: t.Job, Reason: reason, Detail: detail})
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
		if t.forcedBack && !draining {
			s.block(t, ReasonReturned, fmt.Sprintf("instance %d came back after it was forced off, as system jobs keep the host SCHEDULED", t.Instance))
		} else {
			s.force = append(s.force, t)
		}
	}
}

// classify decides which tasks of a SCHEDULED host wait, which go to the scheduler's SLA drain, and which are ready.
func (s *stepper) classify(h hostView, staying []*taskView, ignored bool) {
	var sla, system []*taskView
	for _, t := range staying {
		switch {
		case s.held(t):
		case t.ownSLA:
			sla = append(sla, t)
		case s.opts.isSystem(t.Job):
			system = append(system, t)
		default:
			s.ready[t.Job] = append(s.ready[t.Job], t)
		}
	}

	// The SLA drain would evict system jobs unchecked, so they go just before it rather than last of all.
	busy := slices.ContainsFunc(h.tasks, func(t *taskView) bool { return !s.opts.isSystem(t.Job) && !slices.Contains(sla, t) })
	for _, t := range system {
		if busy {
			s.block(t, ReasonSystem, "a system job, which goes after the host's other tasks")
		} else {
			s.ready[t.Job] = append(s.ready[t.Job], t)
		}
	}

	if len(sla) > 0 && len(sla) == len(h.tasks) && !h.slaDrainSent {
		s.startSLADrain = append(s.startSLADrain, h.name)
		return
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
	job := s.jobs[t.Job]
	if job == nil || !job.readTwice {
		return true // until the next round
	}
	back := slices.IndexFunc(job.tasks, func(t *taskView) bool { return t.returned })
	switch {
	case job.updating:
		s.block(t, ReasonUpdating, "held while it is being updated")
	case !t.service:
		s.block(t, ReasonFinishing, "not a service, so it is left to finish")
	case back >= 0:
		s.block(t, ReasonReturned, fmt.Sprintf("no longer moved: the replacement of instance %d landed on %s, which is SCHEDULED, so no other host may suit it",
			job.tasks[back].Instance, job.tasks[back].Host))
	default:
		return false
	}
	return true
}

// moveWithinBudget moves as many of a job's ready tasks as its budget allows.
//
// The oldest go first. A run that follows a killed one thus picks the same tasks, and a request of the old run that
// arrives late takes down no other.
func (s *stepper) moveWithinBudget(key aurora.JobKey) {
	budget, job := s.opts.budget(key), s.jobs[key]
	healthy, desired := job.count()
	spare := healthy - (desired - budget.MaxParallel)

	// Retry unconfirmed moves first, without counting them twice, and only while the budget still allows them.
	var evicting, others []*taskView
	for _, t := range slices.SortedFunc(slices.Values(s.ready[key]), byAge) {
		if !t.evicting {
			others = append(others, t)
			continue
		}
		evicting = append(evicting, t)
		if t.healthy {
			spare++
		}
	}

	detail := ""
	for _, t := range slices.Concat(evicting, others) {
		switch {
		case !t.running():
			s.move = append(s.move, t)
		case spare > 0:
			s.move = append(s.move, t)
			spare--
		default:
			if detail == "" {
				detail = fmt.Sprintf("%d of %d instances count as healthy, and %d may be down at once: %s",
					healthy, desired, budget.MaxParallel, cmp.Or(job.unhealthyReason(budget), "the rest wait their turn"))
			}
			s.block(t, ReasonBudget, detail)
		}
	}
}

// count returns how many of the job's instances are healthy, and how many it should have.
func (j *jobView) count() (healthy, desired int) {
	isHealthy := map[int32]bool{}
	for _, t := range j.tasks {
		if t.Status != aurora.ScheduleStatus_KILLING {
			_, twice := isHealthy[t.Instance] // a read has caught one task giving way to the next
			isHealthy[t.Instance] = t.healthy && !t.evicting && !twice
		}
	}
	for _, ok := range isHealthy {
		if ok {
			healthy++
		}
	}
	return healthy, len(isHealthy) + len(j.missing)
}

// unhealthyReason names an instance that is not healthy, if there is one, and prefers one that is not RUNNING.
func (j *jobView) unhealthyReason(budget Budget) string {
	if len(j.missing) > 0 {
		return fmt.Sprintf("instance %d has no task", j.missing[0])
	}
	text := ""
	for _, t := range j.tasks {
		switch {
		case t.Status == aurora.ScheduleStatus_KILLING, t.healthy && !t.evicting:
		case !t.running():
			return t.unhealthyReason(budget)
		case text == "":
			text = t.unhealthyReason(budget)
		}
	}
	return text
}

// unhealthyReason says why a task does not count as healthy.
func (t *taskView) unhealthyReason(budget Budget) string {
	switch {
	case !t.running():
		return fmt.Sprintf("instance %d is %s", t.Instance, t.Status)
	case t.evicting:
		return fmt.Sprintf("instance %d is about to move", t.Instance)
	}
	return fmt.Sprintf("instance %d is not yet known to have been RUNNING for %v", t.Instance, budget.MinHealthy)
}
