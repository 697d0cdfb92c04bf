package jobfile

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
	"github.com/kiruna-sdk/kiruna/internal/thermos/unpack"
)

// withTask gives job the official job's task. If the fields of a Job would send Thermos anything else than the official
// client does, and so restart its tasks, the job gets the payload whole.
func (o officialJob) withTask(job kiruna.Job, d *decoder) kiruna.Job {
	renameTask(d, o.Task)
	resources := o.Task.Resources
	job.CPU, job.GPU = resources.CPU, resources.GPU
	job.RAM = megabytes(d, "task.resources.ram", resources.RAM)
	job.Disk = megabytes(d, "task.resources.disk", resources.Disk)
	payload, err := o.payload(d, job)
	if err != nil {
		d.fail("task", "%v", err)
		return job
	}
	whole := job
	whole.Ports = payload.OfficialPorts()
	if name := o.ExecutorConfig.Name; name != "" && name != aurora.AURORA_EXECUTOR_NAME {
		if len(payload.Task.Processes) > 0 {
			d.warn("task.processes", "are not run, since executor_config names another executor than Thermos")
		}
		whole.Executor = &o.ExecutorConfig
		return whole
	}
	if o.ExecutorConfig.Data != "" {
		d.warn("executor_config.data", "is ignored, since the executor is Thermos")
	}
	job = unpack.Into(job, withStandIns(payload))
	dropSettingsWithoutPort(&job, d)
	whole.Executor = &kiruna.Executor{Name: aurora.AURORA_EXECUTOR_NAME}
	whole.Executor.Data, _ = payload.Encode() // it has just been decoded
	if what := difference(job, whole); what != "" {
		d.validate(job)
		d.warn("task",
			"is passed to Thermos whole, as the executor's data, since Kiruna's keys cannot give the same %.200s", what)
		return whole
	}
	return job
}

// renameTask records the official keys of a Job's settings for Thermos.
func renameTask(d *decoder, task thermos.Task) {
	d.rename("task", map[string]string{
		"cpu": "resources.cpu", "ram": "resources.ram", "disk": "resources.disk", "gpu": "resources.gpu",
		"processes": "processes", "order": "constraints", "max_failed_processes": "max_failures",
		"max_concurrency": "max_concurrency", "finalization_wait": "finalization_wait",
	})
	for i := range task.Processes {
		ours := index("processes", i)
		d.rename("task."+ours, map[string]string{
			ours + ".command": "cmdline", ours + ".logs": "logger", ours + ".logs.backups": "logger.rotate.backups",
		})
	}
	for i := range task.Constraints {
		d.origins[index("order", i)] = index("task.constraints", i) + ".order"
	}
	d.origins["health_check"] = "health_check_config"
	d.rename("health_check_config", map[string]string{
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
	d.rename("lifecycle.http", map[string]string{
		"lifecycle.port":              "port",
		"lifecycle.graceful_endpoint": "graceful_shutdown_endpoint",
		"lifecycle.graceful_wait":     "graceful_shutdown_wait_secs",
		"lifecycle.shutdown_endpoint": "shutdown_endpoint",
		"lifecycle.shutdown_wait":     "shutdown_wait_secs",
	})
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

// payload returns what the official client would send to Thermos, with the defaults for what the file leaves out.
func (o officialJob) payload(d *decoder, job kiruna.Job) (thermos.Job, error) {
	for i, p := range o.Task.Processes {
		path := index("task.processes", i)
		d.require(path + ".cmdline")
		if p.Logger != nil {
			d.refuseZero(path+".logger.destination", p.Logger.Destination == "")
			if mode := path + ".logger.mode"; d.has(mode) && p.Logger.Mode != "standard" && p.Logger.Mode != "rotate" {
				d.fail(mode, "must be standard or rotate")
			}
		}
	}
	if h := o.HealthCheck; h != nil && h.Checker.Shell != nil && h.Checker.Shell.Command == "" {
		d.fail(d.origin("health_check.command"), "is required")
	}
	written := thermos.Job{Task: o.Task, HealthCheck: o.HealthCheck, Lifecycle: o.Lifecycle, Announce: o.Announce}
	data, _ := json.Marshal(d.onlyGiven(reflect.ValueOf(written), "")) // the decoder takes no number that JSON lacks
	payload, err := thermos.Decode(string(data))
	payload.Cluster, payload.Role, payload.Environment = thermos.AnyCluster, job.Role, job.Environment
	payload.Name, payload.Task.Name = job.Name, job.Name
	if a := payload.Announce; a != nil {
		for alias, target := range a.Portmap { // the official schema's default has this placeholder
			a.Portmap[alias] = strings.ReplaceAll(target, "{{primary_port}}", a.PrimaryPort)
		}
	}
	return payload, err
}

// onlyGiven returns a decoded value for encoding/json, without the keys that the file does not have.
func (d *decoder) onlyGiven(v reflect.Value, path string) any {
	v = reflect.Indirect(v)
	switch v.Kind() {
	case reflect.Struct:
		members := thermos.Object{}
		for i, key := range keysOf(v.Type()) {
			if d.has(join(path, key)) {
				members[key] = d.onlyGiven(v.Field(i), join(path, key))
			}
		}
		return members
	case reflect.Slice:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = d.onlyGiven(v.Index(i), index(path, i))
		}
		return items
	default:
		return v.Interface()
	}
}

// withStandIns replaces what Thermos can run but a Job refuses, so that the rest of the payload can be validated.
func withStandIns(payload thermos.Job) thermos.Job {
	payload = deepcopy.Of(payload)
	taken := map[string]bool{}
	for i := range payload.Task.Processes {
		p := &payload.Task.Processes[i]
		if taken[p.Name] && p.Name != "" {
			p.Name = fmt.Sprintf("%s#%d", p.Name, i)
		}
		taken[p.Name] = true
		if strings.TrimSpace(p.Cmdline) == "" {
			p.Cmdline = "true"
		}
		p.Cmdline = thermos.WithoutOddPorts(p.Cmdline)
	}
	return payload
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

// difference names the first thing that job would send otherwise than whole does. It returns "" if there is none, or if
// job is not valid, which the caller reports.
func difference(job, whole kiruna.Job) string {
	ours, err := job.Config()
	if err != nil {
		return ""
	}
	theirs, err := whole.Config()
	if err != nil {
		return "settings"
	}
	if changes := taskconfig.Changes(theirs.TaskConfig, ours.TaskConfig); len(changes) > 0 {
		return strings.TrimPrefix(changes[0].Path, "executorConfig.data.")
	}
	return ""
}
