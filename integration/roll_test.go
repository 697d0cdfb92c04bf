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
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
)

func TestSurgedRollKeepsASingleInstanceUpAcrossARerun(t *testing.T) {
	ctx, c, reserved := testContext(t), newClient(t), reserveHosts(t, 4)
	job := pinned(newService(t, 1), reserved...)
	home := launch(ctx, t, c, job)[0].AssignedTask.SlaveHost
	hosts := []string{home, reserved[(slices.Index(reserved, home)+1)%len(reserved)]}
	slices.Sort(hosts)

	killAt := drain.EventSpareAdded
	if testing.Short() {
		killAt = drain.EventSpareRemoved // then the rerun need not wait a minute for the spare's lease to run out
	}
	var ran []string
	firstRun, kill := context.WithCancel(ctx)
	defer kill()
	opts := roll.Options{
		StateFile: filepath.Join(t.TempDir(), "roll.json"),
		Settle:    time.Nanosecond, // the command takes no host down
		Drain: drain.Options{MinHealthy: time.Second, Surge: []drain.Pattern{drain.Pattern(kiruna.FormatJobKey(job.Key()))}, OnEvent: func(e drain.Event) {
			t.Log(e)
			if e.Kind == killAt {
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
	rig.T{TB: t}.Fails(err, context.Canceled)
	state, err := roll.Run(ctx, newClient(t), hosts, opts)
	rig.OK(t, err)

	wantEqual(t, "commands", ran, hosts)
	wantEqual(t, "done", state.Names(roll.HostDone), hosts)
	active, err := c.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{new(job.Key())}, Statuses: aurora.ACTIVE_STATES})
	rig.OK(t, err)
	wantEqual(t, "instances", instanceIDs(active), []int32{0})
	wantAlwaysUp(t, everyTask(ctx, t, c, job))
}

// A scheduler bans the offer that a pending task was refused while its host was drained, and keeps that offer for
// minutes. The sandbox does the same with --offer-filter.
func TestPinnedJobRunsSoonAfterItsHostReturns(t *testing.T) {
	ctx, c, hosts := testContext(t), newClient(t), reserveHosts(t, 1)
	job := pinned(newService(t, 1), hosts...)
	first := launch(ctx, t, c, job)[0]

	var returned time.Time
	_, err := roll.Run(ctx, c, hosts, roll.Options{
		StateFile: filepath.Join(t.TempDir(), "roll.json"),
		Settle:    time.Nanosecond, // the command takes no host down
		Drain:     drain.Options{MinHealthy: time.Second},
		Exec: func(ctx context.Context, host string) error {
			err := awaitOffer(ctx, c, host)
			time.Sleep(2 * time.Second) // for the scheduler to try it
			returned = time.Now()
			return err
		},
	})
	rig.OK(t, err)

	now := awaitInstances(ctx, t, c, job, 1)[0]
	if now.AssignedTask.TaskId == first.AssignedTask.TaskId {
		t.Error("the command ran beside the job's task")
	}
	if took := time.Since(returned); took > 30*time.Second {
		t.Errorf("the job ran %v after its host's return", took)
	}
}

func awaitOffer(ctx context.Context, c *kiruna.Client, host string) error {
	for {
		offers, err := c.Offers(ctx)
		if err != nil || slices.ContainsFunc(offers, func(o kiruna.Offer) bool { return o.Host == host }) {
			return err
		}
		time.Sleep(200 * time.Millisecond)
	}
}
