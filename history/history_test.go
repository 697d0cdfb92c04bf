package history_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/scale"
)

func till(instances int, version string) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: instances, CPU: 1, RAM: 64, Disk: 64,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till " + version}},
		Update:    kiruna.Update{Watch: 2 * time.Second, AutoPause: true},
	}
}

var tillKey = till(1, "").Key()

// rig is a fake cluster and a client, on the fake clock.
type rig struct {
	*testing.T
	ctx context.Context
	srv *auroratest.Server
	c   *kiruna.Client
}

func onRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		srv := auroratest.Start(t, auroratest.WithInMemory(), auroratest.WithLogin("ana", "pw"))
		c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(srv.Client()), kiruna.WithBasicAuth("ana", "pw"))
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Hour)
		defer cancel()
		r := &rig{t, ctx, srv, c}
		r.ok(err)
		defer c.Close()
		test(r)
	})
}

func (r *rig) deploy(job kiruna.Job) kiruna.UpdateKey {
	r.Helper()
	p, err := r.c.Deploy(r.ctx, job, kiruna.DeployOptions{Message: job.Processes[0].Command})
	r.ok(err)
	return p.Key
}

// stop deploys one batch, and then gives the gate's answer.
func (r *rig) stop(job kiruna.Job, answer kiruna.Decision) kiruna.UpdateKey {
	r.Helper()
	p, err := r.c.Deploy(r.ctx, job, kiruna.DeployOptions{Gate: always(answer)})
	r.fails(err, nil)
	return p.Key
}

func always(answer kiruna.Decision) func(context.Context, kiruna.Progress) (kiruna.Decision, error) {
	return func(context.Context, kiruna.Progress) (kiruna.Decision, error) { return answer, nil }
}

func (r *rig) scale(count int) {
	r.Helper()
	target := scale.NewTarget(r.c)
	defer target.Close()
	r.ok(target.Scale(r.ctx, tillKey, scale.Action{Count: count}))
	time.Sleep(5 * time.Second)
}

func (r *rig) read() history.History {
	r.Helper()
	h, err := history.Read(r.ctx, r.c, tillKey)
	r.ok(err)
	return h
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		r.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// fails checks that err matches want, unless that is nil, and says each of the phrases.
func (r *rig) fails(err, want error, phrases ...string) {
	r.Helper()
	if err == nil || want != nil && !errors.Is(err, want) {
		r.Fatalf("got error %v, want one that matches %v", err, want)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			r.Fatalf("error %q does not say %q", err, phrase)
		}
	}
}

func TestRead(t *testing.T) {
	onRig(t, func(r *rig) {
		_, err := history.Read(r.ctx, r.c, tillKey)
		r.fails(err, kiruna.ErrNotFound, "cron job")
		_, err = history.FindRevert(r.ctx, r.c, tillKey, "")
		r.fails(err, kiruna.ErrNotFound, "cron job")

		r.deploy(till(2, "v1"))
		began := time.Now()
		v2 := r.deploy(till(3, "v2"))
		r.scale(4)
		r.deploy(till(5, "v2"))
		r.deploy(till(2, "v2"))
		r.revert("")
		r.stop(till(2, "v3"), kiruna.Rollback)
		r.stop(till(2, "v4"), kiruna.Hold)

		h := r.read()
		var got []string
		for _, e := range h.Entries {
			got = append(got, fmt.Sprintf("%s %s +%v ~%v -%v %s", e.Kind, e.Status, e.Added, e.Updated, e.Removed, e.Reason))
		}
		r.equal("entries", got, []string{
			"deploy ROLL_FORWARD_PAUSED +[] ~[0 1] -[] ",
			"deploy ROLLED_BACK +[] ~[0 1] -[] The gate rejected batch 1",
			"revert ROLLED_FORWARD +[] ~[0 1] -[] ",
			"scale ROLLED_FORWARD +[] ~[] -[2 3 4] ",
			"scale ROLLED_FORWARD +[4] ~[] -[] ",
			"scale ROLLED_FORWARD +[3] ~[] -[] ",
			"deploy ROLLED_FORWARD +[2] ~[0 1] -[] ",
			"deploy ROLLED_FORWARD +[0 1] ~[] -[] ",
		})
		r.equal("incomplete", h.Incomplete, false)
		r.equal("the end of an active update", h.Entries[0].Ended, time.Time{})
		r.equal("what the revert undoes", h.Entries[2].Undoes, v2)

		e := h.Entries[6]
		r.equal("who and why", e.User+": "+e.Message, "ana: ./till v2")
		r.equal("whether the times are right", e.Started.Sub(began).Abs() < time.Second && e.Ended.Sub(e.Started) > 6*time.Second, true)
		r.equal("changes", fmt.Sprint(e.Changes), `[{[0 1] [~ executorConfig.data.task.processes.serve.cmdline: "./till v1" -> "./till v2"]}]`)
		text, err := json.Marshal(h)
		r.ok(err)
		r.equal("whether the JSON has a null", strings.Contains(string(text), "null"), false)
	})
}

func TestPruned(t *testing.T) {
	onRig(t, func(r *rig) {
		v1 := r.deploy(till(1, "v1"))
		r.deploy(till(1, "v2"))
		for count := range 10 {
			r.scale(count + 2)
		}
		time.Sleep(time.Hour)
		h := r.read()
		r.equal("entries, incomplete", fmt.Sprint(len(h.Entries), h.Incomplete), "10 true")
		_, err := history.FindRevert(r.ctx, r.c, tillKey, "")
		r.fails(err, kiruna.ErrNotFound, "no deploy is on record", "pruned")

		r.deploy(till(1, "v3"))
		_, err = history.FindRevert(r.ctx, r.c, tillKey, v1.ID)
		r.fails(err, kiruna.ErrNotFound, v1.ID, "pruned")
	})
}

func TestJobCreatedWithoutAnUpdate(t *testing.T) {
	onRig(t, func(r *rig) {
		config, err := till(2, "v1").Config()
		r.ok(err)
		r.ok(r.c.CreateJob(r.ctx, config))
		r.equal("history", r.read(), history.History{Incomplete: true})
		r.deploy(till(2, "v2"))
		r.equal("incomplete", r.read().Incomplete, true)
		r.revert("")
		r.wantRunning("v1 v1")
	})
}

func TestSpareOfADrainIsLeftOut(t *testing.T) {
	onRig(t, func(r *rig) {
		r.deploy(till(1, "v1"))
		request, err := till(2, "v1").UpdateRequest()
		r.ok(err)
		request.Metadata = []*aurora.Metadata{{Key: task.SurgeKey, Value: "1 agent-01"}, {Key: task.ScaleKey, Value: "2"}}
		_, err = r.c.StartJobUpdate(r.ctx, request, "")
		r.ok(err)
		r.equal("entries", len(r.read().Entries), 1)
	})
}
