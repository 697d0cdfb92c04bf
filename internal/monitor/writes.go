package monitor

import (
	"slices"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// ChangesUpdatesOf matches the writes that may change a job's updates.
func ChangesUpdatesOf(job aurora.JobKey) func(poll.Write) bool {
	return func(w poll.Write) bool { return w.All || w.Job == job }
}

// ChangesTasksOf matches the writes that may change a job's tasks.
func ChangesTasksOf(job aurora.JobKey) func(poll.Write) bool {
	return func(w poll.Write) bool { return w.All || w.Job == job || w.Task || len(w.Hosts) > 0 }
}

// ChangesModesOf matches the writes that may change the modes of hosts, which must be sorted.
func ChangesModesOf(hosts []string) func(poll.Write) bool {
	return func(w poll.Write) bool {
		return w.All || slices.ContainsFunc(w.Hosts, func(host string) bool {
			_, watched := slices.BinarySearch(hosts, host)
			return watched
		})
	}
}

// SubjectOf says what a write with the given arguments can change, so that monitors of it drop the answers to earlier
// polls.
func SubjectOf(args thrift.TStruct) poll.Write {
	var job *aurora.JobKey
	switch a := args.(type) {
	case interface{ GetJob() *aurora.JobKey }:
		job = a.GetJob()
	case interface{ GetKey() *aurora.JobUpdateKey }:
		return poll.Write{Job: task.UpdateKeyOf(a.GetKey()).Job}
	case interface{ GetKey() *aurora.InstanceKey }:
		if key := a.GetKey(); key != nil {
			job = key.JobKey
		}
	case interface {
		GetDescription() *aurora.JobConfiguration
	}:
		if config := a.GetDescription(); config != nil {
			job = config.Key
		}
	case interface {
		GetRequest() *aurora.JobUpdateRequest
	}:
		if request := a.GetRequest(); request != nil && request.TaskConfig != nil {
			job = request.TaskConfig.Job
		}
	case interface{ GetHosts() *aurora.Hosts }:
		if hosts := a.GetHosts(); hosts != nil {
			return poll.Write{Hosts: slices.Clone(hosts.HostNames)}
		}
	case *aurora.AuroraAdminForceTaskStateArgs:
		return poll.Write{Task: a.TaskId != ""}
	}
	if job == nil {
		return poll.Write{All: true}
	}
	return poll.Write{Job: *job}
}
