//go:build integration

package integration

import (
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// wantRefusal demands that the scheduler itself called the request invalid.
func wantRefusal(t *testing.T, err error) {
	t.Helper()
	refusal, ok := errors.AsType[*kiruna.ResponseError](err)
	if !ok || refusal.Code != aurora.ResponseCode_INVALID_REQUEST || len(refusal.Messages) == 0 {
		t.Fatalf("got error %v, want INVALID_REQUEST with a reason", err)
	}
}

// instanceIDs returns the tasks' instances in order, with repeats.
func instanceIDs(tasks []*aurora.ScheduledTask) []int32 {
	var ids []int32
	for _, task := range tasks {
		ids = append(ids, task.AssignedTask.InstanceId)
	}
	slices.Sort(ids)
	return ids
}
