package jobstate

import (
	"testing"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

func TestADrainsSpareIsNeverTheLatestUpdate(t *testing.T) {
	update := func(status aurora.JobUpdateStatus, marks ...*aurora.Metadata) *aurora.JobUpdateSummary {
		return &aurora.JobUpdateSummary{State: &aurora.JobUpdateState{Status: status}, Metadata: marks}
	}
	marks := []*aurora.Metadata{{Key: task.SurgeKey, Value: "3"}, {Key: task.ScaleKey, Value: "3"}}
	deploy := update(aurora.JobUpdateStatus_ROLLED_FORWARD)
	active, ended := update(aurora.JobUpdateStatus_ROLLING_FORWARD, marks...), update(aurora.JobUpdateStatus_ABORTED, marks...)
	for name, test := range map[string]struct {
		all  []*aurora.JobUpdateSummary
		want Updates
	}{
		"ended, alone":   {[]*aurora.JobUpdateSummary{ended}, Updates{}},
		"active, alone":  {[]*aurora.JobUpdateSummary{active}, Updates{Active: active}},
		"after a deploy": {[]*aurora.JobUpdateSummary{active, ended, deploy}, Updates{Active: active, Latest: deploy, Deploy: deploy}},
	} {
		if got := ChooseUpdates(test.all); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}
