package kiruna_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	testrig "github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// rig is a fake cluster and a client.
type rig struct {
	testing.TB
	ctx context.Context
	srv *auroratest.Server
	c   *kiruna.Client
}

func newRig(tb testing.TB, opts ...auroratest.Option) *rig {
	r := &rig{TB: tb, ctx: tb.Context(), srv: auroratest.Start(tb, append(opts, auroratest.WithInMemory())...)}
	r.c = r.newClient()
	return r
}

// onRig runs a test on the fake clock.
func onRig(t *testing.T, test func(*rig), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, opts...)
		r.ctx = r.within(3 * time.Hour)
		test(r)
	})
}

// onVersions runs a test on the latest scheduler, and on each of the older ones.
func onVersions(t *testing.T, older []string, test func(*rig), opts ...auroratest.Option) {
	t.Helper()
	t.Run("latest", func(t *testing.T) { onRig(t, test, opts...) })
	for _, version := range older {
		t.Run(version, func(t *testing.T) { onRig(t, test, append(slices.Clip(opts), auroratest.WithVersion(version))...) })
	}
}

// onEachVersion is for a test that needs no pauses.
func onEachVersion(t *testing.T, test func(*rig), opts ...auroratest.Option) {
	t.Helper()
	onVersions(t, []string{"0.21", "0.22"}, test, opts...)
}

func (r *rig) newClient(opts ...kiruna.Option) *kiruna.Client {
	c, err := kiruna.NewClient(append([]kiruna.Option{kiruna.WithURL(r.srv.URLs...), kiruna.WithHTTPClient(r.srv.Client())}, opts...)...)
	r.ok(err)
	r.Cleanup(func() { c.Close() })
	return c
}

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), d)
	r.Cleanup(cancel)
	return ctx
}

func till(instances int, version string) kiruna.Job { return testrig.Till(instances, version) }

// gatedTill is a till that pauses between batches.
func gatedTill(instances int, version string, batches ...int) kiruna.Job {
	job := till(instances, version)
	job.Update.Batches, job.Update.AutoPause = batches, true
	return job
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

// start starts an update as another tool would.
func (r *rig) start(job kiruna.Job) kiruna.UpdateKey {
	r.Helper()
	request, err := job.UpdateRequest()
	r.ok(err)
	key, err := r.c.StartJobUpdate(r.ctx, request, "")
	r.ok(err)
	return key
}

func (r *rig) kill(ids ...int32) {
	r.Helper()
	_, err := r.c.KillInstances(r.ctx, tillKey, ids...)
	r.ok(err)
}

func (r *rig) progress(key kiruna.UpdateKey) kiruna.Progress {
	r.Helper()
	details, err := r.c.GetJobUpdate(r.ctx, key)
	r.ok(err)
	return kiruna.UpdateProgress(details)
}

// task returns the newest task of an instance.
func (r *rig) task(instance int32) (newest auroratest.Task) {
	for _, task := range r.srv.Tasks() {
		if task.Instance == instance {
			newest = task
		}
	}
	return newest
}

// wantRunning checks the RUNNING tasks, given as "0:v1 1:v2".
func (r *rig) wantRunning(want string) {
	r.Helper()
	var got []string
	for _, task := range r.srv.Tasks() {
		if task.Status == aurora.ScheduleStatus_RUNNING {
			_, rest, _ := strings.Cut(task.Config.ExecutorConfig.Data, "./till ")
			version, _, _ := strings.Cut(rest, `"`)
			got = append(got, fmt.Sprintf("%d:%s", task.Instance, version))
		}
	}
	r.equal("running", strings.Join(got, " "), want)
}

func (r *rig) ok(err error) {
	r.Helper()
	testrig.T{TB: r.TB}.OK(err)
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	testrig.T{TB: r.TB}.Equal(what, got, want)
}

func (r *rig) fails(err, want error, phrases ...string) {
	r.Helper()
	testrig.T{TB: r.TB}.Fails(err, want, phrases...)
}

func (r *rig) endedAs(err error, want aurora.JobUpdateStatus) {
	r.Helper()
	if ending, ok := errors.AsType[*kiruna.UpdateError](err); !ok || ending.Progress.Status != want {
		r.Fatalf("got error %v, want an update that ended as %s", err, want)
	}
}

// scriptedGate gives its answers in turn and then continues, noting the batches that it is asked about.
type scriptedGate struct {
	answers []kiruna.Decision
	asked   []int
}

func (g *scriptedGate) ask(_ context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	if g.asked = append(g.asked, p.Batch); len(g.asked) <= len(g.answers) {
		return g.answers[len(g.asked)-1], nil
	}
	return kiruna.Continue, nil
}
