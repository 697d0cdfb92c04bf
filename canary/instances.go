package canary

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// The scheduler keeps no record of a verdict, and a run can be killed in its last bake. These count from the time when
// that bake was due to end.
const (
	// recentDeploy is how long a later run judges the deploy again.
	recentDeploy = time.Hour
	// crashMargin is how long a crash counts against the deploy. With no limit, one crash would fail every such run.
	crashMargin = 10 * time.Minute
)

// period is a span of the scheduler's time, in milliseconds.
type period struct{ from, to int64 }

// newInstances are those that have lately been given the job's newest configuration.
type newInstances struct {
	latest string // the id of the job's latest deploy, if it has one
	// crashes has, for each instance, the period in which a crash from before the bake counts.
	crashes map[int32]period
	// noRevert is set if a failure is no reason to undo the update in hand: it changed only the count, so that the new
	// configuration would stay, or it ended long ago.
	noRevert bool
}

// readNewInstances finds the instances that the update with an id has changed, if there is one, and those that recent
// updates gave the same configuration. One deploy can take several updates, and any run but the last may have died.
func (r *run) readNewInstances(ctx context.Context, inHand string) (newInstances, error) {
	bake := r.opts.longestWarmUp() + r.opts.Bake
	found := newInstances{latest: inHand, crashes: map[int32]period{}}
	updates, err := r.client.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &r.job})
	if err != nil {
		return found, err
	}
	if latest := jobstate.ChooseUpdates(updates).Deploy; latest != nil {
		found.latest = cmp.Or(found.latest, latest.Key.ID)
	}
	var (
		config   *aurora.TaskConfig
		replaces bool // whether the update in hand gives any instance another configuration
	)
	present := r.client.SchedulerTime()
	now := present
	until := int64(math.MaxInt64)
	if i := slices.IndexFunc(updates, func(u *aurora.JobUpdateSummary) bool { return u.Key.ID == inHand }); i >= 0 {
		updates = updates[i:]
		now = time.UnixMilli(updates[0].State.CreatedTimestampMs)
	}
	for _, u := range updates { // the last changed is first
		due := task.UpdateTime(u).Add(bake)
		own := u.Key.ID == inHand
		if now.Sub(due) > recentDeploy {
			break
		}
		if u.State.Status == aurora.JobUpdateStatus_ROLLED_BACK && !own {
			until = u.State.CreatedTimestampMs // later crashes may be those of a version that is gone
			continue
		}
		details, err := r.client.GetJobUpdate(ctx, kiruna.UpdateKeyOf(u.Key))
		if err != nil {
			return found, err
		}
		desired := details.Update.Instructions.DesiredState
		replaces = replaces || own && desired != nil && len(details.Update.Instructions.InitialState) > 0
		if desired == nil || task.HasMark(u, task.ScaleKey) {
			continue
		}
		config = cmp.Or(config, desired.Task)
		if !taskconfig.Equal(config, desired.Task) {
			break
		}
		longAgo := own && !task.IsActiveUpdate(u.State.Status) && present.Sub(due) > recentDeploy
		found.noRevert = found.noRevert || longAgo || !own && !replaces
		switch {
		case u.State.Status == aurora.JobUpdateStatus_ROLLED_FORWARD:
			found.add(details, min(until, due.Add(crashMargin).UnixMilli()))
		case own:
			found.add(details, until)
		default:
			found.add(details, 0) // whoever deploys it again knows how it went
		}
	}
	return found, nil
}

// add takes in the instances that an update has added or changed so far. A crash before an instance was done with is
// for the update's own settings to judge.
func (n newInstances) add(details *aurora.JobUpdateDetails, until int64) {
	done := map[int32]int64{}
	for _, e := range details.InstanceEvents {
		at := e.TimestampMs
		if e.Action == aurora.JobUpdateAction_INSTANCE_UPDATING {
			// Aurora 0.22 pauses before it stores the outcome of a batch's last instance, so the pause stands for that.
			at = nextAutoPause(details.UpdateEvents, at)
		}
		if at != 0 {
			done[e.InstanceId] = min(at, cmp.Or(done[e.InstanceId], at))
		}
	}
	for _, in := range kiruna.UpdateProgress(details).Instances {
		finished := in.State == kiruna.InstanceUpdated || in.State == kiruna.InstanceFailed ||
			in.State == kiruna.InstanceUpdating && done[in.ID] != 0
		_, known := n.crashes[in.ID]
		if finished && !known && task.InRanges(details.Update.Instructions.DesiredState.Instances, in.ID) {
			n.crashes[in.ID] = period{max(done[in.ID], details.Update.Summary.State.CreatedTimestampMs), until}
		}
	}
}

// nextAutoPause returns when the scheduler first paused an update by itself after a time, or 0.
func nextAutoPause(events []*aurora.JobUpdateEvent, after int64) int64 {
	for _, e := range events {
		if e.TimestampMs > after && e.Status == aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED && e.GetUser() == "" {
			return e.TimestampMs
		}
	}
	return 0
}

// counts reports whether a crash from before the bake was one of a new task.
func (n newInstances) counts(crash *aurora.ScheduledTask) bool {
	within, isNew := n.crashes[crash.AssignedTask.InstanceId]
	_, at := task.Span(crash)
	return isNew && within.from <= at && at <= within.to
}
