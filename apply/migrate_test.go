package apply_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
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

func withMigration(command, version string) []kiruna.Job {
	return []kiruna.Job{oneOff("migrate", command), after(service("till", version), "migrate")}
}

func TestAMigrationRunsOnceAndOnlyForAChange(t *testing.T) {
	onRig(t, func(r *scene) {
		for _, step := range []struct{ command, version, actions, outcomes string }{
			{"FINISH 1", "v1", "migrate:migrate till:create", "migrate:migrated till:deployed"},
			{"FINISH 1", "v2", "migrate:keep till:update", "migrate:unchanged till:deployed"},
			{"FINISH 2", "v2", "migrate:skip till:keep", "migrate:skipped till:unchanged"},
			{"FINISH 2", "v3", "migrate:migrate till:update", "migrate:migrated till:deployed"},
			{"FINISH 1", "v1", "migrate:keep till:update", "migrate:unchanged till:deployed"},
		} {
			plan := r.plan(apply.Options{}, withMigration(step.command, step.version)...)
			r.wantActions(plan, step.actions)
			r.OK(r.run(plan, step.outcomes))
		}
		r.Equal("runs", r.Server.Count("createJob"), 2)
		r.Says(fmt.Sprint(r.plan(apply.Options{}, withMigration("FINISH 3", "v4")...).Steps[0].Migration.Fields), `"FINISH 2" -> "FINISH 3"`)
	})
}

func TestAFailedMigrationStopsItsJobAndIsRunAgain(t *testing.T) {
	onRig(t, func(r *scene) {
		for range 2 {
			err := r.run(r.plan(apply.Options{KeepGoing: true}, withMigration("CRASH", "v1")...), "migrate:failed till:not_started")
			if kind, _ := kiruna.Classify(err); kind != kiruna.KindFailed || !errors.As(err, new(*apply.MigrationError)) {
				r.Fatalf("got %v, of the kind %s", err, kind)
			}
			r.Says(err.Error(), "FAILED")
		}
		r.Equal("runs", r.Server.Count("createJob"), 2)
	})
}

// slowMigrations makes each migration take a minute.
var slowMigrations = auroratest.WithOutcomes(func(task auroratest.Task) (o auroratest.Outcome) {
	if !task.Config.IsService {
		o.Exit, o.After = aurora.ScheduleStatus_FINISHED, time.Minute
	}
	return o
})

func TestARunningMigrationIsWaitedFor(t *testing.T) {
	for running, test := range map[string]struct {
		action string
		runs   int
	}{"ours": {"resume", 1}, "theirs": {"migrate", 2}} {
		onRig(t, func(r *scene) {
			r.Create(oneOff("migrate", running))
			began := time.Now()
			plan := r.plan(apply.Options{}, withMigration("ours", "v1")...)
			r.wantActions(plan, "migrate:"+test.action+" till:create")
			r.OK(r.run(plan, "migrate:migrated till:deployed"))
			r.Equal("runs", r.Server.Count("createJob"), test.runs)
			starts := r.Server.Calls("startJobUpdate")
			if waited := starts[len(starts)-1].Time.Sub(began); waited < time.Duration(test.runs)*59*time.Second {
				r.Fatalf("the service began after %v", waited)
			}
		}, slowMigrations)
	}
}

func TestAMigrationThatOthersRanSinceThePlan(t *testing.T) {
	onRig(t, func(r *scene) {
		same := r.plan(apply.Options{}, withMigration("FINISH 1", "v1")...)
		older := r.plan(apply.Options{}, withMigration("FINISH 0", "v0")...)
		r.Create(oneOff("migrate", "FINISH 1"))
		time.Sleep(time.Minute)
		r.Fails(r.run(older, "migrate:failed till:not_started"), kiruna.ErrStale)
		r.OK(r.run(same, "migrate:migrated till:deployed"))
		r.Equal("runs", r.Server.Count("createJob"), 1)
	})
}

