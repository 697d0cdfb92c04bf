package apply_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// story runs a plan, and returns the starts and ends of its steps, as in "+a -a".
func (r *scene) story(opts apply.Options, jobs ...kiruna.Job) string {
	r.Helper()
	var words []string
	name := func(key apply.Key) string { return strings.Replace(key.String(), "shop/prod/", "", 1) }
	opts.OnStart = func(s apply.Step) { words = append(words, "+"+name(s.Key)) }
	opts.OnResult = func(result apply.Result) { words = append(words, "-"+name(result.Step.Key)) }
	_, err := r.plan(opts, jobs...).Run(r.Ctx)
	r.OK(err)
	return strings.Join(words, " ")
}

func TestAJobStartsWhenThoseItNamesHaveSucceeded(t *testing.T) {
	onRig(t, func(r *scene) {
		slow := service("slow", "v1")
		slow.Update.Watch = time.Minute
		jobs := []kiruna.Job{after(service("web", "v1"), "shop/prod/api"), after(service("api", "v1"), "db"), service("db", "v1"), slow}
		plan := r.plan(apply.Options{}, jobs...)
		r.Equal("stages", describe(plan.Steps, func(s apply.Step) (apply.Key, string) { return s.Key, fmt.Sprint(s.Stage, s.After) }),
			"web:2 [shop/prod/api] api:1 [shop/prod/db] db:0 [] slow:0 []")
		r.Equal("story", r.story(apply.Options{}, jobs...), "+db +slow -db +api -api +web -web -slow")

		ordered, err := apply.Order(jobs)
		r.OK(err)
		r.Equal("order", ordered, []kiruna.Job{jobs[2], jobs[1], jobs[0], slow})
	})
}

func TestNothingStartsAfterAJobThatFailedOrIsHeld(t *testing.T) {
	onRig(t, func(r *scene) {
		gated := service("gated", "v1")
		gated.Update.AutoPause = true
		var holds canary.Options
		holds.Gate = func(context.Context, kiruna.Progress) (kiruna.Decision, error) { return kiruna.Hold, nil }
		plan := r.plan(apply.Options{KeepGoing: true, Parallel: 1, Deploy: always(holds)}, service("bad", "CRASH"), gated,
			after(service("a", "v1"), "bad"), after(cron("b", "v1"), "a"), after(service("c", "v1"), "gated"), service("d", "v1"))
		r.Fails(r.run(plan, "bad:failed gated:held a:not_started b:not_started c:not_started d:deployed"), nil)
	})
}

func TestSomeOfTheJobsDoNotWaitForTheOthers(t *testing.T) {
	onRig(t, func(r *scene) {
		plan := r.plan(apply.Options{Partial: true}, after(service("till", "v1"), "migrate"))
		r.Says(strings.Join(plan.Warnings, ""), "shop/prod/migrate", "not waited for")
		r.OK(r.run(plan, "till:deployed"))
	})
}

func TestOneClusterAtATime(t *testing.T) {
	onRig(t, func(r *scene) {
		migrate, till := oneOff("migrate", "FINISH"), after(service("till", "v1"), "migrate")
		r.Equal("story", r.story(apply.Options{}, in("east", migrate), in("west", migrate), in("east", till), in("west", till)),
			"+east/migrate -east/migrate +east/till -east/till +west/migrate -west/migrate +west/till -west/till")

		// The migration and the service disagree on which cluster is first.
		migrate, till = oneOff("migrate", "FINISH v2"), after(service("till", "v2"), "migrate")
		r.Equal("story", r.story(apply.Options{}, in("west", migrate), in("east", migrate), in("east", till), in("west", till)),
			"+west/migrate -west/migrate +east/migrate -east/migrate +east/till -east/till +west/till -west/till")
	})
}

func TestEachJobHasItsOwnPolicy(t *testing.T) {
	onRig(t, func(r *scene) {
		r.given(service("baked", "v1"), service("plain", "v1"), service("scaled", "v1"))
		baked, scaled := service("baked", "late"), service("scaled", "v2")
		baked.Release = kiruna.Release{Bake: 5 * time.Minute, OnFailure: "rollback"}
		scaled.Instances, scaled.Release.KeepCount = 1, true
		plan := r.plan(apply.Options{}, baked, service("plain", "late"), scaled)
		r.Says(plan.Steps[0].Service.String(), "bake 5m")
		r.Says(plan.Steps[2].Service.String(), "keeps 3")
		r.Fails(r.run(plan, "baked:failed plain:deployed scaled:deployed"), nil)
		r.wantActions(r.plan(apply.Options{}, service("baked", "v1"), service("scaled", "v2")), "baked:keep scaled:keep")
	}, auroratest.WithOutcomes(func(task auroratest.Task) (o auroratest.Outcome) {
		if strings.Contains(task.Config.ExecutorConfig.Data, `"late"`) {
			o.Exit, o.After = aurora.ScheduleStatus_FAILED, time.Minute
		}
		return o
	}))
}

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
