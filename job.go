package kiruna

import (
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// Job describes a service, a one-off job or a cron job. It needs a role, an environment, a name, CPU, RAM, disk, and
// something to run: Processes, an Executor or a Docker image. Everything else has a default.
//
// Where zero is useful but not the default, the field is a pointer: nil takes the default, and new(0) says zero.
//
// The same Job compiles to the same task configuration in every release, whatever its Instances, Update and Release.
// So deploying it again, or scaling it, restarts nothing.
//
// The field tags are the keys of a job file; see package jobfile.
type Job struct {
	Role        string `json:"role" yaml:"role"`
	Environment string `json:"environment" yaml:"environment"`
	Name        string `json:"name" yaml:"name"`
	// Cluster names the job's cluster in clusters.json, for a tool to choose a [Client] by. Empty means any.
	// It is never sent. A file that lists several clusters gives a Job for each.
	Cluster string `json:"cluster,omitempty" yaml:"cluster,omitempty"`

	// Service makes the scheduler replace every task that ends. Only a service can be updated.
	Service bool `json:"service,omitempty" yaml:"service,omitempty"`
	// Instances is the number of tasks. Zero means one.
	Instances int `json:"instances,omitempty" yaml:"instances,omitempty"`
	// MaxTaskFailures is how many times an instance of a job that is not a service may fail before it is given up.
	// Both 0 and 1 mean that it is not tried again, and -1 means no limit.
	MaxTaskFailures int `json:"max_task_failures,omitempty" yaml:"max_task_failures,omitempty"`

	// CPU is in cores, for each task.
	CPU float64 `json:"cpu" yaml:"cpu"`
	// RAM and Disk are in MB of 1,048,576 bytes, for each task.
	RAM  int64 `json:"ram" yaml:"ram" unit:"MB"`
	Disk int64 `json:"disk" yaml:"disk" unit:"MB"`
	// GPU and IPAddr are amounts of the scheduler's numGpus and ipAddr resources. Zero asks for none.
	GPU    int `json:"gpu,omitempty" yaml:"gpu,omitempty"`
	IPAddr int `json:"ip_addr,omitempty" yaml:"ip_addr,omitempty"`
	// Ports names ports to allocate, besides those that commands and Announce use.
	Ports []string `json:"ports,omitempty" yaml:"ports,omitempty"`

	// Tier is one of the cluster's tiers. Empty means its default tier.
	Tier string `json:"tier,omitempty" yaml:"tier,omitempty"`
	// Production chooses the tier "preferred" if Tier is empty. The scheduler goes by the tier alone.
	Production bool `json:"production,omitempty" yaml:"production,omitempty"`
	// Priority ranks the role's tasks for preemption: a higher one may displace a lower.
	Priority int `json:"priority,omitempty" yaml:"priority,omitempty"`
	// Constraints restrict the hosts that tasks run on.
	Constraints []Constraint `json:"constraints,omitempty" yaml:"constraints,omitempty"`
	// SLA says how much of the job must stay up during SLA-aware drains and updates.
	SLA *SLAPolicy `json:"sla,omitempty" yaml:"sla,omitempty"`
	// Partition says what becomes of a task whose host is cut off. Nil leaves that to the scheduler.
	Partition *PartitionPolicy `json:"partition,omitempty" yaml:"partition,omitempty"`

	// Processes are run by the Thermos executor, all at once unless Order says otherwise.
	Processes []Process `json:"processes,omitempty" yaml:"processes,omitempty"`
	// Order holds lists of process names. In each list, a process starts when the one before it has succeeded.
	Order [][]string `json:"order,omitempty" yaml:"order,omitempty"`
	// MaxFailedProcesses is how many failed processes fail the task. The default is 1, and zero means no limit.
	MaxFailedProcesses *int `json:"max_failed_processes,omitempty" yaml:"max_failed_processes,omitempty"`
	// MaxConcurrency is how many processes may run at once. Zero means no limit.
	MaxConcurrency int `json:"max_concurrency,omitempty" yaml:"max_concurrency,omitempty"`
	// FinalizationWait is the time that final processes get, in whole seconds. The default is 30 s.
	FinalizationWait *time.Duration `json:"finalization_wait,omitempty" yaml:"finalization_wait,omitempty"`
	// HealthCheck replaces Thermos's own check, which asks for /health if the task has a port named "health".
	HealthCheck *HealthCheck `json:"health_check,omitempty" yaml:"health_check,omitempty"`
	// Lifecycle replaces Thermos's own way of asking a task to stop.
	Lifecycle *Lifecycle `json:"lifecycle,omitempty" yaml:"lifecycle,omitempty"`
	// Announce registers each task in ZooKeeper.
	Announce *Announce `json:"announce,omitempty" yaml:"announce,omitempty"`

	// Executor is an executor other than Thermos.
	Executor *Executor `json:"executor,omitempty" yaml:"executor,omitempty"`
	// Docker runs tasks under the Docker containerizer. It excludes Image and Volumes.
	Docker *Docker `json:"docker,omitempty" yaml:"docker,omitempty"`
	// Image is the file system of a task under the Mesos containerizer, which is the default one.
	Image *Image `json:"image,omitempty" yaml:"image,omitempty"`
	// Volumes are mounted by the Mesos containerizer, in this order.
	Volumes []Volume `json:"volumes,omitempty" yaml:"volumes,omitempty"`
	// URIs are fetched into the sandbox before a task starts.
	URIs []FetchURI `json:"uris,omitempty" yaml:"uris,omitempty"`

	// Cron is a schedule of five fields, in GMT, such as "30 2 * * MON-FRI". A service cannot have one.
	Cron string `json:"cron,omitempty" yaml:"cron,omitempty"`
	// CronCollision says what happens when the last run is still going. The default is KILL_EXISTING.
	CronCollision aurora.CronCollisionPolicy `json:"cron_collision,omitempty" yaml:"cron_collision,omitempty"`

	// Owner is the user recorded on the job. The default is the role, so that it does not matter who deploys;
	// new("") records none.
	Owner *string `json:"owner,omitempty" yaml:"owner,omitempty"`
	// Contact is an email address.
	Contact string `json:"contact,omitempty" yaml:"contact,omitempty"`
	// Metadata labels each task. A key may have several values.
	Metadata []KeyValue `json:"metadata,omitempty" yaml:"metadata,omitempty"`
	// Links maps names to URL templates, such as "http://%host%:%port:admin%", for the scheduler's pages.
	Links map[string]string `json:"links,omitempty" yaml:"links,omitempty"`

	// Update says how a service is rolled out.
	Update Update `json:"update,omitzero" yaml:"update,omitempty"`
	// Release says when a change may go out, and how it is judged.
	Release Release `json:"release,omitzero" yaml:"release,omitempty"`

	// Secrets are texts that plans mask wherever they stand in the job. They are not sent, nor written to a file.
	// The readers of job files put here the value of each variable that has a secret's name, such as db_password.
	Secrets []string `json:"-" yaml:"-"`
}

// KeyValue is an item of metadata, or a Docker parameter.
type KeyValue struct {
	Key   string `json:"key" yaml:"key"`
	Value string `json:"value" yaml:"value"`
}

// Constraint places tasks by an attribute of their hosts. It has either Values or a Limit.
type Constraint struct {
	// Name is the attribute, such as "host", "rack" or "dedicated".
	Name string `json:"name" yaml:"name"`
	// Values admits the hosts that have one of these values or, if Negated, those that have none.
	Values  []string `json:"values,omitempty" yaml:"values,omitempty"`
	Negated bool     `json:"negated,omitempty" yaml:"negated,omitempty"`
	// Limit is how many of the job's tasks may share one value of the attribute.
	Limit int `json:"limit,omitempty" yaml:"limit,omitempty"`
}

// SLAPolicy has exactly one of Count, Percentage and Coordinator.
type SLAPolicy struct {
	// Count or Percentage of the instances must have been running for Duration, which is in whole seconds.
	Count      *int          `json:"count,omitempty" yaml:"count,omitempty"`
	Percentage *float64      `json:"percentage,omitempty" yaml:"percentage,omitempty"`
	Duration   time.Duration `json:"duration,omitempty" yaml:"duration,omitempty"`
	// Coordinator is a URL that the scheduler asks before it takes a task down.
	Coordinator string `json:"coordinator,omitempty" yaml:"coordinator,omitempty"`
	// StatusKey is the key of the coordinator's answer that holds its verdict. Empty means "drain".
	StatusKey string `json:"status_key,omitempty" yaml:"status_key,omitempty"`
}

// PartitionPolicy says whether a task on an unreachable host is replaced, and after how many whole seconds.
type PartitionPolicy struct {
	Reschedule bool          `json:"reschedule" yaml:"reschedule"`
	Delay      time.Duration `json:"delay,omitempty" yaml:"delay,omitempty"`
}

// Executor is one of the executors that the cluster is configured with.
type Executor struct {
	Name string `json:"name" yaml:"name"`
	// Data is passed on as it is. If the job has Processes it must be empty, and the executor gets the Thermos payload.
	Data string `json:"data,omitempty" yaml:"data,omitempty"`
}

// Docker is a container under the Docker containerizer.
type Docker struct {
	// Image is a full reference, such as "registry.example.com/shop/till:1.4".
	Image string `json:"image" yaml:"image"`
	// Parameters are options of docker run, without their dashes, in order.
	Parameters []KeyValue `json:"parameters,omitempty" yaml:"parameters,omitempty"`
}

// Image is an image for the Mesos containerizer: a Docker image if it has a Tag, or an Appc image if it has an AppcID.
type Image struct {
	Name   string `json:"name" yaml:"name"`
	Tag    string `json:"tag,omitempty" yaml:"tag,omitempty"`
	AppcID string `json:"appc_id,omitempty" yaml:"appc_id,omitempty"`
}

// Volume mounts a path of the host in a Mesos container.
type Volume struct {
	HostPath      string `json:"host_path" yaml:"host_path"`
	ContainerPath string `json:"container_path" yaml:"container_path"`
	ReadOnly      bool   `json:"read_only,omitempty" yaml:"read_only,omitempty"`
}

// FetchURI is a file for the Mesos fetcher.
type FetchURI struct {
	URI string `json:"uri" yaml:"uri"`
	// Extract unpacks an archive, and Cache lets the host keep a copy.
	Extract bool `json:"extract,omitempty" yaml:"extract,omitempty"`
	Cache   bool `json:"cache,omitempty" yaml:"cache,omitempty"`
	// OutputFile is the file's name in the sandbox. Empty takes it from the URI.
	OutputFile string `json:"output_file,omitempty" yaml:"output_file,omitempty"`
}

// Process is one command of a task, run by the Thermos executor.
type Process struct {
	// Name is unique in the job. It has no '/' or '%', and does not start with '.'.
	Name string `json:"name" yaml:"name"`
	// Command is run by bash, once Thermos has filled in {{thermos.ports[NAME]}}, {{thermos.task_id}},
	// {{mesos.instance}}, {{mesos.hostname}}, {{role}} and {{environment}}. The job asks for each port named here.
	Command string `json:"command" yaml:"command"`
	// Daemon runs the process again whenever it succeeds. Thermos fails any process once it has run 100 times.
	Daemon bool `json:"daemon,omitempty" yaml:"daemon,omitempty"`
	// Ephemeral lets the task end without waiting for the process.
	Ephemeral bool `json:"ephemeral,omitempty" yaml:"ephemeral,omitempty"`
	// Final runs the process after the others have ended, to clean up.
	Final bool `json:"final,omitempty" yaml:"final,omitempty"`
	// MaxFailures is how many failed runs fail the process. The default is 1, and zero means as many as Thermos allows.
	MaxFailures *int `json:"max_failures,omitempty" yaml:"max_failures,omitempty"`
	// MinDuration is the least time between two runs, in whole seconds. The default is 5 s.
	MinDuration *time.Duration `json:"min_duration,omitempty" yaml:"min_duration,omitempty"`
	// Logs says where the output goes. Nil leaves that to the executor's flags.
	Logs *ProcessLogs `json:"logs,omitempty" yaml:"logs,omitempty"`
}

// ProcessLogs says what becomes of a process's standard output and standard error.
type ProcessLogs struct {
	// Destination is "file" (the default), "console", "both" or "none".
	Destination string `json:"destination,omitempty" yaml:"destination,omitempty"`
	// Rotate starts a new file at MaxBytes, 100 MiB by default, and keeps Backups old ones: 1 or more, 5 by default.
	Rotate   bool  `json:"rotate,omitempty" yaml:"rotate,omitempty"`
	MaxBytes int64 `json:"max_bytes,omitempty" yaml:"max_bytes,omitempty" unit:"B"`
	Backups  *int  `json:"backups,omitempty" yaml:"backups,omitempty"`
}

// HealthCheck keeps a task in STARTING until it passes, and fails the task when it stops passing. It runs Command if
// there is one, and otherwise sends an HTTP request to the port named "health", which the task must have.
type HealthCheck struct {
	// Command is a shell command that exits with 0 for a healthy task. It takes the placeholders of [Process.Command].
	Command string `json:"command,omitempty" yaml:"command,omitempty"`

	// Endpoint is the path to ask for. The default is "/health".
	Endpoint string `json:"endpoint,omitempty" yaml:"endpoint,omitempty"`
	// ExpectedResponse is the body of a healthy answer, in ASCII of any case, with no space around it. The default is
	// "ok"; new("") accepts any.
	ExpectedResponse *string `json:"expected_response,omitempty" yaml:"expected_response,omitempty"`
	// ExpectedStatus, unless zero, is the status code of a healthy answer. Without it, any status is.
	ExpectedStatus int `json:"expected_status,omitempty" yaml:"expected_status,omitempty"`

	// InitialInterval is how long failures are forgiven after the start. The default is 15 s.
	InitialInterval *time.Duration `json:"initial_interval,omitempty" yaml:"initial_interval,omitempty"`
	// Interval is the time between checks, 10 s by default, and Timeout the time that each gets, 1 s by default.
	Interval time.Duration `json:"interval,omitempty" yaml:"interval,omitempty"`
	Timeout  time.Duration `json:"timeout,omitempty" yaml:"timeout,omitempty"`
	// MaxFailures is how many checks in a row may fail without failing the task.
	MaxFailures int `json:"max_failures,omitempty" yaml:"max_failures,omitempty"`
	// MinSuccesses is how many checks in a row must pass before the task is RUNNING. The default is 1.
	MinSuccesses *int `json:"min_successes,omitempty" yaml:"min_successes,omitempty"`
}

// Lifecycle says how Thermos asks a task to stop before it sends signals: it posts to GracefulEndpoint, waits, posts to
// ShutdownEndpoint, and waits again.
type Lifecycle struct {
	// Disabled posts nothing. It excludes the other fields.
	Disabled bool `json:"disabled,omitempty" yaml:"disabled,omitempty"`
	// Port is the name of one of the task's ports. The default is "health".
	Port string `json:"port,omitempty" yaml:"port,omitempty"`
	// The endpoints default to "/quitquitquit" and "/abortabortabort". The waits are in whole seconds, 5 s by default.
	GracefulEndpoint string         `json:"graceful_endpoint,omitempty" yaml:"graceful_endpoint,omitempty"`
	GracefulWait     *time.Duration `json:"graceful_wait,omitempty" yaml:"graceful_wait,omitempty"`
	ShutdownEndpoint string         `json:"shutdown_endpoint,omitempty" yaml:"shutdown_endpoint,omitempty"`
	ShutdownWait     *time.Duration `json:"shutdown_wait,omitempty" yaml:"shutdown_wait,omitempty"`
}

// Announce registers a task and its ports in a ZooKeeper server set. The job asks for the ports that it names.
type Announce struct {
	// PrimaryPort names the port of the service endpoint. The default is "http".
	PrimaryPort string `json:"primary_port,omitempty" yaml:"primary_port,omitempty"`
	// Portmap gives ports more names: it maps an alias to another port's name, or to a fixed number.
	// If it is empty, "aurora" is an alias of the primary port.
	Portmap map[string]string `json:"portmap,omitempty" yaml:"portmap,omitempty"`
	// ZKPath replaces the server set's usual path, where the executor allows that.
	ZKPath string `json:"zk_path,omitempty" yaml:"zk_path,omitempty"`
}

const defaultUpdateWatch = 45 * time.Second

// Update says how a service is rolled out. The zero value updates one instance at a time, watches each for 45 s, and
// rolls back at the first failure. At most one of Queue, BatchSize and Batches may be set.
type Update struct {
	// Queue keeps this many instances in progress, starting the next as soon as one is done.
	Queue int `json:"queue,omitempty" yaml:"queue,omitempty"`
	// BatchSize updates this many instances, and waits for them all before it takes the next batch.
	BatchSize int `json:"batch_size,omitempty" yaml:"batch_size,omitempty"`
	// Batches is like BatchSize, with a size for each batch. The last size repeats.
	Batches []int `json:"batches,omitempty" yaml:"batches,omitempty"`
	// AutoPause pauses the update between batches, which hold one instance each unless a size is given.
	AutoPause bool `json:"auto_pause,omitempty" yaml:"auto_pause,omitempty"`

	// Watch is how long a new task must keep running to count as updated. Zero means 45 s.
	Watch time.Duration `json:"watch,omitempty" yaml:"watch,omitempty"`
	// NoWatch counts a task as updated the moment it runs, even if it then crashes.
	NoWatch bool `json:"no_watch,omitempty" yaml:"no_watch,omitempty"`

	// MaxPerInstanceFailures is how many times an instance's new task may end before the instance has failed.
	MaxPerInstanceFailures int `json:"max_per_instance_failures,omitempty" yaml:"max_per_instance_failures,omitempty"`
	// MaxFailedInstances is how many failed instances the update tolerates.
	MaxFailedInstances int `json:"max_failed_instances,omitempty" yaml:"max_failed_instances,omitempty"`
	// NoRollback leaves a failed update where it stopped.
	NoRollback bool `json:"no_rollback,omitempty" yaml:"no_rollback,omitempty"`

	// Pulse, unless zero, lets the update move only within this time of a [Client.PulseJobUpdate].
	Pulse time.Duration `json:"pulse,omitempty" yaml:"pulse,omitempty"`
	// SLAAware takes a task down only when the job's SLA allows it.
	SLAAware bool `json:"sla_aware,omitempty" yaml:"sla_aware,omitempty"`
	// Only restricts the update to these instances. Empty means all.
	Only []InstanceRange `json:"only,omitempty" yaml:"only,omitempty"`
	// Metadata labels the update, not its tasks.
	Metadata []KeyValue `json:"metadata,omitempty" yaml:"metadata,omitempty"`
}

// InstanceRange is the instances from First to Last, both included.
type InstanceRange struct {
	First int `json:"first" yaml:"first"`
	Last  int `json:"last" yaml:"last"`
}

// Key returns the job's role, environment and name.
func (j Job) Key() aurora.JobKey {
	return aurora.JobKey{Role: j.Role, Environment: j.Environment, Name: j.Name}
}

// Config compiles the job for [Client.CreateJob] or [Client.ScheduleCronJob], or returns the error of [Job.Validate].
// The result is the caller's to change: it shares nothing with j.
func (j Job) Config() (*aurora.JobConfiguration, error) {
	task, err := j.compile()
	if err != nil {
		return nil, err
	}
	return &aurora.JobConfiguration{
		Key:                 new(j.Key()),
		Owner:               j.identity(),
		CronSchedule:        rpc.NilIfZero(j.Cron),
		CronCollisionPolicy: j.CronCollision,
		TaskConfig:          task,
		InstanceCount:       j.instanceCount(),
	}, nil
}

// UpdateRequest compiles the job for [Client.StartJobUpdate] or [Client.GetJobUpdateDiff], or returns the error of
// [Job.Validate]. The scheduler starts updates for services only.
//
// The scheduler refuses an Update.Only with instances that neither exist nor will. [Client.Deploy] cuts it to fit.
//
// The result is the caller's to change: it shares nothing with j.
func (j Job) UpdateRequest() (*aurora.JobUpdateRequest, error) {
	task, err := j.compile()
	if err != nil {
		return nil, err
	}
	return &aurora.JobUpdateRequest{
		TaskConfig:    task,
		InstanceCount: j.instanceCount(),
		Settings:      j.Update.settings(j.Instances),
		Metadata:      metadataSet(j.Update.Metadata),
	}, nil
}
