package kiruna

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

var schedules = flag.Int("schedules", 300, "how many random schedules TestWritesAtMostOnce runs")

// trialWrite is a write, the scene that it needs, and a count of its effects in the fake's state.
type trialWrite struct {
	method  string
	scene   func(*rig)
	call    func(context.Context, *rig) error
	effects func(*rig) int // nil to count the calls that the fake accepted
}

func trialWrites() []trialWrite {
	const running, killed = aurora.ScheduleStatus_RUNNING, aurora.ScheduleStatus_KILLED
	var (
		none    = func(*rig) {}
		batches = func(r *rig) int { return r.progress().Batch - 1 }
		runs    = func(r *rig) int { return len(r.srv.Tasks()) / 3 }
		updates = func(r *rig) int { return len(r.updates()) }
		backup  = func(r *rig) { r.ok(r.other.PerformBackup(r.ctx)) }
		stage   = func(ctx context.Context, c *Client, r *rig) error {
			return c.StageRecovery(ctx, valueOf(r.srv.Admin().ListBackups(ctx)).Result_.ListBackupsResult_.Backups[0])
		}
		staged = func(r *rig) { backup(r); r.ok(stage(r.ctx, r.other, r)) }
		start  = func(command string) func(context.Context, *rig) error {
			return func(ctx context.Context, r *rig) error {
				key, err := r.c.StartJobUpdate(ctx, r.request(command), "")
				if err == nil && key.Job != r.job.Key() {
					r.Errorf("started the update %q", key)
				}
				return err
			}
		}
		onHost = func(call func(*Client, context.Context, ...string) (map[string]aurora.MaintenanceMode, error)) func(context.Context, *rig) error {
			return func(ctx context.Context, r *rig) error { _, err := call(r.c, ctx, "agent-01"); return err }
		}
		paused Progress
	)
	return []trialWrite{
		{"createJob", none, func(ctx context.Context, r *rig) error { return r.c.CreateJob(ctx, r.config()) }, runs},
		{"createJob", func(r *rig) { r.job.Service, r.job.Processes[0].Command = false, "FINISH" },
			func(ctx context.Context, r *rig) error { return r.c.CreateJob(ctx, r.config()) }, runs},
		{"addInstances", (*rig).service, func(ctx context.Context, r *rig) error {
			return r.c.AddInstances(ctx, aurora.InstanceKey{JobKey: new(r.job.Key())}, 2)
		}, func(r *rig) int { return (r.tasksIn(running) - 3) / 2 }},
		{"restartShards", (*rig).service, func(ctx context.Context, r *rig) error { return r.c.RestartShards(ctx, r.job.Key(), 0, 2) },
			func(r *rig) int { return r.tasksIn(killed) / 2 }},
		{"killTasks", (*rig).service, func(ctx context.Context, r *rig) error {
			did, err := r.c.KillInstances(ctx, r.job.Key(), 1)
			if err == nil && !did {
				r.Error("a kill succeeded, but says that it killed nothing")
			}
			return err
		}, func(r *rig) int { return r.tasksIn(killed) }},
		{"startCronJob", (*rig).cronJob, func(ctx context.Context, r *rig) error { return r.c.StartCronJob(ctx, r.job.Key()) }, runs},
		{"startCronJob", func(r *rig) { r.cronJob(); r.ok(r.other.StartCronJob(r.ctx, r.job.Key())); r.settle() },
			func(ctx context.Context, r *rig) error { return r.c.StartCronJob(ctx, r.job.Key()) }, func(r *rig) int { return r.tasksIn(killed) / 3 }},
		{"startJobUpdate", (*rig).service, start("v2"), updates},
		{"startJobUpdate", func(r *rig) { r.job.Update = Update{Queue: 3, NoWatch: true} }, start("v2"), updates},
		// A late copy lands before this one has rolled back, which is the documented limit.
		{"startJobUpdate", func(r *rig) { r.job.Update = Update{MaxPerInstanceFailures: 12}; r.service() }, start("CRASH"), updates},
		{"resumeJobUpdate", (*rig).pausedUpdate, func(ctx context.Context, r *rig) error { return r.c.ResumeJobUpdate(ctx, r.update, "") }, batches},
		{"resumeJobUpdate", func(r *rig) { r.pausedUpdate(); paused = r.progress() },
			func(ctx context.Context, r *rig) error { return r.c.ApproveBatch(ctx, paused) }, batches},
		{"rollbackJobUpdate", (*rig).pausedUpdate, func(ctx context.Context, r *rig) error { return r.c.RollbackJobUpdate(ctx, r.update, "") }, nil},
		{"slaDrainHosts", (*rig).service, func(ctx context.Context, r *rig) error {
			_, err := r.c.SLADrainHosts(ctx, halfPolicy(), time.Hour, "agent-01")
			return err
		}, nil},
		{"stageRecovery", backup, func(ctx context.Context, r *rig) error { return stage(ctx, r.c, r) }, nil},
		{"commitRecovery", staged, func(ctx context.Context, r *rig) error { return r.c.CommitRecovery(ctx) }, nil},

		{"pauseJobUpdate", (*rig).pausedUpdate, func(ctx context.Context, r *rig) error { return r.c.PauseJobUpdate(ctx, r.update, "") }, nil},
		{"abortJobUpdate", (*rig).pausedUpdate, func(ctx context.Context, r *rig) error { return r.c.AbortJobUpdate(ctx, r.update, "") }, nil},
		{"pulseJobUpdate", (*rig).pausedUpdate, func(ctx context.Context, r *rig) error { _, err := r.c.PulseJobUpdate(ctx, r.update); return err }, nil},
		{"scheduleCronJob", (*rig).cronJob, func(ctx context.Context, r *rig) error { return r.c.ScheduleCronJob(ctx, r.config()) }, nil},
		{"replaceCronTemplate", (*rig).cronJob, func(ctx context.Context, r *rig) error { return r.c.ReplaceCronTemplate(ctx, r.config()) }, nil},
		{"descheduleCronJob", (*rig).cronJob, func(ctx context.Context, r *rig) error { return r.c.DescheduleCronJob(ctx, r.job.Key()) }, nil},
		{"startMaintenance", none, onHost((*Client).StartMaintenance), func(r *rig) int { return min(accepted(r, "startMaintenance"), 1) }},
		{"drainHosts", (*rig).service, onHost((*Client).DrainHosts), nil},
		{"endMaintenance", none, onHost((*Client).EndMaintenance), nil},
		{"forceTaskState", (*rig).service, func(ctx context.Context, r *rig) error {
			return r.c.ForceTaskState(ctx, r.srv.Tasks()[0].ID, aurora.ScheduleStatus_DRAINING)
		}, func(r *rig) int { return r.tasksIn(killed) }},
		{"setQuota", none, func(ctx context.Context, r *rig) error {
			return r.c.SetQuota(ctx, "shop", &aurora.ResourceAggregate{Resources: r.config().TaskConfig.Resources})
		}, nil},
		{"snapshot", none, func(ctx context.Context, r *rig) error { return r.c.Snapshot(ctx) }, nil},
		{"performBackup", none, func(ctx context.Context, r *rig) error { return r.c.PerformBackup(ctx) }, nil},
		{"triggerImplicitTaskReconciliation", none, func(ctx context.Context, r *rig) error { return r.c.TriggerImplicitTaskReconciliation(ctx) }, nil},
		{"triggerExplicitTaskReconciliation", none, func(ctx context.Context, r *rig) error {
			return r.c.TriggerExplicitTaskReconciliation(ctx, aurora.ExplicitReconciliationSettings{})
		}, nil},
		{"deleteRecoveryTasks", staged, func(ctx context.Context, r *rig) error {
			return r.c.DeleteRecoveryTasks(ctx, aurora.TaskQuery{Role: new("shop")})
		}, nil},
		{"unloadRecovery", staged, func(ctx context.Context, r *rig) error { return r.c.UnloadRecovery(ctx) }, nil},
	}
}

