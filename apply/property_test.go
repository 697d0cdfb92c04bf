package apply_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

var schedules = flag.Int("schedules", 0, "how many seeds each property test tries")

const bake = 8 * time.Second

// TestKillsAndLostReplies kills runs at random requests and times, loses replies, and runs again. In half of the
// schedules one instance of one job crashes after the scheduler has accepted it, which only a bake can see.
// The verdict is taken from the scheduler's records.
func TestKillsAndLostReplies(t *testing.T) {
	var kills, lost, resumed, rejudged int
	seeds := cmp.Or(*schedules, rig.Seeds(24))
	for seed := range uint64(seeds) {
		rng := rand.New(rand.NewPCG(seed, 0))
		s := &schedule{rng: rng, bad: "", badInstance: rng.Int32N(3), gated: map[string]int{}}
		if seed%2 == 1 {
			s.bad = fmt.Sprint("s", rng.IntN(3))
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			onRig(t, s.run, auroratest.WithSeed(seed), auroratest.WithOutcomes(s.outcome))
		})
		kills, lost, resumed, rejudged = kills+s.kills, lost+s.lost, resumed+s.resumed, rejudged+s.rejudged
	}
	t.Logf("%d kills, %d writes with a lost reply, %d updates resumed, %d jobs judged again", kills, lost, resumed, rejudged)
	if min(kills, lost, resumed, rejudged) == 0 && seeds >= 20 {
		t.Error("the schedules miss one of those cases")
	}
}

type schedule struct {
	*scene
	rng         *rand.Rand
	bad         string // the job that crashes, if any
	badInstance int32

	mu    sync.Mutex
	gated map[string]int // the last batch that the gate passed, by job

	kills, lost, resumed, rejudged int
}

func isNew(task auroratest.Task) bool {
	return strings.Contains(task.Config.ExecutorConfig.Data, "./v2")
}

func (s *schedule) outcome(task auroratest.Task) auroratest.Outcome {
	if task.Job.Name == s.bad && task.Instance == s.badInstance && isNew(task) {
		return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: bake / 2}
	}
	return auroratest.Outcome{}
}

func (s *schedule) run(r *scene) {
	s.scene = r
	r.given(append(services(3, "./v1"), service("old", "./v1"), cron("report", "./v1"))...)
	jobs := append(services(3, "./v2"), cron("report", "./v2"))
	jobs[0].Update.AutoPause, jobs[1].Update.AutoPause = true, true // s2 is judged only after its update
	opts := pruning
	opts.Parallel, opts.Deploy = 1+s.rng.IntN(3), s.deployOptions

	err := errors.New("not run")
	for tries := 0; err != nil && tries < 8; tries++ {
		err = s.disturb(func(ctx context.Context, c *kiruna.Client) error { return s.apply(ctx, c, jobs, opts) })
		if err != nil {
			time.Sleep(time.Duration(s.rng.IntN(3)) * time.Duration(s.rng.Int64N(int64(bake))))
		}
	}
	if err != nil {
		_, err = r.plan(opts, jobs...).Run(r.Ctx)
	}
	if (err == nil) != (s.bad == "") {
		r.Fatalf("the job that crashes is %q, and the last run gave: %v", s.bad, err)
	}
	for _, job := range jobs[:3] {
		s.checkUpdates(job, err == nil)
	}
	for _, task := range r.Server.Tasks() {
		if task.Job.Name == s.bad && s.bad != "s2" && task.Instance > s.badInstance && isNew(task) {
			r.Fatalf("instance %d of %s was updated after a failed canary", task.Instance, s.bad)
		}
	}
	if s.bad != "" {
		if n := r.Server.Count("killTasks"); n > 0 {
			r.Fatal("a job was pruned after a failed canary")
		}
	} else if r.wantJobs(r.Rig, "report s0 s1 s2"); r.plan(opts, jobs...).Pending() {
		r.Fatal("changes are pending")
	}
	for _, call := range r.Server.Calls("startJobUpdate", "resumeJobUpdate", "killTasks", "scheduleCronJob") {
		if call.Applied && call.Status != 200 {
			s.lost++
		}
	}
}

