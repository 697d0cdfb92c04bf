package apply_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/scale"
)

// TestWhatWasApprovedIsWhatRuns applies a migration and two services through kills and lost replies, while a second
// writer hotfixes and scales the services, and applies the same files. In a third of the schedules one service crashes,
// and in another third the migration fails once. The verdict is taken from the scheduler's records.
func TestWhatWasApprovedIsWhatRuns(t *testing.T) {
	var stale, migrationKills int
	seeds := cmp.Or(*schedules, rig.Seeds(24))
	for seed := range uint64(seeds) {
		w := &writers{plans: map[string]*apply.Plan{}, crashes: seed%3 == 1, failsOnce: seed%3 == 2}
		w.rng = rand.New(rand.NewPCG(seed, 1))
		w.migrationTime = time.Duration(1+w.rng.IntN(20)) * time.Second / 2
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			onRig(t, w.run, auroratest.WithSeed(seed), auroratest.WithOutcomes(w.outcome), auroratest.WithTaskHook(w.observe))
		})
		stale += w.stale
		migrationKills += w.migrationKills
	}
	t.Logf("%d jobs had changed since their plan, and %d runs were killed in a migration", stale, migrationKills)
	if min(stale, migrationKills) == 0 && seeds >= 20 {
		t.Error("the schedules miss one of those cases")
	}
}

type writers struct {
	schedule
	crashes, failsOnce bool
	migrationTime      time.Duration

	plans    map[string]*apply.Plan // by the message of their updates
	migrated bool
	faults   []string

	checked, stale, migrationKills int
}

func (w *writers) outcome(t auroratest.Task) auroratest.Outcome {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case t.Job.Name == "migrate" && w.failsOnce:
		w.failsOnce = false
		return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: w.migrationTime}
	case t.Job.Name == "migrate":
		return auroratest.Outcome{Exit: aurora.ScheduleStatus_FINISHED, After: w.migrationTime}
	case t.Job.Name == "s1" && isNew(t) && w.crashes:
		return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: bake / 2}
	}
	return auroratest.Outcome{}
}

func (w *writers) observe(change auroratest.TaskChange) {
	w.mu.Lock()
	defer w.mu.Unlock()
	created := change.From == aurora.ScheduleStatus_INIT
	switch name := change.Job.Name; {
	case name == "migrate" && change.Status == aurora.ScheduleStatus_FINISHED:
		w.migrated = true
	case name == "migrate" && created && w.migrated:
		w.faults = append(w.faults, "the migration ran again after it had finished")
	case name == "s0" && created && isNew(change.Task) && !w.migrated:
		w.faults = append(w.faults, "the service was changed before its migration had finished")
	}
}

func (w *writers) run(r *scene) {
	w.scene = r
	r.given(services(2, "./v1")...)
	jobs := append(services(2, "./v2"), oneOff("migrate", "./v2"))
	jobs[0] = after(jobs[0], "migrate")
	for i := range 2 {
		jobs[i].Update.AutoPause = true
		jobs[i].Release.Bake = bake
		jobs[i].Release.OnFailure = []string{"hold", "rollback"}[w.rng.IntN(2)]
	}

	var second sync.WaitGroup
	rng := rand.New(rand.NewPCG(w.rng.Uint64(), 2))
	second.Go(func() { w.writeBeside(rng, jobs) })
	for range 6 {
		question := time.Duration(w.rng.IntN(2)*w.rng.IntN(20)) * time.Second
		_ = w.disturb(func(ctx context.Context, c *kiruna.Client) error { return w.apply(ctx, c, jobs, question) })
	}
	second.Wait()
	time.Sleep(time.Minute)
	err := w.apply(r.Ctx, r.Client, jobs, 0)
	if err != nil && !w.crashes { // it may have met the migration's one failure
		err = w.apply(r.Ctx, r.Client, jobs, 0)
	}
	if (err != nil) != w.crashes {
		r.Fatalf("a service crashes: %v; the last run gave: %v", w.crashes, err)
	}
	r.Equal("faults", w.faults, []string{})
	r.Equal("s0 is pending", r.plan(apply.Options{}, jobs...).Steps[0].Action != apply.Keep, false)
	w.checkUpdates()
	r.Equal("some updates were checked", w.checked > 0, true)
}

