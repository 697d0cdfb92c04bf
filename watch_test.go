package kiruna_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestWatchJobUpdateYieldsEachChangeOnce(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		job := batchedJob(3, "v1", 1, 2)
		job.Update.Watch = time.Minute
		key := s.update(job)
		time.Sleep(time.Second)
		var got []string
		for p, err := range s.c.WatchJobUpdate(s.ctx, key) {
			s.must(err)
			got = append(got, p.String())
			if p.AutoPaused {
				s.must(s.c.ApproveBatch(s.ctx, p))
				s.ResetCalls()
			}
			clear(p.Instances) // it is the caller's own
		}
		want := []string{
			"ROLLING_FORWARD, batch 1/2, 0 of 3 instances updated",
			"ROLL_FORWARD_PAUSED (auto-paused), batch 1/2, 1 of 3 instances updated",
			"ROLLING_FORWARD, batch 2/2, 1 of 3 instances updated",
			"ROLLED_FORWARD, batch 2/2, 3 of 3 instances updated",
		}
		if !slices.Equal(got, want) {
			t.Errorf("got  %q\nwant %q", got, want)
		}
		s.wantCalls(2, "getJobUpdateDetails") // in the 60 rounds of the last batch
	})
}

func TestSlowWatcherMissesNoEnding(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		var seen []kiruna.Progress
		for p, err := range s.c.WatchJobUpdate(s.ctx, s.update(stageJob("till", 2, "CRASH"))) {
			s.must(err)
			seen = append(seen, p)
			time.Sleep(5 * time.Minute)
		}
		if last := seen[len(seen)-1]; len(seen) != 2 || last.Status != aurora.JobUpdateStatus_ROLLED_BACK || len(last.Problems) != 1 {
			t.Errorf("saw %v", seen)
		}
	})
}

func TestWatchJobUpdateSaysWhyItIsStuck(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		job := stageJob("till", 1, "v1")
		job.Constraints = []kiruna.Constraint{{Name: "host", Values: []string{"agent-01"}}}
		s.must(dropResult(s.c.DrainHosts(s.ctx, "agent-01")))
		stuck := 0
		for p, err := range s.c.WatchJobUpdate(s.ctx, s.update(job), kiruna.Timeout(time.Minute)) {
			if s.must(err); len(p.Problems) == 0 {
				continue
			}
			if stuck++; p.Ended() || p.Problems[0].Status != aurora.ScheduleStatus_PENDING || p.Problems[0].Message == "" {
				t.Errorf("got %v", p)
			}
			s.must(dropResult(s.c.EndMaintenance(s.ctx, "agent-01")))
		}
		if stuck != 1 {
			t.Errorf("stuck %d times, want once", stuck)
		}
	})
}

func TestWatchJobYieldsEachChangeOnce(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		job := stageJob("till", 2, "SLOWKILL")
		time.AfterFunc(10500*time.Millisecond, func() { s.submit(job) })
		time.AfterFunc(20500*time.Millisecond, func() { s.ok(s.Admin().KillTasks(s.ctx, new(job.Key()), []int32{0}, "")) })
		var got []string
		for tasks, err := range s.c.WatchJob(s.ctx, job.Key(), kiruna.Timeout(time.Minute)) {
			line := fmt.Sprint(err != nil)
			for _, task := range tasks {
				line += fmt.Sprint(" ", task.AssignedTask.InstanceId, ":", task.Status)
				task.Status, task.AssignedTask.TaskId = aurora.ScheduleStatus_LOST, "" // it is the caller's own
			}
			got = append(got, line)
		}
		want := []string{"false", "false 0:RUNNING 1:RUNNING", "false 0:KILLING 1:RUNNING", "false 1:RUNNING", "true 1:RUNNING"}
		if !slices.Equal(got, want) {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	})
}

func TestWatchSnapshots(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		key, ghost := s.endlessUpdate("till"), stageJob("ghost", 1, "").Key()
		time.Sleep(time.Second)
		host := s.Tasks()[0].Host
		s.Inject(auroratest.Fault{Delay: 5 * time.Millisecond})
		start, marked := time.Now(), false
		for snap, err := range s.c.Watch(s.ctx, kiruna.Scope{Jobs: []aurora.JobKey{key.Job, ghost, ghost}, Hosts: []string{host, "ghost"}}) {
			s.must(err)
			if marked {
				if snap.Hosts[host].Mode != aurora.MaintenanceMode_SCHEDULED || !snap.Time.Equal(start.Add(time.Second)) {
					t.Errorf("after the write: %+v", snap)
				}
				break
			}
			job, busy := snap.Jobs[key.Job], snap.Hosts[host]
			if !snap.Time.Equal(start) || len(snap.Jobs) != 2 || len(job.Tasks) != 1 || kiruna.UpdateKeyOf(job.Update.Key) != key ||
				!busy.Known || busy.Mode != aurora.MaintenanceMode_NONE || len(busy.Tasks) != 1 ||
				snap.Hosts["ghost"].Known || snap.Jobs[ghost].Update != nil {
				t.Errorf("at first: %+v", snap)
			}
			if calls := s.Calls(); len(calls) != 4 || calls[0].Method != "maintenanceStatus" || !calls[0].AppliedAt.Before(calls[2].AppliedAt) {
				t.Errorf("modes must be read before tasks, in four calls: %v", calls)
			}
			s.must(dropResult(s.c.StartMaintenance(s.ctx, host)))
			marked = true
		}
	})
}

func TestWatchReportsFailedRoundsAndGoesOn(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		s.Failover(1200 * time.Millisecond)
		failed := 0
		for snap, err := range s.c.Watch(s.ctx, kiruna.Scope{Hosts: []string{"agent-01"}}) {
			if !errors.Is(err, kiruna.ErrUnavailable) {
				s.must(err)
				break
			}
			if failed++; snap.Hosts != nil {
				t.Errorf("an error came with %+v", snap)
			}
			s.wantFailure(err, nil, "503")
		}
		if failed != 3 {
			t.Errorf("%d failed rounds, want 3", failed)
		}
	})
}

func TestWatchJobUpdateNamesATaskThatDoesNotStart(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		took := s.stopwatch()
		for p, err := range s.c.WatchJobUpdate(s.ctx, s.update(stageJob("till", 1, "v1")), kiruna.Timeout(time.Minute)) {
			if s.must(err); len(p.Problems) > 0 {
				if took(2*time.Second, 5*time.Second); p.Problems[0].Status != aurora.ScheduleStatus_STARTING || p.Problems[0].Message == "" {
					t.Errorf("got %v", p)
				}
				break
			}
		}
	}, auroratest.WithOutcomes(func(auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: true} }))
}
