package kiruna_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// crashSaying makes the tasks that would crash anyway do so with a message.
func crashSaying(message string) auroratest.Option {
	return auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome {
		if containsCrash(t) {
			return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, Message: message}
		}
		return auroratest.Outcome{}
	})
}

func containsCrash(t auroratest.Task) bool {
	return strings.Contains(t.Config.ExecutorConfig.Data, "CRASH")
}

func batchedJob(instances int, command string, batches ...int) kiruna.Job {
	job := stageJob("till", instances, command)
	job.Update.Batches, job.Update.AutoPause = batches, true
	return job
}

func TestMonitorAutoPausedUpdateCountsBatches(t *testing.T) {
	for name, tt := range map[string]struct {
		before func(*stage)
		after  kiruna.Job
		pulse  bool
		want   []string // batch/batches updated/total, at each return
	}{
		"same size": {
			before: func(s *stage) { s.run(stageJob("till", 7, "v1")) }, after: batchedJob(7, "v2", 1, 2, 4),
			want: []string{"1/3 1/7", "2/3 3/7", "3/3 7/7"},
		},
		"with pulses": {
			before: func(s *stage) { s.run(stageJob("till", 3, "v1")) }, after: batchedJob(3, "v2", 1), pulse: true,
			want: []string{"1/3 1/3", "2/3 2/3", "3/3 3/3"},
		},
		"new job in one batch": {
			before: func(*stage) {}, after: batchedJob(2, "v1", 5),
			want: []string{"1/1 2/2"},
		},
		"grows": {
			before: func(s *stage) { s.run(stageJob("till", 2, "v1")) }, after: batchedJob(5, "v1", 2),
			want: []string{"1/2 2/3", "2/2 3/3"},
		},
		"shrinks": {
			before: func(s *stage) { s.run(stageJob("till", 5, "v1")) }, after: batchedJob(2, "v2", 2),
			want: []string{"1/3 2/5", "2/3 4/5", "3/3 5/5"},
		},
		"partly unchanged, with a gap": {
			before: func(s *stage) {
				job := s.run(stageJob("till", 7, "v1"))
				s.ok(s.Admin().KillTasks(s.ctx, &job, []int32{3}, ""))
				canary := stageJob("till", 7, "v2")
				canary.Update.Only = []kiruna.InstanceRange{{First: 1, Last: 1}}
				s.update(canary)
				time.Sleep(time.Minute)
			},
			after: batchedJob(5, "v2", 1, 2),
			want:  []string{"1/4 1/6", "2/4 3/6", "3/4 5/6", "4/4 6/6"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			onStage(t, func(t *testing.T, s *stage) {
				tt.before(s)
				if tt.pulse {
					tt.after.Update.Pulse = 2 * time.Second
				}
				key := s.update(tt.after)
				if tt.pulse {
					go s.pulseEvery(5*time.Second, key) // too seldom, so that the update keeps blocking
				}
				var got []string
				for {
					p, err := s.c.MonitorAutoPausedUpdate(s.ctx, key, kiruna.Timeout(time.Hour))
					s.must(err)
					got = append(got, fmt.Sprintf("%d/%d %d/%d", p.Batch, p.Batches, p.Updated, p.Total))
					if p.AutoPaused == (p.Status == aurora.JobUpdateStatus_ROLLED_FORWARD) {
						t.Fatalf("returned at %v", p)
					}
					if p.Ended() {
						break
					}
					s.must(s.c.ApproveBatch(s.ctx, p))
				}
				if !slices.Equal(got, tt.want) {
					t.Errorf("got %q, want %q", got, tt.want)
				}
			})
		})
	}
}

func (s *stage) pulseEvery(d time.Duration, key kiruna.UpdateKey) {
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(d):
			_, _ = s.c.PulseJobUpdate(s.ctx, key) // a pulse that is lost shows as an update that never ends
		}
	}
}

func TestMonitorAutoPausedUpdateRefusesUpdatesThatNeverPause(t *testing.T) {
	for text, update := range map[string]kiruna.Update{"is a queue": {Queue: 1}, "does not auto-pause": {BatchSize: 1}} {
		onStage(t, func(t *testing.T, s *stage) {
			job := stageJob("till", 3, "v1")
			job.Update = update
			took := s.stopwatch()
			p, err := s.c.MonitorAutoPausedUpdate(s.ctx, s.update(job))
			s.wantFailure(err, nil, text)
			if took(0, 0); p.Total != 3 {
				t.Errorf("last saw %v", p)
			}
		})
	}
}

