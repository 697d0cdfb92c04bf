// Package recovery says what restoring a backup would lose. Stage one with [kiruna.Client.StageRecovery]. Call
// [Compare] before [kiruna.Client.CommitRecovery], and [Reconcile] after it.
package recovery

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// A Comparison is how the staged backup differs from the live state, as far as the scheduler shows it.
//
// The scheduler shows only a backup's tasks. A commit also replaces cron schedules, quotas, hosts' maintenance modes
// and updates, so an empty Comparison does not mean that nothing is lost.
type Comparison struct {
	// Jobs are those whose instances differ, in order of key.
	Jobs []JobChange
	// Unchanged counts the instances that have the same task in both.
	Unchanged int
	// Updates are active now. Each would be forgotten, or go back to where it was at the backup.
	Updates []kiruna.UpdateKey
}

// A JobChange lists the instances of one job that a commit would change, each in one list, in ascending order.
type JobChange struct {
	Job aurora.JobKey
	// Removed instances are active now, and not in the backup.
	Removed []int32
	// Reverted instances have another configuration in the backup.
	Reverted []int32
	// Restarted instances have the same configuration in the backup, but another task. The scheduler kills a task that
	// it does not know, and replaces one that no longer runs.
	Restarted []int32
	// Restored instances are active only in the backup, and would run again.
	Restored []int32
}

// Compare reads every active task of the staged backup and of the live state, in full. It changes nothing, and fails
// if no backup is staged.
func Compare(ctx context.Context, client *kiruna.Client) (Comparison, error) {
	active := aurora.TaskQuery{Statuses: aurora.ACTIVE_STATES}
	staged, err := client.QueryRecovery(ctx, active)
	if err != nil {
		return Comparison{}, fmt.Errorf("reading the staged backup: %w", err)
	}
	live, err := client.GetTasksStatus(ctx, active)
	if err != nil {
		return Comparison{}, fmt.Errorf("reading the live tasks: %w", err)
	}
	updates, err := client.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES})
	if err != nil {
		return Comparison{}, fmt.Errorf("reading the active updates: %w", err)
	}
	c := compareTasks(byInstance(live), byInstance(staged))
	for _, update := range updates {
		c.Updates = append(c.Updates, kiruna.UpdateKeyOf(update.Key))
	}
	slices.SortFunc(c.Updates, func(a, b kiruna.UpdateKey) int { return cmp.Compare(a.String(), b.String()) })
	return c, nil
}

// byInstance leaves out tasks that are being killed: their instances end either way.
func byInstance(tasks []*aurora.ScheduledTask) map[task.InstanceKey]*aurora.AssignedTask {
	found := map[task.InstanceKey]*aurora.AssignedTask{}
	for _, t := range task.Live(tasks) {
		found[task.InstanceOf(t)] = t.AssignedTask
	}
	return found
}

func compareTasks(live, staged map[task.InstanceKey]*aurora.AssignedTask) (c Comparison) {
	either := maps.Clone(live)
	maps.Copy(either, staged)
	for _, i := range slices.SortedFunc(maps.Keys(either), compareInstances) {
		now, then := live[i], staged[i]
		// A task that had no host at the backup is launched again, though it has kept its id.
		if now != nil && then != nil && now.TaskId == then.TaskId && now.SlaveHost == then.SlaveHost {
			c.Unchanged++
			continue
		}
		if len(c.Jobs) == 0 || c.Jobs[len(c.Jobs)-1].Job != i.Job {
			c.Jobs = append(c.Jobs, JobChange{Job: i.Job})
		}
		switch change := &c.Jobs[len(c.Jobs)-1]; {
		case then == nil:
			change.Removed = append(change.Removed, i.ID)
		case now == nil:
			change.Restored = append(change.Restored, i.ID)
		case taskconfig.Equal(now.Task, then.Task):
			change.Restarted = append(change.Restarted, i.ID)
		default:
			change.Reverted = append(change.Reverted, i.ID)
		}
	}
	return c
}

func compareInstances(a, b task.InstanceKey) int {
	return cmp.Or(task.CompareJobs(a.Job, b.Job), cmp.Compare(a.ID, b.ID))
}
