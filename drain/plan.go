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

// PlanGroups returns the [Plan] of each group of hosts, as if it alone were drained. It reads the list of all hosts only once.
func PlanGroups(ctx context.Context, c *kiruna.Client, groups [][]string, opts Options) ([]*Preview, error) {
	var (
		previews []*Preview
		shared   cluster
		hostsErr error
	)
	for i, hosts := range groups {
		k, err := begin(ctx, c, hosts, opts)
		if err != nil {
			return nil, err
		}
		if i == 0 {
			hostsErr = shared.readHosts(ctx, c)
		}
		k.cluster = shared
		k.cluster.hostsTried = time.Now() // or a plan that has taken a while would read them again
		p, err := k.plan(ctx, c, hostsErr)
		if err != nil {
			return nil, err
		}
		previews = append(previews, p)
	}
	return previews, nil
}

// plan previews the tracker's hosts. hostsErr is why the cluster's hosts could not be read, or nil.
func (k *tracker) plan(ctx context.Context, c *kiruna.Client, hostsErr error) (*Preview, error) {
	opts := k.opts
	p := &Preview{Modes: map[string]aurora.MaintenanceMode{}}
	for name, h := range k.hosts {
		p.Modes[name] = h.Mode
	}
	r, v, err := simulate(ctx, c, k)
	if err != nil {
		return nil, err
	}
	v.overdue = opts.overdue(r.sent)
	next := step(v, opts)
	p.Forced, p.Blockers = v.overdue, distinct(slices.Concat(next.blockers, k.awaited()))
	addPendingReasons(ctx, c, r.decisionTTL(), v, p.Blockers, nil)
	p.sortTasks(v, next, opts)

	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	p.warnOfJobs(k, v)
	if opts.Lock == nil {
		p.warnOfHosts(k.cluster, hostsErr)
	}
	return p, nil
}

// simulate returns the view that a Run would have once it had marked the hosts and read their jobs.
func simulate(ctx context.Context, c *kiruna.Client, k *tracker) (*reading, view, error) {
	onHosts, err := readTasks(ctx, c, aurora.TaskQuery{SlaveHosts: k.names, Statuses: aurora.ACTIVE_STATES})
	if err != nil {
		return nil, view{}, err
	}
	for _, t := range onHosts {
		k.watchJob(t.Job)
	}
	r, err := readOnce(ctx, c, k.scope())
	if err != nil {
		return nil, view{}, err
	}
	r.sent, r.reached = time.Now(), append(r.reached, time.Now())
	for name, h := range r.Hosts {
		if !rejectsTasks(h.Mode) {
			h.Mode = aurora.MaintenanceMode_SCHEDULED
		}
		r.Hosts[name], k.hosts[name].Mode = h, h.Mode
	}
	if err := k.readSpares(ctx, c, r); err != nil {
		return nil, view{}, err
	}
	k.inspectJobs(ctx, c, r)
	v := k.observe(r)
	for _, job := range v.jobs {
		job.readTwice = true
	}
	return r, v, nil
}

// readOnce returns one snapshot. It tries for as long as a call of the client does by default.
func readOnce(ctx context.Context, c *kiruna.Client, scope kiruna.Scope) (r *reading, err error) {
	var snapshot kiruna.Snapshot
	for snapshot, err = range c.Watch(ctx, scope, kiruna.Timeout(2*time.Minute)) {
		if !errors.Is(err, kiruna.ErrUnavailable) {
			break
		}
	}
	return newReading(snapshot, c.SchedulerTime()), err
}

func (p *Preview) sortTasks(v view, next actions, opts Options) {
	moved := map[*taskView]bool{}
	for _, t := range slices.Concat(next.move, next.force) {
		moved[t] = true
	}
	for _, h := range v.hosts {
		whole := slices.Contains(next.markDrained, h.name) || slices.Contains(next.forceHosts, h.name) || slices.Contains(next.startSLADrain, h.name)
		for _, t := range h.tasks {
			switch {
			case opts.ignores(t.Job, h.mode):
				p.Ignored = append(p.Ignored, t.Task)
			case moved[t], whole && !t.stopping():
				p.Moves = append(p.Moves, t.Task)
			default:
				p.Waiting = append(p.Waiting, t.Task)
			}
		}
	}
}

