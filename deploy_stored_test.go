package kiruna_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/aurorafile"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// wantNoRestart stores a job with another configuration, and checks that the job plans as no change, and that one more
// instance gets the stored form and restarts nothing.
func (r *cluster) wantNoRestart(job kiruna.Job, stored *aurora.TaskConfig) {
	r.Helper()
	job.Update = kiruna.Update{NoWatch: true}
	job.Instances = max(job.Instances, 1)
	r.createAs(stored, int32(job.Instances))
	if plan := r.plan(job, kiruna.DeployOptions{}); !plan.NoChange() {
		r.Fatalf("stored as %s\n%s", stored.ExecutorConfig.Data, plan)
	}
	r.deployDetached(job, kiruna.DeployOptions{})
	r.Equal("updates sent", r.Server.Count("startJobUpdate"), 0)

	job.Instances++
	job.Update.Queue = job.Instances
	r.deployDetached(job, kiruna.DeployOptions{})
	r.Equal("tasks", len(r.Server.Tasks()), job.Instances)
	r.Equal("forms", len(rig.Must(r.Client.GetConfigSummary(r.Ctx, job.Key())).Groups), 1)
}

// deployDetached is for jobs that the fake's hosts may have no room for.
func (r *cluster) deployDetached(job kiruna.Job, opts kiruna.DeployOptions) {
	r.Helper()
	opts.Detach = true
	_, err := r.Client.Deploy(r.Ctx, job, opts)
	r.OK(err)
	time.Sleep(10 * time.Second)
}

func TestJobsOfTheOfficialClientRestartNothing(t *testing.T) {
	rig.Long(t)
	var compared int
	for _, file := range rig.Must(filepath.Glob("aurorafile/testdata/*.json")) {
		var samples []struct {
			Key, UpdateSettingsError string
			JobConfiguration         *aurora.JobConfiguration
		}
		if err := json.Unmarshal(rig.Must(os.ReadFile(file)), &samples); err != nil {
			t.Fatal(err)
		}
		for _, sample := range samples {
			official := sample.JobConfiguration
			if official == nil {
				continue
			}
			jobs, _, err := aurorafile.Load(t.Context(), strings.TrimSuffix(file, "json")+"aurora", aurorafile.Options{Jobs: []string{sample.Key}})
			if err != nil && sample.UpdateSettingsError != "" {
				continue // the official client refuses it too
			}
			compared++
			t.Run(official.Key.Name, func(t *testing.T) {
				onRig(t, func(r *cluster) {
					r.OK(err)
					job := jobs[0]
					if job.SLA != nil {
						job.Tier, official.TaskConfig.Tier = "preferred", new("preferred") // no other tier may have an SLA
					}
					if job.Cron == "" {
						job.Service, official.TaskConfig.IsService = true, true // only a service is deployed
						r.wantNoRestart(job, official.TaskConfig)
						return
					}
					r.OK(r.Client.ScheduleCronJob(r.Ctx, official))
					r.Equal("plan", rig.Must(r.Client.ScheduleCron(r.Ctx, job)).String(), "r/devel/cron: no change")
				}, auroratest.WithExecutors("other"))
			})
		}
	}
	t.Logf("compared %d jobs", compared)
	if compared < 40 {
		t.Errorf("compared only %d jobs", compared)
	}
}

// respelled returns a job that another user has deployed, with some spaces after its data.
func respelled(job kiruna.Job, spaces int) kiruna.Job {
	data := rig.Must(job.ThermosPayload()) + strings.Repeat(" ", spaces)
	job.Owner, job.Processes, job.Executor = new("grace"), nil, &kiruna.Executor{Name: aurora.AURORA_EXECUTOR_NAME, Data: data}
	return job
}

// give starts an update of some instances as another tool would, and lets it end.
func (r *cluster) give(job kiruna.Job, first, last int) {
	job.Update.Only = []kiruna.InstanceRange{{First: first, Last: last}}
	r.StartUpdate(job)
	time.Sleep(time.Minute)
}

// forms shows each running instance's owner, and the spaces after its data.
func (r *cluster) forms() string {
	var forms []string
	for _, task := range r.Server.Tasks() {
		if data := task.Config.ExecutorConfig.Data; task.Status == aurora.ScheduleStatus_RUNNING {
			forms = append(forms, fmt.Sprint(task.Config.Owner.User, len(data)-len(strings.TrimSpace(data))))
		}
	}
	return strings.Join(forms, " ")
}

