package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

func applyEventOf(eventType string, key apply.Key) app.JobEvent {
	return app.JobEvent{Type: eventType, Cluster: key.Cluster, Job: kiruna.FormatJobKey(key.Job)}
}

type applyStepEvent struct {
	app.JobEvent
	Action  apply.Action     `json:"action"`
	Service *kiruna.Plan     `json:"service,omitempty"`
	Cron    *kiruna.CronPlan `json:"cron,omitempty"`
	Removal *apply.Removal   `json:"removal,omitempty"`
	Error   string           `json:"error,omitempty"`
}

type applyProgressEvent struct {
	app.JobEvent
	kiruna.Progress
}

type applyResultEvent struct {
	app.JobEvent
	Result apply.Outcome    `json:"result"`
	Update kiruna.UpdateKey `json:"update,omitzero"`
	Revert kiruna.UpdateKey `json:"revert,omitzero"`
	Error  string           `json:"error,omitempty"`
}

type applyDoneEvent struct {
	Type   string `json:"type"`
	Result string `json:"result"`
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// showApplyPlan prints what would change, counts the rest, and returns the jobs to remove.
func showApplyPlan(a *app.App, plan *apply.Plan) (removals []string) {
	counts := map[apply.Action]int{}
	for _, s := range plan.Steps {
		counts[s.Action]++
		cluster := strings.TrimSuffix(s.Key.String(), kiruna.FormatJobKey(s.Key.Job))
		a.Out.Emit(applyStepEvent{applyEventOf("step", s.Key), s.Action, s.Service, s.Cron, s.Removal, textOf(s.Err)})
		switch {
		case s.Action == apply.Keep:
		case s.Action == apply.Skip && files.TypeOf(s.Job.Service, s.Job.Cron) == files.TypeOneOff:
			a.Out.Notef("Skipping %s: a one-off job is run with 'kiruna job create'.", s.Key)
		case s.Action == apply.Skip:
			a.Out.Notef("Skipping %s: it is for another cluster.", s.Key)
		case s.Service != nil:
			release.PrintPlan(a, cluster, s.Service.String())
		case s.Cron != nil:
			release.PrintPlan(a, cluster, s.Cron.String())
		case s.Removal != nil:
			removals = append(removals, s.Key.String())
			a.Out.Colorf(console.Red, "%s: no file has it; %s", s.Key, describeRemoval(s.Removal))
		}
		if s.Service != nil {
			release.PrintWarnings(a, s.Key.String(), s.Service)
		}
	}
	for _, warning := range plan.Warnings {
		a.Out.Notef("warning: %s", warning)
	}
	summary := fmt.Sprintf("Plan: %d to create, %d to update, %d to remove, %d unchanged",
		counts[apply.Create], counts[apply.Update]+counts[apply.Resume], counts[apply.Remove], counts[apply.Keep])
	if n := counts[apply.Skip]; n > 0 {
		summary += fmt.Sprintf(", %d skipped", n)
	}
	if n := counts[apply.Refuse]; n > 0 {
		summary += fmt.Sprintf(", %d refused", n)
	}
	a.Out.Colorf(console.Bold, "%s.", summary)
	return removals
}

func describeRemoval(r *apply.Removal) string {
	if r.Cron != "" {
		return fmt.Sprintf("remove its schedule %q", r.Cron)
	}
	return "kill " + app.Plural(r.Instances, "instance")
}

func showResults(a *app.App, results []apply.Result) {
	rows := make([][]string, len(results))
	for i, r := range results {
		a.Out.Emit(applyResultEvent{applyEventOf("result", r.Step.Key), r.Outcome, r.Deploy.Progress.Key, r.Deploy.Revert.Key, textOf(r.Err)})
		detail := textOf(r.Err)
		if r.Outcome == apply.Deployed {
			p := r.Deploy.Progress
			p.Batch = 0
			detail = release.DescribeCounts(p)
		}
		rows[i] = []string{r.Step.Key.String(), app.InWords(string(r.Outcome)), detail}
	}
	a.Out.Table([]string{"JOB", "RESULT", "DETAIL"}, rows)
}

// printer prints a line whenever there is news of a job, and a bar for all of them.
type printer struct {
	*app.App
	done, total int
	turn        chan struct{} // held by the job whose question is on the terminal

	mu       sync.Mutex
	question bool
	waiting  []func() // lines that would push the question off the screen
}

func newPrinter(a *app.App, plan *apply.Plan) *printer {
	steps := slices.DeleteFunc(slices.Clone(plan.Steps), func(s apply.Step) bool { return s.Action == apply.Skip })
	return &printer{App: a, total: len(steps), turn: make(chan struct{}, 1)}
}

func (v *printer) log(color console.Color, key apply.Key, news string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if show := func() { v.Out.Logf(color, "%s: %s", key, news) }; v.question {
		v.waiting = append(v.waiting, show)
	} else {
		show()
	}
}

func (v *printer) setQuestion(open bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, show := range v.waiting {
		show()
	}
	v.question, v.waiting = open, nil
}

type gateFunc = func(context.Context, kiruna.Progress) (kiruna.Decision, error)

// asking makes the other jobs' lines wait while a gate asks at the terminal. Those jobs go on.
func (v *printer) asking(gate gateFunc) gateFunc {
	return func(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
		select {
		case v.turn <- struct{}{}:
		case <-ctx.Done():
			return kiruna.Hold, ctx.Err()
		}
		defer func() { <-v.turn }()
		v.setQuestion(true)
		defer v.setQuestion(false)
		return gate(ctx, p)
	}
}

func (v *printer) started(s apply.Step) {
	if s.Removal != nil && s.Removal.Cron == "" {
		v.log(console.Plain, s.Key, "killing it, and waiting for its tasks to end")
	}
	v.showBar()
}

func (v *printer) ended(r apply.Result) {
	switch {
	case r.Err != nil:
		v.log(console.Red, r.Step.Key, app.InWords(string(r.Outcome))+": "+r.Err.Error())
	case r.Outcome != apply.Unchanged:
		v.log(console.Green, r.Step.Key, string(r.Outcome))
	}
	v.done++
	v.showBar()
}

func (v *printer) showBar() {
	v.Out.Progress(fmt.Sprintf("%d of %s", v.done, app.Plural(v.total, "job")), v.done, v.total)
}

func describeProgress(p kiruna.Progress) string {
	if p.Status == aurora.JobUpdateStatus_ROLLING_FORWARD {
		return release.DescribeCounts(p)
	}
	status := release.DescribeStatus(p)
	if p.AutoPaused {
		p.Batch = 0 // which the status gives
	}
	return release.DescribeCounts(p) + "; " + status
}

// follow makes a service's deploy report to the view.
func (v *printer) follow(key apply.Key, opts canary.Options) canary.Options {
	var (
		line  string
		known []kiruna.Problem
	)
	showProblems := func(problems []kiruna.Problem) {
		for _, change := range release.NewProblems(problems, known, console.Yellow) {
			v.log(change.Color, key, task.NameInstances(change.Ids)+" "+change.What)
		}
		known = problems
	}
	opts.OnProgress = func(p kiruna.Progress) {
		if p.Seq == 0 {
			return
		}
		v.Out.Emit(applyProgressEvent{applyEventOf("progress", key), p})
		showProblems(p.Problems)
		now := describeProgress(p)
		if now != line && !p.Ended() {
			v.log(console.Plain, key, now)
		}
		line = now
	}
	opts.OnWait = func(problems []kiruna.Problem) {
		if len(problems) > 0 {
			v.Out.Emit(release.WaitingEvent{JobEvent: applyEventOf("waiting", key), Problems: problems})
		}
		showProblems(problems)
	}
	opts.OnEvent = func(e canary.Event) {
		v.Out.Emit(release.CanaryEvent{JobEvent: applyEventOf("canary", key), Event: e})
		v.log(release.CanaryColors[e.State], key, e.String())
	}
	return opts
}
