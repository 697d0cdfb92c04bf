package release

import (
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// InstanceChanges gathers the instances of which the same is to be said, in order of first mention.
type InstanceChanges []instanceChange

type instanceChange struct {
	ids   []int32
	color console.Color
	what  string
}

// Add notes what is to be said of an instance.
func (c *InstanceChanges) Add(id int32, color console.Color, what string) {
	i := slices.IndexFunc(*c, func(change instanceChange) bool { return change.what == what })
	if i < 0 {
		*c = append(*c, instanceChange{[]int32{id}, color, what})
		return
	}
	(*c)[i].ids = append((*c)[i].ids, id)
}

// Print prints a line for each change, and forgets them.
func (c *InstanceChanges) Print(a *app.App) {
	c.print(func(color console.Color, line string) { a.Out.Logf(color, "%s", line) })
	*c = nil
}

func (c InstanceChanges) print(log func(console.Color, string)) {
	for _, change := range c {
		if change.ids[0] == monitor.NoInstance {
			log(change.color, "  "+change.what)
		} else {
			log(change.color, "  "+task.NameInstances(change.ids)+" "+change.what)
		}
	}
}

// ShowNewProblems prints the problems that are not among the old ones.
func ShowNewProblems(a *app.App, problems, old []kiruna.Problem, color console.Color) {
	changes := newProblems(problems, old, color)
	changes.Print(a)
}

// newProblems returns the problems that are not among the old ones. The connection tells of an outage by itself.
func newProblems(problems, old []kiruna.Problem, color console.Color) (changes InstanceChanges) {
	for _, problem := range problems {
		switch {
		case slices.Contains(old, problem), problem == monitor.OutOfReach():
			continue
		case problem.Instance == monitor.NoInstance:
			changes.Add(problem.Instance, color, problem.Message)
		default:
			changes.Add(problem.Instance, color, app.WithMessage(problem.Status.String(), problem.Message))
		}
	}
	return changes
}
