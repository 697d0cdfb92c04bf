package jobfile_test

import (
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// australis is a job of eight lines.
const australis = common + "instances: 2\nthermos: [{name: p, cmd: run}]\n"

// australisUpdate has a job of ten lines, and then settings from line 12.
func australisUpdate(settings string) string {
	return "jobConfig:\n  " + strings.ReplaceAll(australis, "\n", "\n  ") + "service: true\nupdateSettings:\n  " + settings
}

func TestAustralisJob(t *testing.T) {
	jobs, warnings := read(t, common+`instances: 2
gpu: 1
port: 2
maxFailures: 3
tier: revocable
priority: 4
labels: {b: 2, a: 1}
uris: [{uri: u, extract: yes}]
thermos: [{name: z, cmd: first}, {name: a, cmd: second}]
valueConstraints: [{name: rack, values: [r1], negated: true}]
limitConstraints: [{name: host, limit: 1}]
cronSchedule: "*/5 * * * *"
cronCollisionPolicy: CANCEL_NEW
`)
	wantProblems(t, warnings)
	equal(t, jobs, []kiruna.Job{{
		Role: "r", Environment: "prod", Name: "n", CPU: 1, RAM: 64, Disk: 64, Instances: 2, GPU: 1,
		Ports:           []string{"org.apache.aurora.port.0", "org.apache.aurora.port.1"},
		MaxTaskFailures: 3, Tier: "revocable", Priority: 4,
		Metadata:    []kiruna.KeyValue{{Key: "a", Value: "1"}, {Key: "b", Value: "2"}},
		URIs:        []kiruna.FetchURI{{URI: "u", Extract: true}},
		Processes:   []kiruna.Process{{Name: "z", Command: "first"}, {Name: "a", Command: "second"}},
		Order:       [][]string{{"z", "a"}},
		Constraints: []kiruna.Constraint{{Name: "rack", Values: []string{"r1"}, Negated: true}, {Name: "host", Limit: 1}},
		Cron:        "*/5 * * * *", CronCollision: aurora.CronCollisionPolicy_CANCEL_NEW,
	}})
}

func TestAustralisTakesOneProgram(t *testing.T) {
	const executor, container = "executor: {name: e, data: d}\n", "container: {docker: {name: img, tag: 1.10}}\n"
	jobs, warnings := read(t, australis+executor+container)
	wantProblems(t, warnings, "f:9: executor: is ignored", "f:10: container: is ignored")
	if j := jobs[0]; len(j.Processes) != 1 || j.Executor != nil || j.Docker != nil {
		t.Errorf("got %+v, want only processes", j)
	}

	jobs, warnings = read(t, common+"instances: 1\n"+executor+container)
	wantProblems(t, warnings, "f:9: container: is ignored")
	equal(t, jobs[0].Executor, &kiruna.Executor{Name: "e", Data: "d"})
	equal(t, jobs[0].Docker, nil)

	jobs, warnings = read(t, common+"instances: 1\n"+container)
	wantProblems(t, warnings)
	equal(t, jobs[0].Docker, &kiruna.Docker{Image: "img:1.10"})

	jobs, warnings = read(t, common+"instances: 1\ncontainer: {docker: {name: 'reg:5000/img', tag: v2}}")
	wantProblems(t, warnings, "f:8: container.docker.tag: is ignored")
	equal(t, jobs[0].Docker, &kiruna.Docker{Image: "reg:5000/img"})
}

func TestAustralisIgnoredKeys(t *testing.T) {
	jobs, warnings := read(t, australis+"updateSettings: {strategy: {name: Batch}}\ndescription: x\ncluster: c\nmaxfailures: 2")
	wantProblems(t, warnings, "f:9: updateSettings: is ignored", `f:10: unknown key "description" is ignored`,
		`f:11: unknown key "cluster" is ignored`, `f:12: "maxfailures" is read as "maxFailures"`)
	equal(t, jobs[0].Update, kiruna.Update{})
}

func TestAustralisUpdate(t *testing.T) {
	for settings, want := range map[string]kiruna.Update{
		"":                                  {NoWatch: true, NoRollback: true},
		"strategy: {queue: {groupSize: 3}}": {NoWatch: true, NoRollback: true, Queue: 3},
		"strategy: {batch: {groupSize: 3, autoPause: true}}": {NoWatch: true, NoRollback: true, BatchSize: 3, AutoPause: true},
		"strategy: {variableBatch: {groupSizes: [3]}}":       {NoWatch: true, NoRollback: true, Batches: []int{3}},
		"minTimeInRunning: 1m\n  rollbackOnFailure: true\n  pulseTimeout: 2m\n  maxPerInstanceFailures: 1\n" +
			"  maxFailedInstances: 2\n  instanceRanges: [{first: 0, last: 1}]": {
			Watch: time.Minute, Pulse: 2 * time.Minute, MaxPerInstanceFailures: 1, MaxFailedInstances: 2,
			Only: []kiruna.InstanceRange{{First: 0, Last: 1}},
		},
	} {
		jobs, warnings := read(t, australisUpdate("instanceCount: 2\n  "+settings))
		wantProblems(t, warnings)
		equal(t, jobs[0].Update, want)
	}
}

func TestAustralisUpdateOverrides(t *testing.T) {
	jobs, warnings := read(t, australisUpdate("instanceCount: 5\n  strategy: {queue: {groupSize: 1}, batch: {groupSize: 2}}"))
	wantProblems(t, warnings, "f:8: jobConfig.instances: is ignored", "f:13: updateSettings.strategy.queue: is ignored")
	if j := jobs[0]; j.Instances != 5 || j.Update.BatchSize != 2 || j.Update.Queue != 0 {
		t.Errorf("got %+v, want 5 instances in batches of 2", j)
	}
}

func TestAustralisRefusals(t *testing.T) {
	const count = "instanceCount: 2\n  "
	refusals{
		"misspelt":         {australis + "lables: {a: b}", `f:9: unknown key "lables"; did you mean "labels"?`},
		"misspelt thermos": {common + "instances: 1\nthermso: []", `f:8: unknown key "thermso"`},
		"our key":          {australis + "labels: {}\nupdate: {queue: 2}", `f:10: "update" is a key of a Kiruna job`},
		"second document":  {australis + "---\n" + native, "f:1: an australis job must be alone in its file"},
		"no instances":     {strings.Replace(australis, "instances: 2\n", "", 1), "f:1: instances: is required"},
		"nothing to run":   {common + "instances: 1\nlabels: {}", "f:1: the job has nothing to run"},
		"empty container":  {common + "instances: 1\ncontainer: {}", "f:8: container.docker.name: is required"},
		"port number":      {australis + "port: 8080", "f:9: port: is how many ports"},
		"no command":       {common + "instances: 1\nthermos:\n  - name: p", "f:9: thermos[0].cmd: is required"},
		"no limit":         {australis + "limitConstraints:\n  - name: host", "f:10: limitConstraints[0]: needs either"},
		"no count":         {australisUpdate("slaAware: false"), "f:11: updateSettings.instanceCount: is required"},
		"not a service":    {strings.Replace(australisUpdate(count), "true", "false", 1), "f:10: jobConfig.service: must be true"},
		"bad CPU":          {strings.Replace(australisUpdate(count), "cpu: 1", "cpu: 0", 1), "f:5: jobConfig.cpu: must be"},
		"no SLA":           {australisUpdate(count + "slaAware: true"), "f:13: updateSettings.slaAware: needs"},
		"bare duration":    {australisUpdate(count + "minTimeInRunning: 45"), `f:13: updateSettings.minTimeInRunning: "45" must be`},
		"no size":          {australisUpdate(count + "strategy: {batch: {}}"), "f:13: updateSettings.strategy.batch.groupSize: is required"},
	}.run(t)
}
