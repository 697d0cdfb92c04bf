package aurorafile

import (
	"bytes"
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

// convert returns a chosen job as a Job, or records why it cannot.
func (e *evaluation) convert(c candidate) kiruna.Job {
	var o official
	if err := json.Unmarshal(c.json, &o); err != nil {
		e.fail(c.fault("", err))
		return kiruna.Job{}
	}
	job, warnings, err := read(c.json, o, c.name.Cluster())
	for _, p := range warnings {
		e.warn(c.fault(p.Field, errors.New(p.Message)))
	}
	if invalid, ok := errors.AsType[*jobfile.Error](err); ok {
		for _, p := range invalid.Problems {
			e.fail(c.fault(p.Field, errors.New(p.Message)))
		}
	} else if err != nil {
		e.fail(c.fault("", err))
	} else if field, err := o.refusal(job); err != nil {
		e.fail(c.fault(field, err))
	} else if job.Executor != nil {
		job.Ports = o.ports()
	} else if why := o.difference(job, payloadOf(c.json)); why != "" {
		e.warn(c.fault("task", fmt.Errorf("is passed to Thermos whole, as the executor's data, since %s", why)))
		return keepWhole(job, payloadOf(c.json), o.ports())
	}
	return job
}

// hiddenBraces stands for {{ where jobfile would refuse it. It is a noncharacter, which Unicode keeps for such uses.
const hiddenBraces = "\uFDD0"

// read passes the job to jobfile's reader, which is made for JSON that people may have written, and so refuses or changes
// things that the official client sends: processes of one name, empty commands, and references that nothing fills in.
func read(data []byte, o official, cluster string) (job kiruna.Job, warnings []jobfile.Problem, err error) {
	if bytes.Contains(data, []byte(hiddenBraces)) {
		return job, nil, python.Unsupported("the character U+FDD0", "")
	}
	all := unmarshal[members](data)
	task := unmarshal[members](all["task"])
	processes := unmarshal[[]members](task["processes"])
	delete(all, "cluster")
	for _, key := range []string{"contact", "constraints", "metadata", "container", "sla_policy"} {
		if value, ok := all[key]; ok {
			all[key] = bytes.ReplaceAll(value, []byte("{{"), []byte(hiddenBraces))
		}
	}
	if o.Update.SLAAware && all["sla_policy"] == nil { // such a job can be created, and so may be running
		update := unmarshal[members](all["update_config"])
		delete(update, "sla_aware")
		all["update_config"] = marshal(update)
		warnings = append(warnings, jobfile.Problem{Field: "update_config.sla_aware",
			Message: "is ignored, since the job has no sla_policy and the scheduler would refuse the update"})
	}
	for _, i := range o.repeatedProcesses() {
		processes[i]["name"] = marshal(fmt.Sprintf("%s#%d", o.Task.Processes[i].Name, i))
	}
	for i, p := range o.Task.Processes {
		if p.isEmpty() {
			processes[i]["cmdline"] = marshal("true")
		}
	}
	task["processes"] = marshal(processes)
	all["task"] = marshal(task)
	jobs, more, err := jobfile.Read(bytes.NewReader(marshal(all)), "")
	if warnings = append(warnings, more...); err != nil {
		return job, warnings, err
	}
	if err := json.Unmarshal(bytes.ReplaceAll(marshal(jobs[0]), []byte(hiddenBraces), []byte("{{")), &job); err != nil {
		return job, warnings, err
	}
	if job.Cluster = cluster; job.Tier == "" && !job.Production {
		job.Tier = "preemptible" // as the official client chooses among the stock tiers, whichever is the default
	}
	return job, warnings, job.Validate()
}

// unmarshal and marshal take apart the JSON of a checked job, and put it together again. Neither can fail, since the
// schema fixes its shape.
func unmarshal[T members | []members](data []byte) (v T) {
	_ = json.Unmarshal(data, &v)
	return v
}

func marshal(v any) []byte {
	data, _ := json.Marshal(v)
	return data
}

// payloadOf returns the Thermos data that the official client makes of a job's JSON.
func payloadOf(data []byte) string {
	payload := unmarshal[members](data)
	delete(payload, "instances")
	delete(payload, "update_config")
	return string(marshal(payload))
}

// keepWhole gives job the official client's payload in place of its own settings for Thermos.
func keepWhole(job kiruna.Job, payload string, ports []string) kiruna.Job {
	job.Executor, job.Ports = &kiruna.Executor{Name: aurora.AURORA_EXECUTOR_NAME, Data: payload}, ports
	job.Processes, job.Order, job.HealthCheck, job.Lifecycle, job.Announce = nil, nil, nil, nil, nil
	job.MaxFailedProcesses, job.MaxConcurrency, job.FinalizationWait = nil, 0, nil
	return job
}
