package kiruna

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// AllInstances, as the count for [Client.MonitorInstances], stands for as many as the job has, even if that is none.
const AllInstances = math.MinInt32

// MonitorInstances waits until a job has exactly n active tasks, and all are RUNNING. An unknown job has none, so
// n = 0 waits for a kill to finish. It returns the active tasks that it last saw, in order of instance.
//
// A task that keeps crashing is RUNNING between its crashes. To wait for tasks that stay up, add [MinHealthy].
//
// The tasks that monitors and watchers return lack ExecutorConfig.Data, so their configs must not be submitted again.
func (c *Client) MonitorInstances(ctx context.Context, job aurora.JobKey, n int, opts ...MonitorOption) ([]*aurora.ScheduledTask, error) {
	w := &taskWait{job: job, n: n, want: []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING}, only: true}
	return c.awaitTasks(ctx, w, opts, takesMinHealthy)
}

// MonitorScheduleStatus waits until exactly n instances of a job have one of the wanted statuses, and returns their
// tasks. An instance has the status of its newest task, so history does not count, and neither does a crash that the
// scheduler has already replaced. With an error it returns the tasks that it last saw, wanted or not.
func (c *Client) MonitorScheduleStatus(ctx context.Context, job aurora.JobKey, n int, want []aurora.ScheduleStatus, opts ...MonitorOption) ([]*aurora.ScheduledTask, error) {
	if err := checkWanted("task status", want); err != nil {
		return nil, err
	}
	return c.awaitTasks(ctx, &taskWait{job: job, n: n, want: want}, opts, 0)
}

// taskWait is a wait for n instances of a job to have the wanted statuses.
type taskWait struct {
	*monitor
	job  aurora.JobKey
	n    int
	want []aurora.ScheduleStatus
	only bool // and for the job to have no other active task

	diagnosis *diagnosis // the latest

	// These are for MinHealthy.
	health  task.Health
	past    task.History
	checked map[string]*aurora.ScheduledTask // the active tasks whose instances' history is in past; nil at first
}

// taskState is what one round of a taskWait finds.
type taskState struct {
	tasks           []*aurora.ScheduledTask
	wanted, awaited []*aurora.ScheduledTask // each task is in one of them
	reached         bool
	crashLoop       error
}

func (c *Client) awaitTasks(ctx context.Context, w *taskWait, opts []MonitorOption, takes optionSet) (_ []*aurora.ScheduledTask, err error) {
	if w.n < 0 && (w.n != AllInstances || !w.only) {
		return nil, errors.Errorf("instance count %d is negative", w.n)
	}
	if err := checkWatchedJob(w.job); err != nil {
		return nil, err
	}
	if w.monitor, err = c.newMonitor(ctx, opts, takes|takesInstances|takesOnWait); err != nil {
		return nil, err
	}
	defer w.stop()

	var last taskState
	src := poll.Source[taskState]{Read: w.read, ChangedBy: changesTasksOf(w.job), ExplainsTimeout: true}
	err = follow(w.monitor, src, func(s taskState) bool {
		if last = s; s.reached || s.crashLoop != nil {
			return true
		}
		if w.onWait != nil {
			w.report(w.problems(s))
		}
		return false
	}, nil)
	if last.reached {
		return deepcopy.Of(last.wanted), nil
	}
	return deepcopy.Of(last.tasks), w.explain(cmp.Or(err, last.crashLoop), w.goal(), func() string { return w.shortfall(last) })
}

func (w *taskWait) read(ctx context.Context, round *poll.Round) (s taskState, err error) {
	polls, feed := w.client.polls, w.client.polls.activeTasks
	if slices.ContainsFunc(w.want, task.IsEndStatus) {
		feed = polls.allTasks
	}
	if s.tasks, err = feed.Get(ctx, round, jobTasks(w.job, w.instances...)); err != nil {
		return s, err
	}
	if !w.only {
		s.tasks = slices.SortedFunc(maps.Values(task.ByInstance(s.tasks)), func(a, b *aurora.ScheduledTask) int {
			return cmp.Compare(a.AssignedTask.InstanceId, b.AssignedTask.InstanceId)
		})
	}
	if w.minHealthy != nil {
		w.health.Observe(s.tasks, round.Sent(), w.client.SchedulerTime())
		if err := w.readHistory(ctx, round, s.tasks); err != nil {
			return s, err
		}
	}
	w.judge(&s)
	if s.reached && w.minHealthy != nil {
		s.reached, err = w.confirm(ctx, round, s.tasks)
	} else if !s.reached && (w.onWait != nil || round.NearDeadline) {
		if ids := append(instancesToDiagnose(s.awaited), w.missing(s)...); len(ids) > 0 {
			w.diagnosis = cmp.Or(polls.diagnoseTasks(ctx, round, jobTasks(w.job, ids...)), w.diagnosis)
		}
	}
	return s, err
}

