package scale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// killTime is how long a scale-up waits for the ids of instances that are being killed, before it takes higher ones.
const killTime = time.Minute

// Scale sets the number of a service's instances, and returns once the scheduler has accepted that: new instances may
// still be pending, and old ones being killed. It restarts nothing, and is safe to repeat, even after
// [kiruna.ErrOutcomeUnknown]. Calls for one job take turns. A change is made under the job's [kiruna.Lease], which
// takes 5 s. Like a monitor, it waits through failovers until its context ends.
//
// It shrinks by killing the highest ids, but returns an [*UnhealthyError] rather than kill healthy instances and keep
// mostly unhealthy ones. An instance that has lately crashed is healthy once it has run for 10 s. If the choice depends
// on one, Scale waits that long.
//
// It adds the lowest missing ids. If one of these is still being killed, it waits up to a minute for it, and then takes
// a higher one. New instances get the configuration of most healthy ones, but not one whose update was aborted, failed
// or rolled back, if there is another. Only a scale-up that fills a gap in the ids leaves an update in the job's
// history.
//
// While an update or another operation holds the job it returns [ErrSkipped]. A job with no instances is
// [kiruna.ErrNotFound].
func (t *Target) Scale(ctx context.Context, job aurora.JobKey, action Action) error {
	_, err := t.scale(ctx, job, action)
	return err
}

// Plan returns what [Target.Scale] would do now, or its refusal, and changes nothing. It does not check quota or
// permissions, and goes round ids that are being killed where Scale would wait for them.
func (t *Target) Plan(ctx context.Context, job aurora.JobKey, action Action) (Plan, error) {
	action.DryRun = true
	return t.scale(ctx, job, action)
}

func (t *Target) scale(ctx context.Context, job aurora.JobKey, action Action) (Plan, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()

	s := &scaling{Target: t, Action: action, key: job}
	err := s.run(ctx)
	if err == nil {
		return s.plan, nil
	}
	if t.ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = fmt.Errorf("%w: %w", errClosed, err)
	}
	return Plan{}, fmt.Errorf("scale %s to %d: %w", kiruna.FormatJobKey(job), action.Count, err)
}

// scaling is one call of Scale or Plan.
type scaling struct {
	*Target
	Action
	key     aurora.JobKey
	lease   *lease.Lease // nil until there is something to write
	tracker availability.Tracker
	// These are when the waits for instances that are being killed, and for those that have just crashed, are over.
	killsDue, recoveryDue time.Time

	active []*aurora.ScheduledTask // as last read
	job    availability.Job
	plan   Plan
}

func (s *scaling) run(ctx context.Context) error {
	if err := cmp.Or(s.check(), context.Cause(s.ctx)); err != nil {
		return err
	}
	if err := s.locks.Lock(ctx, s.key); err != nil {
		return fmt.Errorf("waiting for another call that is scaling the job: %w", err)
	}
	defer s.locks.Unlock(s.key)
	defer func() { s.lease.Release(ctx) }()

	var failure error
	interval := kiruna.Interval(min(s.client.PollInterval(), time.Second))
	for snapshot, err := range s.client.Watch(ctx, kiruna.Scope{Jobs: []aurora.JobKey{s.key}}, interval) {
		failure = err
		if err != nil {
			continue // the watch ends by itself if that will not pass
		}
		switch done, err := s.step(ctx, snapshot); {
		case errors.Is(err, kiruna.ErrOutcomeUnknown):
			return err
		case errors.Is(err, lease.ErrLate):
			s.lease.Release(ctx)
			s.lease = nil
		case errors.Is(err, kiruna.ErrJobUpdating) && !errors.Is(err, ErrSkipped):
			return fmt.Errorf("%w: %w", ErrSkipped, err)
		case done || err != nil:
			return err
		}
	}
	return failure
}

