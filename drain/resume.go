package drain

import (
	"context"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// resumeMigrations searches hosts' ended tasks for ones that were drained unseen, and follows those whose
// replacements are not yet healthy. At the start that resumes an earlier run's work. Later it finds a task that was placed
// and evicted between two polls, and then reports it.
func (k *tracker) resumeMigrations(ctx context.Context, c *kiruna.Client, hosts []string, atStart bool) error {
	if len(hosts) == 0 {
		return nil
	}
	history, err := readTasks(ctx, c, aurora.TaskQuery{SlaveHosts: hosts, Statuses: aurora.TERMINAL_STATES})
	if err != nil {
		return err
	}
	history = slices.DeleteFunc(history, func(t *taskView) bool {
		_, known := k.migrationOf[t.ID]
		return known || !task.Was(t.raw, aurora.ScheduleStatus_DRAINING)
	})
	// What left a host that is now in service belongs to some maintenance that is over.
	recent := slices.DeleteFunc(slices.Clone(history), func(t *taskView) bool { return !k.marked(t.Host) })
	replacements, err := readReplacements(ctx, c, recent)
	if err != nil {
		return err
	}

	for _, t := range history {
		k.migrationOf[t.ID] = nil
	}
	for _, t := range recent {
		if !k.stillMoving(t, replacements) {
			continue
		}
		m := k.follow(t)
		m.ended = true
		if atStart {
			m.moved, m.resumed = true, true
			continue
		}
		k.noteMoved(m)
		k.reported[t.ID] = slices.IndexFunc(t.raw.TaskEvents, func(e *aurora.TaskEvent) bool { return e.Status == aurora.ScheduleStatus_DRAINING })
		k.report(m, t)
	}
	return nil
}

// marked reports whether a host is one of ours, and was in maintenance when last seen.
func (k *tracker) marked(name string) bool {
	return k.draining(name) && k.hosts[name].Mode != aurora.MaintenanceMode_NONE
}

// stillMoving reports whether a drained task's chain of replacements leads to an active one, with none healthy before.
func (k *tracker) stillMoving(t *taskView, replacements map[string]*taskView) bool {
	minHealthy := k.minHealthy(t.Job)
	replacement := t
	for range replacements { // a bound, in case the chain is a cycle
		next := replacements[replacement.ID]
		if next == nil { // either it was killed, or the read came just before its replacement was created
			return replacement.service && !task.Was(replacement.raw, aurora.ScheduleStatus_KILLING)
		}
		if replacement = next; task.RanFor(replacement.raw, minHealthy) {
			return false
		}
		if !replacement.ended() {
			// On another of our hosts, it may have landed before that was marked, so it does not count as returned.
			return replacement.Host == t.Host || !k.draining(replacement.Host)
		}
	}
	return false
}

// readReplacements returns all the tasks of the given tasks' instances, by the id of the task that each replaced.
func readReplacements(ctx context.Context, c *kiruna.Client, tasks []*taskView) (map[string]*taskView, error) {
	if len(tasks) == 0 {
		return nil, nil
	}
	var query aurora.TaskQuery
	for _, t := range tasks {
		query.JobKeys, query.InstanceIds = append(query.JobKeys, &t.Job), append(query.InstanceIds, t.Instance)
	}
	found, err := c.GetTasksWithoutConfigs(ctx, query)
	replacements := make(map[string]*taskView, len(found))
	for _, t := range found {
		replacements[t.AncestorId] = newTaskView(t)
	}
	return replacements, err
}

func readTasks(ctx context.Context, c *kiruna.Client, query aurora.TaskQuery) ([]*taskView, error) {
	found, err := c.GetTasksWithoutConfigs(ctx, query)
	tasks := make([]*taskView, len(found))
	for i, t := range found {
		tasks[i] = newTaskView(t)
	}
	slices.SortFunc(tasks, byName)
	return tasks, err
}
