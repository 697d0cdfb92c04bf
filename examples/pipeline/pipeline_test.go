// Package pipeline_test takes the repository in this folder through the steps of docs/pipeline.md.
package pipeline_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

func TestFromFirstApplyToRevert(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPipeline(t)
		till := aurora.JobKey{Role: "shop", Environment: "prod", Name: "till"}

		for _, env := range []string{"staging", "prod"} {
			p.ok(p.apply(env, "1.4", "scheduled deployed deployed"))
		}
		p.wantTills("1.4 1.4 1.4")

		// No change.
		p.srv.ResetCalls()
		p.ok(p.apply("prod", "1.4", "unchanged unchanged unchanged"))
		if n := p.srv.Count("startJobUpdate", "scheduleCronJob"); n > 0 || p.plan("prod", "1.4").Pending() {
			t.Fatalf("changes are pending, or there were %d writes", n)
		}

		// Drift: someone kills an instance by hand.
		_, err := p.client.KillInstances(t.Context(), till, 2)
		p.ok(err)
		if !p.plan("prod", "1.4").Pending() || p.plan("staging", "1.4").Pending() {
			t.Fatal("the drift is not in prod alone")
		}
		p.ok(p.apply("prod", "1.4", "unchanged deployed unchanged"))
		p.wantTills("1.4 1.4 1.4")

		// 1.5 outlasts the scheduler's watch, but not the bake.
		if err := p.apply("prod", "1.5", "unchanged failed unchanged"); !errors.As(err, new(*canary.Failure)) {
			t.Fatalf("got %v", err)
		}
		p.wantTills("1.4 1.4 1.4")
		for _, task := range p.srv.Tasks() {
			if versionOf(task) == "1.5" && task.Instance > 0 {
				t.Fatalf("1.5 reached instance %d", task.Instance)
			}
		}

		// 1.6 passes, and is taken back the next day.
		p.ok(p.apply("prod", "1.6", "unchanged deployed unchanged"))
		p.wantTills("1.6 1.6 1.6")
		revert, err := history.FindRevert(t.Context(), p.client, till, "")
		p.ok(err)
		_, err = canary.Revert(t.Context(), p.client, revert, canary.Options{})
		p.ok(err)
		p.wantTills("1.4 1.4 1.4")
		if !p.plan("prod", "1.6").Pending() || p.plan("prod", "1.4").Pending() {
			t.Fatal("the cluster does not match the earlier commit alone")
		}
	})
}

type pipeline struct {
	*testing.T
	srv    *auroratest.Server
	client *kiruna.Client
}

func newPipeline(t *testing.T) *pipeline {
	p := &pipeline{T: t}
	p.srv = auroratest.Start(t, auroratest.WithInMemory(), auroratest.WithOutcomes(func(task auroratest.Task) auroratest.Outcome {
		if versionOf(task) == "1.5" {
			return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 30 * time.Second, Message: "out of memory"}
		}
		return auroratest.Outcome{}
	}))
	var err error
	p.client, err = kiruna.NewClient(kiruna.WithURL(p.srv.URL), kiruna.WithHTTPClient(p.srv.Client()))
	p.ok(err)
	t.Cleanup(func() { p.client.Close() })
	return p
}

func (p *pipeline) ok(err error) {
	if p.Helper(); err != nil {
		p.Fatal(err)
	}
}

// plan is: kiruna apply jobs --var-file vars/ENV.yaml --var till_version=VERSION --prune shop/ENV --bake 1m --on-failure rollback
func (p *pipeline) plan(env, version string) *apply.Plan {
	file, err := os.Open("vars/" + env + ".yaml")
	p.ok(err)
	defer file.Close()
	variables, err := jobfile.ReadVariables(file, file.Name())
	p.ok(err)
	variables["till_version"] = version
	jobs, _, err := apply.Load(p.Context(), []string{"jobs"}, apply.LoadOptions{Variables: variables})
	p.ok(err)
	plan, err := apply.NewPlan(p.Context(), jobs, apply.Options{
		Connect: func(string) (*kiruna.Client, error) { return p.client, nil },
		Deploy:  func(apply.Key) canary.Options { return canary.Options{Bake: time.Minute, Rollback: true} },
		Prune:   []apply.Scope{{Role: "shop", Environment: env}},
	})
	p.ok(err)
	return plan
}

// apply checks the outcomes for report, till and search.
func (p *pipeline) apply(env, version, want string) error {
	p.Helper()
	results, err := p.plan(env, version).Run(p.Context())
	var got []string
	for _, result := range results {
		got = append(got, string(result.Outcome))
	}
	if strings.Join(got, " ") != want {
		p.Fatalf("got %v and %v, want %s", got, err, want)
	}
	return err
}

func (p *pipeline) wantTills(want string) {
	p.Helper()
	var got []string
	for _, task := range p.srv.Tasks() {
		if task.Job.Environment == "prod" && task.Job.Name == "till" && task.Status == aurora.ScheduleStatus_RUNNING {
			got = append(got, versionOf(task))
		}
	}
	if strings.Join(got, " ") != want {
		p.Fatalf("prod runs %v, want %s", got, want)
	}
}

func versionOf(task auroratest.Task) string {
	_, rest, _ := strings.Cut(task.Config.ExecutorConfig.Data, "./till-")
	version, _, _ := strings.Cut(rest, " ")
	return version
}
