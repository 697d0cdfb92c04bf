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

// Label is the cluster of a job, where a command covers several, and otherwise empty.
type Label string

// Prefix returns what goes before the job's key.
func (l Label) Prefix() string {
	if l == "" {
		return ""
	}
	return string(l) + "/"
}

// ShowPlan prints a plan as text, and returns it for JSON.
func ShowPlan(a *app.App, cluster Label, plan *kiruna.Plan, showSecrets bool) PlanJSON {
	if showSecrets {
		plan = plan.Unmasked()
	}
	job := kiruna.FormatJobKey(plan.Job)
	PrintLines(a, cluster.Prefix(), plan.Lines())
	for _, warning := range plan.Warnings {
		a.Out.Notef("warning: %s%s: %s", cluster.Prefix(), job, warning)
	}
	return PlanJSON{"plan", string(cluster), job, plan}
}

var lineColors = map[rollout.LineKind]console.Color{
	rollout.Heading: console.Bold,
	rollout.Added:   console.Green,
	rollout.Removed: console.Red,
	rollout.Changed: console.Yellow,
	rollout.Blocked: console.Red,
}

// PrintLines prints the lines of a plan, without its warnings. The heading starts with the job's key, and prefix goes
// before that.
func PrintLines(a *app.App, prefix string, lines []kiruna.PlanLine) {
	for _, line := range lines {
		if line.Kind == rollout.Heading {
			line.Text = prefix + line.Text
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
	PrintLines(a, "", lines)
}
