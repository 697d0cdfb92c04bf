package drain

import (
	"context"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// recall searches hosts' ended tasks for ones that were drained out of our sight, and follows those whose replacements
// have yet to prove healthy. At the start that takes up an earlier run's work. Later it finds a task that was placed
// and evicted between two polls, and then reports it.
func (k *tracker) recall(ctx context.Context, c *kiruna.Client, hosts []string, atStart bool) error {
	if len(hosts) == 0 {
		return nil
	}
	history, err := readTasks(ctx, c, aurora.TaskQuery{SlaveHosts: hosts, Statuses: aurora.TERMINAL_STATES})
	if err != nil {
		return err
	}
	history = slices.DeleteFunc(history, func(t *task) bool {
		_, known := k.trailOf[t.ID]
		return known || !t.was(aurora.ScheduleStatus_DRAINING)
	})
	// What left a host that is now in service belongs to some maintenance that is over.
	recent := slices.DeleteFunc(slices.Clone(history), func(t *task) bool { return !k.marked(t.Host) })
	heirs, err := readHeirs(ctx, c, recent)
	if err != nil {
		return err
	}

	for _, t := range history {
		k.trailOf[t.ID] = nil
	}
	for _, t := range recent {
		if !k.stillMoving(t, heirs) {
			continue
		}
		tr := k.follow(t)
		tr.ended = true
		if atStart {
			tr.moved = true
			continue
		}
		k.noteMoved(tr)
		k.reported[t.ID] = slices.IndexFunc(t.events, func(e *aurora.TaskEvent) bool { return e.Status == aurora.ScheduleStatus_DRAINING })
		k.report(tr, t)
	}
	return nil
}

// marked reports whether a host is one of ours, and was in maintenance when last seen.
func (k *tracker) marked(name string) bool {
	return k.draining(name) && k.hosts[name].Mode != aurora.MaintenanceMode_NONE
}

// stillMoving reports whether a drained task's line of replacements leads to an active one, with none healthy before.
func (k *tracker) stillMoving(t *task, heirs map[string]*task) bool {
	minHealthy := k.opts.budget(t.Job).MinHealthy
	heir := t
	for range heirs { // a bound, should the line be a circle
		if heir = heirs[heir.ID]; heir == nil || heir.ranFor(minHealthy) {
			return false
		}
		if !heir.ended() {
			// On another of our hosts, it may have landed before that was marked, so it does not count as returned.
			return heir.Host == t.Host || !k.draining(heir.Host)
		}
	}
	return false
}

// readHeirs returns all the tasks of the given tasks' instances, by the id of the task that each replaced.
func readHeirs(ctx context.Context, c *kiruna.Client, tasks []*task) (map[string]*task, error) {
	if len(tasks) == 0 {
		return nil, nil
	}
	var query aurora.TaskQuery
	for _, t := range tasks {
		query.JobKeys, query.InstanceIds = append(query.JobKeys, &t.Job), append(query.InstanceIds, t.Instance)
	}
	found, err := c.GetTasksWithoutConfigs(ctx, query)
	heirs := make(map[string]*task, len(found))
	for _, t := range found {
		heirs[t.AncestorId] = newTask(t)
	}
	return heirs, err
}

func readTasks(ctx context.Context, c *kiruna.Client, query aurora.TaskQuery) ([]*task, error) {
	found, err := c.GetTasksWithoutConfigs(ctx, query)
	tasks := make([]*task, len(found))
	for i, t := range found {
		tasks[i] = newTask(t)
	}
	slices.SortFunc(tasks, byName)
	return tasks, err
}
