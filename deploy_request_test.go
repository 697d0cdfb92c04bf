package kiruna_test

import (
	"slices"
	"testing"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestDeployRequestSendsItsBytesAndIsAdopted(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		request := rig.Must(gatedTill(4, "v1", 2).UpdateRequest())
		request.TaskConfig.ExecutorConfig.Data += " "
		request.Metadata = []*aurora.Metadata{{Key: "kiruna.revert", Value: "1"}, {Key: "kiruna.scale", Value: "copied"}}
		plan, err := r.Client.PlanRequest(r.Ctx, request, kiruna.DeployOptions{})
		r.OK(err)
		r.Equal("batches", plan.Batches, [][]int32{{0, 1}, {2, 3}})

		gate := &scriptedGate{answers: []kiruna.Decision{kiruna.Hold}}
		held, err := r.Client.DeployRequest(r.Ctx, request, kiruna.DeployOptions{Gate: gate.ask})
		r.Fails(err, kiruna.ErrHeld)
		done, err := r.Client.DeployRequest(r.Ctx, request, kiruna.DeployOptions{Gate: gate.ask})
		r.OK(err)
		r.Equal("update", done.Key, held.Key)
		var marks []string
		for _, m := range rig.Must(r.Client.GetJobUpdate(r.Ctx, done.Key)).Update.Summary.Metadata {
			marks = append(marks, m.Key)
		}
		r.Equal("marks", slices.Sorted(slices.Values(marks)), []string{"kiruna.deploy", "kiruna.revert", "kiruna.token"})
		r.Equal("data", r.task(3).Config.ExecutorConfig.Data, request.TaskConfig.ExecutorConfig.Data)
	})
}

func TestPlanRequestChecksItsRequest(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		request := rig.Must(till(4, "v2").UpdateRequest())
		for _, bad := range []*aurora.JobUpdateRequest{nil, {}, {TaskConfig: request.TaskConfig}} {
			_, err := r.Client.PlanRequest(r.Ctx, bad, kiruna.DeployOptions{})
			r.Fails(err, nil, "the request needs")
		}
		request.Settings = &aurora.JobUpdateSettings{UpdateGroupSize: 3} // as an old client sends it
		r.Equal("queue", rig.Must(r.Client.PlanRequest(r.Ctx, request, kiruna.DeployOptions{})).Queue, 3)
	})
}
