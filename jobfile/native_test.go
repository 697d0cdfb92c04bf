package jobfile_test

import (
	"encoding/json"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

func everyField() []kiruna.Job {
	return []kiruna.Job{{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 40, MaxTaskFailures: 3,
		CPU: 1.5, RAM: 1536, Disk: 2048, GPU: 1, IPAddr: 1, Ports: []string{"debug"},
		Tier: "preferred", Production: true, Priority: 10,
		Constraints: []kiruna.Constraint{{Name: "host", Limit: 1}, {Name: "rack", Values: []string{"r1", "r2"}, Negated: true}},
		SLA:         &kiruna.SLAPolicy{Percentage: new(95.0), Duration: 30 * time.Minute},
		Partition:   &kiruna.PartitionPolicy{Reschedule: true, Delay: time.Minute},
		Processes: []kiruna.Process{
			{Name: "unpack", Command: "tar xf till.tar", MaxFailures: new(0), MinDuration: new(time.Duration(0))},
			{
				Name: "serve", Command: "./till -p {{thermos.ports[http]}}", Daemon: true,
				Logs: &kiruna.ProcessLogs{Destination: "both", Rotate: true, MaxBytes: 10 << 20, Backups: new(1)},
			},
			{Name: "ship", Command: "./ship-logs", Ephemeral: true},
			{Name: "tidy", Command: "rm -r cache", Final: true},
		},
		Order: [][]string{{"unpack", "serve"}}, MaxFailedProcesses: new(0), MaxConcurrency: 3, FinalizationWait: new(time.Minute),
		HealthCheck: &kiruna.HealthCheck{
			Endpoint: "/ready", ExpectedResponse: new(""), ExpectedStatus: 204, InitialInterval: new(time.Duration(0)),
			Interval: 2500 * time.Millisecond, Timeout: 500 * time.Millisecond, MaxFailures: 2, MinSuccesses: new(3),
		},
		Lifecycle: &kiruna.Lifecycle{
			Port: "http", GracefulEndpoint: "/drain", GracefulWait: new(20 * time.Second),
			ShutdownEndpoint: "/stop", ShutdownWait: new(time.Duration(0)),
		},
		Announce: &kiruna.Announce{
			PrimaryPort: "http", Portmap: map[string]string{"health": "http", "legacy": "8080"}, ZKPath: "/services/till",
		},
		Image:   &kiruna.Image{Name: "shop/till", Tag: "1.10"},
		Volumes: []kiruna.Volume{{HostPath: "/etc/ssl", ContainerPath: "/ssl", ReadOnly: true}},
		URIs:    []kiruna.FetchURI{{URI: "https://example.com/till.tar", Extract: true, Cache: true, OutputFile: "till.tar"}},
		Owner:   new(""), Contact: "till@example.com",
		Metadata: []kiruna.KeyValue{{Key: "team", Value: "stores"}, {Key: "build", Value: "007"}},
		Links:    map[string]string{"admin": "http://%host%:%port:http%/admin"},
		Update: kiruna.Update{
			Batches: []int{1, 2, 4}, AutoPause: true, Watch: 30 * time.Second, MaxPerInstanceFailures: 1, MaxFailedInstances: 2,
			NoRollback: true, Pulse: 2 * time.Minute, SLAAware: true, Only: []kiruna.InstanceRange{{First: 0, Last: 9}},
			Metadata: []kiruna.KeyValue{{Key: "ticket", Value: "a"}, {Key: "ticket", Value: "b"}},
		},
	}, {
		Role: "shop", Environment: "prod", Name: "report", CPU: 1, RAM: 64, Disk: 64,
		Cron: "30 2 * * MON-FRI", CronCollision: aurora.CronCollisionPolicy_CANCEL_NEW,
		Executor: &kiruna.Executor{Name: "compose", Data: "{}"},
		Docker:   &kiruna.Docker{Image: "shop/report:2", Parameters: []kiruna.KeyValue{{Key: "env", Value: "A=1"}}},
		SLA:      &kiruna.SLAPolicy{Coordinator: "https://example.com/may-i", StatusKey: "go"},
		Update:   kiruna.Update{Queue: 2, NoWatch: true},
	}, {
		Role: "shop", Environment: "prod", Name: "cache", Instances: 3, CPU: 1, RAM: 64, Disk: 64,
		Processes:   []kiruna.Process{{Name: "serve", Command: "./cache"}},
		HealthCheck: &kiruna.HealthCheck{Command: "./ping"},
		Lifecycle:   &kiruna.Lifecycle{Disabled: true},
		Image:       &kiruna.Image{Name: "cache", AppcID: "sha512-abc"},
		SLA:         &kiruna.SLAPolicy{Count: new(2)},
		Update:      kiruna.Update{BatchSize: 2},
	}}
}

func TestFrozenFile(t *testing.T) {
	jobs, err := jobfile.Load("testdata/every-field.yaml")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, jobs, everyField())
}

