package kiruna

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
)

var portNamePattern = regexp.MustCompile(`^[\w./-]+$`)

// thermos checks what only the executor reads. The scheduler would accept these mistakes, and every task would fail.
func (c *jobChecker) thermos(j Job) {
	if len(j.Processes) == 0 {
		c.withoutThermos(j)
		return
	}
	byName := make(map[string]Process, len(j.Processes))
	for i, p := range j.Processes {
		field := indexedField("processes", i)
		c.process(field, p)
		_, taken := byName[p.Name]
		c.require(!taken || p.Name == "", field+".name", "another process is named %.64q", p.Name)
		byName[p.Name] = p
	}
	for i, names := range j.Order {
		c.order(indexedField("order", i), names, byName)
	}
	if name, found := thermos.BlockedProcess(j.Order); found {
		c.failf("order", "has a cycle, so %.64q could never start", name)
	}
	c.atLeast("max_failed_processes", valueOr(j.MaxFailedProcesses, 0), 0)
	c.atLeast("max_concurrency", j.MaxConcurrency, 0)
	c.seconds("finalization_wait", valueOr(j.FinalizationWait, 0))
	if j.HealthCheck != nil {
		c.healthCheck(*j.HealthCheck, j)
		c.healthTiming(*j.HealthCheck)
	}
	if j.Lifecycle != nil {
		c.lifecycle(*j.Lifecycle, j)
	}
	if j.Announce != nil {
		c.announce(j.Announce.payload(), j.Announce.Portmap)
	}
	refusals, _ := j.thermosProblems()
	c.problems = append(c.problems, refusals...)
}

// Warnings returns the settings that [Job.Validate] accepts, but that Thermos will probably not carry out as they were
// meant: a health check that even a 500 passes, for example.
func (j Job) Warnings() []FieldError {
	_, warnings := j.thermosProblems()
	if e := j.Executor; e != nil && e.Name == aurora.AURORA_EXECUTOR_NAME {
		if limit, ok := thermos.DiskLimit(e.Data); ok && limit/bytesPerMB < j.Disk {
			warnings = append(warnings, FieldError{"disk", fmt.Sprintf(
				"is more than the %d bytes in executor.data, and Thermos fails a task that uses more than those",
				limit)})
		}
	}
	return warnings
}

// thermosProblems refuses nothing for an executor of another name, which may not share Thermos's faults.
func (j Job) thermosProblems() (refusals, warnings []FieldError) {
	isThermos := j.Executor == nil || j.Executor.Name == aurora.AURORA_EXECUTOR_NAME
	for _, p := range j.payload().Check() {
		if p.Fatal && isThermos {
			refusals = append(refusals, FieldError{p.Field, p.Message})
		} else {
			warnings = append(warnings, FieldError{p.Field, p.Message})
		}
	}
	return refusals, warnings
}

// withoutThermos refuses settings that nothing would read.
func (c *jobChecker) withoutThermos(j Job) {
	const problem = "is a setting of Thermos, and needs processes"
	c.require(len(j.Order) == 0, "order", problem)
	c.require(j.MaxFailedProcesses == nil, "max_failed_processes", problem)
	c.require(j.MaxConcurrency == 0, "max_concurrency", problem)
	c.require(j.FinalizationWait == nil, "finalization_wait", problem)
	c.require(j.HealthCheck == nil, "health_check", problem)
	c.require(j.Lifecycle == nil, "lifecycle", problem)
	c.require(j.Announce == nil, "announce", problem)
}

func (c *jobChecker) process(field string, p Process) {
	c.require(p.Name != "", field+".name", "is required")
	c.require(!strings.HasPrefix(p.Name, ".") && !strings.Contains(p.Name, "/"),
		field+".name", "%.64q must not start with '.' or contain '/'", p.Name)
	c.template(field+".name", p.Name, false)
	c.require(strings.TrimSpace(p.Command) != "", field+".command", "is required")
	c.template(field+".command", p.Command, true)
	c.atLeast(field+".max_failures", valueOr(p.MaxFailures, 0), 0)
	c.seconds(field+".min_duration", valueOr(p.MinDuration, 0))
	if p.Logs != nil {
		c.logs(field+".logs", *p.Logs)
	}
}

func (c *jobChecker) logs(field string, l ProcessLogs) {
	c.require(slices.Contains([]string{"", "file", "console", "both", "none"}, l.Destination),
		field+".destination", "must be file, console, both or none, not %.64q", l.Destination)
	c.require(l.MaxBytes >= 0, field+".max_bytes", "must not be negative")
	c.atLeast(field+".backups", valueOr(l.Backups, 0), 0)
	c.require(l.Rotate || l.MaxBytes == 0 && l.Backups == nil, field+".rotate",
		"must be true for max_bytes and backups to apply")
}

