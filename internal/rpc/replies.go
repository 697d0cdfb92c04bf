package rpc

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Reply is the generated result of any RPC.
type Reply interface {
	thrift.TStruct
	GetSuccess() *aurora.Response
}

// NoArguments is the arguments of a call that is made without a generated client.
type NoArguments = aurora.ReadOnlySchedulerGetRoleSummaryArgs

// AnyResult is the result of such a call. On the wire, every RPC's result is alike.
type AnyResult = aurora.ReadOnlySchedulerGetRoleSummaryResult

// CheckResponse checks a response's code, and that an OK comes with the result that its RPC gives.
func CheckResponse(method string, resp *aurora.Response) error {
	switch {
	case resp == nil:
		return errors.New("it has no response")
	case !Known(resp.ResponseCode):
		return errors.Errorf("unknown response code %d", resp.ResponseCode)
	case resp.ResponseCode == aurora.ResponseCode_INVALID_REQUEST && len(resp.Details) == 0:
		return errors.New("it has no response code") // an absent code reads as this one, which always has a message
	case resp.ResponseCode == aurora.ResponseCode_OK && !hasResult(method, resp):
		return errors.New("OK, but its result is missing, incomplete or holds an unknown value")
	}
	return nil
}

func hasResult(method string, resp *aurora.Response) bool {
	r := resp.Result_
	if r == nil {
		r = new(aurora.Result_)
	}
	switch method {
	case "getRoleSummary":
		return r.IsSetRoleSummaryResult_()
	case "getJobSummary":
		return r.IsSetJobSummaryResult_()
	case "getTasksStatus", "getTasksWithoutConfigs":
		return r.IsSetScheduleStatusResult_()
	case "getPendingReason":
		return r.IsSetGetPendingReasonResult_()
	case "getConfigSummary":
		return r.IsSetConfigSummaryResult_() && r.ConfigSummaryResult_.IsSetSummary()
	case "getJobs":
		return r.IsSetGetJobsResult_()
	case "getQuota":
		return r.IsSetGetQuotaResult_() && r.GetQuotaResult_.IsSetQuota()
	case "populateJobConfig":
		return r.IsSetPopulateJobResult_() && r.PopulateJobResult_.IsSetTaskConfig()
	case "getJobUpdateSummaries":
		return r.IsSetGetJobUpdateSummariesResult_()
	case "getJobUpdateDetails":
		return r.IsSetGetJobUpdateDetailsResult_()
	case "getJobUpdateDiff":
		return r.IsSetGetJobUpdateDiffResult_()
	case "getTierConfigs":
		return r.IsSetGetTierConfigResult_()
	case "listBackups":
		return r.IsSetListBackupsResult_()
	case "queryRecovery":
		return r.IsSetQueryRecoveryResult_()
	case "pulseJobUpdate":
		return r.IsSetPulseJobUpdateResult_() && Known(r.PulseJobUpdateResult_.Status)
	case "startJobUpdate":
		if resp.Result_ == nil {
			return slices.ContainsFunc(MessagesOf(resp), func(m string) bool { return strings.HasPrefix(m, "Job is unchanged") })
		}
		return r.IsSetStartJobUpdateResult_() && completeKey(r.StartJobUpdateResult_.Key)
	case "maintenanceStatus", "startMaintenance", "drainHosts", "slaDrainHosts", "endMaintenance":
		statuses, ok := hostStatuses(r)
		return ok && !slices.ContainsFunc(statuses, func(s *aurora.HostStatus) bool { return !Known(s.Mode) })
	}
	return true
}

func hostStatuses(r *aurora.Result_) (statuses []*aurora.HostStatus, ok bool) {
	switch {
	case r.IsSetMaintenanceStatusResult_():
		return r.MaintenanceStatusResult_.Statuses, true
	case r.IsSetStartMaintenanceResult_():
		return r.StartMaintenanceResult_.Statuses, true
	case r.IsSetDrainHostsResult_():
		return r.DrainHostsResult_.Statuses, true
	case r.IsSetEndMaintenanceResult_():
		return r.EndMaintenanceResult_.Statuses, true
	}
	return nil, false
}

// Known reports whether a generated enum has a name for its value.
func Known(enum fmt.Stringer) bool { return enum.String() != "<UNSET>" }

// MessagesOf returns the messages of a response that are not empty.
func MessagesOf(resp *aurora.Response) []string {
	var messages []string
	for _, detail := range resp.Details {
		if detail.Message != "" {
			messages = append(messages, detail.Message)
		}
	}
	return messages
}

