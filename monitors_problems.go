package kiruna

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// diagnosisTime bounds a diagnosis. It adds to an answer, and must never stand in the way of one.
const diagnosisTime = 2 * time.Second

// diagnosis is what is wrong with a job's tasks. It takes extra requests, so monitors make one only to explain.
type diagnosis struct {
	sent    time.Time
	tasks   []*aurora.ScheduledTask // those that are not RUNNING
	reasons map[string]string       // by task id
}

// diagnose is diagnoseTasks for a whole job.
func (p *polls) diagnose(ctx context.Context, round *poll.Round, job aurora.JobKey, _ bool) *diagnosis {
	d := p.diagnoseTasks(ctx, round, jobTasks(job))
	if d != nil {
		d.tasks = slices.DeleteFunc(slices.Clone(d.tasks), func(t *aurora.ScheduledTask) bool { return t.Status == aurora.ScheduleStatus_KILLED })
	}
	return d
}

// diagnoseTasks finds the tasks that are not RUNNING. It returns nil if the scheduler does not tell in time.
func (p *polls) diagnoseTasks(ctx context.Context, round *poll.Round, key taskKey) *diagnosis {
	ctx, cancel := context.WithTimeout(ctx, diagnosisTime)
	defer cancel()
	tasks, err := p.problemTasks.Get(ctx, round, key)
	if err != nil {
		return nil
	}
	d := &diagnosis{sent: round.Sent(), tasks: tasks, reasons: map[string]string{}}
	var pending []string
	for _, t := range tasks {
		if t.Status == aurora.ScheduleStatus_PENDING {
			pending = append(pending, t.AssignedTask.TaskId)
		}
	}
	reasons, _ := p.reasons.Read(ctx, round, pending...) // crashes are worth telling even without these
	for i, reason := range reasons {
		d.reasons[pending[i]] = reason
	}
	return d
}

// problems lists, for each instance, its last crash and then why its active task is not RUNNING, among the tasks that matter.
func (d *diagnosis) problems(matters func(*aurora.ScheduledTask) bool) []Problem {
	if d == nil {
		return nil
	}
	var waits []Problem
	crashes := map[int32]*aurora.ScheduledTask{}
	for _, t := range d.tasks {
		instance := t.AssignedTask.InstanceId
		switch {
		case !matters(t):
		case task.IsEndStatus(t.Status):
			if other := crashes[instance]; !task.Was(t, aurora.ScheduleStatus_KILLING) && (other == nil || task.Supersedes(t, other)) {
				crashes[instance] = t
			}
		case t.Status != aurora.ScheduleStatus_PENDING || d.reason(t) != "":
			waits = append(waits, problemOf(t, d.reason(t)))
		}
	}
	var problems []Problem
	for _, instance := range slices.Sorted(maps.Keys(crashes)) {
		t := crashes[instance]
		problems = append(problems, problemOf(t, task.LastMessage(t)))
	}
	return sortProblems(append(problems, waits...))
}

func sortProblems(problems []Problem) []Problem {
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Instance, b.Instance) })
	return problems
}

// explainTasks says why each of a job's tasks is still waited for. It reads only their instances.
func (c *Client) explainTasks(ctx context.Context, job aurora.JobKey, tasks []*aurora.ScheduledTask) []Problem {
	var d *diagnosis
	if ids := instancesToDiagnose(tasks); len(ids) > 0 {
		d = c.polls.diagnoseTasks(ctx, new(poll.Round), jobTasks(job, ids...))
	}
	return d.explain(tasks)
}

// instancesToDiagnose returns the instances of the tasks about which a diagnosis could tell more.
func instancesToDiagnose(tasks []*aurora.ScheduledTask) []int32 {
	return task.Instances(slices.DeleteFunc(slices.Clone(tasks), func(t *aurora.ScheduledTask) bool {
		return t.Status != aurora.ScheduleStatus_PENDING && t.AncestorId == ""
	}))
}

// explain gives each task's status, with its pending reason or else the crash that it replaces. d may be nil.
func (d *diagnosis) explain(tasks []*aurora.ScheduledTask) []Problem {
	d = cmp.Or(d, new(diagnosis))
	ended := task.ByID(d.tasks)
	problems := make([]Problem, len(tasks))
	for i, t := range tasks {
		message := d.reason(t)
		if before := ended[t.AncestorId]; before != nil && task.Crashed(before) && !task.IsStopStatus(t.Status) && d.reasons[t.AssignedTask.TaskId] == "" {
			message = fmt.Sprintf("the task before it ended as %s: %s", before.Status, task.LastMessage(before))
		}
		problems[i] = problemOf(t, message)
	}
	return problems
}

// reason says what an active task is waiting for, or is "" if its status says it all.
func (d *diagnosis) reason(t *aurora.ScheduledTask) string {
	switch t.Status {
	case aurora.ScheduleStatus_PENDING:
		return d.reasons[t.AssignedTask.TaskId]
	case aurora.ScheduleStatus_STARTING:
		return "it has not started, or not passed its health check"
	case aurora.ScheduleStatus_RUNNING:
		return "being watched"
	}
	return ""
}

func problemOf(t *aurora.ScheduledTask, message string) Problem {
	return Problem{Instance: t.AssignedTask.InstanceId, TaskID: t.AssignedTask.TaskId, Status: t.Status, Message: message}
}

// CrashLoopError reports that an instance keeps crashing.
type CrashLoopError struct {
	// Problem is the last task that crashed, with its last message.
	Problem Problem
	// Crashes is how many tasks of the instance crashed in a row.
	Crashes int
}

// newCrashLoopError takes the crashes latest first.
func newCrashLoopError(crashes []*aurora.ScheduledTask) error {
	return errors.WithStack(&CrashLoopError{Problem: problemOf(crashes[0], task.LastMessage(crashes[0])), Crashes: len(crashes)})
}

func (e *CrashLoopError) Error() string {
	return fmt.Sprintf("%d crashes in a row: %s", e.Crashes, e.Problem)
}
