package kiruna

import (
	"fmt"
	"strings"

	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// String describes the plan in several lines, for people. Control characters are escaped, so it is safe to print.
func (p *Plan) String() string {
	head := fmt.Sprintf("%d to add, %d to update, %d to remove", len(p.Added), len(p.Updated), len(p.Removed))
	if p.NoChange() {
		head = "no change"
	}
	lines := []string{FormatJobKey(p.Job) + ": " + head}
	row := func(label, text string) {
		if text != "" {
			lines = append(lines, fmt.Sprintf("  %-10s %s", label, text))
		}
	}
	row("add", task.FormatInstances(p.Added))
	row("update", task.FormatInstances(p.Updated))
	row("remove", task.FormatInstances(p.Removed))
	row("unchanged", task.FormatInstances(p.Unchanged))
	row("batches", p.batchesText())
	if p.Queue > 0 && !p.NoChange() {
		row("queue", fmt.Sprintf("%d at a time", p.Queue))
	}
	if p.Quota.Applies {
		verdict := "sufficient"
		if !p.Quota.Sufficient {
			verdict = "NOT sufficient"
		}
		row("quota", verdict)
		row("  needed", p.Quota.Needed.String())
		row("  limit", p.Quota.Limit.String())
	}
	switch {
	case p.Adopts:
		row("adopts", "its own update "+text.Escape(p.Active.ID))
	case p.Blocked:
		row("blocked", "by update "+text.Escape(p.Active.ID))
	case p.Active != UpdateKey{}:
		row("growing", "by update "+text.Escape(p.Active.ID))
	}
	for _, change := range p.Changes {
		row("changes", "to "+task.FormatInstances(change.Instances))
		for _, field := range change.Fields {
			lines = append(lines, "    "+field.String())
		}
	}
	return strings.Join(lines, "\n")
}

func (p *Plan) batchesText() string {
	batches := make([]string, len(p.Batches))
	for i, ids := range p.Batches {
		batches[i] = "[" + task.FormatInstances(ids) + "]"
	}
	text := text.List(batches, " ")
	if p.AutoPause && len(batches) > 1 {
		text += ", pausing between them"
	}
	return text
}

// String describes the change in one line, marked + if the field is added, - if it is removed and otherwise ~.
// Control characters are escaped, so it is safe to print.
func (c FieldChange) String() string {
	switch {
	case c.Old == nil:
		return text.Escape(fmt.Sprintf("+ %s: %s", c.Path, c.New))
	case c.New == nil:
		return text.Escape(fmt.Sprintf("- %s: %s", c.Path, c.Old))
	}
	return text.Escape(fmt.Sprintf("~ %s: %s -> %s", c.Path, c.Old, c.New))
}
