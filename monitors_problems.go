package kiruna

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// diagnosisTime bounds a diagnosis. It adds to an answer, and must never stand in the way of one.
const diagnosisTime = 2 * time.Second

// diagnosis is what is wrong with a job's tasks. It takes extra requests, so monitors make one only to explain.
type diagnosis struct {
	tasks   []*aurora.ScheduledTask // pending or ended
	reasons map[string]string       // by task id
}

// diagnose finds a job's pending and crashed tasks, and with killed also those that were drained or preempted. It
// returns nil if the scheduler does not tell in time.
func (p *polls) diagnose(ctx context.Context, round *poll.Round, job aurora.JobKey, killed bool) *diagnosis {
	ctx, cancel := context.WithTimeout(ctx, diagnosisTime)
	defer cancel()
	feed := p.troubled
	if killed {
		feed = p.troubledWide
	}
	tasks, err := feed.Get(ctx, round, job)
	if err != nil {
		return nil
	}
	d := &diagnosis{tasks: tasks, reasons: map[string]string{}}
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

// problems lists, for each instance, its last crash and then its pending reason, among the tasks that matter.
func (d *diagnosis) problems(matters func(*aurora.ScheduledTask) bool) []Problem {
	if d == nil {
		return nil
	}
	var waits []Problem
	crashes := map[int32]*aurora.ScheduledTask{}
	for _, t := range d.tasks {
		id, instance := t.AssignedTask.TaskId, t.AssignedTask.InstanceId
		switch {
		case !matters(t) || task.Was(t, aurora.ScheduleStatus_KILLING):
		case t.Status != aurora.ScheduleStatus_PENDING:
			if other := crashes[instance]; other == nil || task.Supersedes(t, other) {
				crashes[instance] = t
			}
		case d.reasons[id] != "":
			waits = append(waits, Problem{Instance: instance, TaskID: id, Status: t.Status, Message: d.reasons[id]})
		}
	}
	var problems []Problem
	for _, instance := range slices.Sorted(maps.Keys(crashes)) {
		t := crashes[instance]
		problems = append(problems, Problem{Instance: instance, TaskID: t.AssignedTask.TaskId, Status: t.Status, Message: task.LastMessage(t)})
	}
	problems = append(problems, waits...)
	slices.SortStableFunc(problems, func(a, b Problem) int { return int(a.Instance) - int(b.Instance) })
	return problems
}

// lastLook is a diagnosis made in the background shortly before a monitor's deadline, so that the timeout can say why
// and still come on time.
type lastLook struct {
	wanted    atomic.Bool // the last round left something to explain
	diagnosis atomic.Pointer[diagnosis]
}

// take keeps the diagnosis that it has unless it can finish a new one.
func (l *lastLook) take(m *monitor, job aurora.JobKey) {
	if !l.wanted.Load() {
		return
	}
	if d := m.client.polls.diagnose(m.ctx, new(poll.Round), job, false); d != nil && m.ctx.Err() == nil {
		l.diagnosis.Store(d)
	}
}

// lookBeforeDeadline arranges the monitor's last look at a job, if it has a deadline. It looks twice: early enough for
// a slow scheduler to answer, and then late enough to see what has only just gone wrong.
func (m *monitor) lookBeforeDeadline(job aurora.JobKey) *lastLook {
	look := new(lastLook)
	deadline, ok := m.ctx.Deadline()
	if !ok {
		return look
	}
	left := time.Until(deadline)
	done := make(chan struct{})
	timer := time.AfterFunc(left-min(left/2, diagnosisTime), func() {
		defer close(done)
		look.take(m, job)
		sleep(m.ctx, time.Until(deadline)*3/4)
		look.take(m, job)
	})
	stop := m.stop
	m.stop = func() {
		stop()
		if !timer.Stop() {
			<-done
		}
	}
	return look
}
