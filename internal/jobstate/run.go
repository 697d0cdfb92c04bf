package jobstate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Run judges the latest run of a one-off or cron job. The zero value has seen nothing.
type Run struct {
	seen map[int32]*aurora.ScheduledTask // each instance's last task that was seen active
}

// Observe notes a job's active tasks, since one that is killed before it is placed leaves no record.
func (r *Run) Observe(active []*aurora.ScheduledTask) {
	if r.seen == nil {
		r.seen = map[int32]*aurora.ScheduledTask{}
	}
	maps.Copy(r.seen, task.ByInstance(active))
}

// Verdict is how a job's latest run stands.
type Verdict struct {
	// Known is false if no task is on record, and none was seen.
	Known bool
	// Active is true if some of its tasks have not ended.
	Active bool
	// Failures are its instances that have ended other than FINISHED, in order.
	Failures []kiruna.Problem
}

// Judge takes all the job's tasks, ended ones included.
func (r *Run) Judge(record []*aurora.ScheduledTask) Verdict {
	last, onRecord := task.ByInstance(latestRun(record)), task.ByID(record)
	failures := map[int32]kiruna.Problem{}
	v := Verdict{Known: len(record)+len(r.seen) > 0}
	for id, t := range last {
		if !task.IsEndStatus(t.Status) {
			v.Active = true
		} else if t.Status != aurora.ScheduleStatus_FINISHED {
			failures[id] = monitor.ProblemOfEnded(t)
		}
	}
	for id, t := range r.seen {
		if onRecord[t.AssignedTask.TaskId] == nil && (last[id] == nil || task.Created(last[id]) <= task.Created(t)) {
			failures[id] = kiruna.Problem{Instance: id, Status: aurora.ScheduleStatus_KILLED, Message: "killed before it was placed"}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(failures)) {
		v.Failures = append(v.Failures, failures[id])
	}
	return v
}

// latestRun returns the tasks of the latest run. The scheduler does not number runs, but starts one only when the job
// has no active task. So a run begins with a task that replaces none, and was created after all earlier ones had ended.
func latestRun(tasks []*aurora.ScheduledTask) []*aurora.ScheduledTask {
	tasks = slices.SortedFunc(slices.Values(tasks), func(a, b *aurora.ScheduledTask) int { return cmp.Compare(task.Created(a), task.Created(b)) })
	var (
		first   int
		lastEnd int64
	)
	for i, t := range tasks {
		began, ended := task.Span(t)
		if t.AncestorId == "" && began >= lastEnd && began > task.Created(tasks[first]) {
			first = i
		}
		if !task.IsEndStatus(t.Status) {
			break
		}
		lastEnd = max(lastEnd, ended)
	}
	return tasks[first:]
}
