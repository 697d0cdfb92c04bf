package apply

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiruna-sdk/kiruna"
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
	message := fmt.Sprintf("role %s needs %s, but its quota is %s", inCluster(e.Cluster, e.Role), e.Needed, e.Limit)
	if e.Limit.Plus(kiruna.QuotaAmount{CPU: noise}).Covers(e.Needed) {
		message += fmt.Sprintf(", and the scheduler's sum of cores comes to %v", e.Needed.CPU)
	}
	return message
}

// Unwrap returns [kiruna.ErrQuota].
func (*QuotaError) Unwrap() error { return kiruna.ErrQuota }

// sumQuotas returns a Quota for each role that needs any, in the order of the steps.
func sumQuotas(steps []Step, o *order) (quotas []Quota) {
	var roles []role
	users := map[role][]int{}
	before := map[int]map[int]bool{}
	for i, s := range steps {
		if s.quota().Applies {
			name := roleOf(s.Key)
			if !slices.Contains(roles, name) {
				roles = append(roles, name)
			}
			users[name] = append(users[name], i)
			before[i] = o.before(i)
		}
	}
	for _, name := range roles {
		first := steps[users[name][0]].quota()
		quota := Quota{Cluster: name.cluster, Role: name.name, Limit: first.Limit}
		for _, i := range users[name] {
			sum := first.Used // while step i runs
			for _, j := range users[name] {
				switch check := steps[j].quota(); {
				case before[i][j]:
					sum = moved(sum, check.Used, check.After)
				case !before[j][i]:
					sum = moved(sum, check.Used, larger(check.Used, check.Needed))
				}
			}
			quota.Needed = larger(quota.Needed, sum)
		}
		quotas = append(quotas, quota)
	}
	return quotas
}

// noise is how far two sums of the same cores can differ, if they are added up in another order.
const noise = 1e-9

// moved adds to a sum the difference between two amounts.
func moved(sum, from, to kiruna.QuotaAmount) kiruna.QuotaAmount {
	difference := to.Minus(from)
	if math.Abs(difference.CPU) < noise {
		difference.CPU = 0
	}
	return sum.Plus(difference)
}

func larger(a, b kiruna.QuotaAmount) kiruna.QuotaAmount {
	return kiruna.QuotaAmount{CPU: max(a.CPU, b.CPU), RAM: max(a.RAM, b.RAM), Disk: max(a.Disk, b.Disk)}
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
