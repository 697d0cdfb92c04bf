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
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

const (
	// maxTries bounds how often Scale starts over because its write could not be sent in time.
	maxTries = 8
	// killTime is how long a scale-up waits for the ids of instances that are being killed, before it takes higher ones.
	killTime = time.Minute
)

// Scale sets the number of a service's instances, and returns once the scheduler has accepted that: new instances may
// still be pending, and old ones being killed. It restarts nothing, and is safe to repeat, even after
// [kiruna.ErrOutcomeUnknown]. Calls for one job take turns. A change is made under the job's [kiruna.Lease], which
// takes 5 s.
//
// It shrinks by killing the highest ids, but returns an [*UnhealthyError] rather than kill healthy instances and keep
// mostly unhealthy ones. An instance that has lately crashed is healthy once it has run for 10 s. If the choice depends
// on one, Scale waits that long.
//
// It adds the lowest missing ids. If one of these is still being killed, it waits up to a minute for it, and then takes
// a higher one. New instances get the configuration of most healthy ones, but not one whose update was aborted, failed
// or rolled back, if there is another. Only a scale-up that fills a gap in the ids leaves an update in the job's history.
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

	s := &scaling{Target: t, Action: action, key: job, began: time.Now(), killWait: killTime}
	if deadline, ok := ctx.Deadline(); ok {
		s.killWait = min(killTime, time.Until(deadline)/2) // which leaves time to add other ids
	}
	plan, err := s.run(ctx)
	if err == nil {
		return plan, nil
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
	key      aurora.JobKey
	began    time.Time
	killWait time.Duration
	lease    *lease.Lease // nil until there is something to write
	tracker  availability.Tracker

	awaitedKills, awaitedRecovery bool

	// These are as last read.
	holder *kiruna.Lease
	update *aurora.JobUpdateSummary
	active []*aurora.ScheduledTask
	job    availability.Job
}

func (s *scaling) run(ctx context.Context) (Plan, error) {
	_, err := kiruna.ParseJobKey(kiruna.FormatJobKey(s.key))
	if err := cmp.Or(err, s.check(), context.Cause(s.ctx)); err != nil {
		return Plan{}, err
	}
	if err := s.locks.Lock(ctx, s.key); err != nil {
		return Plan{}, fmt.Errorf("waiting for another call that is scaling the job: %w", err)
	}
	defer s.locks.Unlock(s.key)
	defer func() { s.lease.Release(ctx) }()
	for tries := 0; tries < maxTries; {
		if err := s.read(ctx); err != nil {
			return Plan{}, err
		}
		plan, done, err := s.step(ctx)
		switch {
		case errors.Is(err, kiruna.ErrOutcomeUnknown):
			return plan, err
		case errors.Is(err, lease.ErrLate):
			s.lease.Release(ctx)
			s.lease = nil
			tries++
		case errors.Is(err, kiruna.ErrJobUpdating) && !errors.Is(err, ErrSkipped):
			return plan, fmt.Errorf("%w: %w", ErrSkipped, err)
		case done || err != nil:
			return plan, err
		}
	}
	return Plan{}, fmt.Errorf("%w: the change could not be sent in time", kiruna.ErrUnavailable)
}

// read reads the job. The cache is too old to write by.
func (s *scaling) read(ctx context.Context) (err error) {
	read := availability.Read{Sent: time.Now()}
	if s.holder, err = s.leases.Read(ctx, s.key); err != nil {
		return err
	}
	updates, err := s.client.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &s.key, UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES})
	if err != nil {
		return err
	}
	s.update = cmp.Or(updates...)
	query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{&s.key}, Statuses: aurora.ACTIVE_STATES}
	if s.active, err = s.client.GetTasksWithoutConfigs(ctx, query); err != nil {
		return err
	}
	read.Tasks = s.active
	if read.Spares, err = s.leases.Spares(ctx, s.key, s.holder, s.active); err != nil {
		return err
	}
	s.job, err = s.tracker.Update(ctx, s.client, s.key, read)
	return err
}

// step makes the change, or clears the way for it. If it is not done, the job must be read again.
func (s *scaling) step(ctx context.Context) (_ Plan, done bool, err error) {
	if !s.job.ReadTwice {
		return Plan{}, false, nil
	}
	if len(availability.Tasks(s.job.Instances)) < len(s.job.Instances) { // one is between two tasks, or has just gone
		return Plan{}, false, pause(ctx, s.client.PollInterval())
	}
	if err := s.checkScalable(); err != nil {
		return Plan{}, false, err
	}
	leftovers := s.holder != nil && !s.lease.Is(s.holder) || len(s.job.Spares) > 0
	if leftovers && !s.DryRun && (s.lease == nil || len(s.job.Spares) > 0) {
		return Plan{}, false, s.takeLease(ctx)
	}
	next, err := s.decide(ctx)
	switch {
	case err != nil:
		return Plan{}, false, err
	case len(next.recovering) > 0:
		s.awaitedRecovery = true
		s.report(Wait{Recovering: next.recovering, Limit: task.MinAgeAfterCrash})
		return Plan{}, false, pause(ctx, task.MinAgeAfterCrash)
	case s.DryRun:
		return next.Plan, true, nil
	case s.update != nil:
		defer s.changed(s.key)
		return Plan{}, false, s.leases.AbortScaleUp(ctx, s.key)
	case len(next.Add)+len(next.Kill) == 0:
		return Plan{}, true, nil
	case len(next.dying) > 0 && time.Since(s.began) < s.killWait:
		if !s.awaitedKills {
			s.awaitedKills = true
			s.report(Wait{Dying: next.dying, Limit: s.killWait})
		}
		return Plan{}, false, pause(ctx, min(s.client.PollInterval(), s.killWait))
	case s.lease == nil:
		return Plan{}, false, s.takeLease(ctx)
	}
	return next.Plan, true, s.write(ctx, next)
}

func (s *scaling) checkScalable() error {
	switch {
	case s.update != nil && !task.IsScaleUp(s.update):
		return fmt.Errorf("update %q is %s: %w", kiruna.UpdateKeyOf(s.update.Key), s.update.State.Status, ErrSkipped)
	case s.holder != nil && !s.lease.Is(s.holder) && s.leases.SeemsAlive(s.holder):
		return &HeldError{s.holder}
	case len(s.job.Instances) == 0:
		return fmt.Errorf("an active instance to copy: %w", kiruna.ErrNotFound)
	case slices.ContainsFunc(s.active, func(t *aurora.ScheduledTask) bool { return !t.AssignedTask.Task.IsService }):
		return errors.New("only a service can be scaled")
	}
	return nil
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
	if err == nil || errors.Is(err, kiruna.ErrOutcomeUnknown) {
		defer s.changed(s.key)
	}
	if err == nil && next.request != nil { // it would hold the job until its instances ran, which may be never
		_ = s.leases.AbortScaleUp(ctx, s.key) // the count is set, and the next operation would abort it
	}
	return err
}

func (s *scaling) report(w Wait) {
	if s.OnWait != nil {
		s.OnWait(w)
	}
}

func pause(ctx context.Context, d time.Duration) error {
	if !poll.Sleep(ctx, d) {
		return fmt.Errorf("waiting for the job's instances to settle: %w", ctx.Err())
	}
	return nil
}
