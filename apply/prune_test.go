package apply_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/scale"
)

var pruning = apply.Options{Prune: []apply.Scope{{Role: "shop", Environment: "prod"}}}

func TestPruneRemovesOnlyServicesAndCronJobsOfItsScope(t *testing.T) {
	onRig(t, func(r *scene) {
		staging, theirs := service("staging", "v1"), service("theirs", "v1")
		staging.Environment, theirs.Role = "staging", "ads"
		r.given(service("till", "v1"), service("old", "SLOWKILL"), cron("old-cron", "v1"), service("now-one-off", "v1"), staging, theirs)
		r.Create(oneOff("batch", "v1"))
		r.given()

		plan := r.plan(pruning, service("till", "v1"), oneOff("now-one-off", "v1"))
		r.wantActions(plan, "till:keep now-one-off:skip old:remove old-cron:remove")
		if r.wantNoWrites(); !plan.Pending() {
			r.Fatal("a removal is not pending")
		}
		r.OK(r.run(plan, "till:unchanged now-one-off:skipped old:removed old-cron:removed"))
		r.wantJobs(r.Rig, "batch now-one-off staging theirs till")
	})
}

func TestPruneSparesAJobThatIsGivenForAnyCluster(t *testing.T) {
	onRig(t, func(r *scene) {
		jobs := []kiruna.Job{service("a", "v1"), in("west", service("b", "v1"))} // one scheduler under two names
		r.given(append(jobs, in("east", service("untouched", "v1")))...)
		plan := r.plan(pruning, jobs...)
		if len(plan.Warnings) != 2 || !strings.Contains(plan.Warnings[0], "shop/prod/b is not pruned") {
			r.Fatalf("the warnings are %q", plan.Warnings)
		}
		r.OK(r.run(plan, "a:unchanged west/b:unchanged"))

		opts := pruning
		opts.Cluster = "west"
		r.wantActions(r.plan(opts, in("alias", service("a", "v1")), jobs[1]), "alias/a:skip west/b:keep")
		r.wantActions(r.plan(pruning, in("west", service("a", "v1")), in("east", service("c", "v1"))),
			"west/a:keep east/c:create west/b:remove east/untouched:remove")
	})
}

func TestNothingIsPrunedAfterAFailure(t *testing.T) {
	onRig(t, func(r *scene) {
		r.given(service("old-name", "v1"))
		opts := pruning
		opts.KeepGoing = true
		if r.run(r.plan(opts, service("new-name", "CRASH")), "new-name:failed old-name:not_started") == nil {
			r.Fatal("no error")
		}
	})
}

func TestPruneIsBlockedByAnUpdate(t *testing.T) {
	onRig(t, func(r *scene) {
		r.hold("old")
		plan := r.plan(pruning, service("till", "v1"))
		r.wantActions(plan, "till:create old:refuse")
		if _, err := plan.Run(r.Ctx); !errors.Is(err, kiruna.ErrJobUpdating) {
			r.Fatalf("got %v", err)
		}
		r.wantNoWrites()
	})
}

func TestPruneEndsAScaleUp(t *testing.T) {
	onRig(t, func(r *scene) {
		job := service("old", "v1")
		r.given(job)
		job.Instances, job.Update.Watch = 5, time.Hour
		request, err := job.UpdateRequest()
		r.OK(err)
		request.Metadata = []*aurora.Metadata{{Key: task.ScaleKey, Value: "5"}}
		_, err = r.Client.StartJobUpdate(r.Ctx, request, "")
		r.OK(err)
		r.OK(r.run(r.plan(pruning, service("till", "v1")), "till:deployed old:removed"))
		r.wantJobs(r.Rig, "till")
	})
}

func TestAScaleAfterThePlanIsNoDeploy(t *testing.T) {
	onRig(t, func(r *scene) {
		job := service("old", "v1")
		r.given(job)
		plan := r.plan(pruning, service("till", "v1"))
		target := scale.NewTarget(r.Client)
		defer target.Close()
		r.OK(target.Scale(r.Ctx, job.Key(), scale.Action{Count: 5}))
		time.Sleep(time.Minute) // for the scale-up to end
		r.OK(r.run(plan, "till:deployed old:removed"))
	})
}

func TestPruneRemovesOnlyWhatWasPlanned(t *testing.T) {
	onRig(t, func(r *scene) {
		r.given(service("gone", "v1"), service("redeployed", "v1"), service("replaced", "v1"), cron("rescheduled", "v1"), service("updating", "v1"))
		plan := r.plan(pruning, service("till", "v1"))

		for _, name := range []string{"gone", "replaced"} {
			_, err := r.Client.KillJob(r.Ctx, service(name, "").Key())
			r.OK(err)
		}
		rescheduled := cron("rescheduled", "v1")
		rescheduled.Cron = "0 0 2 7 *"
		r.given(service("new", "v1"), service("redeployed", "v2"), rescheduled)
		r.Create(oneOff("replaced", "v1"))
		r.hold("updating")

		if r.run(plan, "till:deployed gone:removed redeployed:failed replaced:failed rescheduled:failed updating:failed") == nil {
			r.Fatal("no error")
		}
		r.wantJobs(r.Rig, "new redeployed replaced rescheduled till updating")
	})
}

func TestPruneKeepsWhatWasReplacedWithoutAnUpdate(t *testing.T) {
	onRig(t, func(r *scene) {
		r.given(service("old", "v1"), cron("report", "v1"))
		plan := r.plan(pruning, service("till", "v1"))
		_, err := r.Client.KillJob(r.Ctx, service("old", "").Key())
		r.OK(err)
		r.given(cron("report", "v2"))
		time.Sleep(time.Minute)
		r.Create(service("old", "v2"))
		r.Fails(r.run(plan, "till:deployed old:failed report:failed"), kiruna.ErrStale, "plan again")
		r.wantJobs(r.Rig, "old report till")
	})
}

func TestParseScope(t *testing.T) {
	for text, valid := range map[string]bool{"shop/prod": true, "shop/prod/": true, "": false, "shop": false, "shop/": false, "/prod": false, "shop/*": false, "shop/prod/till": false} {
		if scope, err := apply.ParseScope(text); (err == nil) != valid || valid && scope.String() != "shop/prod" {
			t.Errorf("%q: got %v, %v", text, scope, err)
		}
	}
}
