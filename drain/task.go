package drain

import (
	"cmp"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// taskView is a task in one round: what the scheduler says, and what the tracker adds.
type taskView struct {
	Task
	raw     *aurora.ScheduledTask
	created int64 // by the scheduler's clock
	service bool
	ownSLA  bool

	healthy       bool // RUNNING for MinHealthy
	stale         bool // one read of the round has it, and a later one doesn't
	moveRequested bool // a request to move it has or may have arrived
	evicting      bool // requested to move, or on a host that the scheduler is or may be draining

	returned   bool // it replaces a task that was moved, and is itself on a host being drained
	forcedBack bool // returned, after a move that was forced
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

func byAge(a, b *taskView) int { return cmp.Or(cmp.Compare(a.created, b.created), byName(a, b)) }

func byName(a, b *taskView) int {
	return cmp.Or(compareJobs(a.Job, b.Job), cmp.Compare(a.Instance, b.Instance), cmp.Compare(a.ID, b.ID))
}

func compareJobs(a, b aurora.JobKey) int {
	return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Environment, b.Environment), cmp.Compare(a.Name, b.Name))
}
