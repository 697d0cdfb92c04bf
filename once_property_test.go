package kiruna_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

var schedules = flag.Int("schedules", 0, "how many random schedules TestWritesAtMostOnce runs, if not 600")

// promise is what docs/reference/reliability.md says of a write whose reply was lost. The test states it for each write, and does
// not take it from the code under test.
type promise int

const (
	neverResent      promise = iota
	resentIfHarmless         // not if it took effect, nor after someone else's write that it would undo
	alwaysResent
)

// trialWrite is a write, the scene that it needs, and a count of its effects in the fake's state.
type trialWrite struct {
	method  string
	promise promise
	scene   func(*writeRig)
	call    func(context.Context, *writeRig) error
	effects func(*writeRig) int // nil to count the calls that the fake accepted
}

// secondWriters holds, for some RPCs, someone else's write that a second copy would undo, or that would let it take
// effect again.
var secondWriters = map[string]func(*writeRig) (*aurora.Response, error){
	"createJob":     killAll,
	"startCronJob":  killAll,
	"addInstances":  addInstance,
	"restartShards": addInstance,
	"killTasks":     addInstance,
	"startJobUpdate": func(r *writeRig) (*aurora.Response, error) {
		if resp, _ := r.Server.Admin().GetJobUpdateSummaries(r.Ctx, new(aurora.JobUpdateQuery)); resp.IsSetResult_() {
			for _, update := range resp.Result_.GetJobUpdateSummariesResult_.UpdateSummaries {
				return r.Server.Admin().AbortJobUpdate(r.Ctx, update.Key, "")
			}
		}
		return nil, kiruna.ErrNotFound
	},
	"resumeJobUpdate":   pause,
	"rollbackJobUpdate": pause,
	"startMaintenance":  func(r *writeRig) (*aurora.Response, error) { return r.Server.Admin().DrainHosts(r.Ctx, firstHost) },
	"slaDrainHosts":     func(r *writeRig) (*aurora.Response, error) { return r.Server.Admin().EndMaintenance(r.Ctx, firstHost) },
	"stageRecovery":     func(r *writeRig) (*aurora.Response, error) { return r.Server.Admin().UnloadRecovery(r.Ctx) },
}

var firstHost = &aurora.Hosts{HostNames: []string{"agent-01"}}

func killAll(r *writeRig) (*aurora.Response, error) {
	return r.Server.Admin().KillTasks(r.Ctx, new(r.job.Key()), nil, "")
}

func addInstance(r *writeRig) (*aurora.Response, error) {
	return r.Server.Admin().AddInstances(r.Ctx, &aurora.InstanceKey{JobKey: new(r.job.Key())}, 1)
}

func pause(r *writeRig) (*aurora.Response, error) {
	return r.Server.Admin().PauseJobUpdate(r.Ctx, r.update.Thrift(), "")
}

