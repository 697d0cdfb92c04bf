package apply_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/joborder"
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

		ordered, cycle := joborder.New(jobs).Sorted()
		r.Equal("cycle", cycle, (*joborder.Fault)(nil))
		r.Equal("order", ordered, []int{2, 1, 0, 3})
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
