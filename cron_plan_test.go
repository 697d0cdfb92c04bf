package kiruna_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func nightly(version string) kiruna.Job {
	job := till(1, version)
	job.Service, job.Cron, job.Update = false, "30 2 * * *", kiruna.Update{}
	return job
}

func TestScheduleCronKeepsTheStoredForm(t *testing.T) {
	onRig(t, func(r *rig) {
		template := func() *aurora.JobConfiguration { return valueOf(r.c.GetJobs(r.ctx, "shop"))[0] }
		r.equal("new", string(valueOf(json.Marshal(valueOf(r.c.ScheduleCron(r.ctx, respelled(nightly("v1"), 1)))))),
			`{"job":{"role":"shop","environment":"prod","name":"till"},"new":true,"blocked":false,"fields":[],"quota":`+
				string(valueOf(json.Marshal(kiruna.QuotaCheck{Sufficient: true})))+`}`)
		first := template()

		job := nightly("v1")
		r.equal("same", valueOf(r.c.ScheduleCron(r.ctx, job)).String(), "shop/prod/till: no change")
		r.equal("template", template(), first)

		job.Cron, job.Instances, job.CronCollision = "0 3 * * *", 2, aurora.CronCollisionPolicy_CANCEL_NEW
		r.equal("rescheduled", valueOf(r.c.ScheduleCron(r.ctx, job)).String(), `shop/prod/till: to reschedule
    ~ cronCollisionPolicy: "KILL_EXISTING" -> "CANCEL_NEW"
    ~ cronSchedule: "30 2 * * *" -> "0 3 * * *"
    ~ instanceCount: 1 -> 2`)
		r.equal("task and schedule", []any{template().TaskConfig, template().CronSchedule}, []any{first.TaskConfig, &job.Cron})

		job.Processes[0].Command = "./till v2"
		r.equal("changed", fmt.Sprint(valueOf(r.c.ScheduleCron(r.ctx, job)).Fields),
			`[~ executorConfig.data.task.processes.serve.cmdline: "./till v1" -> "./till v2"]`)
		now := template()
		r.equal("data and owners", []string{now.TaskConfig.ExecutorConfig.Data, now.TaskConfig.Owner.User, now.Owner.User},
			[]string{valueOf(job.ThermosPayload()), "grace", "grace"})
	})
}

func TestPlanCronReadsARoleOnceAndKnowsItsQuota(t *testing.T) {
	onRig(t, func(r *rig) {
		r.setQuota(3, 1e4, 1e4)
		jobs := make([]kiruna.Job, 4)
		for i := range jobs {
			jobs[i] = nightly("v1")
			jobs[i].Production, jobs[i].Instances = true, i+1
		}
		valueOf(r.c.ScheduleCron(r.ctx, jobs[1]))
		r.srv.ResetCalls()
		plans := valueOf(r.c.PlanCron(r.ctx, jobs...))
		r.equal("requests", []int{r.srv.Count("getJobs"), r.srv.Count("getQuota"), r.srv.Count()}, []int{1, 1, 6})
		for i, plan := range plans {
			r.equal("no change", plan.NoChange(), i == 1)
			r.equal("quota", []bool{plan.Quota.Sufficient, r.c.ScheduleCronJob(r.ctx, plan.Config) == nil}, []bool{i < 3, i < 3})
		}
	})
}

func TestPlanCronTellsWhatTheSchedulerWouldRefuse(t *testing.T) {
	onOldTill(t, func(r *rig) {
		plan, err := r.c.ScheduleCron(r.ctx, nightly("v1"))
		r.fails(err, nil, "already exists")
		r.equal("plan", plan.String(), "shop/prod/till: to schedule\n  blocked    by active tasks that have no schedule")
		_, err = r.c.PlanCron(r.ctx, till(1, "v1"))
		r.fails(err, nil, "no cron schedule")
		job := nightly("v1")
		job.Tier = "gold"
		_, err = r.c.PlanCron(r.ctx, job)
		r.fails(err, nil, "Invalid tier")
	})
}
