package aurorafile_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/aurorafile"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// The JSON beside a file in testdata/inspected is what "aurora job inspect --write-json" printed for it.

func inspected(t *testing.T, name string, options aurorafile.Options) []kiruna.Job {
	t.Helper()
	jobs, _, err := aurorafile.Load(t.Context(), "testdata/inspected/"+name+".aurora", options)
	if err != nil {
		t.Fatal(err)
	}
	return jobs
}

func dataOf(t *testing.T, job kiruna.Job) string {
	t.Helper()
	config, err := job.Config()
	if err != nil {
		t.Fatal(err)
	}
	return config.TaskConfig.ExecutorConfig.Data
}

// wantSameAsJSON checks that a job is what its official JSON reads as, and means to Thermos what that JSON does.
func wantSameAsJSON(t *testing.T, job kiruna.Job, official string) {
	t.Helper()
	fromJSON, _, err := jobfile.Read(strings.NewReader(official), "f")
	if err != nil {
		t.Fatal(err)
	}
	job.Cluster = "" // the JSON's chooses nothing
	if diff := cmp.Diff(fromJSON[0], job); diff != "" {
		t.Errorf("(-JSON +file)\n%s", diff)
	}
	theirs, known := thermos.Meaning(official)
	ours, _ := thermos.Meaning(dataOf(t, job))
	if diff := cmp.Diff(theirs, ours); !known || diff != "" {
		t.Errorf("would restart the official client's tasks (-official +ours)\n%s", diff)
	}
}

func TestAJobReadsTheSameFromItsFileAndItsJSON(t *testing.T) {
	paths, _ := filepath.Glob("testdata/inspected/*.json")
	if len(paths) == 0 {
		t.Fatal("found no samples")
	}
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".json")
		t.Run(name, func(t *testing.T) {
			official, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			jobs := inspected(t, name, aurorafile.Options{Bindings: map[string]string{"tier": "frontend"}})
			wantSameAsJSON(t, jobs[0], string(official))
		})
	}
}

func TestWhatAJobCannotSayReadsTheSameFromJSON(t *testing.T) {
	official, err := os.ReadFile("testdata/inspected/star-import.json")
	if err != nil {
		t.Fatal(err)
	}
	const base = "task = SimpleTask('run', './till')\nrun = task.processes()[0]\n" +
		"jobs = [Service(cluster='west', role='shop', environment='devel', name='till', task=task)(%s)]"
	// Each case is the fields in the file, and what they replace in the JSON.
	for fields, edit := range map[string][2]string{
		"task=SimpleTask('run', '')":     {`"./till"`, `""`},
		"task=task(user='ann')":          {`"max_concurrency"`, `"user": "ann", "max_concurrency"`},
		"announce=Announcer(portmap={})": {`"tier"`, `"announce": {"primary_port": "http", "portmap": {}}, "tier"`},
		"task=task(processes=[run(logger=Logger(mode='rotate'))])": {
			`"daemon"`, `"logger": {"mode": "rotate", "destination": "file"}, "daemon"`,
		},
		"task=task(processes=[run(cmdline='first'), run])": {`"processes": [`, `"processes": [{"name": "run", "cmdline": "first"}, `},
		"contact='{{mesos.instance}}'":                     {`"tier"`, `"contact": "{{mesos.instance}}", "tier"`},
	} {
		t.Run(fields, func(t *testing.T) {
			wantSameAsJSON(t, mustLoad(t, fmt.Sprintf(base, fields))[0], strings.Replace(string(official), edit[0], edit[1], 1))
		})
	}
}

func TestAnEscapedDockerTemplateReachesDocker(t *testing.T) {
	job := inspected(t, "log-tag", aurorafile.Options{})[0]
	if got := job.Docker.Parameters[0].Value; got != "tag={{.Name}}" {
		t.Errorf("got %q", got)
	}
	for _, value := range []string{"{{&&&role}}", "{{&&&&&&&.Name}}"} {
		source := "jobs = [job(container=Docker(image='i', parameters=[Parameter(name='a', value='" + value + "')]))]"
		_, _, err := load(t, helper+source, aurorafile.Options{})
		wantError(t, err, "container.parameters[0].value: ")
	}
}

func TestZerosAndPortsThatOnlyThePayloadCanHave(t *testing.T) {
	jobs := append(inspected(t, "zero-values", aurorafile.Options{}), inspected(t, "port-per-instance", aurorafile.Options{})...)
	for i, want := range []struct{ data, ports string }{
		{`"log_size":0`, ""},
		{`"endpoint":""`, "health"},
		{`{{thermos.ports[8080]}}`, "8080"},
		{`{{thermos.ports[p{{mesos.instance}}]}}`, "http"},
	} {
		if data := dataOf(t, jobs[i]); !strings.Contains(data, want.data) || strings.Join(jobs[i].Ports, " ") != want.ports {
			t.Errorf("got ports %q and %s; want %+v", jobs[i].Ports, data, want)
		}
	}
}

