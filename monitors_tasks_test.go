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
	onEachVersion(t, func(r *rig) {
		job := r.run(namedService("till", 3, "SLOWKILL"))
		brief := kiruna.Timeout(time.Second)

		r.ok(r.c.RestartShards(r.ctx, job, 0))
		r.fails(dropResult(r.c.MonitorInstances(r.ctx, job, 3, brief)), context.DeadlineExceeded, "2 of 3", "1 RESTARTING")
		r.ok(dropResult(r.c.MonitorInstances(r.ctx, job, 3)))

		r.ok(dropResult(r.c.KillInstances(r.ctx, job, 2)))
		r.fails(dropResult(r.c.MonitorInstances(r.ctx, job, 3, brief)), context.DeadlineExceeded, "1 KILLING")
		tasks, err := r.c.MonitorInstances(r.ctx, job, 2, brief)
		if r.fails(err, context.DeadlineExceeded, "1 KILLING"); len(tasks) != 3 {
			r.Errorf("last saw %d tasks, want 3", len(tasks))
		}
		tasks, err = r.c.MonitorInstances(r.ctx, job, 2)
		if r.ok(err); len(tasks) != 2 || tasks[0].AssignedTask.InstanceId != 0 || tasks[1].AssignedTask.InstanceId != 1 {
			r.Errorf("got %v, want instances 0 and 1", tasks)
		}
	})
}

func TestUnknownJobHasNoInstances(t *testing.T) {
	onEachVersion(t, func(r *rig) {
		job := namedService("till", 1, "v1").Key()
		r.ok(dropResult(r.c.MonitorInstances(r.ctx, job, 0)))
		_, err := r.c.MonitorInstances(r.ctx, job, 2, kiruna.Timeout(time.Minute))
		r.fails(err, context.DeadlineExceeded, "shop/prod/till", "0 of 2", "no active tasks")
	})
}

func TestInstanceTimeoutSaysWhy(t *testing.T) {
	onEachVersion(t, func(r *rig) {
		huge := namedService("huge", 2, "v1")
		huge.CPU = 1000
		_, err := r.c.MonitorInstances(r.ctx, r.run(huge), 2, kiruna.Timeout(300*time.Millisecond))
		r.fails(err, context.DeadlineExceeded, "0 of 2", "2 PENDING", `instance 1 PENDING: "Insufficient: CPU`)

		crashing := r.run(namedService("crashing", 1, "CRASH"))
		_, err = r.c.MonitorInstances(r.ctx, crashing, 1, kiruna.Timeout(time.Minute), kiruna.Interval(time.Hour))
		r.fails(err, context.DeadlineExceeded, `instance 0 FAILED: "port in use"`)
	}, crashSaying("port in use"))
}

func TestMonitorScheduleStatusIgnoresHistory(t *testing.T) {
	onEachVersion(t, func(r *rig) {
		job := namedService("report", 2, "FINISH")
		job.Service = false
		finished := []aurora.ScheduleStatus{aurora.ScheduleStatus_FINISHED}
		for run := range 2 {
			started := time.Now().UnixMilli()
			tasks, err := r.c.MonitorScheduleStatus(r.ctx, r.submit(job), 2, finished, kiruna.Timeout(time.Minute))
			if r.ok(err); len(tasks) != 2 || tasks[0].TaskEvents[0].Timestamp < started {
				r.Errorf("run %d: got %v", run, tasks)
			}
		}
	})
}

func TestMonitorHostMaintenance(t *testing.T) {
	onEachVersion(t, func(r *rig) {
		type modes = map[string]aurora.MaintenanceMode
		const none, drained = aurora.MaintenanceMode_NONE, aurora.MaintenanceMode_DRAINED
		check := func(want modes, hosts ...string) error {
			r.Helper()
			got, err := r.c.MonitorHostMaintenance(r.ctx, hosts, wantDrained, kiruna.Timeout(time.Minute))
			if !maps.Equal(got, want) {
				r.Errorf("modes of %v = %v, want %v", hosts, got, want)
			}
			return err
		}
		r.ok(dropResult(r.c.DrainHosts(r.ctx, "agent-01")))

		took := r.stopwatch()
		r.ok(check(modes{"agent-01": drained}, "agent-01", "agent-01"))
		r.fails(check(modes{"agent-02": none}, "agent-02", "ghost"), kiruna.ErrNotFound, "ghost")
		took(0, 0)

		err := check(modes{"agent-01": drained, "agent-02": none}, "agent-02", "agent-01", "agent-02")
		r.fails(err, context.DeadlineExceeded, "1 of 2", `"agent-02" is NONE`)

		r.srv.Inject(auroratest.Fault{Kind: auroratest.Transient})
		r.fails(check(nil, "agent-01"), context.DeadlineExceeded, "agent-01", "ERROR_TRANSIENT")
	})
}
