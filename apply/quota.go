package apply

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/joborder"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
)

// Quota is what a role needs for all of its changes.
type Quota struct {
	Cluster string `json:"cluster,omitempty"`
	Role    string `json:"role"`
	// Needed is the most that the role can use at any time: what it uses now, plus what each job adds. What a job gives
	// back counts only for those that come after it. As in the scheduler, the sum of cores is not rounded.
	Needed kiruna.QuotaAmount `json:"needed"`
	Limit  kiruna.QuotaAmount `json:"limit"`
}

// QuotaError says that a role's quota has no room for its changes. It matches [kiruna.ErrQuota].
type QuotaError Quota

// Error names the role and both amounts.
func (e *QuotaError) Error() string {
	message := fmt.Sprintf("role %s needs %s, but its quota is %s", joborder.InCluster(e.Cluster, e.Role), e.Needed, e.Limit)
	if rollout.NearlyCovers(e.Limit, e.Needed) {
		message += fmt.Sprintf(", and the scheduler's sum of cores comes to %v", e.Needed.CPU)
	}
	return message
}

// Unwrap returns [kiruna.ErrQuota].
func (*QuotaError) Unwrap() error { return kiruna.ErrQuota }

// sumQuotas returns a Quota for each role that needs any, in the order of the steps.
func sumQuotas(steps []Step, o *joborder.Order) (quotas []Quota) {
	before := map[int]map[int]bool{} // of each step that needs quota
	for i := range steps {
		if steps[i].quota().Applies {
			before[i] = o.Before(i)
		}
	}
	users := slices.Sorted(maps.Keys(before))
	for _, i := range users {
		key, own := steps[i].Key, steps[i].quota()
		sum := own.Used // while step i runs
		for _, j := range users {
			if roleOf(steps[j].Key) != roleOf(key) || before[j][i] {
				continue
			}
			check := steps[j].quota()
			if before[i][j] {
				sum = moved(sum, check.Used, check.After)
			} else {
				sum = moved(sum, check.Used, rollout.Larger(check.Used, check.Needed))
			}
		}
		at := slices.IndexFunc(quotas, func(q Quota) bool { return role{q.Cluster, q.Role} == roleOf(key) })
		if at < 0 {
			quotas = append(quotas, Quota{key.Cluster, key.Job.Role, sum, own.Limit})
		} else {
			quotas[at].Needed = rollout.Larger(quotas[at].Needed, sum)
		}
	}
	return quotas
}

// moved adds to a sum the difference between two amounts.
func moved(sum, from, to kiruna.QuotaAmount) kiruna.QuotaAmount {
	difference := rollout.Minus(to, from)
	if math.Abs(difference.CPU) < rollout.Rounding {
		difference.CPU = 0
	}
	return rollout.Plus(sum, difference)
}

func (s *Step) quota() (check kiruna.QuotaCheck) {
	switch {
	case !s.changes():
		return check
	case s.Service != nil:
		return s.Service.Quota
	case s.Cron != nil:
		return s.Cron.Quota
	case s.Migration != nil:
		return s.Migration.Quota
	}
	return check
}