func TestTheOrderOfProcessesCountsUnderMaxConcurrency(t *testing.T) {
	job := inspected(t, "process-order", aurorafile.Options{})[0]
	for limit, wantSame := range map[int]bool{1: false, 0: true} {
		job.MaxConcurrency = limit
		before, _ := job.Config()
		slices.Reverse(job.Processes)
		after, _ := job.Config()
		if same := taskconfig.Same(before.TaskConfig, after.TaskConfig); same != wantSame {
			t.Errorf("with a limit of %d, got the same: %v", limit, same)
		}
	}
}

func TestMergedProcessesComeInTheOfficialOrder(t *testing.T) {
	for _, s := range readSamples(t, "testdata/helpers.aurora") {
		var official, ours thermos.Job
		jobs, _, err := aurorafile.Load(t.Context(), "testdata/helpers.aurora", aurorafile.Options{Jobs: []string{s.Key}})
		if err != nil {
			t.Fatal(err)
		}
		data := s.JobConfiguration["taskConfig"].(object)["executorConfig"].(object)["data"].(string)
		if json.Unmarshal([]byte(data), &official) != nil || json.Unmarshal([]byte(dataOf(t, jobs[0])), &ours) != nil {
			t.Fatal("cannot read the data of", s.Key)
		}
		if diff := cmp.Diff(official.Task.Processes, ours.Task.Processes); diff != "" {
			t.Errorf("%s (-official +ours)\n%s", s.Key, diff)
		}
	}
}

func TestAPreludeCanDefinePacker(t *testing.T) {
	jobs := inspected(t, "packer", aurorafile.Options{Prelude: "testdata/inspected/packer.inc"})
	wantCommand(t, jobs, nil, "fetch till live")
}

func TestAnImportResetsItsNames(t *testing.T) {
	const rebound = "GB, Service, order, String = 'mine', 'mine', 'mine', 'mine'\n"
	for statement, kept := range map[string]string{
		"from apache.aurora.config.schema.base import *":               "",
		"from apache.aurora.config.schema.base import (GB, String)":    "Service order",
		"from apache.aurora.config.schema.base import KB as GB":        "Service order String",
		"from apache.thermos.config.schema import *":                   "Service",
		"from apache.thermos.config.schema_base import *":              "Service order",
		"from apache.thermos.config.schema_helpers import *":           "GB Service String",
		"from pystachio import *":                                      "GB Service order",
		"from pystachio.basic import String":                           "GB Service order",
		"def f():\n  from apache.thermos.config.schema import GB\nf()": "GB Service order String",
	} {
		const report = "\nnames = zip(['GB', 'Service', 'order', 'String'], [GB, Service, order, String])\n" +
			"jobs = [job(cmd='kept: ' + ' '.join([name for name, v in names if v == 'mine']))]"
		jobs, _, err := load(t, helper+rebound+statement+report, aurorafile.Options{})
		wantCommand(t, jobs, err, "kept: "+kept)
	}
}

func TestAnIncludeFromAboveSaysWhereToRun(t *testing.T) {
	top := t.TempDir()
	write(t, filepath.Join(top, "common.aurora"), helper)
	path := write(t, filepath.Join(top, "till", "f.aurora"), "include('../common.aurora')\njobs = [job()]")
	t.Chdir(filepath.Dir(path))
	_, _, err := aurorafile.Load(t.Context(), "f.aurora", aurorafile.Options{})
	wantError(t, err, "run from a folder above both")
	t.Chdir(top)
	jobs, _, err := aurorafile.Load(t.Context(), "till/f.aurora", aurorafile.Options{})
	wantCommand(t, jobs, err, "true")
}

func TestErrorsDoNotRepeatASecretBinding(t *testing.T) {
	for _, secret := range []string{"hunter2 " + strings.Repeat("x", 300), "a{{hunter2}}b", "hunter2\"é"} {
		for _, fields := range []string{"tier='{{token}}'", "container=Docker(image='i:{{token}}')", "name='{{token}}'"} {
			options := aurorafile.Options{Bindings: map[string]string{"token": secret}}
			_, warnings, err := load(t, helper+"jobs = [job("+fields+")]", options)
			if said := fmt.Sprint(warnings, err); err == nil || strings.Contains(said, "hunter2") {
				t.Errorf("%s: got %s", fields, said)
			}
		}
	}
}
