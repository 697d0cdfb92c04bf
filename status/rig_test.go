package status_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/status"
)

// rig is a cluster in simulated time, with a stock scheduler's throttle.
type rig struct {
	testing.TB
	ctx context.Context
	srv *auroratest.Server
	c   *kiruna.Client
}

// outcomes makes each task do what its job's name says.
func outcomes(t auroratest.Task) auroratest.Outcome {
	switch t.Job.Name {
	case "crashes":
		return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, Message: "out of memory"}
	case "hangs":
		return auroratest.Outcome{Hang: true}
	case "lingers":
		return auroratest.Outcome{Kill: time.Hour}
	}
	return auroratest.Outcome{}
}

func onRig(t *testing.T, test func(*rig), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, opts...)) })
}

func newRig(t testing.TB, opts ...auroratest.Option) *rig {
	srv := auroratest.Start(t, append([]auroratest.Option{
		auroratest.WithInMemory(), auroratest.WithOutcomes(outcomes), auroratest.WithTimings(auroratest.Timings{Throttle: 30 * time.Second}),
	}, opts...)...)
	r := &rig{TB: t, ctx: t.Context(), srv: srv}
	r.c = r.connect(kiruna.WithHTTPClient(srv.Client()))
	return r
}

func (r *rig) connect(opts ...kiruna.Option) *kiruna.Client {
	c := must(kiruna.NewClient(append(opts, kiruna.WithURL(r.srv.URL))...))
	r.Cleanup(func() { c.Close() })
	return c
}

// must is for calls that set a scene.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func service(name string, instances int) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: name, Service: true, Instances: instances, CPU: 0.1, RAM: 64, Disk: 64,
		Processes: []kiruna.Process{{Name: "serve", Command: "./serve v1"}},
		Update:    kiruna.Update{BatchSize: 1, Watch: 5 * time.Second},
	}
}

func (r *rig) create(job kiruna.Job) kiruna.Job {
	r.Helper()
	r.ok(r.c.CreateJob(r.ctx, must(job.Config())))
	return job
}

// update starts an update to another command. One with CRASH in it fails.
func (r *rig) update(job kiruna.Job, command string) kiruna.UpdateKey {
	job.Processes = []kiruna.Process{{Name: "serve", Command: command}}
	return must(r.c.StartJobUpdate(r.ctx, must(job.UpdateRequest()), ""))
}

// running waits until an instance is RUNNING, and returns its task's id.
func (r *rig) running(job kiruna.Job, instance int32) string {
	for ; ; time.Sleep(time.Second) {
		query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{new(job.Key())}, InstanceIds: []int32{instance}, Statuses: []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING}}
		if tasks := must(r.c.GetTasksWithoutConfigs(r.ctx, query)); len(tasks) > 0 {
			return tasks[0].AssignedTask.TaskId
		}
	}
}

// crash ends an instance's task so many times in a row, and returns when the next is RUNNING.
func (r *rig) crash(job kiruna.Job, instance int32, how aurora.ScheduleStatus, times int) {
	for range times {
		r.ok(r.srv.ReportTask(r.running(job, instance), how, "it broke"))
	}
	r.running(job, instance)
}

// expect checks the whole report, with each finding as "kind job instances".
func (r *rig) expect(opts status.Options, want ...string) status.Report {
	r.Helper()
	report, err := status.Read(r.ctx, r.c, opts)
	r.ok(err)
	var got []string
	for _, f := range report.Findings {
		line := fmt.Sprint(f.Kind, " ", f.Job.Name)
		if f.Kind == status.Maintenance {
			line += fmt.Sprint(f.Hosts)
		} else if f.Instances != nil {
			line += " " + task.FormatInstances(f.Instances)
		}
		got = append(got, line)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.Fatalf("findings (-want +got):\n%s%v", diff, report.Findings)
	}
	if report.Healthy != (len(want) == 0) {
		r.Fatalf("Healthy is %v with %d findings", report.Healthy, len(want))
	}
	return report
}

var everything status.Options
