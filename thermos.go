package kiruna

import "time"

// Process is one command of a task, run by the Thermos executor.
type Process struct {
	// Name is unique in the job. It has no '/' and does not start with '.'.
	Name string `json:"name" yaml:"name"`
	// Command is run by bash, once Thermos has filled in {{thermos.ports[NAME]}}, {{thermos.task_id}},
	// {{mesos.instance}}, {{mesos.hostname}}, {{role}} and {{environment}}. The job asks for each port that is named here.
	Command string `json:"command" yaml:"command"`
	// Daemon runs the process again whenever it succeeds.
	Daemon bool `json:"daemon,omitempty" yaml:"daemon,omitempty"`
	// Ephemeral lets the task end without waiting for the process.
	Ephemeral bool `json:"ephemeral,omitempty" yaml:"ephemeral,omitempty"`
	// Final runs the process after the others have ended, to clean up.
	Final bool `json:"final,omitempty" yaml:"final,omitempty"`
	// MaxFailures is how many failed runs fail the process. The default is 1, and zero means no limit.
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
	// Rotate starts a new file at MaxBytes, 100 MiB by default, and keeps Backups old ones, 5 by default.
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
	// ExpectedResponse is the body of a healthy answer, in any case. The default is "ok"; new("") accepts any.
	ExpectedResponse *string `json:"expected_response,omitempty" yaml:"expected_response,omitempty"`
	// ExpectedStatus, unless zero, is the status code of a healthy answer.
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
