package apply_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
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

func always(opts canary.Options) func(apply.Key) canary.Options {
	return func(apply.Key) canary.Options { return opts }
}

func TestAppliesEveryTypeOfJobOverClusters(t *testing.T) {
	onRig(t, func(r *scene) {
		jobs := []kiruna.Job{in("west", service("till", "v1")), in("east", service("till", "v1")), in("east", cron("report", "v1")), in("north", oneOff("migrate", "v1"))}
		var connected []string
		plan, err := apply.NewPlan(r.Ctx, jobs, apply.Options{Connect: func(cluster string) (*kiruna.Client, error) {
			connected = append(connected, cluster)
			return r.connect(cluster)
		}})
		r.OK(err)
		if !slices.Equal(connected, []string{"west", "east"}) || !plan.Pending() {
			r.Fatalf("connected to %q, pending %v", connected, plan.Pending())
		}
		r.wantActions(plan, "west/till:create east/till:create east/report:create north/migrate:skip")
		r.wantNoWrites()
		r.OK(r.run(plan, "west/till:deployed east/till:deployed east/report:scheduled north/migrate:skipped"))
		r.wantJobs(r.Rig, "till")
		r.wantJobs(r.east, "report till")

		r.given()
		if plan = r.plan(apply.Options{}, jobs...); plan.Pending() {
			r.Fatal("changes are pending")
		}
		r.OK(r.run(plan, "west/till:unchanged east/till:unchanged east/report:unchanged north/migrate:skipped"))
		r.wantNoWrites()

		jobs[1], jobs[2].Cron = in("east", service("till", "v2")), "0 0 2 7 *"
		plan = r.plan(apply.Options{}, jobs...)
		r.wantActions(plan, "west/till:keep east/till:update east/report:update north/migrate:skip")
		if diff := plan.Steps[2].Cron.String(); !strings.Contains(diff, `"0 0 1 7 *" -> "0 0 2 7 *"`) {
			r.Fatal(diff)
		}
		r.OK(r.run(plan, "west/till:unchanged east/till:deployed east/report:scheduled north/migrate:skipped"))
	})
}

func TestOneClusterIsChosen(t *testing.T) {
	onRig(t, func(r *scene) {
		plan := r.plan(apply.Options{Cluster: "east"}, service("a", "v1"), in("east", service("b", "v1")), in("west", service("c", "v1")))
		r.OK(r.run(plan, "east/a:deployed east/b:deployed west/c:skipped"))
		if n := r.Server.Count(); n > 0 {
			r.Fatalf("west had %d calls", n)
		}
	})
}

