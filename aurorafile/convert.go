package aurorafile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// members is a JSON object whose values are passed on unread.
type members map[string]json.RawMessage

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
	var processes []members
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
		processes[i]["name"] = marshal(fmt.Sprintf("%s#%d", o.Task.Processes[i].Name, i))
	}
	task["processes"] = marshal(processes)
	all["task"] = marshal(task)
	jobs, warnings, err := jobfile.Read(bytes.NewReader(marshal(all)), "")
	if err != nil {
		return job, warnings, err
	}
	if err := json.Unmarshal(bytes.ReplaceAll(marshal(jobs[0]), []byte(hiddenBraces), []byte("{{")), &job); err != nil {
		return job, warnings, err
	}
	return job, warnings, job.Validate()
}

// marshal is for values that have come from JSON, and so can be written as JSON.
func marshal(v any) []byte {
	data, _ := json.Marshal(v)
	return data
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
