package status_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/status"
)

// cluster is a rig in simulated time, with a stock scheduler's throttle.
type cluster struct {
	*rig.Rig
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

func onCluster(t *testing.T, test func(*cluster), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newCluster(t, opts...)) })
}

func newCluster(t testing.TB, opts ...auroratest.Option) *cluster {
	stock := []auroratest.Option{auroratest.WithOutcomes(outcomes), auroratest.WithTimings(auroratest.Timings{Throttle: 30 * time.Second})}
	r := &cluster{rig.New(t, append(stock, opts...)...)}
	r.Ctx = t.Context() // some tests let days pass
	return r
}

func service(name string, instances int) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: name, Service: true, Instances: instances, CPU: 0.1, RAM: 64, Disk: 64,
		Processes: []kiruna.Process{{Name: "serve", Command: "./serve v1"}},
		Update:    kiruna.Update{BatchSize: 1, Watch: 5 * time.Second},
	}
}

func (r *cluster) create(job kiruna.Job) kiruna.Job {
	r.Helper()
	r.OK(r.Client.CreateJob(r.Ctx, rig.Must(job.Config())))
	return job
}

// update starts an update to another command. One with CRASH in it fails.
func (r *cluster) update(job kiruna.Job, command string) kiruna.UpdateKey {
	job.Processes = []kiruna.Process{{Name: "serve", Command: command}}
	return rig.Must(r.Client.StartJobUpdate(r.Ctx, rig.Must(job.UpdateRequest()), ""))
}

// running waits until an instance is RUNNING, and returns its task's id.
func (r *cluster) running(job kiruna.Job, instance int32) string {
	for ; ; time.Sleep(time.Second) {
		query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{new(job.Key())}, InstanceIds: []int32{instance}, Statuses: []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING}}
		if tasks := rig.Must(r.Client.GetTasksWithoutConfigs(r.Ctx, query)); len(tasks) > 0 {
			return tasks[0].AssignedTask.TaskId
		}
	}
}

// crash ends an instance's task so many times in a row, and returns when the next is RUNNING.
func (r *cluster) crash(job kiruna.Job, instance int32, how aurora.ScheduleStatus, times int) {
	for range times {
		r.OK(r.Server.ReportTask(r.running(job, instance), how, "it broke"))
	}
	r.running(job, instance)
}

// expect checks the whole report, with each finding as "kind job instances".
func (r *cluster) expect(opts status.Options, want ...string) status.Report {
	r.Helper()
	report, err := status.Read(r.Ctx, r.Client, opts)
	r.OK(err)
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
