package drain

import (
	"cmp"
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// taskView is a task in one round: what the scheduler says, and what the tracker adds.
type taskView struct {
	Task
	raw     *aurora.ScheduledTask
	created int64 // by the scheduler's clock
	service bool
	ownSLA  bool // it has an SLA policy that the scheduler keeps

	healthy       bool // RUNNING for MinHealthy
	stale         bool // one read of the round has it, and a later one doesn't
	moveRequested bool // a request to move it has or may have arrived
	evicting      bool // requested to move, or on a host that the scheduler is or may be draining

	returned   bool // it replaces a task that was moved, and is itself on a host being drained
	forcedBack bool // returned, after a move that was forced
	moves      int  // returned, after so many moves by this run

	crash *aurora.ScheduledTask // the task that it replaces, if that is known to have crashed
}

func newTaskView(t *aurora.ScheduledTask) *taskView {
	assigned, config := t.AssignedTask, t.AssignedTask.Task
	created, _ := task.Span(t)
	return &taskView{
		Task: Task{ID: assigned.TaskId, Job: *config.Job, Instance: assigned.InstanceId, Host: assigned.SlaveHost, Status: t.Status},
		raw:  t, created: created, service: config.IsService, ownSLA: config.SlaPolicy != nil,
	}
}

func (t *taskView) ended() bool { return task.IsEndStatus(t.Status) }

func (t *taskView) running() bool { return t.Status == aurora.ScheduleStatus_RUNNING }

// stopping reports whether the task is already stopping. The scheduler would ignore a request to move it.
func (t *taskView) stopping() bool { return t.stale || task.IsStopStatus(t.Status) }

// instanceKey names one instance of a job.
type instanceKey struct {
	job aurora.JobKey
	id  int32
}

func (t *taskView) instance() instanceKey { return instanceKey{t.Job, t.Instance} }

func (t *taskView) blocker(reason Reason, detail string) Blocker {
	return Blocker{Host: t.Host, Job: t.Job, Reason: reason, Detail: detail}
}

// cameBack describes a task that has returned.
func (t *taskView) cameBack() string {
	if t.forcedBack {
		return fmt.Sprintf("instance %d came back after it was forced off, as system jobs keep the host SCHEDULED", t.Instance)
	}
	return fmt.Sprintf("no longer moved: the replacement of instance %d landed on %s, which is SCHEDULED", t.Instance, t.Host)
}

// unhealthyReason says why a task does not count as healthy.
func (t *taskView) unhealthyReason(minHealthy time.Duration) string {
	reason := fmt.Sprintf("instance %d is not yet known to have been RUNNING for %v", t.Instance, minHealthy)
	switch {
	case !t.running():
		reason = fmt.Sprintf("instance %d is %s", t.Instance, t.Status)
	case t.evicting:
		reason = fmt.Sprintf("instance %d is about to move", t.Instance)
	}
	if t.crash != nil && !t.evicting && !t.stopping() {
		reason += fmt.Sprintf(" after a crash (%s)", describeCrash(t.crash))
	}
	return reason
}

func byAge(a, b *taskView) int { return cmp.Or(cmp.Compare(a.created, b.created), byName(a, b)) }

func byName(a, b *taskView) int {
	return cmp.Or(task.CompareJobs(a.Job, b.Job), cmp.Compare(a.Instance, b.Instance), cmp.Compare(a.ID, b.ID))
}
