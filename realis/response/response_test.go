package response_test

import (
	"testing"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/realis/response"
)

func TestResults(t *testing.T) {
	key, tasks := new(aurora.JobUpdateKey), new(aurora.ScheduleStatusResult_)
	resp := &aurora.Response{
		Details: []*aurora.ResponseDetail{{Message: "one"}, {Message: "two"}},
		Result_: &aurora.Result_{
			StartJobUpdateResult_:        &aurora.StartJobUpdateResult_{Key: key},
			ScheduleStatusResult_:        tasks,
			GetJobUpdateDetailsResult_:   &aurora.GetJobUpdateDetailsResult_{DetailsList: make([]*aurora.JobUpdateDetails, 2)},
			GetJobUpdateSummariesResult_: &aurora.GetJobUpdateSummariesResult_{UpdateSummaries: make([]*aurora.JobUpdateSummary, 3)},
		},
	}
	if response.JobUpdateKey(resp) != key || response.ScheduleStatusResult(resp) != tasks ||
		len(response.JobUpdateDetails(resp)) != 2 || len(response.JobUpdateSummaries(resp)) != 3 {
		t.Errorf("a result of %v was not picked out", resp)
	}
	if got := response.CombineMessage(resp); got != "one, two" {
		t.Errorf("messages = %q", got)
	}
}

func TestAbsentResultsAreNil(t *testing.T) {
	for _, resp := range []*aurora.Response{nil, {}, {Result_: &aurora.Result_{}}} {
		if response.JobUpdateKey(resp) != nil || response.ScheduleStatusResult(resp) != nil || response.JobUpdateDetails(resp) != nil ||
			response.JobUpdateSummaries(resp) != nil || response.CombineMessage(resp) != "" {
			t.Errorf("found a result in %v", resp)
		}
	}
}