func TestInvalidInputSendsNothing(t *testing.T) {
	prod := []apply.Scope{{Role: "shop", Environment: "prod"}}
	a := service("a", "v1")
	for name, test := range map[string]struct {
		opts apply.Options
		jobs []kiruna.Job
	}{
		"twice":                         {jobs: []kiruna.Job{a, a}},
		"with and without a cluster":    {jobs: []kiruna.Job{a, in("west", a)}},
		"invalid job":                   {jobs: []kiruna.Job{a, service("no good", "v1")}},
		"an unknown name":               {jobs: []kiruna.Job{after(a, "b")}},
		"a name in another cluster":     {jobs: []kiruna.Job{in("west", after(a, "b")), in("east", service("b", "v1"))}},
		"a cycle":                       {jobs: []kiruna.Job{after(a, "b"), after(service("b", "v1"), "shop/prod/a")}},
		"prune some of the jobs":        {apply.Options{Prune: prod, Partial: true}, []kiruna.Job{a}},
		"negative":                      {apply.Options{Parallel: -1}, []kiruna.Job{a}},
		"prune with no jobs":            {opts: apply.Options{Prune: prod}},
		"prune with only a one-off":     {apply.Options{Prune: prod}, []kiruna.Job{oneOff("a", "v1")}},
		"prune with another's jobs":     {apply.Options{Prune: prod, Cluster: "east"}, []kiruna.Job{in("west", a)}},
		"prune another environment too": {apply.Options{Prune: append(prod, apply.Scope{Role: "shop", Environment: "test"})}, []kiruna.Job{a}},
		"prune an empty scope":          {apply.Options{Prune: []apply.Scope{{}}}, []kiruna.Job{a}},
	} {
		test.opts.Connect = func(string) (*kiruna.Client, error) { return nil, errors.New("connected") }
		if _, err := apply.NewPlan(t.Context(), test.jobs, test.opts); !errors.Is(err, apply.ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestRefusalsAreAllListedAndNothingIsWritten(t *testing.T) {
	onRig(t, func(r *scene) {
		r.given(service("was-service", "v1"), cron("was-cron", "v1"))
		r.hold("held")
		badService, badCron := service("bad-service", "v1"), cron("bad-cron", "v1")
		badService.Tier, badCron.Tier = "gold", "gold"
		plan := r.plan(apply.Options{KeepGoing: true}, service("good", "v1"), service("held", "v1"), badService,
			cron("good-cron", "v1"), badCron, cron("was-service", "v1"), service("was-cron", "v1"))
		r.wantActions(plan, "good:create held:refuse bad-service:refuse good-cron:create bad-cron:refuse was-service:refuse was-cron:refuse")
		if _, err := plan.Run(r.Ctx); !errors.Is(err, kiruna.ErrJobUpdating) || strings.Count(err.Error(), "\n") != 4 {
			r.Fatalf("got %v", err)
		}
		r.wantNoWrites()
	})
}

func TestAClusterThatIsDownEndsThePlan(t *testing.T) {
	onRig(t, func(r *scene) {
		r.east.Server.StepDown()
		r.Ctx = r.Within(3 * time.Minute)
		_, err := apply.NewPlan(r.Ctx, []kiruna.Job{in("west", service("a", "v1")), in("east", service("a", "v1"))}, apply.Options{Connect: r.connect})
		if !errors.Is(err, kiruna.ErrUnavailable) || !strings.Contains(err.Error(), "east/shop/prod/a") {
			r.Fatalf("got %v", err)
		}
	})
}

func TestQuotaIsSummedOverARole(t *testing.T) {
	onRig(t, func(r *scene) {
		jobs := append(services(3, "v1"), cron("report", "v1")) // 1.5 cores each, and 0.5
		for i := range jobs {
			jobs[i].Production = true
		}
		r.setQuota(4.9)
		r.given(jobs[0])
		_, err := r.plan(apply.Options{}, jobs...).Run(r.Ctx)
		if quota, ok := errors.AsType[*apply.QuotaError](err); !ok || quota.Role != "shop" || quota.Needed.CPU != 5 || quota.Limit.CPU != 4.9 {
			r.Fatalf("got %v", err)
		}
		r.wantNoWrites()
		r.setQuota(5)
		r.OK(r.run(r.plan(apply.Options{}, jobs...), "s0:unchanged s1:deployed s2:deployed report:scheduled"))
	})
}

func TestQuotaIsSummedAsTheSchedulerSumsIt(t *testing.T) {
	onRig(t, func(r *scene) {
		jobs := services(30, "v1")
		for i := range jobs {
			jobs[i].Production, jobs[i].Instances, jobs[i].CPU = true, 1, 0.1
		}
		r.setQuota(3) // which thirty tenths exceed, in floating point
		_, err := r.plan(apply.Options{}, jobs...).Run(r.Ctx)
		r.Fails(err, kiruna.ErrQuota, "role shop needs 3 cores", "3.000000000000001")
		r.wantNoWrites()
		r.setQuota(3.001)
		r.given(jobs...)
	})
}

func TestQuotaThatAnEarlierStepGivesBackIsCounted(t *testing.T) {
	onRig(t, func(r *scene) {
		migrate, till := oneOff("migrate", "FINISH"), after(service("till", "v1"), "migrate")
		migrate.Production, till.Production = true, true
		r.setQuota(1.5)
		plan := r.plan(apply.Options{}, till, migrate)
		r.Equal("cores", plan.Quotas[0].Needed.CPU, 1.5)
		r.OK(r.run(plan, "till:deployed migrate:migrated"))
		migrate.Processes[0].Command, till.Processes[0].Command = "FINISH v2", "v2"
		r.Fails(r.plan(apply.Options{}, till, migrate).Err(), kiruna.ErrQuota, "needs 2 cores")
	})
}

func TestAJobThatChangedSinceThePlanFailsUnwritten(t *testing.T) {
	onRig(t, func(r *scene) {
		jobs := []kiruna.Job{service("fixed", "v1"), service("scaled", "v1"), cron("kept", "v1"), cron("changed", "v1"), service("same", "v1")}
		r.given(jobs...)
		jobs[1], jobs[3], jobs[4] = service("scaled", "v2"), cron("changed", "v2"), service("same", "v2")
		plan := r.plan(apply.Options{KeepGoing: true}, jobs...)

		r.OK(r.Client.AddInstances(r.Ctx, aurora.InstanceKey{JobKey: new(jobs[1].Key())}, 3))
		r.given(service("fixed", "hotfix"), cron("kept", "hotfix"), cron("changed", "hotfix"), jobs[4])
		err := r.run(plan, "fixed:failed scaled:failed kept:failed changed:failed same:unchanged")
		r.Fails(err, kiruna.ErrStale)
		r.Equal("advice", strings.Count(err.Error(), "plan again"), 4)
		r.wantNoWrites()
	})
}

func TestAVersionThatWasTakenBackIsHeldAndTheOthersGoOn(t *testing.T) {
	onRig(t, func(r *scene) {
		r.given(service("till", "v1"))
		till := after(service("till", "v2"), "migrate")
		p, err := r.Client.Deploy(r.Ctx, till, kiruna.DeployOptions{Detach: true})
		r.OK(err)
		r.OK(r.Client.RollbackJobUpdate(r.Ctx, p.Key, "it loses orders"))
		time.Sleep(time.Minute)

		jobs := []kiruna.Job{oneOff("migrate", "FINISH"), till, after(service("web", "v1"), "till"), service("other", "v1")}
		err = r.run(r.plan(apply.Options{Parallel: 1}, jobs...), "migrate:skipped till:held web:not_started other:deployed")
		r.Fails(err, kiruna.ErrHeld, "it loses orders")
		var again canary.Options
		again.Again = true
		r.OK(r.run(r.plan(apply.Options{Deploy: always(again)}, jobs...), "migrate:migrated till:deployed web:deployed other:unchanged"))
	})
}

func TestARunIsOfItsWorstKind(t *testing.T) {
	onRig(t, func(r *scene) {
		jobs := []kiruna.Job{service("gated", "v1"), service("bad", "CRASH")}
		jobs[0].Update.AutoPause = true
		var holds canary.Options
		holds.Gate = func(context.Context, kiruna.Progress) (kiruna.Decision, error) { return kiruna.Hold, nil }
		kind, _ := kiruna.Classify(r.run(r.plan(apply.Options{Deploy: always(holds)}, jobs...), "gated:held bad:failed"))
		r.Equal("kind", kind, kiruna.KindFailed)
	})
}

func TestParallelIsTheMostUpdatesAtOnce(t *testing.T) {
	onRig(t, func(r *scene) {
		running, most := 0, 0
		_, err := r.plan(apply.Options{
			Parallel: 3,
			OnStart:  func(apply.Step) { running++; most = max(most, running) },
			OnResult: func(apply.Result) { running-- },
		}, services(8, "v1")...).Run(r.Ctx)
		if r.OK(err); most != 3 || running != 0 {
			r.Fatalf("%d ran at once, and %d did not end", most, running)
		}
	})
}

func TestAFailureStartsNoMore(t *testing.T) {
	onRig(t, func(r *scene) {
		slow := service("slow", "v1")
		slow.Update.Watch = time.Minute
		jobs := []kiruna.Job{service("bad", "CRASH"), slow, service("last", "v1")}
		err := r.run(r.plan(apply.Options{Parallel: 2}, jobs...), "bad:failed slow:deployed last:not_started")
		if !errors.As(err, new(*kiruna.UpdateError)) {
			r.Fatalf("got %v", err)
		}
		if r.run(r.plan(apply.Options{Parallel: 1, KeepGoing: true}, jobs...), "bad:failed slow:unchanged last:deployed") == nil {
			r.Fatal("no error")
		}
	})
}

func TestAHeldJobIsResumed(t *testing.T) {
	onRig(t, func(r *scene) {
		jobs := services(2, "v1")
		jobs[0].Update.AutoPause = true
		var holds canary.Options
		holds.Gate = func(context.Context, kiruna.Progress) (kiruna.Decision, error) { return kiruna.Hold, nil }
		if err := r.run(r.plan(apply.Options{Parallel: 1, Deploy: always(holds)}, jobs...), "s0:held s1:not_started"); !errors.Is(err, kiruna.ErrHeld) {
			r.Fatalf("got %v", err)
		}
		plan := r.plan(apply.Options{}, jobs...)
		r.wantActions(plan, "s0:resume s1:create")
		r.OK(r.run(plan, "s0:deployed s1:deployed"))
		if n := r.Server.Count("startJobUpdate"); n != 2 {
			r.Fatalf("%d updates were started", n)
		}
	})
}

func TestKeepCount(t *testing.T) {
	onRig(t, func(r *scene) {
		job := service("till", "v1")
		r.given(job)
		job.Instances = 1
		var opts canary.Options
		opts.KeepCount = true
		r.wantActions(r.plan(apply.Options{}, job), "till:update")
		r.OK(r.run(r.plan(apply.Options{Deploy: always(opts)}, job), "till:unchanged"))
	})
}

func TestAnUnchangedJobThatKeepsCrashingFails(t *testing.T) {
	onRig(t, func(r *scene) {
		job := service("bad", "CRASH")
		r.Create(job)
		time.Sleep(time.Minute)
		plan := r.plan(apply.Options{Parallel: 1}, job, service("next", "v1"))
		r.wantActions(plan, "bad:keep next:create")
		if err := r.run(plan, "bad:failed next:not_started"); !errors.As(err, new(*kiruna.CrashLoopError)) {
			r.Fatalf("got %v", err)
		}
	})
}

func TestUnchangedJobsBakeTogetherBeforeTheNextChange(t *testing.T) {
	onRig(t, func(r *scene) {
		jobs := services(10, "v1")
		r.given(jobs...)
		began := time.Now()
		_, err := r.plan(apply.Options{Parallel: 1, Deploy: always(canary.Options{Bake: time.Minute})}, append(jobs, service("new", "v1"))...).Run(r.Ctx)
		r.OK(err)
		if waited := r.Server.Calls("startJobUpdate")[0].Time.Sub(began); waited < time.Minute || waited > 2*time.Minute {
			r.Fatalf("the change began after %v", waited)
		}
	})
}

func TestAnOldDeployIsBakedOnlyIfSomethingAfterItIsToChange(t *testing.T) {
	const bake = 5 * time.Minute
	for name, test := range map[string]struct {
		opts  apply.Options
		more  []kiruna.Job
		bakes bool
	}{
		"nothing to do":      {},
		"an unrelated job":   {more: []kiruna.Job{cron("report", "v1")}},
		"a job after it":     {more: []kiruna.Job{after(cron("report", "v1"), "s1")}, bakes: true},
		"the next in a line": {opts: apply.Options{Parallel: 1}, more: []kiruna.Job{cron("report", "v1")}, bakes: true},
		"a removal":          {opts: pruning, bakes: true},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *scene) {
				jobs := services(2, "v1")
				jobs[1] = after(jobs[1], "s0")
				r.given(append(jobs, cron("old", "v1"))...)
				time.Sleep(2 * time.Hour)
				r.Ctx = r.Within(time.Hour)
				var baked atomic.Bool
				test.opts.Deploy = always(canary.Options{Bake: bake, OnEvent: func(e canary.Event) {
					if e.Job.Name == "s0" && e.State == canary.Passed {
						baked.Store(true)
					}
				}})
				began := time.Now()
				_, err := r.plan(test.opts, append(jobs, test.more...)...).Run(r.Ctx)
				r.OK(err)
				if took := time.Since(began); baked.Load() != test.bakes || !test.bakes && took > 5*time.Second {
					r.Fatalf("it took %v, and baked is %v", took, baked.Load())
				}
			})
		})
	}
}

