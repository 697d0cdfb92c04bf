package canary_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// begin deploys v2 until an event, and returns its update.
func (r *cluster) begin(until string) kiruna.UpdateKey {
	r.Helper()
	r.killAt(until, till("v2"))
	r.events = nil
	return r.history()[0].Key
}

func (r *cluster) attach(key kiruna.UpdateKey) (canary.Result, error) {
	return canary.Attach(r.Ctx, r.NewClient(), key, r.opts)
}

func TestAttachCarriesOn(t *testing.T) {
	for until, events := range map[string][]string{
		"2 baking": {"2 baking", "2 passed", "3 baking", "3 passed"},
		"3 baking": {"3 baking", "3 passed"},
	} {
		t.Run(until, func(t *testing.T) {
			onPausingSchedulers(t, func(r *cluster) {
				key := r.begin(until)
				time.Sleep(longAgo)
				result, err := r.attach(key)
				r.OK(err)
				r.Equal("update", result.Progress.Key, key)
				r.Equal("events", r.events, events)
				r.want("v2 v2 v2 v2", deployed)
			})
		})
	}
}

func TestAttachReportsARollback(t *testing.T) {
	onRig(t, func(r *cluster) {
		key := r.begin("1 baking")
		r.OK(r.Client.RollbackJobUpdate(r.Ctx, key, "paged"))
		time.Sleep(time.Minute)
		result, err := r.attach(key)
		r.Equal("whether it is an UpdateError", errors.As(err, new(*kiruna.UpdateError)), true)
		r.Equal("status", result.Progress.Status, aurora.JobUpdateStatus_ROLLED_BACK)
		r.want("v1 v1 v1 v1", rolledBack)
	})
}

func TestAttachReportsTheFailureOfAnEarlierRun(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.opts.Rollback = true
		r.zeroFor("0")
		first, err := r.deploy(till("v2"))
		r.failed(err, false)
		_, err = r.attach(first.Progress.Key)
		r.failed(err, false, "is 0", "ROLLED_BACK")
		r.want("v1 v1 v1 v1", rolledBack)
	})
}

func TestAttachRevertsOnce(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.opts.Rollback = true
		key := r.begin("3 baking")
		r.crash(3)
		ctx, kill := context.WithCancel(r.Ctx)
		defer kill()
		r.on["0 reverting"] = func() { time.AfterFunc(time.Second, kill) }
		killed, err := canary.Attach(ctx, r.Client, key, r.opts)
		r.Fails(err, context.Canceled, "is not reverted")

		for _, again := range []kiruna.UpdateKey{key, key, killed.Revert.Key} {
			result, err := r.attach(again)
			r.failed(err, false, "is reverted", "out of memory")
			r.Equal("the revert", result.Revert.Key, killed.Revert.Key)
			r.want("v1 v1 v1 v1", deployed, reverted)
		}
	})
}

func TestAttachAfterAnotherDeploy(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.opts.Rollback = true
		key := r.begin("3 baking")
		r.Deploy(till("v3"))
		r.crash(3)
		_, err := r.attach(key)
		r.undecided(err, "has begun meanwhile")
		r.want("v3 v3 v3 v3", deployed, deployed)

		key.ID = "none"
		_, err = r.attach(key)
		r.Fails(err, kiruna.ErrNotFound)
	})
}

func TestAttachADayLaterRevertsNothing(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.opts.Rollback = true
		key := rig.Must(r.deploy(till("v2"))).Progress.Key
		time.Sleep(20 * time.Hour)
		r.crash(2)
		time.Sleep(4 * time.Hour)
		r.Ctx = r.Within(time.Hour)
		_, err := r.attach(key)
		r.OK(err)

		r.zeroFor("3")
		_, err = r.attach(key)
		r.failed(err, false, "is deployed, and has failed its canary")
		r.want("v2 v2 v2 v2", deployed)
	})
}

func TestAttachReportsARevertByHand(t *testing.T) {
	onRig(t, func(r *cluster) {
		key := r.begin("3 baking")
		revert := rig.Must(history.FindRevert(r.Ctx, r.Client, rig.TillKey, ""))
		reverted := rig.Must(revert.Deploy(r.Ctx, r.Client, kiruna.DeployOptions{}))
		result, err := r.attach(key)
		r.failed(err, false, "was reverted by", reverted.Key.ID)
		r.Equal("keys", []kiruna.UpdateKey{result.Progress.Key, result.Revert.Key}, []kiruna.UpdateKey{key, reverted.Key})
	})
}

func TestAttachWaitsOutAnOutageAndSaysSo(t *testing.T) {
	onRig(t, func(r *cluster) {
		key := r.begin("1 baking")
		r.Server.Failover(10 * time.Minute)
		var problems []int
		r.opts.OnWait = func(p []kiruna.Problem) { problems = append(problems, len(p)) }
		_, err := canary.Attach(r.Context(), r.Client, key, r.opts)
		r.OK(err)
		r.Equal("how many problems were told", problems, []int{1, 0})
	})
}
