package canary_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
)

const bake = time.Minute

// till returns a service of four instances, which is updated as [0] [1] [2-3].
func till(version string) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 4, CPU: 1, RAM: 64, Disk: 64,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till " + version}}, Ports: []string{"http"},
		Update: kiruna.Update{Watch: 5 * time.Second, Batches: []int{1, 1, 2}, AutoPause: true},
	}
}

var tillKey = till("").Key()

func versionOf(config *aurora.TaskConfig) string {
	_, rest, _ := strings.Cut(config.ExecutorConfig.Data, "./till ")
	version, _, _ := strings.Cut(rest, `"`)
	return version
}

// rig is a fake cluster and a client. Its options bake, and note their events.
type rig struct {
	*testing.T
	ctx    context.Context
	srv    *auroratest.Server
	c      *kiruna.Client
	opts   canary.Options
	events []string          // as "2 passed"
	on     map[string]func() // called at such an event, once
}

// onRig runs a test on the fake clock, with v1 deployed.
func onRig(t *testing.T, test func(*rig), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, opts...)
		_, err := r.c.Deploy(r.ctx, till("v1"), kiruna.DeployOptions{})
		r.ok(err)
		test(r)
	})
}

func newRig(t *testing.T, opts ...auroratest.Option) *rig {
	r := &rig{T: t, srv: auroratest.Start(t, append(opts, auroratest.WithInMemory())...), on: map[string]func(){}}
	r.c = r.newClient(r.srv.Client())
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Hour)
	t.Cleanup(cancel)
	r.ctx = ctx
	r.opts = canary.Options{Bake: bake, OnEvent: func(e canary.Event) {
		name := fmt.Sprintf("%d %s", e.Batch, e.State)
		r.events = append(r.events, name)
		if f := r.on[name]; f != nil {
			delete(r.on, name)
			f()
		}
	}}
	return r
}

func (r *rig) newClient(via *http.Client, opts ...kiruna.Option) *kiruna.Client {
	c, err := kiruna.NewClient(append(opts, kiruna.WithURL(r.srv.URLs...), kiruna.WithHTTPClient(via))...)
	r.ok(err)
	r.Cleanup(func() { c.Close() })
	return c
}

func (r *rig) deploy(job kiruna.Job) (canary.Result, error) {
	return canary.Deploy(r.ctx, r.c, job, r.opts)
}

// killAt deploys until an event.
func (r *rig) killAt(event string, job kiruna.Job) {
	r.Helper()
	ctx, kill := context.WithCancel(r.ctx)
	defer kill()
	r.on[event] = kill
	_, err := canary.Deploy(ctx, r.c, job, r.opts)
	r.fails(err, context.Canceled)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// check adds a check of the new instances, to which a fake Prometheus gives answer's reply. That gets the pattern of the
// instances, such as "(0|1)".
func (r *rig) check(answer func(instances string) string) {
	r.opts.Checks, r.opts.Prometheus = []string{"{{instances}}"}, "http://prometheus.test"
	r.opts.HTTPClient = &http.Client{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		reply := answer(req.FormValue("query"))
		if strings.Contains(reply, "bad_data") {
			w.WriteHeader(http.StatusBadRequest)
		}
		fmt.Fprint(w, reply)
		return w.Result(), nil
	})}
}

// zeroFor adds a check that fails once it covers an instance.
func (r *rig) zeroFor(instance string) {
	r.check(func(instances string) string {
		if strings.Contains(instances, instance) {
			return vector("1", "0")
		}
		return vector("1")
	})
}

func vector(values ...string) string {
	for i, value := range values {
		values[i] = fmt.Sprintf(`{"metric":{"n":"%d"},"value":[1,%q]}`, i, value)
	}
	return `{"status":"success","data":{"resultType":"vector","result":[` + strings.Join(values, ",") + `]}}`
}

func (r *rig) task(instance int32) (newest auroratest.Task) {
	for _, task := range r.srv.Tasks() {
		if task.Instance == instance {
			newest = task
		}
	}
	return newest
}

// crash ends an instance's task, and waits until its replacement runs.
func (r *rig) crash(instance int32) {
	r.Helper()
	r.ok(r.srv.ReportTask(r.task(instance).ID, aurora.ScheduleStatus_FAILED, "out of memory"))
	time.Sleep(5 * time.Second)
	r.equal("the replacement", r.task(instance).Status, aurora.ScheduleStatus_RUNNING)
}

func (r *rig) history() []history.Entry {
	r.Helper()
	h, err := history.Read(r.ctx, r.c, tillKey)
	r.ok(err)
	return h.Entries
}

// want checks the running versions by instance, and the updates after the first, as "deploy ROLLED_BACK".
func (r *rig) want(versions string, updates ...string) {
	r.Helper()
	var running, got []string
	for _, task := range r.srv.Tasks() {
		if task.Status == aurora.ScheduleStatus_RUNNING {
			running = append(running, versionOf(task.Config))
		}
	}
	entries := r.history()
	for i := len(entries) - 2; i >= 0; i-- {
		got = append(got, fmt.Sprintf("%s %s", entries[i].Kind, entries[i].Status))
	}
	r.equal("updates", got, updates)
	r.equal("running", strings.Join(running, " "), versions)
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		r.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// fails checks that err matches want, unless that is nil, and says each of the phrases.
func (r *rig) fails(err, want error, phrases ...string) {
	r.Helper()
	if err == nil || want != nil && !errors.Is(err, want) {
		r.Fatalf("got error %v, want one that matches %v", err, want)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			r.Fatalf("error %q does not say %q", err, phrase)
		}
	}
}

func isFailure(err error) bool { return errors.As(err, new(*canary.Failure)) }

// failed checks for a failure, and whether it left the update held.
func (r *rig) failed(err error, held bool, phrases ...string) {
	r.Helper()
	r.fails(err, nil, phrases...)
	if !isFailure(err) || errors.Is(err, kiruna.ErrHeld) != held {
		r.Fatalf("got error %v, want a failure with held = %v", err, held)
	}
}

func (r *rig) undecided(err error, phrases ...string) {
	r.Helper()
	if r.fails(err, kiruna.ErrHeld, phrases...); isFailure(err) {
		r.Fatalf("got the failure %v, want no verdict", err)
	}
}
