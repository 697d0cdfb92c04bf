package history_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/scale"
)

func till(instances int, version string) kiruna.Job {
	job := rig.Till(instances, version)
	job.Update.AutoPause = true
	return job
}

// cluster is a rig whose client logs in.
type cluster struct{ *rig.Rig }

func onRig(t *testing.T, test func(*cluster), opts ...auroratest.Option) {
	t.Helper()
	rig.Run(t, func(r *rig.Rig) {
		r.Client = r.NewClient(kiruna.WithBasicAuth("ana", "pw"))
		test(&cluster{r})
	}, append(opts, auroratest.WithLogin("ana", "pw"))...)
}

func (r *cluster) deploy(job kiruna.Job) kiruna.UpdateKey {
	r.Helper()
	p, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{Message: job.Processes[0].Command})
	r.OK(err)
	return p.Key
}

// stop deploys one batch, and then gives the gate's answer.
func (r *cluster) stop(job kiruna.Job, answer kiruna.Decision) kiruna.UpdateKey {
	r.Helper()
	p, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{Gate: always(answer)})
	r.Fails(err, nil)
	return p.Key
}

func always(answer kiruna.Decision) func(context.Context, kiruna.Progress) (kiruna.Decision, error) {
	return func(context.Context, kiruna.Progress) (kiruna.Decision, error) { return answer, nil }
}

func (r *cluster) scale(count int) {
	r.Helper()
	target := scale.NewTarget(r.Client)
	defer target.Close()
	r.OK(target.Scale(r.Ctx, rig.TillKey, scale.Action{Count: count}))
	time.Sleep(5 * time.Second)
}

func (r *cluster) read() history.History {
	r.Helper()
	h, err := history.Read(r.Ctx, r.Client, rig.TillKey)
	r.OK(err)
	return h
}

func TestRead(t *testing.T) {
	onRig(t, func(r *cluster) {
		_, err := history.Read(r.Ctx, r.Client, rig.TillKey)
		r.Fails(err, kiruna.ErrNotFound, "cron job")
		_, err = history.FindRevert(r.Ctx, r.Client, rig.TillKey, "")
		r.Fails(err, kiruna.ErrNotFound, "cron job")

		v1 := r.deploy(till(2, "v1"))
		began := time.Now()
		r.deploy(till(3, "v2"))
		r.scale(4)
		r.deploy(till(5, "v2"))
		shrink := r.deploy(till(2, "v2"))
		r.revert(v1.ID)
		r.stop(till(2, "v3"), kiruna.Rollback)
		r.stop(till(2, "v4"), kiruna.Hold)

		h := r.read()
		var got []string
		for _, e := range h.Entries {
			got = append(got, fmt.Sprintf("%s %s +%v ~%v -%v %s", e.Kind, e.Status, e.Added, e.Updated, e.Removed, e.Reason))
		}
		r.Equal("entries", got, []string{
			"deploy ROLL_FORWARD_PAUSED +[] ~[0 1] -[] ",
			"deploy ROLLED_BACK +[] ~[0 1] -[] The gate rejected batch 1",
			"revert ROLLED_FORWARD +[] ~[0 1] -[] ",
			"scale ROLLED_FORWARD +[] ~[] -[2 3 4] ",
			"scale ROLLED_FORWARD +[4] ~[] -[] ",
			"deploy ROLLED_FORWARD +[2] ~[0 1] -[] ",
			"deploy ROLLED_FORWARD +[0 1] ~[] -[] ",
		})
		r.Equal("incomplete", h.Incomplete, false)
		r.Equal("the end of an active update", h.Entries[0].Ended, time.Time{})
		r.Equal("what the revert undoes", h.Entries[2].Undoes, shrink)

		e := h.Entries[5]
		r.Equal("who and why", e.User+": "+e.Message, "ana: ./till v2")
		r.Equal("whether the times are right", e.Started.Sub(began).Abs() < time.Second && e.Ended.Sub(e.Started) > 6*time.Second, true)
		r.Equal("changes", fmt.Sprint(e.Changes), `[{[0 1] [~ executorConfig.data.task.processes.serve.cmdline: "./till v1" -> "./till v2"]}]`)
		text, err := json.Marshal(h)
		r.OK(err)
		r.Equal("whether the JSON has a null", strings.Contains(string(text), "null"), false)
	})
}

