package aurorafile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// convert reads a job's official JSON, or records why it cannot.
func (e *evaluation) convert(c candidate, data []byte) kiruna.Job {
	cluster := c.name.Cluster()
	jobs, warnings, err := jobfile.Options{Cluster: cluster}.Read(bytes.NewReader(data), "")
	for _, p := range warnings {
		e.warn(c.fault(p.Field, errors.New(p.Message)))
	}
	if invalid, ok := errors.AsType[*jobfile.Error](err); ok {
		for _, p := range invalid.Problems {
			e.fail(c.fault(p.Field, errors.New(p.Message)))
		}
		return kiruna.Job{}
	}
	job := jobs[0] // reading from memory has no other error
	job.Cluster = cluster
	job.Secrets = taskconfig.SecretValues(e.options.Bindings)
	if field, err := refusal(job, data); err != nil {
		e.fail(c.fault(field, err))
	}
	return job
}

// refusal applies the official client's rules that a Job does not have, and then validates the job with its cluster.
func refusal(job kiruna.Job, data []byte) (field string, err error) {
	var official struct {
		Announce thermos.Announce
		Update   struct {
			Pulse *int `json:"pulse_interval_secs"`
		} `json:"update_config"`
	}
	if err := json.Unmarshal(data, &official); err != nil {
		return "", err
	}
	const tolerated, minPulseSeconds = "update_config.max_total_failures", 60
	dedicated := slices.ContainsFunc(job.Constraints, func(c kiruna.Constraint) bool { return c.Name == "dedicated" })
	switch least := job.Instances * 2 / 100; {
	case job.Update.MaxFailedInstances >= job.Instances:
		return tolerated, fmt.Errorf("must be below the number of instances, %d", job.Instances)
	case dedicated && job.Update.MaxFailedInstances < least:
		return tolerated, fmt.Errorf("must be at least %d, which is 2%% of the instances of this dedicated job", least)
	case !dedicated && slices.ContainsFunc(official.Announce.Targets(), thermos.IsPortNumber):
		return "announce.portmap", errors.New("may have a fixed port number only if the job has a dedicated constraint")
	case job.Service && official.Update.Pulse != nil && *official.Update.Pulse < minPulseSeconds:
		return "update_config.pulse_interval_secs", fmt.Errorf("must be at least %d", minPulseSeconds)
	}
	return "", job.Validate()
}
