package kiruna

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"

	"github.com/pkg/errors"
)

// The types below are the executor's schema. Their names, order and defaults are frozen; see job_compile.go.
// Defaults are written out, so that spelling one out in a Job changes nothing.

// thermosCluster fills a field that the schema requires and the executor never reads. The real name would make the
// payload depend on where the job is sent.
const thermosCluster = "default"

type thermosJob struct {
	Cluster     string              `json:"cluster"`
	Role        string              `json:"role"`
	Environment string              `json:"environment"`
	Name        string              `json:"name"`
	Task        thermosTask         `json:"task"`
	HealthCheck *thermosHealthCheck `json:"health_check_config,omitempty"`
	Lifecycle   *thermosLifecycle   `json:"lifecycle,omitempty"`
	Announce    *thermosAnnounce    `json:"announce,omitempty"`
}

type thermosTask struct {
	Name             string           `json:"name"`
	Resources        thermosResources `json:"resources"`
	Processes        []thermosProcess `json:"processes"`
	Constraints      []thermosOrder   `json:"constraints"`
	MaxFailures      int              `json:"max_failures"`
	MaxConcurrency   int              `json:"max_concurrency"`
	FinalizationWait int64            `json:"finalization_wait"`
}

type thermosResources struct {
	CPU  float64 `json:"cpu"`
	RAM  int64   `json:"ram"`
	Disk int64   `json:"disk"`
	GPU  int     `json:"gpu"`
}

type thermosOrder struct {
	Order []string `json:"order"`
}

type thermosProcess struct {
	Name        string         `json:"name"`
	Cmdline     string         `json:"cmdline"`
	MaxFailures int            `json:"max_failures"`
	MinDuration int64          `json:"min_duration"`
	Daemon      bool           `json:"daemon"`
	Ephemeral   bool           `json:"ephemeral"`
	Final       bool           `json:"final"`
	Logger      *thermosLogger `json:"logger,omitempty"`
}

type thermosLogger struct {
	Destination string         `json:"destination"`
	Mode        string         `json:"mode"`
	Rotate      *thermosRotate `json:"rotate,omitempty"`
}

type thermosRotate struct {
	LogSize int64 `json:"log_size"`
	Backups int   `json:"backups"`
}

type thermosHealthCheck struct {
	Checker         thermosChecker `json:"health_checker"`
	InitialInterval float64        `json:"initial_interval_secs"`
	Interval        float64        `json:"interval_secs"`
	Timeout         float64        `json:"timeout_secs"`
	MaxFailures     int            `json:"max_consecutive_failures"`
	MinSuccesses    int            `json:"min_consecutive_successes"`
}

type thermosChecker struct {
	HTTP  *thermosHTTPChecker  `json:"http,omitempty"`
	Shell *thermosShellChecker `json:"shell,omitempty"`
}

type thermosHTTPChecker struct {
	Endpoint string `json:"endpoint"`
	Response string `json:"expected_response"`
	Code     int    `json:"expected_response_code"`
}

type thermosShellChecker struct {
	Command string `json:"shell_command"`
}

type thermosLifecycle struct {
	HTTP *thermosHTTPLifecycle `json:"http,omitempty"`
}

type thermosHTTPLifecycle struct {
	Port             string `json:"port"`
	GracefulEndpoint string `json:"graceful_shutdown_endpoint"`
	ShutdownEndpoint string `json:"shutdown_endpoint"`
	GracefulWait     int64  `json:"graceful_shutdown_wait_secs"`
	ShutdownWait     int64  `json:"shutdown_wait_secs"`
}

type thermosAnnounce struct {
	PrimaryPort string            `json:"primary_port"`
	Portmap     map[string]string `json:"portmap"` // encoding/json sorts the keys
	ZKPath      string            `json:"zk_path,omitempty"`
}

