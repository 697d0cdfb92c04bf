package opstest

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
	"github.com/kiruna-sdk/kiruna/scale"
)

// An act is an operation on the job till, which has two instances of v1.
type act func(context.Context, *kiruna.Client) error

func deployV2(ctx context.Context, c *kiruna.Client) error {
	_, err := c.Deploy(ctx, rig.Till(2, "v2"), kiruna.DeployOptions{})
	return err
}

func restartAll(ctx context.Context, c *kiruna.Client) error {
	_, err := c.Restart(ctx, rig.TillKey, kiruna.RestartOptions{})
	return err
}

// scaleTo tries again after a skip, each time with a new target, as the command would.
func scaleTo(count int) act {
	return func(ctx context.Context, c *kiruna.Client) error {
		for {
			target := scale.NewTarget(c)
			err := target.Scale(ctx, rig.TillKey, scale.Action{Count: count})
			target.Close()
			if !errors.Is(err, scale.ErrSkipped) || ctx.Err() != nil {
				return err
			}
			time.Sleep(5 * time.Second)
		}
	}
}

// drainOf drains the host of an instance.
func drainOf(instance int32, surge ...drain.Pattern) act {
	return func(ctx context.Context, c *kiruna.Client) error {
		query := aurora.TaskQuery{InstanceIds: []int32{instance}, Statuses: aurora.LIVE_STATES}
		host := rig.Must(c.GetTasksWithoutConfigs(ctx, query))[0].AssignedTask.SlaveHost
		_, err := drain.Run(ctx, c, []string{host}, drain.Options{Surge: surge})
		return err
	}
}

func pruneTill(ctx context.Context, c *kiruna.Client) error {
	return applyJobs(ctx, c, []apply.Scope{{Role: "shop", Environment: "prod"}}, stock())
}

var slowStart = auroratest.WithTimings(auroratest.Timings{Start: 8 * time.Second})

// setUp gives the rig the job that acts expect, whatever its logins.
func setUp(r *rig.Rig) {
	rig.Must(r.Server.Admin().CreateJob(r.Ctx, rig.Must(rig.Till(2, "v1").Config())))
	time.Sleep(10 * time.Minute)
}

// begin runs an act in a process of its own until it has changed the job. The test's end stops it, if kill has not.
func begin(r *rig.Rig, do act, opts ...kiruna.Option) (kill func()) {
	before := r.State(rig.TillKey)
	c, cut := r.NewProcess(opts...)
	ctx, cancel := context.WithCancel(r.Ctx)
	var running sync.WaitGroup
	running.Go(func() { r.Log("the other operation:", do(ctx, c)) })
	for r.State(rig.TillKey) == before {
		r.OK(ctx.Err())
		time.Sleep(50 * time.Millisecond)
	}
	r.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return func() {
		cut()
		cancel()
	}
}

// firstWrite returns when the first call since the given time arrived that changes the job's own instances.
func firstWrite(r *rig.Rig, since time.Time, method string) time.Duration {
	r.Helper()
	for _, c := range r.Server.Calls(method) {
		start, isUpdate := c.Args.(*aurora.AuroraSchedulerManagerStartJobUpdateArgs)
		if !c.Time.Before(since) && c.Code == aurora.ResponseCode_OK && (!isUpdate || *start.Request.TaskConfig.Job == rig.TillKey) {
			return c.Time.Sub(since)
		}
	}
	r.Fatalf("no %s succeeded", method)
	return 0
}

func activeUpdates(r *rig.Rig) (jobs []string) {
	query := &aurora.JobUpdateQuery{UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES}
	found := rig.Must(r.Server.Admin().GetJobUpdateSummaries(r.Ctx, query)).Result_.GetJobUpdateSummariesResult_
	for _, s := range found.UpdateSummaries {
		jobs = append(jobs, s.Key.Job.Name)
	}
	return jobs
}

func TestACrashNeverHoldsUpTheDeployThatCuresIt(t *testing.T) {
	for name, other := range map[string]act{
		"alone": nil, "drain": drainOf(0), "surge": drainOf(0, "shop/*/*"), "restart": restartAll,
		"scale": scaleTo(3),
	} {
		t.Run(name, func(t *testing.T) {
			var broken atomic.Bool
			crash := auroratest.WithOutcomes(func(t auroratest.Task) (o auroratest.Outcome) {
				if broken.Load() && rig.Version(t.Config) == "v1" {
					o = auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 2 * time.Second}
				}
				return o
			})
			rig.Run(t, func(r *rig.Rig) {
				setUp(r)
				broken.Store(true)
				if other == nil {
					r.OK(r.Server.ReportTask(r.Task(rig.TillKey, 1).ID, aurora.ScheduleStatus_FAILED, ""))
				} else {
					begin(r, other)
				}
				time.Sleep(time.Minute)
				began := time.Now()
				r.OK(deployV2(r.Within(10*time.Minute), r.Client))
				if waited := firstWrite(r, began, "startJobUpdate"); waited > 20*time.Second {
					r.Errorf("the deploy waited %v", waited)
				}
				time.Sleep(10 * time.Minute)
				r.Equal("the job", r.State(rig.TillKey), "0:v2 1:v2")
			}, crash, slowStart)
		})
	}
}

