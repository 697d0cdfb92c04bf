package kiruna

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// What this file and thermos_payload.go produce is frozen: a change would restart every task at its next deploy.
// Sets are sorted and free of duplicates, which the generated writers refuse. A new field of Job must add nothing while
// it is zero. Validate has checked that each number fits the type it is converted to.

// productionTier is the one production tier of a scheduler with the stock tiers.
const productionTier = "preferred"

// compile validates the job and builds its task configuration.
func (j Job) compile() (*aurora.TaskConfig, error) {
	if err := j.Validate(); err != nil {
		return nil, err
	}
	executor, err := j.executorConfig()
	if err != nil {
		return nil, err
	}
	task := &aurora.TaskConfig{
		Job:              new(j.Key()),
		Owner:            j.identity(),
		IsService:        j.Service,
		Priority:         int32(j.Priority),
		MaxTaskFailures:  int32(j.MaxTaskFailures),
		Production:       nilIfZero(j.Production),
		Tier:             nilIfZero(j.Tier),
		Resources:        j.resourceSet(),
		Constraints:      constraintSet(j.Constraints),
		MesosFetcherUris: fetcherURISet(j.URIs),
		ContactEmail:     nilIfZero(j.Contact),
		ExecutorConfig:   executor,
		Metadata:         metadataSet(j.Metadata),
		PartitionPolicy:  j.Partition.thrift(),
		SlaPolicy:        j.SLA.thrift(),
		Container:        j.container(),
	}
	if j.Production && j.Tier == "" {
		task.Tier = new(productionTier)
	}
	if len(j.Links) > 0 {
		task.TaskLinks = maps.Clone(j.Links)
	}
	return task, nil
}

func (j Job) instanceCount() int32 {
	return int32(cmp.Or(j.Instances, 1))
}

func (j Job) identity() *aurora.Identity {
	user := valueOr(j.Owner, j.Role)
	if user == "" {
		return nil
	}
	return &aurora.Identity{User: user}
}

func (j Job) resourceSet() []*aurora.Resource {
	set := []*aurora.Resource{{NumCpus: new(j.CPU)}, {RamMb: new(j.RAM)}, {DiskMb: new(j.Disk)}}
	if j.GPU > 0 {
		set = append(set, &aurora.Resource{NumGpus: new(int64(j.GPU))})
	}
	if j.IPAddr > 0 {
		set = append(set, &aurora.Resource{IpAddr: new(int64(j.IPAddr))})
	}
	for _, port := range j.allocatedPorts() {
		set = append(set, &aurora.Resource{NamedPort: new(port)})
	}
	return set
}

func (j Job) executorConfig() (*aurora.ExecutorConfig, error) {
	var config *aurora.ExecutorConfig
	if j.Executor != nil {
		config = &aurora.ExecutorConfig{Name: j.Executor.Name, Data: j.Executor.Data}
	}
	if len(j.Processes) == 0 {
		return config, nil
	}
	if config == nil {
		config = &aurora.ExecutorConfig{Name: aurora.AURORA_EXECUTOR_NAME}
	}
	var err error
	config.Data, err = j.ThermosPayload()
	return config, err
}

func (j Job) container() *aurora.Container {
	if j.Docker != nil {
		docker := &aurora.DockerContainer{Image: j.Docker.Image}
		for _, p := range j.Docker.Parameters {
			docker.Parameters = append(docker.Parameters, &aurora.DockerParameter{Name: p.Key, Value: p.Value})
		}
		return &aurora.Container{Docker: docker}
	}
	mesos := &aurora.MesosContainer{Image: j.Image.thrift()}
	for _, v := range j.Volumes {
		volume := &aurora.Volume{HostPath: v.HostPath, ContainerPath: v.ContainerPath, Mode: aurora.Mode_RW}
		if v.ReadOnly {
			volume.Mode = aurora.Mode_RO
		}
		mesos.Volumes = append(mesos.Volumes, volume)
	}
	return &aurora.Container{Mesos: mesos}
}

