package status

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// longestRestart is how long after a crash the next task may begin to run: a stock scheduler's longest throttle, a
// normal start, and as much again.
const longestRestart = 15 * time.Minute

// findCrashLoops returns the crashes, latest first, of each instance that is in a crash loop.
func (r *reader) findCrashLoops(ctx context.Context, jobs []*aurora.JobSummary, notRunning []*aurora.ScheduledTask) (map[task.InstanceKey][]*aurora.ScheduledTask, error) {
	candidates, err := r.findCandidates(ctx, jobs, notRunning)
	if err != nil || len(candidates) == 0 {
		return nil, err
	}
	keys, ids := map[aurora.JobKey]*aurora.JobKey{}, map[int32]bool{}
	for _, s := range candidates {
		keys[s.Job], ids[s.ID] = &s.Job, true
	}
	tasks, err := r.readTasks(ctx, aurora.TaskQuery{JobKeys: slices.Collect(maps.Values(keys)), InstanceIds: slices.Collect(maps.Keys(ids))})
	if err != nil {
		return nil, err
	}
	loops := map[task.InstanceKey][]*aurora.ScheduledTask{}
	for _, in := range r.unhealthy(tasks) {
		if crashes := in.PossibleCrashLoop(); crashes != nil {
			loops[task.InstanceOf(in.Task)] = crashes
		}
	}
	return loops, nil
}

// findCandidates returns the instances that may be in a crash loop.
//
// One that is RUNNING just now looks like any other to a query, and no query names a time. But a loop has two signs: a
// young task that replaces another, and recent crashes. So for each job with enough ended tasks, it reads whichever
// are fewer, the active or the failed. KILLED tasks are never read for this, since every deploy leaves them.
func (r *reader) findCandidates(ctx context.Context, jobs []*aurora.JobSummary, notRunning []*aurora.ScheduledTask) ([]task.InstanceKey, error) {
	var (
		active     = aurora.TaskQuery{Statuses: aurora.ACTIVE_STATES}
		failed     = aurora.TaskQuery{Statuses: []aurora.ScheduleStatus{aurora.ScheduleStatus_FAILED, aurora.ScheduleStatus_LOST}}
		exited     = aurora.TaskQuery{Statuses: append([]aurora.ScheduleStatus{aurora.ScheduleStatus_FINISHED}, failed.Statuses...)}
		candidates = r.youngReplacements(notRunning)
	)
	for _, job := range jobs {
		query, ended := &failed, job.Stats.FailedTaskCount
		if job.Job.TaskConfig.IsService { // for which finishing is a crash too
			query, ended = &exited, ended+job.Stats.FinishedTaskCount
		}
		if activeTasks(job) < int(job.Stats.FailedTaskCount) {
			query = &active
		}
		if activeTasks(job) > 0 && ended >= task.CrashLoopLength {
			query.JobKeys = append(query.JobKeys, job.Job.Key)
		}
	}
	for _, query := range []aurora.TaskQuery{active, failed, exited} {
		if len(query.JobKeys) == 0 { // which would be every job
			continue
		}
		tasks, err := r.readTasks(ctx, query)
		if err != nil {
			return nil, err
		}
		candidates = slices.Concat(candidates, r.youngReplacements(tasks), r.latelyCrashed(tasks))
	}
	return candidates, nil
}

// youngReplacements returns the instances whose active task replaces another, and is not yet healthy.
func (r *reader) youngReplacements(tasks []*aurora.ScheduledTask) (found []task.InstanceKey) {
	for _, in := range r.unhealthy(tasks) {
		if in.Task.AncestorId != "" {
			found = append(found, task.InstanceOf(in.Task))
		}
	}
	return found
}

// latelyCrashed returns the instances that have crashed often enough, and so lately that their next task may be young.
func (r *reader) latelyCrashed(tasks []*aurora.ScheduledTask) (found []task.InstanceKey) {
	since := r.now().Add(-r.minHealthy).Add(-longestRestart)
	for job, tasks := range task.ByJob(tasks) {
		for id, crashes := range task.CrashesSince(tasks, time.Time{}) {
			if len(crashes) >= task.CrashLoopLength && task.Changed(crashes[0]).After(since) {
				found = append(found, task.InstanceKey{Job: job, ID: id})
			}
		}
	}
	return found
}

// unhealthy returns the instances that are not healthy, by the scheduler's times alone: nothing has been watched.
func (r *reader) unhealthy(tasks []*aurora.ScheduledTask) (found []availability.Instance) {
	reached := task.Latest(r.client.SchedulerTime(), r.newest)
	for _, tasks := range task.ByJob(tasks) {
		tracker := availability.Tracker{MinAge: r.minHealthy}
		job := tracker.Observe(availability.Read{Tasks: tasks, Sent: time.Now(), Reached: reached})
		found = append(found, job.Unhealthy()...)
	}
	return found
}

// addCrashLoops adds a finding for each job.
func (r *reader) addCrashLoops(loops map[task.InstanceKey][]*aurora.ScheduledTask) {
	for job, crashes := range task.ByJob(slices.Concat(slices.Collect(maps.Values(loops))...)) {
		slices.SortFunc(crashes, func(a, b *aurora.ScheduledTask) int {
			return cmp.Or(task.Changed(b).Compare(task.Changed(a)), task.CompareInstances(a, b))
		})
		last, first := crashes[0], crashes[len(crashes)-1]
		r.add(Finding{
			Kind: Crashing, Job: job, Instances: task.Instances(crashes), Status: last.Status.String(),
			Since: task.Changed(first), Message: task.LastMessage(last), Crashes: len(crashes), LastCrash: last,
		})
	}
}