// step makes the change, or clears the way for it. If it is not done, the job must be read again.
func (s *scaling) step(ctx context.Context, snapshot kiruna.Snapshot) (done bool, err error) {
	update, holder := snapshot.Jobs[s.key].Update, snapshot.Leases[s.key]
	s.active = snapshot.Jobs[s.key].Tasks
	read := availability.Read{Tasks: s.active, Sent: snapshot.Time}
	if read.Spares, err = s.leases.Spares(ctx, s.key, holder, s.active); err != nil {
		return false, err
	}
	before := availability.IDs(s.job.Instances)
	if s.job, err = s.tracker.Update(ctx, s.client, s.key, read); err != nil {
		return false, err
	}
	held := holder != nil && !s.lease.Is(holder)
	switch {
	case update != nil && !task.IsScaleUp(update):
		return false, fmt.Errorf("update %q is %s: %w", kiruna.UpdateKeyOf(update.Key), update.State.Status, ErrSkipped)
	case held && s.leases.SeemsAlive(holder):
		return false, &HeldError{holder}
	case !s.DryRun && (held && s.lease == nil || len(s.job.Spares) > 0): // a dead operation has left them
		return false, s.takeLease(ctx)
	case !s.job.ReadTwice || !slices.Equal(before, task.Instances(availability.Tasks(s.job.Instances))):
		return false, nil // one read can fall between two tasks, or show an update's first kill and not the update
	case len(s.job.Instances) == 0:
		return false, fmt.Errorf("an active instance to copy: %w", kiruna.ErrNotFound)
	case !s.active[0].AssignedTask.Task.IsService:
		return false, errors.New("only a service can be scaled")
	}

	next, err := s.decide(ctx)
	s.plan = next.Plan
	switch {
	case err != nil, next.undecided:
		return false, err
	case s.DryRun:
		return true, nil
	case update != nil:
		defer s.changed(s.key)
		return false, s.leases.AbortScaleUp(ctx, s.key)
	case len(next.Add)+len(next.Kill) == 0:
		return true, nil
	case len(next.dying) > 0 && s.waits(&s.killsDue, Wait{Dying: next.dying, Limit: killLimit(ctx)}):
		return false, nil
	case s.lease == nil:
		return false, s.takeLease(ctx)
	}
	return true, s.write(ctx, next)
}

// killLimit leaves time to add other ids before any deadline.
func killLimit(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(killTime, time.Until(deadline)/2)
	}
	return killTime
}

// waits reports whether a wait still goes on. At the first call it begins the wait, and sets when that is due to end.
func (s *scaling) waits(due *time.Time, w Wait) bool {
	if due.IsZero() {
		*due = time.Now().Add(w.Limit)
		s.report(w)
	}
	return !time.Now().After(*due)
}

func (s *scaling) report(w Wait) {
	if s.OnWait != nil {
		s.OnWait(w)
	}
}

// takeLease takes the job's lease, and on the way clears what a dead operation has left.
func (s *scaling) takeLease(ctx context.Context) (err error) {
	s.lease.Release(ctx)
	purpose := lease.Purpose{Operation: "scale", Reason: s.message()}
	s.lease, err = s.leases.TakeIfFree(ctx, s.key, purpose, func(h *kiruna.Lease) {
		s.report(Wait{Lease: h, Limit: 2 * time.Minute})
	})
	if held, ok := errors.AsType[*lease.HeldError](err); ok {
		return &HeldError{held.Holder}
	}
	return err
}

func (s *scaling) write(ctx context.Context, next step) error {
	err := s.lease.Do(ctx, func(ctx context.Context) (err error) {
		switch {
		case len(next.Kill) > 0:
			_, err = s.client.KillInstancesWithMessage(ctx, s.key, s.message(), next.Kill...)
		case next.request != nil:
			_, err = s.client.StartJobUpdate(ctx, next.request, s.Reason)
		default:
			err = s.client.AddInstances(ctx, aurora.InstanceKey{JobKey: &s.key, InstanceId: next.model}, len(next.Add))
		}
		return err
	})
	if err == nil && next.request != nil { // it would hold the job until its instances ran, which may be never
		_ = s.leases.AbortScaleUp(ctx, s.key) // the count is set, and the next operation would abort it
	}
	if jobstate.MayHaveArrived(err) {
		s.changed(s.key)
	}
	return err
}
