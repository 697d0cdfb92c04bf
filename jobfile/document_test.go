package jobfile_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

func TestDefaults(t *testing.T) {
	west := kiruna.Job{
		Cluster: "west", Role: "shop", Environment: "prod", Name: "till", Service: true, CPU: 0.5, RAM: 256, Disk: 1024,
		Ports: []string{"admin"}, Metadata: []kiruna.KeyValue{{Key: "team", Value: "shop"}, {Key: "Tier", Value: "front"}},
		SLA: &kiruna.SLAPolicy{Count: new(1), Duration: time.Minute}, Update: kiruna.Update{BatchSize: 2, Watch: 10 * time.Second},
		Processes: []kiruna.Process{{Name: "serve", Command: "./serve"}},
	}
	east := west
	east.Cluster, east.Service, east.Ports, east.SLA = "east", false, []string{"debug"}, nil
	east.Metadata = []kiruna.KeyValue{{Key: "team", Value: "till"}, {Key: "tier", Value: "back"}, {Key: "Tier", Value: "front"}}
	east.Update = kiruna.Update{Batches: []int{1, 3}, Watch: 10 * time.Second}
	east.Processes = []kiruna.Process{{Name: "say", Command: "echo '${var.x}'"}}
	jobs, _ := read(t, samples(t)["testdata/shared.yaml"])
	equal(t, jobs, []kiruna.Job{west, east})
}

const sharedKeys = "role: r, environment: e, cpu: 1, ram: 1, disk: 1, docker: {image: i}"

func TestRefusedDefaultsAndClusters(t *testing.T) {
	file := func(defaults string, jobs ...string) string {
		return "defaults: {" + sharedKeys + defaults + "}\njobs:\n- {" + strings.Join(jobs, "}\n- {") + "}"
	}
	refusals{
		"misspelt, told once": {file(", instanses: 2", "name: a", "name: b"), `f:1: unknown key "instanses"; did you mean`},
		"invalid":             {file(", gpu: -1", "name: a"), "f:1: gpu: must be at least 0"},
		"zero":                {file(", instances: 0", "name: a"), "f:1: instances: must not be zero"},
		"blank over default":  {file(", tier: t", "name: a, tier: "), "f:3: tier: has no value"},
		"another format":      {file("", "name: a, maxFailures: 1"), `f:3: "maxFailures" is a key of an australis job`},
		"a list":              {"defaults: [a]\njobs: [{name: a}]", "f:1: defaults: must be a mapping"},
		"in a job":            {native + "defaults: {cpu: 1}", `f:8: "defaults" belongs beside "jobs"`},
		"empty cluster":       {native + "cluster: ''", "f:8: cluster: must not be zero or empty"},
		"bad cluster":         {native + "cluster: a/b", `f:8: cluster: "a/b" must be`},
		"twice in a cluster":  {file(", name: a", "cluster: c", "cluster: c"), "f:4: job c/r/e/a is already defined on line 3"},
		"any, then one":       {file(", name: a", "", "cluster: c"), "f:4: job c/r/e/a is already defined on line 3"},
		"one, then any":       {file(", name: a", "cluster: c", ""), "f:4: job r/e/a is already defined on line 3"},
	}.run(t)
}

func TestChoosingByCluster(t *testing.T) {
	const text = "defaults: {" + sharedKeys + "}\njobs:\n- {name: a, cluster: west}\n- {name: a, cluster: east, instances: 2}\n- {name: b}"
	for _, c := range []struct{ jobs, cluster, want string }{
		{"", "", "west/a east/a /b"},
		{"", "east", `east/a /b f:3: cluster: is not "east", so the job is skipped (job west/r/e/a)`},
		{"a", "east", "east/a"},
		{"east/r/e/a r/e/b", "", "east/a /b"},
		{"north/r/e/b", "", "north/b"},
		{"a", "", `job "a" could be any of west/r/e/a, east/r/e/a`},
		{"west/r/e/a", "east", `job "west/r/e/a" is not for cluster "east"; the file has west/r/e/a`},
		{"north/r/e/b", "east", `job "north/r/e/b" is not for cluster "east"; the file has north/r/e/b`},
		{"north/r/e/a", "", `the file has no job "north/r/e/a", only west/r/e/a, east/r/e/a, r/e/b`},
	} {
		jobs, warnings, err := readWith(text, jobfile.Options{Jobs: strings.Fields(c.jobs), Cluster: c.cluster})
		var got []string
		for _, job := range jobs {
			got = append(got, job.Cluster+"/"+job.Name)
		}
		for _, warning := range warnings {
			got = append(got, warning.String())
		}
		if err != nil {
			got = append(got, err.Error())
		}
		equal(t, strings.Join(got, " "), c.want)
	}
}

func TestClusterChangesNoCompiledByte(t *testing.T) {
	plain, _ := read(t, native)
	named, _ := read(t, native+"cluster: west")
	want, _ := plain[0].UpdateRequest()
	got, _ := named[0].UpdateRequest()
	equal(t, got, want)
}

func TestClusterInOtherFormatsChoosesNothing(t *testing.T) {
	// Only maxFailures tells that this is australis's.
	jobs, warnings := read(t, common+"instances: 1\nexecutor: {name: x}\nmaxFailures: 2\ncluster: c")
	equal(t, jobs[0].Cluster, "")
	wantProblems(t, warnings, `f:10: unknown key "cluster" is ignored`)

	for cluster, wantWarning := range map[string]bool{"north": false, "south": true} {
		jobs, warnings, err := readWith(samples(t)["../examples/jobs/official.json"], jobfile.Options{Cluster: cluster})
		if err != nil || len(jobs) != 1 || jobs[0].Cluster != "" || strings.Contains(fmt.Sprint(warnings), "cluster") != wantWarning {
			t.Errorf("in %s: got %v, %v, %v", cluster, jobs, warnings, err)
		}
	}
}

func TestErrNoJobs(t *testing.T) {
	for text, want := range map[string]bool{"": true, "# a": true, "jobs: []": true, "jobs: 1": false, common: false} {
		if _, _, err := readWith(text, jobfile.Options{}); errors.Is(err, jobfile.ErrNoJobs) != want {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestAKeyInAnotherCaseStillReplacesItsDefault(t *testing.T) {
	jobs, _ := read(t, "defaults: {"+sharedKeys+"}\njobs: [{name: a, CPU: 2}]")
	equal(t, jobs[0].CPU, 2)
}
