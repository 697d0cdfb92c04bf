package rollout

import (
	"math"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// Amount is an amount of the resources that quota limits. It converts to kiruna.QuotaAmount.
type Amount struct {
	CPU  float64
	RAM  int64
	Disk int64
}

func amountOf(resources []*aurora.Resource) Amount {
	sum := taskconfig.Sum(resources)
	return Amount{}.plus(Amount{sum.CPU, sum.RAM, sum.Disk}, 1) // which rounds
}

// plus adds n times b. It rounds to a millionth of a core, so that ten tenths make one.
func (a Amount) plus(b Amount, n int) Amount {
	cpu := math.Round((a.CPU+float64(n)*b.CPU)*1e6) / 1e6
	return Amount{cpu, a.RAM + int64(n)*b.RAM, a.Disk + int64(n)*b.Disk}
}

func (a Amount) atLeast(b Amount) Amount {
	return Amount{max(a.CPU, b.CPU), max(a.RAM, b.RAM), max(a.Disk, b.Disk)}
}

// PlusGrowth adds what each resource grows by from before to after. One that shrinks adds nothing.
func (a Amount) PlusGrowth(before, after Amount) Amount {
	return a.plus(after.atLeast(before).plus(before, -1), 1)
}

// Covers reports whether a has at least as much of each resource as b.
func (a Amount) Covers(b Amount) bool { return a.atLeast(b) == a }

// UsesQuota reports whether tasks with the configuration count against their role's quota.
func UsesQuota(config *aurora.TaskConfig) bool {
	return config.GetProduction() && !taskconfig.IsDedicated(config)
}

// Quota returns a role's limit, what it uses, and what it would use during the update to desired. As in the scheduler,
// the instances that the update touches count, for each resource, with the larger of their totals before and after it.
func (d *Diff) Quota(quota *aurora.GetQuotaResult_, desired *aurora.TaskConfig) (limit, used, needed Amount) {
	var before, freed Amount
	for id, old := range d.configs {
		if !UsesQuota(old) || d.actions[id] == Keep {
			continue
		}
		amount := amountOf(old.Resources)
		freed = freed.plus(amount, 1)
		if d.actions[id] == Update || d.actions[id] == Remove {
			before = before.plus(amount, 1)
		}
	}
	after := Amount{}.plus(amountOf(desired.Resources), len(d.Instances(Add))+len(d.Instances(Update)))
	limit, used = limitAndUse(quota)
	return limit, used, used.plus(freed, -1).plus(before.atLeast(after), 1)
}

// CronQuota is [Diff.Quota] for a cron job that replaces old, which may be nil. As in the scheduler, the old one is
// taken off whatever its tier.
func CronQuota(quota *aurora.GetQuotaResult_, old, next *aurora.JobConfiguration) (limit, used, needed Amount) {
	limit, used = limitAndUse(quota)
	needed = used.plus(amountOf(next.TaskConfig.Resources), int(next.InstanceCount))
	if old != nil {
		needed = needed.plus(amountOf(old.TaskConfig.Resources), -int(old.InstanceCount))
	}
	return limit, used, needed
}

func limitAndUse(quota *aurora.GetQuotaResult_) (limit, used Amount) {
	if quota.Quota != nil {
		limit = amountOf(quota.Quota.Resources)
	}
	if quota.ProdSharedConsumption != nil {
		used = amountOf(quota.ProdSharedConsumption.Resources)
	}
	return limit, used
}