func TestNoneWaitsMoreThanTwoMinutesForADeadLease(t *testing.T) {
	holders := map[string]act{"restart": restartAll, "surge": drainOf(0, "shop/*/*")}
	waiters := map[string]struct {
		do          act
		write, want string
	}{
		"deploy":  {deployV2, "startJobUpdate", "0:v2 1:v2"},
		"restart": {restartAll, "restartShards", "0:v1 1:v1"},
		"scale":   {scaleTo(3), "addInstances", "0:v1 1:v1 2:v1"},
		"drain":   {drainOf(1), "forceTaskState", "0:v1 1:v1"},
		"prune":   {pruneTill, "killTasks", ""},
	}
	for holder, hold := range holders {
		for waiter, w := range waiters {
			t.Run(waiter+" after "+holder, func(t *testing.T) {
				rig.Run(t, func(r *rig.Rig) {
					setUp(r)
					begin(r, hold)()
					r.Equal("what the killed process holds", activeUpdates(r), []string{"till.kiruna-lease"})
					began := time.Now()
					r.OK(w.do(r.Within(10*time.Minute), r.Client))
					if waited := firstWrite(r, began, w.write); waited > 2*time.Minute {
						r.Errorf("it waited %v", waited)
					}
					time.Sleep(time.Minute)
					r.Equal("the job", r.State(rig.TillKey), w.want)
					r.Equal("leases left", activeUpdates(r), []string(nil))
				}, slowStart)
			})
		}
	}
}

func TestARolesOwnUserCanDeployRestartAndScale(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		setUp(r)
		rig.Must(r.Server.Admin().StartMaintenance(r.Ctx, &aurora.Hosts{HostNames: []string{"agent-01"}}))
		c := r.NewClient(kiruna.WithBasicAuth("shop", "secret"))
		for _, do := range []act{deployV2, restartAll, scaleTo(4), scaleTo(3)} {
			r.OK(do(r.Within(10*time.Minute), c))
			time.Sleep(time.Minute)
		}
		r.Equal("the job", r.State(rig.TillKey), "0:v2 1:v2 2:v2")
		r.Equal("leases left", activeUpdates(r), []string(nil))
		refused := slices.ContainsFunc(r.Server.Calls(), func(c auroratest.Call) bool { return !c.Applied })
		r.Equal("a call was not permitted", refused, false)
	}, auroratest.WithUsers(auroratest.User{Name: "shop", Password: "secret", Roles: []string{"shop"}}))
}

func TestWithoutLeasesAllButSurgeWorks(t *testing.T) {
	narrow := auroratest.User{Name: "ops", Password: "secret", Operator: true, Jobs: []aurora.JobKey{rig.TillKey, stock().Key()}}
	running := &rig.Running{Job: rig.TillKey}
	rig.Run(t, func(r *rig.Rig) {
		setUp(r)
		running.Reset()
		c := r.NewClient(kiruna.WithBasicAuth("ops", "secret"))
		do := func(a act) {
			r.Helper()
			r.OK(a(r.Within(20*time.Minute), c))
			time.Sleep(time.Minute)
		}
		rig.Must(r.Server.Admin().StartMaintenance(r.Ctx, &aurora.Hosts{HostNames: []string{r.Task(rig.TillKey, 1).Host}}))
		do(drainOf(0))
		do(deployV2)
		do(restartAll)
		do(scaleTo(3))
		do(scaleTo(2))
		do(func(ctx context.Context, c *kiruna.Client) error {
			reboot := func(_ context.Context, host string) error { return r.Server.RebootAgent(host, 0, time.Minute) }
			options := roll.Options{StateFile: filepath.Join(r.TempDir(), "roll.json"), Exec: reboot}
			_, err := roll.Run(ctx, c, []string{r.Task(rig.TillKey, 0).Host}, options)
			return err
		})
		r.Equal("the job", r.State(rig.TillKey), "0:v2 1:v2")
		r.Equal("the fewest running", running.Fewest(), 1)

		tasks := r.Server.Tasks()
		r.Fails(drainOf(0, "shop/*/*")(r.Within(10*time.Minute), c), nil, "lease")
		r.Equal("the number of tasks after a surge", len(r.Server.Tasks()), len(tasks))

		do(pruneTill)
		r.Equal("the pruned job", r.State(rig.TillKey), "")
	}, auroratest.WithUsers(narrow), auroratest.WithTaskHook(running.Observe))
}

