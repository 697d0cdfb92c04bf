package apply

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
)

func eventOf(eventType string, key apply.Key) app.JobEvent {
	return app.JobEvent{Type: eventType, Cluster: key.Cluster, Job: kiruna.FormatJobKey(key.Job)}
}

type stepEvent struct {
	app.JobEvent
	Action    apply.Action     `json:"action"`
	After     []string         `json:"after,omitempty"`
	Service   *kiruna.Plan     `json:"service,omitempty"`
	Cron      *kiruna.CronPlan `json:"cron,omitempty"`
	Migration *apply.Migration `json:"migration,omitempty"`
	Removal   *apply.Removal   `json:"removal,omitempty"`
	Error     string           `json:"error,omitempty"`
}

type quotaEvent struct {
	Type string `json:"type"`
	apply.Quota
}

type resultEvent struct {
	app.JobEvent
	Result apply.Outcome    `json:"result"`
	Update kiruna.UpdateKey `json:"update,omitzero"`
	Revert kiruna.UpdateKey `json:"revert,omitzero"`
	Error  string           `json:"error,omitempty"`
}

type doneEvent struct {
	Type   string `json:"type"`
	Result string `json:"result"`
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// showPlan prints a plan, and returns the jobs to remove.
func (r *run) showPlan(plan *apply.Plan) (removals []string) {
	if r.ShowSecrets {
		plan = plan.Unmasked()
	}
	for _, s := range plan.Steps {
		event := stepEvent{
			JobEvent: eventOf("step", s.Key), Action: s.Action, Error: textOf(s.Err),
			Service: s.Service, Cron: s.Cron, Migration: s.Migration, Removal: s.Removal,
		}
		for _, key := range s.After {
			event.After = append(event.After, key.String())
		}
		r.Out.Emit(event)
		switch s.Action {
		case apply.Skip:
			r.Out.Notef("Skipping %s: %s.", s.Key, r.whySkipped(s))
		case apply.Remove:
			removals = append(removals, s.Key.String())
		}
	}
	for _, quota := range plan.Quotas {
		r.Out.Emit(quotaEvent{"quota", quota})
	}
	lines := plan.Lines()
	release.PrintLines(r.App, lines)
	for _, line := range lines {
		if line.Kind == rollout.Warning {
			r.Out.Notef("%s", line.Text)
		}
	}
	return removals
}

func (r *run) whySkipped(s apply.Step) string {
	switch {
	case s.Migration != nil:
		return "a migration runs only when a job that names it is to change"
	case r.opts.Cluster != "" && s.Key.Cluster != r.opts.Cluster:
		return "it is for another cluster"
	}
	return "a one-off job is run with 'kiruna job create'"
}

func showResults(a *app.App, results []apply.Result) {
	rows := make([][]string, len(results))
	for i, r := range results {
		detail := textOf(r.Err)
		update, revert := r.Deploy.Progress.Key, r.Deploy.Revert.Key
		a.Out.Emit(resultEvent{eventOf("result", r.Step.Key), r.Outcome, update, revert, detail})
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
	if s.Migration != nil && s.Action != apply.Keep {
		v.log(console.Plain, s.Key, "running the migration, and waiting for it to finish")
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
