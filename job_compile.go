package kiruna

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
)

// What this file produces must never change: that would restart every task at its next deploy.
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
		Production:       rpc.NilIfZero(j.Production),
		Tier:             rpc.NilIfZero(j.Tier),
		Resources:        j.resourceSet(),
		Constraints:      constraintSet(j.Constraints),
		MesosFetcherUris: fetcherURISet(j.URIs),
		ContactEmail:     rpc.NilIfZero(j.Contact),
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

func (j Job) instanceCount() int32 { return int32(cmp.Or(j.Instances, 1)) }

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

// allocatedPorts returns the sorted names of the ports that the scheduler must allocate.
func (j Job) allocatedPorts() []string {
	return rpc.SortedSet(append(j.payload().Ports(), j.Ports...))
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
			CoordinatorUrl: p.Coordinator, StatusKey: rpc.NilIfZero(p.StatusKey),
		}}
	}
}

func constraintSet(constraints []Constraint) []*aurora.Constraint {
	constraints = slices.Clone(constraints)
	for i, c := range constraints {
		constraints[i].Values = rpc.SortedSet(c.Values)
	}
	compare := func(c, d Constraint) int {
		return cmp.Or(cmp.Compare(c.Name, d.Name), cmp.Compare(c.Limit, d.Limit),
			countTrue(c.Negated)-countTrue(d.Negated), slices.Compare(c.Values, d.Values))
	}
	var set []*aurora.Constraint
	for _, c := range sortedSetFunc(constraints, compare) {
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

func fetcherURISet(uris []FetchURI) []*aurora.MesosFetcherURI {
	compare := func(u, v FetchURI) int {
		return cmp.Or(cmp.Compare(u.URI, v.URI), cmp.Compare(u.OutputFile, v.OutputFile),
			countTrue(u.Extract)-countTrue(v.Extract), countTrue(u.Cache)-countTrue(v.Cache))
	}
	var set []*aurora.MesosFetcherURI
	for _, u := range sortedSetFunc(uris, compare) {
		set = append(set, &aurora.MesosFetcherURI{
			Value: u.URI, Extract: new(u.Extract), Cache: new(u.Cache), OutputFile: rpc.NilIfZero(u.OutputFile),
		})
	}
	return set
}

func metadataSet(items []KeyValue) []*aurora.Metadata {
	compare := func(a, b KeyValue) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Value, b.Value))
	}
	var set []*aurora.Metadata
	for _, item := range sortedSetFunc(items, compare) {
		set = append(set, &aurora.Metadata{Key: item.Key, Value: item.Value})
	}
	return set
}

// ThermosPayload returns the executor data that [Job.Config] gives a job with Processes, for a task configuration that
// is put together by other means. Unlike Config, it does not validate the job.
func (j Job) ThermosPayload() (string, error) {
	data, err := j.payload().Encode()
	return data, errors.Wrap(err, "encode the Thermos payload")
}

// payload writes out every default, so that spelling one out in a Job changes nothing.
func (j Job) payload() thermos.Job {
	task := thermos.Task{
		Name:             j.Name,
		Resources:        thermos.Resources{CPU: j.CPU, RAM: j.RAM * bytesPerMB, Disk: j.Disk * bytesPerMB, GPU: j.GPU},
		Constraints:      []thermos.Order{}, // the executor cannot read null
		MaxFailures:      valueOr(j.MaxFailedProcesses, 1),
		MaxConcurrency:   j.MaxConcurrency,
		FinalizationWait: wholeSeconds(valueOr(j.FinalizationWait, 30*time.Second)),
	}
	for _, p := range j.Processes {
		task.Processes = append(task.Processes, p.payload())
	}
	for _, names := range j.Order {
		task.Constraints = append(task.Constraints, thermos.Order{Order: names})
	}
	return thermos.Job{
		Cluster: thermos.AnyCluster, Role: j.Role, Environment: j.Environment, Name: j.Name, Task: task,
		HealthCheck: j.HealthCheck.payload(), Lifecycle: j.Lifecycle.payload(), Announce: j.Announce.payload(),
	}
}

func (p Process) payload() thermos.Process {
	return thermos.Process{
		Name:        p.Name,
		Cmdline:     p.Command,
		MaxFailures: valueOr(p.MaxFailures, 1),
		MinDuration: wholeSeconds(valueOr(p.MinDuration, 5*time.Second)),
		Daemon:      p.Daemon,
		Ephemeral:   p.Ephemeral,
		Final:       p.Final,
		Logger:      p.Logs.payload(),
	}
}

func (l *ProcessLogs) payload() *thermos.Logger {
	if l == nil {
		return nil
	}
	logger := &thermos.Logger{Destination: cmp.Or(l.Destination, "file"), Mode: "standard"}
	if l.Rotate {
		logger.Mode = "rotate"
		logger.Rotate = &thermos.Rotate{LogSize: cmp.Or(l.MaxBytes, 100*bytesPerMB), Backups: valueOr(l.Backups, 5)}
	}
	return logger
}

func (h *HealthCheck) payload() *thermos.HealthCheck {
	if h == nil {
		return nil
	}
	check := &thermos.HealthCheck{
		InitialInterval: fractionalSeconds(valueOr(h.InitialInterval, 15*time.Second)),
		Interval:        fractionalSeconds(cmp.Or(h.Interval, 10*time.Second)),
		Timeout:         fractionalSeconds(cmp.Or(h.Timeout, time.Second)),
		MaxFailures:     h.MaxFailures,
		MinSuccesses:    valueOr(h.MinSuccesses, 1),
	}
	if h.Command != "" {
		check.Checker.Shell = &thermos.ShellChecker{Command: h.Command}
		return check
	}
	check.Checker.HTTP = &thermos.HTTPChecker{
		Endpoint: cmp.Or(h.Endpoint, "/health"),
		Response: valueOr(h.ExpectedResponse, "ok"),
		Code:     h.ExpectedStatus,
	}
	return check
}

