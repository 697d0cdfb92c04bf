package scale_test

import (
	"errors"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/scale"
)

// surge starts a surged drain of instance 0's host, and returns once it has sent a request for the method, or added its
// spare if that is "".
func (r *scene) surge(c *kiruna.Client, method string) (done <-chan error) {
	result := make(chan error, 1)
	host := r.Task(rig.TillKey, 0).Host
	size := len(r.Active(rig.TillKey))
	go func() {
		_, err := drain.Run(r.Ctx, c, []string{host}, drain.Options{Surge: []drain.Pattern{"shop/*/*"}})
		result <- err
	}()
	for len(r.Active(rig.TillKey)) == size || method != "" && r.Server.Count(method) == 0 {
		r.OK(r.Ctx.Err())
		time.Sleep(10 * time.Millisecond)
	}
	return result
}

func TestASpareIsNeverCountedAndGoes(t *testing.T) {
	for _, count := range []int{1, 2, 3} {
		onScene(t, func(r *scene) {
			r.Deploy(rig.Till(2, "v1"))
			c, kill := r.NewProcess()
			r.surge(c, "")
			kill()
			status := r.status()
			r.Equal("ready and count", []any{status.Ready, status.Count}, []any{true, 2})
			err := r.scale(count)
			r.Fails(err, scale.ErrSkipped, "held by a drain")
			_, held := errors.AsType[*scale.HeldError](err)
			r.Equal("typed", held, true)

			time.Sleep(30 * time.Minute)
			var waits []string
			action := scale.Action{Count: count, OnWait: func(w scale.Wait) { waits = append(waits, w.String()) }}
			r.OK(r.newTarget(r.NewClient()).Scale(r.Ctx, rig.TillKey, action))
			r.Says(waits[0], "waiting for a drain")
			time.Sleep(time.Minute)
			r.Equal("instances", len(r.Active(rig.TillKey)), count)
		})
	}
}

func TestAScaleAsASpareIsRemoved(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Deploy(rig.Till(2, "v1"))
		r.Server.Inject(auroratest.Fault{Method: "killTasks", Delay: 500 * time.Millisecond})
		drained := r.surge(r.NewClient(), "killTasks")
		r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Delay: 600 * time.Millisecond})
		r.scaleAgainAndAgain(r.target, 4)
		r.OK(<-drained)
		r.wantActive("0:v1 1:v1 2:v1 3:v1")
	})
}

func TestARolesOwnUserScales(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Client = r.NewClient(kiruna.WithBasicAuth("ops", "o"))
		r.target = r.newTarget(r.NewClient(kiruna.WithBasicAuth("ann", "a")))
		r.Deploy(rig.Till(2, "v1"))
		drained := r.surge(r.Client, "")
		r.Fails(r.scale(1), scale.ErrSkipped)
		r.OK(<-drained)
		r.OK(r.scale(1))
		r.OK(r.scale(3))
		r.wantActive("0:v1 1:v1 2:v1")
	}, auroratest.WithUsers(auroratest.User{Name: "ops", Password: "o", Admin: true},
		auroratest.User{Name: "ann", Password: "a", Roles: []string{"shop"}}))
}

func TestAScaleUpThatIsHeldUpStartsTheNewVersion(t *testing.T) {
	for killed, method := range map[int32]string{1: "startJobUpdate", 2: "addInstances"} {
		onScene(t, func(r *scene) {
			r.Create(rig.Till(3, "v1"))
			rig.Must(r.Client.KillInstances(r.Ctx, rig.TillKey, killed))
			time.Sleep(time.Minute)
			time.AfterFunc(3*time.Second, func() { // once the lease has been taken
				r.Server.Inject(auroratest.Fault{Method: method, Kind: auroratest.Transient, Delay: 20 * time.Second, Times: 1})
			})
			time.AfterFunc(7*time.Second, func() {
				job := rig.Till(3, "v2")
				job.Update.Only = []kiruna.InstanceRange{{}, {First: int(3 - killed), Last: int(3 - killed)}}
				request := rig.Must(job.UpdateRequest())
				rig.Must(r.Server.Admin().StartJobUpdate(r.Ctx, request, ""))
			})
			r.OK(r.scale(3))
			r.wantActive("0:v2 1:v2 2:v2")
		})
	}
}

func TestAScaleThatReadsAsADeployBeginsIsSkipped(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(1, "SLOWKILL"))
		time.Sleep(time.Hour)
		r.Server.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", Skip: 1, Times: 1, Delay: time.Second})
		request := rig.Must(rig.Till(1, "v2").UpdateRequest())
		time.AfterFunc(1500*time.Millisecond, func() { rig.Must(r.Server.Admin().StartJobUpdate(r.Ctx, request, "")) })
		r.Fails(r.scale(2), scale.ErrSkipped)
	})
}

func TestScaleUpsLeaveTheHistoryAlone(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Deploy(rig.Till(1, "v1"))
		r.Deploy(rig.Till(1, "v2"))
		for count := 2; count < 14; count++ {
			r.OK(r.scale(count))
		}
		time.Sleep(40 * time.Minute)
		_, err := history.FindRevert(r.Ctx, r.Client, rig.TillKey, "")
		r.OK(err)
	})
}

func TestAScaleUpThatCannotBePlacedHoldsNothing(t *testing.T) {
	for _, killed := range []int32{0, 2} { // with a gap, and without
		onScene(t, func(r *scene) {
			r.Create(rig.Till(3, "v1"))
			rig.Must(r.Client.KillInstances(r.Ctx, rig.TillKey, killed))
			r.OK(r.scale(5))
			time.Sleep(time.Second)
			status := r.status()
			r.Equal("status", []any{status.Ready, status.Count, status.Update}, []any{true, 5, kiruna.UpdateKey{}})
		}, roomForThree)
	}
}

func TestScaleUpDoesNotCopyAVersionThatWasGivenUp(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(3, "v1"))
		job := rig.Till(3, "v2")
		job.Update.BatchSize, job.Update.AutoPause = 2, true
		key := r.StartUpdate(job)
		time.Sleep(time.Minute)
		r.OK(r.Client.AbortJobUpdate(r.Ctx, key, ""))
		r.OK(r.scale(5))
		r.wantActive("0:v2 1:v2 2:v1 3:v1 4:v1")
	})
}

func TestScaleClearsASpareOfTheReleaseBeforeLeases(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(2, "v1"))
		request := rig.Must(rig.Till(4, "v1").UpdateRequest())
		request.Settings.UpdateOnlyTheseInstances = []*aurora.Range{{First: 3, Last: 3}}
		request.Metadata = []*aurora.Metadata{{Key: "kiruna.surge", Value: "3"}, {Key: "kiruna.scale", Value: "3"}}
		rig.Must(r.Client.StartJobUpdate(r.Ctx, request, ""))
		time.Sleep(time.Hour)
		r.Equal("count", r.status().Count, 2)
		r.OK(r.scale(3))
		r.wantActive("0:v1 1:v1 2:v1")
	})
}
