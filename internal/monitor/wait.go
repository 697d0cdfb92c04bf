package monitor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// AnyCount stands for as many instances as the job has.
const AnyCount = math.MinInt32

// Tasks is a wait for N instances of a job to have the wanted statuses.
type Tasks struct {
	Feeds         *Feeds
	SchedulerTime func() time.Time // see availability.Read

	Job        aurora.JobKey
	Instances  []int32 // those that count, or nil for all
	N          int
	Want       []aurora.ScheduleStatus
	NoOthers   bool           // the job must have no other active task
	MinHealthy *time.Duration // if not nil, tasks must also be healthy
	Diagnose   bool           // every round, and not only near the deadline

	diagnosis *Diagnosis // the latest
	tracker   availability.Tracker
	job       availability.Job // as the tracker last saw it
	readOnce  bool
}

// TasksState is what one round finds.
type TasksState struct {
	Tasks           []*aurora.ScheduledTask
	Wanted, Awaited []*aurora.ScheduledTask // each task is in one of them
	Reached         bool
	CrashLoop       []*aurora.ScheduledTask // the crashes of an instance that is in one, latest first
}

// Read makes one round.
func (w *Tasks) Read(ctx context.Context, round *poll.Round) (s TasksState, err error) {
	source := w.Feeds.ActiveTasks
	if slices.ContainsFunc(w.Want, task.IsEndStatus) {
		source = w.Feeds.AllTasks
	}
	if s.Tasks, err = source.Get(ctx, round, JobTasks(w.Job, w.Instances...)); err != nil {
		return s, err
	}
	if !w.NoOthers {
		s.Tasks = slices.SortedFunc(maps.Values(task.ByInstance(s.Tasks)), task.CompareInstances)
	}
	if w.MinHealthy != nil {
		if err := w.observe(ctx, round, s.Tasks); err != nil {
			return s, err
		}
	}
	w.judge(&s)
	if s.Reached && w.MinHealthy != nil {
		s.Reached, err = w.confirm(ctx, round, s.Tasks)
	} else if !s.Reached && (w.Diagnose || round.NearDeadline) {
		ids := append(instancesToDiagnose(s.Awaited), w.missing(s)...)
		w.diagnosis = cmp.Or(Diagnose(ctx, w.Feeds, round, w.Job, ids), w.diagnosis)
	}
	return s, err
}

// judge fills in all of s from its tasks.
func (w *Tasks) judge(s *TasksState) {
	for _, t := range s.Tasks {
		if slices.Contains(w.Want, t.Status) && (w.MinHealthy == nil || w.job.Healthy(t)) {
			s.Wanted = append(s.Wanted, t)
			continue
		}
		s.Awaited = append(s.Awaited, t)
		if w.MinHealthy != nil && w.N != 0 && s.CrashLoop == nil {
			instance, _ := w.job.Instance(t.AssignedTask.InstanceId)
			s.CrashLoop = instance.CrashLoop()
		}
	}
	s.Reached = len(s.Wanted) == w.count(*s) && (!w.NoOthers || len(s.Awaited) == 0)
}

// count returns how many instances are wanted.
func (w *Tasks) count(s TasksState) int {
	if w.N == AnyCount {
		return len(s.Tasks)
	}
	return w.N
}

// observe gives a read to the tracker, with the ended tasks of all instances at first, and later of those that it asks
// for.
func (w *Tasks) observe(ctx context.Context, round *poll.Round, active []*aurora.ScheduledTask) error {
	w.tracker.MinAge = *w.MinHealthy
	read := availability.Read{Tasks: active, Sent: round.Sent(), Reached: w.SchedulerTime()}
	ids := w.Instances
	if w.readOnce {
		ids = w.tracker.Unexplained(read)
	}
	if len(ids) > 0 || !w.readOnce {
		ended, err := w.readEnded(ctx, round, ids)
		if err != nil {
			return err
		}
		read.Tasks = slices.Concat(active, ended)
	}
	w.job = w.tracker.Observe(read)
	w.readOnce = true
	return nil
}