// judge fills in all of s from its tasks.
func (w *taskWait) judge(s *taskState) {
	for _, t := range s.tasks {
		if slices.Contains(w.want, t.Status) && (w.minHealthy == nil || w.health.Healthy(t, w.past.MinAge(t, *w.minHealthy))) {
			s.wanted = append(s.wanted, t)
			continue
		}
		s.awaited = append(s.awaited, t)
		if w.minHealthy != nil && w.n != 0 && s.crashLoop == nil {
			if crashes := w.health.CrashLoop(t, &w.past, *w.minHealthy); crashes != nil {
				s.crashLoop = newCrashLoopError(crashes)
			}
		}
	}
	s.reached = len(s.wanted) == w.count(*s) && (!w.only || len(s.awaited) == 0)
}

// count returns how many instances are wanted.
func (w *taskWait) count(s taskState) int {
	if w.n == AllInstances {
		return len(s.tasks)
	}
	return w.n
}

// readHistory reads the ended tasks of all instances at first, and later of those that have a new task.
func (w *taskWait) readHistory(ctx context.Context, round *poll.Round, active []*aurora.ScheduledTask) error {
	ids := w.instances
	if w.checked != nil {
		ids = task.Instances(slices.DeleteFunc(slices.Clone(active), func(t *aurora.ScheduledTask) bool {
			return w.checked[t.AssignedTask.TaskId] != nil
		}))
		if len(ids) == 0 {
			return nil
		}
	}
	ended, err := w.client.polls.problemTasks.Get(ctx, round, jobTasks(w.job, ids...))
	if err == nil {
		w.past.Add(ended)
		w.checked = task.ByID(active)
	}
	return err
}

// confirm reports whether the active tasks were read whole. The scheduler's reads take no lock, so one can fall between
// the end of a task and the creation of its replacement, and miss the instance. A second read then either has the
// replacement, or has missed it in the same way, which leaves one more ended task on record.
func (w *taskWait) confirm(ctx context.Context, round *poll.Round, active []*aurora.ScheduledTask) (bool, error) {
	key := jobTasks(w.job, w.instances...)
	again, err := w.client.polls.activeTasks.Get(ctx, round, key)
	if err != nil || !slices.EqualFunc(active, again, sameTaskState) {
		return false, err
	}
	ended, err := w.client.polls.problemTasks.Get(ctx, round, key)
	replaced := func(t *aurora.ScheduledTask) bool { return !task.Was(t, aurora.ScheduleStatus_KILLING) }
	return err == nil && !slices.ContainsFunc(w.past.Add(ended), replaced), err
}

// maxMissing bounds how many instances without a task are named.
const maxMissing = 100

// missing returns the lowest instances that have no task, as many as the job lacks.
func (w *taskWait) missing(s taskState) (ids []int32) {
	present, lacking := task.ByInstance(s.tasks), min(w.count(s)-len(s.tasks), maxMissing)
	if w.instances != nil {
		ids = slices.DeleteFunc(wire.SortedSet(w.instances), func(id int32) bool { return present[id] != nil })
		return ids[:max(min(len(ids), lacking), 0)]
	}
	for id := int32(0); len(ids) < lacking; id++ {
		if present[id] == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// problems names the tasks that are waited for, those that are too many, and the instances that have none.
func (w *taskWait) problems(s taskState) []Problem {
	problems := w.diagnosis.explain(s.awaited)
	for _, t := range s.wanted[min(w.count(s), len(s.wanted)):] {
		problems = append(problems, problemOf(t, fmt.Sprintf("more than the %d wanted", w.n)))
	}
	for _, id := range w.missing(s) {
		ended := w.diagnosis.problems(func(t *aurora.ScheduledTask) bool { return t.AssignedTask.InstanceId == id })
		problems = append(problems, append(ended, Problem{Instance: id, Status: aurora.ScheduleStatus_INIT, Message: "it has no task"})[0])
	}
	return sortProblems(problems)
}

func (w *taskWait) goal() string {
	count, state := strconv.Itoa(w.n), text.List(w.want, " or ")
	if w.n == AllInstances {
		count = "all"
	}
	if w.minHealthy != nil {
		state = "healthy"
	}
	return fmt.Sprintf("%s instances of %s to be %s", count, FormatJobKey(w.job), state)
}

// shortfall says how the tasks miss the goal, and why if the diagnosis tells.
func (w *taskWait) shortfall(s taskState) string {
	line := fmt.Sprintf("%d of %d are", len(s.wanted), w.count(s))
	if len(s.tasks) == 0 {
		line += ", and the job has no active tasks"
	}
	counts := map[aurora.ScheduleStatus]int{}
	for _, t := range s.awaited {
		counts[t.Status]++
	}
	for _, status := range slices.Sorted(maps.Keys(counts)) {
		line += fmt.Sprintf(", %d %s", counts[status], status)
	}
	awaited, missing := task.ByInstance(s.awaited), w.missing(s)
	problems := w.diagnosis.problems(func(t *aurora.ScheduledTask) bool {
		now := awaited[t.AssignedTask.InstanceId]
		if t.Status != aurora.ScheduleStatus_PENDING && !task.IsEndStatus(t.Status) {
			return false // the counts have said it
		}
		if now == nil {
			return slices.Contains(missing, t.AssignedTask.InstanceId)
		}
		return t.AssignedTask.TaskId == now.AssignedTask.TaskId || t.AssignedTask.TaskId == now.AncestorId || t.AncestorId != ""
	})
	if len(problems) > 0 {
		line += "; " + text.List(problems, "; ")
	}
	return line
}
