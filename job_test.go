package kiruna_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func smallestJob() kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", CPU: 0.5, RAM: 64, Disk: 128,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till"}},
	}
}

func manyProcessJob() kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 30, MaxTaskFailures: -1,
		CPU: 1.25, RAM: 4096, Disk: 8192, GPU: 1, IPAddr: 1, Ports: []string{"debug", "admin"},
		Production: true, Priority: 5,
		Constraints: []kiruna.Constraint{
			{Name: "rack", Values: []string{"r2", "r1"}, Negated: true}, {Name: "rack", Values: []string{"r3"}},
			{Name: "rack", Limit: 9}, {Name: "host", Limit: 1},
		},
		SLA:       &kiruna.SLAPolicy{Percentage: new(90.0), Duration: 30 * time.Minute},
		Partition: &kiruna.PartitionPolicy{Reschedule: true, Delay: time.Minute},
		Processes: []kiruna.Process{
			{Name: "unpack", Command: "tar xf till.tar && echo \"<é😀>\" \\\n\t\b\f\x1b\x7f\u2028", MaxFailures: new(0)},
			{Name: "migrate", Command: "./migrate {{role}} {{environment}} {{mesos.instance}}", MinDuration: new(time.Duration(0))},
			{
				Name: "serve", Command: "./till {{thermos.ports[http]}} {{thermos.ports[health]}} {{thermos.ports[legacy]}}",
				Daemon: true, Logs: &kiruna.ProcessLogs{Destination: "both", Rotate: true, MaxBytes: 1000, Backups: new(1)},
			},
			{Name: "ship", Command: "./ship {{mesos.hostname}}", Ephemeral: true, Logs: &kiruna.ProcessLogs{Rotate: true}},
			{Name: "flush", Command: "./flush {{thermos.task_id}}", Final: true, Logs: &kiruna.ProcessLogs{}},
			{Name: "tidy", Command: "rm -r cache", Final: true},
		},
		Order:              [][]string{{"unpack", "migrate", "serve"}, {"unpack", "ship"}, {"flush", "tidy"}},
		MaxFailedProcesses: new(2), MaxConcurrency: 3, FinalizationWait: new(time.Minute),
		HealthCheck: &kiruna.HealthCheck{
			Endpoint: "/ready", ExpectedResponse: new(""), ExpectedStatus: 204, InitialInterval: new(time.Duration(0)),
			Interval: 1140 * time.Millisecond, Timeout: 500 * time.Millisecond, MaxFailures: 2, MinSuccesses: new(3),
		},
		Lifecycle: &kiruna.Lifecycle{
			Port: "admin", GracefulEndpoint: "/drain", GracefulWait: new(20 * time.Second),
			ShutdownEndpoint: "/stop", ShutdownWait: new(time.Duration(0)),
		},
		Announce: &kiruna.Announce{Portmap: map[string]string{"legacy": "8080", "health": "admin", "aurora": "http"}, ZKPath: "/till"},
		Image:    &kiruna.Image{Name: "shop/till", Tag: "1.4"},
		Volumes:  []kiruna.Volume{{HostPath: "/var/x", ContainerPath: "/x"}, {HostPath: "/etc/ssl", ContainerPath: "/ssl", ReadOnly: true}},
		URIs:     []kiruna.FetchURI{{URI: "hdfs:///z", Cache: true, OutputFile: "z"}, {URI: "hdfs:///till.tar", Extract: true}},
		Owner:    new("ada"), Contact: "till@example.com",
		Metadata: []kiruna.KeyValue{{Key: "team", Value: "b"}, {Key: "team", Value: "a"}, {Key: "build", Value: "7"}},
		Links:    map[string]string{"admin": "http://%host%:%port:admin%"}, // one only: Thrift writes a map in any order
		Update:   kiruna.Update{Batches: []int{1, 2}, Metadata: []kiruna.KeyValue{{Key: "ticket", Value: "1"}}},
	}
}

