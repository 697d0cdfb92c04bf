package auroratest_test

import (
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestHalfWrite(t *testing.T) {
	tasksIn := func(statuses ...aurora.ScheduleStatus) func(scene) int {
		return func(s scene) int {
			return len(s.ok(s.api(0).GetTasksWithoutConfigs(ctx, &aurora.TaskQuery{Statuses: statuses})).ScheduleStatusResult_.Tasks)
		}
	}
	scheduled := func(s scene) (n int) {
		for _, h := range s.ok(s.api(0).MaintenanceStatus(ctx, hosts("agent-01", "agent-02"))).MaintenanceStatusResult_.Statuses {
			if h.Mode == aurora.MaintenanceMode_SCHEDULED {
				n++
			}
		}
		return n
	}
	updateEvents := func(s scene) (n int) {
		for _, d := range s.ok(s.api(0).GetJobUpdateDetails(ctx, nil, &aurora.JobUpdateQuery{})).GetJobUpdateDetailsResult_.DetailsList {
			n += len(d.UpdateEvents) + len(d.InstanceEvents)
		}
		return n
	}
	for name, c := range map[string]struct {
		write       func(scene)
		read        func(scene) int
		half, whole int
	}{
		"a crash without its replacement": {
			func(s scene) { check(s.ReportTask(s.Tasks()[0].ID, aurora.ScheduleStatus_FAILED, "")) }, tasksIn(aurora.ACTIVE_STATES...), 1, 2,
		},
		"a restart without its replacement": {
			func(s scene) { s.ok(s.Admin().RestartShards(ctx, web, []int32{0})) }, tasksIn(aurora.ACTIVE_STATES...), 1, 2,
		},
		"one of two added": {
			func(s scene) { s.ok(s.Admin().AddInstances(ctx, &aurora.InstanceKey{JobKey: web}, 2)) }, tasksIn(), 3, 4,
		},
		"one of two killed": {
			func(s scene) { s.ok(s.Admin().KillTasks(ctx, web, nil, "")) }, tasksIn(aurora.ScheduleStatus_KILLING), 1, 2,
		},
		"one of two hosts marked": {
			func(s scene) { s.ok(s.Admin().StartMaintenance(ctx, hosts("agent-01", "agent-02"))) }, scheduled, 1, 2,
		},
		"an update without its instance's event": {
			func(s scene) { s.update(service("v2"), 2, batches(false, 1)) }, updateEvents, 1, 2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(t *testing.T, s scene) {
				s.run(service(""), 2)
				s.Inject(auroratest.Fault{HalfWrite: time.Minute, Times: 1})
				time.AfterFunc(time.Second, func() { c.write(s) })
				equal(t, "the read during the write", c.read(s), c.half)
				equal(t, "the next read", c.read(s), c.whole)
				equal(t, "the log", []bool{s.Calls()[0].HalfWrite, s.Calls()[1].HalfWrite}, []bool{true, false})
			})
		})
	}
}

func TestHalfWriteWithNoWrite(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.Inject(auroratest.Fault{HalfWrite: time.Minute, Times: 1})
		start := time.Now()
		s.ok(s.api(0).CreateJob(ctx, job(service(""), 2)))
		equal(t, "delay of a write", time.Since(start), 0)
		s.ok(s.api(0).GetPendingReason(ctx, &aurora.TaskQuery{Role: new("nobody")}))
		equal(t, "delay of a read", time.Since(start), time.Minute)
		equal(t, "the log", s.Calls()[1].HalfWrite, false)
	})
}

// Property tests rely on this: reads of half a write are frequent, never go back in time, and repeat with the seed.
func TestHalfWritesInACrashLoop(t *testing.T) {
	run := func(seed uint64) (eventCounts []int) {
		play(t, func(t *testing.T, s scene) {
			s.run(service("CRASH"), 3)
			s.Inject(auroratest.Fault{HalfWrite: time.Second})
			for range 20 {
				n := 0
				for _, task := range s.ok(s.api(0).GetTasksStatus(ctx, &aurora.TaskQuery{})).ScheduleStatusResult_.Tasks {
					n += len(task.TaskEvents)
				}
				eventCounts = append(eventCounts, n)
			}
			if !slices.ContainsFunc(s.Calls(), func(c auroratest.Call) bool { return c.HalfWrite }) || !slices.IsSorted(eventCounts) {
				t.Errorf("seed %d: no read saw half a write, or the counts of events fell: %v", seed, eventCounts)
			}
		}, auroratest.WithSeed(seed), auroratest.WithClockSkew(-time.Hour))
		return eventCounts
	}
	for seed := range uint64(10) {
		equal(t, "a second run", run(seed), run(seed))
	}
}
