package scale_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/scale"
)

// rig is a fake cluster, a client and a target.
type rig struct {
	testing.TB
	ctx    context.Context
	srv    *auroratest.Server
	c      *kiruna.Client
	target *scale.Target
}

// onRig runs a test on the fake clock.
func onRig(t *testing.T, test func(*rig), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, opts...)) })
}

func newRig(tb testing.TB, opts ...auroratest.Option) *rig {
	r := &rig{TB: tb, srv: auroratest.Start(tb, append(opts, auroratest.WithInMemory())...)}
	r.ctx = r.within(2 * time.Hour)
	r.c = r.newClient()
	r.target = r.newTarget(r.c)
	return r
}

// roomForThree is a cluster that can place three instances of the till.
var roomForThree = auroratest.WithHosts(auroratest.Host{Name: "only", CPU: 4})

func (r *rig) newClient(opts ...kiruna.Option) *kiruna.Client {
	c, err := kiruna.NewClient(append(opts, kiruna.WithURL(r.srv.URL), kiruna.WithHTTPClient(r.srv.Client()))...)
	r.ok(err)
	r.Cleanup(func() { c.Close() })
	return c
}

func (r *rig) newTarget(c *kiruna.Client) *scale.Target {
	target := scale.NewTarget(c)
	r.Cleanup(func() { target.Close() })
	return target
}

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), d)
	r.Cleanup(cancel)
	return ctx
}

// till returns a service whose executor data is its version.
func till(instances int, version string) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: instances, CPU: 1, RAM: 64, Disk: 64,
		Executor: &kiruna.Executor{Name: aurora.AURORA_EXECUTOR_NAME, Data: version},
		Update:   kiruna.Update{Watch: 5 * time.Second},
	}
}

var tillKey = till(1, "").Key()

// create creates a job, and gives its tasks time to start.
func (r *rig) create(job kiruna.Job) {
	r.Helper()
	config, err := job.Config()
	r.ok(err)
	r.ok(r.c.CreateJob(r.ctx, config))
	time.Sleep(time.Second)
}

func (r *rig) deploy(job kiruna.Job, opts kiruna.DeployOptions) kiruna.UpdateKey {
	r.Helper()
	p, err := r.c.Deploy(r.ctx, job, opts)
	r.ok(err)
	return p.Key
}

func (r *rig) scale(count int) error {
	return r.target.Scale(r.ctx, tillKey, scale.Action{Count: count})
}

func (r *rig) status() scale.Status {
	r.Helper()
	status, err := r.target.Status(r.ctx, tillKey)
	r.ok(err)
	return status
}

func (r *rig) writes() int { return r.srv.Count("startJobUpdate", "killTasks", "abortJobUpdate") }

// wantActive lets things settle and checks the active tasks, given as "0:v1 1:v2".
func (r *rig) wantActive(want string) {
	r.Helper()
	time.Sleep(10 * time.Second)
	var got []string
	for _, task := range r.srv.Tasks() {
		if slices.Contains(aurora.ACTIVE_STATES, task.Status) {
			got = append(got, fmt.Sprintf("%d:%s", task.Instance, task.Config.ExecutorConfig.Data))
		}
	}
	r.equal("active", strings.Join(got, " "), want)
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (r *rig) fails(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got error %v, want %v", err, want)
	}
}

func (r *rig) says(err error, phrase string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		r.Fatalf("got error %v, want one that says %q", err, phrase)
	}
}
