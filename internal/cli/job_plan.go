package cli

import (
	"context"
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

func (a *app) planCommand() *cobra.Command {
	var opts kiruna.DeployOptions
	cmd := a.fileCommand("plan", "Show what a deploy would do", []string{typeService}, func(ctx context.Context, jobs []kiruna.Job) error {
		var plans []planJSON
		for _, job := range jobs {
			plan, err := a.client.PlanDeploy(ctx, job, opts)
			if err != nil {
				return err
			}
			plans = append(plans, a.showPlan(plan))
		}
		a.out.Emit(plans)
		return nil
	})
	cmd.Flags().BoolVar(&opts.KeepCount, "keep-count", false, keepCountUsage)
	return cmd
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
