package scale_test

import (
	"errors"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/scale"
)

// replacements decides what an instance does after its first crash.
func replacements(outcomes map[int32]auroratest.Outcome) auroratest.Option {
	return auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome {
		if t.AncestorID == "" {
			return auroratest.Outcome{}
		}
		return outcomes[t.Instance]
	})
}

var (
	hangs        = auroratest.Outcome{Hang: true}
	crashesAgain = auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 8 * time.Second}
)

// crash fails the instances' tasks, and gives their replacements time to start.
func (r *scene) crash(instances ...int32) {
	r.Helper()
	for _, id := range instances {
		for _, task := range r.Server.Tasks() {
			if task.Instance == id && task.Status == aurora.ScheduleStatus_RUNNING {
				r.OK(r.Server.ReportTask(task.ID, aurora.ScheduleStatus_FAILED, "crash"))
			}
		}
	}
	time.Sleep(2 * time.Second)
}

func TestShrinkKeepsTheHealthy(t *testing.T) {
	for name, down := range map[string]auroratest.Outcome{"hanging": hangs, "running between crashes": crashesAgain} {
		for _, skew := range []time.Duration{0, time.Hour, -time.Hour} {
			t.Run(name+", clock off by "+skew.String(), func(t *testing.T) {
				onScene(t, func(r *scene) {
					r.Create(rig.Till(5, "v1"))
					r.crash(0, 1)
					err := r.scale(2)
					r.Fails(err, nil, "keep unhealthy instances 0-1 and kill healthy instances 2-4")
					r.Fails(err, scale.ErrSkipped)
					r.Equal("blames an update", errors.Is(err, kiruna.ErrJobUpdating), false)
					refusal, _ := errors.AsType[*scale.UnhealthyError](err)
					r.Equal("refusal", refusal, &scale.UnhealthyError{Unhealthy: []int32{0, 1}, Healthy: []int32{2, 3, 4}})
					r.Fails(r.target.Scale(r.Ctx, rig.TillKey, scale.Action{Count: 3, DryRun: true}), scale.ErrSkipped)
					r.Equal("writes", r.writes(), 0)

					r.OK(r.target.Scale(r.Ctx, rig.TillKey, scale.Action{Count: 2, UnhealthyFirst: true}))
					r.wantActive("2:v1 3:v1")
				}, replacements(map[int32]auroratest.Outcome{0: down, 1: down}), auroratest.WithClockSkew(skew))
			})
		}
	}
}

func TestShrinkKeepsAnInstanceThatHasJustRecovered(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(2, "v1"))
		r.crash(0, 1)
		r.Fails(r.scale(1), nil, "kill healthy instance 1")
	}, replacements(map[int32]auroratest.Outcome{0: hangs}))
}

func TestScaleUpCopiesWhatTheHealthyRun(t *testing.T) {
	for _, after := range []time.Duration{time.Second, 8 * time.Second} {
		onScene(t, func(r *scene) {
			r.Create(rig.Till(3, "v1"))
			bad := rig.Till(3, "bad")
			bad.Update = kiruna.Update{BatchSize: 2, NoRollback: true, Watch: time.Minute}
			_, err := r.Client.Deploy(r.Ctx, bad, kiruna.DeployOptions{})
			r.Fails(err, nil, "FAILED")
			time.Sleep(3 * time.Second)
			r.OK(r.scale(6))
			r.wantActive("0:bad 1:bad 2:v1 3:v1 4:v1 5:v1")
		}, auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome {
			if rig.Version(t.Config) == "bad" {
				return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: after}
			}
			return auroratest.Outcome{}
		}))
	}
}

func TestPlan(t *testing.T) {
	for name, tt := range map[string]struct {
		down   auroratest.Outcome // of instance 1, out of 4
		action scale.Action
		want   scale.Plan
		waits  []string
	}{
		"no change":            {hangs, scale.Action{Count: 4}, scale.Plan{}, nil},
		"up, with one version": {crashesAgain, scale.Action{Count: 6}, scale.Plan{Add: []int32{4, 5}}, nil},
		"half are healthy":     {crashesAgain, scale.Action{Count: 2}, scale.Plan{Kill: []int32{2, 3}}, nil},
		"unhealthy first":      {hangs, scale.Action{Count: 2, UnhealthyFirst: true}, scale.Plan{Kill: []int32{1, 3}}, nil},
		"recovered": {auroratest.Outcome{}, scale.Action{Count: 3, UnhealthyFirst: true}, scale.Plan{Kill: []int32{3}},
			[]string{"waiting 10s to see whether instance 1, which crashed lately, can stay up"}},
	} {
		t.Run(name, func(t *testing.T) {
			onScene(t, func(r *scene) {
				r.Create(rig.Till(4, "v1"))
				r.crash(1)
				var waits []string
				tt.action.OnWait = func(w scale.Wait) { waits = append(waits, w.String()) }
				plan, err := r.target.Plan(r.Ctx, rig.TillKey, tt.action)
				r.OK(err)
				r.Equal("plan", plan, tt.want)
				r.Equal("waits", waits, tt.waits)
				r.Equal("writes", r.writes(), 0)
			}, replacements(map[int32]auroratest.Outcome{1: tt.down}))
		})
	}
}

func TestAJobThatIsAllDownCanBeScaled(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(3, "v1"))
		r.crash(0, 1, 2)
		r.OK(r.scale(1))
		r.OK(r.scale(2))
		r.wantActive("0:v1 1:v1")
	}, replacements(map[int32]auroratest.Outcome{0: hangs, 1: hangs, 2: hangs}))
}

func TestScaleUpSaysThatItWaitsForDyingIDs(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(4, "SLOWKILL"))
		r.OK(r.scale(1))
		var waits []string
		r.OK(r.target.Scale(r.Ctx, rig.TillKey, scale.Action{Count: 3, OnWait: func(w scale.Wait) { waits = append(waits, w.String()) }}))
		r.Equal("waits", waits, []string{"waiting up to 1m0s for the kill of instances 1-3 to finish, to reuse the ids"})
	})
}