func (i *Image) thrift() *aurora.Image {
	switch {
	case i == nil:
		return nil
	case i.AppcID != "":
		return &aurora.Image{Appc: &aurora.AppcImage{Name: i.Name, ImageId: i.AppcID}}
	default:
		return &aurora.Image{Docker: &aurora.DockerImage{Name: i.Name, Tag: i.Tag}}
	}
}

func (p *PartitionPolicy) thrift() *aurora.PartitionPolicy {
	if p == nil {
		return nil
	}
	return &aurora.PartitionPolicy{Reschedule: p.Reschedule, DelaySecs: new(wholeSeconds(p.Delay))}
}

func (p *SLAPolicy) thrift() *aurora.SlaPolicy {
	switch {
	case p == nil:
		return nil
	case p.Count != nil:
		return &aurora.SlaPolicy{CountSlaPolicy: &aurora.CountSlaPolicy{
			Count: int64(*p.Count), DurationSecs: wholeSeconds(p.Duration),
		}}
	case p.Percentage != nil:
		return &aurora.SlaPolicy{PercentageSlaPolicy: &aurora.PercentageSlaPolicy{
			Percentage: *p.Percentage, DurationSecs: wholeSeconds(p.Duration),
		}}
	default:
		return &aurora.SlaPolicy{CoordinatorSlaPolicy: &aurora.CoordinatorSlaPolicy{
			CoordinatorUrl: p.Coordinator, StatusKey: nilIfZero(p.StatusKey),
		}}
	}
}

func constraintSet(constraints []Constraint) []*aurora.Constraint {
	constraints = slices.Clone(constraints)
	for i, c := range constraints {
		constraints[i].Values = sortedSetFunc(c.Values, cmp.Compare)
	}
	var set []*aurora.Constraint
	for _, c := range sortedSetFunc(constraints, Constraint.compare) {
		rule := &aurora.TaskConstraint{}
		if c.Limit > 0 {
			rule.Limit = &aurora.LimitConstraint{Limit: int32(c.Limit)}
		} else {
			rule.Value = &aurora.ValueConstraint{Negated: c.Negated, Values: c.Values}
		}
		set = append(set, &aurora.Constraint{Name: c.Name, Constraint: rule})
	}
	return set
}

func (c Constraint) compare(d Constraint) int {
	return cmp.Or(
		cmp.Compare(c.Name, d.Name),
		cmp.Compare(c.Limit, d.Limit),
		falseFirst(c.Negated, d.Negated),
		slices.Compare(c.Values, d.Values),
	)
}

func fetcherURISet(uris []FetchURI) []*aurora.MesosFetcherURI {
	var set []*aurora.MesosFetcherURI
	for _, u := range sortedSetFunc(uris, FetchURI.compare) {
		set = append(set, &aurora.MesosFetcherURI{
			Value: u.URI, Extract: new(u.Extract), Cache: new(u.Cache), OutputFile: nilIfZero(u.OutputFile),
		})
	}
	return set
}

func (u FetchURI) compare(v FetchURI) int {
	return cmp.Or(
		cmp.Compare(u.URI, v.URI),
		cmp.Compare(u.OutputFile, v.OutputFile),
		falseFirst(u.Extract, v.Extract),
		falseFirst(u.Cache, v.Cache),
	)
}

func metadataSet(items []KeyValue) []*aurora.Metadata {
	var set []*aurora.Metadata
	for _, item := range sortedSetFunc(items, KeyValue.compare) {
		set = append(set, &aurora.Metadata{Key: item.Key, Value: item.Value})
	}
	return set
}

func (a KeyValue) compare(b KeyValue) int {
	return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Value, b.Value))
}

// sortedSetFunc returns a sorted copy of items without duplicates.
func sortedSetFunc[T any](items []T, compare func(a, b T) int) []T {
	sorted := slices.SortedFunc(slices.Values(items), compare)
	return slices.CompactFunc(sorted, func(a, b T) bool { return compare(a, b) == 0 })
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	default:
		return 1
	}
}

func wholeSeconds(d time.Duration) int64 {
	return int64(d / time.Second)
}

func nilIfZero[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
