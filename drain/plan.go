package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Preview is what [Run] would do if it began now. Each task on the hosts is in one of Moves, Waiting and Ignored.
type Preview struct {
	// Modes has the present mode of each host.
	Modes map[string]aurora.MaintenanceMode `json:"modes"`
	// Forced says that the deadline has passed, so that Moves ignores the budgets.
	Forced bool `json:"forced"`

	Moves   []Task `json:"moves,omitempty"`   // moved first as offers allow, or handed to the scheduler's SLA drain
	Waiting []Task `json:"waiting,omitempty"` // held back for now, by Blockers
	Ignored []Task `json:"ignored,omitempty"` // system jobs' tasks that are left running

	// Surge has the jobs that would get a spare before their tasks move.
	Surge []aurora.JobKey `json:"surge,omitempty"`

	Blockers []Blocker `json:"blockers,omitempty"`
	Warnings []Warning `json:"warnings,omitempty"`
}

// Plan shows what [Run] would move first and what would wait. It only reads. Unlike Run, which can wait to be sure, it
// trusts this machine's clock to say how long a task has been RUNNING.
func Plan(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (*Preview, error) {
	previews, err := PlanGroups(ctx, c, [][]string{hosts}, opts)
	if err != nil {
		return nil, err
	}
	return previews[0], nil
}

// PlanGroups returns the [Plan] of each group of hosts, as if it alone were drained. It reads each host and job once.
func PlanGroups(ctx context.Context, c *kiruna.Client, groups [][]string, opts Options) ([]*Preview, error) {
	all, err := newDrainer(ctx, c, slices.Concat(groups...), opts)
	if err != nil {
		return nil, err
	}
	if err := all.readForPlan(ctx); err != nil {
		return nil, err
	}
	all.cluster.ReadHosts(ctx, c)
	marked := slices.DeleteFunc(slices.Clone(all.cluster.Hosts.List), func(h kiruna.Host) bool { return h.Mode == modeNone })
	previews := make([]*Preview, len(groups))
	for i, hosts := range groups {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		previews[i] = all.preview(hosts)
		previews[i].warnOfHosts(marked, all.cluster.Hosts.Err)
	}
	return previews, nil
}

// readForPlan reads the hosts' tasks and their jobs, and takes the one read for the truth.
func (d *drainer) readForPlan(ctx context.Context) error {
	tasks, err := jobstate.TasksOn(ctx, d.client, d.names, aurora.ACTIVE_STATES...)
	for _, t := range tasks {
		d.watch(task.JobOf(t))
	}
	if err != nil || len(tasks) == 0 {
		return err
	}
	var r *reading
	began := time.Now()
	again := func(err error) bool { return jobstate.IsOutage(err) && time.Since(began) < retryTimeout }
	err = poll.Retry(ctx, time.Second, again, func() (err error) {
		r, err = d.readActive(ctx, nil)
		return err
	})
	if err != nil {
		return err
	}
	r.Time = time.Now()
	r.reached = task.Latest(r.reached, r.Time)
	d.observeJobs(r)
	d.observeJobs(r) // so that the ages count from before r.Time, and the jobs as read twice
	d.tasksOnHosts(r)
	d.readPendingReasons(ctx, optionalTimeout)
	return nil
}

// preview decides the first round of a Run on some of the hosts, once that has marked them.
func (s *state) preview(hosts []string) *Preview {
	p := &Preview{Modes: map[string]aurora.MaintenanceMode{}}
	for _, name := range hosts {
		p.Modes[name] = s.hosts[name].Mode
	}
	group := newState(p.Modes, s.opts)
	group.cluster = s.cluster
	group.sent = time.Now()
	group.readOnly = true
	for name, h := range group.hosts {
		if !rejectsTasks(h.Mode) {
			h.Mode = modeScheduled
		}
		h.tasks = s.hosts[name].tasks
		for _, t := range h.tasks {
			group.jobs[t.Job] = s.jobs[t.Job]
		}
	}
	next := decide(&group)
	p.Forced = group.overdue()
	p.Blockers = group.explain(next.blockers)
	p.warnOfJobs(&group, p.sortTasks(&group, next))
	return p
}

// sortTasks puts each task in one of the lists, and returns those of services that would leave the hosts, by job.
func (p *Preview) sortTasks(s *state, next actions) map[aurora.JobKey][]*hostTask {
	moved := slices.Concat(next.move, tasksOf(next.drainNow), tasksOf(next.handOver))
	leaving := map[aurora.JobKey][]*hostTask{}
	for _, name := range s.names {
		h := s.hosts[name]
		for _, t := range h.tasks {
			switch {
			case s.opts.ignores(t.Job, h.Mode):
				p.Ignored = append(p.Ignored, t.Task)
				continue
			case slices.Contains(moved, t) && !t.stopping:
				p.Moves = append(p.Moves, t.Task)
			default:
				p.Waiting = append(p.Waiting, t.Task)
			}
			if t.config().IsService && task.IsLive(t.raw) && !s.jobs[t.Job].isSpare(t) {
				leaving[t.Job] = append(leaving[t.Job], t)
			}
		}
	}
	return leaving
}

func (p *Preview) warnOfJobs(s *state, leaving map[aurora.JobKey][]*hostTask) {
	for _, tasks := range sorted(leaving) {
		first := tasks[0]
		if s.surges(first) && !s.overdue() && s.hasRoomForSpare(first) {
			p.Surge = append(p.Surge, first.Job)
		}
		if kind, detail := s.risk(tasks); kind != "" {
			p.Warnings = append(p.Warnings, Warning{Kind: kind, Job: first.Job, Detail: detail})
		}
	}
	if s.opts.IgnoreSystem && len(s.opts.System) == 0 {
		p.Warnings = append(p.Warnings, Warning{Detail: "system jobs are to be ignored, but none is named"})
	}
	inService := func(h kiruna.Host) bool { return s.inService(h.Name) }
	if len(leaving) > 0 && s.cluster.Hosts.List != nil && !slices.ContainsFunc(s.cluster.Hosts.List, inService) {
		const detail = "no host would be left in service, so all tasks that are forced off stay down"
		p.Warnings = append(p.Warnings, Warning{Kind: WarningNoHostsLeft, Detail: detail})
	}
}

// risk says what the budget does not cover, if anything, when these tasks of one job leave the hosts.
func (s *state) risk(tasks []*hostTask) (WarningKind, string) {
	first := tasks[0]
	j := s.jobs[first.Job]
	budget, size := s.budget(j), len(j.Instances)
	onHost := map[string]int{}
	for _, t := range tasks {
		onHost[t.Host]++
	}
	most := slices.Max(slices.Collect(maps.Values(onHost)))
	room := s.room(first.config(), len(tasks))
	nowhere := fmt.Sprintf("no other host may run %d of its %d instances", len(tasks)-room, size)
	surges := s.surges(first) && !s.overdue()
	switch pinned := room < len(tasks); {
	case surges && !s.hasRoomForSpare(first):
		return WarningCannotMove, noRoomForSpare
	case surges && !pinned:
		return "", ""
	case pinned && (surges || !s.opts.StopPinned):
		return WarningCannotMove, nowhere
	case pinned && most-room > budget.MaxDown:
		return WarningCannotMove, fmt.Sprintf(tooManyPinned, most-room, budget.MaxDown)
	case pinned:
		return WarningPinned, nowhere + ", so each is stopped until its host returns to service" + s.coordinatorsBeside(tasks)
	case size == 1:
		return WarningDown, "has a single instance, and is down while that moves"
	case size <= len(tasks) && (s.overdue() || size <= budget.MaxDown):
		return WarningDown, fmt.Sprintf("all its %d instances would be down at once", size)
	}
	return "", ""
}

// coordinatorsBeside says how much longer pinned tasks are down if only the scheduler can move a task beside them.
func (s *state) coordinatorsBeside(pinned []*hostTask) string {
	for _, t := range pinned {
		beside := s.hosts[t.Host].tasks
		if i := slices.IndexFunc(beside, (*hostTask).hasCoordinator); i >= 0 && beside[i].Job != t.Job {
			const format = ", and is also down for as long as the coordinator of %s takes to let its tasks leave %s"
			return fmt.Sprintf(format, kiruna.FormatJobKey(beside[i].Job), t.Host)
		}
	}
	return ""
}

// warnOfHosts takes the cluster's marked hosts, or why they are not known: a proxy may serve only the API.
func (p *Preview) warnOfHosts(marked []kiruna.Host, err error) {
	if err != nil {
		p.Warnings = append(p.Warnings, Warning{Detail: "cannot tell whether other hosts are in maintenance: " + err.Error()})
	}
	for _, h := range marked {
		if _, ours := p.Modes[h.Name]; !ours {
			detail := fmt.Sprintf("also in maintenance (%s)", h.Mode)
			p.Warnings = append(p.Warnings, Warning{Kind: WarningOtherDrain, Host: h.Name, Detail: detail})
		}
	}
}
