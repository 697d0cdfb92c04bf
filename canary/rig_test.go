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

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

const bake = time.Minute

// till returns a service of four instances, which is updated as [0] [1] [2-3].
func till(version string) kiruna.Job {
	job := rig.Till(4, version)
	job.Ports = []string{"http"}
	job.Update.Batches = []int{1, 1, 2}
	job.Update.AutoPause = true
	return job
}

// cluster is a rig with options that bake, and note their events.
type cluster struct {
	*rig.Rig
	opts   canary.Options
	events []string          // as "2 passed"
	on     map[string]func() // called at such an event, once
}

// onRig runs a test in simulated time, with v1 deployed.
func onRig(t *testing.T, test func(*cluster), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, opts...)
		job := till("v1")
		job.Update = kiruna.Update{BatchSize: 4, Watch: job.Update.Watch}
		r.Deploy(job)
		test(r)
	})
}

// onPausingSchedulers is onRig for each version of the scheduler that can pause between batches.
func onPausingSchedulers(t *testing.T, test func(*cluster)) {
	t.Helper()
	t.Run("current", func(t *testing.T) { onRig(t, test) })
	t.Run("0.22", func(t *testing.T) { onRig(t, test, auroratest.WithVersion("0.22")) })
}

func newRig(t *testing.T, opts ...auroratest.Option) *cluster {
	r := &cluster{Rig: rig.New(t, opts...), on: map[string]func(){}}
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

func (r *cluster) deploy(job kiruna.Job) (canary.Result, error) {
	return canary.Deploy(r.Ctx, r.Client, job, r.opts)
}

// killAt deploys until an event.
func (r *cluster) killAt(event string, job kiruna.Job) {
	r.Helper()
	ctx, kill := context.WithCancel(r.Ctx)
	defer kill()
	r.on[event] = kill
	_, err := canary.Deploy(ctx, r.Client, job, r.opts)
	r.Fails(err, context.Canceled)
}

// check adds a check of the new instances with no warm-up, to which a fake Prometheus gives answer's reply. That
// gets the pattern of the instances, such as "(0|1)".
func (r *cluster) check(answer func(instances string) string) {
	r.opts.Checks, r.opts.Prometheus = []string{"{{instances}}"}, "http://prometheus.test"
	r.opts.WarmUp = time.Nanosecond
	r.opts.HTTPClient = &http.Client{Transport: rig.RoundTripper(func(req *http.Request) (*http.Response, error) {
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
func (r *cluster) zeroFor(instance string) {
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

// crash ends an instance's task, and waits until its replacement runs.
func (r *cluster) crash(instance int32) {
	r.Helper()
	r.OK(r.Server.ReportTask(r.Task(rig.TillKey, instance).ID, aurora.ScheduleStatus_FAILED, "out of memory"))
	time.Sleep(5 * time.Second)
	r.Equal("the replacement", r.Task(rig.TillKey, instance).Status, aurora.ScheduleStatus_RUNNING)
}

func (r *cluster) history() []history.Entry {
	r.Helper()
	h, err := history.Read(r.Ctx, r.Client, rig.TillKey)
	r.OK(err)
	return h.Entries
}

// want checks the running versions by instance, and the updates after the first, as "deploy ROLLED_BACK".
func (r *cluster) want(versions string, updates ...string) {
	r.Helper()
	var running, got []string
	for _, task := range r.Server.Tasks() {
		if task.Status == aurora.ScheduleStatus_RUNNING {
			running = append(running, rig.Version(task.Config))
		}
	}
	entries := r.history()
	for i := len(entries) - 2; i >= 0; i-- {
		got = append(got, fmt.Sprintf("%s %s", entries[i].Kind, entries[i].Status))
	}
	r.Equal("updates", got, updates)
	r.Equal("running", strings.Join(running, " "), versions)
}

func isFailure(err error) bool { return errors.As(err, new(*canary.Failure)) }

// failed checks for a failure, and whether it left the update held.
func (r *cluster) failed(err error, held bool, phrases ...string) {
	r.Helper()
	r.Fails(err, nil, phrases...)
	if !isFailure(err) || errors.Is(err, kiruna.ErrHeld) != held {
		r.Fatalf("got error %v, want a failure with held = %v", err, held)
	}
}

func (r *cluster) undecided(err error, phrases ...string) {
	r.Helper()
	if r.Fails(err, kiruna.ErrHeld, phrases...); isFailure(err) {
		r.Fatalf("got the failure %v, want no verdict", err)
	}
}
