//go:build integration

package integration

import (
	"context"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/roll"
)

// runningAt returns, by the scheduler's own timestamps, how many of the tasks were RUNNING at a time.
func runningAt(tasks []*aurora.ScheduledTask, at int64) (n int) {
	for _, task := range tasks {
		for _, e := range slices.Backward(task.TaskEvents) {
			if e.Timestamp <= at {
				if e.Status == aurora.ScheduleStatus_RUNNING {
					n++
				}
				break
			}
		}
	}
	return n
}

func TestSurgedRollKeepsASingleInstanceUpAcrossARerun(t *testing.T) {
	ctx, c, reserved := testContext(t), newClient(t), reserveHosts(t, 4)
	job := pinned(newService(t, 1), reserved...)
	home := launch(ctx, t, c, job)[0].AssignedTask.SlaveHost
	hosts := []string{home, reserved[(slices.Index(reserved, home)+1)%len(reserved)]}
	slices.Sort(hosts)

	var ran []string
	firstRun, kill := context.WithCancel(ctx)
	defer kill()
	opts := roll.Options{
		StateFile: filepath.Join(t.TempDir(), "roll.json"),
		Drain: drain.Options{MinHealthy: time.Second, Surge: []drain.Pattern{drain.Pattern(kiruna.FormatJobKey(job.Key()))}, OnEvent: func(e drain.Event) {
			if t.Log(e); e.Kind == drain.EventSpareAdded {
				kill()
			}
		}},
		Exec: func(ctx context.Context, host string) error {
			status, err := drain.Status(ctx, c, []string{host})
			if err == nil && (status[0].Mode != aurora.MaintenanceMode_DRAINED || len(status[0].Tasks) > 0) {
				t.Errorf("the command ran on %s, which was %s with %d tasks", host, status[0].Mode, len(status[0].Tasks))
			}
			ran = append(ran, host)
			return err
		},
	}
	_, err := roll.Run(firstRun, c, hosts, opts)
	wantError(t, err, context.Canceled)
	state, err := roll.Run(ctx, newClient(t), hosts, opts)
	check(t, err)

	wantEqual(t, "commands", ran, hosts)
	wantEqual(t, "done", state.Names(roll.HostDone), hosts)
	active, err := c.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{new(job.Key())}, Statuses: aurora.ACTIVE_STATES})
	check(t, err)
	wantEqual(t, "instances", instanceIDs(active), []int32{0})
	tasks := everyTask(ctx, t, c, job)
	for _, task := range tasks {
		for _, e := range task.TaskEvents {
			stops := e.Status == aurora.ScheduleStatus_DRAINING || e.Status == aurora.ScheduleStatus_KILLING
			if stops && runningAt(tasks, e.Timestamp) == 0 {
				t.Errorf("no task was RUNNING when %s became %s", task.AssignedTask.TaskId, e.Status)
			}
		}
	}
}
