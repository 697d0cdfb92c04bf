package scale_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/scale"
)

// scene is a rig with a target.
type scene struct {
	*rig.Rig
	target *scale.Target
}

// onScene runs a test in simulated time.
func onScene(t *testing.T, test func(*scene), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newScene(t, opts...)) })
}

func newScene(tb testing.TB, opts ...auroratest.Option) *scene {
	r := &scene{Rig: rig.New(tb, opts...)}
	r.target = r.newTarget(r.Client)
	return r
}

// roomForThree is a cluster that can place three instances of the till.
var roomForThree = auroratest.WithHosts(auroratest.Host{Name: "only", CPU: 4})

func (r *scene) newTarget(c *kiruna.Client) *scale.Target {
	target := scale.NewTarget(c)
	r.Cleanup(func() { target.Close() })
	return target
}

func (r *scene) deploy(job kiruna.Job, opts kiruna.DeployOptions) kiruna.UpdateKey {
	r.Helper()
	p, err := r.Client.Deploy(r.Ctx, job, opts)
	r.OK(err)
	return p.Key
}

func (r *scene) scale(count int) error {
	return r.target.Scale(r.Ctx, rig.TillKey, scale.Action{Count: count})
}

func (r *scene) status() scale.Status {
	r.Helper()
	status, err := r.target.Status(r.Ctx, rig.TillKey)
	r.OK(err)
	return status
}

// writes counts the requests that could change a job or take its lease.
func (r *scene) writes() int {
	return r.Server.Count("startJobUpdate", "addInstances", "killTasks", "abortJobUpdate")
}

// wantActive lets things settle and checks the active tasks, given as "0:v1 1:v2".
func (r *scene) wantActive(want string) {
	r.Helper()
	time.Sleep(10 * time.Second)
	var got []string
	for instance := range strings.FieldsSeq(r.State(rig.TillKey)) {
		got = append(got, strings.Join(strings.Split(instance, ":")[:2], ":"))
	}
	r.Equal("active", strings.Join(got, " "), want)
}
