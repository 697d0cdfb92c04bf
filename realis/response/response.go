// Package response picks results out of the scheduler's replies, as gorealis's package of this name does. A result
// that a reply lacks is nil.
package response

import (
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// JobUpdateKey returns the key in a reply to startJobUpdate.
func JobUpdateKey(resp *aurora.Response) *aurora.JobUpdateKey {
	if r := resultOf(resp).StartJobUpdateResult_; r != nil {
		return r.Key
	}
	return nil
}

// JobUpdateDetails returns the list in a reply to getJobUpdateDetails.
func JobUpdateDetails(resp *aurora.Response) []*aurora.JobUpdateDetails {
	if r := resultOf(resp).GetJobUpdateDetailsResult_; r != nil {
		return r.DetailsList
	}
	return nil
}

// ScheduleStatusResult returns the tasks in a reply to getTasksStatus or getTasksWithoutConfigs.
func ScheduleStatusResult(resp *aurora.Response) *aurora.ScheduleStatusResult_ {
	return resultOf(resp).ScheduleStatusResult_
}

// JobUpdateSummaries returns the list in a reply to getJobUpdateSummaries.
func JobUpdateSummaries(resp *aurora.Response) []*aurora.JobUpdateSummary {
	if r := resultOf(resp).GetJobUpdateSummariesResult_; r != nil {
		return r.UpdateSummaries
	}
	return nil
}

// CombineMessage joins a reply's messages with a comma and a space.
func CombineMessage(resp *aurora.Response) string {
	if resp == nil {
		return ""
	}
	var messages []string
	for _, detail := range resp.Details {
		if detail != nil {
			messages = append(messages, detail.Message)
		}
	}
	return strings.Join(messages, ", ")
}

func resultOf(resp *aurora.Response) aurora.Result_ {
	if resp == nil || resp.Result_ == nil {
		return aurora.Result_{}
	}
	return *resp.Result_
}