// readEnded returns a list of its own, for the given instances or all.
func (w *Tasks) readEnded(ctx context.Context, round *poll.Round, ids []int32) ([]*aurora.ScheduledTask, error) {
	tasks, err := w.Feeds.NotRunning.Get(ctx, round, JobTasks(w.Job, ids...))
	return slices.DeleteFunc(slices.Clone(tasks), func(t *aurora.ScheduledTask) bool { return !task.HasEnded(t) }), err
}

// confirm reports whether the active tasks were read whole. The scheduler's reads take no lock, so one can fall between
// the end of a task and the creation of its replacement, and miss the instance. A second read then either has the
// replacement, or has missed it in the same way, which leaves one more ended task on record.
func (w *Tasks) confirm(ctx context.Context, round *poll.Round, active []*aurora.ScheduledTask) (bool, error) {
	again, err := w.Feeds.ActiveTasks.Get(ctx, round, JobTasks(w.Job, w.Instances...))
	if err != nil || !slices.EqualFunc(active, again, task.SameState) {
		return false, err
	}
	ended, err := w.readEnded(ctx, round, w.Instances)
	if err != nil {
		return false, err
	}
	w.job = w.tracker.Observe(availability.Read{Tasks: slices.Concat(active, ended), Sent: round.Sent()})
	replaced := func(t *aurora.ScheduledTask) bool { return !task.Was(t, aurora.ScheduleStatus_KILLING) }
	return !slices.ContainsFunc(w.job.Ended, replaced), nil
}

// maxMissing bounds how many instances without a task are named.
const maxMissing = 100

// missing returns the lowest instances that have no task, as many as the job lacks.
func (w *Tasks) missing(s TasksState) (ids []int32) {
	present, lacking := task.ByInstance(s.Tasks), min(w.count(s)-len(s.Tasks), maxMissing)
	if w.Instances != nil {
		ids = slices.DeleteFunc(rpc.SortedSet(w.Instances), func(id int32) bool { return present[id] != nil })
		return ids[:max(min(len(ids), lacking), 0)]
	}
	for id := int32(0); len(ids) < lacking; id++ {
		if present[id] == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// Problems names the tasks that are waited for, those that are too many, and the instances that have none.
func (w *Tasks) Problems(s TasksState) []Problem {
	problems := w.diagnosis.explain(s.Awaited)
	for _, t := range s.Wanted[min(w.count(s), len(s.Wanted)):] {
		problems = append(problems, ProblemOf(t, fmt.Sprintf("more than the %d wanted", w.N)))
	}
	for _, id := range w.missing(s) {
		ended := w.diagnosis.Problems(func(t *aurora.ScheduledTask) bool { return t.AssignedTask.InstanceId == id })
		none := Problem{Instance: id, Status: aurora.ScheduleStatus_INIT, Message: "it has no task"}
		problems = append(problems, append(ended, none)[0])
	}
	return sortProblems(problems)
}

// Goal describes the wanted state of the job, which has the given name.
func (w *Tasks) Goal(job string) string {
	count, state := strconv.Itoa(w.N), text.List(w.Want, " or ")
	if w.N == AnyCount {
		count = "all"
	}
	if w.MinHealthy != nil {
		state = "healthy"
	}
	return fmt.Sprintf("%s instances of %s to be %s", count, job, state)
}

// Shortfall says how the tasks miss the goal, and why if the diagnosis tells.
func (w *Tasks) Shortfall(s TasksState) string {
	line := fmt.Sprintf("%d of %d are", len(s.Wanted), w.count(s))
	if len(s.Tasks) == 0 {
		line += ", and the job has no active tasks"
	}
	if len(s.Awaited) > 0 {
		line += ", " + task.CountStatuses(s.Awaited)
	}
	awaited, missing := task.ByInstance(s.Awaited), w.missing(s)
	problems := w.diagnosis.Problems(func(t *aurora.ScheduledTask) bool {
		now := awaited[t.AssignedTask.InstanceId]
		if t.Status != aurora.ScheduleStatus_PENDING && !task.IsEndStatus(t.Status) {
			return false // the counts have said it
		}
		if now == nil {
			return slices.Contains(missing, t.AssignedTask.InstanceId)
		}
		id := t.AssignedTask.TaskId
		return id == now.AssignedTask.TaskId || id == now.AncestorId || t.AncestorId != ""
	})
	if len(problems) > 0 {
		line += "; " + text.List(problems, "; ")
	}
	return line
}
