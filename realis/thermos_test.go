package realis

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestPayloadIsKirunas(t *testing.T) {
	tidy := ThermosProcess{Name: "a-tidy", Cmdline: "rm x", Daemon: true, Ephemeral: true, MaxFailures: 3}
	last := ThermosProcess{Name: "z-last", Cmdline: "echo bye", Final: true, MinDuration: 2}
	executor := thermos("./till > log")
	executor.AddProcess(tidy).AddProcess(last).ProcessOrder("fetch", "serve")
	job := tillJob(1).GPU(1).ExecutorName("overwritten").ThermosExecutor(executor)
	rig.OK(t, job.BuildThermosPayload())

	want, err := kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", CPU: 0.5, RAM: 64, Disk: 128, GPU: 1,
		Order: [][]string{{"fetch", "serve"}},
		Processes: []kiruna.Process{
			{Name: "a-tidy", Command: "rm x", Daemon: true, Ephemeral: true, MaxFailures: new(3), MinDuration: new(time.Duration(0))},
			{Name: "fetch", Command: "true"},
			{Name: "serve", Command: "./till > log"},
			{Name: "z-last", Command: "echo bye", Final: true, MaxFailures: new(0), MinDuration: new(2 * time.Second)},
		},
	}.Config()
	rig.OK(t, err)
	wantEqual(t, job.TaskConfig().ExecutorConfig, want.TaskConfig.ExecutorConfig)
}

func TestPayloadHasSizesInBytes(t *testing.T) {
	task := NewTask().RAM(64).Disk(128).ThermosExecutor(thermos("./till")) // half built, which is no error yet
	rig.OK(t, task.BuildThermosPayload())
	var read ThermosExecutor
	rig.OK(t, json.Unmarshal([]byte(task.TaskConfig().ExecutorConfig.Data), &read))
	wantEqual(t, []int64{*read.Task.Resources.RAM, *read.Task.Resources.Disk}, []int64{64 << 20, 128 << 20})
}

func TestUnchangedJobIsNotRestarted(t *testing.T) {
	inBubble(t, func(r scene) {
		var executor ThermosExecutor
		for _, name := range []string{"e", "d", "c", "b", "a", "f", "g", "h"} {
			executor.AddProcess(NewThermosProcess(name, "true"))
		}
		job := tillJob(2).ThermosExecutor(executor)
		r.launch(job)
		for range 20 {
			r.Fails(errorOf(r.c.CreateService(JobUpdateFromAuroraTask(job.AuroraTask()).InstanceCount(2))), kiruna.ErrNoChange)
		}
	})
}

func TestAddProcessReplacesInPlace(t *testing.T) {
	executor := thermos("old")
	executor.AddProcess(NewThermosProcess("fetch", "new"))
	wantEqual(t, executor.Task.Constraints, []*ThermosConstraint{{Order: []string{"fetch", "serve"}}})
	wantEqual(t, executor.Task.Processes["fetch"], &ThermosProcess{Name: "fetch", Cmdline: "new", MaxFailures: 1, MinDuration: 5})
}

func TestThermosCloneIsCompleteAndApart(t *testing.T) {
	build := func() *ThermosExecutor {
		executor := thermos("./till")
		executor.Task.Constraints = append(executor.Task.Constraints, &ThermosConstraint{Order: []string{"x", "y"}})
		executor.Task.Resources.CPU = new(1.0)
		return &executor
	}
	original := build()
	c := original.Clone()
	wantEqual(t, c, original)
	c.Task.Processes["fetch"].Daemon, c.Task.Constraints[0].Order[0], *c.Task.Resources.CPU = true, "changed", 2
	c.AddProcess(NewThermosProcess("more", "true"))
	wantEqual(t, c.Task.Constraints[0].Order, []string{"changed", "serve", "more"})
	wantEqual(t, original, build())
}

func TestThermosJSON(t *testing.T) {
	var executor ThermosExecutor
	rig.OK(t, json.Unmarshal([]byte(`{"task": {"processes": [{"name": "b", "cmdline": "y", "max_failures": 0}, {"name": "a", "cmdline": "x"}],
		"constraints": [{"order": ["b", "a"]}], "resources": {"cpu": 0.5, "ram": 1}}}`), &executor))
	got, err := json.Marshal(&executor)
	rig.OK(t, err)
	wantEqual(t, string(got), `{"task":{"processes":[`+
		`{"name":"a","cmdline":"x","daemon":false,"ephemeral":false,"max_failures":1,"min_duration":5,"final":false},`+
		`{"name":"b","cmdline":"y","daemon":false,"ephemeral":false,"max_failures":0,"min_duration":5,"final":false}],`+
		`"constraints":[{"order":["b","a"]}],"resources":{"cpu":0.5,"ram":1}}}`)
	byValue, err := json.Marshal(executor)
	rig.OK(t, err)
	wantEqual(t, string(byValue), string(got))

	wantRefusal(t, executor.Task.UnmarshalJSON([]byte(`{"processes": {}}`)), "Thermos task")
	wantRefusal(t, executor.Task.UnmarshalJSON([]byte(`{"processes": [1]}`)), "Thermos process")
	wantEqual(t, len(executor.Task.Processes), 2)
}
