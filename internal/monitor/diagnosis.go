package monitor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// diagnosisTimeout is short, since a diagnosis only adds to a monitor's result and delays it meanwhile.
const diagnosisTimeout = 2 * time.Second

// Problem is a reason why an instance has failed or is still waited for.
type Problem struct {
	// Instance is -1 if the wait is for the whole job. Only Message then says anything.
	Instance int32  `json:"instance"`
	TaskID   string `json:"task_id"`
	// Status is the task's, such as PENDING or FAILED, or INIT if there is no task.
	Status aurora.ScheduleStatus `json:"status"`
	// Message says more, such as the pending reason or the task's last message.
	Message string `json:"message"`
}

// NoInstance is the Instance of a [JobProblem].
const NoInstance = -1

// HeldBy is the problem of an operation that waits for the holder of a lease.
func HeldBy(holder fmt.Stringer) Problem { return JobProblem("the job is held by " + holder.String()) }

// JobProblem returns a reason to wait that concerns no single instance.
func JobProblem(message string) Problem {
	return Problem{Instance: NoInstance, Status: aurora.ScheduleStatus_INIT, Message: message}
}

// OutOfReach returns the problem of a scheduler that does not answer.
func OutOfReach() Problem { return JobProblem("the scheduler is out of reach") }

// String describes the problem in one line that is safe to print.
func (p Problem) String() string {
	switch {
	case p.Instance == NoInstance:
		return text.Escape(p.Message)
	case p.Message == "":
		return fmt.Sprintf("instance %d %s", p.Instance, p.Status)
	}
	return fmt.Sprintf("instance %d %s: %q", p.Instance, p.Status, p.Message)
}

// Diagnosis is what is wrong with some of a job's instances. Nil knows of nothing.
type Diagnosis struct {
	Sent time.Time // when its round began

	tasks   []*aurora.ScheduledTask // those that are not RUNNING
	reasons map[string]string       // by task id
}

// Diagnose reads the tasks of some instances. It returns nil for none, or if the scheduler does not answer in time.
func Diagnose(ctx context.Context, feeds *Feeds, round *poll.Round, job aurora.JobKey, instances []int32) *Diagnosis {
	if len(instances) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, diagnosisTimeout)
	defer cancel()
	tasks, err := feeds.NotRunning.Get(ctx, round, JobTasks(job, instances...))
	if err != nil {
		return nil
	}
	d := &Diagnosis{Sent: round.Sent(), tasks: tasks, reasons: map[string]string{}}
	var pending []string
	for _, t := range tasks {
		if t.Status == aurora.ScheduleStatus_PENDING {
			pending = append(pending, t.AssignedTask.TaskId)
		}
	}
	reasons, _ := feeds.Reasons.Read(ctx, round, pending...) // crashes are worth telling even without these
	for i, reason := range reasons {
		d.reasons[pending[i]] = reason
	}
	return d
}

// Problems lists, for each instance, its last crash and then why its active task is not RUNNING, among the tasks that
// matter.
func (d *Diagnosis) Problems(matters func(*aurora.ScheduledTask) bool) []Problem {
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
			other := crashes[instance]
			if !task.Was(t, aurora.ScheduleStatus_KILLING) && (other == nil || task.Supersedes(t, other)) {
				crashes[instance] = t
			}
		case t.Status != aurora.ScheduleStatus_PENDING || d.reason(t) != "":
			waits = append(waits, ProblemOf(t, d.reason(t)))
		}
	}
	var problems []Problem
	for _, t := range crashes {
		problems = append(problems, ProblemOfEnded(t))
	}
	return sortProblems(append(problems, waits...))
}

func sortProblems(problems []Problem) []Problem {
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Instance, b.Instance) })
	return problems
}

// Explain says why each of a job's active tasks is still waited for. It reads only their instances.
func Explain(ctx context.Context, feeds *Feeds, job aurora.JobKey, tasks []*aurora.ScheduledTask) []Problem {
	return Diagnose(ctx, feeds, new(poll.Round), job, instancesToDiagnose(tasks)).explain(tasks)
}

// instancesToDiagnose returns the instances of the tasks about which a diagnosis could tell more.
func instancesToDiagnose(tasks []*aurora.ScheduledTask) []int32 {
	return task.Instances(slices.DeleteFunc(slices.Clone(tasks), func(t *aurora.ScheduledTask) bool {
		return t.Status != aurora.ScheduleStatus_PENDING && t.AncestorId == ""
	}))
}

// explain gives each task's status, with its pending reason or else the crash that it replaces. d may be nil.
func (d *Diagnosis) explain(tasks []*aurora.ScheduledTask) []Problem {
	d = cmp.Or(d, new(Diagnosis))
	ended := task.ByID(d.tasks)
	problems := make([]Problem, len(tasks))
	for i, t := range tasks {
		message := d.reason(t)
		before, hasReason := ended[t.AncestorId], d.reasons[t.AssignedTask.TaskId] != ""
		if before != nil && task.Crashed(before) && !hasReason && !task.IsStopStatus(t.Status) {
			message = fmt.Sprintf("the task before it ended as %s: %s", before.Status, task.LastMessage(before))
		}
		problems[i] = ProblemOf(t, message)
	}
	return problems
}

// reason says what an active task is waiting for, or is "" if its status says it all.
func (d *Diagnosis) reason(t *aurora.ScheduledTask) string {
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

// ProblemOf returns a problem with the task.
func ProblemOf(t *aurora.ScheduledTask, message string) Problem {
	return Problem{t.AssignedTask.InstanceId, t.AssignedTask.TaskId, t.Status, message}
}

// ProblemOfEnded returns the problem of a task that has ended, with its last message.
func ProblemOfEnded(t *aurora.ScheduledTask) Problem { return ProblemOf(t, task.LastMessage(t)) }
