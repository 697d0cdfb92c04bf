package drain

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	defaultMaxParallel = 1
	defaultMinHealthy  = 10 * time.Second
)

// Pattern matches job keys, as in "infra/*/log-*" (see [path.Match]).
type Pattern string

// validate reports whether the pattern is malformed, or can match no job.
func (p Pattern) validate() error {
	if _, err := path.Match(string(p), ""); err != nil {
		return fmt.Errorf("pattern %q: %w", p, err)
	}
	if parts := strings.Split(string(p), "/"); len(parts) != 3 || slices.Contains(parts, "") {
		return fmt.Errorf("pattern %q can match no job: want role/environment/name, such as infra/*/*", p)
	}
	return nil
}

// match reports whether the pattern matches a job. A malformed one matches none.
func (p Pattern) match(job aurora.JobKey) bool {
	matched, _ := path.Match(string(p), kiruna.FormatJobKey(job))
	return matched
}

// Budget overrides the fields of the same names in [Options] for some jobs. A zero field overrides nothing.
type Budget struct {
	MaxParallel        int
	MinHealthy         time.Duration
	MaxParallelPercent int
}

// PatternBudget is the budget of each job that matches a pattern.
type PatternBudget struct {
	Jobs Pattern
	Budget
}

// ParseBudget reads a number of instances, such as "3", or a whole percentage, such as "25%".
func ParseBudget(s string) (Budget, error) {
	number, percent := strings.CutSuffix(s, "%")
	switch n, err := strconv.Atoi(number); {
	case err != nil || n < 1 || percent && n > 100:
		return Budget{}, fmt.Errorf("%q is neither a number above 0 nor a percentage from 1%% to 100%%", s)
	case percent:
		return Budget{MaxParallelPercent: n}, nil
	default:
		return Budget{MaxParallel: n}, nil
	}
}

func (b Budget) validate() error {
	switch {
	case b.MaxParallel < 0:
		return fmt.Errorf("MaxParallel is negative: %d", b.MaxParallel)
	case b.MinHealthy < 0:
		return fmt.Errorf("MinHealthy is negative: %v", b.MinHealthy)
	case b.MaxParallelPercent < 0 || b.MaxParallelPercent > 100:
		return fmt.Errorf("MaxParallelPercent is not from 0 to 100: %d", b.MaxParallelPercent)
	case b.MaxParallel > 0 && b.MaxParallelPercent > 0:
		return errors.New("both MaxParallel and MaxParallelPercent are set")
	}
	return nil
}

// or fills in what a budget leaves unset from another.
func (b Budget) or(other Budget) Budget {
	if b.MaxParallel == 0 && b.MaxParallelPercent == 0 {
		b.MaxParallel, b.MaxParallelPercent = other.MaxParallel, other.MaxParallelPercent
	}
	b.MinHealthy = cmp.Or(b.MinHealthy, other.MinHealthy)
	return b
}

// ownBudget returns the budget that the options' own fields give.
func (o Options) ownBudget() Budget { return Budget{o.MaxParallel, o.MinHealthy, o.MaxParallelPercent} }

// defaultBudget returns the budget of a job that nothing overrides.
func (o Options) defaultBudget() Budget {
	return o.ownBudget().or(Budget{MaxParallel: defaultMaxParallel, MinHealthy: defaultMinHealthy})
}

// budget returns a job's budget, with the defaults filled in.
func (o Options) budget(job aurora.JobKey) Budget {
	b := o.Overrides[job]
	for _, p := range o.Budgets {
		if p.Jobs.match(job) {
			b = b.or(p.Budget)
		}
	}
	return b.or(o.defaultBudget())
}

// maxDown returns the budget of a job of the given size as a number of instances.
func (b Budget) maxDown(instances int) int {
	return max(cmp.Or(b.MaxParallel, instances*b.MaxParallelPercent/100), 1)
}
