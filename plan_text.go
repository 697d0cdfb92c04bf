package kiruna

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// PlanLine is one line of a plan, for a program that colours or sorts them. Its Text is safe to print. Its Kind is
// "heading", "row", "quota", "added", "removed", "changed", "blocked" or "warning".
type PlanLine = rollout.Line

// String describes the plan in several lines, for people. Control characters are escaped, so it is safe to print.
func (p *Plan) String() string { return rollout.Lines(p.Lines()).String() }

// Lines returns the lines of [Plan.String].
func (p *Plan) Lines() []PlanLine {
	head := fmt.Sprintf("%d to add, %d to update, %d to remove", len(p.Added), len(p.Updated), len(p.Removed))
	if p.NoChange() {
		head = "no change"
	}
	var lines rollout.Lines
	lines.Add(rollout.Heading, FormatJobKey(p.Job)+": "+head)
	lines.AddRow(rollout.Row, "add", task.FormatInstances(p.Added))
	lines.AddRow(rollout.Row, "update", task.FormatInstances(p.Updated))
	lines.AddRow(rollout.Row, "remove", task.FormatInstances(p.Removed))
	lines.AddRow(rollout.Row, "unchanged", task.FormatInstances(p.Unchanged))
	if p.KeptCount > 0 {
		lines.AddRow(rollout.Row, "count", fmt.Sprintf("keeps %d, not the %d asked for", p.KeptCount, p.AskedCount))
	}
	lines.AddRow(rollout.Row, "batches", p.batchesText())
	if p.Queue > 0 && !p.NoChange() {
		lines.AddRow(rollout.Row, "queue", fmt.Sprintf("%d at a time", p.Queue))
	}
	lines.AddRow(rollout.Row, "after", strings.Join(p.Release.After, ", "))
	lines.AddRow(rollout.Row, "canary", p.canaryText())
	for _, check := range p.Release.Checks {
		lines.AddRow(rollout.Row, "  check", check)
	}
	lines.AddQuota(p.Quota)
	switch {
	case p.Adopts:
		lines.AddRow(rollout.Row, "adopts", "its own update "+p.Active.ID)
	case p.Blocked:
		lines.AddRow(rollout.Blocked, "blocked", "by update "+p.Active.ID)
	case p.Active != UpdateKey{}:
		lines.AddRow(rollout.Row, "aborts", "the scale-up "+p.Active.ID)
	}
	lines.AddRow(rollout.Blocked, "held", p.Held)
	for _, change := range p.Changes {
		lines.AddRow(rollout.Row, "changes", "to "+task.FormatInstances(change.Instances))
		lines.AddChanges(change.Fields)
		if len(change.Fields) == 0 {
			lines.Add(rollout.Row, "    none in meaning, only in how it is written")
		}
	}
	for _, warning := range p.Warnings {
		lines.Add(rollout.Warning, "warning: "+warning)
	}
	return lines
}

func (p *Plan) batchesText() string {
	batches := make([]string, len(p.Batches))
	for i, ids := range p.Batches {
		batches[i] = "[" + task.FormatInstances(ids) + "]"
	}
	list := text.List(batches, " ")
	if p.AutoPause && len(batches) > 1 {
		list += ", pausing between them"
	}
	return list
}

func (p *Plan) canaryText() string {
	var parts []string
	if p.Release.Bake > 0 {
		parts = append(parts, "bake "+p.Release.Bake.String())
	}
	if p.Release.WarmUp > 0 {
		parts = append(parts, "warm-up "+p.Release.WarmUp.Round(time.Millisecond).String())
	}
	if len(parts)+len(p.Release.Checks) > 0 {
		parts = append(parts, cmp.Or(p.Release.OnFailure, "hold")+" on failure")
	}
	return strings.Join(parts, ", ")
}

// String describes the plan in several lines, for people. Control characters are escaped, so it is safe to print.
func (p *CronPlan) String() string { return rollout.Lines(p.Lines()).String() }

// Lines returns the lines of [CronPlan.String].
func (p *CronPlan) Lines() []PlanLine {
	head := "to reschedule"
	switch {
	case p.New:
		head = "to schedule"
	case p.NoChange():
		head = "no change"
	}
	var lines rollout.Lines
	lines.Add(rollout.Heading, FormatJobKey(p.Job)+": "+head)
	lines.AddQuota(p.Quota)
	if p.Blocked {
		lines.AddRow(rollout.Blocked, "blocked", "by active tasks that have no schedule")
	}
	lines.AddChanges(p.Fields)
	return lines
}
