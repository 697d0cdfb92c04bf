package apply_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// scene is two clusters in simulated time: the rig's, which is west, and east. The default cluster, "", is west under
// another name. The rig's client is someone else's.
type scene struct {
	*rig.Rig
	east *rig.Rig
}

func onRig(t *testing.T, test func(*scene), opts ...auroratest.Option) {
	t.Helper()
	rig.Run(t, func(west *rig.Rig) {
		west.Ctx = west.Within(30 * time.Minute)
		test(&scene{west, rig.New(west.TB, opts...)})
	}, opts...)
}

func (r *scene) connect(cluster string) (*kiruna.Client, error) {
	if cluster == "east" {
		return r.east.NewClient(), nil
	}
	return r.NewClient(), nil
}

func (r *scene) plan(opts apply.Options, jobs ...kiruna.Job) *apply.Plan {
	r.Helper()
	opts.Connect = r.connect
	plan, err := apply.NewPlan(r.Ctx, jobs, opts)
	r.OK(err)
	return plan
}

// given applies jobs to set a scene, and forgets the calls.
func (r *scene) given(jobs ...kiruna.Job) {
	r.Helper()
	_, err := r.plan(apply.Options{}, jobs...).Run(r.Ctx)
	r.OK(err)
	r.Server.ResetCalls()
	r.east.Server.ResetCalls()
}

// run runs a plan, and checks the outcomes, given as "name:outcome name:outcome".
func (r *scene) run(plan *apply.Plan, want string) error {
	r.Helper()
	results, err := plan.Run(r.Ctx)
	if got := describe(results, func(r apply.Result) (apply.Key, apply.Outcome) { return r.Step.Key, r.Outcome }); got != want {
		r.Fatalf("got  %s\nwant %s\nerror: %v", got, want, err)
	}
	return err
}

func (r *scene) wantActions(plan *apply.Plan, want string) {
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

func (r *scene) wantNoWrites() {
	r.Helper()
	for _, call := range slices.Concat(r.Server.Calls(), r.east.Server.Calls()) {
		if !strings.HasPrefix(call.Method, "get") && call.Method != "populateJobConfig" {
			r.Fatalf("%s was called", call.Method)
		}
	}
}

// wantJobs checks the names of a cluster's active and cron jobs.
func (r *scene) wantJobs(cluster *rig.Rig, want string) {
	r.Helper()
	configs, err := cluster.Client.GetJobs(r.Ctx, "")
	r.OK(err)
	var names []string
	for _, config := range configs {
		names = append(names, config.Key.Name)
	}
	if slices.Sort(names); strings.Join(names, " ") != want {
		r.Fatalf("the jobs are %q, want %q", names, want)
	}
}

// hold leaves someone else's update of a job paused.
func (r *scene) hold(name string) {
	job := service(name, "theirs")
	job.Update.AutoPause = true
	_, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{Detach: true})
	r.OK(err)
	time.Sleep(time.Minute)
	r.Server.ResetCalls()
}

func (r *scene) setQuota(cores float64) {
	resources := []*aurora.Resource{{NumCpus: &cores}, {RamMb: new(int64(1 << 20))}, {DiskMb: new(int64(1 << 20))}}
	_, err := r.Server.Admin().SetQuota(r.Ctx, "shop", &aurora.ResourceAggregate{Resources: resources})
	r.OK(err)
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

func after(job kiruna.Job, names ...string) kiruna.Job {
	job.Release.After = names
	return job
}

func services(n int, command string) (jobs []kiruna.Job) {
	for i := range n {
		jobs = append(jobs, service(fmt.Sprint("s", i), command))
	}
	return jobs
}