func (c *jobChecker) order(field string, names []string, byName map[string]Process) {
	c.require(len(names) > 0, field, "must name at least one process")
	for i, name := range names {
		field := indexedField(field, i)
		p, known := byName[name]
		if !c.require(known, field, "no process is named %.64q", name) || i == 0 {
			continue
		}
		before, known := byName[names[i-1]]
		if !known {
			continue
		}
		c.require(p.Final == before.Final, field,
			"%.64q and %.64q cannot share an order: only one is final", before.Name, name)
		c.require(!before.Daemon, field, "%.64q cannot follow %.64q, a daemon that never ends", name, before.Name)
		c.require(p.Ephemeral || !before.Ephemeral, field,
			"%.64q must be ephemeral to follow %.64q, which is", name, before.Name)
	}
}

func (c *jobChecker) healthCheck(h HealthCheck, j Job) {
	if h.Command != "" {
		c.template("health_check.command", h.Command, true)
		c.require(h.Endpoint == "" && h.ExpectedResponse == nil && h.ExpectedStatus == 0,
			"health_check.command", "cannot be combined with endpoint, expected_response or expected_status")
		for _, port := range thermos.PortsUsedBy(h.Command) {
			c.require(!j.Announce.payload().IsAlias(port), "health_check.command",
				"port %.64q is an alias, which only processes can use", port)
		}
		return
	}
	c.require(j.hasPort(thermos.HealthPort), "health_check",
		"would never run: use {{thermos.ports[health]}} in a command, or make health an alias in announce.portmap")
	c.endpoint("health_check.endpoint", h.Endpoint)
	c.template("health_check.expected_response", valueOr(h.ExpectedResponse, ""), false)
	c.require(h.ExpectedStatus == 0 || h.ExpectedStatus >= 100 && h.ExpectedStatus <= 599,
		"health_check.expected_status", "must be an HTTP status code, not %d", h.ExpectedStatus)
}

func (c *jobChecker) healthTiming(h HealthCheck) {
	const problem = "must not be negative"
	c.require(valueOr(h.InitialInterval, 0) >= 0, "health_check.initial_interval", problem)
	c.require(h.Interval >= 0, "health_check.interval", problem)
	c.require(h.Timeout >= 0, "health_check.timeout", problem)
	c.atLeast("health_check.max_failures", h.MaxFailures, 0)
	c.atLeast("health_check.min_successes", valueOr(h.MinSuccesses, 0), 0)
}

func (c *jobChecker) lifecycle(l Lifecycle, j Job) {
	if l.Disabled {
		c.require(l == Lifecycle{Disabled: true}, "lifecycle.disabled",
			"cannot be combined with other lifecycle settings")
		return
	}
	port := cmp.Or(l.Port, thermos.HealthPort)
	c.require(j.hasPort(port), "lifecycle.port", "the job has no port named %.64q", port)
	c.endpoint("lifecycle.graceful_endpoint", l.GracefulEndpoint)
	c.seconds("lifecycle.graceful_wait", valueOr(l.GracefulWait, 0))
	c.endpoint("lifecycle.shutdown_endpoint", l.ShutdownEndpoint)
	c.seconds("lifecycle.shutdown_wait", valueOr(l.ShutdownWait, 0))
}

func (c *jobChecker) endpoint(field, path string) {
	c.require(path == "" || path[0] == '/', field, "must start with '/'")
	c.template(field, path, false)
}

// template checks text in the payload, all of which Thermos searches for placeholders.
func (c *jobChecker) template(field, s string, isCommand bool) {
	if isCommand {
		for _, port := range thermos.PortsUsedBy(s) {
			c.portName(field, port)
		}
	}
	c.text(field, s)
	c.require(!strings.Contains(s, "\x00"), field, "must not contain a NUL character")
	for _, unknown := range thermos.UnknownPlaceholders(s, isCommand) {
		c.failf(field,
			"Thermos cannot fill in %.64q; it knows {{mesos.instance}}, {{mesos.hostname}}, {{thermos.task_id}}, "+
				"{{role}}, {{environment}} and, in a command, {{thermos.ports[NAME]}}", unknown)
	}
}

func (c *jobChecker) announce(a *thermos.Announce, given map[string]string) {
	c.portName("announce.primary_port", a.PrimaryPort)
	c.template("announce.zk_path", a.ZKPath, false)
	const field = "announce.portmap"
	for _, alias := range slices.Sorted(maps.Keys(given)) {
		c.portName(field, alias)
		target := a.Portmap[alias]
		if number, err := strconv.Atoi(target); err == nil {
			c.require(number >= 1 && number <= 65535, field, "port %d must be between 1 and 65535", number)
		} else {
			c.portName(field, target)
		}
		_, ok := a.Resolve(alias)
		c.require(ok, field, "%.64q leads to a cycle, or through %d aliases or more", alias, thermos.MaxAliases)
	}
}

func (c *jobChecker) portName(field, name string) {
	c.require(portNamePattern.MatchString(name), field,
		"port name %.64q must be letters, digits, '_', '-', '.' and '/'", name)
	c.require(!thermos.IsPortNumber(name), field, "%.64q must be a port's name: the scheduler chooses the number", name)
}

// hasPort reports whether a task will have a port of this name.
func (j Job) hasPort(name string) bool {
	return j.Announce.payload().IsAlias(name) || slices.Contains(j.allocatedPorts(), name)
}