// apply plans, waits as for a person's answer, and runs.
func (w *writers) apply(ctx context.Context, c *kiruna.Client, jobs []kiruna.Job, question time.Duration) error {
	var opts canary.Options
	plan, err := apply.NewPlan(ctx, jobs, apply.Options{
		Connect:   func(string) (*kiruna.Client, error) { return c, nil },
		Deploy:    func(apply.Key) canary.Options { return opts },
		KeepGoing: true,
	})
	if err != nil {
		return err
	}
	w.mu.Lock()
	opts.Message = fmt.Sprintf("plan-%d", len(w.plans))
	w.plans[opts.Message] = plan
	w.mu.Unlock()
	time.Sleep(question)
	results, err := plan.Run(ctx)

	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil && strings.Contains(err.Error(), "plan again") {
		w.stale++
	}
	if results[2].Outcome == apply.Stopped {
		w.migrationKills++
	}
	return err
}

// writeBeside is the second writer. Its errors are part of the schedule: it is refused whenever an update holds a job.
func (w *writers) writeBeside(rng *rand.Rand, jobs []kiruna.Job) {
	c := w.NewClient()
	target := scale.NewTarget(c)
	defer target.Close()
	for i := range 5 {
		time.Sleep(time.Duration(rng.Int64N(int64(2 * bake))))
		hotfix := service(fmt.Sprint("s", rng.IntN(2)), fmt.Sprint("./hotfix", i))
		switch ctx := w.Within(2 * time.Minute); rng.IntN(5) {
		case 0:
			_ = w.apply(ctx, c, jobs, 0)
		case 1, 2:
			_ = target.Scale(ctx, hotfix.Key(), scale.Action{Count: 2 + rng.IntN(4)})
		default:
			_, _ = c.Deploy(ctx, hotfix, kiruna.DeployOptions{})
		}
	}
}

// checkUpdates compares each update of a plan with that plan, and checks that a crashing version got no further than
// its canary.
func (w *writers) checkUpdates() {
	updates, err := w.Client.GetJobUpdateDetails(w.Ctx, aurora.JobUpdateQuery{Role: new("shop")})
	w.OK(err)
	for _, update := range updates {
		message := planName.FindString(update.UpdateEvents[0].GetMessage())
		desired := update.Update.Instructions.DesiredState
		job := *update.Update.Summary.Key.Job
		plan := w.plans[message]
		if plan == nil {
			continue // a hotfix, a scale-up, or a canary's revert
		}
		w.checked++
		if desired == nil { // it only removes instances
			desired = new(aurora.InstanceTaskConfig)
		}
		shown := plan.Steps[slices.IndexFunc(plan.Steps, func(s apply.Step) bool { return s.Key.Job == job })].Service
		for _, id := range rig.Must(task.RangeIDs(desired.Instances)) {
			if !slices.Contains(shown.Added, id) && !slices.Contains(shown.Updated, id) {
				w.Fatalf("instance %d got the new version, under the plan:\n%s", id, shown)
			}
		}
		for _, before := range update.Update.Instructions.InitialState {
			old := command.FindString(before.Task.ExecutorConfig.Data)
			for _, id := range rig.Must(task.RangeIDs(before.Instances)) {
				showsIt := func(c kiruna.ConfigChange) bool {
					return slices.Contains(c.Instances, id) && strings.Contains(string(c.Fields[0].Old), old)
				}
				kept := task.InRanges(desired.Instances, id)
				if kept && !slices.ContainsFunc(shown.Changes, showsIt) || !kept && !slices.Contains(shown.Removed, id) {
					w.Fatalf("instance %d lost %s, under the plan:\n%s", id, old, shown)
				}
			}
		}
		touched := map[int32]bool{}
		for _, event := range update.InstanceEvents {
			if task.InRanges(desired.Instances, event.InstanceId) {
				touched[event.InstanceId] = true
			}
		}
		if w.crashes && job.Name == "s1" && len(touched) > 1 {
			w.Fatalf("a version that crashes reached the instances %v", touched)
		}
	}
}

var (
	planName = regexp.MustCompile(`plan-\d+`)
	command  = regexp.MustCompile(`\./\w+`)
)
