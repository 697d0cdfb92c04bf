package drain

import (
	"context"
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Options says how to drain. The zero value moves one task of each job at a time, and never forces.
type Options struct {
	// MaxParallel is how many of a job's instances may be unhealthy at once, for any reason and on any host, as a
	// result of a move. Zero means 1.
	MaxParallel int
	// MaxParallelPercent gives that as a percentage of each job's instances instead, rounded down but at least 1.
	MaxParallelPercent int
	// MinHealthy is how long a task must have been RUNNING to count as healthy. Zero means 10 s; for next to no wait,
	// give a nanosecond.
	MinHealthy time.Duration
	// Overrides gives single jobs their own budget.
	Overrides map[aurora.JobKey]Budget
	// Budgets gives budgets by pattern. Overrides take precedence, and then the first pattern that matches.
	Budgets []PatternBudget

	// Deadline is when every task that remains is forced off, whatever holds it. Zero means never, and a time that has
	// passed means at once. It does not end the wait for replacements: the context does.
	Deadline time.Time

	// System names the jobs that leave a host last, each by a [Pattern].
	System []string
	// IgnoreSystem leaves the system jobs running, even at the deadline. A host that has one cannot become
	// DRAINED: it stays SCHEDULED, and ends as [HostCleared].
	IgnoreSystem bool

	// StopPinned is for hosts that will soon return to service. A job that no other host may run, because it is pinned,
	// has a task on every one or is on the only one, is then stopped last, within its budget, and is not waited for: see
	// [HostResult.Stopped]. Without it, such a job stays until the Deadline, and its replacements are waited for.
	StopPinned bool

	// Surge names the services that get a spare instance, for one host at a time. It is healthy before a task leaves the
	// host, and is removed afterwards, so that a service of one instance is never down. A job that can have no spare
	// stays until the Deadline, even with StopPinned. The budget counts only the job's own instances.
	Surge []Pattern
	// Lock, if set, makes all drains that use it keep one budget even where the scheduler refuses leases: each holds it
	// from a read to the moves that the read allows. Give them the same budgets. The Deadline forces without it.
	Lock Locker

	// OnEvent, if set, gets every event in order, on the caller's goroutine. The drain waits for it, deadline included.
	OnEvent func(Event)

	// PostDrain, if set, is called for each host after its [EventHostSafe], on another goroutine, while the
	// drain goes on. It may return the host to service: the host stays [HostDrained]. The drain waits for it to return,
	// and fails unless it succeeded for every host.
	PostDrain func(ctx context.Context, host string) error
	// MaxPostDrains is how many calls of PostDrain may run at once. Zero means 1.
	MaxPostDrains int
}

// Validate reports what is wrong with the options. Every function that takes them calls it before any request.
func (o Options) Validate() error {
	if err := o.ownBudget().validate(); err != nil {
		return err
	}
	if o.MaxPostDrains < 0 {
		return fmt.Errorf("MaxPostDrains is negative: %d", o.MaxPostDrains)
	}
	for job, budget := range o.Overrides {
		name := kiruna.FormatJobKey(job)
		if _, err := kiruna.ParseJobKey(name); err != nil {
			return fmt.Errorf("override: %w", err)
		}
		if err := budget.validate(); err != nil {
			return fmt.Errorf("override for %s: %w", name, err)
		}
	}
	for _, b := range o.Budgets {
		if err := task.CheckPatterns(b.Jobs); err != nil {
			return fmt.Errorf("budget: %w", err)
		}
		if err := b.validate(); err != nil {
			return fmt.Errorf("budget for %s: %w", b.Jobs, err)
		}
	}
	if err := task.CheckPatterns(o.System...); err != nil {
		return fmt.Errorf("system job %w", err)
	}
	if err := task.CheckPatterns(o.Surge...); err != nil {
		return fmt.Errorf("surge %w", err)
	}
	return nil
}

func (o Options) surges(job aurora.JobKey) bool { return task.MatchesAny(job, o.Surge...) }

func (o Options) isSystem(job aurora.JobKey) bool { return task.MatchesAny(job, o.System...) }

// ignores reports whether a job is left running on a host in this mode. The scheduler's own drain evicts every job.
func (o Options) ignores(job aurora.JobKey, mode aurora.MaintenanceMode) bool {
	return o.IgnoreSystem && !rejectsTasks(mode) && o.isSystem(job)
}

func (o Options) overdue(now time.Time) bool { return !o.Deadline.IsZero() && !now.Before(o.Deadline) }
