package sim

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	taskRetention    = 48 * time.Hour
	minTaskRetention = time.Hour
	tasksKept        = 100 // per job, beyond minTaskRetention

	updatePruneInterval = 15 * time.Minute
	updateRetention     = 30 * 24 * time.Hour
	updatesKept         = 10 // per job
)

// planTaskPruning queues the deletion of a task that has ended, and of its job's excess history.
func (s *Scheduler) planTaskPruning(t *task) {
	s.after(taskRetention, func() { s.deleteTask(t) })
	if j := t.job; len(j.tasks)-len(j.active) > tasksKept {
		s.once(&j.pruning, minTaskRetention, func() { s.pruneHistory(j) })
	}
}

func (s *Scheduler) pruneHistory(j *job) {
	history := slices.DeleteFunc(ranked(maps.Keys(j.tasks)), (*task).active)
	slices.SortStableFunc(history, func(a, b *task) int { return cmp.Compare(a.since(), b.since()) })
	for _, t := range history[:max(len(history)-tasksKept, 0)] {
		if s.now.Sub(time.UnixMilli(t.since())) < minTaskRetention {
			s.once(&j.pruning, minTaskRetention, func() { s.pruneHistory(j) })
			return
		}
		s.deleteTask(t)
	}
}

// planUpdatePruning queues a round of the update pruner, after something that may give it work.
func (s *Scheduler) planUpdatePruning() {
	s.once(&s.pruning, s.untilTick(updatePruneInterval), func() {
		for _, j := range s.jobs {
			s.pruneUpdates(j)
		}
	})
}

func (s *Scheduler) pruneUpdates(j *job) {
	excess := len(j.updates) - updatesKept
	if j.activeUpdate() != nil {
		excess--
	}
	j.updates = slices.DeleteFunc(j.updates, func(u *update) bool {
		excess--
		expired := s.now.Sub(time.UnixMilli(u.events[0].TimestampMs)) > updateRetention
		if u.direction() != nil || excess < 0 && !expired && len(j.tasks) > 0 {
			return false
		}
		delete(s.updates, u.header.Key.ID)
		return true
	})
}

func (s *Scheduler) pruneTasks(a *aurora.AuroraAdminPruneTasksArgs) *aurora.Response {
	q := a.Query
	switch {
	case q == nil:
		return bareFailure()
	case q.Statuses == nil:
		q.Statuses = aurora.TERMINAL_STATES
	case overlap(q.Statuses, aurora.ACTIVE_STATES):
		return failure("Tasks in non-terminal state cannot be pruned.")
	}
	tasks, refusal := s.find(q)
	switch {
	case refusal != nil:
		return refusal
	case q.GetLimit() < 0:
		return failure("limit is negative")
	case q.Limit != nil:
		tasks = tasks[:min(int(*q.Limit), len(tasks))]
	}
	if len(tasks) == 0 { // the real one looks the ids up again, and no ids match every task
		tasks = ranked(maps.Values(s.tasks))
	}
	for _, t := range tasks {
		s.deleteTask(t)
	}
	return done()
}
