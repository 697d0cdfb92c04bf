package drain

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Pattern matches job keys, as in "infra/*/log-*" (see [path.Match]).
type Pattern string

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

// budget returns a job's budget, with the defaults filled in.
func (o Options) budget(job aurora.JobKey) Budget {
	b := o.Overrides[job]
	for _, p := range o.Budgets {
		if task.MatchesAny(job, p.Jobs) {
			b = b.or(p.Budget)
		}
	}
	return b.or(o.ownBudget()).or(Budget{MaxParallel: 1, MinHealthy: availability.DefaultMinAge})
}

// maxDown returns the budget of a job of the given size as a number of instances.
func (b Budget) maxDown(instances int) int {
	return max(cmp.Or(b.MaxParallel, instances*b.MaxParallelPercent/100), 1)
}
