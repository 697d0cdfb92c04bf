package apply_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// rig is two clusters in simulated time. The default cluster, "", is west under another name.
type rig struct {
	*testing.T
	ctx        context.Context
	west, east *auroratest.Server
	other      *kiruna.Client // someone else's, on west
}

func onRig(t *testing.T, test func(*rig), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
		defer cancel()
		opts := append(slices.Clip(opts), auroratest.WithInMemory())
		r := &rig{T: t, ctx: ctx, west: auroratest.Start(t, opts...), east: auroratest.Start(t, opts...)}
		r.other = connect(t, r.west)
		test(r)
	})
}

func connect(t testing.TB, srv *auroratest.Server, opts ...kiruna.Option) *kiruna.Client {
	c, err := kiruna.NewClient(append(opts, kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(srv.Client()))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func (r *rig) ok(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) connect(cluster string) (*kiruna.Client, error) {
	if cluster == "east" {
		return connect(r, r.east), nil
	}
	return connect(r, r.west), nil
}

func (r *rig) plan(opts apply.Options, jobs ...kiruna.Job) *apply.Plan {
	r.Helper()
	opts.Connect = r.connect
	plan, err := apply.NewPlan(r.ctx, jobs, opts)
	r.ok(err)
	return plan
}

// given applies jobs to set a scene, and forgets the calls.
func (r *rig) given(jobs ...kiruna.Job) {
	r.Helper()
	_, err := r.plan(apply.Options{}, jobs...).Run(r.ctx)
	r.ok(err)
	r.west.ResetCalls()
	r.east.ResetCalls()
}

// run runs a plan, and checks the outcomes, given as "name:outcome name:outcome".
func (r *rig) run(plan *apply.Plan, want string) error {
	r.Helper()
	results, err := plan.Run(r.ctx)
	if got := describe(results, func(r apply.Result) (apply.Key, apply.Outcome) { return r.Step.Key, r.Outcome }); got != want {
		r.Fatalf("got  %s\nwant %s\nerror: %v", got, want, err)
	}
	return err
}

func (r *rig) wantActions(plan *apply.Plan, want string) {
	r.Helper()
	if got := describe(plan.Steps, func(s apply.Step) (apply.Key, apply.Action) { return s.Key, s.Action }); got != want {
		r.Fatalf("got  %s\nwant %s\nerror: %v", got, want, plan.Err())
	}
}

func describe[T any, S ~string](items []T, parts func(T) (apply.Key, S)) string {
	var words []string
	for _, item := range items {
		key, word := parts(item)
		words = append(words, fmt.Sprintf("%s:%s", strings.Replace(key.String(), "shop/prod/", "", 1), word))
	}
	return strings.Join(words, " ")
}

func (r *rig) wantNoWrites() {
	r.Helper()
	for _, call := range slices.Concat(r.west.Calls(), r.east.Calls()) {
		if !strings.HasPrefix(call.Method, "get") && call.Method != "populateJobConfig" {
			r.Fatalf("%s was called", call.Method)
		}
	}
}

// wantJobs checks the names of a cluster's active and cron jobs.
func (r *rig) wantJobs(srv *auroratest.Server, want string) {
	r.Helper()
	configs, err := connect(r, srv).GetJobs(r.ctx, "")
	r.ok(err)
	var names []string
	for _, config := range configs {
		names = append(names, config.Key.Name)
	}
	if slices.Sort(names); strings.Join(names, " ") != want {
		r.Fatalf("the jobs are %q, want %q", names, want)
	}
}

// hold leaves someone else's update of a job paused.
func (r *rig) hold(name string) {
	job := service(name, "theirs")
	job.Update.AutoPause = true
	_, err := r.other.Deploy(r.ctx, job, kiruna.DeployOptions{Detach: true})
	r.ok(err)
	time.Sleep(time.Minute)
	r.west.ResetCalls()
}

func (r *rig) create(job kiruna.Job) {
	config, err := job.Config()
	r.ok(err)
	r.ok(r.other.CreateJob(r.ctx, config))
}

func (r *rig) setQuota(cores float64) {
	resources := []*aurora.Resource{{NumCpus: &cores}, {RamMb: new(int64(1 << 20))}, {DiskMb: new(int64(1 << 20))}}
	_, err := r.west.Admin().SetQuota(r.ctx, "shop", &aurora.ResourceAggregate{Resources: resources})
	r.ok(err)
}

func oneOff(name, command string) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: name, CPU: 0.5, RAM: 64, Disk: 64,
		Processes: []kiruna.Process{{Name: "run", Command: command}},
	}
}

func service(name, command string) kiruna.Job {
	job := oneOff(name, command)
	job.Service, job.Instances, job.Update = true, 3, kiruna.Update{BatchSize: 1, Watch: time.Second}
	return job
}

func cron(name, command string) kiruna.Job {
	job := oneOff(name, command)
	job.Cron = "0 0 1 7 *"
	return job
}

func in(cluster string, job kiruna.Job) kiruna.Job {
	job.Cluster = cluster
	return job
}

func services(n int, command string) (jobs []kiruna.Job) {
	for i := range n {
		jobs = append(jobs, service(fmt.Sprint("s", i), command))
	}
	return jobs
}
