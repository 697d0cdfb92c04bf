package observer_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/observer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	till = aurora.JobKey{Role: "shop", Environment: "prod", Name: "till"}
	zero = []int32{0}
)

const oneProcess = `{"task": {"processes": [{"name": "run"}]}}`

// A cluster has a client for the observers too. In memory, they can reach nothing else.
type cluster struct {
	*rig.Rig
	observers *observer.Client
}

func newCluster(t testing.TB, opts ...auroratest.Option) *cluster {
	r := rig.New(t, opts...)
	return &cluster{r, rig.Must(observer.New(r.Client, observer.Options{HTTPClient: r.Server.Client()}))}
}

// play runs a test in simulated time.
func play(t *testing.T, test func(*testing.T, *cluster), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newCluster(t, opts...)) })
}

func jobConfig(data string, instances int32) *aurora.JobConfiguration {
	return &aurora.JobConfiguration{Key: &till, InstanceCount: instances, TaskConfig: &aurora.TaskConfig{
		Job: &till, IsService: true, ExecutorConfig: &aurora.ExecutorConfig{Name: aurora.AURORA_EXECUTOR_NAME, Data: data},
		Resources: []*aurora.Resource{{NumCpus: new(1.0)}, {RamMb: new(int64(64))}, {DiskMb: new(int64(64))}},
	}}
}

// create starts the job, and waits until the observers know its tasks.
func (r *cluster) create(data string, instances int32) {
	r.Helper()
	r.OK(r.Client.CreateJob(r.Context(), jobConfig(data, instances)))
	time.Sleep(10 * time.Second)
}

// task returns an instance's latest task.
func (r *cluster) task(instance int32) auroratest.Task { return r.Task(till, instance) }

func (r *cluster) write(text string) {
	r.Helper()
	r.OK(r.Server.WriteStdout(r.task(0).ID, "run", text))
}
func (r *cluster) rotate() { r.Helper(); r.OK(r.Server.RotateLogs(r.task(0).ID, "run")) }
func (r *cluster) newRun() { r.Helper(); r.OK(r.Server.NewRun(r.task(0).ID, "run")) }
func (r *cluster) crash() {
	r.Helper()
	r.OK(r.Server.ReportTask(r.task(0).ID, aurora.ScheduleStatus_FAILED, "out of memory"))
}

// A record is all that Logs has yielded.
type record struct {
	mu     sync.Mutex
	events []observer.Event
	errs   []error
	ended  bool
}

func (r *cluster) collect(ctx context.Context, q observer.Query, into *record) {
	for e, err := range r.observers.Logs(ctx, till, q) {
		into.mu.Lock()
		into.events, into.errs = append(into.events, e), append(into.errs, err)
		into.mu.Unlock()
	}
	into.mu.Lock()
	defer into.mu.Unlock()
	into.ended = true
}

func (r *cluster) read(q observer.Query) *record {
	got := &record{}
	r.collect(r.Context(), q, got)
	return got
}

// follow follows in the background, from the moment that it returns.
func (r *cluster) follow(q observer.Query) *record {
	got := &record{}
	q.Follow = true
	go r.collect(r.Context(), q, got)
	time.Sleep(1500 * time.Millisecond)
	return got
}

func (r *record) of(kind observer.Kind) (events []observer.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

func (r *record) text(instance int32) string {
	var b strings.Builder
	for _, e := range r.of(observer.Output) {
		if e.Instance == instance {
			b.Write(e.Data)
		}
	}
	return b.String()
}

func (r *record) err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.errs...)
}

func (r *record) hasEnded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ended
}

// wantWhole checks instance 0's output, and that none was said to be missing.
func (r *record) wantWhole(t *testing.T, want string) {
	t.Helper()
	if got := r.text(0); got != want {
		t.Errorf("got %d bytes, %.80q; want %d, %.80q", len(got), got, len(want), want)
	}
	if lost := r.of(observer.Lost); r.err() != nil || len(lost) > 0 {
		t.Errorf("error %v, and lost %v", r.err(), lost)
	}
}