// leaveSpare kills a surged drain once its spare, instance 2, has been added.
func leaveSpare(r *rig.Rig, login ...kiruna.Option) {
	setUp(r)
	begin(r, drainOf(0, "shop/*/*"), login...)()
	time.Sleep(5 * time.Minute)
}

func TestASpareThatAnUpdateHasCountedIsTheJobsOwn(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		leaveSpare(r)
		r.StartUpdate(rig.Till(4, "v2"))
		time.Sleep(time.Hour)
		target := scale.NewTarget(r.NewClient())
		defer target.Close()
		r.Equal("the count", rig.Must(target.Status(r.Ctx, rig.TillKey)).Count, 4)
		p := rig.Must(r.NewClient().Restart(r.Ctx, rig.TillKey, kiruna.RestartOptions{}))
		r.Equal("restarted", p.Restarted, []int32{0, 1, 2, 3})
	})
}

func TestAUserWhoMayNotClearADeadSurgeStillOwnsItsSpare(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		leaveSpare(r, kiruna.WithBasicAuth("admin", "secret"))
		c := r.NewClient(kiruna.WithBasicAuth("ci", "secret"))
		rig.Must(c.Deploy(r.Ctx, rig.Till(3, "v2"), kiruna.DeployOptions{}))
		rig.Must(c.Deploy(r.Ctx, rig.Till(3, "v3"), kiruna.DeployOptions{KeepCount: true}))
		r.OK(scaleTo(4)(r.Within(10*time.Minute), c))
		time.Sleep(time.Minute)
		r.Equal("the job", r.State(rig.TillKey), "0:v3 1:v3 2:v3 3:v3")
	}, auroratest.WithUsers(auroratest.User{Name: "admin", Password: "secret", Admin: true},
		auroratest.User{Name: "ci", Password: "secret", Jobs: []aurora.JobKey{rig.TillKey}}))
}

func TestADeadSpareIsRemovedOnASlowScheduler(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		leaveSpare(r)
		r.Server.Inject(auroratest.Fault{Delay: 3 * time.Second})
		r.OK(deployV2(r.Within(10*time.Minute), r.NewClient()))
		r.Equal("the job", r.State(rig.TillKey), "0:v2 1:v2")
	})
}

func TestARestartOfAJobThatHasGoneLeavesNoLease(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		setUp(r)
		begin(r, restartAll)()
		rig.Must(r.Client.KillJob(r.Ctx, rig.TillKey))
		time.Sleep(time.Minute)
		r.Fails(restartAll(r.Ctx, r.Client), kiruna.ErrNotFound)
		r.Equal("leases left", activeUpdates(r), []string(nil))
	})
}

func TestARestartHoldsTheJobForAnInstanceThatIsOnItsWayBack(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		setUp(r)
		r.OK(r.Client.ForceTaskState(r.Ctx, r.Task(rig.TillKey, 1).ID, aurora.ScheduleStatus_DRAINING))
		var scaling sync.WaitGroup
		defer scaling.Wait()
		scaling.Go(func() {
			time.Sleep(3 * time.Second)
			r.Log(scaleTo(1)(r.Ctx, r.NewClient()))
		})
		r.OK(restartAll(r.Ctx, r.Client))
	}, auroratest.WithTimings(auroratest.Timings{Kill: 4 * time.Second, Start: 8 * time.Second}))
}

func TestARollbackDoesNotKeepADeadSpareThatCouldHaveGone(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		setUp(r)
		kill := begin(r, drainOf(0, "shop/*/*"))
		for r.Server.Count("forceTaskState") == 0 {
			time.Sleep(time.Second)
		}
		kill()
		_, err := r.Client.Deploy(r.Ctx, rig.Till(3, "CRASH"), kiruna.DeployOptions{})
		r.Fails(err, nil, "ROLLED_BACK")
		r.Equal("the job", r.State(rig.TillKey), "0:v1 1:v1")
	}, slowStart)
}

func TestEachResendGivesTheCopyBeforeItTimeToArrive(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Server.Inject(auroratest.Fault{Method: "startMaintenance", Kind: auroratest.ApplyLate, Times: 2})
		rig.Must(r.Client.StartMaintenance(r.Ctx, "agent-01"))
		calls := r.Server.Calls("startMaintenance")
		r.Equal("whether the third waited", calls[2].Time.Sub(calls[1].Time) >= 10*time.Second, true)
	})
}
