//go:build integration

package integration

import (
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

var onlyDrained = []aurora.MaintenanceMode{aurora.MaintenanceMode_DRAINED}

func TestMaintenanceModes(t *testing.T) {
	ctx, c, hosts := testContext(t), newClient(t), reserveHosts(t, 1)
	job := pinned(newService(t, 1), hosts...)
	original := launch(ctx, t, c, job)[0].AssignedTask.TaskId

	modes, err := c.StartMaintenance(ctx, hosts...)
	rig.OK(t, err)
	wantEqual(t, "mode", modes[hosts[0]], aurora.MaintenanceMode_SCHEDULED)

	_, err = c.DrainHosts(ctx, hosts...)
	rig.OK(t, err)
	_, err = c.MonitorHostMaintenance(ctx, hosts, onlyDrained)
	rig.OK(t, err)
	waiting, err := c.MonitorScheduleStatus(ctx, job.Key(), 1, []aurora.ScheduleStatus{aurora.ScheduleStatus_PENDING})
	rig.OK(t, err)
	wantEqual(t, "the replacement's ancestor", waiting[0].AncestorId, original)

	modes, err = c.EndMaintenance(ctx, hosts...)
	rig.OK(t, err)
	wantEqual(t, "mode", modes[hosts[0]], aurora.MaintenanceMode_NONE)
	awaitInstances(ctx, t, c, job, 1)
}

func TestSLADrainMovesTasks(t *testing.T) {
	ctx, c, hosts := testContext(t), newClient(t), reserveHosts(t, 2)
	job := pinned(newService(t, 1), hosts...)
	busy := []string{launch(ctx, t, c, job)[0].AssignedTask.SlaveHost}

	policy := &aurora.SlaPolicy{PercentageSlaPolicy: &aurora.PercentageSlaPolicy{Percentage: 50, DurationSecs: 1}}
	_, err := c.SLADrainHosts(ctx, policy, time.Hour, busy...)
	rig.OK(t, err)
	_, err = c.MonitorHostMaintenance(ctx, busy, onlyDrained)
	rig.OK(t, err)
	if host := awaitInstances(ctx, t, c, job, 1)[0].AssignedTask.SlaveHost; host == busy[0] {
		t.Errorf("the task is still on %s", host)
	}
}

func TestUnknownHostIsNotFound(t *testing.T) {
	ctx, c, hosts := testContext(t), newClient(t), reserveHosts(t, 1)
	modes, err := c.MaintenanceStatus(ctx, hosts[0], "no-such-host")
	rig.T{TB: t}.Fails(err, kiruna.ErrNotFound)
	wantEqual(t, "modes", modes, map[string]aurora.MaintenanceMode{hosts[0]: aurora.MaintenanceMode_NONE})

	_, err = c.MonitorHostMaintenance(ctx, []string{"no-such-host"}, onlyDrained)
	rig.T{TB: t}.Fails(err, kiruna.ErrNotFound)
}
