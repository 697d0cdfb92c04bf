package realis

import (
	"slices"
	"strconv"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
)

// AuroraTask builds a task configuration. Its setters change the receiver and return it.
type AuroraTask struct {
	config  *aurora.TaskConfig
	thermos *ThermosExecutor // may be nil
}

// NewTask returns a task with an empty key, a Mesos container, and zero CPU, RAM and disk.
func NewTask() *AuroraTask {
	t := &AuroraTask{config: &aurora.TaskConfig{Job: new(aurora.JobKey)}}
	return t.CPU(0).RAM(0).Disk(0).Container(NewMesosContainer())
}

// TaskFromThrift returns a builder that starts from a complete copy of config.
func TaskFromThrift(config *aurora.TaskConfig) *AuroraTask {
	if config == nil {
		return NewTask()
	}
	t := &AuroraTask{config: deepcopy.Of(config)}
	if t.config.Job == nil {
		t.config.Job = new(aurora.JobKey)
	}
	return t
}

// Clone returns a complete copy, which shares nothing with t.
func (t *AuroraTask) Clone() *AuroraTask {
	c := TaskFromThrift(t.config)
	c.thermos = t.thermos.Clone()
	return c
}

// TaskConfig returns the configuration itself, not a copy. Fields that have no setter are set through it.
func (t *AuroraTask) TaskConfig() *aurora.TaskConfig { return t.config }

// JobKey returns a copy of the job's key.
func (t *AuroraTask) JobKey() aurora.JobKey { return *t.config.Job }

// Role sets the role in the job's key. It does not set the owner.
func (t *AuroraTask) Role(role string) *AuroraTask {
	t.config.Job.Role = role
	return t
}

// Environment sets the environment in the job's key.
func (t *AuroraTask) Environment(env string) *AuroraTask {
	t.config.Job.Environment = env
	return t
}

// Name sets the name in the job's key.
func (t *AuroraTask) Name(name string) *AuroraTask {
	t.config.Job.Name = name
	return t
}

// ExecutorName names the executor. A Thermos executor, if attached, overwrites it.
func (t *AuroraTask) ExecutorName(name string) *AuroraTask {
	t.executor().Name = name
	return t
}

// ExecutorData sets the text that the executor gets. A Thermos executor, if attached, overwrites it.
func (t *AuroraTask) ExecutorData(data string) *AuroraTask {
	t.executor().Data = data
	return t
}

func (t *AuroraTask) executor() *aurora.ExecutorConfig {
	if t.config.ExecutorConfig == nil {
		t.config.ExecutorConfig = new(aurora.ExecutorConfig)
	}
	return t.config.ExecutorConfig
}

// CPU sets the number of cores, which may have a fraction.
func (t *AuroraTask) CPU(cores float64) *AuroraTask {
	t.resource((*aurora.Resource).IsSetNumCpus).NumCpus = &cores
	return t
}

// RAM sets the memory, in MiB.
func (t *AuroraTask) RAM(mib int64) *AuroraTask {
	t.resource((*aurora.Resource).IsSetRamMb).RamMb = &mib
	return t
}

// Disk sets the disk space, in MiB.
func (t *AuroraTask) Disk(mib int64) *AuroraTask {
	t.resource((*aurora.Resource).IsSetDiskMb).DiskMb = &mib
	return t
}

// GPU sets the number of GPUs. A cluster without them refuses even zero.
func (t *AuroraTask) GPU(gpus int64) *AuroraTask {
	t.resource((*aurora.Resource).IsSetNumGpus).NumGpus = &gpus
	return t
}

// resource returns the resource of a kind, or appends an empty one.
func (t *AuroraTask) resource(ofKind func(*aurora.Resource) bool) *aurora.Resource {
	for _, r := range t.config.Resources {
		if r != nil && ofKind(r) {
			return r
		}
	}
	r := new(aurora.Resource)
	t.config.Resources = append(t.config.Resources, r)
	return r
}

// AddNamedPorts asks for a port under each name.
func (t *AuroraTask) AddNamedPorts(names ...string) *AuroraTask {
	for _, name := range names {
		t.config.Resources = append(t.config.Resources, &aurora.Resource{NamedPort: &name})
	}
	return t
}

// AddPorts asks for n more ports, named org.apache.aurora.port.N. N counts on from the ports that the task has.
func (t *AuroraTask) AddPorts(n int) *AuroraTask {
	var taken []string
	for _, r := range t.config.Resources {
		if r != nil && r.NamedPort != nil {
			taken = append(taken, *r.NamedPort)
		}
	}
	for number := len(taken); n > 0; number++ {
		if name := "org.apache.aurora.port." + strconv.Itoa(number); !slices.Contains(taken, name) {
			t.AddNamedPorts(name)
			n--
		}
	}
	return t
}

// Tier sets the tier. The scheduler refuses an empty one; without this call, it uses its default.
func (t *AuroraTask) Tier(tier string) *AuroraTask {
	t.config.Tier = &tier
	return t
}

// MaxFailure sets how many times the task may fail.
func (t *AuroraTask) MaxFailure(failures int32) *AuroraTask {
	t.config.MaxTaskFailures = failures
	return t
}

