package drain

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	defaultMaxParallel = 1
	defaultMinHealthy  = 10 * time.Second
)

// Options says how to drain. The zero value moves one task of each job at a time, and never forces.
type Options struct {
	// MaxParallel is how many of a job's instances may be unhealthy at once, for any reason and on any host, as a
	// result of a move. Zero means 1.
	MaxParallel int
	// MinHealthy is how long a task must have been RUNNING to count as healthy. Zero means 10 s; for next to no wait,
	// give a nanosecond.
	MinHealthy time.Duration
	// Overrides gives single jobs their own budget.
	Overrides map[aurora.JobKey]Budget

	// Deadline is when every task that remains is forced off, whatever holds it. Zero means never, and a time that has
	// passed means at once. It does not end the wait for replacements: the context does.
	Deadline time.Time

	// System names the jobs that leave a host last, by patterns such as "infra/*/log-*" (see [path.Match]).
	System []string
	// IgnoreSystem leaves the system jobs running, even at the deadline. A host that has one cannot become
	// DRAINED: it stays SCHEDULED, and ends as [HostCleared].
	IgnoreSystem bool

	// OnEvent, if set, gets every event in order, on the caller's goroutine. The drain waits for it, deadline included.
	OnEvent func(Event)

	// PostDrain, if set, is called for one host at a time after its [EventHostSafe], on another goroutine, while the
	// drain goes on. It may return the host to service: the host stays [HostDrained]. The drain waits for it to return,
	// and fails unless it succeeded for every host.
	PostDrain func(ctx context.Context, host string) error
}

// Budget overrides the fields of the same names in [Options] for one job. A zero field overrides nothing.
type Budget struct {
	MaxParallel int
	MinHealthy  time.Duration
}

// Validate reports what is wrong with the options. Every function that takes them calls it before any request.
func (o Options) Validate() error {
	if err := (Budget{o.MaxParallel, o.MinHealthy}).validate(); err != nil {
		return err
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
	for _, pattern := range o.System {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("system job pattern %q: %w", pattern, err)
		}
		if parts := strings.Split(pattern, "/"); len(parts) != 3 || slices.Contains(parts, "") {
			return fmt.Errorf("system job pattern %q can match no job: want role/environment/name, such as infra/*/*", pattern)
		}
	}
	return nil
}

func (b Budget) validate() error {
	if b.MaxParallel < 0 {
		return fmt.Errorf("MaxParallel is negative: %d", b.MaxParallel)
	}
	if b.MinHealthy < 0 {
		return fmt.Errorf("MinHealthy is negative: %v", b.MinHealthy)
	}
	return nil
}

// budget returns a job's budget, with the defaults filled in.
func (o Options) budget(job aurora.JobKey) Budget {
	own := o.Overrides[job]
	return Budget{
		MaxParallel: cmp.Or(own.MaxParallel, o.MaxParallel, defaultMaxParallel),
		MinHealthy:  cmp.Or(own.MinHealthy, o.MinHealthy, defaultMinHealthy),
	}
}

func (o Options) isSystem(job aurora.JobKey) bool {
	return slices.ContainsFunc(o.System, func(pattern string) bool {
		matched, _ := path.Match(pattern, kiruna.FormatJobKey(job)) // Validate has checked the pattern
		return matched
	})
}

// ignores reports whether a job is left running on a host in this mode. The scheduler's own drain evicts every job.
func (o Options) ignores(job aurora.JobKey, mode aurora.MaintenanceMode) bool {
	return o.IgnoreSystem && !rejectsTasks(mode) && o.isSystem(job)
}

func (o Options) overdue(now time.Time) bool { return !o.Deadline.IsZero() && !now.Before(o.Deadline) }
