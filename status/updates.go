package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

const (
	// recentUpdate is how long a failed update is reported for.
	recentUpdate = 24 * time.Hour
	// normalHold is how long a deploy may take to pass its gate, or to send a pulse.
	normalHold = time.Minute
	// firstLimit is how many of the latest updates are asked for at first.
	firstLimit = 500
)

var heldStatuses = append([]aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED, aurora.JobUpdateStatus_ROLL_BACK_PAUSED},
	aurora.AWAITNG_PULSE_JOB_UPDATE_STATES...)

func (r *reader) checkUpdates(ctx context.Context) error {
	if err := r.checkEndedUpdates(ctx); err != nil {
		return err
	}
	active, err := r.client.GetJobUpdateSummaries(ctx, r.updateQuery(aurora.ACTIVE_JOB_UPDATE_STATES))
	if err != nil {
		return err
	}
	held := false
	for _, update := range active {
		if r.inScope(*update.Key.Job) {
			r.report.Updates++
			r.known = true
			held = held || slices.Contains(heldStatuses, update.State.Status)
		}
	}
	if !held {
		return nil
	}
	// Only an update's events tell who paused it.
	details, err := r.client.GetJobUpdateDetails(ctx, r.updateQuery(heldStatuses))
	for _, d := range details {
		r.checkHeld(d)
	}
	return err
}

func (r *reader) updateQuery(statuses []aurora.JobUpdateStatus) aurora.JobUpdateQuery {
	return aurora.JobUpdateQuery{Role: rpc.NilIfZero(r.scope.Role), UpdateStatuses: statuses}
}

func (r *reader) checkHeld(details *aurora.JobUpdateDetails) {
	p, summary := kiruna.UpdateProgress(details), details.Update.Summary
	if !r.inScope(p.Key.Job) || !slices.Contains(heldStatuses, p.Status) {
		return
	}
	f := updateFinding(UpdateHeld, summary)
	r.saw(f.Since)
	switch {
	case slices.Contains(aurora.AWAITNG_PULSE_JOB_UPDATE_STATES, p.Status):
		f.Kind = UpdateStarved
	case p.AutoPaused:
		f.AutoPaused, f.Message = true, fmt.Sprintf("batch %d of %d is done", p.Batch, p.Batches)
	default:
		f.User, f.Message = p.User, effect.WithoutToken(p.Message)
	}
	if byPerson := f.Kind == UpdateHeld && !f.AutoPaused; byPerson || r.overdue(f.Since, normalHold) {
		r.add(f)
	}
}

// checkEndedUpdates finds the jobs whose latest deploy has lately failed.
func (r *reader) checkEndedUpdates(ctx context.Context) error {
	updates, err := r.latestUpdates(ctx)
	if err != nil {
		return err
	}
	byJob := map[aurora.JobKey][]*aurora.JobUpdateSummary{}
	for _, update := range updates {
		if job := *update.Key.Job; r.inScope(job) {
			r.known = true
			byJob[job] = append(byJob[job], update)
		}
	}
	for _, updates := range byJob {
		latest := jobstate.ChooseUpdates(updates).Latest
		if latest == nil {
			continue
		}
		failed := latest.State.Status != aurora.JobUpdateStatus_ROLLED_FORWARD && !task.IsActiveUpdate(latest.State.Status)
		// Scaling aborts its own updates as a matter of course.
		if failed && !task.HasMark(latest, task.ScaleKey) && r.isRecent(latest) {
			r.add(updateFinding(UpdateFailed, latest))
		}
	}
	return nil
}

// dropKilledJobs takes back the failed updates of jobs that have no active task, since whoever killed such a job has
// dealt with its update. The exception is a first deploy, whose own rollback has left the job so.
func (r *reader) dropKilledJobs(ctx context.Context, jobs []*aurora.JobSummary) error {
	active := map[aurora.JobKey]bool{}
	for _, job := range jobs {
		active[*job.Job.Key] = activeTasks(job) > 0
	}
	isGone := func(f Finding) bool { return f.Kind == UpdateFailed && !active[f.Job] }
	rolledBack := aurora.JobUpdateStatus_ROLLED_BACK.String()

	var query aurora.TaskQuery
	for _, f := range r.report.Findings {
		if isGone(f) && f.Status == rolledBack {
			query.JobKeys = append(query.JobKeys, &f.Job)
		}
	}
	var ended map[aurora.JobKey][]*aurora.ScheduledTask
	if len(query.JobKeys) > 0 {
		tasks, err := r.readTasks(ctx, query)
		if err != nil {
			return err
		}
		ended = task.ByJob(tasks)
	}
	r.report.Findings = slices.DeleteFunc(r.report.Findings, func(f Finding) bool {
		return isGone(f) && (f.Status != rolledBack || task.Newest(ended[f.Job]).After(f.Since))
	})
	return nil
}

// latestUpdates returns all the updates that have lately changed, and perhaps more, the last changed first. No query
// names a time, so it asks for more until it has an old one. It starts from the top each time, since pages would shift.
func (r *reader) latestUpdates(ctx context.Context) ([]*aurora.JobUpdateSummary, error) {
	query := r.updateQuery(nil)
	for query.Limit = firstLimit; ; query.Limit *= 4 {
		updates, err := r.client.GetJobUpdateSummaries(ctx, query)
		if err != nil || len(updates) == 0 {
			return nil, err
		}
		r.saw(task.UpdateTime(updates[0]))
		if len(updates) != int(query.Limit) || !r.isRecent(updates[len(updates)-1]) {
			return updates, nil
		}
	}
}

func (r *reader) isRecent(update *aurora.JobUpdateSummary) bool {
	return r.now().Sub(task.UpdateTime(update)) < recentUpdate
}

func updateFinding(kind Kind, update *aurora.JobUpdateSummary) Finding {
	return Finding{
		Kind: kind, Job: *update.Key.Job, Update: kiruna.UpdateKeyOf(update.Key),
		Status: update.State.Status.String(), Since: task.UpdateTime(update).UTC(), User: update.User,
	}
}
