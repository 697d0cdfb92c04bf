package canary_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// TestSecondWriterAndCrashes plans, waits for approval and deploys, with a slow gate, through kills and lost replies.
// At any moment someone else deploys or scales the job, and a canary crashes. No update may do what its plan did not
// show, and none may begin a batch after its canary has crashed.
func TestSecondWriterAndCrashes(t *testing.T) {
	seen := map[string]int{}
	for seed := range seeds() {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := &writers{plans: map[string]*kiruna.Plan{}}
			w.rand, w.seen = rand.New(rand.NewPCG(seed, 1)), seen
			opts := []auroratest.Option{auroratest.WithSeed(seed)}
			if seed%3 == 2 {
				opts = append(opts, auroratest.WithVersion("0.22"))
			}
			onRig(t, w.run, opts...)
		})
	}
	t.Log(seen)
	for _, what := range []string{"stale plan", "crash at a pause", "crash at a gate", "passed"} {
		if seen[what] == 0 && seeds() >= 60 {
			t.Errorf("no schedule has %s", what)
		}
	}
}

type writers struct {
	schedule
	plans map[string]*kiruna.Plan // by the message of the run that approved it

	asking  bool            // whether the gate is being asked
	crashed kiruna.Progress // of the update, when a canary crashed that it had finished with
}

func (w *writers) upTo(seconds int) time.Duration {
	return time.Duration(w.rand.IntN(seconds*1000)) * time.Millisecond
}

func (w *writers) run(r *cluster) {
	w.cluster = r
	r.opts.Bake, r.opts.Rollback = shortBake, w.rand.IntN(2) == 0
	r.opts.Gate = w.gate(w.upTo(40))
	var others sync.WaitGroup
	writeAt, crashAt, write := w.upTo(30), w.upTo(150), w.rand.IntN(3)
	others.Go(func() {
		time.Sleep(writeAt)
		w.write(write)
	})
	others.Go(func() {
		time.Sleep(crashAt)
		w.crashCanary()
	})
	var err error
	for kills := w.rand.IntN(4); ; kills-- {
		_, err = w.attempt(kills > 0, w.planAndDeploy)
		if errors.Is(err, kiruna.ErrStale) {
			w.count("stale plan")
		} else if _, repeat := kiruna.Classify(err); !repeat && !errors.Is(err, context.Canceled) && !errors.Is(err, kiruna.ErrOutcomeUnknown) {
			break
		}
		r.OK(r.Ctx.Err())
	}
	others.Wait()
	if err == nil {
		w.count("passed")
	} else if kind, _ := kiruna.Classify(err); kind != kiruna.KindFailed && kind != kiruna.KindHeld {
		r.Fatal(err)
	}
	for _, e := range r.history() {
		w.checkEntry(e)
	}
}

func (w *writers) count(what string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen[what]++
}

func (w *writers) gate(takes time.Duration) func(context.Context, kiruna.Progress) (kiruna.Decision, error) {
	setAsking := func(asking bool) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.asking = asking
	}
	return func(ctx context.Context, _ kiruna.Progress) (kiruna.Decision, error) {
		setAsking(true)
		defer setAsking(false)
		select {
		case <-time.After(takes):
		case <-ctx.Done():
		}
		return kiruna.Continue, nil // even too late
	}
}

func (w *writers) planAndDeploy(ctx context.Context, c *kiruna.Client) (result canary.Result, err error) {
	opts := w.opts
	if opts.Plan, err = canary.Plan(ctx, c, till("v2"), opts); err != nil {
		return result, err
	}
	opts.Message = fmt.Sprint("run ", len(w.plans))
	w.plans[opts.Message] = opts.Plan
	time.Sleep(w.upTo(20))
	return canary.Deploy(ctx, c, till("v2"), opts)
}

// write makes one of the second writer's changes. An active update refuses it, which is no fault.
func (w *writers) write(which int) {
	switch which {
	case 0:
		hotfix := rig.Till(4, "hotfix")
		hotfix.Update = kiruna.Update{BatchSize: 4, NoWatch: true}
		_, _ = w.Client.Deploy(w.Ctx, hotfix, kiruna.DeployOptions{})
	case 1:
		_ = w.Client.AddInstances(w.Ctx, aurora.InstanceKey{JobKey: &rig.TillKey}, 2)
	case 2:
		_, _ = w.Client.KillInstances(w.Ctx, rig.TillKey, 3)
	}
}

// crashCanary crashes an instance that an active update of v2 has finished with, if there is one.
func (w *writers) crashCanary() {
	query := aurora.JobUpdateQuery{JobKey: &rig.TillKey, UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES}
	active, _ := w.Client.GetJobUpdateDetails(w.Ctx, query) // after a fault, nothing crashes
	if len(active) == 0 {
		return
	}
	p := kiruna.UpdateProgress(active[0])
	first := w.Task(rig.TillKey, p.Instances[0].ID)
	if p.Instances[0].State != kiruna.InstanceUpdated || first.Status != aurora.ScheduleStatus_RUNNING || rig.Version(first.Config) != "v2" {
		return
	}
	w.OK(w.Server.ReportTask(first.ID, aurora.ScheduleStatus_FAILED, "out of memory"))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.crashed = p
	if w.asking {
		w.seen["crash at a gate"]++
	} else if p.AutoPaused {
		w.seen["crash at a pause"]++
	}
}

func (w *writers) checkEntry(e history.Entry) {
	if plan := w.plans[e.Message]; plan != nil {
		w.Equal("what "+e.Message+" did, against its plan",
			fmt.Sprint(e.Added, e.Updated, e.Removed, e.Changes), fmt.Sprint(plan.Added, plan.Updated, plan.Removed, plan.Changes))
	}
	if e.Key == w.crashed.Key {
		reached := kiruna.UpdateProgress(rig.Must(w.Client.GetJobUpdate(w.Ctx, e.Key))).Batch
		w.Equal("the last batch to begin, against that of the crash", reached, w.crashed.Batch)
	}
}