func trialWrites() []trialWrite {
	const running, killed = aurora.ScheduleStatus_RUNNING, aurora.ScheduleStatus_KILLED
	var (
		none    = func(*writeRig) {}
		batches = func(r *writeRig) int { return r.progress(r.update).Batch - 1 }
		runs    = func(r *writeRig) int { return len(r.Server.Tasks()) / 3 }
		updates = func(r *writeRig) int { return len(r.updates()) }
		backup  = func(r *writeRig) { r.OK(r.other.PerformBackup(r.Ctx)) }
		stage   = func(ctx context.Context, c *kiruna.Client, r *writeRig) error {
			return c.StageRecovery(ctx, rig.Must(r.Server.Admin().ListBackups(ctx)).Result_.ListBackupsResult_.Backups[0])
		}
		staged = func(r *writeRig) { backup(r); r.OK(stage(r.Ctx, r.other, r)) }
		start  = func(command string) func(context.Context, *writeRig) error {
			return func(ctx context.Context, r *writeRig) error {
				key, err := r.Client.StartJobUpdate(ctx, r.request(command), "")
				if err == nil && key.Job != r.job.Key() {
					r.Errorf("started the update %q", key)
				}
				return err
			}
		}
		onHost = func(call func(*kiruna.Client, context.Context, ...string) (map[string]aurora.MaintenanceMode, error)) func(context.Context, *writeRig) error {
			return func(ctx context.Context, r *writeRig) error { _, err := call(r.Client, ctx, "agent-01"); return err }
		}
		kill = func(r *writeRig) func(bool, error) error {
			return func(did bool, err error) error {
				if err == nil && !did {
					r.Error("a kill succeeded, but says that it killed nothing")
				}
				return err
			}
		}
		paused kiruna.Progress
	)
	return []trialWrite{
		{"createJob", neverResent, none, func(ctx context.Context, r *writeRig) error { return r.Client.CreateJob(ctx, r.config()) }, runs},
		{"createJob", neverResent, func(r *writeRig) { r.job.Service, r.job.Processes[0].Command = false, "FINISH" },
			func(ctx context.Context, r *writeRig) error { return r.Client.CreateJob(ctx, r.config()) }, runs},
		{"addInstances", neverResent, (*writeRig).service, func(ctx context.Context, r *writeRig) error {
			return r.Client.AddInstances(ctx, aurora.InstanceKey{JobKey: new(r.job.Key())}, 2)
		}, func(r *writeRig) int { return (r.tasksIn(running) - 3) / 2 }},
		{"restartShards", neverResent, (*writeRig).service, func(ctx context.Context, r *writeRig) error { return r.Client.RestartShards(ctx, r.job.Key(), 0, 2) },
			func(r *writeRig) int { return r.tasksIn(killed) / 2 }},
		{"killTasks", resentIfHarmless, (*writeRig).service, func(ctx context.Context, r *writeRig) error {
			return kill(r)(r.Client.KillInstances(ctx, r.job.Key(), 1, 3)) // the second writer adds instance 3
		}, func(r *writeRig) int { return r.tasksIn(killed) }},
		{"killTasks", resentIfHarmless, (*writeRig).service, func(ctx context.Context, r *writeRig) error { return kill(r)(r.Client.KillJob(ctx, r.job.Key())) },
			func(r *writeRig) int { return r.tasksIn(killed) / 3 }},
		{"startCronJob", neverResent, (*writeRig).cronJob, func(ctx context.Context, r *writeRig) error { return r.Client.StartCronJob(ctx, r.job.Key()) }, runs},
		{"startCronJob", neverResent, func(r *writeRig) { r.cronJob(); r.OK(r.other.StartCronJob(r.Ctx, r.job.Key())); r.settle() },
			func(ctx context.Context, r *writeRig) error { return r.Client.StartCronJob(ctx, r.job.Key()) }, func(r *writeRig) int { return r.tasksIn(killed) / 3 }},
		{"startJobUpdate", resentIfHarmless, (*writeRig).service, start("v2"), updates},
		{"startJobUpdate", resentIfHarmless, func(r *writeRig) { r.job.Update = kiruna.Update{Queue: 3, NoWatch: true} }, start("v2"), updates},
		// A late copy lands before this one has rolled back, which is the documented limit.
		{"startJobUpdate", resentIfHarmless, func(r *writeRig) { r.job.Update = kiruna.Update{MaxPerInstanceFailures: 12}; r.service() }, start("CRASH"), updates},
		{"resumeJobUpdate", neverResent, (*writeRig).pausedUpdate, func(ctx context.Context, r *writeRig) error { return r.Client.ResumeJobUpdate(ctx, r.update, "") }, batches},
		{"resumeJobUpdate", neverResent, func(r *writeRig) { r.pausedUpdate(); paused = r.progress(r.update) },
			func(ctx context.Context, r *writeRig) error { return r.Client.ApproveBatch(ctx, paused) }, batches},
		{"rollbackJobUpdate", neverResent, (*writeRig).pausedUpdate, func(ctx context.Context, r *writeRig) error { return r.Client.RollbackJobUpdate(ctx, r.update, "") }, nil},
		// As with a kill, a delayed first copy finds nothing to change, unless the second writer has acted.
		{"startMaintenance", resentIfHarmless, none, onHost((*kiruna.Client).StartMaintenance), func(r *writeRig) int {
			statuses := rig.Must(r.Server.Admin().MaintenanceStatus(r.Ctx, firstHost)).Result_.MaintenanceStatusResult_.Statuses
			return len(slices.DeleteFunc(statuses, func(s *aurora.HostStatus) bool { return s.Mode != aurora.MaintenanceMode_SCHEDULED }))
		}},
		{"slaDrainHosts", neverResent, (*writeRig).service, func(ctx context.Context, r *writeRig) error {
			_, err := r.Client.SLADrainHosts(ctx, halfPolicy(), time.Hour, "agent-01")
			return err
		}, nil},
		{"stageRecovery", neverResent, backup, func(ctx context.Context, r *writeRig) error { return stage(ctx, r.Client, r) }, nil},
		{"commitRecovery", neverResent, staged, func(ctx context.Context, r *writeRig) error { return r.Client.CommitRecovery(ctx) }, nil},

		{"pauseJobUpdate", alwaysResent, (*writeRig).pausedUpdate, func(ctx context.Context, r *writeRig) error { return r.Client.PauseJobUpdate(ctx, r.update, "") }, nil},
		{"abortJobUpdate", alwaysResent, (*writeRig).pausedUpdate, func(ctx context.Context, r *writeRig) error { return r.Client.AbortJobUpdate(ctx, r.update, "") }, nil},
		{"pulseJobUpdate", alwaysResent, (*writeRig).pausedUpdate, func(ctx context.Context, r *writeRig) error {
			_, err := r.Client.PulseJobUpdate(ctx, r.update)
			return err
		}, nil},
		{"scheduleCronJob", alwaysResent, (*writeRig).cronJob, func(ctx context.Context, r *writeRig) error { return r.Client.ScheduleCronJob(ctx, r.config()) }, nil},
		{"replaceCronTemplate", alwaysResent, (*writeRig).cronJob, func(ctx context.Context, r *writeRig) error { return r.Client.ReplaceCronTemplate(ctx, r.config()) }, nil},
		{"descheduleCronJob", alwaysResent, (*writeRig).cronJob, func(ctx context.Context, r *writeRig) error { return r.Client.DescheduleCronJob(ctx, r.job.Key()) }, nil},
		{"drainHosts", alwaysResent, (*writeRig).service, onHost((*kiruna.Client).DrainHosts), nil},
		{"endMaintenance", alwaysResent, none, onHost((*kiruna.Client).EndMaintenance), nil},
		{"forceTaskState", alwaysResent, (*writeRig).service, func(ctx context.Context, r *writeRig) error {
			return r.Client.ForceTaskState(ctx, r.Server.Tasks()[0].ID, aurora.ScheduleStatus_DRAINING)
		}, func(r *writeRig) int { return r.tasksIn(killed) }},
		{"setQuota", alwaysResent, none, func(ctx context.Context, r *writeRig) error {
			return r.Client.SetQuota(ctx, "shop", &aurora.ResourceAggregate{Resources: r.config().TaskConfig.Resources})
		}, nil},
		{"snapshot", alwaysResent, none, func(ctx context.Context, r *writeRig) error { return r.Client.Snapshot(ctx) }, nil},
		{"performBackup", alwaysResent, none, func(ctx context.Context, r *writeRig) error { return r.Client.PerformBackup(ctx) }, nil},
		{"triggerImplicitTaskReconciliation", alwaysResent, none, func(ctx context.Context, r *writeRig) error { return r.Client.TriggerImplicitTaskReconciliation(ctx) }, nil},
		{"triggerExplicitTaskReconciliation", alwaysResent, none, func(ctx context.Context, r *writeRig) error {
			return r.Client.TriggerExplicitTaskReconciliation(ctx, aurora.ExplicitReconciliationSettings{})
		}, nil},
		{"deleteRecoveryTasks", alwaysResent, staged, func(ctx context.Context, r *writeRig) error {
			return r.Client.DeleteRecoveryTasks(ctx, aurora.TaskQuery{Role: new("shop")})
		}, nil},
		{"unloadRecovery", alwaysResent, staged, func(ctx context.Context, r *writeRig) error { return r.Client.UnloadRecovery(ctx) }, nil},
	}
}

