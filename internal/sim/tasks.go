package sim

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	initial     = aurora.ScheduleStatus_INIT
	throttled   = aurora.ScheduleStatus_THROTTLED
	pending     = aurora.ScheduleStatus_PENDING
	assigned    = aurora.ScheduleStatus_ASSIGNED
	starting    = aurora.ScheduleStatus_STARTING
	running     = aurora.ScheduleStatus_RUNNING
	partitioned = aurora.ScheduleStatus_PARTITIONED
	preempting  = aurora.ScheduleStatus_PREEMPTING
	restarting  = aurora.ScheduleStatus_RESTARTING
	draining    = aurora.ScheduleStatus_DRAINING
	killing     = aurora.ScheduleStatus_KILLING
	finished    = aurora.ScheduleStatus_FINISHED
	failed      = aurora.ScheduleStatus_FAILED
	killed      = aurora.ScheduleStatus_KILLED
	lost        = aurora.ScheduleStatus_LOST
)

const (
	flapThreshold = 5 * time.Minute // a task that ends sooner than this is flapping
	maxThrottle   = 10              // times the first penalty
)

func ended(s aurora.ScheduleStatus) bool {
	return s == finished || s == failed || s == killed || s == lost
}

// evicting reports whether a task in this state is being stopped in order to be replaced.
func evicting(s aurora.ScheduleStatus) bool {
	return s == restarting || s == draining || s == preempting
}

func stopping(s aurora.ScheduleStatus) bool { return s == killing || evicting(s) }
func waiting(s aurora.ScheduleStatus) bool  { return s == pending || s == throttled }

// legal reports whether a task may go from one state to another.
func legal(from, to aurora.ScheduleStatus) bool {
	switch {
	case from == to || ended(from):
		return false
	case from == throttled:
		return to == pending || to == killing
	case from == pending:
		return to == assigned || to == killing
	case stopping(from):
		return ended(to) || to == killing || to == partitioned
	case from == partitioned:
		return to != killed && to != initial && !waiting(to)
	case to == starting:
		return from != running
	default:
		return to == running || to == partitioned || stopping(to) || ended(to)
	}
}

type task struct {
	*aurora.ScheduledTask // replaced on each change, since replies may point to it

	job     *job
	config  *config
	host    *host  // nil until placed
	rank    uint64 // its place in replies, which is as arbitrary as in the real ones
	outcome Outcome
	penalty time.Duration // what its replacement will wait, thanks to its flapping ancestors
	reason  string        // why it is pending
	sandbox *sandbox      // nil until it is looked at
	deleted bool
}

func (t *task) id() string      { return t.AssignedTask.TaskId }
func (t *task) instance() int32 { return t.AssignedTask.InstanceId }
func (t *task) active() bool    { return !t.deleted && !ended(t.Status) }
func (t *task) killable() bool  { return t.active() && t.Status != killing }

// since returns when the task entered its present state.
func (t *task) since() int64 { return t.TaskEvents[len(t.TaskEvents)-1].Timestamp }

func (t *task) wasEver(states ...aurora.ScheduleStatus) bool {
	return slices.ContainsFunc(t.TaskEvents, func(e *aurora.TaskEvent) bool { return slices.Contains(states, e.Status) })
}

func (t *task) view() Task {
	return Task{
		ID: t.id(), Job: t.job.key, Instance: t.instance(), Status: t.Status, Config: t.config.TaskConfig,
		Host: *orZero(optional(t.AssignedTask.SlaveHost)), AncestorID: *orZero(optional(t.AncestorId)),
	}
}

func ranked(tasks iter.Seq[*task]) []*task {
	return slices.SortedFunc(tasks, func(a, b *task) int { return cmp.Compare(a.rank, b.rank) })
}

// Tasks returns every task on record, by job, instance and age.
func (s *Scheduler) Tasks() []Task {
	s.lock()
	defer s.unlock()
	tasks := slices.SortedFunc(maps.Values(s.tasks), func(a, b *task) int {
		if a.job != b.job {
			return cmp.Compare(jobPath(a.job.key), jobPath(b.job.key))
		}
		return cmp.Or(cmp.Compare(a.instance(), b.instance()),
			cmp.Compare(a.TaskEvents[0].Timestamp, b.TaskEvents[0].Timestamp), cmp.Compare(a.rank, b.rank))
	})
	views := make([]Task, len(tasks))
	for i, t := range tasks {
		views[i] = t.view()
	}
	return views
}

