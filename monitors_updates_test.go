package kiruna_test

import (
	"context"
	"encoding/json"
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
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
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
	job := namedService("till", instances, command)
	job.Update.Batches, job.Update.AutoPause = batches, true
	return job
}

func TestMonitorAutoPausedUpdateCountsBatches(t *testing.T) {
	for name, tt := range map[string]struct {
		before func(*cluster)
		after  kiruna.Job
		pulse  bool
		want   []string // batch/batches updated/total, at each return
	}{
		"same size": {
			before: func(r *cluster) { r.run(namedService("till", 7, "v1")) }, after: batchedJob(7, "v2", 1, 2, 4),
			want: []string{"1/3 1/7", "2/3 3/7", "3/3 7/7"},
		},
		"with pulses": {
			before: func(r *cluster) { r.run(namedService("till", 3, "v1")) }, after: batchedJob(3, "v2", 1), pulse: true,
			want: []string{"1/3 1/3", "2/3 2/3", "3/3 3/3"},
		},
		"new job in one batch": {
			before: func(*cluster) {}, after: batchedJob(2, "v1", 5),
			want: []string{"1/1 2/2"},
		},
		"grows": {
			before: func(r *cluster) { r.run(namedService("till", 2, "v1")) }, after: batchedJob(5, "v1", 2),
			want: []string{"1/2 2/3", "2/2 3/3"},
		},
		"shrinks": {
			before: func(r *cluster) { r.run(namedService("till", 5, "v1")) }, after: batchedJob(2, "v2", 2),
			want: []string{"1/3 2/5", "2/3 4/5", "3/3 5/5"},
		},
		"partly unchanged, with a gap": {
			before: func(r *cluster) {
				job := r.run(namedService("till", 7, "v1"))
				r.accepted(r.Server.Admin().KillTasks(r.Ctx, &job, []int32{3}, ""))
				canary := namedService("till", 7, "v2")
				canary.Update.Only = []kiruna.InstanceRange{{First: 1, Last: 1}}
				r.startAside(canary)
				time.Sleep(time.Minute)
			},
			after: batchedJob(5, "v2", 1, 2),
			want:  []string{"1/4 1/6", "2/4 3/6", "3/4 5/6", "4/4 6/6"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				tt.before(r)
				if tt.pulse {
					tt.after.Update.Pulse = 2 * time.Second
				}
				key := r.startAside(tt.after)
				if tt.pulse {
					go r.pulseEvery(5*time.Second, key) // too seldom, so that the update keeps blocking
				}
				var got []string
				for {
					p, err := r.Client.MonitorAutoPausedUpdate(r.Ctx, key, kiruna.Timeout(time.Hour))
					r.OK(err)
					got = append(got, fmt.Sprintf("%d/%d %d/%d", p.Batch, p.Batches, p.Updated, p.Total))
					if p.AutoPaused == (p.Status == aurora.JobUpdateStatus_ROLLED_FORWARD) {
						r.Fatalf("returned at %v", p)
					}
					if p.Ended() {
						break
					}
					r.OK(r.Client.ApproveBatch(r.Ctx, p))
				}
				if !slices.Equal(got, tt.want) {
					r.Errorf("got %q, want %q", got, tt.want)
				}
			})
		})
	}
}

func (r *cluster) pulseEvery(d time.Duration, key kiruna.UpdateKey) {
	for {
		select {
		case <-r.Ctx.Done():
			return
		case <-time.After(d):
			_, _ = r.Client.PulseJobUpdate(r.Ctx, key) // a pulse that is lost shows as an update that never ends
		}
	}
}

func TestMonitorAutoPausedUpdateRefusesUpdatesThatNeverPause(t *testing.T) {
	for text, update := range map[string]kiruna.Update{"is a queue": {Queue: 1}, "does not auto-pause": {BatchSize: 1}} {
		onEachVersion(t, func(r *cluster) {
			job := namedService("till", 3, "v1")
			job.Update = update
			took := r.stopwatch()
			p, err := r.Client.MonitorAutoPausedUpdate(r.Ctx, r.startAside(job))
			r.Fails(err, nil, text)
			if took(0, 0); p.Total != 3 {
				r.Errorf("last saw %v", p)
			}
		})
	}
}

func TestMonitorAutoPausedUpdateWaitsThroughAPersonsPause(t *testing.T) {
	onRig(t, func(r *cluster) {
		key := r.startAside(batchedJob(3, "v1", 1))
		r.accepted(r.Server.Admin().PauseJobUpdate(r.Ctx, key.Thrift(), "Update auto paused"))
		p, err := r.Client.MonitorAutoPausedUpdate(r.Ctx, key, kiruna.Timeout(time.Minute))
		r.Fails(err, context.DeadlineExceeded, "ROLL_FORWARD_PAUSED (by ")

		// The batch is complete by now, so this resume pauses again at once, with the status that it had before.
		time.AfterFunc(time.Minute+time.Second/2, func() { r.accepted(r.Server.Admin().ResumeJobUpdate(r.Ctx, key.Thrift(), "")) })
		next, err := r.Client.MonitorAutoPausedUpdate(r.Ctx, key, kiruna.Timeout(time.Hour))
		if r.OK(err); !next.AutoPaused || next.Batch != 1 || next.Seq != p.Seq+2 {
			r.Errorf("got %v at seq %d, after seq %d", next, next.Seq, p.Seq)
		}
	})
}