func TestMonitorAutoPausedUpdateWaitsThroughAPersonsPause(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		key := s.update(batchedJob(3, "v1", 1))
		s.ok(s.Admin().PauseJobUpdate(s.ctx, key.Thrift(), "Update auto paused"))
		p, err := s.c.MonitorAutoPausedUpdate(s.ctx, key, kiruna.Timeout(time.Minute))
		s.wantFailure(err, context.DeadlineExceeded, "ROLL_FORWARD_PAUSED (by ")

		// The batch is complete by now, so this resume pauses again at once, with the status that it had before.
		time.AfterFunc(time.Minute+time.Second/2, func() { s.ok(s.Admin().ResumeJobUpdate(s.ctx, key.Thrift(), "")) })
		next, err := s.c.MonitorAutoPausedUpdate(s.ctx, key, kiruna.Timeout(time.Hour))
		if s.must(err); !next.AutoPaused || next.Batch != 1 || next.Seq != p.Seq+2 {
			t.Errorf("got %v at seq %d, after seq %d", next, next.Seq, p.Seq)
		}
	})
}

func TestUpdateErrorTellsTheLastMessage(t *testing.T) {
	for _, noRollback := range []bool{false, true} {
		onStage(t, func(t *testing.T, s *stage) {
			s.run(stageJob("till", 3, "v1"))
			s.must(s.ReportTask(s.Tasks()[0].ID, aurora.ScheduleStatus_FAILED, "an old story"))
			time.Sleep(time.Minute)
			job := batchedJob(3, "CRASH", 1)
			job.Update.NoRollback = noRollback
			key := s.update(job)

			for _, monitor := range []func(context.Context, kiruna.UpdateKey, ...kiruna.MonitorOption) (kiruna.Progress, error){
				s.c.MonitorJobUpdate, s.c.MonitorAutoPausedUpdate,
			} {
				took := s.stopwatch()
				p, err := monitor(s.ctx, key)
				took(0, 10*time.Second)
				s.wantFailure(err, nil, `instance 0 FAILED: "port in use"`)
				var ended *kiruna.UpdateError
				if !errors.As(err, &ended) || !cmp.Equal(ended.Progress, p) || p.Failed != 1 || len(p.Problems) != 1 {
					t.Errorf("got %#v with error %v", p, err)
				}
			}
		}, crashSaying("port in use"))
	}
}

func TestUpdateErrorNamesADrain(t *testing.T) {
	onStage(t, func(_ *testing.T, s *stage) {
		job := stageJob("till", 1, "v1")
		job.Update.NoRollback = true
		key := s.update(job)
		time.Sleep(time.Second)
		s.ok(s.Admin().DrainHosts(s.ctx, &aurora.Hosts{HostNames: []string{s.Tasks()[0].Host}}))
		s.wantFailure(dropResult(s.c.MonitorJobUpdate(s.ctx, key)), nil, "instance 0 KILLED")
	})
}

func TestMonitorJobUpdateStatusEndsAtAnyOtherEnding(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		paused := []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED}
		p, err := s.c.MonitorJobUpdateStatus(s.ctx, s.update(stageJob("till", 1, "v1")), paused)
		if ended := new(kiruna.UpdateError); !errors.As(err, &ended) || p.Status != aurora.JobUpdateStatus_ROLLED_FORWARD {
			t.Errorf("got %v with error %v", p, err)
		}
	})
}

func TestToleratedFailuresShowInFailed(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		job := stageJob("till", 2, "CRASH")
		job.Update.MaxFailedInstances = 2
		p, err := s.c.MonitorJobUpdate(s.ctx, s.update(job))
		if s.must(err); p.Failed != 2 || p.Updated != 0 || len(p.Problems) != 2 {
			t.Errorf("got %v", p)
		}
	})
}

func TestUnknownUpdateIsNotFound(t *testing.T) {
	onStage(t, func(_ *testing.T, s *stage) {
		key := s.endlessUpdate("till")
		key.ID = "other"
		took := s.stopwatch()
		s.wantFailure(dropResult(s.c.MonitorJobUpdate(s.ctx, key)), kiruna.ErrNotFound, "shop/prod/till/other")
		s.wantFailure(dropResult(s.c.MonitorAutoPausedUpdate(s.ctx, key)), kiruna.ErrNotFound)
		s.wantFailure(dropResult(s.c.MonitorJobUpdateQuery(s.ctx, aurora.JobUpdateQuery{Key: key.Thrift()})), kiruna.ErrNotFound)
		s.wantFailure(drainWatcher(s.c.WatchJobUpdate(s.ctx, key), nil), kiruna.ErrNotFound)
		took(0, 0)
	})
}

