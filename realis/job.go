package realis

import (
	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// AuroraJob builds a job configuration. Its setters change the receiver and return it.
type AuroraJob struct {
	config *aurora.JobConfiguration
	task   *AuroraTask
}

// NewJob returns a job with no instances, which shares its key with a task from [NewTask].
func NewJob() *AuroraJob {
	task := NewTask()
	return &AuroraJob{&aurora.JobConfiguration{Key: task.config.Job, TaskConfig: task.config}, task}
}

// JobConfig returns the configuration itself, not a copy.
func (j *AuroraJob) JobConfig() *aurora.JobConfiguration { return j.config }

// AuroraTask returns the job's own task builder, not a copy.
func (j *AuroraJob) AuroraTask() *AuroraTask { return j.task }

// submission returns the configuration to send.
func (j *AuroraJob) submission() (_ *aurora.JobConfiguration, err error) {
	if j == nil || j.config == nil || j.config.TaskConfig == nil {
		return nil, errors.New("no job given")
	}
	config := *j.config
	task := AuroraTask{config.TaskConfig, j.task.thermos} // the caller may have put in another, through JobConfig
	config.TaskConfig, err = task.submission()
	return &config, err
}

// Role sets the role in the job's key, and makes it the owner of the job and of its task.
func (j *AuroraJob) Role(role string) *AuroraJob {
	j.task.Role(role)
	j.config.Owner = &aurora.Identity{User: role}
	j.task.config.Owner = j.config.Owner
	return j
}

// InstanceCount sets the number of instances.
func (j *AuroraJob) InstanceCount(n int32) *AuroraJob {
	j.config.InstanceCount = n
	return j
}

// GetInstanceCount returns what [AuroraJob.InstanceCount] set.
func (j *AuroraJob) GetInstanceCount() int32 { return j.config.InstanceCount }

// CronSchedule sets the schedule, which only the scheduler checks.
func (j *AuroraJob) CronSchedule(schedule string) *AuroraJob {
	j.config.CronSchedule = &schedule
	return j
}

// CronCollisionPolicy says what happens when the last run is still going. The default is KILL_EXISTING.
func (j *AuroraJob) CronCollisionPolicy(policy aurora.CronCollisionPolicy) *AuroraJob {
	j.config.CronCollisionPolicy = policy
	return j
}

// Environment calls [AuroraTask.Environment].
func (j *AuroraJob) Environment(env string) *AuroraJob {
	j.task.Environment(env)
	return j
}

// Name calls [AuroraTask.Name].
func (j *AuroraJob) Name(name string) *AuroraJob {
	j.task.Name(name)
	return j
}

// ExecutorName calls [AuroraTask.ExecutorName].
func (j *AuroraJob) ExecutorName(name string) *AuroraJob {
	j.task.ExecutorName(name)
	return j
}

// ExecutorData calls [AuroraTask.ExecutorData].
func (j *AuroraJob) ExecutorData(data string) *AuroraJob {
	j.task.ExecutorData(data)
	return j
}

// CPU calls [AuroraTask.CPU].
func (j *AuroraJob) CPU(cores float64) *AuroraJob {
	j.task.CPU(cores)
	return j
}

// RAM calls [AuroraTask.RAM].
func (j *AuroraJob) RAM(mib int64) *AuroraJob {
	j.task.RAM(mib)
	return j
}

// Disk calls [AuroraTask.Disk].
func (j *AuroraJob) Disk(mib int64) *AuroraJob {
	j.task.Disk(mib)
	return j
}

// GPU calls [AuroraTask.GPU].
func (j *AuroraJob) GPU(gpus int64) *AuroraJob {
	j.task.GPU(gpus)
	return j
}

// Tier calls [AuroraTask.Tier].
func (j *AuroraJob) Tier(tier string) *AuroraJob {
	j.task.Tier(tier)
	return j
}

// MaxFailure calls [AuroraTask.MaxFailure].
func (j *AuroraJob) MaxFailure(failures int32) *AuroraJob {
	j.task.MaxFailure(failures)
	return j
}

// IsService calls [AuroraTask.IsService].
func (j *AuroraJob) IsService(isService bool) *AuroraJob {
	j.task.IsService(isService)
	return j
}

// Priority calls [AuroraTask.Priority].
func (j *AuroraJob) Priority(priority int32) *AuroraJob {
	j.task.Priority(priority)
	return j
}

// Production calls [AuroraTask.Production].
func (j *AuroraJob) Production(production bool) *AuroraJob {
	j.task.Production(production)
	return j
}

// AddURIs calls [AuroraTask.AddURIs].
func (j *AuroraJob) AddURIs(extract, cache bool, uris ...string) *AuroraJob {
	j.task.AddURIs(extract, cache, uris...)
	return j
}

// AddLabel calls [AuroraTask.AddLabel].
func (j *AuroraJob) AddLabel(key, value string) *AuroraJob {
	j.task.AddLabel(key, value)
	return j
}

// AddNamedPorts calls [AuroraTask.AddNamedPorts].
func (j *AuroraJob) AddNamedPorts(names ...string) *AuroraJob {
	j.task.AddNamedPorts(names...)
	return j
}

// AddPorts calls [AuroraTask.AddPorts].
func (j *AuroraJob) AddPorts(n int) *AuroraJob {
	j.task.AddPorts(n)
	return j
}

// AddValueConstraint calls [AuroraTask.AddValueConstraint].
func (j *AuroraJob) AddValueConstraint(attribute string, negated bool, values ...string) *AuroraJob {
	j.task.AddValueConstraint(attribute, negated, values...)
	return j
}

// AddLimitConstraint calls [AuroraTask.AddLimitConstraint].
func (j *AuroraJob) AddLimitConstraint(attribute string, limit int32) *AuroraJob {
	j.task.AddLimitConstraint(attribute, limit)
	return j
}

// AddDedicatedConstraint calls [AuroraTask.AddDedicatedConstraint].
func (j *AuroraJob) AddDedicatedConstraint(role, name string) *AuroraJob {
	j.task.AddDedicatedConstraint(role, name)
	return j
}

// Container calls [AuroraTask.Container].
func (j *AuroraJob) Container(container Container) *AuroraJob {
	j.task.Container(container)
	return j
}

// ThermosExecutor calls [AuroraTask.ThermosExecutor].
func (j *AuroraJob) ThermosExecutor(thermos ThermosExecutor) *AuroraJob {
	j.task.ThermosExecutor(thermos)
	return j
}

// PartitionPolicy says whether a task whose host is cut off is replaced, and after how many seconds.
func (j *AuroraJob) PartitionPolicy(reschedule bool, delay int64) *AuroraJob {
	j.task.PartitionPolicy(aurora.PartitionPolicy{Reschedule: reschedule, DelaySecs: &delay})
	return j
}

// BuildThermosPayload calls [AuroraTask.BuildThermosPayload].
func (j *AuroraJob) BuildThermosPayload() error { return j.task.BuildThermosPayload() }

// JobKey calls [AuroraTask.JobKey].
func (j *AuroraJob) JobKey() aurora.JobKey { return j.task.JobKey() }

// TaskConfig calls [AuroraTask.TaskConfig].
func (j *AuroraJob) TaskConfig() *aurora.TaskConfig { return j.task.TaskConfig() }