// trial is what goes wrong during one write.
type trial struct {
	faults          []auroratest.Fault
	failover        bool
	failoverAt, gap time.Duration
	leaderDies      bool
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
	return tr
}

// findable reports whether the client has all it needs to find out about a call that was applied.
func (tr trial) findable() bool {
	late := func(f auroratest.Fault) bool { return f.Kind == auroratest.ApplyLate || f.Delay > 0 }
	return tr.timeout == time.Hour && tr.retries < 0 && !slices.ContainsFunc(tr.faults, late)
}

// run makes the write, and returns once every late copy has landed. applied is as of the write's return.
func (tr trial) run(r *rig, w trialWrite) (applied bool, err error) {
	r.srv.ResetCalls()
	var remove []func()
	for _, fault := range tr.faults {
		remove = append(remove, r.srv.Inject(fault))
	}
	if tr.failover {
		time.AfterFunc(tr.failoverAt, func() {
			if leader := r.srv.Leader(); tr.leaderDies && leader != auroratest.NoLeader {
				r.srv.Stop(leader)
			}
			r.srv.Failover(tr.gap)
		})
	}
	ctx, cancel := context.WithTimeout(r.ctx, tr.timeout)
	defer cancel()
	err = w.call(ctx, r)
	applied = accepted(r, w.method) > 0

	for _, f := range remove {
		f()
	}
	r.srv.Release()
	time.Sleep(10 * time.Minute)
	return applied, err
}

