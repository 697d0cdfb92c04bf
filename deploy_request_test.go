package kiruna_test

import (
	"slices"
	"testing"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestDeployRequestSendsItsBytesAndIsAdopted(t *testing.T) {
	onOldTill(t, func(r *rig) {
		request := valueOf(gatedTill(4, "v1", 2).UpdateRequest())
		request.TaskConfig.ExecutorConfig.Data += " "
		request.Metadata = []*aurora.Metadata{{Key: "kiruna.revert", Value: "1"}, {Key: "kiruna.scale", Value: "copied"}}
		plan, err := r.c.PlanRequest(r.ctx, request, kiruna.DeployOptions{})
		r.ok(err)
		r.equal("batches", plan.Batches, [][]int32{{0, 1}, {2, 3}})

		gate := &scriptedGate{answers: []kiruna.Decision{kiruna.Hold}}
		held, err := r.c.DeployRequest(r.ctx, request, kiruna.DeployOptions{Gate: gate.ask})
		r.fails(err, kiruna.ErrHeld)
		done, err := r.c.DeployRequest(r.ctx, request, kiruna.DeployOptions{Gate: gate.ask})
		r.ok(err)
		r.equal("update", done.Key, held.Key)
		var marks []string
		for _, m := range valueOf(r.c.GetJobUpdate(r.ctx, done.Key)).Update.Summary.Metadata {
			marks = append(marks, m.Key)
		}
		r.equal("marks", slices.Sorted(slices.Values(marks)), []string{"kiruna.deploy", "kiruna.revert", "kiruna.token"})
		r.equal("data", r.task(3).Config.ExecutorConfig.Data, request.TaskConfig.ExecutorConfig.Data)
	})
}

func TestPlanRequestChecksItsRequest(t *testing.T) {
	onOldTill(t, func(r *rig) {
		request := valueOf(till(4, "v2").UpdateRequest())
		for _, bad := range []*aurora.JobUpdateRequest{nil, {}, {TaskConfig: request.TaskConfig}} {
			_, err := r.c.PlanRequest(r.ctx, bad, kiruna.DeployOptions{})
			r.fails(err, nil, "the request needs")
		}
		request.Settings = &aurora.JobUpdateSettings{UpdateGroupSize: 3} // as an old client sends it
		r.equal("queue", valueOf(r.c.PlanRequest(r.ctx, request, kiruna.DeployOptions{})).Queue, 3)
	})
}
