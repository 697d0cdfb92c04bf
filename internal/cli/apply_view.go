package cli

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
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

func applyEventOf(eventType string, key apply.Key) jobEvent {
	return jobEvent{eventType, key.Cluster, kiruna.FormatJobKey(key.Job)}
}

type applyStepEvent struct {
	jobEvent
	Action  apply.Action     `json:"action"`
	Service *kiruna.Plan     `json:"service,omitempty"`
	Cron    *kiruna.CronPlan `json:"cron,omitempty"`
	Removal *apply.Removal   `json:"removal,omitempty"`
	Error   string           `json:"error,omitempty"`
}

type applyProgressEvent struct {
	jobEvent
	kiruna.Progress
}

type applyResultEvent struct {
	jobEvent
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
func (a *app) showApplyPlan(plan *apply.Plan) (removals []string) {
	counts := map[apply.Action]int{}
	for _, s := range plan.Steps {
		counts[s.Action]++
		cluster := strings.TrimSuffix(s.Key.String(), kiruna.FormatJobKey(s.Key.Job))
		a.out.Emit(applyStepEvent{applyEventOf("step", s.Key), s.Action, s.Service, s.Cron, s.Removal, textOf(s.Err)})
		switch {
		case s.Action == apply.Keep:
		case s.Action == apply.Skip && typeOf(s.Job.Service, s.Job.Cron) == typeOneOff:
			a.out.Notef("Skipping %s: a one-off job is run with 'kiruna job create'.", s.Key)
		case s.Action == apply.Skip:
			a.out.Notef("Skipping %s: it is for another cluster.", s.Key)
		case s.Service != nil:
			a.printPlan(cluster, s.Service.String())
		case s.Cron != nil:
			a.printPlan(cluster, s.Cron.String())
		case s.Removal != nil:
			removals = append(removals, s.Key.String())
			a.out.Colorf(console.Red, "%s: no file has it; %s", s.Key, describeRemoval(s.Removal))
		}
		if s.Service != nil {
			a.printWarnings(s.Key.String(), s.Service)
		}
	}
	for _, warning := range plan.Warnings {
		a.out.Notef("warning: %s", warning)
	}
	summary := fmt.Sprintf("Plan: %d to create, %d to update, %d to remove, %d unchanged",
		counts[apply.Create], counts[apply.Update]+counts[apply.Resume], counts[apply.Remove], counts[apply.Keep])
	if n := counts[apply.Skip]; n > 0 {
		summary += fmt.Sprintf(", %d skipped", n)
	}
	if n := counts[apply.Refuse]; n > 0 {
		summary += fmt.Sprintf(", %d refused", n)
	}
	a.out.Colorf(console.Bold, "%s.", summary)
	return removals
}

func describeRemoval(r *apply.Removal) string {
	if r.Cron != "" {
		return fmt.Sprintf("remove its schedule %q", r.Cron)
	}
	return "kill " + plural(r.Instances, "instance")
}

func (a *app) showResults(results []apply.Result) {
	rows := make([][]string, len(results))
	for i, r := range results {
		a.out.Emit(applyResultEvent{applyEventOf("result", r.Step.Key), r.Outcome, r.Deploy.Progress.Key, r.Deploy.Revert.Key, textOf(r.Err)})
		detail := textOf(r.Err)
		if r.Outcome == apply.Deployed {
			p := r.Deploy.Progress
			p.Batch = 0
			detail = describeCounts(p)
		}
		rows[i] = []string{r.Step.Key.String(), inWords(string(r.Outcome)), detail}
	}
	a.out.Table([]string{"JOB", "RESULT", "DETAIL"}, rows)
}

// applyView prints a line whenever there is news of a job, and a bar for all of them.
type applyView struct {
	*app
	done, total int
	turn        chan struct{} // held by the job whose question is on the terminal

	mu       sync.Mutex
	question bool
	waiting  []func() // lines that would push the question off the screen
}

func newApplyView(a *app, plan *apply.Plan) *applyView {
	steps := slices.DeleteFunc(slices.Clone(plan.Steps), func(s apply.Step) bool { return s.Action == apply.Skip })
	return &applyView{app: a, total: len(steps), turn: make(chan struct{}, 1)}
}

func (v *applyView) log(color console.Color, key apply.Key, news string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if show := func() { v.out.Logf(color, "%s: %s", key, news) }; v.question {
		v.waiting = append(v.waiting, show)
	} else {
		show()
	}
}

func (v *applyView) setQuestion(open bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, show := range v.waiting {
		show()
	}
	v.question, v.waiting = open, nil
}

type gateFunc = func(context.Context, kiruna.Progress) (kiruna.Decision, error)

// asking makes the other jobs' lines wait while a gate asks at the terminal. Those jobs go on.
func (v *applyView) asking(gate gateFunc) gateFunc {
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

func (v *applyView) started(s apply.Step) {
	if s.Removal != nil && s.Removal.Cron == "" {
		v.log(console.Plain, s.Key, "killing it, and waiting for its tasks to end")
	}
	v.showBar()
}

func (v *applyView) ended(r apply.Result) {
	switch {
	case r.Err != nil:
		v.log(console.Red, r.Step.Key, inWords(string(r.Outcome))+": "+r.Err.Error())
	case r.Outcome != apply.Unchanged:
		v.log(console.Green, r.Step.Key, string(r.Outcome))
	}
	v.done++
	v.showBar()
}

func (v *applyView) showBar() {
	v.out.Progress(fmt.Sprintf("%d of %s", v.done, plural(v.total, "job")), v.done, v.total)
}

func describeProgress(p kiruna.Progress) string {
	if p.Status == aurora.JobUpdateStatus_ROLLING_FORWARD {
		return describeCounts(p)
	}
	status := describeStatus(p)
	if p.AutoPaused {
		p.Batch = 0 // which the status gives
	}
	return describeCounts(p) + "; " + status
}

// follow makes a service's deploy report to the view.
func (v *applyView) follow(key apply.Key, opts canary.Options) canary.Options {
	var (
		line  string
		known []kiruna.Problem
	)
	showProblems := func(problems []kiruna.Problem) {
		for _, change := range newProblems(problems, known, console.Yellow) {
			v.log(change.color, key, task.NameInstances(change.ids)+" "+change.what)
		}
		known = problems
	}
	opts.OnProgress = func(p kiruna.Progress) {
		if p.Seq == 0 {
			return
		}
		v.out.Emit(applyProgressEvent{applyEventOf("progress", key), p})
		showProblems(p.Problems)
		now := describeProgress(p)
		if now != line && !p.Ended() {
			v.log(console.Plain, key, now)
		}
		line = now
	}
	opts.OnWait = func(problems []kiruna.Problem) {
		if len(problems) > 0 {
			v.out.Emit(waitingEvent{applyEventOf("waiting", key), problems})
		}
		showProblems(problems)
	}
	opts.OnEvent = func(e canary.Event) {
		v.out.Emit(canaryEvent{applyEventOf("canary", key), e})
		v.log(canaryColors[e.State], key, e.String())
	}
	return opts
}