// ErrorOf drops the response that a generated client returns.
func ErrorOf(_ *aurora.Response, err error) error { return err }

// TasksOf returns the tasks of a response, unchecked.
func TasksOf(resp *aurora.Response, err error) ([]*aurora.ScheduledTask, error) {
	if err != nil {
		return nil, err
	}
	return resp.Result_.ScheduleStatusResult_.Tasks, nil
}

// SummariesOf returns the summaries of a response, unchecked.
func SummariesOf(resp *aurora.Response, err error) ([]*aurora.JobUpdateSummary, error) {
	if err != nil {
		return nil, err
	}
	return resp.Result_.GetJobUpdateSummariesResult_.UpdateSummaries, nil
}

// DetailsOf returns the details of a response, unchecked.
func DetailsOf(resp *aurora.Response, err error) ([]*aurora.JobUpdateDetails, error) {
	if err != nil {
		return nil, err
	}
	return resp.Result_.GetJobUpdateDetailsResult_.DetailsList, nil
}

// HostStatusesOf returns the hosts of a response.
func HostStatusesOf(resp *aurora.Response, err error) ([]*aurora.HostStatus, error) {
	if err != nil {
		return nil, err
	}
	statuses, _ := hostStatuses(resp.Result_)
	return statuses, nil
}

// Checked returns items if each passes check.
func Checked[T any](items []T, check func(T) error) ([]T, error) {
	for _, item := range items {
		if err := check(item); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// CheckedTasks returns tasks if each passes [CheckTask].
func CheckedTasks(tasks []*aurora.ScheduledTask, err error) ([]*aurora.ScheduledTask, error) {
	if err != nil {
		return nil, err
	}
	return Checked(tasks, CheckTask)
}

// Malformed returns the error for a reply that makes no sense.
func Malformed(format string, args ...any) error {
	return errors.Errorf("malformed reply: "+format, args...)
}

// CheckTask checks that a task has a job and a known status.
func CheckTask(task *aurora.ScheduledTask) error {
	switch a := task.AssignedTask; {
	case a == nil:
		return Malformed("a task has no assignedTask")
	case a.Task == nil || a.Task.Job == nil:
		return Malformed("task %q has no configuration with a job key", a.TaskId)
	case !Known(task.Status):
		return Malformed("task %q has the unknown status %d", a.TaskId, task.Status)
	}
	return nil
}

func completeKey(key *aurora.JobUpdateKey) bool { return key != nil && key.Job != nil && key.ID != "" }

// CheckSummary checks that an update's summary has a key and a known status.
func CheckSummary(summary *aurora.JobUpdateSummary) error {
	switch {
	case summary == nil || !completeKey(summary.Key):
		return Malformed("an update has no summary with a key")
	case summary.State == nil:
		return Malformed("update %q has no state", summary.Key.ID)
	case !Known(summary.State.Status):
		return Malformed("update %q has the unknown status %d", summary.Key.ID, summary.State.Status)
	}
	return nil
}

// CheckDetails checks an update's summary, settings and events.
func CheckDetails(details *aurora.JobUpdateDetails) error {
	if details.Update == nil {
		return Malformed("an update's details have no update")
	}
	if err := CheckSummary(details.Update.Summary); err != nil {
		return err
	}
	key := details.Update.Summary.Key.ID
	if in := details.Update.Instructions; in == nil || in.Settings == nil {
		return Malformed("update %q has no instructions with settings", key)
	}
	for _, event := range details.UpdateEvents {
		if !Known(event.Status) {
			return Malformed("update %q has an event with the unknown status %d", key, event.Status)
		}
	}
	for _, event := range details.InstanceEvents {
		if !Known(event.Action) {
			return Malformed("update %q has an event with the unknown action %d", key, event.Action)
		}
	}
	return nil
}

// CheckJobConfiguration checks that a job has a key and a task configuration.
func CheckJobConfiguration(config *aurora.JobConfiguration) error {
	if config == nil || config.Key == nil || config.TaskConfig == nil {
		return Malformed("a job has no key or no task configuration")
	}
	return nil
}

// CheckJobSummary checks a job's stats and configuration.
func CheckJobSummary(summary *aurora.JobSummary) error {
	if summary.Stats == nil {
		return Malformed("a job's summary has no stats")
	}
	return CheckJobConfiguration(summary.Job)
}

// CheckConfigGroup checks that a group has a configuration.
func CheckConfigGroup(group *aurora.ConfigGroup) error {
	if group.Config == nil {
		return Malformed("a group of instances has no configuration")
	}
	return nil
}