func TestUpdateTimeoutSaysWhy(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		job := stageJob("till", 1, "v1")
		job.CPU = 1000
		key := s.update(job)
		ctx, cancel := context.WithTimeout(s.ctx, time.Minute)
		defer cancel()
		took := s.stopwatch()
		p, err := s.c.MonitorJobUpdate(ctx, key)
		took(time.Minute, time.Minute)
		s.wantFailure(err, context.DeadlineExceeded, key.String(), "0 of 1 instances", "Insufficient: CPU")
		if len(p.Problems) != 1 {
			t.Errorf("last saw %v", p)
		}
		s.wantCalls(2, "getPendingReason")

		time.AfterFunc(30*time.Second, s.StepDown)
		_, err = s.c.MonitorJobUpdate(s.ctx, key, kiruna.Timeout(time.Minute))
		s.wantFailure(err, context.DeadlineExceeded, "0 of 1 instances", "the last poll failed", "503")
	})
}

func TestHungDiagnosisDelaysAnUpdateErrorBriefly(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		key := s.update(stageJob("till", 1, "CRASH"))
		time.Sleep(time.Minute)
		s.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", Delay: time.Hour})
		for _, timeout := range []time.Duration{0, time.Second} {
			took := s.stopwatch()
			_, err := s.c.MonitorJobUpdate(s.ctx, key, kiruna.Timeout(timeout))
			if took(0, 2*time.Second); !errors.As(err, new(*kiruna.UpdateError)) {
				t.Errorf("error = %v", err)
			}
		}
	})
}

// However queries are merged, each monitor must get what the scheduler would have told it alone.
func TestMonitorJobUpdateQueryAgreesWithTheScheduler(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		var keys []kiruna.UpdateKey
		for i := range 6 {
			job := stageJob(fmt.Sprint("job", i), 1, "v1")
			job.Role = []string{"shop", "bank"}[i%2]
			job.Update.Watch = []time.Duration{time.Second, time.Hour}[i/3]
			keys = append(keys, s.update(job))
			time.Sleep(10 * time.Second)
		}
		rolling := []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLLING_FORWARD}
		done := []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLLED_FORWARD, aurora.JobUpdateStatus_ABORTED}
		user := s.ok(s.Admin().GetJobUpdateSummaries(s.ctx, &aurora.JobUpdateQuery{})).Result_.GetJobUpdateSummariesResult_.UpdateSummaries[0].User
		queries := []aurora.JobUpdateQuery{
			{}, {Limit: 2}, {Offset: 4}, {Offset: 1, Limit: 2, Role: new("bank")}, {User: &user}, {JobKey: &keys[1].Job},
			{UpdateStatuses: done}, {UpdateStatuses: rolling}, {UpdateStatuses: rolling, Role: new("bank"), Offset: 1},
			{Key: keys[0].Thrift(), UpdateStatuses: done},
		}
		check := func(q aurora.JobUpdateQuery) {
			want := s.ok(s.Admin().GetJobUpdateSummaries(s.ctx, &q)).Result_.GetJobUpdateSummariesResult_.UpdateSummaries
			got, err := s.c.MonitorJobUpdateQuery(s.ctx, q, kiruna.Timeout(time.Minute))
			if err != nil || !slices.EqualFunc(got, want, (*aurora.JobUpdateSummary).Equals) {
				t.Errorf("query %v: got %v, %v; want %v", &q, got, err, want)
			}
		}
		var together sync.WaitGroup
		for _, q := range queries {
			check(q)
		}
		for _, q := range slices.Repeat(queries, 3) {
			together.Go(func() { check(q) })
		}
		together.Wait()

		_, err := s.c.MonitorJobUpdateQuery(s.ctx, aurora.JobUpdateQuery{Key: keys[0].Thrift(), UpdateStatuses: rolling})
		if !errors.As(err, new(*kiruna.UpdateError)) {
			t.Errorf("waiting for an ended update to roll: %v", err)
		}
		_, err = s.c.MonitorJobUpdateQuery(s.ctx, aurora.JobUpdateQuery{Role: new("farm")}, kiruna.Timeout(time.Minute))
		s.wantFailure(err, context.DeadlineExceeded, `role "farm"`)
	})
}

func TestDeployWithNoChangeSaysSo(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		job := stageJob("till", 2, "v1")
		s.run(job)
		p, err := s.c.Deploy(s.ctx, job, kiruna.DeployOptions{})
		if s.must(err); p.String() != "no change" || !p.Ended() {
			t.Errorf("got %q, and Ended() is %v", p, p.Ended())
		}
	})
}
