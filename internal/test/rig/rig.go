// Package rig gives the tests of every package a fake cluster, a client, a sample service and checks.
package rig

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Rig is a fake cluster in memory, and a client. A package that needs more embeds it.
type Rig struct {
	T
	Ctx    context.Context // ends after three hours, so that a test in simulated time cannot wait for ever
	Server *auroratest.Server
	Client *kiruna.Client
}

// New returns a rig that ends with the test.
func New(tb testing.TB, opts ...auroratest.Option) *Rig {
	r := &Rig{T: T{tb}, Server: auroratest.Start(tb, append(slices.Clip(opts), auroratest.WithInMemory())...)}
	r.Ctx = r.Within(3 * time.Hour)
	r.Client = r.NewClient()
	return r
}

// Run runs a test on a new rig, in simulated time.
func Run(t *testing.T, test func(*Rig), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(New(t, opts...)) })
}

// NewClient returns another client, as another process would have.
func (r *Rig) NewClient(opts ...kiruna.Option) *kiruna.Client {
	r.Helper()
	reach := []kiruna.Option{kiruna.WithURL(r.Server.URLs...), kiruna.WithHTTPClient(r.Server.Client())}
	c, err := kiruna.NewClient(append(reach, opts...)...)
	r.OK(err)
	r.Cleanup(func() { c.Close() })
	return c
}

// NewProcess returns another client, and a function that kills it as a signal would: no later request arrives, not even
// one that cleans up.
func (r *Rig) NewProcess(opts ...kiruna.Option) (c *kiruna.Client, kill func()) {
	var dead atomic.Bool
	next := r.Server.Client().Transport
	via := RoundTripper(func(req *http.Request) (*http.Response, error) {
		if dead.Load() {
			return nil, errors.New("the process was killed")
		}
		return next.RoundTrip(req)
	})
	c = r.NewClient(append(slices.Clip(opts), kiruna.WithHTTPClient(&http.Client{Transport: via}))...)
	return c, func() {
		dead.Store(true)
		c.Close()
	}
}

// RoundTripper makes a function into an [http.RoundTripper].
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip calls the function.
func (f RoundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// Till returns the sample service, shop/prod/till, whose command holds its version.
func Till(instances int, version string) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: instances, CPU: 1, RAM: 64, Disk: 64,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till " + version}},
		Update:    kiruna.Update{Watch: 5 * time.Second},
	}
}

// TillKey is the key of [Till].
var TillKey = Till(1, "").Key()

// Version returns the version in a configuration of [Till].
func Version(config *aurora.TaskConfig) string {
	_, rest, _ := strings.Cut(config.ExecutorConfig.Data, "./till ")
	version, _, _ := strings.Cut(rest, `"`)
	return version
}

// Create creates a job without an update, and gives its tasks a second to start.
func (r *Rig) Create(job kiruna.Job) {
	r.Helper()
	r.OK(r.Client.CreateJob(r.Ctx, Must(job.Config())))
	time.Sleep(time.Second)
}

// Deploy deploys a job, and returns the key of its update.
func (r *Rig) Deploy(job kiruna.Job) kiruna.UpdateKey {
	r.Helper()
	p, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})
	r.OK(err)
	return p.Key
}

// StartUpdate starts an update as another tool would.
func (r *Rig) StartUpdate(job kiruna.Job) kiruna.UpdateKey {
	r.Helper()
	key, err := r.Client.StartJobUpdate(r.Ctx, Must(job.UpdateRequest()), "")
	r.OK(err)
	return key
}

// Task returns the newest task of an instance.
func (r *Rig) Task(job aurora.JobKey, instance int32) (newest auroratest.Task) {
	for _, t := range r.Server.Tasks() {
		if t.Job == job && t.Instance == instance {
			newest = t
		}
	}
	return newest
}

// Active returns a job's active tasks, by instance.
func (r *Rig) Active(job aurora.JobKey) []auroratest.Task {
	tasks := slices.DeleteFunc(r.Server.Tasks(), func(t auroratest.Task) bool {
		return t.Job != job || !slices.Contains(aurora.ACTIVE_STATES, t.Status)
	})
	slices.SortFunc(tasks, func(a, b auroratest.Task) int { return int(a.Instance - b.Instance) })
	return tasks
}

// State describes the active tasks of a job made from [Till], as in "0:v1 1:v2:PENDING". RUNNING goes unsaid.
func (r *Rig) State(job aurora.JobKey) string {
	var words []string
	for _, t := range r.Active(job) {
		word := fmt.Sprintf("%d:%s", t.Instance, Version(t.Config))
		if t.Status != aurora.ScheduleStatus_RUNNING {
			word += ":" + t.Status.String()
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}
