package release

import (
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// WaitingEvent is a line of JSON with the instances that are waited for.
type WaitingEvent struct {
	app.JobEvent
	Problems []kiruna.Problem `json:"problems"`
}

// WaitPrinter prints what is new among the instances that a deploy or a restart is waiting for.
type WaitPrinter struct {
	*app.App
	Job  aurora.JobKey
	last []kiruna.Problem
}

// Show prints what is new since the last call.
func (v *WaitPrinter) Show(problems []kiruna.Problem) {
	if len(problems) == 0 {
		return
	}
	v.Out.Emit(WaitingEvent{app.EventOf("waiting", v.Job), problems})
	if v.last == nil {
		v.Out.Logf(console.Bold, "Waiting for %s", kiruna.FormatJobKey(v.Job))
	}
	ShowNewProblems(v.App, problems, v.last, console.Plain)
	v.last = problems
}

// InstanceChanges gathers the instances of which the same is to be said, in order of first mention.
type InstanceChanges []instanceChange

type instanceChange struct {
	Ids   []int32
	Color console.Color
	What  string
}

// Add notes what is to be said of an instance.
func (c *InstanceChanges) Add(id int32, color console.Color, what string) {
	i := slices.IndexFunc(*c, func(change instanceChange) bool { return change.What == what })
	if i < 0 {
		*c = append(*c, instanceChange{[]int32{id}, color, what})
		return
	}
	(*c)[i].Ids = append((*c)[i].Ids, id)
}

// Print prints a line for each change, and forgets them.
func (c *InstanceChanges) Print(a *app.App) {
	for _, change := range *c {
		a.Out.Logf(change.Color, "  %s %s", task.NameInstances(change.Ids), change.What)
	}
	*c = nil
}

type progressEvent struct {
	Type string `json:"type"`
	kiruna.Progress
}

// Printer prints what is new in each report of an update's progress.
type Printer struct {
	*app.App
	Last  kiruna.Progress
	batch int // the last that was given a heading
}

// Show prints what is new since the last call.
func (v *Printer) Show(p kiruna.Progress) {
	if p.Seq == 0 {
		return
	}
	v.Out.Emit(progressEvent{"progress", p})
	if p.Key != v.Last.Key {
		v.Last, v.batch = kiruna.Progress{}, 0
		v.Out.Logf(console.Bold, "Update %s", p.Key)
	}
	// One report can hold several events. Tell them in the order that they must have had.
	changed := p.Seq != v.Last.Seq
	resumed := p.Status == aurora.JobUpdateStatus_ROLLING_FORWARD
	rollingBack := p.Status == aurora.JobUpdateStatus_ROLLING_BACK
	if changed && resumed && v.Last.Seq > 0 {
		v.Out.Logf(console.Plain, "Resumed")
	}
	v.showInstances(p, kiruna.InstanceUpdating, kiruna.InstanceUpdated, kiruna.InstanceFailed)
	ShowNewProblems(v.App, p.Problems, v.Last.Problems, console.Yellow)
	if changed && rollingBack {
		v.Out.Logf(console.Red, "%s", DescribeStatus(p))
	}
	v.showInstances(p, kiruna.InstanceRollingBack, kiruna.InstanceRolledBack, kiruna.InstanceRollbackFailed)
	if changed && !resumed && !rollingBack && !p.Ended() {
		v.Out.Logf(console.Yellow, "%s", DescribeStatus(p))
	}
	v.Last = p
	if p.Ended() {
		v.Out.EndProgress()
	} else {
		v.Out.Progress(DescribeCounts(p), p.Updated, p.Total)
	}
}

// showInstances prints the instances that have newly come to one of the states, under the headings of their batches.
func (v *Printer) showInstances(p kiruna.Progress, states ...kiruna.InstanceState) {
	var changes InstanceChanges
	for i, instance := range p.Instances {
		if !slices.Contains(states, instance.State) || i < len(v.Last.Instances) && v.Last.Instances[i] == instance {
			continue
		}
		if instance.Batch > v.batch {
			changes.Print(v.App)
			v.batch = instance.Batch
			v.Out.Logf(console.Bold, "Batch %d of %d", v.batch, p.Batches)
		}
		color := console.Plain
		if instance.State == kiruna.InstanceFailed || instance.State == kiruna.InstanceRollbackFailed {
			color = console.Red
		}
		changes.Add(instance.ID, color, app.WithMessage(app.InWords(string(instance.State)), instance.Message))
	}
	changes.Print(v.App)
}

// ShowNewProblems prints the problems that are not among the old ones.
func ShowNewProblems(a *app.App, problems, old []kiruna.Problem, color console.Color) {
	changes := NewProblems(problems, old, color)
	changes.Print(a)
}

// NewProblems returns the problems that are not among the old ones.
func NewProblems(problems, old []kiruna.Problem, color console.Color) (changes InstanceChanges) {
	for _, problem := range problems {
		if !slices.Contains(old, problem) {
			changes.Add(problem.Instance, color, app.WithMessage(problem.Status.String(), problem.Message))
		}
	}
	return changes
}

// DescribeStatus says where an update stands, and who put it there.
func DescribeStatus(p kiruna.Progress) string {
	switch {
	case p.AutoPaused:
		return fmt.Sprintf("Paused after batch %d of %d", p.Batch, p.Batches)
	case p.User != "":
		return app.WithMessage(fmt.Sprintf("%s, by %s", p.Status, p.User), p.Message)
	}
	return app.WithMessage(p.Status.String(), p.Message)
}

// DescribeCounts says how many of an update's instances are done.
func DescribeCounts(p kiruna.Progress) string {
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

// UpdateDone says that an update has rolled forward.
func UpdateDone(a *app.App, p kiruna.Progress) {
	job := kiruna.FormatJobKey(p.Key.Job)
	a.Out.Emit(app.DoneEvent{Type: "done", Job: job, Result: "deployed", Update: p.Key.String()})
	a.Out.Colorf(console.Green, "%s is %s: %d of %s updated.", job, p.Status, p.Updated, app.Plural(p.Total, "instance"))
	if p.Failed > 0 {
		a.Out.Notef("warning: %s failed, which the update's settings tolerate", app.Plural(p.Failed, "instance"))
	}
}
