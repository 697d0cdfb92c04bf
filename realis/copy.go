package realis

import (
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// copyConfig returns a deep copy. A trip through Thrift would refuse a configuration that is still half built.
func copyConfig(config *aurora.TaskConfig) *aurora.TaskConfig {
	c := *config
	c.Job, c.Owner, c.ExecutorConfig = clone(c.Job), clone(c.Owner), clone(c.ExecutorConfig)
	c.Production, c.Tier, c.ContactEmail = clone(c.Production), clone(c.Tier), clone(c.ContactEmail)
	c.TaskLinks, c.Metadata = maps.Clone(c.TaskLinks), cloneEach(c.Metadata)
	c.Resources = cloneEach(c.Resources, func(r *aurora.Resource) {
		r.NumCpus, r.RamMb, r.DiskMb = clone(r.NumCpus), clone(r.RamMb), clone(r.DiskMb)
		r.NamedPort, r.NumGpus, r.IpAddr = clone(r.NamedPort), clone(r.NumGpus), clone(r.IpAddr)
	})
	c.Constraints = cloneEach(c.Constraints, func(k *aurora.Constraint) {
		k.Constraint = clone(k.Constraint, func(rule *aurora.TaskConstraint) {
			rule.Limit = clone(rule.Limit)
			rule.Value = clone(rule.Value, func(v *aurora.ValueConstraint) { v.Values = slices.Clone(v.Values) })
		})
	})
	c.MesosFetcherUris = cloneEach(c.MesosFetcherUris, func(u *aurora.MesosFetcherURI) {
		u.Extract, u.Cache, u.OutputFile = clone(u.Extract), clone(u.Cache), clone(u.OutputFile)
	})
	c.PartitionPolicy = clone(c.PartitionPolicy, func(p *aurora.PartitionPolicy) { p.DelaySecs = clone(p.DelaySecs) })
	c.SlaPolicy = clone(c.SlaPolicy, func(p *aurora.SlaPolicy) {
		p.CountSlaPolicy, p.PercentageSlaPolicy = clone(p.CountSlaPolicy), clone(p.PercentageSlaPolicy)
		p.CoordinatorSlaPolicy = clone(p.CoordinatorSlaPolicy, func(p *aurora.CoordinatorSlaPolicy) { p.StatusKey = clone(p.StatusKey) })
	})
	c.Container = clone(c.Container, func(k *aurora.Container) {
		k.Docker = clone(k.Docker, func(d *aurora.DockerContainer) { d.Parameters = cloneEach(d.Parameters) })
		k.Mesos = clone(k.Mesos, func(m *aurora.MesosContainer) {
			m.Volumes = cloneEach(m.Volumes)
			m.Image = clone(m.Image, func(i *aurora.Image) { i.Docker, i.Appc = clone(i.Docker), clone(i.Appc) })
		})
	})
	return &c
}

// clone copies *p, unless p is nil. deepen replaces what the copy still shares with it.
func clone[T any](p *T, deepen ...func(*T)) *T {
	if p == nil {
		return nil
	}
	p = new(*p)
	for _, f := range deepen {
		f(p)
	}
	return p
}

func cloneEach[T any](items []*T, deepen ...func(*T)) []*T {
	items = slices.Clone(items)
	for i, item := range items {
		items[i] = clone(item, deepen...)
	}
	return items
}
