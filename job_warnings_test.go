package kiruna_test

import (
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
)

func TestThermosRefusalsAndWarnings(t *testing.T) {
	type job = kiruna.Job
	const response, id = "health_check.expected_response", "/{{thermos.task_id}}"
	noBackups := &kiruna.ProcessLogs{Rotate: true, Backups: new(0)}
	check := func(h kiruna.HealthCheck) func(*job) { return func(j *job) { j.HealthCheck = &h } }
	add := func(p kiruna.Process) func(*job) {
		p.Command += "run"
		return func(j *job) { j.Processes = append(j.Processes, p) }
	}
	keptWhole := func(moreDisk int64) func(*job) {
		return func(j *job) {
			data, _ := j.ThermosPayload()
			j.Processes, j.Executor, j.Disk = nil, &kiruna.Executor{Name: "AuroraExecutor", Data: data}, j.Disk+moreDisk
		}
	}
	for name, c := range map[string]struct {
		change          func(*job)
		refused, warned string
	}{
		"nothing":           {func(j *job) { j.HealthCheck, j.Announce = &kiruna.HealthCheck{}, &kiruna.Announce{} }, "", ""},
		"no Thermos":        {func(j *job) { j.Processes, j.Docker = nil, &kiruna.Docker{Image: "till"} }, "", ""},
		"data kept whole":   {keptWhole(0), "", ""},
		"and more disk":     {keptWhole(1), "", "disk"},
		"no backups":        {add(kiruna.Process{Name: "p", Logs: noBackups}), "processes[1].logs.backups", ""},
		"percent":           {add(kiruna.Process{Name: "100%done"}), "processes[1].name", ""},
		"harmless percent":  {add(kiruna.Process{Name: "a%%b%s"}), "", "processes[1].name"},
		"in a final one":    {add(kiruna.Process{Name: "p%", Logs: noBackups, Final: true}), "", "processes[1].name processes[1].logs.backups"},
		"not ASCII":         {add(kiruna.Process{Name: "é", Command: "é"}), "", "processes[1].name processes[1].command"},
		"daemon":            {add(kiruna.Process{Name: "p", Daemon: true}), "", "processes[1].daemon"},
		"100 failures":      {add(kiruna.Process{Name: "p", MaxFailures: new(100)}), "", ""},
		"101 failures":      {add(kiruna.Process{Name: "p", MaxFailures: new(101)}), "", "processes[1].max_failures"},
		"only final":        {func(j *job) { j.Processes[0].Final = true }, "", "processes"},
		"nothing to finish": {func(j *job) { j.FinalizationWait = new(time.Duration(0)) }, "", ""},
		"another executor":  {func(j *job) { j.Processes[0].Logs, j.Executor = noBackups, &kiruna.Executor{Name: "x"} }, "", "processes[0].logs.backups"},
		"204":               {check(kiruna.HealthCheck{ExpectedStatus: 204}), response, ""},
		"404 with a body":   {check(kiruna.HealthCheck{ExpectedStatus: 404, ExpectedResponse: new("gone")}), response, ""},
		"404":               {check(kiruna.HealthCheck{ExpectedStatus: 404, ExpectedResponse: new("")}), "", ""},
		"202":               {check(kiruna.HealthCheck{ExpectedStatus: 202, ExpectedResponse: new("All well")}), "", ""},
		"leading space":     {check(kiruna.HealthCheck{ExpectedResponse: new(" ok")}), response, ""},
		"accented body":     {check(kiruna.HealthCheck{ExpectedResponse: new("prêt")}), response, ""},
		"shell check":       {check(kiruna.HealthCheck{Command: "é" + id}), "", "health_check.command"},
		"time to announce": {func(j *job) {
			j.Announce, j.HealthCheck = &kiruna.Announce{}, &kiruna.HealthCheck{InitialInterval: new(time.Duration(0)), MaxFailures: 1}
		}, "", ""},
		"task id": {func(j *job) {
			j.HealthCheck, j.Announce = &kiruna.HealthCheck{ExpectedResponse: new(id)}, &kiruna.Announce{ZKPath: id}
			j.Lifecycle = &kiruna.Lifecycle{GracefulEndpoint: id, ShutdownEndpoint: id}
		}, "", response + " lifecycle.graceful_endpoint lifecycle.shutdown_endpoint announce.zk_path"},
	} {
		t.Run(name, func(t *testing.T) {
			j := smallestJob()
			j.Ports = []string{"health"}
			c.change(&j)
			var warned []string
			for _, warning := range j.Warnings() {
				warned = append(warned, warning.Field)
			}
			wantSameJobPart(t, invalidFieldsOf(t, j), c.refused)
			wantSameJobPart(t, strings.Join(warned, " "), c.warned)
		})
	}
}