func (s *schedule) deployOptions(key apply.Key) canary.Options {
	opts := canary.Options{Bake: bake}
	opts.Gate = func(_ context.Context, p kiruna.Progress) (kiruna.Decision, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if last := s.gated[key.Job.Name]; p.Batch > last+1 {
			s.Errorf("%s: the gate was asked about batch %d after batch %d", key, p.Batch, last)
		}
		s.gated[key.Job.Name] = p.Batch
		return kiruna.Continue, nil
	}
	return opts
}

// disturb does some work in a new process, which loses some replies and is killed at some request or time.
func (s *schedule) disturb(work func(context.Context, *kiruna.Client) error) error {
	methods := []string{"", "", "startJobUpdate", "resumeJobUpdate", "killTasks", "scheduleCronJob", "createJob"}
	kinds := []auroratest.FaultKind{auroratest.DropAfter, auroratest.CutReply, auroratest.StatusAfter, auroratest.PersistAfter, auroratest.DropBefore}
	for range s.rng.IntN(7) {
		fault := auroratest.Fault{Method: methods[s.rng.IntN(len(methods))], Kind: kinds[s.rng.IntN(len(kinds))], Times: 1 + s.rng.IntN(2)}
		if fault.Method == "" {
			fault.Skip = s.rng.IntN(100)
		}
		fault.ReplyDelay = time.Duration(s.rng.IntN(2)) * time.Second // so that a kill can fall between a write and its reply
		fault.Delay = time.Duration(s.rng.IntN(2)) * time.Second      // or between its sending and its arrival
		defer s.Server.Inject(fault)()
	}
	ctx, kill := context.WithTimeout(s.Ctx, time.Duration(s.rng.Int64N(int64(5*bake))))
	defer kill()
	var left atomic.Int64
	left.Store(1 + s.rng.Int64N(200))
	c, die := s.NewProcess(kiruna.WithAttemptHook(func(context.Context, kiruna.Attempt) {
		if left.Add(-1) == 0 {
			kill()
		}
	}))
	context.AfterFunc(ctx, die)
	err := work(ctx, c)
	if ctx.Err() != nil {
		s.kills++
	}
	return err
}

func (s *schedule) apply(ctx context.Context, c *kiruna.Client, jobs []kiruna.Job, opts apply.Options) error {
	opts.Connect = func(string) (*kiruna.Client, error) { return c, nil }
	opts.OnStart = func(step apply.Step) {
		if step.Action == apply.Resume {
			s.resumed++
		} else if step.Action == apply.Keep && step.Service != nil {
			s.rejudged++
		}
	}
	plan, err := apply.NewPlan(ctx, jobs, opts)
	if err == nil {
		_, err = plan.Run(ctx)
	}
	return err
}

// checkUpdates checks that a job had one update at most, and that each of its batches had a whole bake.
func (s *schedule) checkUpdates(job kiruna.Job, succeeded bool) {
	updates, err := s.Client.GetJobUpdateSummaries(s.Ctx, aurora.JobUpdateQuery{JobKey: new(job.Key())})
	s.OK(err)
	if n := len(updates) - 1; n > 1 || n == 0 && succeeded { // one set the scene
		s.Fatalf("%s had %d updates", job.Name, n)
	} else if n == 0 {
		return
	}
	details, err := s.Client.GetJobUpdate(s.Ctx, kiruna.UpdateKeyOf(updates[0].Key))
	s.OK(err)
	resumes := 0
	for i, event := range details.UpdateEvents {
		until := time.Now()
		if i+1 < len(details.UpdateEvents) {
			until = time.UnixMilli(details.UpdateEvents[i+1].TimestampMs)
		} else if !succeeded {
			break
		}
		if event.Status == aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED {
			resumes++
		}
		if lasted := until.Sub(time.UnixMilli(event.TimestampMs)); event.Status != aurora.JobUpdateStatus_ROLLING_FORWARD && lasted < bake {
			s.Fatalf("%s was %s for only %v before it was passed", job.Name, event.Status, lasted)
		}
	}
	if s.gated[job.Name] < resumes {
		s.Fatalf("%s was resumed %d times, and its gate passed %d batches", job.Name, resumes, s.gated[job.Name])
	}
}
