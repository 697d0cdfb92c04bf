package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// instanceChanges gathers the instances of which the same is to be said, in order of first mention.
type instanceChanges []instanceChange

type instanceChange struct {
	ids   []int32
	color console.Color
	what  string
}

func (c *instanceChanges) add(id int32, color console.Color, what string) {
	i := slices.IndexFunc(*c, func(change instanceChange) bool { return change.what == what })
	if i < 0 {
		*c = append(*c, instanceChange{[]int32{id}, color, what})
		return
	}
	(*c)[i].ids = append((*c)[i].ids, id)
}

// print prints a line for each change, and forgets them.
func (c *instanceChanges) print(a *app) {
	for _, change := range *c {
		a.out.Logf(change.color, "  %s %s", task.NameInstances(change.ids), change.what)
	}
	*c = nil
}

func withMessage(what, message string) string {
	if message = effect.WithoutToken(message); message == "" {
		return what
	}
	return what + ": " + message
}

type progressEvent struct {
	Type string `json:"type"`
	kiruna.Progress
}

// updateView prints what is new in each report of an update's progress.
type updateView struct {
	*app
	last  kiruna.Progress
	batch int // the last that was given a heading
}

func (v *updateView) show(p kiruna.Progress) {
	if p.Seq == 0 {
		return
	}
	v.out.Emit(progressEvent{"progress", p})
	if p.Key != v.last.Key {
		v.last, v.batch = kiruna.Progress{}, 0
		v.out.Logf(console.Bold, "Update %s", p.Key)
	}
	// One report can hold several events. Tell them in the order that they must have had.
	changed := p.Seq != v.last.Seq
	resumed := p.Status == aurora.JobUpdateStatus_ROLLING_FORWARD
	rollingBack := p.Status == aurora.JobUpdateStatus_ROLLING_BACK
	if changed && resumed && v.last.Seq > 0 {
		v.out.Logf(console.Plain, "Resumed")
	}
	v.showInstances(p, kiruna.InstanceUpdating, kiruna.InstanceUpdated, kiruna.InstanceFailed)
	v.showNewProblems(p.Problems, v.last.Problems, console.Yellow)
	if changed && rollingBack {
		v.out.Logf(console.Red, "%s", describeStatus(p))
	}
	v.showInstances(p, kiruna.InstanceRollingBack, kiruna.InstanceRolledBack, kiruna.InstanceRollbackFailed)
	if changed && !resumed && !rollingBack && !p.Ended() {
		v.out.Logf(console.Yellow, "%s", describeStatus(p))
	}
	v.last = p
	if p.Ended() {
		v.out.EndProgress()
	} else {
		v.out.Progress(describeCounts(p), p.Updated, p.Total)
	}
}

// showInstances prints the instances that have newly come to one of the states, under the headings of their batches.
func (v *updateView) showInstances(p kiruna.Progress, states ...kiruna.InstanceState) {
	var changes instanceChanges
	for i, instance := range p.Instances {
		if !slices.Contains(states, instance.State) || i < len(v.last.Instances) && v.last.Instances[i] == instance {
			continue
		}
		if instance.Batch > v.batch {
			changes.print(v.app)
			v.batch = instance.Batch
			v.out.Logf(console.Bold, "Batch %d of %d", v.batch, p.Batches)
		}
		color := console.Plain
		if instance.State == kiruna.InstanceFailed || instance.State == kiruna.InstanceRollbackFailed {
			color = console.Red
		}
		changes.add(instance.ID, color, withMessage(inWords(string(instance.State)), instance.Message))
	}
	changes.print(v.app)
}

func (a *app) showNewProblems(problems, old []kiruna.Problem, color console.Color) {
	changes := newProblems(problems, old, color)
	changes.print(a)
}

func newProblems(problems, old []kiruna.Problem, color console.Color) (changes instanceChanges) {
	for _, problem := range problems {
		if !slices.Contains(old, problem) {
			changes.add(problem.Instance, color, withMessage(problem.Status.String(), problem.Message))
		}
	}
	return changes
}

// inWords turns ROLLING_BACK into "rolling back".
func inWords(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", " ")) }

func describeStatus(p kiruna.Progress) string {
	switch {
	case p.AutoPaused:
		return fmt.Sprintf("Paused after batch %d of %d", p.Batch, p.Batches)
	case p.User != "":
		return withMessage(fmt.Sprintf("%s, by %s", p.Status, p.User), p.Message)
	}
	return withMessage(p.Status.String(), p.Message)
}

func describeCounts(p kiruna.Progress) string {
	text := fmt.Sprintf("%d of %d updated", p.Updated, p.Total)
	if p.Failed > 0 {
		text += fmt.Sprintf(", %d failed", p.Failed)
	}
	if p.RolledBack > 0 {
		text += fmt.Sprintf(", %d rolled back", p.RolledBack)
	} else if p.Batch > 0 {
		text += fmt.Sprintf(", batch %d of %d", p.Batch, p.Batches)
	}
	return text
}

// updateDone says that an update has rolled forward.
func (a *app) updateDone(p kiruna.Progress) {
	job := kiruna.FormatJobKey(p.Key.Job)
	a.out.Emit(doneEvent{"done", job, "deployed", p.Key.String()})
	a.out.Colorf(console.Green, "%s is %s: %d of %s updated.", job, p.Status, p.Updated, plural(p.Total, "instance"))
	if p.Failed > 0 {
		a.out.Notef("warning: %s failed, which the update's settings tolerate", plural(p.Failed, "instance"))
	}
}

type updateStatusJSON struct {
	kiruna.Progress
	Events []updateEventJSON `json:"events"`
}

func (a *app) printUpdateStatus(p kiruna.Progress, events []updateEventJSON) {
	p.Message = effect.WithoutToken(p.Message)
	a.out.Emit(updateStatusJSON{p, events})
	a.out.Printf("Update %s", p.Key)
	status := describeStatus(p)
	if p.AutoPaused {
		status = p.Status.String() + ", waiting for approval"
	}
	a.out.Printf("%s", status)
	a.out.Printf("%s", describeCounts(p))
	a.printEvents(events)

	notes := map[int32]string{}
	for _, problem := range p.Problems {
		notes[problem.Instance] = withMessage(problem.Status.String(), problem.Message)
	}
	// Neighbours of which the same is to be said share a row.
	var (
		rows [][]string
		ids  []int32
	)
	cells := func(instance kiruna.InstanceProgress) [3]string {
		batch := ""
		if instance.Batch > 0 {
			batch = fmt.Sprint(instance.Batch)
		}
		return [3]string{batch, string(instance.State), cmp.Or(notes[instance.ID], instance.Message)}
	}
	for i, instance := range p.Instances {
		ids = append(ids, instance.ID)
		if row := cells(instance); i+1 == len(p.Instances) || cells(p.Instances[i+1]) != row {
			rows, ids = append(rows, []string{row[0], task.FormatInstances(ids), row[1], row[2]}), nil
		}
	}
	a.out.Table([]string{"BATCH", "INSTANCES", "STATE", "MESSAGE"}, rows)
}
