package kiruna

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// rig is a fake cluster in memory, for use inside a synctest bubble.
type rig struct {
	*testing.T
	srv    *auroratest.Server
	ctx    context.Context
	c      *Client   // the client under test
	other  *Client   // someone else's
	job    Job       // a service of three instances, not yet created
	update UpdateKey // set by pausedUpdate

	otherWrote time.Time // when the second writer of TestWritesAtMostOnce acted, if it has
}

func withRig(t *testing.T, test func(*rig), opts ...Option) {
	synctest.Test(t, func(t *testing.T) {
		srv := auroratest.Start(t, auroratest.WithInMemory(), auroratest.WithEndpoints(3))
		reach := []Option{WithURL(srv.URLs...), WithHTTPClient(srv.Client())}
		test(&rig{T: t, srv: srv, ctx: t.Context(), c: openClient(t, append(opts, reach...)...), other: openClient(t, reach...), job: Job{
			Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 3, CPU: 1, RAM: 64, Disk: 64,
			Processes: []Process{{Name: "serve", Command: "v1"}},
			Update:    Update{BatchSize: 1, AutoPause: true, NoWatch: true},
		}})
	})
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, d)
	r.Cleanup(cancel)
	return ctx
}

// valueOf is for calls that set a scene, and must not fail.
func valueOf[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// settle lets the cluster run until it has nothing left to do.
func (*rig) settle() { time.Sleep(time.Minute) }

func (r *rig) config() *aurora.JobConfiguration { return valueOf(r.job.Config()) }

func (r *rig) request(command string) *aurora.JobUpdateRequest {
	job := r.job
	job.Processes = []Process{{Name: "serve", Command: command}}
	return valueOf(job.UpdateRequest())
}

func (r *rig) service() {
	r.ok(r.other.CreateJob(r.ctx, r.config()))
	r.settle()
}

func (r *rig) cronJob() {
	r.job.Service, r.job.Cron = false, "0 0 1 7 *"
	r.ok(r.other.ScheduleCronJob(r.ctx, r.config()))
}

// pausedUpdate leaves an update auto-paused after the first of its three batches.
func (r *rig) pausedUpdate() {
	r.service()
	r.update = valueOf(r.other.StartJobUpdate(r.ctx, r.request("v2"), ""))
	r.settle()
}

func (r *rig) progress() Progress {
	return UpdateProgress(valueOf(r.other.GetJobUpdate(r.ctx, r.update)))
}

func (r *rig) updates() []*aurora.JobUpdateSummary {
	return valueOf(r.other.GetJobUpdateSummaries(r.ctx, aurora.JobUpdateQuery{}))
}

// tasksIn counts the tasks in a status.
func (r *rig) tasksIn(status aurora.ScheduleStatus) (n int) {
	for _, task := range r.srv.Tasks() {
		if task.Status == status {
			n++
		}
	}
	return n
}

// spoil injects a fault into the next call of a method.
func (r *rig) spoil(method string, kind auroratest.FaultKind, replyDelay time.Duration) {
	r.srv.Inject(auroratest.Fault{Method: method, Kind: kind, Times: 1, ReplyDelay: replyDelay})
}

func halfPolicy() *aurora.SlaPolicy {
	return &aurora.SlaPolicy{PercentageSlaPolicy: &aurora.PercentageSlaPolicy{Percentage: 50}}
}
