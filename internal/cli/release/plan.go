package release

import (
	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
)

// PlanJSON is a plan as a line of JSON.
type PlanJSON struct {
	Type    string `json:"type"`
	Cluster string `json:"cluster,omitempty"`
	Job     string `json:"job"` // hides the plan's own
	*kiruna.Plan
}

// ShowPlan prints a plan as text, and returns it for JSON.
func ShowPlan(a *app.App, plan *kiruna.Plan) PlanJSON {
	if a.ShowSecrets {
		plan = plan.Unmasked()
	}
	job := kiruna.FormatJobKey(plan.Job)
	PrintLines(a, plan.Lines())
	for _, warning := range plan.Warnings {
		a.Out.Notef("warning: %s: %s", a.Qualify(job), warning)
	}
	return PlanJSON{"plan", a.Cluster, job, plan}
}

var lineColors = map[rollout.LineKind]console.Color{
	rollout.Heading: console.Bold,
	rollout.Added:   console.Green,
	rollout.Removed: console.Red,
	rollout.Changed: console.Yellow,
	rollout.Blocked: console.Red,
}

// PrintLines prints the lines of a plan, without its warnings.
func PrintLines(a *app.App, lines []kiruna.PlanLine) {
	for _, line := range lines {
		if line.Kind == rollout.Heading {
			line.Text = a.Qualify(line.Text)
		}
		if line.Kind != rollout.Warning {
			a.Out.Colorf(lineColors[line.Kind], "%s", line.Text)
		}
	}
}

// PrintChanges prints changes of fields as a plan does.
func PrintChanges(a *app.App, changes []kiruna.FieldChange) {
	var lines rollout.Lines
	lines.AddChanges(changes)
	PrintLines(a, lines)
}