// A new field of Job needs matching tags, a line in the frozen file and a row in the manual.
func TestEveryKeyIsFrozenAndDocumented(t *testing.T) {
	frozen := samples(t)["testdata/every-field.yaml"] + samples(t)["testdata/shared.yaml"] + released
	manual, err := os.ReadFile("../docs/reference/job-files.md")
	if err != nil {
		t.Fatal(err)
	}
	var check func(reflect.Type)
	check = func(typ reflect.Type) {
		for typ.Kind() == reflect.Pointer || typ.Kind() == reflect.Slice {
			typ = typ.Elem()
		}
		if typ.Kind() != reflect.Struct {
			return
		}
		for field := range typ.Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
			jsonKey, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if key == "-" && jsonKey == "-" {
				continue
			}
			if key == "" || key != jsonKey {
				t.Errorf("%v.%s has the keys %q and %q", typ, field.Name, key, jsonKey)
			}
			if !regexp.MustCompile(`\b` + key + `:`).MatchString(frozen) {
				t.Errorf("the frozen file lacks %s", key)
			}
			if !strings.Contains(string(manual), "`"+key+"`") {
				t.Errorf("the manual lacks %s", key)
			}
			check(field.Type)
		}
	}
	check(reflect.TypeFor[kiruna.Job]())
}

func TestTheManualsExamplesAreValid(t *testing.T) {
	manual, err := os.ReadFile("../docs/reference/job-files.md")
	if err != nil {
		t.Fatal(err)
	}
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(manual, -1)
	if len(examples) < 2 {
		t.Fatalf("found %d examples", len(examples))
	}
	for _, example := range examples {
		_, warnings, err := readWith(string(example[1]), jobfile.Options{Variables: variables{"version": "1.4"}})
		if err != nil || len(warnings) > 0 {
			t.Errorf("%v %v\n%s", err, warnings, example[1])
		}
	}
}

func TestMarshalledJobsReadBack(t *testing.T) {
	for name, marshal := range map[string]func(any) ([]byte, error){"JSON": json.Marshal, "YAML": yaml.Marshal} {
		t.Run(name, func(t *testing.T) {
			data, err := marshal(everyField())
			if err != nil {
				t.Fatal(err)
			}
			jobs, _ := read(t, string(data))
			equal(t, jobs, everyField())
		})
	}
}

func TestAWatchOfZeroIsNoWatch(t *testing.T) {
	jobs, _ := read(t, native+"update: {watch: 0s}")
	equal(t, jobs[0].Update, kiruna.Update{NoWatch: true})
}

func TestNativeRefusals(t *testing.T) {
	refusals{
		"misspelt":            {native + "instnaces: 2", `f:8: unknown key "instnaces"; did you mean "instances"?`},
		"misspelt within":     {native + "update:\n  autoPause: true", `f:9: update: unknown key "autoPause"; did you mean "auto_pause"?`},
		"misspelt program":    {common + "proceses: []", `f:7: unknown key "proceses"; did you mean "processes"?`},
		"unknown":             {native + "replicas: 2", `f:8: unknown key "replicas"; the nearest is`},
		"australis's key":     {native + "labels: {a: b}", `f:8: "labels" is a key of an australis job`},
		"fraction":            {native + "instances: 2.5", `f:8: instances: "2.5" must be a whole number`},
		"thousands":           {native + "instances: 1.000", `f:8: instances: "1.000" must be a whole number`},
		"octal":               {native + "instances: 010", `f:8: instances: "010" could be octal`},
		"hexadecimal":         {native + "instances: 0x10", `f:8: instances: "0x10" must be`},
		"huge":                {native + "instances: 99999999999999999999", `f:8: instances: "99999999999999999999" is out of range`},
		"zero instances":      {native + "instances: 0", "f:8: instances: must not be zero"},
		"blank instances":     {native + "instances:", "f:8: instances: has no value"},
		"null instances":      {native + "instances: null", "f:8: instances: has no value"},
		"blank section":       {native + "announce:", "f:8: announce: has no value"},
		"no instance in only": {native + "update: {only: []}", "f:8: update.only: must not be zero or empty"},
		"bare duration":       {native + "update: {watch: 30}", `f:8: update.watch: "30" must be a duration with its unit`},
		"bare in JSON":        {`{"update": {"watch": 30000}}`, `f:1: update.watch: "30000" must be a duration with its unit`},
		"not a switch":        {native + "service: maybe", `f:8: service: "maybe" must be true or false`},
		"NaN":                 {strings.Replace(native, "cpu: 1", "cpu: .nan", 1), `f:4: cpu: ".nan" must be a number`},
		"part of a MB":        {strings.Replace(native, "64", "100KB", 1), `f:5: ram: "100KB" is not a whole number of MB`},
		"not a list":          {native + "ports: http", "f:8: ports: must be a list"},
		"not a mapping":       {native + "docker: alpine", `f:8: docker: must be a mapping, with keys such as "image"`},
		"not a text":          {native + "contact: {a: b}", "f:8: contact: must be a single value"},
		"policy":              {native + "cron_collision: never", `f:8: cron_collision: "never" must be KILL_EXISTING or CANCEL_NEW`},
	}.run(t)
}

func TestValidationErrorsHaveLines(t *testing.T) {
	wantErrors(t, common+`processes:
  - name: a
    command: run
  - name: b
    command: run {{oops}}
  - name: c
cron: soon
`, `f:11: processes[1].command: Thermos cannot fill in "{{oops}}"`, "f:12: processes[2].command: is required", "f:13: cron: ")
}
