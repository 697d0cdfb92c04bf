package kiruna

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// QuotaCheck tells whether a role's quota has room for an update. While another update holds the job, it is an estimate.
type QuotaCheck struct {
	Sufficient bool `json:"sufficient"`
	// Applies is false if the update needs no quota: it only removes instances, has started already, or its tasks are
	// dedicated or not in a production tier. The amounts are then zero.
	Applies bool `json:"applies"`
	// Limit is the role's quota, Used what the role uses now, and Needed what it would use during the update.
	Limit  QuotaAmount `json:"limit"`
	Used   QuotaAmount `json:"used"`
	Needed QuotaAmount `json:"needed"`
}

// QuotaAmount is an amount of the resources that quota limits.
type QuotaAmount struct {
	CPU  float64 `json:"cpu"`  // cores
	RAM  int64   `json:"ram"`  // MB
	Disk int64   `json:"disk"` // MB
}

// String gives the three amounts with their units.
func (a QuotaAmount) String() string {
	return fmt.Sprintf("%v cores, %d MB RAM, %d MB disk", a.CPU, a.RAM, a.Disk)
}

func quotaAmountOf(resources []*aurora.Resource) (a QuotaAmount) {
	for _, r := range resources {
		a = a.plus(QuotaAmount{r.GetNumCpus(), r.GetRamMb(), r.GetDiskMb()}, 1)
	}
	return a
}

// plus adds n times b. It rounds to a millionth of a core, so that ten tenths make one.
func (a QuotaAmount) plus(b QuotaAmount, n int) QuotaAmount {
	cpu := math.Round((a.CPU+float64(n)*b.CPU)*1e6) / 1e6
	return QuotaAmount{cpu, a.RAM + int64(n)*b.RAM, a.Disk + int64(n)*b.Disk}
}

func (a QuotaAmount) atLeast(b QuotaAmount) QuotaAmount {
	return QuotaAmount{max(a.CPU, b.CPU), max(a.RAM, b.RAM), max(a.Disk, b.Disk)}
}

func usesQuota(config *aurora.TaskConfig) bool {
	return config.GetProduction() && !slices.ContainsFunc(config.Constraints, func(c *aurora.Constraint) bool { return c.Name == "dedicated" })
}

// checkQuota reckons as the scheduler does: the instances that an update touches count, for each resource, with the
// larger of their total before it and their total after it.
func checkQuota(quota *aurora.GetQuotaResult_, diff *updateDiff, config *aurora.TaskConfig) QuotaCheck {
	var before, freed QuotaAmount
	for id, old := range diff.configs {
		if !usesQuota(old) || diff.fates[id] == fateUnchanged {
			continue
		}
		amount := quotaAmountOf(old.Resources)
		freed = freed.plus(amount, 1)
		if diff.fates[id] == fateUpdated || diff.fates[id] == fateRemoved {
			before = before.plus(amount, 1)
		}
	}
	after := QuotaAmount{}.plus(quotaAmountOf(config.Resources), len(diff.ids(fateAdded))+len(diff.ids(fateUpdated)))

	check := QuotaCheck{
		Applies: true,
		Limit:   quotaAmountOf(valueOr(quota.Quota, aurora.ResourceAggregate{}).Resources),
		Used:    quotaAmountOf(valueOr(quota.ProdSharedConsumption, aurora.ResourceAggregate{}).Resources),
	}
	check.Needed = check.Used.plus(freed, -1).plus(before.atLeast(after), 1)
	check.Sufficient = check.Limit.atLeast(check.Needed) == check.Limit
	return check
}