// TestKillsAtEachRequestNeitherRepeatNorSkipAMigration kills a run after its first request, then after its second, and
// so on, while the request that starts the migration is late, or it or its reply is lost. Then it runs again.
func TestKillsAtEachRequestNeitherRepeatNorSkipAMigration(t *testing.T) {
	for name, fault := range map[string]auroratest.Fault{
		"late":         {Delay: 2 * time.Second},
		"lost request": {Kind: auroratest.DropBefore},
		"lost reply":   {Kind: auroratest.DropAfter},
	} {
		fault.Method, fault.Times = "createJob", 1
		for requests, killed := int64(1), true; killed; requests++ {
			w := &writers{migrationTime: time.Second}
			onRig(t, func(r *scene) {
				jobs := []kiruna.Job{oneOff("migrate", "./v2"), after(service("s0", "./v2"), "migrate")}
				jobs[1].Instances = 1
				r.Server.Inject(fault)
				killed = r.applyUntil(requests, jobs)
				_, err := r.plan(apply.Options{}, jobs...).Run(r.Ctx)
				if errors.Is(err, kiruna.ErrOutcomeUnknown) { // the fault fell to this run
					_, err = r.plan(apply.Options{}, jobs...).Run(r.Ctx)
				}
				time.Sleep(time.Minute)
				active, _ := r.Server.Admin().GetJobUpdateSummaries(r.Ctx, &aurora.JobUpdateQuery{UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES})
				leases := len(active.Result_.GetJobUpdateSummariesResult_.UpdateSummaries)
				if err != nil || !w.migrated || len(w.faults) > 0 || leases > 0 {
					r.Fatalf("%s, killed after %d requests: got %v, %q and %d leases", name, requests, err, w.faults, leases)
				}
			}, auroratest.WithOutcomes(w.outcome), auroratest.WithTaskHook(w.observe))
		}
	}
}

// applyUntil applies jobs in a process that is killed as it sends a request, and reports whether it came so far.
func (r *scene) applyUntil(request int64, jobs []kiruna.Job) (killed bool) {
	var (
		sent atomic.Int64
		c    *kiruna.Client
		next = r.Server.Client().Transport
		late sync.WaitGroup
	)
	ctx, kill := context.WithCancel(r.Ctx)
	defer kill()
	r.Cleanup(late.Wait)
	c = r.NewClient(kiruna.WithHTTPClient(&http.Client{Transport: rig.RoundTripper(func(req *http.Request) (*http.Response, error) {
		n := sent.Add(1)
		if n < request {
			return next.RoundTrip(req)
		}
		if n == request { // it is on its way, and arrives whatever becomes of the process
			body, err := io.ReadAll(req.Body)
			r.OK(err)
			last := req.Clone(r.Ctx)
			last.Body = io.NopCloser(bytes.NewReader(body))
			late.Go(func() {
				if reply, err := next.RoundTrip(last); err == nil {
					reply.Body.Close()
				}
			})
			kill()
		}
		return nil, errors.New("the process was killed")
	})}))
	context.AfterFunc(ctx, func() { c.Close() })
	plan, err := apply.NewPlan(ctx, jobs, apply.Options{Connect: func(string) (*kiruna.Client, error) { return c, nil }})
	if err == nil {
		_, _ = plan.Run(ctx) // what counts is what the next run makes of it
	}
	return sent.Load() >= request
}

func TestAMigrationThatCannotBePlacedSaysWhyAndCanBeKilled(t *testing.T) {
	onRig(t, func(r *scene) {
		jobs := withMigration("FINISH", "v1")
		jobs[0].CPU = 10_000
		var opts canary.Options
		opts.OnWait = func(problems []kiruna.Problem) {
			if strings.Contains(problems[0].Message, "Insufficient: CPU") {
				_, err := r.Client.KillJob(r.Ctx, jobs[0].Key())
				r.OK(err)
			}
		}
		r.Fails(r.run(r.plan(apply.Options{Deploy: always(opts)}, jobs...), "migrate:failed till:not_started"), nil, "before it was placed")
	})
}

func TestAMigrationIsRunThoughTheOneAfterItIsUnchanged(t *testing.T) {
	onRig(t, func(r *scene) {
		jobs := func(schema, version string) (all []kiruna.Job) {
			for _, cluster := range []string{"east", "west"} {
				all = append(all, in(cluster, oneOff("schema", "FINISH "+schema)),
					in(cluster, after(oneOff("seed", "FINISH"), "schema")), in(cluster, after(service("till", version), "seed")))
			}
			return all
		}
		r.given(jobs("1", "v1")...)
		plan := r.plan(apply.Options{}, jobs("2", "CRASH")...)
		r.wantActions(plan, "east/schema:migrate east/seed:keep east/till:update west/schema:migrate west/seed:keep west/till:update")
		err := r.run(plan, "east/schema:migrated east/seed:unchanged east/till:failed "+
			"west/schema:not_started west/seed:not_started west/till:not_started")
		r.Fails(err, nil, "east/shop/prod/till")
	})
}
