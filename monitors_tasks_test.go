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
	onStage(t, func(t *testing.T, s *stage) {
		job := s.run(stageJob("till", 3, "SLOWKILL"))
		brief := kiruna.Timeout(time.Second)

		s.must(s.c.RestartShards(s.ctx, job, 0))
		s.wantFailure(dropResult(s.c.MonitorInstances(s.ctx, job, 3, brief)), context.DeadlineExceeded, "2 of 3", "1 RESTARTING")
		s.must(dropResult(s.c.MonitorInstances(s.ctx, job, 3)))

		s.must(dropResult(s.c.KillInstances(s.ctx, job, 2)))
		s.wantFailure(dropResult(s.c.MonitorInstances(s.ctx, job, 3, brief)), context.DeadlineExceeded, "1 KILLING")
		tasks, err := s.c.MonitorInstances(s.ctx, job, 2, brief)
		if s.wantFailure(err, context.DeadlineExceeded, "1 KILLING"); len(tasks) != 3 {
			t.Errorf("last saw %d tasks, want 3", len(tasks))
		}
		tasks, err = s.c.MonitorInstances(s.ctx, job, 2)
		if s.must(err); len(tasks) != 2 || tasks[0].AssignedTask.InstanceId != 0 || tasks[1].AssignedTask.InstanceId != 1 {
			t.Errorf("got %v, want instances 0 and 1", tasks)
		}
	})
}

func TestUnknownJobHasNoInstances(t *testing.T) {
	onStage(t, func(_ *testing.T, s *stage) {
		job := stageJob("till", 1, "v1").Key()
		s.must(dropResult(s.c.MonitorInstances(s.ctx, job, 0)))
		_, err := s.c.MonitorInstances(s.ctx, job, 2, kiruna.Timeout(time.Minute))
		s.wantFailure(err, context.DeadlineExceeded, "shop/prod/till", "0 of 2", "no active tasks")
	})
}

func TestInstanceTimeoutSaysWhy(t *testing.T) {
	onStage(t, func(_ *testing.T, s *stage) {
		huge := stageJob("huge", 2, "v1")
		huge.CPU = 1000
		_, err := s.c.MonitorInstances(s.ctx, s.run(huge), 2, kiruna.Timeout(300*time.Millisecond))
		s.wantFailure(err, context.DeadlineExceeded, "0 of 2", "2 PENDING", `instance 1 PENDING: "Insufficient: CPU`)

		crashing := s.run(stageJob("crashing", 1, "CRASH"))
		_, err = s.c.MonitorInstances(s.ctx, crashing, 1, kiruna.Timeout(time.Minute), kiruna.Interval(time.Hour))
		s.wantFailure(err, context.DeadlineExceeded, `instance 0 FAILED: "port in use"`)
	}, crashSaying("port in use"))
}

func TestMonitorScheduleStatusIgnoresHistory(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		job := stageJob("report", 2, "FINISH")
		job.Service = false
		finished := []aurora.ScheduleStatus{aurora.ScheduleStatus_FINISHED}
		for run := range 2 {
			started := time.Now().UnixMilli()
			tasks, err := s.c.MonitorScheduleStatus(s.ctx, s.submit(job), 2, finished, kiruna.Timeout(time.Minute))
			if s.must(err); len(tasks) != 2 || tasks[0].TaskEvents[0].Timestamp < started {
				t.Errorf("run %d: got %v", run, tasks)
			}
		}
	})
}

func TestMonitorHostMaintenance(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		type modes = map[string]aurora.MaintenanceMode
		const none, drained = aurora.MaintenanceMode_NONE, aurora.MaintenanceMode_DRAINED
		check := func(want modes, hosts ...string) error {
			t.Helper()
			got, err := s.c.MonitorHostMaintenance(s.ctx, hosts, wantDrained, kiruna.Timeout(time.Minute))
			if !maps.Equal(got, want) {
				t.Errorf("modes of %v = %v, want %v", hosts, got, want)
			}
			return err
		}
		s.must(dropResult(s.c.DrainHosts(s.ctx, "agent-01")))

		took := s.stopwatch()
		s.must(check(modes{"agent-01": drained}, "agent-01", "agent-01"))
		s.wantFailure(check(modes{"agent-02": none}, "agent-02", "ghost"), kiruna.ErrNotFound, "ghost")
		took(0, 0)

		err := check(modes{"agent-01": drained, "agent-02": none}, "agent-02", "agent-01", "agent-02")
		s.wantFailure(err, context.DeadlineExceeded, "1 of 2", `"agent-02" is NONE`)

		s.Inject(auroratest.Fault{Kind: auroratest.Transient})
		s.wantFailure(check(nil, "agent-01"), context.DeadlineExceeded, "agent-01", "ERROR_TRANSIENT")
	})
}
