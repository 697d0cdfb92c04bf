package realis

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

var till = aurora.JobKey{Role: "shop", Environment: "prod", Name: "till"}

// scene is a rig with a client of this package.
type scene struct {
	*rig.Rig
	c *Client
}

func inBubble(t *testing.T, test func(scene), opts ...auroratest.Option) {
	t.Helper()
	rig.Run(t, func(shared *rig.Rig) {
		r := scene{Rig: shared}
		r.c = r.client()
		test(r)
	}, opts...)
}

func (r scene) client(opts ...ClientOption) *Client {
	r.Helper()
	return newClient(r, append(opts, SchedulerUrl(r.Server.URL), func(c *clientConfig) { c.httpClient = r.Server.Client() })...)
}

func newClient(t testing.TB, opts ...ClientOption) *Client {
	t.Helper()
	c, err := NewClient(opts...)
	rig.OK(t, err)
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
func (r scene) launch(job *AuroraJob) {
	r.Helper()
	r.OK(r.c.CreateJob(job))
	r.wantTrue(r.c.MonitorInstances(job.JobKey(), job.GetInstanceCount(), 1, 50))
}

func (r scene) start(update *JobUpdate) aurora.JobUpdateKey {
	r.Helper()
	result, err := r.c.StartJobUpdate(update, "")
	r.OK(err)
	return *result.GetKey()
}

// wantRunning lets the cluster settle, and checks the job's instances.
func (r scene) wantRunning(want ...int32) {
	r.Helper()
	time.Sleep(5 * time.Second)
	ids, err := r.c.GetInstanceIds(till, []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING})
	r.OK(err)
	wantEqual(r, ids, append([]int32{}, want...))
}

func (r scene) wantStatus(key aurora.JobUpdateKey, want aurora.JobUpdateStatus) {
	r.Helper()
	result, err := r.c.GetJobUpdateSummaries(&aurora.JobUpdateQuery{Key: &key})
	r.OK(err)
	wantEqual(r, result.UpdateSummaries[0].State.Status, want)
}

func (r scene) wantTrue(ok bool, err error) {
	r.Helper()
	if !ok || err != nil {
		r.Fatalf("got %v, %v; want true", ok, err)
	}
}

func wantEqual[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(ThermosExecutor{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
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
