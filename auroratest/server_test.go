package auroratest_test

import (
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestRollout(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.ok(s.api(0).CreateJob(ctx, job(service("v1"), 7)))
		key := s.update(service("v2"), 7, batches(true, 1, 2, 4))
		for _, updated := range []int{1, 3} {
			time.Sleep(time.Minute)
			equal(t, "status", s.status(key), aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED)
			equal(t, "instance events", len(s.details(key).InstanceEvents), 2*updated)
			s.ok(s.api(0).ResumeJobUpdate(ctx, key, ""))
		}
		time.Sleep(time.Minute)
		equal(t, "status", s.status(key), aurora.JobUpdateStatus_ROLLED_FORWARD)
	})
}

func TestServesOverSockets(t *testing.T) {
	s := scene{auroratest.Start(t, auroratest.WithEndpoints(2)), t}
	s.ok(s.api(1).CreateJob(ctx, job(service(""), 2)))
	equal(t, "tasks", len(s.ok(s.api(0).GetTasksStatus(ctx, &aurora.TaskQuery{})).ScheduleStatusResult_.Tasks), 2)
	calls := s.Calls("createJob")
	equal(t, "statuses", []int{calls[0].Status, calls[1].Status}, []int{307, 200})
}