func (p *Preview) warnOfJobs(k *tracker, v view) {
	toMove := map[aurora.JobKey][]*taskView{}
	for _, h := range v.hosts {
		for _, t := range h.tasks {
			if t.service && v.jobs[t.Job] != nil && !v.jobs[t.Job].isSpare(t.Instance) && t.Status != aurora.ScheduleStatus_KILLING && !k.opts.ignores(t.Job, h.mode) {
				toMove[t.Job] = append(toMove[t.Job], t)
			}
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(toMove), task.CompareJobs) {
		if job := v.jobs[key]; job.surges && !job.cannotSurge() && !v.overdue {
			p.Surge = append(p.Surge, key)
		}
		if kind, detail := k.risk(v, toMove[key]); kind != "" {
			p.Warnings = append(p.Warnings, Warning{Kind: kind, Job: key, Detail: detail})
		}
	}
	if k.opts.IgnoreSystem && len(k.opts.System) == 0 {
		p.Warnings = append(p.Warnings, Warning{Detail: "system jobs are to be ignored, but none is named"})
	}
	inService := func(h kiruna.Offer) bool { return k.hosts[h.Host] == nil && k.cluster.modes[h.Host] == 0 }
	if len(toMove) > 0 && k.cluster.hosts != nil && !slices.ContainsFunc(k.cluster.hosts, inService) {
		const detail = "no host would be left in service, so the tasks have nowhere to go, and all that are forced off stay down"
		p.Warnings = append(p.Warnings, Warning{Kind: WarningNoHostsLeft, Detail: detail})
	}
}

// risk says what the budget does not cover, if anything, when these tasks of one job leave the hosts.
func (k *tracker) risk(v view, tasks []*taskView) (WarningKind, string) {
	budget := v.allowance(tasks[0].Job, k.opts)
	onHost := map[string]int{}
	for _, t := range tasks {
		onHost[t.Host]++
	}
	most := slices.Max(slices.Collect(maps.Values(onHost)))
	room, known := k.room(tasks[0], budget.job)
	nowhere := fmt.Sprintf("its constraints allow no other host for %d of its %d instances", len(tasks)-room, budget.desired)
	surges := budget.job.surges && !v.overdue
	switch pinned := known && room < len(tasks); {
	case surges && budget.job.cannotSurge():
		return WarningCannotMove, budget.job.noSpare
	case surges && !pinned:
		return "", ""
	case pinned && (surges || !k.opts.StopPinned):
		return WarningCannotMove, nowhere
	case pinned && most-room > budget.MaxParallel:
		return WarningCannotMove, tooManyPinned(most-room, budget.Budget)
	case pinned:
		return WarningPinned, nowhere + ", so each is stopped until its host returns to service"
	case budget.desired == 1:
		return WarningDown, "has a single instance, and is down while that moves"
	case budget.desired <= len(tasks) && (v.overdue || budget.desired <= budget.MaxParallel):
		return WarningDown, fmt.Sprintf("all its %d instances would be down at once", budget.desired)
	}
	return "", ""
}

// warnOfHosts takes the cluster's hosts, or why they are not known: a proxy may serve only the API.
func (p *Preview) warnOfHosts(cl cluster, err error) {
	if err != nil {
		p.Warnings = append(p.Warnings, Warning{Detail: "cannot tell whether other hosts are in maintenance: " + err.Error()})
	}
	for _, name := range slices.Sorted(maps.Keys(cl.modes)) {
		if _, ours := p.Modes[name]; !ours {
			detail := fmt.Sprintf("also in maintenance (%s); %s", cl.modes[name], budgetPerRun)
			p.Warnings = append(p.Warnings, Warning{Kind: WarningOtherDrain, Host: name, Detail: detail})
		}
	}
}
