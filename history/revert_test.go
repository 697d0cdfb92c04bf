package history_test

import (
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
)

func (r *rig) tryRevert(to string, opts kiruna.DeployOptions) (kiruna.Progress, error) {
	revert, err := history.FindRevert(r.ctx, r.c, tillKey, to)
	if err != nil {
		return kiruna.Progress{}, err
	}
	return revert.Deploy(r.ctx, r.c, opts)
}

func (r *rig) revert(to string) kiruna.UpdateKey {
	r.Helper()
	p, err := r.tryRevert(to, kiruna.DeployOptions{})
	r.ok(err)
	return p.Key
}

func (r *rig) refuses(want error, phrases ...string) {
	r.Helper()
	_, err := r.tryRevert("", kiruna.DeployOptions{})
	r.fails(err, want, phrases...)
}

func (r *rig) running() (configs []*aurora.TaskConfig) {
	for _, task := range r.srv.Tasks() {
		if task.Status == aurora.ScheduleStatus_RUNNING {
			configs = append(configs, task.Config)
		}
	}
	return configs
}

func (r *rig) wantRunning(want string) {
	r.Helper()
	var versions []string
	for _, config := range r.running() {
		_, rest, _ := strings.Cut(config.ExecutorConfig.Data, "./till ")
		versions = append(versions, rest[:2])
	}
	r.equal("running", strings.Join(versions, " "), want)
}

func only(job kiruna.Job, instance int) kiruna.Job {
	job.Update.Only = []kiruna.InstanceRange{{First: instance, Last: instance}}
	return job
}

func TestRevertIsExact(t *testing.T) {
	onRig(t, func(r *rig) {
		request, err := till(2, "v1").UpdateRequest()
		r.ok(err)
		request.TaskConfig.ExecutorConfig.Data = " " + request.TaskConfig.ExecutorConfig.Data + "\n" // as no Job gives it
		_, err = r.c.DeployRequest(r.ctx, request, kiruna.DeployOptions{})
		r.ok(err)
		stored := r.running()[0]

		v2 := till(2, "v2")
		v2.Update = kiruna.Update{Batches: []int{1, 3}, Watch: 7 * time.Second, MaxFailedInstances: 1}
		p, err := r.c.Deploy(r.ctx, v2, kiruna.DeployOptions{KeepCount: true}) // which names the instances that it finds
		r.ok(err)
		r.scale(4)
		_, err = r.c.KillInstances(r.ctx, tillKey, 1)
		r.ok(err)
		time.Sleep(time.Second)

		key := r.revert("")
		r.equal("configurations", r.running(), []*aurora.TaskConfig{stored, stored, stored})
		settings := func(key kiruna.UpdateKey) *aurora.JobUpdateSettings {
			details, err := r.c.GetJobUpdate(r.ctx, key)
			r.ok(err)
			details.Update.Instructions.Settings.UpdateOnlyTheseInstances = nil
			return details.Update.Instructions.Settings
		}
		r.equal("settings", settings(key), settings(p.Key))
	})
}

func TestRevertNeverUndoesItself(t *testing.T) {
	onRig(t, func(r *rig) {
		v1 := r.deploy(till(2, "v1"))
		r.deploy(till(2, "v2"))
		r.deploy(till(2, "v3"))
		for _, tt := range []struct{ to, want string }{{"", "v2 v2"}, {v1.ID, "v1 v1"}} {
			held, err := r.tryRevert(tt.to, kiruna.DeployOptions{Gate: always(kiruna.Hold)})
			r.fails(err, kiruna.ErrHeld)
			r.equal("the update of the second run", r.revert(tt.to), held.Key)
			r.equal("the update of the third", r.revert(tt.to), kiruna.UpdateKey{})
			r.wantRunning(tt.want)
		}
		r.revert("") // one that named an update counts as a deploy
		r.wantRunning("v2 v2")
		r.deploy(till(2, "v4"))
		r.revert("")
		r.wantRunning("v2 v2")
	})
}

func TestRevertAfterADeployThatDidNotFinish(t *testing.T) {
	onRig(t, func(r *rig) {
		r.deploy(till(2, "v1"))
		r.deploy(till(2, "v2"))
		r.stop(till(2, "v3"), kiruna.Rollback)
		r.equal("the update after a rollback", r.revert(""), kiruna.UpdateKey{})

		held := r.stop(till(2, "v4"), kiruna.Hold)
		r.refuses(kiruna.ErrJobUpdating)
		r.ok(r.c.AbortJobUpdate(r.ctx, held, ""))
		r.revert("")
		r.wantRunning("v2 v2")

		r.ok(r.c.AbortJobUpdate(r.ctx, r.stop(till(2, "v5"), kiruna.Hold), ""))
		r.deploy(till(2, "v5")) // the same deploy, in a second update
		r.revert("")
		r.wantRunning("v2 v2")
	})
}

func TestEarlierInstancesDiffered(t *testing.T) {
	for name, last := range map[string]kiruna.Job{
		"both were replaced":          till(2, "v3"),
		"one was new already":         till(2, "v2"),
		"one was left with its third": only(till(2, "v3"), 1),
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				v1 := r.deploy(till(2, "v1"))
				r.deploy(only(till(2, "v2"), 0))
				r.deploy(last)
				r.refuses(history.ErrDiffered)
				r.revert(v1.ID)
				r.wantRunning("v1 v1")
			})
		})
	}
}

func TestNothingToGoBackTo(t *testing.T) {
	onRig(t, func(r *rig) {
		r.deploy(till(2, "v1"))
		r.refuses(kiruna.ErrNotFound, "no earlier configuration")
		r.deploy(till(2, "v2"))
		_, err := r.tryRevert(r.deploy(till(1, "v2")).ID, kiruna.DeployOptions{})
		r.fails(err, kiruna.ErrNotFound, "only removed instances")
		_, err = r.c.KillJob(r.ctx, tillKey)
		r.ok(err)
		r.refuses(kiruna.ErrNotFound, "no instances")
	})
}

func TestRevertToBeforeAnSLA(t *testing.T) {
	onRig(t, func(r *rig) {
		r.deploy(till(3, "v1"))
		r.ok(r.c.SetQuota(r.ctx, "shop", &aurora.ResourceAggregate{Resources: []*aurora.Resource{
			{NumCpus: new(10.0)}, {RamMb: new(int64(1000))}, {DiskMb: new(int64(1000))},
		}}))
		v2 := till(3, "v2")
		v2.Tier, v2.SLA, v2.Update.SLAAware = "preferred", &kiruna.SLAPolicy{Count: new(1), Duration: time.Second}, true
		r.deploy(v2)
		r.revert("")
		r.wantRunning("v1 v1 v1")
	})
}