// trial is what goes wrong during one write.
type trial struct {
	faults          []auroratest.Fault
	failover        bool
	failoverAt, gap time.Duration
	leaderDies      bool
	secondWriter    bool // acts as the first reply is lost
	timeout         time.Duration
	retries         int // -1 for the default
}

func drawTrial(rng *rand.Rand, method string) trial {
	// A span is up to 1 ms, 100 ms, 1 s or 10 s, so that things fall between each other's steps.
	span := func() time.Duration {
		return 1 + time.Duration(rng.Int64N([]int64{1e6, 1e8, 1e9, 1e10}[rng.IntN(4)]))
	}
	sometimes := func(d time.Duration) time.Duration { return d * time.Duration(rng.IntN(3)/2) }
	tr := trial{failover: rng.IntN(3) == 0, failoverAt: span(), gap: span(), leaderDies: rng.IntN(2) == 0, timeout: time.Hour, retries: -1}
	for i := range 1 + rng.IntN(4) {
		fault := auroratest.Fault{
			Method: method, Kind: auroratest.FaultKind(rng.IntN(int(auroratest.ApplyLate) + 1)), Times: 1 + rng.IntN(2),
			Delay: sometimes(span()), ReplyDelay: sometimes(span()), Late: sometimes(span()), Status: []int{500, 502, 503, 504}[rng.IntN(4)],
		}
		if i > 0 && rng.IntN(2) == 0 { // the reads around the write too
			fault.Method, fault.Skip = "", rng.IntN(3)
		}
		tr.faults = append(tr.faults, fault)
	}
	if rng.IntN(5) == 0 {
		tr.timeout = span()
	}
	if rng.IntN(5) == 0 {
		tr.retries = rng.IntN(4)
	}
	tr.secondWriter = secondWriters[method] != nil && rng.IntN(2) == 0
	return tr
}