// IsService has the scheduler replace the task whenever it ends. Only a service can be updated.
func (t *AuroraTask) IsService(isService bool) *AuroraTask {
	t.config.IsService = isService
	return t
}

// Priority ranks the task among its role's, for preemption.
func (t *AuroraTask) Priority(priority int32) *AuroraTask {
	t.config.Priority = priority
	return t
}

// Production sets a legacy flag. The scheduler goes by the tier.
func (t *AuroraTask) Production(production bool) *AuroraTask {
	t.config.Production = &production
	return t
}

// AddURIs adds files for the Mesos fetcher.
func (t *AuroraTask) AddURIs(extract, cache bool, uris ...string) *AuroraTask {
	for _, uri := range uris {
		t.config.MesosFetcherUris = append(t.config.MesosFetcherUris,
			&aurora.MesosFetcherURI{Value: uri, Extract: new(extract), Cache: new(cache)})
	}
	return t
}

// AddLabel adds an item of metadata.
func (t *AuroraTask) AddLabel(key, value string) *AuroraTask {
	t.config.Metadata = append(t.config.Metadata, &aurora.Metadata{Key: key, Value: value})
	return t
}

// AddValueConstraint admits the hosts whose attribute has one of the values or, if negated, none of them.
func (t *AuroraTask) AddValueConstraint(attribute string, negated bool, values ...string) *AuroraTask {
	return t.constrain(attribute, aurora.TaskConstraint{Value: &aurora.ValueConstraint{Negated: negated, Values: slices.Clone(values)}})
}

// AddLimitConstraint sets how many of the job's tasks may share one value of a host attribute.
func (t *AuroraTask) AddLimitConstraint(attribute string, limit int32) *AuroraTask {
	return t.constrain(attribute, aurora.TaskConstraint{Limit: &aurora.LimitConstraint{Limit: limit}})
}

// AddDedicatedConstraint runs the task on the hosts that are dedicated to role/name.
func (t *AuroraTask) AddDedicatedConstraint(role, name string) *AuroraTask {
	return t.AddValueConstraint(dedicatedAttribute, false, role+"/"+name)
}

func (t *AuroraTask) constrain(attribute string, rule aurora.TaskConstraint) *AuroraTask {
	t.config.Constraints = append(t.config.Constraints, &aurora.Constraint{Name: attribute, Constraint: &rule})
	return t
}

// Container replaces the container.
func (t *AuroraTask) Container(container Container) *AuroraTask {
	t.config.Container = container.Build()
	return t
}

// PartitionPolicy says what becomes of the task when its host is cut off.
func (t *AuroraTask) PartitionPolicy(policy aurora.PartitionPolicy) *AuroraTask {
	t.config.PartitionPolicy = &policy
	return t
}

// ThermosExecutor attaches a shallow copy of thermos. Its payload is built when the task is submitted.
func (t *AuroraTask) ThermosExecutor(thermos ThermosExecutor) *AuroraTask {
	t.thermos = &thermos
	return t
}

// BuildThermosPayload sets the executor's name and data from the attached Thermos executor, if there is one. The same
// task always gives the same data.
func (t *AuroraTask) BuildThermosPayload() error {
	if t.thermos == nil {
		return nil
	}
	data, err := t.thermos.payload(t.config)
	if err != nil {
		return err
	}
	t.ExecutorName(aurora.AURORA_EXECUTOR_NAME).ExecutorData(data)
	return nil
}

// submission builds the payload, and returns a copy of the configuration without the repeats that a Thrift set cannot
// hold.
func (t *AuroraTask) submission() (*aurora.TaskConfig, error) {
	if err := t.BuildThermosPayload(); err != nil {
		return nil, err
	}
	config := deepcopy.Of(t.config)
	for _, c := range config.Constraints {
		if c != nil && c.Constraint != nil && c.Constraint.Value != nil {
			rule := c.Constraint.Value
			rule.Values = slices.Compact(slices.Sorted(slices.Values(rule.Values)))
		}
	}
	config.Constraints = distinct(config.Constraints, (*aurora.Constraint).Equals)
	config.Resources = distinct(config.Resources, (*aurora.Resource).Equals)
	config.Metadata = distinct(config.Metadata, (*aurora.Metadata).Equals)
	config.MesosFetcherUris = distinct(config.MesosFetcherUris, (*aurora.MesosFetcherURI).Equals)
	return config, nil
}

// match says which stored configurations stand for the task. An owner that is the role, as [AuroraJob.Role] sets it,
// was not named by the user, and gorealis dropped it from updates.
func (t *AuroraTask) match() (m rollout.Match, err error) {
	owner := t.config.Owner
	m.AnyOwner = owner == nil || owner.User == "" || owner.User == t.config.Job.Role
	if t.thermos != nil {
		m.OtherData, err = t.thermos.gorealisPayload(t.config)
	}
	return m, err
}

func distinct[T any](items []T, equal func(a, b T) bool) []T {
	var set []T
	for _, item := range items {
		if !slices.ContainsFunc(set, func(other T) bool { return equal(item, other) }) {
			set = append(set, item)
		}
	}
	return set
}
