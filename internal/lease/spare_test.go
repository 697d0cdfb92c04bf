package lease_test

import (
	"context"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func active(r *rig.Rig) []*aurora.ScheduledTask {
	return rig.Must(r.Client.GetTasksWithoutConfigs(r.Ctx, aurora.TaskQuery{Statuses: aurora.ACTIVE_STATES}))
}

func spares(r *rig.Rig) []int32 {
	return rig.Must(lease.Of(r.NewClient()).Spares(r.Ctx, rig.TillKey, holder(r), active(r)))
}

// nameSpare takes a lease that names the given spare.
func nameSpare(r *rig.Rig, c *kiruna.Client, id int32) *lease.Lease {
	purpose := lease.Purpose{Operation: "drain", Hosts: []string{"agent-01"}, Spare: &id}
	return rig.Must(lease.Of(c).Take(r.Ctx, rig.TillKey, purpose, nil))
}

// onDeadSurge starts with a till of two, and a spare whose drain has been killed.
func onDeadSurge(t *testing.T, test func(*rig.Rig), opts ...auroratest.Option) {
	t.Helper()
	rig.Run(t, func(r *rig.Rig) {
		r.Deploy(rig.Till(2, "v1"))
		c, kill := r.NewProcess()
		r.OK(nameSpare(r, c, 2).AddSpare(r.Ctx, active(r), 0))
		kill()
		time.Sleep(time.Second)
		test(r)
	}, opts...)
}

func finish(r *rig.Rig, want string) {
	r.Helper()
	r.OK(lease.Of(r.Client).Finish(r.Within(5*time.Minute), rig.TillKey, nil))
	time.Sleep(time.Second)
	r.Equal("job", r.State(rig.TillKey), want)
	r.Equal("a lease is left", holder(r) != nil, false)
}

func TestASpareComesAndGoesUnderItsLease(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Create(rig.Till(2, "v1"))
		l := nameSpare(r, r.Client, *lease.NextInstance(active(r)))
		r.OK(l.AddSpare(r.Ctx, active(r), 0))
		time.Sleep(10 * time.Minute)
		r.OK(r.Server.ReportTask(r.Task(rig.TillKey, 2).ID, aurora.ScheduleStatus_FAILED, ""))
		time.Sleep(time.Minute)
		r.Equal("spares", spares(r), []int32{2})
		r.Equal("jobs", rig.Must(lease.Of(r.Client).JobsOfHosts(r.Ctx, []string{"agent-01"})), []aurora.JobKey{rig.TillKey})
		for !rig.Must(l.RemoveSpare(r.Ctx)) {
			time.Sleep(time.Second)
		}
		r.Equal("job", r.State(rig.TillKey), "0:v1 1:v1")
		r.Equal("a lease is left", holder(r) != nil, false)
		r.Equal("updates", len(rig.Must(r.Client.GetJobUpdateSummaries(r.Ctx, aurora.JobUpdateQuery{}))), 0)
	})
}

func TestALeaseOutlivesItsSpare(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Create(rig.Till(2, "v1"))
		l := nameSpare(r, r.Client, 2)
		r.OK(l.AddSpare(r.Ctx, active(r), 0))
		l.Release(r.Ctx)
		r.Equal("spares", spares(r), []int32{2})
		take(r, r.NewClient())
		r.Equal("job", r.State(rig.TillKey), "0:v1 1:v1")
	})
}

func TestAnInstanceThatWasThereFirstIsNoSpare(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Create(rig.Till(3, "v1"))
		l := nameSpare(r, r.Client, 2)
		r.Fails(l.AddSpare(r.Ctx, active(r), 0), lease.ErrOtherInstance)
		r.Equal("spares", len(spares(r)), 0)
		l.Abandon()
		finish(r, "0:v1 1:v1 2:v1")
	})
}

