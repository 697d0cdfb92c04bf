package kiruna

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// This file checks replies, so that no other code meets a nil where the scheduler always sends something.

// reply is the generated result of any RPC.
type reply interface {
	thrift.TStruct
	GetSuccess() *aurora.Response
}

// For calls made without a generated client. On the wire, every RPC's result is alike.
type (
	noArguments = aurora.ReadOnlySchedulerGetRoleSummaryArgs
	anyResult   = aurora.ReadOnlySchedulerGetRoleSummaryResult
)

// checkResponse checks a response's code, and that an OK comes with the result that its RPC gives.
func checkResponse(method string, resp *aurora.Response) error {
	switch {
	case resp == nil:
		return errors.New("it has no response")
	case !known(resp.ResponseCode):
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
		return r.IsSetPulseJobUpdateResult_() && known(r.PulseJobUpdateResult_.Status)
	case "startJobUpdate":
		if resp.Result_ == nil {
			return slices.ContainsFunc(messagesOf(resp), func(m string) bool { return strings.HasPrefix(m, "Job is unchanged") })
		}
		return r.IsSetStartJobUpdateResult_() && completeKey(r.StartJobUpdateResult_.Key)
	case "maintenanceStatus", "startMaintenance", "drainHosts", "slaDrainHosts", "endMaintenance":
		statuses, ok := hostStatuses(r)
		return ok && !slices.ContainsFunc(statuses, func(s *aurora.HostStatus) bool { return !known(s.Mode) })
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

// known reports whether a generated enum has a name for its value.
func known(enum fmt.Stringer) bool { return enum.String() != "<UNSET>" }

func messagesOf(resp *aurora.Response) []string {
	var messages []string
	for _, detail := range resp.Details {
		if detail.Message != "" {
			messages = append(messages, detail.Message)
		}
	}
	return messages
}

// These take what a generated client returns. The items in their results have not been checked.

func errorOf(_ *aurora.Response, err error) error { return err }

func tasksOf(resp *aurora.Response, err error) ([]*aurora.ScheduledTask, error) {
	if err != nil {
		return nil, err
	}
	return resp.Result_.ScheduleStatusResult_.Tasks, nil
}

func summariesOf(resp *aurora.Response, err error) ([]*aurora.JobUpdateSummary, error) {
	if err != nil {
		return nil, err
	}
	return resp.Result_.GetJobUpdateSummariesResult_.UpdateSummaries, nil
}

func detailsOf(resp *aurora.Response, err error) ([]*aurora.JobUpdateDetails, error) {
	if err != nil {
		return nil, err
	}
	return resp.Result_.GetJobUpdateDetailsResult_.DetailsList, nil
}

func hostStatusesOf(resp *aurora.Response, err error) ([]*aurora.HostStatus, error) {
	if err != nil {
		return nil, err
	}
	statuses, _ := hostStatuses(resp.Result_)
	return statuses, nil
}

// checked returns items if each passes check.
func checked[T any](items []T, check func(T) error) ([]T, error) {
	for _, item := range items {
		if err := check(item); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func checkedTasks(tasks []*aurora.ScheduledTask, err error) ([]*aurora.ScheduledTask, error) {
	if err != nil {
		return nil, err
	}
	return checked(tasks, checkTask)
}

func malformed(format string, args ...any) error {
	return errors.Errorf("malformed reply: "+format, args...)
}

func checkTask(task *aurora.ScheduledTask) error {
	switch a := task.AssignedTask; {
	case a == nil:
		return malformed("a task has no assignedTask")
	case a.Task == nil || a.Task.Job == nil:
		return malformed("task %q has no configuration with a job key", a.TaskId)
	case !known(task.Status):
		return malformed("task %q has the unknown status %d", a.TaskId, task.Status)
	}
	return nil
}

func completeKey(key *aurora.JobUpdateKey) bool { return key != nil && key.Job != nil && key.ID != "" }

func checkSummary(summary *aurora.JobUpdateSummary) error {
	switch {
	case summary == nil || !completeKey(summary.Key):
		return malformed("an update has no summary with a key")
	case summary.State == nil:
		return malformed("update %q has no state", UpdateKeyOf(summary.Key))
	case !known(summary.State.Status):
		return malformed("update %q has the unknown status %d", UpdateKeyOf(summary.Key), summary.State.Status)
	}
	return nil
}

func checkDetails(details *aurora.JobUpdateDetails) error {
	if details.Update == nil {
		return malformed("an update's details have no update")
	}
	if err := checkSummary(details.Update.Summary); err != nil {
		return err
	}
	key := UpdateKeyOf(details.Update.Summary.Key)
	if in := details.Update.Instructions; in == nil || in.Settings == nil {
		return malformed("update %q has no instructions with settings", key)
	}
	for _, event := range details.UpdateEvents {
		if !known(event.Status) {
			return malformed("update %q has an event with the unknown status %d", key, event.Status)
		}
	}
	for _, event := range details.InstanceEvents {
		if !known(event.Action) {
			return malformed("update %q has an event with the unknown action %d", key, event.Action)
		}
	}
	return nil
}

func checkJobConfiguration(config *aurora.JobConfiguration) error {
	if config == nil || config.Key == nil || config.TaskConfig == nil {
		return malformed("a job has no key or no task configuration")
	}
	return nil
}

func checkJobSummary(summary *aurora.JobSummary) error {
	if summary.Stats == nil {
		return malformed("a job's summary has no stats")
	}
	return checkJobConfiguration(summary.Job)
}

func checkConfigGroup(group *aurora.ConfigGroup) error {
	if group.Config == nil {
		return malformed("a group of instances has no configuration")
	}
	return nil
}