// findable reports whether the client has all it needs to find out about a call that was applied.
func (tr trial) findable() bool {
	late := func(f auroratest.Fault) bool { return f.Kind == auroratest.ApplyLate || f.Delay > 0 }
	return tr.timeout == time.Hour && tr.retries < 0 && !slices.ContainsFunc(tr.faults, late)
}

// run makes the write, and returns once every late copy has landed. applied is as of the write's return.
func (tr trial) run(r *writeRig, w trialWrite) (applied bool, err error) {
	r.Server.ResetCalls()
	var remove []func()
	for _, fault := range tr.faults {
		remove = append(remove, r.Server.Inject(fault))
	}
	if tr.failover {
		time.AfterFunc(tr.failoverAt, func() {
			if leader := r.Server.Leader(); tr.leaderDies && leader != auroratest.NoLeader {
				r.Server.Stop(leader)
			}
			r.Server.Failover(tr.gap)
		})
	}
	ctx, cancel := context.WithTimeout(r.Ctx, tr.timeout)
	defer cancel()
	err = w.call(ctx, r)
	applied = accepted(r, w.method) > 0

	for _, f := range remove {
		f()
	}
	r.Server.Release()
	time.Sleep(10 * time.Minute)
	return applied, err
}

func accepted(r *writeRig, method string) (n int) {
	for _, call := range r.Server.Calls(method) {
		if call.Applied && call.Code == aurora.ResponseCode_OK {
			n++
		}
	}
	return n
}

