package canary

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// crashMargin is how long after the last bake of a deploy was due to end a crash still counts against it, when the
// unchanged job is judged again. With no limit, one crash would fail every run until its task was pruned.
const crashMargin = 10 * time.Minute

// subject is what a bake judges.
type subject struct {
	event     Event           // as last reported
	latest    string          // the id of the job's latest deploy, if it has one
	instances []int32         // nil for all in scope
	scope     []*aurora.Range // nil for all

	// A crash from before the bake counts if it lies between these times of the scheduler's.
	updated map[int32]int64 // by instance
	until   int64
}

func (s *subject) inScope(tasks []*aurora.ScheduledTask) []*aurora.ScheduledTask {
	return slices.DeleteFunc(tasks, func(t *aurora.ScheduledTask) bool {
		return len(s.scope) > 0 && !task.InRanges(s.scope, t.AssignedTask.InstanceId)
	})
}

func (s *subject) countsEarlier(crash *aurora.ScheduledTask) bool {
	since, isNew := s.updated[crash.AssignedTask.InstanceId]
	_, at := task.Span(crash)
	return isNew && since <= at && at <= s.until
}

// add takes in the instances that an update has added or changed so far. A crash before an instance was done with is
// for the update's own settings to judge.
func (s *subject) add(details *aurora.JobUpdateDetails) {
	desired := details.Update.Instructions.DesiredState
	if desired == nil {
		return
	}
	done := map[int32]int64{}
	for _, e := range slices.Backward(details.InstanceEvents) {
		if e.Action == aurora.JobUpdateAction_INSTANCE_UPDATED || e.Action == aurora.JobUpdateAction_INSTANCE_UPDATE_FAILED {
			done[e.InstanceId] = e.TimestampMs
		}
	}
	for _, instance := range kiruna.UpdateProgress(details).Instances {
		if (instance.State == kiruna.InstanceUpdated || instance.State == kiruna.InstanceFailed) && task.InRanges(desired.Instances, instance.ID) {
			s.updated[instance.ID] = max(done[instance.ID], details.Update.Summary.State.CreatedTimestampMs)
			s.instances = append(s.instances, instance.ID)
		}
	}
}

// newInstances returns the subject for updates that have come as far as p.
func newInstances(ctx context.Context, c *kiruna.Client, updates []kiruna.UpdateKey, p kiruna.Progress) (subject, error) {
	s := subject{
		event:  Event{Job: p.Key.Job, Update: p.Key, Batch: p.Batch, Batches: p.Batches},
		latest: p.Key.ID, updated: map[int32]int64{}, until: math.MaxInt64,
	}
	for _, key := range updates {
		details, err := c.GetJobUpdate(ctx, key)
		if err != nil {
			return s, err
		}
		s.add(details)
	}
	return s, nil
}

// unchangedJob returns the subject for a request that needs no update. A run may have been killed in its last bake, so
// the crashes that it would have seen count too.
func unchangedJob(ctx context.Context, c *kiruna.Client, request *aurora.JobUpdateRequest, bake time.Duration) (subject, error) {
	s := subject{event: Event{Job: *request.TaskConfig.Job}, scope: request.Settings.UpdateOnlyTheseInstances, updated: map[int32]int64{}}
	updates, err := jobstate.ReadUpdates(ctx, c, s.event.Job)
	latest := updates.Deploy
	if latest == nil {
		return s, err
	}
	if s.latest = latest.Key.ID; latest.State.Status != aurora.JobUpdateStatus_ROLLED_FORWARD {
		return s, nil // its crashes may be those of a version that is gone
	}
	details, err := c.GetJobUpdate(ctx, kiruna.UpdateKeyOf(latest.Key))
	if err != nil {
		return s, err
	}
	s.add(details)
	s.instances, s.until = nil, task.UpdateTime(latest).Add(bake+crashMargin).UnixMilli()
	return s, nil
}