func TestTheEndOfTheContext(t *testing.T) {
	onRig(t, func(r *scene) {
		plan := r.plan(apply.Options{Parallel: 1}, services(2, "v1")...)
		var cancel context.CancelFunc
		r.Ctx, cancel = context.WithTimeout(r.Ctx, 2*time.Second)
		defer cancel()
		for _, want := range []string{"s0:stopped s1:not_started", "s0:not_started s1:not_started"} {
			if err := r.run(plan, want); !errors.Is(err, context.DeadlineExceeded) {
				r.Fatalf("got %v", err)
			}
		}
	})
}

func TestAWriteInDoubt(t *testing.T) {
	onRig(t, func(r *scene) {
		r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Kind: auroratest.DropBefore})
		r.Ctx = r.Within(3 * time.Minute)
		if err := r.run(r.plan(apply.Options{}, service("a", "v1")), "a:unknown"); !errors.Is(err, kiruna.ErrOutcomeUnknown) {
			r.Fatalf("got %v", err)
		}
	})
}

func TestACronJobIsNotResentOverAHotfix(t *testing.T) {
	onRig(t, func(r *scene) {
		r.given(cron("report", "v1"))
		plan := r.plan(apply.Options{}, cron("report", "v2"))
		r.Server.Inject(auroratest.Fault{Method: "scheduleCronJob", Kind: auroratest.Transient, Delay: 8 * time.Second, Times: 2})
		time.AfterFunc(10*time.Second, func() {
			rig.Must(r.Server.Admin().ScheduleCronJob(r.Ctx, rig.Must(cron("report", "hotfix").Config())))
		})
		r.Fails(r.run(plan, "report:failed"), kiruna.ErrStale)
		r.Says(rig.Must(r.Client.GetJobs(r.Ctx, "shop"))[0].TaskConfig.ExecutorConfig.Data, "hotfix")
	})
}

func TestUnchangedCronJobsShareTheirReads(t *testing.T) {
	onRig(t, func(r *scene) {
		var jobs []kiruna.Job
		for i := range 20 {
			jobs = append(jobs, cron(fmt.Sprint("c", i), "v1"))
		}
		r.given(jobs...)
		_, err := r.plan(apply.Options{}, jobs...).Run(r.Ctx)
		r.OK(err)
		r.Equal("reads, by the plan and the run", r.Server.Count("getJobs"), 2)
	})
}
