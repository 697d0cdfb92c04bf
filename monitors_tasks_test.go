package kiruna_test

import (
	"context"
	"maps"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestMonitorInstancesIgnoresTasksOnTheirWayOut(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		job := r.run(namedService("till", 3, "SLOWKILL"))
		brief := kiruna.Timeout(time.Second)

		r.OK(r.Client.RestartShards(r.Ctx, job, 0))
		r.Fails(dropResult(r.Client.MonitorInstances(r.Ctx, job, 3, brief)), context.DeadlineExceeded, "2 of 3", "1 RESTARTING")
		r.OK(dropResult(r.Client.MonitorInstances(r.Ctx, job, 3)))

		r.OK(dropResult(r.Client.KillInstances(r.Ctx, job, 2)))
		r.Fails(dropResult(r.Client.MonitorInstances(r.Ctx, job, 3, brief)), context.DeadlineExceeded, "1 KILLING")
		tasks, err := r.Client.MonitorInstances(r.Ctx, job, 2, brief)
		if r.Fails(err, context.DeadlineExceeded, "1 KILLING"); len(tasks) != 3 {
			r.Errorf("last saw %d tasks, want 3", len(tasks))
		}
		tasks, err = r.Client.MonitorInstances(r.Ctx, job, 2)
		if r.OK(err); len(tasks) != 2 || tasks[0].AssignedTask.InstanceId != 0 || tasks[1].AssignedTask.InstanceId != 1 {
			r.Errorf("got %v, want instances 0 and 1", tasks)
		}
	})
}

func TestUnknownJobHasNoInstances(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		job := namedService("till", 1, "v1").Key()
		r.OK(dropResult(r.Client.MonitorInstances(r.Ctx, job, 0)))
		_, err := r.Client.MonitorInstances(r.Ctx, job, 2, kiruna.Timeout(time.Minute))
		r.Fails(err, context.DeadlineExceeded, "shop/prod/till", "0 of 2", "no active tasks")
	})
}

func TestInstanceTimeoutSaysWhy(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		huge := namedService("huge", 2, "v1")
		huge.CPU = 1000
		_, err := r.Client.MonitorInstances(r.Ctx, r.run(huge), 2, kiruna.Timeout(300*time.Millisecond))
		r.Fails(err, context.DeadlineExceeded, "0 of 2", "2 PENDING", `instance 1 PENDING: "Insufficient: CPU`)

		crashing := r.run(namedService("crashing", 1, "CRASH"))
		_, err = r.Client.MonitorInstances(r.Ctx, crashing, 1, kiruna.Timeout(time.Minute), kiruna.Interval(time.Hour))
		r.Fails(err, context.DeadlineExceeded, `instance 0 FAILED: "port in use"`)
	}, crashSaying("port in use"))
}

func TestMonitorScheduleStatusIgnoresHistory(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		job := namedService("report", 2, "FINISH")
		job.Service = false
		finished := []aurora.ScheduleStatus{aurora.ScheduleStatus_FINISHED}
		for run := range 2 {
			started := time.Now().UnixMilli()
			tasks, err := r.Client.MonitorScheduleStatus(r.Ctx, r.submit(job), 2, finished, kiruna.Timeout(time.Minute))
			if r.OK(err); len(tasks) != 2 || tasks[0].TaskEvents[0].Timestamp < started {
				r.Errorf("run %d: got %v", run, tasks)
			}
		}
	})
}

func TestMonitorHostMaintenance(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		type modes = map[string]aurora.MaintenanceMode
		const none, drained = aurora.MaintenanceMode_NONE, aurora.MaintenanceMode_DRAINED
		check := func(want modes, hosts ...string) error {
			r.Helper()
			got, err := r.Client.MonitorHostMaintenance(r.Ctx, hosts, wantDrained, kiruna.Timeout(time.Minute))
			if !maps.Equal(got, want) {
				r.Errorf("modes of %v = %v, want %v", hosts, got, want)
			}
			return err
		}
		r.OK(dropResult(r.Client.DrainHosts(r.Ctx, "agent-01")))

		took := r.stopwatch()
		r.OK(check(modes{"agent-01": drained}, "agent-01", "agent-01"))
		r.Fails(check(modes{"agent-02": none}, "agent-02", "ghost"), kiruna.ErrNotFound, "ghost")
		took(0, 0)

		err := check(modes{"agent-01": drained, "agent-02": none}, "agent-02", "agent-01", "agent-02")
		r.Fails(err, context.DeadlineExceeded, "1 of 2", `"agent-02" is NONE`)

		r.Server.Inject(auroratest.Fault{Kind: auroratest.Transient})
		r.Fails(check(nil, "agent-01"), context.DeadlineExceeded, "agent-01", "ERROR_TRANSIENT")
	})
}
