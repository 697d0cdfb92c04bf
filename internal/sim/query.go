package sim

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// A filter is one set of a query. An empty one admits everything.
type filter[T comparable] map[T]bool

func filterOf[T comparable](members []T) filter[T] {
	f := make(filter[T], len(members))
	for _, m := range members {
		f[m] = true
	}
	return f
}

func (f filter[T]) admits(v T) bool { return len(f) == 0 || f[v] }

// admitsString reports whether a string of a query admits v. An empty one admits nothing.
func admitsString(want *string, v string) bool { return want == nil || *want == v }

func matcher(q *aurora.TaskQuery) func(*aurora.ScheduledTask) bool {
	ids, statuses := filterOf(q.TaskIds), filterOf(q.Statuses)
	instances, hosts := filterOf(q.InstanceIds), filterOf(q.SlaveHosts)
	jobs := filter[aurora.JobKey]{}
	for _, k := range q.JobKeys {
		jobs[*k] = true
	}
	anyRole := blank(q.GetRole())
	return func(t *aurora.ScheduledTask) bool {
		a := t.AssignedTask
		key := a.Task.Job
		return (anyRole || *q.Role == key.Role) && jobs.admits(*key) &&
			admitsString(q.Environment, key.Environment) && admitsString(q.JobName, key.Name) &&
			statuses.admits(t.Status) && ids.admits(a.TaskId) && instances.admits(a.InstanceId) && hosts.admits(a.SlaveHost)
	}
}

// find returns the tasks that match a query, without regard to its offset and limit.
func (s *Scheduler) find(q *aurora.TaskQuery) ([]*task, *aurora.Response) {
	if q == nil {
		return nil, bareFailure()
	}
	candidates, refusal := s.candidates(q)
	matches := matcher(q)
	candidates = slices.DeleteFunc(candidates, func(t *task) bool { return !matches(t.ScheduledTask) })
	return ranked(slices.Values(candidates)), refusal
}

// candidates uses the first index that applies. Only the job index looks at whether keys are valid.
func (s *Scheduler) candidates(q *aurora.TaskQuery) ([]*task, *aurora.Response) {
	var tasks []*task
	switch {
	case len(q.TaskIds) > 0:
		for _, id := range q.TaskIds {
			if t := s.tasks[id]; t != nil {
				tasks = append(tasks, t)
			}
		}
	case len(q.JobKeys) > 0 || q.Role != nil && q.Environment != nil && q.JobName != nil:
		return s.candidatesByJob(q)
	case len(q.SlaveHosts) > 0:
		for _, name := range q.SlaveHosts {
			tasks = slices.AppendSeq(tasks, maps.Keys(orZero(s.hostByName[name]).tasks))
		}
	default:
		tasks = slices.Collect(maps.Values(s.tasks))
	}
	return tasks, nil
}

func (s *Scheduler) candidatesByJob(q *aurora.TaskQuery) ([]*task, *aurora.Response) {
	keys := q.JobKeys
	if q.JobName != nil {
		named := &aurora.JobKey{Role: q.GetRole(), Environment: q.GetEnvironment(), Name: *q.JobName}
		if !validKey(named) {
			return nil, bareFailure()
		}
		if len(keys) == 0 {
			keys = []*aurora.JobKey{named}
		}
	}
	var tasks []*task
	for _, key := range keys {
		if j := s.jobs[*key]; j != nil {
			tasks = slices.AppendSeq(tasks, maps.Keys(j.tasks))
		} else if !validKey(key) {
			return nil, failure("Invalid job key format: %s", jobKeyText(key))
		}
	}
	return tasks, nil
}

// page applies an offset and a limit, either of which is none if it is not positive.
func page[T any](items []T, offset, limit int32) []T {
	items = items[min(max(int(offset), 0), len(items)):]
	if limit > 0 {
		items = items[:min(int(limit), len(items))]
	}
	return items
}

func (s *Scheduler) findPage(q *aurora.TaskQuery) ([]*task, *aurora.Response) {
	tasks, refusal := s.find(q)
	if refusal != nil {
		return nil, refusal
	}
	return page(tasks, q.GetOffset(), q.GetLimit()), nil
}

func records(tasks []*task) []*aurora.ScheduledTask {
	list := make([]*aurora.ScheduledTask, len(tasks))
	for i, t := range tasks {
		list[i] = t.ScheduledTask
	}
	return list
}

func tasksResult(tasks []*aurora.ScheduledTask) *aurora.Response {
	return result(&aurora.Result_{ScheduleStatusResult_: &aurora.ScheduleStatusResult_{Tasks: tasks}})
}

func (s *Scheduler) getTasksStatus(a *aurora.ReadOnlySchedulerGetTasksStatusArgs) *aurora.Response {
	tasks, refusal := s.findPage(a.Query)
	return cmp.Or(refusal, tasksResult(records(tasks)))
}

func (s *Scheduler) getTasksWithoutConfigs(a *aurora.ReadOnlySchedulerGetTasksWithoutConfigsArgs) *aurora.Response {
	tasks, refusal := s.findPage(a.Query)
	list := make([]*aurora.ScheduledTask, len(tasks))
	for i, t := range tasks {
		if t.config.stripped == nil {
			return nil
		}
		record, assignment := *t.ScheduledTask, *t.AssignedTask
		record.AssignedTask, assignment.Task = &assignment, t.config.stripped
		list[i] = &record
	}
	return cmp.Or(refusal, tasksResult(list))
}

func (s *Scheduler) getPendingReason(a *aurora.ReadOnlySchedulerGetPendingReasonArgs) *aurora.Response {
	q := a.Query
	switch {
	case q == nil:
		return bareFailure()
	case len(q.SlaveHosts) > 0:
		return invalid("SlaveHosts are not supported in %s", thriftText(reflect.ValueOf(q)))
	case len(q.Statuses) > 0:
		return invalid("Statuses is not supported in %s", thriftText(reflect.ValueOf(q)))
	}
	q = new(*q) // a held read runs more than once
	q.Statuses = []aurora.ScheduleStatus{pending}
	tasks, refusal := s.findPage(q)
	r := &aurora.GetPendingReasonResult_{}
	for _, t := range tasks {
		r.Reasons = append(r.Reasons, &aurora.PendingReason{TaskId: t.id(), Reason: t.reason})
	}
	return cmp.Or(refusal, result(&aurora.Result_{GetPendingReasonResult_: r}))
}
