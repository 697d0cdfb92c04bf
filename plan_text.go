package kiruna

import (
	"fmt"
	"strconv"
	"strings"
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
	row("add", formatIDs(p.Added))
	row("update", formatIDs(p.Updated))
	row("remove", formatIDs(p.Removed))
	row("unchanged", formatIDs(p.Unchanged))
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
		row("adopts", "its own update "+escapeControls(p.Active.ID))
	case p.Blocked:
		row("blocked", "by update "+escapeControls(p.Active.ID))
	case p.Active != UpdateKey{}:
		row("growing", "by update "+escapeControls(p.Active.ID))
	}
	for _, change := range p.Changes {
		row("changes", "to "+formatIDs(change.Instances))
		for _, field := range change.Fields {
			lines = append(lines, "    "+field.String())
		}
	}
	return strings.Join(lines, "\n")
}

func (p *Plan) batchesText() string {
	batches := make([]string, len(p.Batches))
	for i, ids := range p.Batches {
		batches[i] = "[" + formatIDs(ids) + "]"
	}
	text := listSome(batches, " ")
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
		return escapeControls(fmt.Sprintf("+ %s: %s", c.Path, c.New))
	case c.New == nil:
		return escapeControls(fmt.Sprintf("- %s: %s", c.Path, c.Old))
	}
	return escapeControls(fmt.Sprintf("~ %s: %s -> %s", c.Path, c.Old, c.New))
}

// formatIDs lists instances with runs shortened, as in "0-2,5".
func formatIDs(ids []int32) string {
	var runs []string
	for _, r := range rangesOfIDs(ids) {
		run := strconv.Itoa(int(r.First))
		if r.Last > r.First {
			run += "-" + strconv.Itoa(int(r.Last))
		}
		runs = append(runs, run)
	}
	return strings.Join(runs, ",")
}

func escapeControls(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
