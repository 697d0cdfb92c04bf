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
)

// Preview is what [Run] would do if it began now. Each task on the hosts is in one of Moves, Waiting and Ignored.
type Preview struct {
	// Modes has the present mode of each host.
	Modes map[string]aurora.MaintenanceMode `json:"modes"`
	// Forced says that the deadline has passed, so that Moves ignores the budgets.
	Forced bool `json:"forced"`

	Moves   []Task `json:"moves,omitempty"`   // moved first, or handed to the scheduler's SLA drain
	Waiting []Task `json:"waiting,omitempty"` // held back for now, by Blockers
	Ignored []Task `json:"ignored,omitempty"` // system jobs' tasks that are left running

	Blockers []Blocker `json:"blockers,omitempty"`
	Warnings []Warning `json:"warnings,omitempty"`
}

// Warning is a risk that the budget does not cover.
type Warning struct {
	Job  aurora.JobKey `json:"job,omitzero"`   // a job that would have no instance serving
	Host string        `json:"host,omitempty"` // another host that is in maintenance
	// Detail is for people, and its wording may change.
	Detail string `json:"detail"`
}

// String describes the warning in one line.
func (w Warning) String() string { return Blocker{Host: w.Host, Job: w.Job, Detail: w.Detail}.String() }

// Plan shows what [Run] would move first and what would wait. It only reads. Unlike Run, which can wait to be sure, it
// trusts this machine's clock to say how long a task has been RUNNING.
func Plan(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (*Preview, error) {
	k, err := begin(ctx, c, hosts, opts)
	if err != nil {
		return nil, err
	}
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

	others, err := c.HostsInMaintenance(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	p.warnOfJobs(v, opts)
	p.warnOfHosts(others, err)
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
		whole := slices.Contains(next.forceHosts, h.name) || slices.Contains(next.startSLADrain, h.name)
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

func (p *Preview) warnOfJobs(v view, opts Options) {
	stopping := map[aurora.JobKey]int{}
	for _, t := range slices.Concat(p.Moves, p.Waiting) {
		if t.Status != aurora.ScheduleStatus_KILLING {
			stopping[t.Job]++
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(stopping), compareJobs) {
		job := v.jobs[key]
		if job == nil || !slices.ContainsFunc(job.tasks, func(t *taskView) bool { return t.service }) {
			continue
		}
		switch _, desired := job.count(); {
		case desired == 1:
			p.Warnings = append(p.Warnings, Warning{Job: key, Detail: "has a single instance, and is down while that moves"})
		case desired <= stopping[key] && (v.overdue || desired <= opts.budget(key).MaxParallel):
			p.Warnings = append(p.Warnings, Warning{Job: key, Detail: fmt.Sprintf("all its %d instances would be down at once", desired)})
		}
	}
	if opts.IgnoreSystem && len(opts.System) == 0 {
		p.Warnings = append(p.Warnings, Warning{Detail: "system jobs are to be ignored, but none is named"})
	}
}

// warnOfHosts takes the cluster's hosts in maintenance, or why they are not known: a proxy may serve only the API.
func (p *Preview) warnOfHosts(modes map[string]aurora.MaintenanceMode, err error) {
	if err != nil {
		p.Warnings = append(p.Warnings, Warning{Detail: "cannot tell whether other hosts are in maintenance: " + err.Error()})
	}
	for _, name := range slices.Sorted(maps.Keys(modes)) {
		if _, ours := p.Modes[name]; !ours {
			detail := fmt.Sprintf("also in maintenance (%s); the budget holds per run, so two drains at once can exceed it", modes[name])
			p.Warnings = append(p.Warnings, Warning{Host: name, Detail: detail})
		}
	}
}