// ThermosPayload returns the executor data that [Job.Config] gives a job with Processes, for a task configuration that
// is put together by other means. Unlike Config, it does not validate the job.
func (j Job) ThermosPayload() (string, error) {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // people read commands in diffs, and commands are full of & and >
	err := encoder.Encode(thermosJob{
		Cluster:     thermosCluster,
		Role:        j.Role,
		Environment: j.Environment,
		Name:        j.Name,
		Task:        j.thermosTask(),
		HealthCheck: j.HealthCheck.payload(),
		Lifecycle:   j.Lifecycle.payload(),
		Announce:    j.Announce.payload(),
	})
	return strings.TrimSuffix(out.String(), "\n"), errors.Wrap(err, "encode the Thermos payload")
}

func (j Job) thermosTask() thermosTask {
	task := thermosTask{
		Name:             j.Name,
		Resources:        thermosResources{CPU: j.CPU, RAM: j.RAM * bytesPerMB, Disk: j.Disk * bytesPerMB, GPU: j.GPU},
		Constraints:      []thermosOrder{}, // the executor cannot read null
		MaxFailures:      valueOr(j.MaxFailedProcesses, 1),
		MaxConcurrency:   j.MaxConcurrency,
		FinalizationWait: wholeSeconds(valueOr(j.FinalizationWait, 30*time.Second)),
	}
	for _, p := range j.Processes {
		task.Processes = append(task.Processes, p.payload())
	}
	for _, names := range j.Order {
		task.Constraints = append(task.Constraints, thermosOrder{Order: names})
	}
	return task
}

func (p Process) payload() thermosProcess {
	return thermosProcess{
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

func (l *ProcessLogs) payload() *thermosLogger {
	if l == nil {
		return nil
	}
	logger := &thermosLogger{Destination: cmp.Or(l.Destination, "file"), Mode: "standard"}
	if l.Rotate {
		logger.Mode = "rotate"
		logger.Rotate = &thermosRotate{LogSize: cmp.Or(l.MaxBytes, 100*bytesPerMB), Backups: valueOr(l.Backups, 5)}
	}
	return logger
}

func (h *HealthCheck) payload() *thermosHealthCheck {
	if h == nil {
		return nil
	}
	check := &thermosHealthCheck{
		InitialInterval: fractionalSeconds(valueOr(h.InitialInterval, 15*time.Second)),
		Interval:        fractionalSeconds(cmp.Or(h.Interval, 10*time.Second)),
		Timeout:         fractionalSeconds(cmp.Or(h.Timeout, time.Second)),
		MaxFailures:     h.MaxFailures,
		MinSuccesses:    valueOr(h.MinSuccesses, 1),
	}
	if h.Command != "" {
		check.Checker.Shell = &thermosShellChecker{Command: h.Command}
		return check
	}
	check.Checker.HTTP = &thermosHTTPChecker{
		Endpoint: cmp.Or(h.Endpoint, "/health"),
		Response: valueOr(h.ExpectedResponse, "ok"),
		Code:     h.ExpectedStatus,
	}
	return check
}

func (l *Lifecycle) payload() *thermosLifecycle {
	switch {
	case l == nil:
		return nil
	case l.Disabled:
		return &thermosLifecycle{}
	}
	return &thermosLifecycle{HTTP: &thermosHTTPLifecycle{
		Port:             cmp.Or(l.Port, healthPortName),
		GracefulEndpoint: cmp.Or(l.GracefulEndpoint, "/quitquitquit"),
		ShutdownEndpoint: cmp.Or(l.ShutdownEndpoint, "/abortabortabort"),
		GracefulWait:     wholeSeconds(valueOr(l.GracefulWait, 5*time.Second)),
		ShutdownWait:     wholeSeconds(valueOr(l.ShutdownWait, 5*time.Second)),
	}}
}

func (a *Announce) payload() *thermosAnnounce {
	if a == nil {
		return nil
	}
	return &thermosAnnounce{PrimaryPort: a.primary(), Portmap: a.aliases(), ZKPath: a.ZKPath}
}

// fractionalSeconds rounds once, where Duration.Seconds rounds twice and can turn 1.14s into 1.1400000000000001.
func fractionalSeconds(d time.Duration) float64 {
	return float64(d) / float64(time.Second)
}
