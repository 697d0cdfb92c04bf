package release

import (
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
)

type planJSON struct {
	Type string `json:"type"`
	Job  string `json:"job"` // hides the plan's own
	*kiruna.Plan
}

// ShowPlan prints a plan as text, and returns it for JSON.
func ShowPlan(a *app.App, plan *kiruna.Plan) planJSON {
	job := kiruna.FormatJobKey(plan.Job)
	PrintPlan(a, "", plan.String())
	PrintWarnings(a, job, plan)
	return planJSON{"plan", job, plan}
}

// PrintPlan prints the text of a plan, without its warnings. It starts with the job's key, and prefix goes before that.
func PrintPlan(a *app.App, prefix, plan string) {
	lines := strings.Split(plan, "\n")
	a.Out.Colorf(console.Bold, "%s%s", prefix, lines[0])
	for _, line := range lines[1:] {
		if !strings.HasPrefix(line, "warning:") {
			a.Out.Colorf(ChangeColor(line), "%s", line)
		}
	}
}

// PrintWarnings prints a plan's warnings.
func PrintWarnings(a *app.App, job string, plan *kiruna.Plan) {
	for _, warning := range plan.Warnings {
		a.Out.Notef("warning: %s: %s", job, warning)
	}
}

// ChangeColor returns the colour of a line that may hold a [kiruna.FieldChange].
func ChangeColor(line string) console.Color {
	sign, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	return map[string]console.Color{"+": console.Green, "-": console.Red, "~": console.Yellow}[sign]
}
