//go:build integration

package integration

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// replyDropper loses the first reply that the leader gives to one method, after the call has taken effect.
type replyDropper struct {
	method  string
	dropped atomic.Bool
}

func (d *replyDropper) RoundTrip(req *http.Request) (*http.Response, error) {
	var sent bytes.Buffer
	if req.Body != nil {
		_, err := sent.ReadFrom(req.Body)
		if err := errors.Join(err, req.Body.Close()); err != nil {
			return nil, err
		}
		req = req.Clone(req.Context())
		req.Body = io.NopCloser(bytes.NewReader(sent.Bytes()))
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	method, _, _, err := thrift.NewTBinaryProtocolConf(&thrift.TMemoryBuffer{Buffer: &sent}, nil).ReadMessageBegin(req.Context())
	if err != nil || method != d.method || !d.dropped.CompareAndSwap(false, true) {
		return resp, nil
	}
	resp.Body.Close()
	time.Sleep(2 * time.Second) // let the scheduler move on, so that a blind second copy would show
	return nil, io.ErrUnexpectedEOF
}

// losingReplyTo returns a client that loses one reply to method, and fails the test if it never did.
func losingReplyTo(t *testing.T, method string) *kiruna.Client {
	t.Helper()
	dropper := &replyDropper{method: method}
	c := newClient(t, kiruna.WithHTTPClient(&http.Client{Transport: dropper}))
	t.Cleanup(func() {
		if !dropper.dropped.Load() {
			t.Errorf("no reply to %s was lost", method)
		}
	})
	return c
}

func TestLostCreateJob(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), losingReplyTo(t, "createJob"), newService(t, 2)
	launch(ctx, t, c, job)
	wantEqual(t, "tasks", instanceIDs(everyTask(ctx, t, c, job)), []int32{0, 1})
}

func TestLostAddInstances(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), losingReplyTo(t, "addInstances"), newService(t, 1)
	launch(ctx, t, c, job)
	rig.OK(t, c.AddInstances(ctx, aurora.InstanceKey{JobKey: new(job.Key())}, 2))
	wantEqual(t, "tasks", instanceIDs(everyTask(ctx, t, c, job)), []int32{0, 1, 2})
}

func TestLostRestartShards(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), losingReplyTo(t, "restartShards"), newService(t, 2)
	launch(ctx, t, c, job)
	rig.OK(t, c.RestartShards(ctx, job.Key(), 1))
	awaitInstances(ctx, t, c, job, 2)
	wantEqual(t, "tasks", instanceIDs(everyTask(ctx, t, c, job)), []int32{0, 1, 1})
}

func TestLostKill(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), losingReplyTo(t, "killTasks"), newService(t, 2)
	launch(ctx, t, c, job)
	killed, err := c.KillInstances(ctx, job.Key(), 0)
	rig.OK(t, err)
	wantEqual(t, "killed", killed, true)
	wantEqual(t, "instances", instanceIDs(awaitInstances(ctx, t, c, job, 1)), []int32{1})
}

func TestLostStartCronJob(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), losingReplyTo(t, "startCronJob"), newCronJob(t)
	rig.OK(t, c.ScheduleCronJob(ctx, configOf(t, job)))
	rig.OK(t, c.StartCronJob(ctx, job.Key()))
	awaitInstances(ctx, t, c, job, 1)
	wantEqual(t, "tasks", instanceIDs(everyTask(ctx, t, c, job)), []int32{0})
}

func TestLostStartJobUpdate(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), losingReplyTo(t, "startJobUpdate"), newService(t, 1)
	key := startUpdate(ctx, t, c, job)
	awaitStatus(ctx, t, c, key, aurora.JobUpdateStatus_ROLLED_FORWARD)

	summaries, err := c.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &key.Job})
	rig.OK(t, err)
	wantEqual(t, "updates", len(summaries), 1)
}

func TestLostApprovalReleasesOneBatch(t *testing.T) {
	t.Parallel()
	ctx, c := testContext(t), losingReplyTo(t, "resumeJobUpdate")
	_, p := pausedUpdate(ctx, t, c)
	rig.OK(t, c.ApproveBatch(ctx, p))

	p, err := c.MonitorAutoPausedUpdate(ctx, p.Key)
	rig.OK(t, err)
	wantEqual(t, "stage", stageOf(p), stage{aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED, 2, 3, 2})
}

func TestLostRollback(t *testing.T) {
	t.Parallel()
	ctx, c := testContext(t), losingReplyTo(t, "rollbackJobUpdate")
	job, p := pausedUpdate(ctx, t, c)
	rig.OK(t, c.RollbackJobUpdate(ctx, p.Key, ""))
	awaitStatus(ctx, t, c, p.Key, aurora.JobUpdateStatus_ROLLED_BACK)
	wantDeployed(ctx, t, c, job)
}
