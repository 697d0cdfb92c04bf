// Package status finds what needs attention on a cluster: instances that keep crashing, wait or are stuck, updates that
// are held or have failed, and hosts in maintenance.
//
//	report, err := status.Read(ctx, client, status.Options{})
//	for _, finding := range report.Findings {
//		fmt.Println(finding)
//	}
//
// It only reads, and needs no login. Every time is the scheduler's, so this machine's clock does not matter.
package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// DefaultMinHealthy is the run below which a stock scheduler takes a task for flapping.
const DefaultMinHealthy = 5 * time.Minute

// Options say what to look at. The zero value is the whole cluster.
type Options struct {
	// Scope keeps to a role, to one of its environments, or to one job: leave the later parts empty. Hosts belong to no
	// role, so they are then left out.
	Scope aurora.JobKey
	// MinHealthy is how long a task must run to end a row of crashes. Zero means [DefaultMinHealthy], and it is never
	// less than 10 s.
	MinHealthy time.Duration
}

// A Report is what [Read] found.
type Report struct {
	// Healthy is true if every read succeeded, and there are no findings.
	Healthy bool
	// Time is when the report was made, by the scheduler's clock.
	Time time.Time
	// Jobs counts those with an active task or a cron schedule, and Tasks their active tasks.
	Jobs, Tasks int
	// NotRunning counts the active tasks that are not RUNNING, and Updates the active updates. Either may be no trouble.
	NotRunning, Updates int
	// Findings are in the order of their kinds, worst first, and then by how many instances they concern.
	Findings []Finding
}

// Read looks once, in about ten requests. It reads the history only of instances that may be crashing.
//
// If a read fails, it returns the error beside what it had found by then, in a report that is not Healthy. A scope in
// which the scheduler knows no job is [kiruna.ErrNotFound].
func Read(ctx context.Context, client *kiruna.Client, opts Options) (Report, error) {
	switch scope := opts.Scope; {
	case opts.MinHealthy < 0:
		return Report{}, errors.New("status: MinHealthy is negative")
	case strings.TrimSpace(scope.Role) == "" && scope != (aurora.JobKey{}), scope.Environment == "" && scope.Name != "":
		return Report{}, errors.New("status: a scope is a role, a role and an environment, or a whole job key")
	}
	r := &reader{client: client, scope: opts.Scope, minHealthy: max(cmp.Or(opts.MinHealthy, DefaultMinHealthy), task.MinAgeAfterCrash)}
	err := r.read(ctx)

	report := r.report
	report.Healthy, report.Time = err == nil && len(report.Findings) == 0, r.now()
	for i, f := range report.Findings {
		if !f.Since.IsZero() {
			report.Findings[i].Age = report.Time.Sub(f.Since)
		}
	}
	slices.SortStableFunc(report.Findings, compareFindings)
	return report, err
}

// reader makes one report.
type reader struct {
	client     *kiruna.Client
	scope      aurora.JobKey
	minHealthy time.Duration

	report Report
	known  bool      // the scheduler has a record of a job in the scope
	newest time.Time // of the events read so far
}

func (r *reader) read(ctx context.Context) error {
	// Updates come first, since their times help to prove that tasks are old.
	if err := r.checkUpdates(ctx); err != nil {
		return fmt.Errorf("reading updates: %w", err)
	}
	if err := r.checkTasks(ctx); err != nil {
		return fmt.Errorf("reading tasks: %w", err)
	}
	if err := r.checkLeases(ctx); err != nil {
		return fmt.Errorf("reading leases: %w", err)
	}
	if r.scope.Role == "" {
		return r.checkHosts(ctx)
	}
	if !r.known {
		return fmt.Errorf("jobs of %s: %w", strings.TrimRight(kiruna.FormatJobKey(r.scope), "/"), kiruna.ErrNotFound)
	}
	return nil
}

// checkLeases finds the spares of drains that have died. Any other dead lease is cleared by whoever next wants its job.
func (r *reader) checkLeases(ctx context.Context) error {
	holders, err := lease.Of(r.client).List(ctx, r.scope.Role)
	for job, h := range holders {
		if r.inScope(job) && h.Spare != nil && lease.Overdue(h, r.now()) {
			r.add(Finding{Kind: SpareLeft, Job: job, Instances: []int32{*h.Spare}, Hosts: h.Hosts, Since: h.Renewed, User: h.User})
		}
	}
	return err
}

func (r *reader) checkHosts(ctx context.Context) error {
	modes, err := r.client.HostsInMaintenance(ctx)
	if err != nil {
		return fmt.Errorf("reading the hosts in maintenance: %w", err)
	}
	byMode := map[aurora.MaintenanceMode][]string{}
	for _, host := range slices.Sorted(maps.Keys(modes)) {
		byMode[modes[host]] = append(byMode[modes[host]], host)
	}
	for mode, hosts := range byMode {
		r.add(Finding{Kind: Maintenance, Status: mode.String(), Hosts: hosts})
	}
	return nil
}

func (r *reader) add(f Finding) { r.report.Findings = append(r.report.Findings, f) }

func (r *reader) inScope(job aurora.JobKey) bool {
	return task.InScope(job, r.scope) && !lease.IsKey(job)
}

// saw notes a time that the scheduler's clock has reached.
func (r *reader) saw(at time.Time) { r.newest = task.Latest(r.newest, at) }

func (r *reader) now() time.Time { return task.Now(r.client.SchedulerTime(), r.newest) }

// overdue reports whether something has lasted longer than is normal. Without a Date header nothing can be shown to be
// young, so everything counts as overdue.
func (r *reader) overdue(since time.Time, normal time.Duration) bool {
	return r.client.SchedulerTime().IsZero() || r.now().Sub(since) >= normal
}