func TestUpdateErrorTellsTheLastMessage(t *testing.T) {
	for _, noRollback := range []bool{false, true} {
		onRig(t, func(r *cluster) {
			r.run(namedService("till", 3, "v1"))
			r.OK(r.Server.ReportTask(r.Server.Tasks()[0].ID, aurora.ScheduleStatus_FAILED, "an old story"))
			time.Sleep(time.Minute)
			job := batchedJob(3, "CRASH", 1)
			job.Update.NoRollback = noRollback
			key := r.startAside(job)

			for _, monitor := range []func(context.Context, kiruna.UpdateKey, ...kiruna.MonitorOption) (kiruna.Progress, error){
				r.Client.MonitorJobUpdate, r.Client.MonitorAutoPausedUpdate,
			} {
				took := r.stopwatch()
				p, err := monitor(r.Ctx, key)
				took(0, 10*time.Second)
				r.Fails(err, nil, `instance 0 FAILED: "port in use"`)
				var ended *kiruna.UpdateError
				if !errors.As(err, &ended) || !cmp.Equal(ended.Progress, p) || p.Failed != 1 || len(p.Problems) != 1 {
					r.Errorf("got %#v with error %v", p, err)
				}
			}
		}, crashSaying("port in use"))
	}
}

func TestUpdateErrorNamesADrain(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		job := namedService("till", 1, "v1")
		job.Update.NoRollback = true
		key := r.startAside(job)
		time.Sleep(time.Second)
		r.accepted(r.Server.Admin().DrainHosts(r.Ctx, &aurora.Hosts{HostNames: []string{r.Server.Tasks()[0].Host}}))
		r.Fails(dropResult(r.Client.MonitorJobUpdate(r.Ctx, key)), nil, "instance 0 KILLED")
	})
}

func TestMonitorJobUpdateStatusEndsAtAnyOtherEnding(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		paused := []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED}
		p, err := r.Client.MonitorJobUpdateStatus(r.Ctx, r.startAside(namedService("till", 1, "v1")), paused)
		if ended := new(kiruna.UpdateError); !errors.As(err, &ended) || p.Status != aurora.JobUpdateStatus_ROLLED_FORWARD {
			r.Errorf("got %v with error %v", p, err)
		}
	})
}

func TestToleratedFailuresShowInFailed(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		job := namedService("till", 2, "CRASH")
		job.Update.MaxFailedInstances = 2
		p, err := r.Client.MonitorJobUpdate(r.Ctx, r.startAside(job))
		if r.OK(err); p.Failed != 2 || p.Updated != 0 || len(p.Problems) != 2 {
			r.Errorf("got %v", p)
		}
	})
}

func TestUnknownUpdateIsNotFound(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		key := r.endlessUpdate("till")
		key.ID = "other"
		took := r.stopwatch()
		r.Fails(dropResult(r.Client.MonitorJobUpdate(r.Ctx, key)), kiruna.ErrNotFound, "shop/prod/till/other")
		r.Fails(dropResult(r.Client.MonitorAutoPausedUpdate(r.Ctx, key)), kiruna.ErrNotFound)
		r.Fails(dropResult(r.Client.MonitorJobUpdateQuery(r.Ctx, aurora.JobUpdateQuery{Key: key.Thrift()})), kiruna.ErrNotFound)
		r.Fails(drainWatcher(r.Client.WatchJobUpdate(r.Ctx, key), nil), kiruna.ErrNotFound)
		took(0, 0)
	})
}

func TestUpdateTimeoutSaysWhy(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		job := namedService("till", 1, "v1")
		job.CPU = 1000
		key := r.startAside(job)
		ctx, cancel := context.WithTimeout(r.Ctx, time.Minute)
		defer cancel()
		took := r.stopwatch()
		p, err := r.Client.MonitorJobUpdate(ctx, key)
		took(time.Minute, time.Minute)
		r.Fails(err, context.DeadlineExceeded, key.String(), "0 of 1 instances", "Insufficient: CPU")
		if len(p.Problems) != 1 {
			r.Errorf("last saw %v", p)
		}
		r.wantCalls(2, "getPendingReason")

		time.AfterFunc(30*time.Second, r.Server.StepDown)
		_, err = r.Client.MonitorJobUpdate(r.Ctx, key, kiruna.Timeout(time.Minute))
		r.Fails(err, context.DeadlineExceeded, "0 of 1 instances", "the last poll failed", "503")
	})
}

