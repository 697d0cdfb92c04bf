package job

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
)

type cronPlanJSON struct {
	Type string `json:"type"`
	Job  string `json:"job"` // hides the plan's own
	*kiruna.CronPlan
}

func (a commands) planCommand() *cobra.Command {
	var opts kiruna.DeployOptions
	cmd := files.Command(a.App, "plan", "Show what a deploy, or cron schedule, would do", []string{files.TypeService, files.TypeCron},
		func(ctx context.Context, jobs []kiruna.Job) error { return a.plan(ctx, jobs, opts) })
	cmd.Flags().BoolVar(&opts.KeepCount, "keep-count", false, keepCountUsage)
	return cmd
}

func (a commands) plan(ctx context.Context, jobs []kiruna.Job, opts kiruna.DeployOptions) error {
	cronPlans, err := a.Client.PlanCron(ctx, slices.DeleteFunc(slices.Clone(jobs), func(job kiruna.Job) bool { return job.Service })...)
	if err != nil {
		return err
	}
	var plans []any
	for _, job := range jobs {
		if !job.Service {
			release.PrintPlan(a.App, "", cronPlans[0].String())
			plans, cronPlans = append(plans, cronPlanJSON{"cron_plan", app.KeyOf(job), cronPlans[0]}), cronPlans[1:]
			continue
		}
		plan, err := a.Client.PlanDeploy(ctx, job, opts)
		if err != nil {
			return err
		}
		plans = append(plans, release.ShowPlan(a.App, plan))
	}
	a.Out.Emit(plans)
	return nil
}
