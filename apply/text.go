package apply

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/joborder"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// String describes the plan for people: each job that would change, the order, each role's quota, and the totals.
// Secrets are masked and control characters are escaped, so it is safe to print.
func (p *Plan) String() string { return rollout.Lines(p.Lines()).String() }

// Lines is [Plan.String] with the kind of each line.
func (p *Plan) Lines() []kiruna.PlanLine {
	var (
		lines  rollout.Lines
		stages [][]Key
	)
	for _, s := range p.Steps {
		lines = append(lines, s.lines()...)
		if s.changes() && s.Action != Remove {
			stages = append(stages, make([][]Key, max(s.Stage+1-len(stages), 0))...)
			stages[s.Stage] = append(stages[s.Stage], s.Key)
		}
	}
	if len(stages) > 1 {
		lines.Add(rollout.Heading, "Order:")
		for i, keys := range stages {
			lines.Add(rollout.Row, fmt.Sprintf("  %d. %s", i+1, text.List(keys, ", ")))
		}
	}
	for _, q := range p.Quotas {
		lines.Add(rollout.Heading, "Role "+joborder.InCluster(q.Cluster, q.Role)+":")
		sufficient := rollout.Covers(q.Limit, q.Needed)
		lines.AddQuota(kiruna.QuotaCheck{Applies: true, Sufficient: sufficient, Limit: q.Limit, Needed: q.Needed})
	}
	for _, warning := range p.Warnings {
		lines.Add(rollout.Warning, "warning: "+warning)
	}
	lines.Add(rollout.Heading, p.totals())
	return lines
}

func (p *Plan) totals() string {
	counts := map[Action]int{}
	for _, s := range p.Steps {
		counts[s.Action]++
	}
	totals := fmt.Sprintf("Plan: %d to create, %d to update, %d to remove, %d unchanged",
		counts[Create], counts[Update]+counts[Resume], counts[Remove], counts[Keep])
	words := map[Action]string{Migrate: "to run", Hold: "held", Skip: "skipped", Refuse: "refused"}
	for _, action := range []Action{Migrate, Hold, Skip, Refuse} {
		if counts[action] > 0 {
			totals += fmt.Sprintf(", %d %s", counts[action], words[action])
		}
	}
	return totals + "."
}

// lines leaves out the step's own quota, since only the role's total counts. Of an unchanged job it has only warnings.
func (s Step) lines() (lines rollout.Lines) {
	quiet := s.Action == Skip || s.Action == Keep && (s.Service == nil || s.Service.KeptCount == 0)
	for i, line := range s.ownLines() {
		switch {
		case line.Kind == rollout.Warning:
			line.Text = strings.Replace(line.Text, ": ", ": "+text.Escape(s.Key.String())+": ", 1)
		case quiet || line.Kind == rollout.Quota:
			continue
		case i == 0:
			line.Text = joborder.InCluster(text.Escape(s.Key.Cluster), line.Text)
		}
		lines = append(lines, line)
	}
	return lines
}

func (s Step) ownLines() (lines rollout.Lines) {
	job := kiruna.FormatJobKey(s.Key.Job)
	switch {
	case s.Service != nil:
		return s.Service.Lines()
	case s.Cron != nil:
		return s.Cron.Lines()
	case s.Removal != nil && s.Removal.Cron != "":
		lines.Add(rollout.Removed, fmt.Sprintf("%s: no file has it; remove its schedule %q", job, s.Removal.Cron))
	case s.Removal != nil && s.Removal.Instances == 1:
		lines.Add(rollout.Removed, job+": no file has it; kill 1 instance")
	case s.Removal != nil:
		lines.Add(rollout.Removed, fmt.Sprintf("%s: no file has it; kill %d instances", job, s.Removal.Instances))
	case s.Action == Resume:
		lines.Add(rollout.Heading, job+": wait for the migration, which is running")
	case s.Action == Migrate:
		lines.Add(rollout.Heading, job+": run the migration")
		if s.Migration.Running {
			lines.AddRow(rollout.Row, "waits", "for the run of another configuration to end")
		}
		lines.AddChanges(s.Migration.Fields)
	}
	return lines
}

// Unmasked returns a copy of the plan that shows secrets.
func (p *Plan) Unmasked() *Plan {
	unmasked := *p
	unmasked.Steps = slices.Clone(p.Steps)
	for i := range unmasked.Steps {
		switch s := &unmasked.Steps[i]; {
		case s.Service != nil:
			s.Service = s.Service.Unmasked()
		case s.Cron != nil:
			s.Cron = s.Cron.Unmasked()
		case s.Migration != nil:
			s.Migration = new(*s.Migration)
			s.Migration.Fields = taskconfig.Unmasked(s.Migration.Fields)
		}
	}
	return &unmasked
}
