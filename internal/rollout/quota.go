package rollout

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// Amount is an amount of the resources that quota limits. Its sums are not rounded, since the scheduler's are not.
type Amount struct {
	CPU  float64 `json:"cpu"`  // cores
	RAM  int64   `json:"ram"`  // MB
	Disk int64   `json:"disk"` // MB
}

// String gives the three amounts with their units.
func (a Amount) String() string {
	return fmt.Sprintf("%v cores, %d MB RAM, %d MB disk", math.Round(a.CPU*1e6)/1e6, a.RAM, a.Disk)
}

// The arithmetic of amounts is in functions, since methods would be public through kiruna.QuotaAmount.

// Plus returns the sum of two amounts.
func Plus(a, b Amount) Amount { return Amount{a.CPU + b.CPU, a.RAM + b.RAM, a.Disk + b.Disk} }

// Minus returns the difference of two amounts.
func Minus(a, b Amount) Amount { return Amount{a.CPU - b.CPU, a.RAM - b.RAM, a.Disk - b.Disk} }

// Larger returns the larger amount of each resource.
func Larger(a, b Amount) Amount {
	return Amount{max(a.CPU, b.CPU), max(a.RAM, b.RAM), max(a.Disk, b.Disk)}
}

// Covers reports whether a has at least as much of each resource as b.
func Covers(a, b Amount) bool { return Larger(a, b) == a }

// Rounding is how far two sums of the same cores can differ, if they are added up in another order.
const Rounding = 1e-9

// NearlyCovers is [Covers] but for such a difference.
func NearlyCovers(a, b Amount) bool { return Covers(Plus(a, Amount{CPU: Rounding}), b) }

// QuotaCheck tells whether a role's quota has room for an update.
type QuotaCheck struct {
	Sufficient bool `json:"sufficient"`
	// Applies is false if the update needs no quota: it only removes instances, has started already, or its tasks are
	// dedicated or not in a production tier. The amounts are then zero.
	Applies bool `json:"applies"`
	// Limit is the role's quota, and Used what the role uses now. It would use Needed during the update, and After once
	// that has ended.
	Limit  Amount `json:"limit"`
	Used   Amount `json:"used"`
	Needed Amount `json:"needed"`
	After  Amount `json:"after"`
}

// AmountOf returns the amount of a quota, or of its use. Nil is none.
func AmountOf(aggregate *aurora.ResourceAggregate) Amount {
	return amountOf(cmp.Or(aggregate, new(aurora.ResourceAggregate)).Resources)
}

func amountOf(resources []*aurora.Resource) Amount {
	sum := taskconfig.Sum(resources)
	return Amount{sum.CPU, sum.RAM, sum.Disk}
}

func (a Amount) times(n int32) Amount {
	return Amount{a.CPU * float64(n), a.RAM * int64(n), a.Disk * int64(n)}
}

// UsesQuota reports whether tasks with the configuration count against their role's quota.
func UsesQuota(config *aurora.TaskConfig) bool {
	return config.GetProduction() && !taskconfig.IsDedicated(config)
}

// Quota checks an update to desired. As in the scheduler, the instances that the update touches count, for each
// resource, with the larger of their totals before and after it.
func (d *Diff) Quota(quota *aurora.GetQuotaResult_, desired *aurora.TaskConfig) QuotaCheck {
	var before, after, freed Amount
	for _, id := range d.Instances(Add, Update, Remove, killed) {
		action, old := d.actions[id], d.configs[id]
		if action == Add || action == Update {
			after = Plus(after, amountOf(desired.Resources))
		}
		if old == nil || !UsesQuota(old) {
			continue
		}
		freed = Plus(freed, amountOf(old.Resources))
		if action == Update || action == Remove {
			before = Plus(before, amountOf(old.Resources))
		}
	}
	return checkQuota(quota, Minus(Larger(before, after), freed), Minus(after, freed))
}

// CronQuota is [Diff.Quota] for a cron job that replaces old, which may be nil. As in the scheduler, the old one is
// taken off whatever its tier.
func CronQuota(quota *aurora.GetQuotaResult_, old, next *aurora.JobConfiguration) QuotaCheck {
	growth := amountOf(next.TaskConfig.Resources).times(next.InstanceCount)
	if old != nil {
		growth = Minus(growth, amountOf(old.TaskConfig.Resources).times(old.InstanceCount))
	}
	return checkQuota(quota, growth, growth)
}

// checkQuota takes what a role's use would grow by, during an update and after it.
func checkQuota(quota *aurora.GetQuotaResult_, during, after Amount) QuotaCheck {
	q := QuotaCheck{Applies: true, Limit: AmountOf(quota.Quota), Used: AmountOf(quota.ProdSharedConsumption)}
	q.Needed = Plus(q.Used, during)
	q.After = Plus(q.Used, after)
	q.Sufficient = Covers(q.Limit, q.Needed)
	return q
}
