// Package unpack turns a Thermos payload into the fields of a Job.
package unpack

import (
	"math"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
)

// Into returns job with the processes and settings of a payload from [thermos.Decode], in place of its executor.
// What has its default is left unset. A Job cannot say all that a payload can, so the caller compares the two.
func Into(job kiruna.Job, payload thermos.Job) kiruna.Job {
	task := payload.Task
	job.Executor = nil
	for _, p := range task.Processes {
		job.Processes = append(job.Processes, process(p))
	}
	for _, c := range task.Constraints {
		job.Order = append(job.Order, c.Order)
	}
	job.MaxFailedProcesses = nilIf(task.MaxFailures, 1)
	job.MaxConcurrency = task.MaxConcurrency
	job.FinalizationWait = nilIf(seconds(task.FinalizationWait), 30*time.Second)
	job.HealthCheck = healthCheck(*payload.HealthCheck)
	job.Lifecycle = lifecycle(payload.Lifecycle.HTTP)
	job.Announce = (*kiruna.Announce)(payload.Announce)
	return job
}

func process(p thermos.Process) kiruna.Process {
	process := kiruna.Process{
		Name: p.Name, Command: p.Cmdline, Daemon: p.Daemon, Ephemeral: p.Ephemeral, Final: p.Final,
		MaxFailures: nilIf(p.MaxFailures, 1), MinDuration: nilIf(seconds(p.MinDuration), 5*time.Second),
	}
	if p.Logger == nil {
		return process
	}
	process.Logs = &kiruna.ProcessLogs{Destination: p.Logger.Destination, Rotate: p.Logger.Mode == "rotate"}
	if r := p.Logger.Rotate; r != nil {
		process.Logs.MaxBytes, process.Logs.Backups = r.LogSize, &r.Backups
	}
	return process
}

func healthCheck(h thermos.HealthCheck) *kiruna.HealthCheck {
	check := kiruna.HealthCheck{
		InitialInterval: nilIf(seconds(h.InitialInterval), 15*time.Second),
		Interval:        zeroIf(seconds(h.Interval), 10*time.Second),
		Timeout:         zeroIf(seconds(h.Timeout), time.Second),
		MaxFailures:     h.MaxFailures,
		MinSuccesses:    nilIf(h.MinSuccesses, 1),
	}
	if shell := h.Checker.Shell; shell != nil {
		check.Command = shell.Command
	} else if http := h.Checker.HTTP; http != nil {
		check.Endpoint = zeroIf(http.Endpoint, "/health")
		check.ExpectedResponse = nilIf(http.Response, "ok")
		check.ExpectedStatus = http.Code
	}
	return nilIf(check, kiruna.HealthCheck{})
}

func lifecycle(l *thermos.HTTPLifecycle) *kiruna.Lifecycle {
	if l == nil {
		return &kiruna.Lifecycle{Disabled: true}
	}
	return nilIf(kiruna.Lifecycle{
		Port:             zeroIf(l.Port, thermos.HealthPort),
		GracefulEndpoint: zeroIf(l.GracefulEndpoint, "/quitquitquit"),
		GracefulWait:     nilIf(seconds(l.GracefulWait), 5*time.Second),
		ShutdownEndpoint: zeroIf(l.ShutdownEndpoint, "/abortabortabort"),
		ShutdownWait:     nilIf(seconds(l.ShutdownWait), 5*time.Second),
	}, kiruna.Lifecycle{})
}

// seconds cuts a time to what a Duration holds.
func seconds[T int64 | float64](n T) time.Duration {
	const most = math.MaxInt32
	return time.Duration(math.Round(float64(max(-most, min(n, most))) * float64(time.Second)))
}

func nilIf[T comparable](v, standard T) *T {
	if v == standard {
		return nil
	}
	return &v
}

func zeroIf[T comparable](v, standard T) (zero T) {
	if v == standard {
		return zero
	}
	return v
}
