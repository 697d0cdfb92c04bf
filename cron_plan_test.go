package kiruna_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func nightly(version string) kiruna.Job {
	job := till(1, version)
	job.Service, job.Cron, job.Update = false, "30 2 * * *", kiruna.Update{}
	return job
}

func TestScheduleCronKeepsTheStoredForm(t *testing.T) {
	onRig(t, func(r *cluster) {
		template := func() *aurora.JobConfiguration { return rig.Must(r.Client.GetJobs(r.Ctx, "shop"))[0] }
		r.Equal("new", string(rig.Must(json.Marshal(rig.Must(r.Client.ScheduleCron(r.Ctx, respelled(nightly("v1"), 1)))))),
			`{"job":{"role":"shop","environment":"prod","name":"till"},"new":true,"blocked":false,"fields":[],"quota":`+
				string(rig.Must(json.Marshal(kiruna.QuotaCheck{Sufficient: true})))+`}`)
		first := template()

		job := nightly("v1")
		r.Equal("same", rig.Must(r.Client.ScheduleCron(r.Ctx, job)).String(), "shop/prod/till: no change")
		r.Equal("template", template(), first)

		job.Cron, job.Instances, job.CronCollision = "0 3 * * *", 2, aurora.CronCollisionPolicy_CANCEL_NEW
		r.Equal("rescheduled", rig.Must(r.Client.ScheduleCron(r.Ctx, job)).String(), `shop/prod/till: to reschedule
    ~ cronCollisionPolicy: "KILL_EXISTING" -> "CANCEL_NEW"
    ~ cronSchedule: "30 2 * * *" -> "0 3 * * *"
    ~ instanceCount: 1 -> 2`)
		r.Equal("task and schedule", []any{template().TaskConfig, template().CronSchedule}, []any{first.TaskConfig, &job.Cron})

		job.Processes[0].Command = "./till v2"
		r.Equal("changed", fmt.Sprint(rig.Must(r.Client.ScheduleCron(r.Ctx, job)).Fields),
			`[~ executorConfig.data.task.processes.serve.cmdline: "./till v1" -> "./till v2"]`)
		now := template()
		r.Equal("data and owners", []string{now.TaskConfig.ExecutorConfig.Data, now.TaskConfig.Owner.User, now.Owner.User},
			[]string{rig.Must(job.ThermosPayload()), "grace", "grace"})
	})
}

func TestPlanCronReadsARoleOnceAndKnowsItsQuota(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.setQuota(3, 1e4, 1e4)
		jobs := make([]kiruna.Job, 4)
		for i := range jobs {
			jobs[i] = nightly("v1")
			jobs[i].Production, jobs[i].Instances = true, i+1
		}
		rig.Must(r.Client.ScheduleCron(r.Ctx, jobs[1]))
		r.Server.ResetCalls()
		plans := rig.Must(r.Client.PlanCron(r.Ctx, jobs...))
		r.Equal("requests", []int{r.Server.Count("getJobs"), r.Server.Count("getQuota"), r.Server.Count()}, []int{1, 1, 6})
		for i, plan := range plans {
			r.Equal("no change", plan.NoChange(), i == 1)
			r.Equal("quota", []bool{plan.Quota.Sufficient, r.Client.ScheduleCronJob(r.Ctx, plan.Config) == nil}, []bool{i < 3, i < 3})
		}
	})
}

func TestPlanCronTellsWhatTheSchedulerWouldRefuse(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		plan, err := r.Client.ScheduleCron(r.Ctx, nightly("v1"))
		r.Fails(err, nil, "already exists")
		r.Equal("plan", plan.String(), "shop/prod/till: to schedule\n  blocked    by active tasks that have no schedule")
		_, err = r.Client.PlanCron(r.Ctx, till(1, "v1"))
		r.Fails(err, nil, "no cron schedule")
		job := nightly("v1")
		job.Tier = "gold"
		_, err = r.Client.PlanCron(r.Ctx, job)
		r.Fails(err, nil, "Invalid tier")
	})
}
