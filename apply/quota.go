package apply

import (
	"fmt"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
)

// QuotaError says that a role's quota has no room for all of its changes at once.
type QuotaError struct {
	Cluster, Role string
	// Needed is what the role uses now, plus what each job adds. What a job gives back is not counted, since that
	// happens only when its update has ended.
	Needed, Limit kiruna.QuotaAmount
}

// Error names the role and both amounts.
func (e *QuotaError) Error() string {
	return fmt.Sprintf("role %s needs %s, but its quota is %s", inCluster(e.Cluster, e.Role), e.Needed, e.Limit)
}

// checkQuotas returns a *QuotaError for each role that lacks quota, in the order of the steps.
func checkQuotas(steps []Step) (errs []error) {
	var roles []*QuotaError
	byName := map[role]*QuotaError{}
	for _, s := range steps {
		check := s.quota()
		if !check.Applies {
			continue
		}
		name := roleOf(s.Key)
		if byName[name] == nil {
			byName[name] = &QuotaError{name.cluster, name.name, check.Used, check.Limit}
			roles = append(roles, byName[name])
		}
		r := byName[name]
		r.Needed = kiruna.QuotaAmount(rollout.Amount(r.Needed).PlusGrowth(rollout.Amount(check.Used), rollout.Amount(check.Needed)))
	}
	for _, r := range roles {
		if !rollout.Amount(r.Limit).Covers(rollout.Amount(r.Needed)) {
			errs = append(errs, r)
		}
	}
	return errs
}

func (s Step) quota() kiruna.QuotaCheck {
	switch {
	case s.Err != nil:
	case s.Service != nil:
		return s.Service.Quota
	case s.Cron != nil:
		return s.Cron.Quota
	}
	return kiruna.QuotaCheck{}
}
