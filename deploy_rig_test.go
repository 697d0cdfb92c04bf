package kiruna_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// cluster is a rig with the helpers of this package's tests.
type cluster struct{ *rig.Rig }

func newRig(tb testing.TB, opts ...auroratest.Option) *cluster { return &cluster{rig.New(tb, opts...)} }

// onRig runs a test in simulated time.
func onRig(t *testing.T, test func(*cluster), opts ...auroratest.Option) {
	t.Helper()
	rig.Run(t, func(r *rig.Rig) { test(&cluster{r}) }, opts...)
}

// onVersions runs a test on the latest scheduler, and on each of the older ones.
func onVersions(t *testing.T, older []string, test func(*cluster), opts ...auroratest.Option) {
	t.Helper()
	t.Run("latest", func(t *testing.T) { onRig(t, test, opts...) })
	for _, version := range older {
		t.Run(version, func(t *testing.T) { onRig(t, test, append(slices.Clip(opts), auroratest.WithVersion(version))...) })
	}
}

// onEachVersion is for a test that needs no pauses.
func onEachVersion(t *testing.T, test func(*cluster), opts ...auroratest.Option) {
	t.Helper()
	onVersions(t, []string{"0.21", "0.22"}, test, opts...)
}

func till(instances int, version string) kiruna.Job { return rig.Till(instances, version) }

// gatedTill is a till that pauses between batches.
func gatedTill(instances int, version string, batches ...int) kiruna.Job {
	job := till(instances, version)
	job.Update.Batches, job.Update.AutoPause = batches, true
	return job
}

var tillKey = till(1, "").Key()

func (r *cluster) kill(ids ...int32) {
	r.Helper()
	_, err := r.Client.KillInstances(r.Ctx, tillKey, ids...)
	r.OK(err)
}

func (r *cluster) progress(key kiruna.UpdateKey) kiruna.Progress {
	r.Helper()
	details, err := r.Client.GetJobUpdate(r.Ctx, key)
	r.OK(err)
	return kiruna.UpdateProgress(details)
}

// task returns the newest task of an instance.
func (r *cluster) task(instance int32) (newest auroratest.Task) {
	for _, task := range r.Server.Tasks() {
		if task.Instance == instance {
			newest = task
		}
	}
	return newest
}

// wantRunning checks the RUNNING tasks, given as "0:v1 1:v2".
func (r *cluster) wantRunning(want string) {
	r.Helper()
	var got []string
	for _, task := range r.Server.Tasks() {
		if task.Status == aurora.ScheduleStatus_RUNNING {
			got = append(got, fmt.Sprintf("%d:%s", task.Instance, rig.Version(task.Config)))
		}
	}
	r.Equal("running", strings.Join(got, " "), want)
}

func (r *cluster) endedAs(err error, want aurora.JobUpdateStatus) {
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
