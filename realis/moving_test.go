package realis

import (
	"fmt"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// gorealisData is the data of tillJob as gorealis writes it: only a task, its processes in any order, and sizes that
// are the MB times 1026.
const gorealisData = `{"task":{"processes":[` +
	`{"name":"serve","cmdline":"./till","daemon":false,"ephemeral":false,"max_failures":1,"min_duration":5,"final":false},` +
	`{"name":"fetch","cmdline":"true","daemon":false,"ephemeral":false,"max_failures":1,"min_duration":5,"final":false}],` +
	`"constraints":[{"order":["fetch","serve"]}],"resources":{"cpu":0.5,"disk":131328,"ram":65664%s}}}`

// asGorealis stores a job of two instances as gorealis does: by an update, whose owner is a struct without a user, or
// else by CreateJob.
func (r scene) asGorealis(task *AuroraTask, data string, byUpdate bool) {
	r.Helper()
	config, err := task.submission()
	r.OK(err)
	if task.thermos != nil {
		config.ExecutorConfig.Data = data
	}
	k, err := kiruna.NewClient(kiruna.WithURL(r.Server.URL), kiruna.WithHTTPClient(r.Server.Client()))
	r.OK(err)
	defer k.Close()
	if byUpdate {
		config.Owner = &aurora.Identity{User: rpc.Absent}
		settings := &aurora.JobUpdateSettings{UpdateGroupSize: 2}
		_, err = k.StartJobUpdate(r.Context(), &aurora.JobUpdateRequest{TaskConfig: config, InstanceCount: 2, Settings: settings}, "")
	} else {
		err = k.CreateJob(r.Context(), &aurora.JobConfiguration{Key: config.Job, Owner: config.Owner, TaskConfig: config, InstanceCount: 2})
	}
	r.OK(err)
	r.wantRunning(0, 1)
}

func TestMovingFromGorealisRestartsNothing(t *testing.T) {
	custom := func(task *AuroraTask) *AuroraTask {
		task.thermos = nil
		return task.ExecutorName("compose")
	}
	kinds := map[string]func(*AuroraTask){
		"thermos":            func(*AuroraTask) {},
		"gpu":                func(t *AuroraTask) { t.GPU(0) },
		"ports":              func(t *AuroraTask) { t.AddNamedPorts("http").AddPorts(2) },
		"labels and uris":    func(t *AuroraTask) { t.AddLabel("team", "").AddURIs(true, false, "http://files/a", "http://files/b") },
		"constraints":        func(t *AuroraTask) { t.AddLimitConstraint("host", 3).AddValueConstraint("rack", true, "y", "x") },
		"tier and partition": func(t *AuroraTask) { t.Tier("preemptible").Priority(2).PartitionPolicy(aurora.PartitionPolicy{}) },
		"mesos image": func(t *AuroraTask) {
			t.Container(NewMesosContainer().DockerImage("till", "1").AddVolume("/a", "/a", aurora.Mode_RO))
		},
		"thermos in docker":     func(t *AuroraTask) { t.Container(NewDockerContainer().Image("till:1").AddParameter("env", "A=1")) },
		"custom executor":       func(t *AuroraTask) { custom(t).ExecutorData(`{"a": 1}`) },
		"executor without data": func(t *AuroraTask) { custom(t) },
		"docker alone": func(t *AuroraTask) {
			t.Container(NewDockerContainer().Image("till:1")).thermos = nil
		},
	}
	for name, kind := range kinds {
		for _, byUpdate := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " by update ", byUpdate), func(t *testing.T) {
				inBubble(t, func(r scene) {
					task := tillJob(0).AuroraTask()
					kind(task)
					r.asGorealis(task, fmt.Sprintf(gorealisData, map[string]string{"gpu": `,"gpu":0`}[name]), byUpdate)
					stored, err := r.c.FetchTaskConfig(aurora.InstanceKey{JobKey: &till})
					r.OK(err)

					for i, update := range []*JobUpdate{JobUpdateFromAuroraTask(task), JobUpdateFromConfig(stored)} {
						count := int32(2 + i)
						r.Fails(errorOf(r.c.CreateService(update.InstanceCount(count).WatchTime(time.Second))), kiruna.ErrNoChange)
						r.start(update.InstanceCount(count + 1))
						time.Sleep(time.Minute)
					}
					r.wantRunning(0, 1, 2, 3)
					wantEqual(r, len(r.Server.Tasks()), 4)
					summary, err := r.Server.Admin().GetConfigSummary(r.Context(), &till)
					r.OK(err)
					wantEqual(r, len(summary.Result_.ConfigSummaryResult_.Summary.Groups), 1)
				}, auroratest.WithExecutors("compose"))
			})
		}
	}
}

func TestAChangeToAJobOfGorealisIsMade(t *testing.T) {
	for name, change := range map[string]func(*JobUpdate){
		"command": func(u *JobUpdate) { u.ThermosExecutor(thermos("./till -v")) },
		"order":   func(u *JobUpdate) { u.task.thermos.ProcessOrder("serve", "fetch") },
		"memory":  func(u *JobUpdate) { u.RAM(65) },
		"owner":   func(u *JobUpdate) { u.TaskConfig().Owner = &aurora.Identity{User: "ada"} },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(r scene) {
				r.asGorealis(tillJob(0).AuroraTask(), fmt.Sprintf(gorealisData, ""), true)
				update := tillUpdate(2, "./till")
				change(update)
				r.start(update)
				time.Sleep(time.Minute)
				tasks := r.Server.Tasks()
				wantEqual(r, len(tasks), 4)
				wantEqual(r, tasks[3].Config.ExecutorConfig.Data, update.TaskConfig().ExecutorConfig.Data)
			})
		})
	}
}

// An earlier release of this package sent back, as "", the user that gorealis had left out.
func TestAnOwnerStoredWithAnEmptyUserRestartsNothing(t *testing.T) {
	inBubble(t, func(r scene) {
		job := tillJob(2)
		job.TaskConfig().Owner = new(aurora.Identity)
		r.launch(job)
		r.start(tillUpdate(3, "./till"))
		r.wantRunning(0, 1, 2)
		wantEqual(r, len(r.Server.Tasks()), 3)
	})
}