func accepted(r *rig, method string) (n int) {
	for _, call := range r.srv.Calls(method) {
		if call.Applied && call.Code == aurora.ResponseCode_OK {
			n++
		}
	}
	return n
}

func TestWritesAtMostOnce(t *testing.T) {
	writes := trialWrites()
	outcomes := map[string]int{}
	for seed := range *schedules {
		rng := rand.New(rand.NewPCG(uint64(seed), 0))
		w := writes[rng.IntN([]int{16, len(writes)}[seed%2])] // mostly those that are unsafe to repeat
		tr := drawTrial(rng, w.method)
		opts := []Option{WithAttemptTimeout(5 * time.Second)}
		if tr.retries >= 0 {
			opts = append(opts, withRetries(uint64(tr.retries)))
		}
		withRig(t, func(r *rig) {
			w.scene(r)
			applied, err := tr.run(r, w)
			outcome, violation := judge(r, w, tr, applied, err)
			outcomes[outcome]++
			if violation != "" {
				r.Errorf("seed %d, %s: %s\nerror: %v\n%+v", seed, w.method, violation, err, tr)
			}
		}, opts...)
	}
	t.Log(outcomes)
	if *schedules >= 100 && len(outcomes) < 3 {
		t.Errorf("the schedules are too kind or too cruel: %v", outcomes)
	}
}

func judge(r *rig, w trialWrite, tr trial, applied bool, err error) (outcome, violation string) {
	effects := accepted(r, w.method)
	if w.effects != nil {
		effects = w.effects(r)
	} else if classOf(w.method) == repeatable {
		effects = min(effects, 1)
	}
	// A failover forgets a staged backup, and a cron run that was about to start. A commit stops the scheduler.
	fragile := w.method == "commitRecovery" || (tr.failover && slices.Contains([]string{"stageRecovery", "deleteRecoveryTasks", "startCronJob"}, w.method))

	switch {
	case effects > 1:
		return "", fmt.Sprintf("took effect %d times", effects)
	case err == nil && (!applied || (effects == 0 && !fragile)):
		return "", "success, but it was not applied"
	case err == nil:
		return "applied", ""
	case !errors.Is(err, ErrOutcomeUnknown) && accepted(r, w.method) > 0:
		return "", "reported as not applied, but it was"
	case !errors.Is(err, ErrOutcomeUnknown):
		return "not applied", ""
	case errors.Is(err, ErrUnavailable):
		return "", "both unknown and not applied"
	case applied && tr.findable() && !fragile:
		return "", "applied, and the client could have found that out"
	}
	return "unknown", ""
}
