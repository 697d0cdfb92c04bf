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
	name       string
	mode       aurora.MaintenanceMode
	tasks      []*task
	handedOver bool // slaDrainHosts has or may have arrived
}

type jobView struct {
	tasks    []*task // the active ones on all hosts, in order of instance
	missing  []int32 // instances that had a task a moment ago, and may be between two
	updating bool
	settled  bool // it has been read twice, so one read's gap cannot hide an instance
}

// actions are what to do next, and why no more.
type actions struct {
	move       []*task // within the budget
	force      []*task
	seal       []string // hosts that are empty
	handOver   []string // hosts that have only tasks with their own SLA policy
	forceHosts []string
	blockers   []Blocker
}

// step decides a round. It is a pure function.
func step(v view, opts Options) actions {
	s := stepper{view: v, opts: opts, ready: map[aurora.JobKey][]*task{}}
	for _, h := range v.hosts {
		s.host(h)
	}
	for _, job := range slices.SortedFunc(maps.Keys(s.ready), compareJobs) {
		s.spend(job)
	}
	return s.actions
}

type stepper struct {
	view
	actions
	opts  Options
	ready map[aurora.JobKey][]*task // the tasks that only their job's budget can hold back
}

func (s *stepper) block(t *task, reason Reason, detail string) {
	s.blockers = append(s.blockers, Blocker{Host: t.Host, Job: t.Job, Reason: reason, Detail: detail})
}

func (s *stepper) host(h hostView) {
	closed := h.mode == aurora.MaintenanceMode_DRAINING
	var staying []*task
	ignored := false
	for _, t := range h.tasks {
		switch {
		case s.opts.spares(t.Job, h.mode):
			ignored = true
		case t.leaving():
			s.block(t, ReasonStopping, fmt.Sprintf("instance %d is %s", t.Instance, t.Status))
		default:
			staying = append(staying, t)
		}
	}
	switch {
	case len(h.tasks) == 0 && h.mode == aurora.MaintenanceMode_SCHEDULED:
		s.seal = append(s.seal, h.name)
	case len(h.tasks) == 0 && closed:
		s.blockers = append(s.blockers, Blocker{Host: h.name, Reason: ReasonStopping, Detail: "empty, but the scheduler has yet to call it DRAINED"})
	case len(h.tasks) == 0:
	case s.overdue && !closed && !ignored:
		s.forceHosts = append(s.forceHosts, h.name)
	case s.overdue:
		s.forceEach(staying, closed)
	case closed:
		for _, t := range staying {
			s.block(t, ReasonSLA, "the scheduler is draining the host, and decides when it moves")
		}
	default:
		s.sort(h, staying, ignored)
	}
}

// forceEach forces tasks one by one, where drainHosts has been called or would evict an ignored job.
func (s *stepper) forceEach(tasks []*task, closed bool) {
	for _, t := range tasks {
		if t.forcedBack && !closed {
			s.block(t, ReasonReturned, fmt.Sprintf("instance %d came back after it was forced off, as system jobs keep the host open", t.Instance))
		} else {
			s.force = append(s.force, t)
		}
	}
}

// sort divides the tasks of an open host between those that wait, the scheduler's SLA drain, and the budget.
func (s *stepper) sort(h hostView, staying []*task, ignored bool) {
	var sla, system []*task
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
	busy := slices.ContainsFunc(h.tasks, func(t *task) bool { return !s.opts.isSystem(t.Job) && !slices.Contains(sla, t) })
	for _, t := range system {
		if busy {
			s.block(t, ReasonSystem, "a system job, which goes after the host's other tasks")
		} else {
			s.ready[t.Job] = append(s.ready[t.Job], t)
		}
	}

	if len(sla) > 0 && len(sla) == len(h.tasks) && !h.handedOver {
		s.handOver = append(s.handOver, h.name)
		return
	}
	for _, t := range sla {
		switch {
		case h.handedOver:
			s.block(t, ReasonRequest, "slaDrainHosts may yet arrive, so this run does not send it again")
		case ignored:
			s.block(t, ReasonSLA, "has its own SLA policy, but the scheduler's SLA drain would evict the ignored system jobs too")
		default:
			s.block(t, ReasonSLA, "has its own SLA policy, and goes to the scheduler's SLA drain once the host has no other tasks")
		}
	}
}

// held reports whether a task must stay whatever the budget, and says why.
func (s *stepper) held(t *task) bool {
	job := s.jobs[t.Job]
	if job == nil || !job.settled {
		return true // until the next round
	}
	back := slices.IndexFunc(job.tasks, func(t *task) bool { return t.returned })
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

// spend moves as many of a job's ready tasks as its budget allows.
//
// The oldest go first. A run that follows a killed one thus picks the same tasks, and a request of the old run that
// arrives late takes down no other.
func (s *stepper) spend(key aurora.JobKey) {
	budget, job := s.opts.budget(key), s.jobs[key]
	healthy, desired := job.count()
	spare := healthy - (desired - budget.MaxParallel)

	// A doomed task that still runs has had its share of the budget. It gets that back, and is first to spend it again:
	// so a request that was lost is repeated, but only while the job can still afford it.
	var doomed, others []*task
	for _, t := range slices.SortedFunc(slices.Values(s.ready[key]), byAge) {
		if !t.doomed {
			others = append(others, t)
			continue
		}
		doomed = append(doomed, t)
		if t.healthy {
			spare++
		}
	}

	detail := ""
	for _, t := range slices.Concat(doomed, others) {
		switch {
		case !t.serving():
			s.move = append(s.move, t)
		case spare > 0:
			s.move = append(s.move, t)
			spare--
		default:
			if detail == "" {
				detail = fmt.Sprintf("%d of %d instances count as healthy, and %d may be down at once: %s",
					healthy, desired, budget.MaxParallel, cmp.Or(job.ailment(budget), "the rest wait their turn"))
			}
			s.block(t, ReasonBudget, detail)
		}
	}
}

// count returns how many of the job's instances are healthy, and how many it should have.
func (j *jobView) count() (healthy, desired int) {
	well := map[int32]bool{}
	for _, t := range j.tasks {
		if t.Status != aurora.ScheduleStatus_KILLING {
			_, twice := well[t.Instance] // a read has caught one task giving way to the next
			well[t.Instance] = t.healthy && !t.doomed && !twice
		}
	}
	for _, ok := range well {
		if ok {
			healthy++
		}
	}
	return healthy, len(well) + len(j.missing)
}

// ailment names an instance that is not healthy, if there is one, and prefers one that is not serving.
func (j *jobView) ailment(budget Budget) string {
	if len(j.missing) > 0 {
		return fmt.Sprintf("instance %d has no task", j.missing[0])
	}
	text := ""
	for _, t := range j.tasks {
		switch {
		case t.Status == aurora.ScheduleStatus_KILLING, t.healthy && !t.doomed:
		case !t.serving():
			return t.ailment(budget)
		case text == "":
			text = t.ailment(budget)
		}
	}
	return text
}

// ailment says why a task does not count as healthy.
func (t *task) ailment(budget Budget) string {
	switch {
	case !t.serving():
		return fmt.Sprintf("instance %d is %s", t.Instance, t.Status)
	case t.doomed:
		return fmt.Sprintf("instance %d is about to move", t.Instance)
	}
	return fmt.Sprintf("instance %d is not yet known to have been RUNNING for %v", t.Instance, budget.MinHealthy)
}
