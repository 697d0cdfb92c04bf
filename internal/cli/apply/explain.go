package apply

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// explainRefusals returns the error for a plan that cannot be run.
func (r *run) explainRefusals(plan *apply.Plan) error {
	err := app.Advise(errors.New(strings.ReplaceAll(plan.Err().Error(), "\n", "; ")), "Nothing was changed.")
	for _, s := range plan.Steps {
		if s.Service != nil && s.Service.Blocked {
			err = app.Advise(err,
				"Wait for the update that holds "+s.Key.String()+", or end it. To see it, or to undo it:",
				r.clusters[s.Key.Cluster].Suggest("update", "status", s.Service.Active.String()),
				r.clusters[s.Key.Cluster].Suggest("update", "rollback", s.Service.Active.String()))
		}
	}
	return err
}

// explainResults returns the error for a run that did not finish, which is of the worst kind among the results.
func (r *run) explainResults(ctx context.Context, results []apply.Result, failure error) error {
	kind, summary := app.KindOf(failure), describeNotApplied(results)
	if cause := context.Cause(ctx); cause != nil {
		summary = cause.Error() + ": " + summary // as text, or the cause would decide the kind
		if kind == kiruna.KindError && errors.Is(cause, app.ErrInterrupted) {
			kind = app.KindInterrupted
		}
	}
	var (
		advice, undo       []string
		takenBack, unended bool
	)
	for _, result := range results {
		undo = append(undo, r.howToUndo(result)...)
		takenBack = takenBack || result.Step.Action == apply.Hold
		unended = unended || result.Err != nil && result.Step.Action != apply.Hold
	}
	if len(undo) > 0 {
		advice = append([]string{"To undo the updates that are still active, or have ended without passing:"}, undo...)
	}
	if takenBack {
		advice = append(advice, "Change the files of the jobs that were taken back, or deploy them with --again.")
	}
	if kind != kiruna.KindFailed && (unended || !takenBack) { // a failure would only come again
		advice = append(advice, "To carry on, run the same command again: it picks up its own updates.")
	}
	return app.Advise(fault.WithKind(kind, errors.New(summary)), advice...)
}

// howToUndo returns the command that undoes a deploy that went wrong, if there is one.
func (r *run) howToUndo(result apply.Result) []string {
	key, update := result.Step.Key, result.Deploy.Progress
	// With no update, a canary's failure may be that of a killed run's.
	deployed := update.Key.ID != "" || errors.As(result.Err, new(*canary.Failure))
	switch {
	case result.Err == nil || !deployed || result.Deploy.Revert.Key.ID != "":
		return nil
	case update.Key.ID != "" && !update.Ended():
		return []string{r.clusters[key.Cluster].Suggest("update", "rollback", update.Key.String())}
	case update.Key.ID == "" || update.Status == aurora.JobUpdateStatus_ROLLED_FORWARD:
		return []string{r.clusters[key.Cluster].Suggest("job", "revert", kiruna.FormatJobKey(key.Job))}
	}
	return nil
}

// describeNotApplied names the jobs that went wrong, since a log's last line is often all that is read.
func describeNotApplied(results []apply.Result) string {
	jobs := map[apply.Outcome][]string{}
	for _, result := range results {
		jobs[result.Outcome] = append(jobs[result.Outcome], result.Step.Key.String())
	}
	var parts []string
	notApplied := len(jobs[apply.NotStarted])
	for _, outcome := range []apply.Outcome{apply.Unknown, apply.Failed, apply.Stopped, apply.Held} {
		if names := jobs[outcome]; len(names) > 0 {
			notApplied += len(names)
			parts = append(parts, text.List(names, ", ")+" "+string(outcome))
		}
	}
	if n := len(jobs[apply.NotStarted]); n > 0 {
		parts = append(parts, fmt.Sprintf("%d not started", n))
	}
	jobCount := app.Plural(len(results), "job")
	return fmt.Sprintf("%d of %s not applied: %s", notApplied, jobCount, strings.Join(parts, "; "))
}
