package rollout

import (
	"fmt"
	"strings"

	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Line is one line of a plan's text, with its indentation. It is safe to print.
type Line struct {
	Kind LineKind
	Text string
}

// LineKind is what a line is about.
type LineKind string

// The kinds of line.
const (
	Heading LineKind = "heading"
	Row     LineKind = "row"
	Quota   LineKind = "quota"
	Added   LineKind = "added"
	Removed LineKind = "removed"
	Changed LineKind = "changed"
	Blocked LineKind = "blocked"
	Warning LineKind = "warning"
)

// Lines is the text of a plan.
type Lines []Line

// Add adds a line, with its control characters escaped.
func (l *Lines) Add(kind LineKind, line string) { *l = append(*l, Line{kind, text.Escape(line)}) }

// AddRow adds a value beside its label, unless the value is empty.
func (l *Lines) AddRow(kind LineKind, label, value string) {
	if value != "" {
		l.Add(kind, fmt.Sprintf("  %-10s %s", label, value))
	}
}

// AddQuota adds the rows of a check that applies.
func (l *Lines) AddQuota(q QuotaCheck) {
	if !q.Applies {
		return
	}
	verdict := "sufficient"
	if !q.Sufficient {
		verdict = "NOT sufficient"
		if NearlyCovers(q.Limit, q.Needed) {
			verdict += ", by a rounding error in the scheduler's sum of cores"
		}
	}
	l.AddRow(Quota, "quota", verdict)
	l.AddRow(Quota, "  needed", q.Needed.String())
	l.AddRow(Quota, "  limit", q.Limit.String())
}

// AddChanges adds a line for each change.
func (l *Lines) AddChanges(changes []taskconfig.Change) {
	for _, change := range changes {
		kind := Changed
		switch {
		case change.Old == nil:
			kind = Added
		case change.New == nil:
			kind = Removed
		}
		l.Add(kind, "    "+change.String())
	}
}

func (l Lines) String() string {
	texts := make([]string, len(l))
	for i, line := range l {
		texts[i] = line.Text
	}
	return strings.Join(texts, "\n")
}
