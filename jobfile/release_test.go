package jobfile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

const released = "defaults: {" + sharedKeys + `, release: {bake: "${var.bake}", on_failure: rollback}}
jobs:
- name: migrate
- name: till
  cluster: [west, east]
  release:
    keep_count: true
    warm_up: 0s
    checks: ['up{job="{{name}}"}']
    after:
    - migrate
    - shop/prod/stock
`

func TestRelease(t *testing.T) {
	var used, lines []string
	jobs, warnings, err := readWith(released, jobfile.Options{
		Variables:  variables{"bake": "5m", "unused": ""},
		OnVariable: func(name string) { used = append(used, name) },
		OnAfter:    func(job kiruna.Job, at []int) { lines = append(lines, fmt.Sprint(job.Cluster, at)) },
	})
	if err != nil || len(warnings) > 0 {
		t.Fatal(warnings, err)
	}
	equal(t, jobs[0].Release, kiruna.Release{Bake: 5 * time.Minute, OnFailure: "rollback"})
	equal(t, jobs[1].Release, kiruna.Release{
		KeepCount: true, After: []string{"migrate", "shop/prod/stock"},
		Bake: 5 * time.Minute, WarmUp: 1, Checks: []string{`up{job="{{name}}"}`}, OnFailure: "rollback",
	})
	equal(t, jobs[1].After(), []aurora.JobKey{
		{Role: "r", Environment: "e", Name: "migrate"}, {Role: "shop", Environment: "prod", Name: "stock"},
	})
	equal(t, used, []string{"bake", "bake"})
	equal(t, lines, []string{"west[11 12]", "east[11 12]"})
	wantRoundTrip(t, jobs...)
}

func TestAListOfClustersGivesAJobForEach(t *testing.T) {
	for _, c := range []struct{ jobs, cluster, want string }{
		{"", "", "/migrate west/till east/till"},
		{"", "east", "/migrate east/till"},
		{"", "north", `/migrate f:5: cluster: is not "north", so the job is skipped (job west/r/e/till)`},
		{"till", "", "west/till east/till"},
		{"till migrate", "west", "/migrate west/till"},
		{"east/r/e/till", "", "east/till"},
	} {
		options := jobfile.Options{Variables: variables{"bake": "1m"}, Jobs: strings.Fields(c.jobs), Cluster: c.cluster}
		jobs, warnings, err := readWith(released, options)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, job := range jobs {
			got = append(got, job.Cluster+"/"+job.Name)
		}
		for _, warning := range warnings {
			got = append(got, warning.String())
		}
		equal(t, strings.Join(got, " "), c.want)
	}
	jobs, _ := read(t, native+"cluster: [a, b]")
	jobs[0].Processes[0].Command = "changed"
	equal(t, jobs[1].Processes[0].Command, "run")
}

func TestRefusedReleases(t *testing.T) {
	large := common + "executor: {name: x, data: " + strings.Repeat("x", 1<<20) + "}\n"
	refusals{
		"no cluster":      {native + "cluster: []", "f:8: cluster: must not be zero or empty"},
		"an empty one":    {native + "cluster: [a, '']", "f:8: cluster[1]: must not be zero or empty"},
		"a bad one":       {native + "cluster: [a, b/c]", `f:8: cluster: "b/c" must be`},
		"one twice":       {native + "cluster: [a, a]", "f:1: job a/r/prod/n is already defined"},
		"too many copies": {large + "cluster: [" + strings.Repeat("a, ", 1000) + "]", "f: the file holds too much"},
		"half a key":      {native + "release: {after: [prod/a]}", `f:8: release.after[0]: "prod/a" must be a job's name`},
		"itself":          {native + "release: {after: [r/prod/n]}", `f:8: release.after[0]: job "r/prod/n" cannot come`},
		"action":          {native + "release: {on_failure: undo}", "f:8: release.on_failure: must be hold or rollback"},
		"negative":        {native + "release: {bake: -1s}", "f:8: release.bake: must not be negative"},
		"empty check":     {native + "release: {checks: ['']}", "f:8: release.checks[0]: is required"},
		"secrets":         {native + "'-': [a]", `f:8: unknown key "-"`},
	}.run(t)
}

func TestReleaseAndSecretsChangeNoCompiledByte(t *testing.T) {
	plain, _ := read(t, native)
	jobs, _, err := readWith(native+"release: {keep_count: true, after: [a], bake: 1m, checks: [up]}",
		jobfile.Options{Variables: variables{"db_password": "hunter2", "version": "1.4"}})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, jobs[0].Secrets, []string{"hunter2"})
	want, _ := plain[0].UpdateRequest()
	got, _ := jobs[0].UpdateRequest()
	equal(t, got, want)
}
