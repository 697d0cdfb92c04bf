package drain

import (
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// wantedAncestors returns the ids of the ended tasks that can show a crash: those before a followed task, and before a
// task that was not healthy at the last read.
func (k *tracker) wantedAncestors(r *reading) []string {
	var ids []string
	for _, m := range k.migrations {
		ids = append(ids, k.lineBefore(m.task)...)
	}
	for key, snapshot := range r.Jobs {
		if job := k.jobs[key]; !job.firstRead.IsZero() {
			for _, t := range job.health.Unhealthy(snapshot.Tasks, k.minHealthy(key)) {
				ids = append(ids, t.AncestorId)
			}
		}
	}
	return slices.DeleteFunc(ids, func(id string) bool { return id == "" })
}

// lineBefore returns the id of the task that t replaced. If that was itself moved before it was healthy, it tells nothing,
// so the id before it follows, and so on as far as they have been read.
func (k *tracker) lineBefore(t *taskView) []string {
	ids := []string{t.raw.AncestorId}
	for range k.ancestors { // a bound, in case the line is a cycle
		before := k.ancestors[ids[len(ids)-1]]
		if before == nil || task.Crashed(before) || task.RanFor(before, k.minHealthy(t.Job)) {
			break
		}
		ids = append(ids, before.AncestorId)
	}
	return ids
}

// keepAncestors remembers the given tasks from a reading or from earlier ones, so that each is read once, and forgets
// all others.
func (k *tracker) keepAncestors(r *reading, ids []string) {
	kept := make(map[string]*aurora.ScheduledTask, len(ids))
	for _, id := range ids {
		if kept[id] = k.ancestors[id]; r.tasks[id] != nil {
			kept[id] = r.tasks[id].raw
		}
	}
	k.ancestors = kept
}

// crashBefore returns the task that t replaced, if that is known to have crashed.
func (k *tracker) crashBefore(t *taskView) *aurora.ScheduledTask {
	if before := k.ancestors[t.raw.AncestorId]; before != nil && task.Crashed(before) {
		return before
	}
	return nil
}

// ownCrash returns the latest crash of an instance that keeps crashing through no fault of a move, or nil. That takes two
// of these: a crash before the task, which never became healthy; the task's own; and one of a replacement.
func (k *tracker) ownCrash(m *migration) *aurora.ScheduledTask {
	var crashes []*aurora.ScheduledTask
	line := k.lineBefore(m.task)
	if before := k.ancestors[line[len(line)-1]]; before != nil && task.Crashed(before) && !task.RanFor(m.task.raw, k.minHealthy(m.task.Job)) {
		crashes = append(crashes, before)
	}
	if task.Crashed(m.task.raw) {
		crashes = append(crashes, m.task.raw)
	}
	if after := m.replacement.crash; after != nil && after.AssignedTask.TaskId != m.task.ID {
		crashes = append(crashes, after)
	}
	if len(crashes) < 2 {
		return nil
	}
	return crashes[len(crashes)-1]
}

// describeCrash gives a task's last status and message.
func describeCrash(t *aurora.ScheduledTask) string {
	if message := task.LastMessage(t); message != "" {
		return fmt.Sprintf("%s: %s", t.Status, message)
	}
	return t.Status.String()
}
