package jobfile

import (
	"cmp"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// The official client prints every default. Those of Thermos are a Job's too, so they are read as "not set".

type officialTask struct {
	Name             string            `yaml:"name"`
	Processes        []officialProcess `yaml:"processes"`
	MaxFailures      *int              `yaml:"max_failures"`
	MaxConcurrency   int               `yaml:"max_concurrency"`
	FinalizationWait *time.Duration    `yaml:"finalization_wait" unit:"s"`
	User             ignored           `yaml:"user"`
	Constraints      []struct {
		Order []string `yaml:"order"`
	} `yaml:"constraints"`
	Resources struct {
		CPU  float64 `yaml:"cpu"`
		RAM  int64   `yaml:"ram" unit:"B"`
		Disk int64   `yaml:"disk" unit:"B"`
		GPU  int     `yaml:"gpu"`
	} `yaml:"resources"`
}

type officialProcess struct {
	Name        string          `yaml:"name"`
	Cmdline     string          `yaml:"cmdline"`
	MaxFailures *int            `yaml:"max_failures"`
	MinDuration *time.Duration  `yaml:"min_duration" unit:"s"`
	Daemon      bool            `yaml:"daemon"`
	Ephemeral   bool            `yaml:"ephemeral"`
	Final       bool            `yaml:"final"`
	Resources   ignored         `yaml:"resources"`
	Logger      *officialLogger `yaml:"logger"`
}

type officialLogger struct {
	Destination string `yaml:"destination"`
	Mode        string `yaml:"mode"`
	Rotate      struct {
		LogSize int64 `yaml:"log_size" unit:"B"`
		Backups *int  `yaml:"backups"`
	} `yaml:"rotate"`
}

type officialHealthCheck struct {
	InitialInterval *time.Duration `yaml:"initial_interval_secs" unit:"s"`
	Interval        time.Duration  `yaml:"interval_secs" unit:"s"`
	Timeout         time.Duration  `yaml:"timeout_secs" unit:"s"`
	MaxFailures     int            `yaml:"max_consecutive_failures"`
	MinSuccesses    *int           `yaml:"min_consecutive_successes"`
	Checker         struct {
		HTTP struct {
			Endpoint string  `yaml:"endpoint"`
			Response *string `yaml:"expected_response"`
			Code     int     `yaml:"expected_response_code"`
		} `yaml:"http"`
		Shell *struct {
			Command string `yaml:"shell_command"`
		} `yaml:"shell"`
	} `yaml:"health_checker"`
}

type officialLifecycle struct {
	HTTP *struct {
		Port             string         `yaml:"port"`
		GracefulEndpoint string         `yaml:"graceful_shutdown_endpoint"`
		GracefulWait     *time.Duration `yaml:"graceful_shutdown_wait_secs" unit:"s"`
		ShutdownEndpoint string         `yaml:"shutdown_endpoint"`
		ShutdownWait     *time.Duration `yaml:"shutdown_wait_secs" unit:"s"`
	} `yaml:"http"`
}

func (t officialTask) name() string {
	if t.Name == "" && len(t.Processes) > 0 {
		return t.Processes[0].Name
	}
	return t.Name
}

func (o officialJob) setTask(job *kiruna.Job, d *decoder) {
	t := o.Task
	d.rename("task", map[string]string{
		"cpu": "resources.cpu", "ram": "resources.ram", "disk": "resources.disk", "gpu": "resources.gpu",
		"processes": "processes", "order": "constraints", "max_failed_processes": "max_failures",
		"max_concurrency": "max_concurrency", "finalization_wait": "finalization_wait",
	})
	job.CPU, job.GPU = t.Resources.CPU, t.Resources.GPU
	job.RAM = megabytes(d, "task.resources.ram", t.Resources.RAM)
	job.Disk = megabytes(d, "task.resources.disk", t.Resources.Disk)
	job.MaxFailedProcesses, job.MaxConcurrency = nilIf(t.MaxFailures, 1), t.MaxConcurrency
	job.FinalizationWait = nilIf(t.FinalizationWait, 30*time.Second)
	for i, p := range t.Processes {
		job.Processes = append(job.Processes, p.process(d, i))
	}
	for i, c := range t.Constraints {
		d.origins[index("order", i)] = index("task.constraints", i) + ".order"
		job.Order = append(job.Order, c.Order)
	}
	job.HealthCheck = o.HealthCheckConfig.healthCheck(d)
	job.Lifecycle = o.Lifecycle.lifecycle(d)
	if job.Announce = o.Announce; job.Announce != nil {
		fillInPrimaryPort(job.Announce)
	}
	dropSettingsWithoutPort(job, d)

	if name := o.ExecutorConfig.Name; name != "" && name != aurora.AURORA_EXECUTOR_NAME {
		replaceThermos(job, d, o.ExecutorConfig)
	} else if o.ExecutorConfig.Data != "" {
		d.warn("executor_config.data", "is ignored, since the executor is Thermos")
	}
}

func megabytes(d *decoder, path string, size int64) int64 {
	const mb = 1 << 20
	switch {
	case size > 0 && size < mb:
		d.fail(path, "is in bytes, and %d is less than 1 MB", size)
	case size%mb != 0:
		d.warn(path, "is rounded down to %d MB", size/mb)
	}
	return size / mb
}

func (p officialProcess) process(d *decoder, i int) kiruna.Process {
	ours, theirs := index("processes", i), index("task.processes", i)
	d.rename(theirs, map[string]string{
		ours + ".command": "cmdline", ours + ".logs": "logger", ours + ".logs.backups": "logger.rotate.backups",
	})
	if path := theirs + ".cmdline"; strings.TrimSpace(p.Cmdline) == "" && d.has(path) && !d.failedAt(path) {
		d.warn(path, `is empty, and is read as "true": the process ends at once, and no image's entry point runs`)
		p.Cmdline = "true"
	}
	return kiruna.Process{
		Name: p.Name, Command: p.Cmdline, Daemon: p.Daemon, Ephemeral: p.Ephemeral, Final: p.Final,
		MaxFailures: nilIf(p.MaxFailures, 1), MinDuration: nilIf(p.MinDuration, 5*time.Second),
		Logs: p.Logger.logs(d, theirs+".logger"),
	}
}

func (l *officialLogger) logs(d *decoder, path string) *kiruna.ProcessLogs {
	if l == nil {
		return nil
	}
	logs := &kiruna.ProcessLogs{Destination: l.Destination}
	switch l.Mode {
	case "rotate":
		logs.Rotate, logs.MaxBytes, logs.Backups = true, l.Rotate.LogSize, l.Rotate.Backups
		d.refuseZero(path+".rotate.log_size", l.Rotate.LogSize == 0)
	case "standard", "":
		if d.has(path + ".rotate") {
			d.warn(path+".rotate", "is ignored, since the mode is standard")
		}
	default:
		d.fail(path+".mode", "must be standard or rotate")
	}
	return logs
}

func (h officialHealthCheck) healthCheck(d *decoder) *kiruna.HealthCheck {
	const at = "health_check_config"
	d.origins["health_check"] = at
	d.rename(at, map[string]string{
		"health_check.initial_interval":  "initial_interval_secs",
		"health_check.interval":          "interval_secs",
		"health_check.timeout":           "timeout_secs",
		"health_check.max_failures":      "max_consecutive_failures",
		"health_check.min_successes":     "min_consecutive_successes",
		"health_check.command":           "health_checker.shell.shell_command",
		"health_check.endpoint":          "health_checker.http.endpoint",
		"health_check.expected_response": "health_checker.http.expected_response",
		"health_check.expected_status":   "health_checker.http.expected_response_code",
	})
	d.refuseZero(at+".interval_secs", h.Interval == 0)
	d.refuseZero(at+".timeout_secs", h.Timeout == 0)
	check := kiruna.HealthCheck{
		InitialInterval: nilIf(h.InitialInterval, 15*time.Second),
		Interval:        zeroIf(h.Interval, 10*time.Second),
		Timeout:         zeroIf(h.Timeout, time.Second),
		MaxFailures:     h.MaxFailures,
		MinSuccesses:    nilIf(h.MinSuccesses, 1),
	}
	if shell, http := h.Checker.Shell, h.Checker.HTTP; shell != nil {
		if check.Command = shell.Command; check.Command == "" {
			d.fail(d.origin("health_check.command"), "is required")
		}
	} else {
		check.Endpoint, check.ExpectedResponse = zeroIf(http.Endpoint, "/health"), nilIf(http.Response, "ok")
		check.ExpectedStatus = http.Code
		d.refuseZero(d.origin("health_check.endpoint"), http.Endpoint == "")
	}
	return nilIf(&check, kiruna.HealthCheck{})
}

func (l *officialLifecycle) lifecycle(d *decoder) *kiruna.Lifecycle {
	switch {
	case l == nil:
		return nil
	case l.HTTP == nil:
		return &kiruna.Lifecycle{Disabled: true}
	}
	d.rename("lifecycle.http", map[string]string{
		"lifecycle.port":              "port",
		"lifecycle.graceful_endpoint": "graceful_shutdown_endpoint",
		"lifecycle.graceful_wait":     "graceful_shutdown_wait_secs",
		"lifecycle.shutdown_endpoint": "shutdown_endpoint",
		"lifecycle.shutdown_wait":     "shutdown_wait_secs",
	})
	return nilIf(&kiruna.Lifecycle{
		Port:             zeroIf(l.HTTP.Port, "health"),
		GracefulEndpoint: zeroIf(l.HTTP.GracefulEndpoint, "/quitquitquit"),
		GracefulWait:     nilIf(l.HTTP.GracefulWait, 5*time.Second),
		ShutdownEndpoint: zeroIf(l.HTTP.ShutdownEndpoint, "/abortabortabort"),
		ShutdownWait:     nilIf(l.HTTP.ShutdownWait, 5*time.Second),
	}, kiruna.Lifecycle{})
}

// fillInPrimaryPort resolves the placeholder in the official schema's default portmap.
func fillInPrimaryPort(a *kiruna.Announce) {
	a.PrimaryPort = cmp.Or(a.PrimaryPort, "http")
	for alias, target := range a.Portmap {
		a.Portmap[alias] = strings.ReplaceAll(target, "{{primary_port}}", a.PrimaryPort)
	}
}

// dropSettingsWithoutPort removes the settings that Thermos ignores when their port is missing, and that a Job refuses.
func dropSettingsWithoutPort(job *kiruna.Job, d *decoder) {
	for _, problem := range fieldErrors(*job) {
		switch problem.Field {
		case "health_check":
			job.HealthCheck = nil
			d.warn("health_check_config", "has no effect, since the job has no port named health")
		case "lifecycle.port":
			job.Lifecycle = &kiruna.Lifecycle{Disabled: true}
			d.warn("lifecycle", "has no effect, since the job does not have its port")
		}
	}
}

// replaceThermos gives the job a custom executor. As in the official client, the processes then only name ports.
func replaceThermos(job *kiruna.Job, d *decoder, executor kiruna.Executor) {
	if len(job.Processes) > 0 {
		job.Executor = &kiruna.Executor{Name: executor.Name} // so that Thermos's faults are no reason to refuse it
		config, err := job.Config()
		if err != nil {
			return // the caller validates the job, and reports this
		}
		job.Ports = append(job.Ports, taskconfig.Sum(config.TaskConfig.Resources).Ports...)
		d.warn("task.processes", "are not run, since executor_config names another executor than Thermos")
	}
	job.Executor = &executor
	job.Processes, job.Order, job.HealthCheck, job.Lifecycle, job.Announce = nil, nil, nil, nil, nil
	job.MaxFailedProcesses, job.MaxConcurrency, job.FinalizationWait = nil, 0, nil
}

func nilIf[T comparable](p *T, standard T) *T {
	if p != nil && *p == standard {
		return nil
	}
	return p
}

func zeroIf[T comparable](v, standard T) (zero T) {
	if v == standard {
		return zero
	}
	return v
}
