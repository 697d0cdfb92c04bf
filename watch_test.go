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
	onRig(t, func(r *cluster) {
		job := batchedJob(3, "v1", 1, 2)
		job.Update.Watch = time.Minute
		key := r.startAside(job)
		time.Sleep(time.Second)
		var got []string
		for p, err := range r.Client.WatchJobUpdate(r.Ctx, key) {
			r.OK(err)
			got = append(got, p.String())
			if p.AutoPaused {
				r.OK(r.Client.ApproveBatch(r.Ctx, p))
				r.Server.ResetCalls()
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
			r.Errorf("got  %q\nwant %q", got, want)
		}
		r.wantCalls(2, "getJobUpdateDetails") // in the 60 rounds of the last batch
	})
}

func TestSlowWatcherMissesNoEnding(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		var seen []kiruna.Progress
		for p, err := range r.Client.WatchJobUpdate(r.Ctx, r.startAside(namedService("till", 2, "CRASH"))) {
			r.OK(err)
			seen = append(seen, p)
			time.Sleep(5 * time.Minute)
		}
		if last := seen[len(seen)-1]; len(seen) != 2 || last.Status != aurora.JobUpdateStatus_ROLLED_BACK || len(last.Problems) != 1 {
			r.Errorf("saw %v", seen)
		}
	})
}

func TestWatchJobUpdateSaysWhyItIsStuck(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		job := namedService("till", 1, "v1")
		job.Constraints = []kiruna.Constraint{{Name: "host", Values: []string{"agent-01"}}}
		r.OK(dropResult(r.Client.DrainHosts(r.Ctx, "agent-01")))
		stuck := 0
		for p, err := range r.Client.WatchJobUpdate(r.Ctx, r.startAside(job), kiruna.Timeout(time.Minute)) {
			if r.OK(err); len(p.Problems) == 0 {
				continue
			}
			if stuck++; p.Ended() || p.Problems[0].Status != aurora.ScheduleStatus_PENDING || p.Problems[0].Message == "" {
				r.Errorf("got %v", p)
			}
			r.OK(dropResult(r.Client.EndMaintenance(r.Ctx, "agent-01")))
		}
		if stuck != 1 {
			r.Errorf("stuck %d times, want once", stuck)
		}
	})
}

func TestWatchJobYieldsEachChangeOnce(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		job := namedService("till", 2, "SLOWKILL")
		time.AfterFunc(10500*time.Millisecond, func() { r.submit(job) })
		time.AfterFunc(20500*time.Millisecond, func() { r.accepted(r.Server.Admin().KillTasks(r.Ctx, new(job.Key()), []int32{0}, "")) })
		var got []string
		for tasks, err := range r.Client.WatchJob(r.Ctx, job.Key(), kiruna.Timeout(time.Minute)) {
			line := fmt.Sprint(err != nil)
			for _, task := range tasks {
				line += fmt.Sprint(" ", task.AssignedTask.InstanceId, ":", task.Status)
				task.Status, task.AssignedTask.TaskId = aurora.ScheduleStatus_LOST, "" // it is the caller's own
			}
			got = append(got, line)
		}
		want := []string{"false", "false 0:RUNNING 1:RUNNING", "false 0:KILLING 1:RUNNING", "false 1:RUNNING", "true 1:RUNNING"}
		if !slices.Equal(got, want) {
			r.Errorf("got  %q\nwant %q", got, want)
		}
	})
}

func TestWatchSnapshots(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		key, ghost := r.endlessUpdate("till"), namedService("ghost", 1, "").Key()
		time.Sleep(time.Second)
		host := r.Server.Tasks()[0].Host
		r.Server.Inject(auroratest.Fault{Delay: 5 * time.Millisecond})
		start, marked := time.Now(), false
		for snap, err := range r.Client.Watch(r.Ctx, kiruna.Scope{Jobs: []aurora.JobKey{key.Job, ghost, ghost}, Hosts: []string{host, "ghost"}}) {
			r.OK(err)
			if marked {
				if snap.Hosts[host].Mode != aurora.MaintenanceMode_SCHEDULED || !snap.Time.Equal(start.Add(time.Second)) {
					r.Errorf("after the write: %+v", snap)
				}
				break
			}
			job, busy := snap.Jobs[key.Job], snap.Hosts[host]
			if !snap.Time.Equal(start) || len(snap.Jobs) != 2 || len(job.Tasks) != 1 || kiruna.UpdateKeyOf(job.Update.Key) != key ||
				!busy.Known || busy.Mode != aurora.MaintenanceMode_NONE || len(busy.Tasks) != 1 ||
				snap.Hosts["ghost"].Known || snap.Jobs[ghost].Update != nil {
				r.Errorf("at first: %+v", snap)
			}
			if calls := r.Server.Calls(); len(calls) != 4 || calls[0].Method != "maintenanceStatus" || !calls[0].AppliedAt.Before(calls[2].AppliedAt) {
				r.Errorf("modes must be read before tasks, in four calls: %v", calls)
			}
			r.OK(dropResult(r.Client.StartMaintenance(r.Ctx, host)))
			marked = true
		}
	})
}

func TestWatchReportsFailedRoundsAndGoesOn(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		r.Server.Failover(1200 * time.Millisecond)
		failed := 0
		for snap, err := range r.Client.Watch(r.Ctx, kiruna.Scope{Hosts: []string{"agent-01"}}) {
			if !errors.Is(err, kiruna.ErrUnavailable) {
				r.OK(err)
				break
			}
			if failed++; snap.Hosts != nil {
				r.Errorf("an error came with %+v", snap)
			}
			r.Fails(err, nil, "503")
		}
		if failed != 3 {
			r.Errorf("%d failed rounds, want 3", failed)
		}
	})
}

func TestWatchJobUpdateNamesATaskThatDoesNotStart(t *testing.T) {
	onEachVersion(t, func(r *cluster) {
		took := r.stopwatch()
		for p, err := range r.Client.WatchJobUpdate(r.Ctx, r.startAside(namedService("till", 1, "v1")), kiruna.Timeout(time.Minute)) {
			if r.OK(err); len(p.Problems) > 0 {
				if took(2*time.Second, 5*time.Second); p.Problems[0].Status != aurora.ScheduleStatus_STARTING || p.Problems[0].Message == "" {
					r.Errorf("got %v", p)
				}
				break
			}
		}
	}, auroratest.WithOutcomes(func(auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: true} }))
}
