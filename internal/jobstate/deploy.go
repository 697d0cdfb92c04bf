package jobstate

import (
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// LatestDeploy returns the latest of a job's updates that is not a scale-up, or nil. It takes them as [ChooseUpdates] does.
func LatestDeploy(all []*aurora.JobUpdateSummary) *aurora.JobUpdateSummary {
	if i := slices.IndexFunc(all, isDeploy); i >= 0 {
		return all[i]
	}
	return nil
}
