package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() { // no test may find the developer's own cluster or login
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AURORA_") {
			os.Unsetenv(name)
		}
	}
	m.Run()
}

// block is a target block, of the agent's configuration or of a policy.
type block = map[string]string

// tillPolicy is the guide's policy, as the agent sends it.
var tillPolicy = block{"job": "shop/prod/till", "_nomad_autoscaler_grpc_timeout": "750ms"}

// fake is a fake cluster, with what tests do to it behind the plugin's back.
type fake struct {
	rig.T
	srv *auroratest.Server
}

// service returns a service whose executor data is its version.
func service(name string, instances int, version string) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: name, Service: true, Instances: instances, CPU: 1, RAM: 64, Disk: 64,
		Executor: &kiruna.Executor{Name: aurora.AURORA_EXECUTOR_NAME, Data: version},
	}
}

func (f fake) accepted(resp *aurora.Response, err error) *aurora.Response {
	f.Helper()
	f.OK(err)
	f.Equal(fmt.Sprint("response ", resp.Details), resp.ResponseCode, aurora.ResponseCode_OK)
	return resp
}

func (f fake) create(job kiruna.Job) {
	f.Helper()
	config, err := job.Config()
	f.OK(err)
	f.accepted(f.srv.Admin().CreateJob(f.Context(), config))
}

// createMany creates n services, and returns a policy for each.
func (f fake) createMany(n int) (policies []block) {
	for i := range n {
		job := service(fmt.Sprint("till-", i), 1, "v1")
		f.create(job)
		policies = append(policies, block{"job": kiruna.FormatJobKey(job.Key())})
	}
	return policies
}

// startUpdate starts an update of the till that lasts until abort is called.
func (f fake) startUpdate(instances int) (abort func()) {
	f.Helper()
	config, err := service("till", instances, "v2").Config()
	f.OK(err)
	resp := f.accepted(f.srv.Admin().StartJobUpdate(f.Context(), &aurora.JobUpdateRequest{
		TaskConfig: config.TaskConfig, InstanceCount: config.InstanceCount,
		Settings: &aurora.JobUpdateSettings{UpdateGroupSize: 1, BlockIfNoPulsesAfterMs: new(int32(time.Hour.Milliseconds()))},
	}, ""))
	return func() {
		f.accepted(f.srv.Admin().AbortJobUpdate(f.Context(), resp.Result_.StartJobUpdateResult_.Key, ""))
	}
}

// instances returns the ids of the active tasks that are not being killed.
func (f fake) instances() (ids []int32) {
	for _, t := range f.srv.Tasks() {
		if slices.Contains(aurora.ACTIVE_STATES, t.Status) && t.Status != aurora.ScheduleStatus_KILLING {
			ids = append(ids, t.Instance)
		}
	}
	return ids
}

// writes counts the requests that change a job's size.
func (f fake) writes() int { return f.srv.Count("addInstances", "killTasks") }

func (f fake) fails(err error, code codes.Code, phrase string) {
	f.Helper()
	if status.Code(err) != code || !strings.Contains(status.Convert(err).Message(), phrase) {
		f.Fatalf("got error %v, want %v that says %q", err, code, phrase)
	}
}