func TestHungDiagnosisDelaysAnUpdateErrorBriefly(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		key := r.startAside(namedService("till", 1, "CRASH"))
		time.Sleep(time.Minute)
		r.Server.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", Delay: time.Hour})
		for _, timeout := range []time.Duration{0, time.Second} {
			took := r.stopwatch()
			_, err := r.Client.MonitorJobUpdate(r.Ctx, key, kiruna.Timeout(timeout))
			if took(0, 2*time.Second); !errors.As(err, new(*kiruna.UpdateError)) {
				r.Errorf("error = %v", err)
			}
		}
	})
}

// However queries are merged, each monitor must get what the scheduler would have told it alone.
func TestMonitorJobUpdateQueryAgreesWithTheScheduler(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		var keys []kiruna.UpdateKey
		for i := range 6 {
			job := namedService(fmt.Sprint("job", i), 1, "v1")
			job.Role = []string{"shop", "bank"}[i%2]
			job.Update.Watch = []time.Duration{time.Second, time.Hour}[i/3]
			keys = append(keys, r.startAside(job))
			time.Sleep(10 * time.Second)
		}
		rolling := []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLLING_FORWARD}
		done := []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLLED_FORWARD, aurora.JobUpdateStatus_ABORTED}
		user := r.accepted(r.Server.Admin().GetJobUpdateSummaries(r.Ctx, &aurora.JobUpdateQuery{})).Result_.GetJobUpdateSummariesResult_.UpdateSummaries[0].User
		queries := []aurora.JobUpdateQuery{
			{}, {Limit: 2}, {Offset: 4}, {Offset: 1, Limit: 2, Role: new("bank")}, {User: &user}, {JobKey: &keys[1].Job},
			{UpdateStatuses: done}, {UpdateStatuses: rolling}, {UpdateStatuses: rolling, Role: new("bank"), Offset: 1},
			{Key: keys[0].Thrift(), UpdateStatuses: done},
		}
		check := func(q aurora.JobUpdateQuery) {
			want := r.accepted(r.Server.Admin().GetJobUpdateSummaries(r.Ctx, &q)).Result_.GetJobUpdateSummariesResult_.UpdateSummaries
			got, err := r.Client.MonitorJobUpdateQuery(r.Ctx, q, kiruna.Timeout(time.Minute))
			if err != nil || !slices.EqualFunc(got, want, (*aurora.JobUpdateSummary).Equals) {
				r.Errorf("query %v: got %v, %v; want %v", &q, got, err, want)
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

		_, err := r.Client.MonitorJobUpdateQuery(r.Ctx, aurora.JobUpdateQuery{Key: keys[0].Thrift(), UpdateStatuses: rolling})
		if !errors.As(err, new(*kiruna.UpdateError)) {
			r.Errorf("waiting for an ended update to roll: %v", err)
		}
		_, err = r.Client.MonitorJobUpdateQuery(r.Ctx, aurora.JobUpdateQuery{Role: new("farm")}, kiruna.Timeout(time.Minute))
		r.Fails(err, context.DeadlineExceeded, `role "farm"`)
	})
}

func TestDeployWithNoChangeSaysSo(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		job := namedService("till", 2, "v1")
		r.run(job)
		p, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})
		if r.OK(err); p.String() != "no change" || !p.Ended() {
			r.Errorf("got %q, and Ended() is %v", p, p.Ended())
		}
	})
}

func TestMonitorOfAQueryLeavesLeasesOut(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		key := r.Deploy(till(1, "v1"))
		rig.Must(lease.Of(r.Client).Take(r.Ctx, tillKey, lease.Purpose{Operation: "restart"}, nil))
		for _, limit := range []int32{0, 1} {
			found := rig.Must(r.Client.MonitorJobUpdateQuery(r.Ctx, aurora.JobUpdateQuery{Limit: limit}))
			r.Equal("the updates", []any{len(found), found[0].Key.ID}, []any{1, key.ID})
		}
	})
}

func TestMonitorAutoPausedUpdateOnOlderSchedulers(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		_, err := r.Client.MonitorAutoPausedUpdate(r.Ctx, r.StartUpdate(gatedTill(4, "v1", 1, 3)))
		r.Fails(err, nil, "does not auto-pause")
	}, auroratest.WithVersion("0.21"))

	rig.Run(t, func(r *rig.Rig) {
		var batches []int
		for key := r.StartUpdate(gatedTill(4, "v1", 1, 3)); ; {
			p := rig.Must(r.Client.MonitorAutoPausedUpdate(r.Ctx, key))
			if p.Ended() {
				break
			}
			batches = append(batches, p.Batch)
			r.OK(r.Client.ApproveBatch(r.Ctx, p))
		}
		r.Equal("the batches that it paused after, the last too", batches, []int{1, 2})
	}, auroratest.WithVersion("0.22"))
}

func TestUnseenProgressHasNoStatusInJSON(t *testing.T) {
	for p, want := range map[*kiruna.Progress]bool{
		{}: false, {Seq: 1}: true, {Status: aurora.JobUpdateStatus_ROLLED_FORWARD}: true,
	} {
		if text := string(rig.Must(json.Marshal(*p))); strings.Contains(text, `"status"`) != want {
			t.Errorf("got %s", text)
		}
	}
}