// goldenJobs between them use every field, and every default.
func goldenJobs() map[string]kiruna.Job {
	defaults := smallestJob()
	defaults.Ports = []string{"health"}
	defaults.HealthCheck, defaults.Lifecycle, defaults.Announce = &kiruna.HealthCheck{}, &kiruna.Lifecycle{}, &kiruna.Announce{}
	defaults.Partition = &kiruna.PartitionPolicy{}

	shell := smallestJob()
	shell.HealthCheck = &kiruna.HealthCheck{Command: "./ping {{thermos.ports[rpc]}}"}
	shell.Lifecycle = &kiruna.Lifecycle{Disabled: true}
	shell.Image = &kiruna.Image{Name: "till", AppcID: "sha512-abc"}
	shell.Tier, shell.Instances, shell.SLA = "preferred", 30, &kiruna.SLAPolicy{Count: new(20), Duration: time.Minute}

	docker := smallestJob()
	docker.Processes, docker.Owner = nil, new("")
	docker.Docker = &kiruna.Docker{Image: "till:1", Parameters: []kiruna.KeyValue{{Key: "z", Value: "1"}, {Key: "a", Value: "2"}}}
	docker.Production, docker.SLA = true, &kiruna.SLAPolicy{Coordinator: "http://coordinator.invalid/", StatusKey: "go"}

	custom := smallestJob()
	custom.Processes, custom.Executor = nil, &kiruna.Executor{Name: "compose", Data: "opaque"}

	return map[string]kiruna.Job{
		"smallest": smallestJob(), "many-processes": manyProcessJob(), "defaults": defaults, "shell-check": shell,
		"docker": docker, "custom-executor": custom,
	}
}

func compiledJob(t *testing.T, job kiruna.Job) (*aurora.JobConfiguration, *aurora.JobUpdateRequest) {
	t.Helper()
	config, err := job.Config()
	if err != nil {
		t.Fatal(err)
	}
	request, err := job.UpdateRequest()
	if err != nil {
		t.Fatal(err)
	}
	return config, request
}