func TestPruned(t *testing.T) {
	onRig(t, func(r *cluster) {
		v1 := r.deploy(till(1, "v1"))
		r.deploy(till(1, "v2"))
		for count := range 10 {
			request := rig.Must(till(count+2, "v2").UpdateRequest()) // a scale-up of an earlier release
			request.Metadata = []*aurora.Metadata{{Key: task.ScaleKey, Value: fmt.Sprint(count + 2)}}
			_, err := r.Client.StartJobUpdate(r.Ctx, request, "")
			r.OK(err)
			time.Sleep(time.Minute)
		}
		time.Sleep(time.Hour)
		h := r.read()
		r.Equal("entries, incomplete", fmt.Sprint(len(h.Entries), h.Incomplete), "10 true")
		_, err := history.FindRevert(r.Ctx, r.Client, rig.TillKey, "")
		r.Fails(err, kiruna.ErrNotFound, "no deploy is on record", "pruned")

		r.deploy(till(1, "v3"))
		_, err = history.FindRevert(r.Ctx, r.Client, rig.TillKey, v1.ID)
		r.Fails(err, kiruna.ErrNotFound, v1.ID, "pruned")
	})
}

func TestJobCreatedWithoutAnUpdate(t *testing.T) {
	onRig(t, func(r *cluster) {
		config, err := till(2, "v1").Config()
		r.OK(err)
		r.OK(r.Client.CreateJob(r.Ctx, config))
		r.Equal("history", r.read(), history.History{Incomplete: true})
		r.deploy(till(2, "v2"))
		r.Equal("incomplete", r.read().Incomplete, true)
		r.revert("")
		r.wantRunning("v1 v1")
	})
}

func TestSpareOfADrainIsLeftOut(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.deploy(till(1, "v1"))
		request, err := till(2, "v1").UpdateRequest()
		r.OK(err)
		request.Metadata = []*aurora.Metadata{{Key: task.SurgeKey, Value: "1 agent-01"}, {Key: task.ScaleKey, Value: "2"}}
		_, err = r.Client.StartJobUpdate(r.Ctx, request, "")
		r.OK(err)
		r.Equal("entries", len(r.read().Entries), 1)
	})
}

func TestLeasesAreLeftOut(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.deploy(till(1, "v1"))
		held, err := lease.Of(r.Client).Take(r.Ctx, rig.TillKey, lease.Purpose{Operation: "restart"}, nil)
		r.OK(err)
		defer held.Release(r.Ctx)
		r.Equal("entries", len(r.read().Entries), 1)
	})
}

func TestDecisions(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.deploy(till(3, "v1"))
		_, err := r.Client.Deploy(r.Ctx, till(3, "v2"), kiruna.DeployOptions{
			Gate: func(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
				if p.Batch == 1 {
					kiruna.Decided(ctx, "bo", "looks fine")
					return kiruna.Continue, nil
				}
				kiruna.Decided(ctx, "cy", "slow")
				return kiruna.Rollback, nil
			},
		})
		r.Fails(err, nil)
		var got []string
		for _, d := range r.read().Entries[0].Decisions {
			got = append(got, fmt.Sprintf("%s %s: %s", d.Status, d.User, d.Message))
		}
		r.Equal("decisions", got, []string{
			"ROLLING_FORWARD ana: Batch 1 approved by bo: looks fine",
			"ROLLING_BACK ana: Batch 2 rejected by cy: slow",
		})
	})
}

func TestSecretsAreMasked(t *testing.T) {
	onRig(t, func(r *cluster) {
		for _, n := range []string{"1", "2"} {
			job := till(1, "v1 --db postgres://app:hunter"+n+"@db -x hunter-variable"+n)
			job.Secrets = []string{"hunter-variable" + n, "hunter-fetch" + n, "hunter-note" + n}
			job.URIs = []kiruna.FetchURI{{URI: "https://z/hunter-fetch" + n}, {URI: "https://a/till.tgz"}}
			job.Metadata = []kiruna.KeyValue{{Key: "z", Value: "hunter-note" + n}, {Key: "a", Value: "b"}}
			r.Deploy(job)
		}
		without := rig.Must(r.Client.Plan(r.Ctx, till(1, "v3")))
		plan := rig.Must(r.find().Plan(r.Ctx, r.Client, kiruna.DeployOptions{}))
		r.revert("")
		h := r.read()
		for _, shown := range []string{plan.String(), without.String(), fmt.Sprint(h), string(rig.Must(json.Marshal(h)))} {
			r.Says(shown, "cmdline")
			r.Equal("whether a secret shows", strings.Contains(shown, "hunter"), false)
		}
	})
}
