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
	Type    string `json:"type"`
	Cluster string `json:"cluster,omitempty"`
	Job     string `json:"job"` // hides the plan's own
	*kiruna.CronPlan
}

func (a commands) planCommand() *cobra.Command {
	var (
		cmd  *cobra.Command
		opts kiruna.DeployOptions
	)
	run := func(ctx context.Context, jobs []kiruna.Job) error {
		if cmd.Flags().Changed("keep-count") {
			for i := range jobs {
				jobs[i].Release.KeepCount = opts.KeepCount
			}
		}
		return a.plan(ctx, jobs, opts)
	}
	types := []string{files.TypeService, files.TypeCron}
	cmd = files.ClustersCommand(a.App, "plan", "Show what a deploy, or cron schedule, would do", types, run)
	cmd.Flags().BoolVar(&opts.KeepCount, "keep-count", false, release.KeepCountUsage)
	cmd.Flags().BoolVar(&opts.Again, "again", false, release.AgainUsage)
	a.AddShowSecrets(cmd)
	return cmd
}

func (a commands) plan(ctx context.Context, jobs []kiruna.Job, opts kiruna.DeployOptions) error {
	jobs, clusters, err := a.arrange(ctx, jobs)
	if err != nil {
		return err
	}
	cronPlans := map[string][]*kiruna.CronPlan{} // by cluster, in the order of the jobs
	for name, in := range clusters {
		crons := slices.DeleteFunc(slices.Clone(jobs), func(j kiruna.Job) bool {
			return j.Service || j.Cluster != name
		})
		if cronPlans[name], err = in.Client.PlanCron(ctx, crons...); err != nil {
			return err
		}
	}
	var plans []any
	for _, job := range jobs {
		in := clusters[job.Cluster]
		if job.Service {
			plan, err := in.Client.PlanDeploy(ctx, job, opts)
			if err != nil {
				return err
			}
			plans = append(plans, release.ShowPlan(in, plan))
			continue
		}
		plan := cronPlans[job.Cluster][0]
		cronPlans[job.Cluster] = cronPlans[job.Cluster][1:]
		if a.ShowSecrets {
			plan = plan.Unmasked()
		}
		release.PrintLines(in, plan.Lines())
		plans = append(plans, cronPlanJSON{"cron_plan", in.Cluster, app.KeyOf(job), plan})
	}
	a.Out.Emit(plans)
	return nil
}
