package observer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

const defaultBackups = 5

// process is what reading a log needs of a process in the executor data. Other fields are left unparsed, since other
// clients write them in other ways.
type process struct {
	Name             string
	Ephemeral, Final bool
	Logger           struct {
		Destination string
		Rotate      struct{ Backups int }
	}
}

// nameIn returns the name by which the observer knows the process. Thermos fills in a name's placeholders as it does a
// command's.
func (p process) nameIn(t *aurora.AssignedTask) string {
	values := []string{
		"{{mesos.instance}}", fmt.Sprint(t.InstanceId),
		"{{mesos.hostname}}", cmp.Or(t.SlaveHost, "{{mesos.hostname}}"),
		"{{thermos.task_id}}", t.TaskId,
		"{{thermos.user}}", t.Task.Job.Role,
		"{{role}}", t.Task.Job.Role,
		"{{environment}}", t.Task.Job.Environment,
	}
	for name, port := range t.AssignedPorts {
		values = append(values, "{{thermos.ports["+name+"]}}", fmt.Sprint(port))
	}
	return strings.NewReplacer(values...).Replace(p.Name)
}

// delay says why the process's output may come late, if it may.
func (p process) delay() error {
	if p.Logger.Destination != "both" {
		return nil
	}
	return errors.New(`its log destination is "both", for which Thermos holds output back, so the latest lines may be missing`)
}

// HasLog reports whether a task's output can be read without naming a process: it is a Thermos task with one main
// process, which logs to a file. The configuration must have its executor data.
func HasLog(config *aurora.TaskConfig) bool {
	_, err := chooseProcess(&aurora.AssignedTask{Task: config}, "")
	return err == nil
}

// chooseProcess returns a task's process of that name. For no name it returns the main one: the only process that is
// not ephemeral or final, and that no other such process waits for.
func chooseProcess(t *aurora.AssignedTask, name string) (process, error) {
	executor := t.Task.ExecutorConfig
	if executor == nil {
		return process{}, fmt.Errorf("%w: it has no executor, so only Mesos has its output", ErrNotThermos)
	}
	var payload struct {
		Task struct {
			Processes   []process
			Constraints []struct{ Order []string }
		}
	}
	err := json.Unmarshal([]byte(executor.Data), &payload)
	all := payload.Task.Processes
	switch {
	case executor.Name != aurora.AURORA_EXECUTOR_NAME:
		return process{}, fmt.Errorf("%w: its executor is %q, so only Mesos has its output", ErrNotThermos, executor.Name)
	case err != nil:
		return process{}, fmt.Errorf("%w: its executor data cannot be read: %w", ErrNotThermos, err)
	case len(all) == 0:
		return process{}, fmt.Errorf("%w: its executor data has no processes", ErrNotThermos)
	}

	var names []string
	ordinary := map[string]bool{}
	for _, p := range all {
		names = append(names, p.Name)
		ordinary[p.Name] = !p.Ephemeral && !p.Final
	}
	awaited := map[string]bool{}
	for _, constraint := range payload.Task.Constraints {
		for i, first := range constraint.Order {
			awaited[first] = awaited[first] || slices.ContainsFunc(constraint.Order[i+1:], func(then string) bool { return ordinary[then] })
		}
	}
	matches := slices.DeleteFunc(all, func(p process) bool {
		if name != "" {
			return p.Name != name && p.nameIn(t) != name
		}
		return len(names) > 1 && (!ordinary[p.Name] || awaited[p.Name])
	})
	switch {
	case len(matches) != 1 && name != "":
		return process{}, fmt.Errorf("%w: the task has no %q, only %s", ErrNoProcess, name, text.List(names, ", "))
	case len(matches) != 1:
		return process{}, fmt.Errorf("%w: the task has %s", ErrNoProcess, text.List(names, ", "))
	}
	p := matches[0]
	if to := p.Logger.Destination; to == "console" || to == "none" {
		return p, fmt.Errorf("%w: the log destination of process %s is %q", ErrNoFile, p.Name, to)
	}
	p.Logger.Rotate.Backups = cmp.Or(p.Logger.Rotate.Backups, defaultBackups)
	return p, nil
}
