package release

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/effect"
)

// waitingEvent is a line of JSON with what is waited for.
type waitingEvent struct {
	app.JobEvent
	Problems []kiruna.Problem `json:"problems"`
}

// Progress has the fields of a [kiruna.Progress] without its methods, so that a line of JSON can embed it.
type Progress kiruna.Progress

// progressEvent has only the instances that have changed since the update's last such line, so that the lines grow with
// the job and not with its square.
type progressEvent struct {
	app.JobEvent
	Progress
}

// Printer prints what is new in each report of one job's deploy, update or wait.
type Printer struct {
	*app.App
	Job aurora.JobKey
	// Log, if set, is for jobs that are deployed side by side. It gets a line for each change in the counts, in place
	// of the headings, the instances and the bar.
	Log func(console.Color, string)

	Last     kiruna.Progress
	problems []kiruna.Problem // as last reported
	batch    int              // the last that was given a heading
	summary  string           // the last that Log got
}

// Follow returns options under which a deploy reports to the printer.
func (v *Printer) Follow(opts canary.Options) canary.Options {
	opts.OnProgress = v.Show
	opts.OnWait = v.ShowWait
	opts.OnEvent = func(e canary.Event) {
		v.Out.Emit(CanaryEvent{v.EventOf("canary", v.Job), e})
		v.log(CanaryColors[e.State], e.String())
	}
	return opts
}

func (v *Printer) log(color console.Color, line string) {
	if v.Log != nil {
		v.Log(color, strings.TrimSpace(line))
	} else {
		v.Out.Logf(color, "%s", line)
	}
}

// ShowWait prints what is waited for while there is no update.
func (v *Printer) ShowWait(problems []kiruna.Problem) {
	if len(problems) == 0 {
		return
	}
	v.Out.Emit(waitingEvent{v.EventOf("waiting", v.Job), problems})
	if len(v.problems) == 0 && v.Log == nil && len(newProblems(problems, nil, console.Plain)) > 0 {
		v.log(console.Bold, "Waiting for "+kiruna.FormatJobKey(v.Job))
	}
	v.showProblems(problems, console.Plain)
}

func (v *Printer) showProblems(problems []kiruna.Problem, color console.Color) {
	newProblems(problems, v.problems, color).print(v.log)
	v.problems = problems
}

// Show prints an update's progress.
func (v *Printer) Show(p kiruna.Progress) {
	if p.Seq == 0 {
		return
	}
	if p.Key != v.Last.Key {
		v.Last = kiruna.Progress{}
		v.batch = 0
	}
	news := p
	news.Instances = nil
	for i, instance := range p.Instances {
		if i >= len(v.Last.Instances) || v.Last.Instances[i] != instance {
			news.Instances = append(news.Instances, instance)
		}
	}
	v.Out.Emit(progressEvent{v.EventOf("progress", v.Job), Progress(news)})
	if v.Log != nil {
		v.showSummary(news)
	} else {
		v.showDetail(news)
	}
	v.Last = p
}

func (v *Printer) showSummary(p kiruna.Progress) {
	v.showProblems(p.Problems, console.Yellow)
	status := "; " + DescribeStatus(p)
	switch {
	case p.Status == aurora.JobUpdateStatus_ROLLING_FORWARD:
		status = ""
	case p.AutoPaused:
		p.Batch = 0 // which the status gives
	}
	summary := DescribeCounts(p) + status
	if summary != v.summary && !p.Ended() {
		v.log(console.Plain, summary)
	}
	v.summary = summary
}

// showDetail takes a report with only the instances that have changed. It can hold several events, which are told in
// the order that they must have had.
func (v *Printer) showDetail(p kiruna.Progress) {
	changed := p.Seq != v.Last.Seq
	resumed := p.Status == aurora.JobUpdateStatus_ROLLING_FORWARD
	rollingBack := p.Status == aurora.JobUpdateStatus_ROLLING_BACK
	switch {
	case v.Last.Seq == 0:
		v.log(console.Bold, "Update "+p.Key.String())
	case changed && resumed:
		v.log(console.Plain, "Resumed")
	}
	v.showInstances(p, kiruna.InstanceUpdating, kiruna.InstanceUpdated, kiruna.InstanceFailed)
	v.showProblems(p.Problems, console.Yellow)
	if changed && rollingBack {
		v.log(console.Red, DescribeStatus(p))
	}
	v.showInstances(p, kiruna.InstanceRollingBack, kiruna.InstanceRolledBack, kiruna.InstanceRollbackFailed)
	if p.Ended() {
		v.Out.EndProgress()
		return
	}
	if changed && !resumed && !rollingBack {
		v.log(console.Yellow, DescribeStatus(p))
	}
	v.Out.Progress(DescribeCounts(p), p.Updated, p.Total)
}

// showInstances prints the instances that are in one of the states, under the headings of their batches.
func (v *Printer) showInstances(p kiruna.Progress, states ...kiruna.InstanceState) {
	var changes InstanceChanges
	for _, instance := range p.Instances {
		if !slices.Contains(states, instance.State) {
			continue
		}
		if instance.Batch > v.batch {
			changes.Print(v.App)
			v.batch = instance.Batch
			v.log(console.Bold, fmt.Sprintf("Batch %d of %d", v.batch, p.Batches))
		}
		color := console.Plain
		if instance.State == kiruna.InstanceFailed || instance.State == kiruna.InstanceRollbackFailed {
			color = console.Red
		}
		changes.Add(instance.ID, color, app.WithMessage(app.InWords(string(instance.State)), instance.Message))
	}
	changes.Print(v.App)
}

// DescribeStatus says where an update stands, and who put it there.
func DescribeStatus(p kiruna.Progress) string {
	switch {
	case p.AutoPaused:
		return fmt.Sprintf("Paused after batch %d of %d", p.Batch, p.Batches)
	case p.User != "":
		return app.WithMessage(fmt.Sprintf("%s, by %s", p.Status, p.User), effect.WithoutToken(p.Message))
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
	a.Out.Colorf(console.Green, "%s is %s: %d of %s updated.",
		job, p.Status, p.Updated, app.Plural(p.Total, "instance"))
	if p.Failed > 0 {
		a.Out.Notef("warning: %s failed, which the update's settings tolerate", app.Plural(p.Failed, "instance"))
	}
}