func (l *Lifecycle) payload() *thermos.Lifecycle {
	switch {
	case l == nil:
		return nil
	case l.Disabled:
		return &thermos.Lifecycle{}
	}
	return &thermos.Lifecycle{HTTP: &thermos.HTTPLifecycle{
		Port:             cmp.Or(l.Port, thermos.HealthPort),
		GracefulEndpoint: cmp.Or(l.GracefulEndpoint, "/quitquitquit"),
		ShutdownEndpoint: cmp.Or(l.ShutdownEndpoint, "/abortabortabort"),
		GracefulWait:     wholeSeconds(valueOr(l.GracefulWait, 5*time.Second)),
		ShutdownWait:     wholeSeconds(valueOr(l.ShutdownWait, 5*time.Second)),
	}}
}

func (a *Announce) payload() *thermos.Announce {
	if a == nil {
		return nil
	}
	announce := &thermos.Announce{PrimaryPort: cmp.Or(a.PrimaryPort, "http"), Portmap: a.Portmap, ZKPath: a.ZKPath}
	if len(a.Portmap) == 0 {
		announce.Portmap = map[string]string{"aurora": announce.PrimaryPort}
		delete(announce.Portmap, announce.PrimaryPort) // a port cannot be its own alias
	}
	return announce
}

// fractionalSeconds rounds once, where Duration.Seconds rounds twice and can turn 1.14s into 1.1400000000000001.
func fractionalSeconds(d time.Duration) float64 {
	return float64(d) / float64(time.Second)
}

func (u Update) settings(instances int) *aurora.JobUpdateSettings {
	strategy, firstSize := u.strategy()
	settings := &aurora.JobUpdateSettings{
		UpdateStrategy:           strategy,
		MaxPerInstanceFailures:   int32(u.MaxPerInstanceFailures),
		MaxFailedInstances:       int32(u.MaxFailedInstances),
		RollbackOnFailure:        !u.NoRollback,
		BlockIfNoPulsesAfterMs:   rpc.NilIfZero(millisRoundedUp(u.Pulse)),
		SlaAware:                 rpc.NilIfZero(u.SLAAware),
		UpdateOnlyTheseInstances: disjointRanges(u.Only, max(instances, task.MaxIDs)-1),
		// The strategy overrides these two, but the scheduler stores them, so they should agree with it.
		UpdateGroupSize:        firstSize,
		WaitForBatchCompletion: strategy.QueueStrategy == nil,
	}
	if !u.NoWatch {
		settings.MinWaitInInstanceRunningMs = millisRoundedUp(cmp.Or(u.Watch, defaultUpdateWatch))
	}
	return settings
}

// strategy returns the update's strategy and how many instances it starts with.
func (u Update) strategy() (*aurora.JobUpdateStrategy, int32) {
	size := int32(cmp.Or(u.Queue, u.BatchSize, 1))
	switch {
	case len(u.Batches) > 0:
		variable := &aurora.VariableBatchJobUpdateStrategy{AutopauseAfterBatch: u.AutoPause}
		for _, n := range u.Batches {
			variable.GroupSizes = append(variable.GroupSizes, int32(n))
		}
		variable.GroupSizes = task.LimitBatches(variable.GroupSizes)
		return &aurora.JobUpdateStrategy{VarBatchStrategy: variable}, variable.GroupSizes[0]
	case u.BatchSize > 0 || u.AutoPause:
		fixed := &aurora.BatchJobUpdateStrategy{GroupSize: size, AutopauseAfterBatch: u.AutoPause}
		return &aurora.JobUpdateStrategy{BatchStrategy: fixed}, size
	default:
		return &aurora.JobUpdateStrategy{QueueStrategy: &aurora.QueueJobUpdateStrategy{GroupSize: size}}, size
	}
}

// disjointRanges merges ranges that overlap, which the scheduler would refuse. It lowers ids to maxID, because the
// scheduler lists every id in memory before it checks them.
func disjointRanges(ranges []InstanceRange, maxID int) []*aurora.Range {
	byFirst := func(a, b InstanceRange) int { return cmp.Compare(a.First, b.First) }
	var set []*aurora.Range
	for _, r := range slices.SortedFunc(slices.Values(ranges), byFirst) {
		first, last := int32(min(r.First, maxID)), int32(min(r.Last, maxID))
		if n := len(set); n > 0 && first <= set[n-1].Last {
			set[n-1].Last = max(set[n-1].Last, last)
		} else {
			set = append(set, &aurora.Range{First: first, Last: last})
		}
	}
	return set
}

// millisRoundedUp never turns a short time into zero, which the scheduler reads as "off".
func millisRoundedUp(d time.Duration) int32 {
	return int32((d + time.Millisecond - 1) / time.Millisecond)
}

// sortedSetFunc returns a sorted copy of items without duplicates.
func sortedSetFunc[T any](items []T, compare func(a, b T) int) []T {
	sorted := slices.SortedFunc(slices.Values(items), compare)
	return slices.CompactFunc(sorted, func(a, b T) bool { return compare(a, b) == 0 })
}

func wholeSeconds(d time.Duration) int64 { return int64(d / time.Second) }

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