func TestADeadSurgesSpareStaysWhileItIsNeeded(t *testing.T) {
	onDeadSurge(t, func(r *rig.Rig) {
		r.OK(r.Client.RestartShards(r.Ctx, rig.TillKey, 0))
		m := lease.Of(r.Client)
		r.Fails(m.Finish(r.Within(5*time.Minute), rig.TillKey, nil), context.DeadlineExceeded, "stays while instance 0 is STARTING")
		dead, err := m.Await(r.Within(time.Second), rig.TillKey, nil)
		r.OK(err)
		r.Equal("spare", *dead.Spare, int32(2))
		r.OK(r.Server.ReportTask(r.Task(rig.TillKey, 0).ID, aurora.ScheduleStatus_RUNNING, ""))
		finish(r, "0:v1 1:v1")
	}, auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: t.AncestorID != ""} }))
}

func TestOnlyTheSpareThatWasAddedIsKilled(t *testing.T) {
	for name, tt := range map[string]struct {
		meddle func(*rig.Rig)
		want   string
	}{
		"nothing": {func(*rig.Rig) {}, "0:v1 1:v1"},
		"another tool's update counts it": {
			func(r *rig.Rig) { r.StartUpdate(rig.Till(4, "v1")) }, "0:v1 1:v1 2:v1 3:v1",
		},
		"an update leaves it out": {func(r *rig.Rig) {
			job := rig.Till(2, "v2")
			job.Update.Only = []kiruna.InstanceRange{{Last: 1}}
			r.StartUpdate(job)
		}, "0:v2 1:v2"},
		"the job is made anew": {func(r *rig.Rig) {
			rig.Must(r.Client.KillJob(r.Ctx, rig.TillKey))
			time.Sleep(time.Second)
			r.Create(rig.Till(3, "v2"))
		}, "0:v2 1:v2 2:v2"},
	} {
		t.Run(name, func(t *testing.T) {
			onDeadSurge(t, func(r *rig.Rig) {
				tt.meddle(r)
				finish(r, tt.want)
			})
		})
	}
}

func TestARefusedKillOfASpareIsAnError(t *testing.T) {
	onDeadSurge(t, func(r *rig.Rig) {
		r.Server.Inject(auroratest.Fault{Method: "killTasks", Kind: auroratest.StatusBefore, Status: 403})
		r.Fails(lease.Of(r.Client).Finish(r.Ctx, rig.TillKey, nil), kiruna.ErrForbidden)
		r.Equal("spares", spares(r), []int32{2})
	})
}

// The update is as release 260e144 made it, for a job of two.
func TestASpareOfTheReleaseBeforeLeases(t *testing.T) {
	for name, tt := range map[string]struct {
		hangs, resized bool
		want           string
	}{
		"running":                {want: "0:v1 1:v1"},
		"with its update active": {hangs: true, want: "0:v1 1:v1"},
		"in a job since resized": {resized: true, want: "0:v1 3:v1"},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(r *rig.Rig) {
				r.Deploy(rig.Till(2, "v1"))
				time.Sleep(time.Hour)
				request := rig.Must(rig.Till(4, "v1").UpdateRequest())
				request.Settings.UpdateOnlyTheseInstances = []*aurora.Range{{First: 3, Last: 3}}
				request.Metadata = []*aurora.Metadata{
					{Key: "kiruna.surge", Value: "3"}, {Key: "kiruna.surge.host", Value: "agent-01"}, {Key: "kiruna.scale", Value: "3"},
				}
				rig.Must(r.Client.StartJobUpdate(r.Ctx, request, ""))
				time.Sleep(time.Hour)
				r.Equal("spares", spares(r), []int32{3})
				r.Equal("jobs", len(rig.Must(lease.Of(r.Client).JobsOfHosts(r.Ctx, []string{"agent-01"}))), 1)
				if tt.resized {
					rig.Must(r.Client.KillInstances(r.Ctx, rig.TillKey, 1))
				}
				finish(r, tt.want)
			}, auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome {
				return auroratest.Outcome{Hang: tt.hangs && t.Instance == 3}
			}))
		})
	}
}
