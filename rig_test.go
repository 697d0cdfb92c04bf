package kiruna_test

import (
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// writeRig is a rig with three schedulers and a second client, for the tests of single calls.
type writeRig struct {
	*cluster
	other      *kiruna.Client   // someone else's
	job        kiruna.Job       // a service of three instances, not yet created
	update     kiruna.UpdateKey // set by pausedUpdate
	otherWrote time.Time        // when the second writer of TestWritesAtMostOnce acted, if it has
}

func onWriteRig(t *testing.T, test func(*writeRig), opts ...kiruna.Option) {
	onRig(t, func(r *cluster) {
		job := till(3, "")
		job.Processes[0].Command, job.Update = "v1", kiruna.Update{BatchSize: 1, AutoPause: true, NoWatch: true}
		w := &writeRig{cluster: r, other: r.Client, job: job}
		r.Client, r.Ctx = r.NewClient(opts...), r.Context()
		test(w)
	}, auroratest.WithEndpoints(3))
}

// settle lets the cluster run until it has nothing left to do.
func (*writeRig) settle() { time.Sleep(time.Minute) }

func (r *writeRig) config() *aurora.JobConfiguration { return rig.Must(r.job.Config()) }

func (r *writeRig) request(command string) *aurora.JobUpdateRequest {
	job := r.job
	job.Processes = []kiruna.Process{{Name: "serve", Command: command}}
	return rig.Must(job.UpdateRequest())
}

func (r *writeRig) service() {
	r.OK(r.other.CreateJob(r.Ctx, r.config()))
	r.settle()
}

func (r *writeRig) cronJob() {
	r.job.Service, r.job.Cron = false, "0 0 1 7 *"
	r.OK(r.other.ScheduleCronJob(r.Ctx, r.config()))
}

// pausedUpdate leaves an update auto-paused after the first of its three batches.
func (r *writeRig) pausedUpdate() {
	r.service()
	r.update = rig.Must(r.other.StartJobUpdate(r.Ctx, r.request("v2"), ""))
	r.settle()
}

func (r *writeRig) updates() []*aurora.JobUpdateSummary {
	return rig.Must(r.other.GetJobUpdateSummaries(r.Ctx, aurora.JobUpdateQuery{}))
}

// tasksIn counts the tasks in a status.
func (r *writeRig) tasksIn(status aurora.ScheduleStatus) (n int) {
	for _, task := range r.Server.Tasks() {
		if task.Status == status {
			n++
		}
	}
	return n
}

// spoil injects a fault into the next call of a method.
func (r *writeRig) spoil(method string, kind auroratest.FaultKind, replyDelay time.Duration) {
	r.Server.Inject(auroratest.Fault{Method: method, Kind: kind, Times: 1, ReplyDelay: replyDelay})
}

func halfPolicy() *aurora.SlaPolicy {
	return &aurora.SlaPolicy{PercentageSlaPolicy: &aurora.PercentageSlaPolicy{Percentage: 50}}
}
