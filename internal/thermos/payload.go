// Package thermos has the schema of the Thermos executor's data, and the executor's rules for reading it.
//
// The keys, their order and the defaults must never change: other bytes would restart every task at its next deploy.
// Times are in seconds.
package thermos

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"
)

// AnyCluster is the cluster of every payload. The executor requires one and never reads it, and the real name would
// make the bytes depend on the cluster.
const AnyCluster = "default"

// Job is the whole payload.
type Job struct {
	Cluster     string       `json:"cluster"`
	Role        string       `json:"role"`
	Environment string       `json:"environment"`
	Name        string       `json:"name"`
	Task        Task         `json:"task"`
	HealthCheck *HealthCheck `json:"health_check_config,omitempty"`
	Lifecycle   *Lifecycle   `json:"lifecycle,omitempty"`
	Announce    *Announce    `json:"announce,omitempty"`
}

// Task is what the executor runs.
type Task struct {
	Name             string    `json:"name"`
	Resources        Resources `json:"resources"`
	Processes        []Process `json:"processes"`
	Constraints      []Order   `json:"constraints"`
	MaxFailures      int       `json:"max_failures"`
	MaxConcurrency   int       `json:"max_concurrency"`
	FinalizationWait int64     `json:"finalization_wait"`
	User             string    `json:"user,omitempty"`
}

// Resources has cores, and sizes in bytes.
type Resources struct {
	CPU  float64 `json:"cpu"`
	RAM  int64   `json:"ram" unit:"B"`
	Disk int64   `json:"disk" unit:"B"`
	GPU  int     `json:"gpu"`
}

// Order names processes that run one after another.
type Order struct {
	Order []string `json:"order"`
}

// Process is one command.
type Process struct {
	Name        string  `json:"name"`
	Cmdline     string  `json:"cmdline"`
	MaxFailures int     `json:"max_failures"`
	MinDuration int64   `json:"min_duration"`
	Daemon      bool    `json:"daemon"`
	Ephemeral   bool    `json:"ephemeral"`
	Final       bool    `json:"final"`
	Logger      *Logger `json:"logger,omitempty"`
}

// Logger says where a process's output goes.
type Logger struct {
	Destination string  `json:"destination"`
	Mode        string  `json:"mode"`
	Rotate      *Rotate `json:"rotate,omitempty"`
}

// Rotate limits a process's log files.
type Rotate struct {
	LogSize int64 `json:"log_size" unit:"B"`
	Backups int   `json:"backups"`
}

// HealthCheck is the timing of the health check.
type HealthCheck struct {
	Checker         Checker `json:"health_checker"`
	InitialInterval float64 `json:"initial_interval_secs"`
	Interval        float64 `json:"interval_secs"`
	Timeout         float64 `json:"timeout_secs"`
	MaxFailures     int     `json:"max_consecutive_failures"`
	MinSuccesses    int     `json:"min_consecutive_successes"`
}

// Checker is the kind of health check.
type Checker struct {
	HTTP  *HTTPChecker  `json:"http,omitempty"`
	Shell *ShellChecker `json:"shell,omitempty"`
}

// HTTPChecker asks the port named "health".
type HTTPChecker struct {
	Endpoint string `json:"endpoint"`
	Response string `json:"expected_response"`
	Code     int    `json:"expected_response_code"`
}

// ShellChecker runs a command.
type ShellChecker struct {
	Command string `json:"shell_command"`
}

// Lifecycle is switched off if it is empty.
type Lifecycle struct {
	HTTP *HTTPLifecycle `json:"http,omitempty"`
}

// HTTPLifecycle is the requests that ask a task to stop.
type HTTPLifecycle struct {
	Port             string `json:"port"`
	GracefulEndpoint string `json:"graceful_shutdown_endpoint"`
	ShutdownEndpoint string `json:"shutdown_endpoint"`
	GracefulWait     int64  `json:"graceful_shutdown_wait_secs"`
	ShutdownWait     int64  `json:"shutdown_wait_secs"`
}

// Announce registers a task in ZooKeeper.
type Announce struct {
	PrimaryPort string            `json:"primary_port"`
	Portmap     map[string]string `json:"portmap"` // encoding/json sorts the keys
	ZKPath      string            `json:"zk_path,omitempty"`
}

// DiskLimit returns the bytes that executor data lets a task's sandbox use, if it says.
func DiskLimit(data string) (limit int64, ok bool) {
	var job struct{ Task struct{ Resources Resources } }
	err := json.Unmarshal([]byte(data), &job)
	limit = job.Task.Resources.Disk
	return limit, err == nil && limit > 0
}

// Decode reads executor data, and fills in the executor's defaults. It drops the keys that a Job lacks.
func Decode(data string) (Job, error) {
	object, ok := parse(data)
	if !ok {
		return Job{}, errors.New("it is not a JSON object")
	}
	job := Job{Task: Task{Constraints: []Order{}}}
	filled, err := json.Marshal(jobSchema(object))
	err = cmp.Or(err, json.Unmarshal(filled, &job))
	return job, err
}

// Encode returns the job as executor data.
func (j Job) Encode() (string, error) {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // people read commands in diffs, and commands are full of & and >
	err := encoder.Encode(j)
	return strings.TrimSuffix(out.String(), "\n"), err
}