// newTask records a task that has no state yet.
func (s *Scheduler) newTask(c *config, instance int32) *task {
	id := fmt.Sprintf("%s-%s-%s-%d-%s", c.Job.Role, c.Job.Environment, c.Job.Name, instance, s.uuid())
	return s.store(c, &aurora.ScheduledTask{
		Status:     initial,
		AncestorId: null,
		AssignedTask: &aurora.AssignedTask{
			TaskId: strings.ReplaceAll(id, ".", "-"), SlaveId: null, SlaveHost: null, Task: c.TaskConfig, InstanceId: instance,
			AssignedPorts: map[string]int32{},
		},
	})
}

func (s *Scheduler) store(c *config, record *aurora.ScheduledTask) *task {
	t := &task{ScheduledTask: record, job: s.job(*c.Job), config: c, rank: s.rand.Uint64()}
	s.tasks[t.id()] = t
	t.job.tasks[t] = true
	if t.active() {
		t.job.active[t.instance()] = t
	}
	return t
}

// addTasks creates pending instances first to first+count-1.
func (s *Scheduler) addTasks(c *config, first, count int32) {
	for i := range count {
		s.enter(s.newTask(c, first+i), pending, null)
	}
}

// move changes a task's state if that is legal, and reports whether it was.
func (s *Scheduler) move(t *task, to aurora.ScheduleStatus, message string) bool {
	switch from := t.Status; {
	case t.deleted || !legal(from, to):
		return false
	case to == killing && waiting(from):
		s.deleteTask(t)
	case from == partitioned && stopping(to) || stopping(from) && to == partitioned: // its agent cannot be told
		s.enter(t, to, message)
		s.enter(t, lost, "Action performed on partitioned task, marking as LOST.")
	default:
		s.enter(t, to, message)
	}
	return true
}

func (s *Scheduler) enter(t *task, to aurora.ScheduleStatus, message string) {
	from, record := t.Status, *t.ScheduledTask
	record.Status = to
	record.TaskEvents = append(slices.Clip(record.TaskEvents),
		&aurora.TaskEvent{Timestamp: s.nowMs(), Status: to, Message: optional(message), Scheduler: s.leader})
	if to == failed && !stopping(from) {
		record.FailureCount++
	}
	if to == partitioned {
		record.TimesPartitioned++
	}
	t.ScheduledTask = &record
	s.notify(t, from)
	if ended(to) {
		s.retire(t)
	}
	s.stored()
	if ended(to) && t.needsReplacing(from) {
		s.replace(t)
	}
	s.planNextState(t)
}

func (s *Scheduler) notify(t *task, from aurora.ScheduleStatus) {
	if s.settings.Observe != nil {
		s.settings.Observe(t.view(), s.now.Add(-s.settings.ClockSkew), from, t.deleted)
	}
	s.notifyUpdater(t)
}

// needsReplacing reports whether a task that has just ended gets a successor.
func (t *task) needsReplacing(from aurora.ScheduleStatus) bool {
	switch {
	case stopping(from):
		return evicting(from)
	case t.Status == finished:
		return t.config.IsService && from != partitioned // sic
	case t.Status == failed:
		return t.config.IsService || t.config.MaxTaskFailures == -1 || t.FailureCount < t.config.MaxTaskFailures
	default:
		return !t.wasEver(killing)
	}
}

// replace creates a task's successor. The penalty for flapping lags by one task, so the first
// replacement is never throttled.
func (s *Scheduler) replace(old *task) {
	t := s.newTask(old.config, old.instance())
	t.AncestorId, t.FailureCount = old.id(), old.FailureCount
	lasted := old.since() - old.TaskEvents[len(old.TaskEvents)-2].Timestamp
	if lasted < flapThreshold.Milliseconds() && !old.wasEver(restarting, draining, killing) {
		first := s.settings.Timings.Throttle
		t.penalty = min(max(first, 2*old.penalty), maxThrottle*first)
	}
	if old.penalty == 0 {
		s.enter(t, pending, "Rescheduled")
		return
	}
	s.enter(t, throttled, fmt.Sprintf("Rescheduled, penalized for %d ms for flapping", old.penalty.Milliseconds()))
	s.moveLater(t, old.penalty, pending, null)
}

// retire gives up what an active task holds.
func (s *Scheduler) retire(t *task) {
	delete(t.job.active, t.instance())
	if t.host != nil {
		s.releaseHost(t)
	}
	s.continueCron(t.job)
}

// deleteTask erases the record of a task, whatever its state.
func (s *Scheduler) deleteTask(t *task) {
	if t.deleted {
		return
	}
	if t.active() {
		s.retire(t)
	}
	t.deleted = true
	delete(s.tasks, t.id())
	delete(t.job.tasks, t)
	if t.host != nil {
		delete(t.host.tasks, t)
	}
	s.notify(t, t.Status)
	s.stored()
	s.planUpdatePruning()
}
