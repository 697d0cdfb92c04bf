package drain

import (
	"cmp"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// taskView is a task in one round: what the scheduler says, and what the tracker adds.
type taskView struct {
	Task
	service bool
	ownSLA  bool
	events  []*aurora.TaskEvent

	healthy       bool // RUNNING for MinHealthy
	stale         bool // one read of the round has it, and a later one doesn't
	moveRequested bool // a request to move it has or may have arrived
	evicting      bool // requested to move, or on a host that the scheduler is or may be draining

	returned   bool // it replaces a task that was moved, and is itself on a host being drained
	forcedBack bool // returned, after a move that was forced
}

func newTaskView(t *aurora.ScheduledTask) *taskView {
	assigned, config := t.AssignedTask, t.AssignedTask.Task
	return &taskView{
		Task:    Task{ID: assigned.TaskId, Job: *config.Job, Instance: assigned.InstanceId, Host: assigned.SlaveHost, Status: t.Status},
		service: config.IsService,
		ownSLA:  config.SlaPolicy != nil,
		events:  t.TaskEvents,
	}
}

func (t *taskView) ended() bool { return slices.Contains(aurora.TERMINAL_STATES, t.Status) }

func (t *taskView) running() bool { return t.Status == aurora.ScheduleStatus_RUNNING }

// stopping reports whether the task is already stopping. The scheduler would ignore a request to move it.
func (t *taskView) stopping() bool {
	switch t.Status {
	case aurora.ScheduleStatus_DRAINING, aurora.ScheduleStatus_KILLING, aurora.ScheduleStatus_RESTARTING,
		aurora.ScheduleStatus_PREEMPTING:
		return true
	}
	return t.stale
}

// was reports whether the task has, or has had, a status.
func (t *taskView) was(status aurora.ScheduleStatus) bool {
	return t.Status == status || slices.ContainsFunc(t.events, func(e *aurora.TaskEvent) bool { return e.Status == status })
}

// created and changed are the times of the task's first and last events, in the scheduler's milliseconds, or 0.
func (t *taskView) created() int64 {
	if len(t.events) == 0 {
		return 0
	}
	return t.events[0].Timestamp
}

func (t *taskView) changed() int64 {
	if len(t.events) == 0 {
		return 0
	}
	return t.events[len(t.events)-1].Timestamp
}

// ranFor reports whether the task has completed a spell of RUNNING that lasted d.
func (t *taskView) ranFor(d time.Duration) bool {
	for i := 1; i < len(t.events); i++ {
		from, to := t.events[i-1], t.events[i]
		if from.Status == aurora.ScheduleStatus_RUNNING && millis(to.Timestamp-from.Timestamp) >= d {
			return true
		}
	}
	return false
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

func byAge(a, b *taskView) int { return cmp.Or(cmp.Compare(a.created(), b.created()), byName(a, b)) }

func byName(a, b *taskView) int {
	return cmp.Or(compareJobs(a.Job, b.Job), cmp.Compare(a.Instance, b.Instance), cmp.Compare(a.ID, b.ID))
}

func compareJobs(a, b aurora.JobKey) int {
	return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Environment, b.Environment), cmp.Compare(a.Name, b.Name))
}
