package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
)

type planJSON struct {
	Type string `json:"type"`
	Job  string `json:"job"` // hides the plan's own
	*kiruna.Plan
}

type cronPlanJSON struct {
	Type string `json:"type"`
	Job  string `json:"job"` // hides the plan's own
	*kiruna.CronPlan
}

func (a *app) planCommand() *cobra.Command {
	var opts kiruna.DeployOptions
	cmd := a.fileCommand("plan", "Show what a deploy, or cron schedule, would do", []string{typeService, typeCron},
		func(ctx context.Context, jobs []kiruna.Job) error { return a.plan(ctx, jobs, opts) })
	cmd.Flags().BoolVar(&opts.KeepCount, "keep-count", false, keepCountUsage)
	return cmd
}

func (a *app) plan(ctx context.Context, jobs []kiruna.Job, opts kiruna.DeployOptions) error {
	cronPlans, err := a.client.PlanCron(ctx, slices.DeleteFunc(slices.Clone(jobs), func(job kiruna.Job) bool { return job.Service })...)
	if err != nil {
		return err
	}
	var plans []any
	for _, job := range jobs {
		if !job.Service {
			a.printPlan("", cronPlans[0].String())
			plans, cronPlans = append(plans, cronPlanJSON{"cron_plan", keyOf(job), cronPlans[0]}), cronPlans[1:]
			continue
		}
		plan, err := a.client.PlanDeploy(ctx, job, opts)
		if err != nil {
			return err
		}
		plans = append(plans, a.showPlan(plan))
	}
	a.out.Emit(plans)
	return nil
}

// showPlan prints a plan as text, and returns it for JSON.
func (a *app) showPlan(plan *kiruna.Plan) planJSON {
	job := kiruna.FormatJobKey(plan.Job)
	a.printPlan("", plan.String())
	a.printWarnings(job, plan)
	return planJSON{"plan", job, plan}
}

// printPlan prints the text of a plan, without its warnings. It starts with the job's key, and prefix goes before that.
func (a *app) printPlan(prefix, plan string) {
	lines := strings.Split(plan, "\n")
	a.out.Colorf(console.Bold, "%s%s", prefix, lines[0])
	for _, line := range lines[1:] {
		if !strings.HasPrefix(line, "warning:") {
			a.out.Colorf(changeColor(line), "%s", line)
		}
	}
}

func (a *app) printWarnings(job string, plan *kiruna.Plan) {
	for _, warning := range plan.Warnings {
		a.out.Notef("warning: %s: %s", job, warning)
	}
}

// changeColor returns the colour of a line that may hold a [kiruna.FieldChange].
func changeColor(line string) console.Color {
	sign, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	return map[string]console.Color{"+": console.Green, "-": console.Red, "~": console.Yellow}[sign]
}
