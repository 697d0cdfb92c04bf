package sim

import (
	"fmt"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// A pool is one of the four kinds of consumption. Only prodShared is held to a quota.
type pool struct{ production, dedicated bool }

var prodShared = pool{production: true}

func (c *config) pool() pool { return pool{*c.Production, c.dedicated} }

// usage returns what a role's jobs, other than except, take from a pool.
func (s *Scheduler) usage(role string, p pool, except *job) resources {
	var sum resources
	for _, j := range s.jobsOf(role) {
		if j != except {
			sum = sum.plus(j.usage(p, orZero(j.activeUpdate()).diff), 1)
		}
	}
	return sum
}

// usage counts the larger of old and new for instances in the update d, and the larger of template
// and tasks for a cron job.
func (j *job) usage(p pool, d diff) resources {
	settled := layout{}
	for id, t := range j.active {
		if d.before[id] == nil && d.after[id] == nil {
			settled[id] = t.config
		}
	}
	sum := settled.usage(p).plus(d.before.usage(p).atLeast(d.after.usage(p)), 1)
	if j.cron != nil && j.cron.config.pool() == p {
		return sum.atLeast(j.cron.requested())
	}
	return sum
}

func (l layout) usage(p pool) resources {
	var sum resources
	for _, id := range l.ids() {
		if l[id].pool() == p {
			sum = sum.plus(l[id].requested, 1)
		}
	}
	return sum
}

func (c *cronJob) requested() resources {
	return resources{}.plus(c.config.requested, int(c.template.InstanceCount))
}

func (s *Scheduler) checkAddition(c *config, count int32) *aurora.Response {
	if c.pool() != prodShared {
		return nil
	}
	return s.checkQuota(c.Job.Role, s.usage(c.Job.Role, prodShared, nil).plus(c.requested, int(count)))
}

func (s *Scheduler) checkUpdateQuota(c *config, d diff) *aurora.Response {
	if c.pool() != prodShared || len(d.after) == 0 {
		return nil
	}
	j := s.jobOrEmpty(*c.Job)
	return s.checkQuota(j.key.Role, s.usage(j.key.Role, prodShared, j).plus(j.usage(prodShared, d), 1))
}

func (s *Scheduler) checkCronQuota(j *job, entry *cronJob) *aurora.Response {
	if !*entry.config.Production {
		return nil
	}
	want := s.usage(j.key.Role, prodShared, nil).plus(entry.requested(), 1)
	if j.cron != nil {
		want = want.plus(j.cron.requested(), -1)
	}
	return s.checkQuota(j.key.Role, want)
}

func (s *Scheduler) checkQuota(role string, want resources) *aurora.Response {
	if over := excess(want, s.quotas[role]); len(over) > 0 {
		return invalid("Insufficient resource quota: %s", strings.Join(over, "; "))
	}
	return nil
}

func excess(want, quota resources) []string {
	var over []string
	for kind, unit := range []string{cpu: "core(s)", ram: "MB", disk: "MB"} {
		if by := want[kind] - quota[kind]; by > 0 { // the real sums are not rounded either
			over = append(over, fmt.Sprintf("%s quota exceeded by %.2f %s", resourceNames[kind], by, unit))
		}
	}
	return over
}

func (r resources) aggregate() *aurora.ResourceAggregate {
	return &aurora.ResourceAggregate{Resources: []*aurora.Resource{
		{RamMb: new(int64(r[ram]))}, {DiskMb: new(int64(r[disk]))}, {NumCpus: new(r[cpu])},
	}}
}

func (r resources) quotaText() string {
	return fmt.Sprintf("IResourceAggregate{resources=[IResource{setField=RAM_MB, value=%.0f}, "+
		"IResource{setField=DISK_MB, value=%.0f}, IResource{setField=NUM_CPUS, value=%s}]}",
		r[ram], r[disk], doubleText(r[cpu]))
}

func checkNotBlank(s string) *aurora.Response {
	switch {
	case s == null:
		return bareFailure()
	case blank(s):
		return blankArgument()
	}
	return nil
}

func (s *Scheduler) getQuota(a *aurora.ReadOnlySchedulerGetQuotaArgs) *aurora.Response {
	if refusal := checkNotBlank(a.OwnerRole); refusal != nil {
		return refusal
	}
	usage := func(p pool) *aurora.ResourceAggregate { return s.usage(a.OwnerRole, p, nil).aggregate() }
	return result(&aurora.Result_{GetQuotaResult_: &aurora.GetQuotaResult_{
		Quota:                       s.quotas[a.OwnerRole].aggregate(),
		ProdSharedConsumption:       usage(prodShared),
		NonProdSharedConsumption:    usage(pool{}),
		ProdDedicatedConsumption:    usage(pool{production: true, dedicated: true}),
		NonProdDedicatedConsumption: usage(pool{dedicated: true}),
	}})
}

func (s *Scheduler) setQuota(a *aurora.AuroraAdminSetQuotaArgs) *aurora.Response {
	if refusal := checkNotBlank(a.OwnerRole); refusal != nil {
		return refusal
	}
	if a.Quota == nil {
		return bareFailure()
	}
	given := map[string]bool{}
	for _, r := range a.Quota.Resources {
		given[resourceName(r)] = true
	}
	quota, used := total(a.Quota.Resources), s.usage(a.OwnerRole, prodShared, nil)
	switch {
	case len(a.Quota.Resources) > 3:
		return failure("Too many resource values in quota.")
	case !given[resourceNames[cpu]] || !given[resourceNames[ram]] || !given[resourceNames[disk]]:
		return failure("Quota resources must be exactly: [CPUS, RAM_MB, DISK_MB]")
	case min(quota[cpu], quota[ram], quota[disk]) < 0:
		return invalid("Negative values in: %s", quota.quotaText())
	case len(excess(used, quota)) > 0:
		return invalid("Quota: %s is less then current prod reservation: "+
			"ResourceBag{resourceVectors={CPUS=%s, RAM_MB=%s, DISK_MB=%s}}",
			quota.quotaText(), doubleText(used[cpu]), doubleText(used[ram]), doubleText(used[disk]))
	}
	s.quotas[a.OwnerRole] = quota
	return done()
}