func TestDeployLeavesEveryFormOfOneMeaning(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Create(till(6, "v1"))
		r.give(respelled(till(6, "v1"), 1), 1, 1)
		r.give(respelled(till(6, "v1"), 2), 2, 3)
		r.give(till(6, "v0"), 4, 4)
		r.give(respelled(till(6, "v0"), 1), 5, 5)
		before := len(r.Server.Tasks())

		r.Equal("plan", r.plan(till(7, "v1"), kiruna.DeployOptions{}).String(), `shop/prod/till: 1 to add, 2 to update, 0 to remove
  add        6
  update     4-5
  unchanged  0-3
  queue      1 at a time
  changes    to 4-5
    ~ executorConfig.data.task.processes.serve.cmdline: "./till v0" -> "./till v1"`)
		rig.Must(r.Client.Deploy(r.Ctx, till(7, "v1"), kiruna.DeployOptions{}))
		r.Equal("forms", r.forms(), "shop0 grace1 grace2 grace2 grace2 grace2 grace2")
		r.Equal("new tasks", len(r.Server.Tasks())-before, 3)

		r.kill(5)
		time.Sleep(time.Minute)
		r.Equal("kept count", rig.Must(r.Client.Deploy(r.Ctx, till(1, "v1"), kiruna.DeployOptions{KeepCount: true})).Key, kiruna.UpdateKey{})
		rig.Must(r.Client.Deploy(r.Ctx, till(3, "v1"), kiruna.DeployOptions{}))
		r.Equal("forms after a shrink", r.forms(), "shop0 grace1 grace2")
		r.Equal("new tasks after a shrink", len(r.Server.Tasks())-before, 3)
	})
}

func TestInstancesAddedOutsideTheScopeOfOthersGetTheStoredForm(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Create(respelled(till(3, "v1"), 1))
		r.give(till(3, "v1"), 2, 2)
		job := till(4, "v1")
		job.Update.Only = []kiruna.InstanceRange{{First: 2, Last: 3}}
		rig.Must(r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{}))
		r.Equal("forms", r.forms(), "grace1 grace1 shop0 grace1")
	})
}

func TestTheOwnerCountsOnlyIfTheJobNamesOne(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Create(respelled(till(2, "v1"), 1))
		job := till(2, "v2")
		r.Equal("fields", len(r.plan(job, kiruna.DeployOptions{}).Changes[0].Fields), 1)
		rig.Must(r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{}))
		r.Equal("forms", r.forms(), "grace0 grace0")

		for owner, want := range map[string]string{"shop": `[~ owner.user: "grace" -> "shop"]`, "": `[- owner: {"user":"grace"}]`} {
			job.Owner = &owner
			r.Equal("fields", fmt.Sprint(r.plan(job, kiruna.DeployOptions{}).Changes[0].Fields), want)
		}
		job.Owner = new("shop")
		rig.Must(r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{}))
		r.Equal("forms", r.forms(), "shop0 shop0")
	})
}

func TestAnUpdateWithTheStoredFormIsAdopted(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Create(respelled(till(2, "v1"), 1))
		job, gate := gatedTill(5, "v1", 1, 2), &scriptedGate{answers: []kiruna.Decision{kiruna.Hold}}
		held, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{Gate: gate.ask})
		r.Fails(err, kiruna.ErrHeld)
		plan := r.plan(job, kiruna.DeployOptions{})
		r.Equal("plan", []any{plan.Adopts, plan.Unchanged, plan.Batches}, []any{true, []int32{0, 1, 2}, [][]int32{{3, 4}}})
		r.Equal("key", rig.Must(r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})).Key, held.Key)
		r.Equal("tasks", len(r.Server.Tasks()), 5)
	})
}

// Release 1b6c976 sent the job's own bytes, as DeployRequest does, and with the same fingerprint.
func TestPlanTellsThatAnAdoptedUpdateReplacesWhatMeansTheSame(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Create(respelled(till(3, "v1"), 1))
		job, gate := gatedTill(3, "v1", 1, 2), &scriptedGate{answers: []kiruna.Decision{kiruna.Hold}}
		held, err := r.Client.DeployRequest(r.Ctx, rig.Must(job.UpdateRequest()), kiruna.DeployOptions{Gate: gate.ask})
		r.Fails(err, kiruna.ErrHeld)
		plan := r.plan(job, kiruna.DeployOptions{})
		r.Equal("plan", []any{plan.Adopts, plan.Updated}, []any{true, []int32{1, 2}})
		r.Equal("says why", strings.HasSuffix(plan.String(), "none in meaning, only in how it is written"), true)
		r.Equal("key", rig.Must(r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})).Key, held.Key)
		r.Equal("forms", r.forms(), "shop0 shop0 shop0")
	})
}

func TestAnUnchangedJobTakesFewRequests(t *testing.T) {
	for spaces, want := range [][2]int{{4, 9}, {5, 11}} {
		onRig(t, func(r *cluster) {
			r.Create(respelled(till(3, "v1"), spaces))
			job := till(3, "v1")
			job.Owner = new("grace")
			time.Sleep(time.Hour / 2)
			r.plan(job, kiruna.DeployOptions{})
			planned := r.Server.Count()
			rig.Must(r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{}))
			r.Equal("requests of a plan and of a deploy", [2]int{planned, r.Server.Count() - planned}, want)
		})
	}
}
