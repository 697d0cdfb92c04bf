package aurorafile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
)

// official is the parts of the official JSON that this package looks at itself.
type official struct {
	Task struct {
		Processes []process
	}
	Announce *thermos.Announce
	Update   struct {
		Pulse    *int `json:"pulse_interval_secs"`
		SLAAware bool `json:"sla_aware"`
	} `json:"update_config"`
}

type process struct{ Name, Cmdline string }

func (p process) isEmpty() bool { return strings.TrimSpace(p.Cmdline) == "" }

// repeatedProcesses returns the indexes of the processes that have the name of an earlier one.
func (o official) repeatedProcesses() (indexes []int) {
	seen := map[string]bool{}
	for i, p := range o.Task.Processes {
		if seen[p.Name] {
			indexes = append(indexes, i)
		}
		seen[p.Name] = true
	}
	return indexes
}

// ports returns those that the official client asks for. Unlike a Job, it counts neither the primary port nor those of a
// health check's command.
func (o official) ports() []string {
	names := o.aliased()
	for _, p := range o.Task.Processes {
		names = append(names, thermos.PortsUsedBy(p.Cmdline)...)
	}
	return rpc.SortedSet(o.Announce.Allocated(names))
}

// aliased returns the values of the portmap.
func (o official) aliased() []string {
	if o.Announce == nil {
		return nil
	}
	return slices.Collect(maps.Values(o.Announce.Portmap))
}

// refusal applies the official client's rules that a Job does not have.
func (o official) refusal(job kiruna.Job) (field string, err error) {
	const tolerated, minPulseSeconds = "update_config.max_total_failures", 60
	dedicated := slices.ContainsFunc(job.Constraints, func(c kiruna.Constraint) bool { return c.Name == "dedicated" })
	switch least := job.Instances * 2 / 100; {
	case job.Update.MaxFailedInstances >= job.Instances:
		return tolerated, fmt.Errorf("must be below the number of instances, %d", job.Instances)
	case dedicated && job.Update.MaxFailedInstances < least:
		return tolerated, fmt.Errorf("must be at least %d, which is 2%% of the instances of this dedicated job", least)
	case !dedicated && slices.ContainsFunc(o.aliased(), thermos.IsPortNumber):
		return "announce.portmap", errors.New("may have a fixed port number only if the job has a dedicated constraint")
	case job.Service && o.Update.Pulse != nil && *o.Update.Pulse < minPulseSeconds:
		return "update_config.pulse_interval_secs", fmt.Errorf("must be at least %d", minPulseSeconds)
	}
	return "", nil
}

// difference says why job would not mean what the official client sends, whose Thermos data is payload, or returns "".
func (o official) difference(job kiruna.Job, payload string) string {
	config, err := job.Config()
	if err != nil {
		return ""
	}
	ports := o.ports()
	for _, resource := range config.TaskConfig.Resources {
		if _, found := slices.BinarySearch(ports, resource.GetNamedPort()); resource.IsSetNamedPort() && !found {
			return fmt.Sprintf("the official client does not ask for its port %.64q", resource.GetNamedPort())
		}
	}
	switch repeated := o.repeatedProcesses(); {
	case len(repeated) > 0:
		return fmt.Sprintf("two of its processes are named %.64q", o.Task.Processes[repeated[0]].Name)
	case slices.ContainsFunc(o.Task.Processes, process.isEmpty):
		return "it has an empty command"
	case o.Announce != nil && len(o.Announce.Portmap) == 0:
		return "its portmap is empty"
	}
	theirs := *config.TaskConfig
	theirs.ExecutorConfig = &aurora.ExecutorConfig{Name: aurora.AURORA_EXECUTOR_NAME, Data: payload}
	if changes := taskconfig.Changes(&theirs, config.TaskConfig); len(changes) > 0 {
		return fmt.Sprintf("Kiruna's own keys cannot give it the same %.200s", strings.TrimPrefix(changes[0].Path, "executorConfig.data."))
	}
	return ""
}