func taskBytesOf(t *testing.T, job kiruna.Job) []byte {
	t.Helper()
	config, request := compiledJob(t, job)
	wantSameJobPart(t, request.TaskConfig, config.TaskConfig)
	data, err := thrift.NewTSerializer().Write(t.Context(), config.TaskConfig)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func wantSameJobPart[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// There is no flag to rewrite the golden files. If this test fails, mend the code: other bytes restart every task.
func TestJobGoldenBytes(t *testing.T) {
	golden := func(t *testing.T, name, got string) {
		t.Helper()
		want, err := os.ReadFile(filepath.Join("testdata", "jobs", name))
		if err != nil {
			t.Fatal(err)
		}
		wantSameJobPart(t, got, string(bytes.ReplaceAll(want, []byte("\r\n"), []byte("\n"))))
	}
	for name, job := range goldenJobs() {
		t.Run(name, func(t *testing.T) {
			golden(t, name+".task.hex", hex.Dump(taskBytesOf(t, job)))
			if config, _ := compiledJob(t, job); len(job.Processes) > 0 {
				golden(t, name+".thermos.json", config.TaskConfig.ExecutorConfig.Data+"\n")
			}
		})
	}
}

func TestJobBytesIgnoreSizeUpdateAndSetOrder(t *testing.T) {
	want := taskBytesOf(t, manyProcessJob())
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 100 {
		job := manyProcessJob()
		job.Instances = 10 + random.IntN(4000)
		job.Update = kiruna.Update{Queue: random.IntN(10)}
		job.Constraints[0].Values = doubledAndShuffled(random, job.Constraints[0].Values)
		job.Constraints = doubledAndShuffled(random, job.Constraints)
		job.Ports = doubledAndShuffled(random, job.Ports)
		job.URIs = doubledAndShuffled(random, job.URIs)
		job.Metadata = doubledAndShuffled(random, job.Metadata)
		if !bytes.Equal(taskBytesOf(t, job), want) {
			t.Fatalf("the bytes differ in round %d", round)
		}
	}
}

func doubledAndShuffled[T any](random *rand.Rand, items []T) []T {
	items = slices.Concat(items, items)
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

func TestJobSharesNothingWithWhatItCompilesTo(t *testing.T) {
	for name, job := range goldenJobs() {
		config, request := compiledJob(t, job)
		overwriteEverythingIn(reflect.ValueOf(config))
		overwriteEverythingIn(reflect.ValueOf(request))
		wantSameJobPart(t, job, goldenJobs()[name])
	}
}

func overwriteEverythingIn(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			overwriteEverythingIn(v.Elem())
		}
	case reflect.Struct:
		for _, field := range v.Fields() {
			overwriteEverythingIn(field)
		}
	case reflect.Slice:
		for i := range v.Len() {
			overwriteEverythingIn(v.Index(i))
		}
	case reflect.Map:
		v.Clear()
	default:
		v.SetZero()
	}
}

func TestJobConfig(t *testing.T) {
	job := smallestJob()
	job.Cron, job.CronCollision = "0 4 * * *", aurora.CronCollisionPolicy_CANCEL_NEW
	config, _ := compiledJob(t, job)
	wantSameJobPart(t, config, &aurora.JobConfiguration{
		Key:                 &aurora.JobKey{Role: "shop", Environment: "prod", Name: "till"},
		Owner:               &aurora.Identity{User: "shop"},
		CronSchedule:        new("0 4 * * *"),
		CronCollisionPolicy: aurora.CronCollisionPolicy_CANCEL_NEW,
		InstanceCount:       1,
		TaskConfig:          config.TaskConfig,
	})
	if plain, _ := compiledJob(t, smallestJob()); plain.CronSchedule != nil || plain.TaskConfig.Tier != nil {
		t.Error("an empty schedule or tier is sent, which the scheduler refuses")
	}
}

func TestJobUpdateSettings(t *testing.T) {
	for name, c := range map[string]struct {
		update kiruna.Update
		want   aurora.JobUpdateSettings
	}{
		"zero": {kiruna.Update{}, aurora.JobUpdateSettings{
			UpdateStrategy:  &aurora.JobUpdateStrategy{QueueStrategy: &aurora.QueueJobUpdateStrategy{GroupSize: 1}},
			UpdateGroupSize: 1, MinWaitInInstanceRunningMs: 45000, RollbackOnFailure: true,
		}},
		"queue without safeguards": {kiruna.Update{Queue: 3, NoWatch: true, NoRollback: true}, aurora.JobUpdateSettings{
			UpdateStrategy:  &aurora.JobUpdateStrategy{QueueStrategy: &aurora.QueueJobUpdateStrategy{GroupSize: 3}},
			UpdateGroupSize: 3,
		}},
		"auto-pause alone": {kiruna.Update{AutoPause: true, Watch: time.Nanosecond}, aurora.JobUpdateSettings{
			UpdateStrategy:  &aurora.JobUpdateStrategy{BatchStrategy: &aurora.BatchJobUpdateStrategy{GroupSize: 1, AutopauseAfterBatch: true}},
			UpdateGroupSize: 1, WaitForBatchCompletion: true, MinWaitInInstanceRunningMs: 1, RollbackOnFailure: true,
		}},
		"batch": {kiruna.Update{BatchSize: 4, NoWatch: true}, aurora.JobUpdateSettings{
			UpdateStrategy:  &aurora.JobUpdateStrategy{BatchStrategy: &aurora.BatchJobUpdateStrategy{GroupSize: 4}},
			UpdateGroupSize: 4, WaitForBatchCompletion: true, RollbackOnFailure: true,
		}},
		"everything": {kiruna.Update{
			Batches: []int{2, 4}, AutoPause: true, Watch: time.Second, MaxPerInstanceFailures: 1, MaxFailedInstances: 2,
			Pulse: time.Minute, SLAAware: true, Only: []kiruna.InstanceRange{
				{First: 7, Last: 7}, {First: 0, Last: 4}, {First: 1, Last: 2}, {First: 4, Last: 5}, {First: 7, Last: 7},
			},
		}, aurora.JobUpdateSettings{
			UpdateStrategy: &aurora.JobUpdateStrategy{
				VarBatchStrategy: &aurora.VariableBatchJobUpdateStrategy{GroupSizes: []int32{2, 4}, AutopauseAfterBatch: true},
			},
			UpdateGroupSize: 2, WaitForBatchCompletion: true, MinWaitInInstanceRunningMs: 1000, RollbackOnFailure: true,
			MaxPerInstanceFailures: 1, MaxFailedInstances: 2, BlockIfNoPulsesAfterMs: new(int32(60000)), SlaAware: new(true),
			UpdateOnlyTheseInstances: []*aurora.Range{{First: 0, Last: 5}, {First: 7, Last: 7}},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			job := manyProcessJob()
			job.Update = c.update
			_, request := compiledJob(t, job)
			wantSameJobPart(t, *request.Settings, c.want)
			wantSameJobPart(t, request.InstanceCount, 30)
		})
	}
}

func TestJobUpdateRequestStaysWithinWhatTheSchedulerCanHold(t *testing.T) {
	job := smallestJob()
	job.Update.Batches = []int{1, math.MaxInt32}
	for first, want := range map[int]aurora.Range{1: {First: 1, Last: 131071}, 999999990: {First: 131071, Last: 131071}} {
		job.Update.Only = []kiruna.InstanceRange{{First: first, Last: 999999999}}
		_, request := compiledJob(t, job)
		wantSameJobPart(t, request.Settings.UpdateOnlyTheseInstances, []*aurora.Range{&want})
		sizes := request.Settings.UpdateStrategy.VarBatchStrategy.GroupSizes
		if len(sizes) != 2 || sizes[0] != 1 || sizes[1] < 4000 || sizes[1] == math.MaxInt32 {
			t.Errorf("got batches of %v, want one and then the rest, in a sum that fits 32 bits", sizes)
		}
	}
}

func TestJobPorts(t *testing.T) {
	const command = "run {{thermos.ports[b]}} {{thermos.ports[a]}} {{thermos.ports[b]}}"
	for name, c := range map[string]struct {
		announce *kiruna.Announce
		want     []string
	}{
		"those of the command":   {nil, []string{"a", "b"}},
		"the primary port":       {&kiruna.Announce{}, []string{"a", "b", "http"}},
		"a primary named aurora": {&kiruna.Announce{PrimaryPort: "aurora"}, []string{"a", "aurora", "b"}},
		"a chain of aliases":     {&kiruna.Announce{PrimaryPort: "a", Portmap: map[string]string{"a": "b", "b": "c"}}, []string{"c"}},
		"a fixed number":         {&kiruna.Announce{PrimaryPort: "a", Portmap: map[string]string{"a": "80", "x": "y"}}, []string{"b", "y"}},
	} {
		t.Run(name, func(t *testing.T) {
			job := smallestJob()
			job.Processes[0].Command, job.Announce = command, c.announce
			config, _ := compiledJob(t, job)
			var got []string
			for _, resource := range config.TaskConfig.Resources {
				if resource.NamedPort != nil {
					got = append(got, *resource.NamedPort)
				}
			}
			wantSameJobPart(t, got, c.want)
		})
	}
}

func TestJobGivesThePayloadToANamedExecutor(t *testing.T) {
	job := smallestJob()
	job.Executor = &kiruna.Executor{Name: "thermos-next"}
	config, _ := compiledJob(t, job)
	if executor := config.TaskConfig.ExecutorConfig; executor.Name != "thermos-next" || !json.Valid([]byte(executor.Data)) {
		t.Errorf("got %v", executor)
	}
}
