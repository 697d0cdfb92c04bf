package aurorafile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// members is a JSON object whose values are passed on unread.
type members map[string]json.RawMessage

// official is the parts of the official JSON that this package looks at itself.
type official struct {
	Task struct {
		Processes []struct{ Name, Cmdline string }
	}
	Announce *struct{ Portmap map[string]string }
	Update   struct {
		Pulse *int `json:"pulse_interval_secs"`
	} `json:"update_config"`
}

// add turns a chosen job into a Job, or records why it cannot.
func (e *evaluation) add(c candidate) {
	const readCost = 32 // for each byte of JSON
	var o official
	data, err := officialJSON(c.Object)
	if err == nil {
		err = cmp.Or(e.machine.Spend(len(data)*readCost), json.Unmarshal(data, &o))
	}
	if err != nil {
		e.fail(inJob(c, err))
		return
	}
	job, warnings, err := read(data, o)
	for _, p := range warnings {
		e.warn(c.fault(p.Field, errors.New(p.Message)))
	}
	if invalid, ok := errors.AsType[*jobfile.Error](err); ok {
		for _, p := range invalid.Problems {
			e.fail(c.fault(p.Field, errors.New(p.Message)))
		}
		return
	} else if err != nil {
		e.fail(c.fault("", err))
		return
	}
	if field, err := o.refusal(job); err != nil {
		e.fail(c.fault(field, err))
		return
	}
	if job.Executor != nil {
		job.Ports = o.ports()
	}
	e.unordered[c.key] = withoutOrder(job)
	if why := o.difference(job); why != "" {
		e.warn(c.fault("task", fmt.Errorf("is passed to Thermos whole, as the executor's data, since %s", why)))
		if job, err = keepWhole(job, data, o.ports()); err != nil {
			e.fail(c.fault("", err))
		}
	}
	e.jobs = append(e.jobs, Job{job, c.cluster()})
}

// hiddenBraces stands for {{ where jobfile would refuse it. It is a noncharacter, which Unicode keeps for such uses.
const hiddenBraces = "\uFDD0"

// read passes the job to jobfile's reader, which is made for JSON that people may have written, and so refuses two things
// that the official client sends: processes of one name, and references that nothing fills in.
func read(data []byte, o official) (job kiruna.Job, warnings []jobfile.Problem, err error) {
	if bytes.Contains(data, []byte(hiddenBraces)) {
		return job, nil, python.Unsupported("the character U+FDD0", "")
	}
	var all, task members
	var processes []json.RawMessage
	if err := cmp.Or(json.Unmarshal(data, &all), json.Unmarshal(all["task"], &task), json.Unmarshal(task["processes"], &processes)); err != nil {
		return job, nil, err
	}
	delete(all, "cluster")
	for _, key := range []string{"contact", "constraints", "metadata", "container", "sla_policy"} {
		if value, ok := all[key]; ok {
			all[key] = bytes.ReplaceAll(value, []byte("{{"), []byte(hiddenBraces))
		}
	}
	for _, i := range o.repeatedProcesses() {
		var process members
		err = cmp.Or(err, json.Unmarshal(processes[i], &process))
		process["name"] = marshal(fmt.Sprintf("%s#%d", o.Task.Processes[i].Name, i))
		processes[i] = marshal(process)
	}
	task["processes"] = marshal(processes)
	all["task"] = marshal(task)
	jobs, warnings, err := jobfile.Read(bytes.NewReader(marshal(all)), "")
	if err != nil {
		return job, warnings, err
	}
	err = json.Unmarshal(bytes.ReplaceAll(marshal(jobs[0]), []byte(hiddenBraces), []byte("{{")), &job)
	return job, warnings, err
}

// marshal is for values that have come from JSON, and so can be written as JSON.
func marshal(v any) []byte {
	data, _ := json.Marshal(v)
	return data
}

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

func (o official) portmap() map[string]string {
	if o.Announce == nil {
		return nil
	}
	return o.Announce.Portmap
}

func isNumber(s string) bool {
	_, err := strconv.Atoi(s)
	return err == nil
}

var portReference = regexp.MustCompile(`\{\{thermos\.ports\[([\w./-]+)\]\}\}`)

// ports returns those that the official client asks for. Unlike a Job, it counts neither the primary port nor those of a
// health check's command. The job has been validated, so its portmap has no circle.
func (o official) ports() []string {
	names := slices.Collect(maps.Values(o.portmap()))
	for _, p := range o.Task.Processes {
		for _, match := range portReference.FindAllStringSubmatch(p.Cmdline, -1) {
			names = append(names, match[1])
		}
	}
	for i := range names {
		for range o.portmap() {
			next, isAlias := o.portmap()[names[i]]
			if !isAlias {
				break
			}
			names[i] = next
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), isNumber)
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
	case !dedicated && slices.ContainsFunc(slices.Collect(maps.Values(o.portmap())), isNumber):
		return "announce.portmap", errors.New("may have a fixed port number only if the job has a dedicated constraint")
	case job.Service && o.Update.Pulse != nil && *o.Update.Pulse < minPulseSeconds:
		return "update_config.pulse_interval_secs", fmt.Errorf("must be at least %d", minPulseSeconds)
	}
	return "", nil
}

// difference says why job would not mean what the official client sends, or returns "".
func (o official) difference(job kiruna.Job) string {
	config, err := job.Config()
	if err != nil || job.Executor != nil {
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
	case o.Announce != nil && len(o.Announce.Portmap) == 0:
		return "its portmap is empty"
	}
	return ""
}

// keepWhole gives job the official client's payload in place of its own settings for Thermos.
func keepWhole(job kiruna.Job, data []byte, ports []string) (kiruna.Job, error) {
	var payload members
	err := json.Unmarshal(data, &payload)
	delete(payload, "instances")
	delete(payload, "update_config")
	job.Executor, job.Ports = &kiruna.Executor{Name: aurora.AURORA_EXECUTOR_NAME, Data: string(marshal(payload))}, ports
	job.Processes, job.Order, job.HealthCheck, job.Lifecycle, job.Announce = nil, nil, nil, nil, nil
	job.MaxFailedProcesses, job.MaxConcurrency, job.FinalizationWait = nil, 0, nil
	return job, err
}
