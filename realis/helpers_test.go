package realis

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

var till = aurora.JobKey{Role: "shop", Environment: "prod", Name: "till"}

// rig is a client of a fake scheduler, in simulated time.
type rig struct {
	*testing.T
	srv *auroratest.Server
	c   *Client
}

func inBubble(t *testing.T, test func(rig), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := rig{T: t, srv: auroratest.Start(t, append(opts, auroratest.WithInMemory())...)}
		r.c = r.client()
		test(r)
	})
}

func (r rig) client(opts ...ClientOption) *Client {
	r.Helper()
	return newClient(r.T, append(opts, SchedulerUrl(r.srv.URL), func(c *clientConfig) { c.httpClient = r.srv.Client() })...)
}

func newClient(t *testing.T, opts ...ClientOption) *Client {
	t.Helper()
	c, err := NewClient(opts...)
	check(t, err)
	t.Cleanup(c.Close)
	return c
}

func thermos(command string) ThermosExecutor {
	return *new(ThermosExecutor).AddProcess(NewThermosProcess("fetch", "true")).AddProcess(NewThermosProcess("serve", command))
}

func tillJob(instances int32) *AuroraJob {
	return NewJob().Role(till.Role).Environment(till.Environment).Name(till.Name).
		CPU(0.5).RAM(64).Disk(128).IsService(true).InstanceCount(instances).ThermosExecutor(thermos("./till"))
}

func tillUpdate(instances int32, command string) *JobUpdate {
	return JobUpdateFromAuroraTask(tillJob(0).AuroraTask()).ThermosExecutor(thermos(command)).
		InstanceCount(instances).WatchTime(2 * time.Second)
}

// launch creates a job, and waits until it runs.
func (r rig) launch(job *AuroraJob) {
	r.Helper()
	check(r, r.c.CreateJob(job))
	r.wantTrue(r.c.MonitorInstances(job.JobKey(), job.GetInstanceCount(), 1, 50))
}

func (r rig) start(update *JobUpdate) aurora.JobUpdateKey {
	r.Helper()
	result, err := r.c.StartJobUpdate(update, "")
	check(r, err)
	return *result.GetKey()
}

// wantRunning lets the cluster settle, and checks the job's instances.
func (r rig) wantRunning(want ...int32) {
	r.Helper()
	time.Sleep(5 * time.Second)
	ids, err := r.c.GetInstanceIds(till, []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING})
	check(r, err)
	wantEqual(r, ids, append([]int32{}, want...))
}

func (r rig) wantStatus(key aurora.JobUpdateKey, want aurora.JobUpdateStatus) {
	r.Helper()
	result, err := r.c.GetJobUpdateSummaries(&aurora.JobUpdateQuery{Key: &key})
	check(r, err)
	wantEqual(r, result.UpdateSummaries[0].State.Status, want)
}

func (r rig) wantTrue(ok bool, err error) {
	r.Helper()
	if !ok || err != nil {
		r.Fatalf("got %v, %v; want true", ok, err)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEqual[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(ThermosExecutor{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func wantIs(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got error %v, want %v", err, target)
	}
}

// wantRefusal checks for an error that is no timeout, and that explains itself.
func wantRefusal(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || IsTimeout(err) || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want a refusal with %q", err, text)
	}
}

func errorOf[T any](_ T, err error) error { return err }

// recorder is a Logger that is not safe for concurrent use.
type recorder struct{ strings.Builder }

func (r *recorder) Println(v ...any)               { fmt.Fprintln(r, v...) }
func (r *recorder) Printf(format string, v ...any) { fmt.Fprintf(r, format, v...) }
func (r *recorder) Print(v ...any)                 { fmt.Fprint(r, v...) }