func TestWritesAtMostOnce(t *testing.T) {
	writes := trialWrites()
	unsafe := slices.IndexFunc(writes, func(w trialWrite) bool { return w.promise == alwaysResent })
	outcomes, contested := map[string]int{}, map[string]bool{}
	n := cmp.Or(*schedules, rig.Seeds(600))
	for seed := range n {
		rng := rand.New(rand.NewPCG(uint64(seed), 0))
		w := writes[rng.IntN([]int{unsafe, unsafe, len(writes)}[seed%3])]
		tr := drawTrial(rng, w.method)
		var (
			onLostReply = func() {}
			lost        int
		)
		opts := []kiruna.Option{kiruna.WithAttemptTimeout(5 * time.Second), kiruna.WithAttemptHook(func(_ context.Context, a kiruna.Attempt) {
			if a.Method != w.method {
				return
			}
			if lost > 0 && w.promise == neverResent {
				t.Errorf("seed %d, %s: sent again after a lost reply", seed, w.method)
			}
			if a.Outcome == kiruna.OutcomeUnknown {
				if lost++; lost == 1 && tr.secondWriter {
					onLostReply()
				}
			}
		})}
		if tr.retries >= 0 {
			opts = append(opts, withRetries(uint64(tr.retries)))
		}
		onWriteRig(t, func(r *writeRig) {
			w.scene(r)
			onLostReply = func() {
				time.Sleep(time.Millisecond) // so that the times of calls show their order
				if resp, err := secondWriters[w.method](r); err == nil && resp.ResponseCode == aurora.ResponseCode_OK {
					r.otherWrote, contested[w.method] = time.Now(), true
				}
			}
			applied, err := tr.run(r, w)
			outcome, violation := judge(r, w, tr, applied, err)
			outcomes[outcome]++
			if violation != "" {
				r.Errorf("seed %d, %s: %s\nerror: %v\n%+v", seed, w.method, violation, err, tr)
			}
		}, opts...)
	}
	t.Log(outcomes)
	if n >= 600 && (len(outcomes) < 3 || len(contested) < len(secondWriters)) {
		t.Errorf("the schedules must reach every outcome and every second writer: %v, %v", outcomes, contested)
	}
}

func judge(r *writeRig, w trialWrite, tr trial, applied bool, err error) (outcome, violation string) {
	// The second writer changes the state too, so that it no longer shows whose effect is whose.
	alone := r.otherWrote.IsZero()
	effects, mayRepeat := accepted(r, w.method), w.promise == alwaysResent
	if w.effects != nil && alone {
		effects, mayRepeat = w.effects(r), false
	}
	undoes := func(call auroratest.Call) bool {
		return !alone && !call.Time.Before(r.otherWrote) && call.Applied && call.Code == aurora.ResponseCode_OK
	}
	// A failover forgets a staged backup, and a cron run that was about to start. A commit stops the scheduler.
	fragile := w.method == "commitRecovery" || (tr.failover && slices.Contains([]string{"stageRecovery", "deleteRecoveryTasks", "startCronJob"}, w.method))

	switch {
	case slices.ContainsFunc(r.Server.Calls(w.method), undoes):
		return "", "sent again after someone else's write"
	case effects > 1 && !mayRepeat:
		return "", fmt.Sprintf("took effect %d times", effects)
	case err == nil && (!applied || (effects == 0 && !fragile)):
		return "", "success, but it was not applied"
	case err == nil:
		return "applied", ""
	case !errors.Is(err, kiruna.ErrOutcomeUnknown) && accepted(r, w.method) > 0:
		return "", "reported as not applied, but it was"
	case !errors.Is(err, kiruna.ErrOutcomeUnknown):
		return "not applied", ""
	case errors.Is(err, kiruna.ErrUnavailable):
		return "", "both unknown and not applied"
	case applied && alone && tr.findable() && !fragile:
		return "", "applied, and the client could have found that out"
	}
	return "unknown", ""
}
