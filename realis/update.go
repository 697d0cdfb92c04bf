package realis

import (
	"math"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// JobUpdate builds an update request. Its setters change the receiver and return it.
type JobUpdate struct {
	task      *AuroraTask
	instances int32
	settings  aurora.JobUpdateSettings
}

// NewJobUpdate returns an update to no instances of a task from [NewTask]. By default it takes one instance at a time,
// watches it for 45 s, and rolls back at the first failure.
func NewJobUpdate() *JobUpdate { return newJobUpdate(NewTask()) }

// JobUpdateFromAuroraTask is [NewJobUpdate] with a clone of task.
func JobUpdateFromAuroraTask(task *AuroraTask) *JobUpdate { return newJobUpdate(task.Clone()) }

// JobUpdateFromConfig is [NewJobUpdate] with a copy of config.
func JobUpdateFromConfig(config *aurora.TaskConfig) *JobUpdate {
	return newJobUpdate(TaskFromThrift(config))
}

func newJobUpdate(task *AuroraTask) *JobUpdate {
	return (&JobUpdate{task: task}).BatchSize(1).WatchTime(45 * time.Second).RollbackOnFail(true)
}

// submission returns the request to send.
func (u *JobUpdate) submission() (*aurora.JobUpdateRequest, error) {
	if u == nil || u.task == nil {
		return nil, errors.New("no update given")
	}
	config, err := u.task.submission()
	settings := u.settings
	settings.UpdateOnlyTheseInstances = distinct(settings.UpdateOnlyTheseInstances, (*aurora.Range).Equals)
	return &aurora.JobUpdateRequest{TaskConfig: config, InstanceCount: u.instances, Settings: &settings}, err
}

func milliseconds(d time.Duration) int32 {
	return int32(max(math.MinInt32, min(d.Milliseconds(), math.MaxInt32)))
}

// InstanceCount sets the size of the job once the update has ended.
func (u *JobUpdate) InstanceCount(n int32) *JobUpdate {
	u.instances = n
	return u
}

// BatchSize sets how many instances are taken at a time, unless there is a strategy.
func (u *JobUpdate) BatchSize(size int32) *JobUpdate {
	u.settings.UpdateGroupSize = size
	return u
}

// WaitForBatchCompletion chooses batches rather than a queue, unless there is a strategy.
func (u *JobUpdate) WaitForBatchCompletion(wait bool) *JobUpdate {
	u.settings.WaitForBatchCompletion = wait
	return u
}

// WatchTime sets how long an instance must stay running, in whole milliseconds.
func (u *JobUpdate) WatchTime(d time.Duration) *JobUpdate {
	u.settings.MinWaitInInstanceRunningMs = milliseconds(d)
	return u
}

// MaxPerInstanceFailures sets how many failures are tolerated before an instance counts as failed.
func (u *JobUpdate) MaxPerInstanceFailures(n int32) *JobUpdate {
	u.settings.MaxPerInstanceFailures = n
	return u
}

// MaxFailedInstances sets how many failed instances are tolerated before the update fails.
func (u *JobUpdate) MaxFailedInstances(n int32) *JobUpdate {
	u.settings.MaxFailedInstances = n
	return u
}

// RollbackOnFail says whether an update that fails is rolled back.
func (u *JobUpdate) RollbackOnFail(rollback bool) *JobUpdate {
	u.settings.RollbackOnFailure = rollback
	return u
}

// PulseIntervalTimeout lets the update move only while pulses come within d of each other. Zero needs none.
func (u *JobUpdate) PulseIntervalTimeout(d time.Duration) *JobUpdate {
	u.settings.BlockIfNoPulsesAfterMs = new(milliseconds(d))
	return u
}

// QueueUpdateStrategy replaces the strategy with one that keeps up to size instances in progress.
func (u *JobUpdate) QueueUpdateStrategy(size int32) *JobUpdate {
	u.settings.UpdateStrategy = &aurora.JobUpdateStrategy{QueueStrategy: &aurora.QueueJobUpdateStrategy{GroupSize: size}}
	return u
}

// BatchUpdateStrategy replaces the strategy with batches of one size.
func (u *JobUpdate) BatchUpdateStrategy(autoPause bool, size int32) *JobUpdate {
	u.settings.UpdateStrategy = &aurora.JobUpdateStrategy{
		BatchStrategy: &aurora.BatchJobUpdateStrategy{GroupSize: size, AutopauseAfterBatch: autoPause},
	}
	return u
}

// VariableBatchStrategy replaces the strategy with batches of the given sizes, the last of which repeats.
func (u *JobUpdate) VariableBatchStrategy(autoPause bool, sizes ...int32) *JobUpdate {
	u.settings.UpdateStrategy = &aurora.JobUpdateStrategy{
		VarBatchStrategy: &aurora.VariableBatchJobUpdateStrategy{GroupSizes: slices.Clone(sizes), AutopauseAfterBatch: autoPause},
	}
	return u
}

// SlaAware has the update keep to the task's SLA policy, which must be set through [JobUpdate.TaskConfig].
func (u *JobUpdate) SlaAware(aware bool) *JobUpdate {
	u.settings.SlaAware = &aware
	return u
}

// AddInstanceRange limits the update to the instances from first to last, and those of earlier calls.
func (u *JobUpdate) AddInstanceRange(first, last int32) *JobUpdate {
	u.settings.UpdateOnlyTheseInstances = append(u.settings.UpdateOnlyTheseInstances, &aurora.Range{First: first, Last: last})
	return u
}

// Role calls [AuroraTask.Role].
func (u *JobUpdate) Role(role string) *JobUpdate {
	u.task.Role(role)
	return u
}

// Environment calls [AuroraTask.Environment].
func (u *JobUpdate) Environment(env string) *JobUpdate {
	u.task.Environment(env)
	return u
}

// Name calls [AuroraTask.Name].
func (u *JobUpdate) Name(name string) *JobUpdate {
	u.task.Name(name)
	return u
}

// ExecutorName calls [AuroraTask.ExecutorName].
func (u *JobUpdate) ExecutorName(name string) *JobUpdate {
	u.task.ExecutorName(name)
	return u
}

// ExecutorData calls [AuroraTask.ExecutorData].
func (u *JobUpdate) ExecutorData(data string) *JobUpdate {
	u.task.ExecutorData(data)
	return u
}

// CPU calls [AuroraTask.CPU].
func (u *JobUpdate) CPU(cores float64) *JobUpdate {
	u.task.CPU(cores)
	return u
}

// RAM calls [AuroraTask.RAM].
func (u *JobUpdate) RAM(mib int64) *JobUpdate {
	u.task.RAM(mib)
	return u
}

// Disk calls [AuroraTask.Disk].
func (u *JobUpdate) Disk(mib int64) *JobUpdate {
	u.task.Disk(mib)
	return u
}

// Tier calls [AuroraTask.Tier].
func (u *JobUpdate) Tier(tier string) *JobUpdate {
	u.task.Tier(tier)
	return u
}

// TaskMaxFailure calls [AuroraTask.MaxFailure].
func (u *JobUpdate) TaskMaxFailure(failures int32) *JobUpdate {
	u.task.MaxFailure(failures)
	return u
}

// IsService calls [AuroraTask.IsService].
func (u *JobUpdate) IsService(isService bool) *JobUpdate {
	u.task.IsService(isService)
	return u
}

// Priority calls [AuroraTask.Priority].
func (u *JobUpdate) Priority(priority int32) *JobUpdate {
	u.task.Priority(priority)
	return u
}

// Production calls [AuroraTask.Production].
func (u *JobUpdate) Production(production bool) *JobUpdate {
	u.task.Production(production)
	return u
}

// AddURIs calls [AuroraTask.AddURIs].
func (u *JobUpdate) AddURIs(extract, cache bool, uris ...string) *JobUpdate {
	u.task.AddURIs(extract, cache, uris...)
	return u
}

// AddLabel calls [AuroraTask.AddLabel].
func (u *JobUpdate) AddLabel(key, value string) *JobUpdate {
	u.task.AddLabel(key, value)
	return u
}

// AddNamedPorts calls [AuroraTask.AddNamedPorts].
func (u *JobUpdate) AddNamedPorts(names ...string) *JobUpdate {
	u.task.AddNamedPorts(names...)
	return u
}

// AddPorts calls [AuroraTask.AddPorts].
func (u *JobUpdate) AddPorts(n int) *JobUpdate {
	u.task.AddPorts(n)
	return u
}

// AddValueConstraint calls [AuroraTask.AddValueConstraint].
func (u *JobUpdate) AddValueConstraint(attribute string, negated bool, values ...string) *JobUpdate {
	u.task.AddValueConstraint(attribute, negated, values...)
	return u
}

// AddLimitConstraint calls [AuroraTask.AddLimitConstraint].
func (u *JobUpdate) AddLimitConstraint(attribute string, limit int32) *JobUpdate {
	u.task.AddLimitConstraint(attribute, limit)
	return u
}

// AddDedicatedConstraint calls [AuroraTask.AddDedicatedConstraint].
func (u *JobUpdate) AddDedicatedConstraint(role, name string) *JobUpdate {
	u.task.AddDedicatedConstraint(role, name)
	return u
}

// Container calls [AuroraTask.Container].
func (u *JobUpdate) Container(container Container) *JobUpdate {
	u.task.Container(container)
	return u
}

// ThermosExecutor calls [AuroraTask.ThermosExecutor].
func (u *JobUpdate) ThermosExecutor(thermos ThermosExecutor) *JobUpdate {
	u.task.ThermosExecutor(thermos)
	return u
}

// PartitionPolicy says whether a task whose host is cut off is replaced, and after how many seconds.
func (u *JobUpdate) PartitionPolicy(reschedule bool, delay int64) *JobUpdate {
	u.task.PartitionPolicy(aurora.PartitionPolicy{Reschedule: reschedule, DelaySecs: &delay})
	return u
}

// BuildThermosPayload calls [AuroraTask.BuildThermosPayload].
func (u *JobUpdate) BuildThermosPayload() error { return u.task.BuildThermosPayload() }

// JobKey calls [AuroraTask.JobKey].
func (u *JobUpdate) JobKey() aurora.JobKey { return u.task.JobKey() }

// TaskConfig calls [AuroraTask.TaskConfig].
func (u *JobUpdate) TaskConfig() *aurora.TaskConfig { return u.task.TaskConfig() }
