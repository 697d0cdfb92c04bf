package kiruna

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

const (
	// deployOperation names a deploy in its lease.
	deployOperation = "deploy"
	// maxRefusals bounds how often a deploy starts over because an update came between its read and its write.
	maxRefusals = 8
	// maxLate is how often a deploy's read may be too old for its write before it takes the lease, which gives it time.
	maxLate = 2

	// errReadAgain is the result of a step after which the last read of the job no longer serves.
	errReadAgain = sentinel("the job must be read again")
	// errRefused is errReadAgain after the scheduler has refused the update, since another was active.
	errRefused = sentinel("others keep changing the job")
)

var errNothingToRevert = fmt.Errorf("the job has no instances, and a revert does not create it: %w", ErrNotFound)

// begin starts the update or adopts it. It returns ErrNoChange only if no update but a scale-up is active.
func (d *deployment) begin(ctx context.Context) (key UpdateKey, err error) {
	if d.goal, err = d.goal.Sendable(ctx, d.client); err != nil {
		return key, err
	}
	defer d.releaseLease(ctx)
	for refusals := 0; refusals < maxRefusals; {
		switch key, err = d.try(ctx); {
		case errors.Is(err, errRefused):
			refusals++
		case err == nil:
			d.waitingFor = nil
			return key, nil
		case !errors.Is(err, errReadAgain):
			return key, withDoubt(d.inDoubt, err)
		}
	}
	return key, withDoubt(d.inDoubt, fmt.Errorf("%w: %w", err, ErrJobUpdating))
}

// withDoubt keeps a later failure from saying that nothing was written, after a write in doubt. If there is no change,
// the lost request can make none either.
func withDoubt(inDoubt, err error) error {
	if inDoubt == nil || err == nil || errors.Is(err, ErrNoChange) {
		return err
	}
	return fmt.Errorf("%w; then: %s", inDoubt, err.Error())
}

// try reads the job, and starts or adopts the update if nothing is in its way.
func (d *deployment) try(ctx context.Context) (key UpdateKey, err error) {
	if d.seen, err = rollout.Read(ctx, d.client, d.client.leases, d.goal.Key()); err != nil {
		return key, err
	}
	now := d.seen
	d.other = now.Holder
	if d.lease.Is(now.Holder) {
		d.other = nil
	}
	switch d.goal.Next(now) {
	case rollout.Adopt:
		return UpdateKeyOf(now.Update.Key), nil
	case rollout.Refuse:
		return key, checkNoUpdate("startJobUpdate", now.Update)
	case rollout.AwaitKills:
		return key, d.awaitKills(ctx)
	}
	diff, err := d.goal.Update(ctx, d.client, now)
	switch {
	case err != nil:
		return key, err
	case diff.Missed(now):
		poll.Sleep(ctx, d.client.pollInterval/10)
		return key, errReadAgain
	case d.goal.WouldBringBack(now):
		return key, errNothingToRevert
	case diff.NoChange():
		return key, d.confirmNoChange(ctx)
	}
	if err := d.checkApproved(ctx, now, diff); err != nil {
		return key, err
	}
	if err := d.takeTurn(ctx, now, diff); err != nil {
		return key, err
	}
	return d.start(ctx, now, d.goal.WithSecretsMark(*diff.Request))
}

// confirmNoChange returns ErrNoChange, unless the job has no change only because an update has just made it.
func (d *deployment) confirmNoChange(ctx context.Context) error {
	now, err := rollout.ReadUnleased(ctx, d.client, d.goal.Key())
	now.Spares = d.seen.Spares
	switch {
	case err != nil:
		return err
	case d.goal.Next(now) != rollout.Start:
		return errRefused
	}
	return ErrNoChange
}

// checkApproved refuses a version that was taken back, and what the plan did not show.
func (d *deployment) checkApproved(ctx context.Context, now rollout.State, diff *rollout.Diff) error {
	if !d.opts.Again {
		held, err := d.goal.TakenBack(ctx, d.client, now.Updates, diff)
		if err != nil || held != "" {
			return cmp.Or(err, fault.Restate(held, ErrHeld))
		}
	}
	plan := d.opts.Plan
	if plan == nil {
		return nil
	}
	if surprise := plan.shown.Surprise(diff); surprise != "" {
		return stalePlan(surprise)
	}
	if plan.Adopts && d.first {
		return stalePlan("its update has ended")
	}
	return nil
}

func stalePlan(how string) error {
	return fault.Restate("the job has changed since it was planned: "+how+"; plan again", ErrStale)
}

// takeTurn returns nil if the update may start now. Otherwise it waits for what is in the way, and the job must be read
// again.
func (d *deployment) takeTurn(ctx context.Context, now rollout.State, diff *rollout.Diff) (err error) {
	stops := len(diff.Instances(rollout.Update, rollout.Remove)) > 0
	switch {
	case d.other != nil && (d.dead == nil || d.dead.Update != d.other.Update || !d.other.Dead):
		d.releaseLease(ctx)
		return readAgain(d.awaitLease(ctx, now))
	case d.other == nil && d.lease == nil && (d.late >= maxLate || stops && d.onMarkedHost(ctx, now)):
		d.lease, err = d.client.leases.TakeUnlessHeld(ctx, now.Key, lease.Purpose{Operation: deployOperation})
		if wraps[*lease.HeldError](err) {
			return errReadAgain
		}
		return readAgain(err)
	case !stops || !now.WasStopped():
		return nil
	}
	takenDown := func(now rollout.State) ([]*aurora.ScheduledTask, error) {
		job, err := now.Observe(ctx, d.client, &d.tracker)
		switch awaited := job.Awaited(); {
		case err != nil || now.Update != nil && !task.IsScaleUp(now.Update):
			return nil, err
		case len(awaited) > 0 && len(availability.Tasks(awaited)) == 0:
			return nil, errReadAgain
		}
		return availability.Tasks(job.Awaited()), nil
	}
	if tasks, err := takenDown(now); len(tasks) == 0 && !errors.Is(err, errReadAgain) {
		return err
	}
	return readAgain(d.await(ctx, takenDown))
}

func readAgain(err error) error { return cmp.Or[error](err, errReadAgain) }

// awaitLease waits until no live lease holds the job. The spare of a dead one may have to stay for now, and becomes one
// of the job's own instances if the deploy wants its id.
func (d *deployment) awaitLease(ctx context.Context, now rollout.State) (err error) {
	d.dead, err = d.client.leases.Await(ctx, now.Key, d.reportHolder)
	if err != nil || d.dead == nil || d.dead.Spare == nil || !d.goal.Wants(now, *d.dead.Spare) {
		return err
	}
	if err := d.client.leases.Keep(ctx, d.dead); !errors.Is(err, ErrForbidden) {
		return err
	}
	return nil
}

func (d *deployment) releaseLease(ctx context.Context) {
	d.lease.Release(ctx)
	d.lease = nil
}

func (d *deployment) reportHolder(h *lease.Holder) { d.report([]Problem{monitor.HeldBy(h)}) }

// onMarkedHost reports whether a drain may be about to move one of the job's tasks. If the scheduler does not say in
// time, one may.
func (d *deployment) onMarkedHost(ctx context.Context, now rollout.State) bool {
	ctx, cancel := context.WithTimeout(ctx, lease.Bound)
	defer cancel()
	modes, err := d.client.HostsInMaintenance(ctx)
	return err != nil || slices.ContainsFunc(now.Tasks, func(t *aurora.ScheduledTask) bool {
		_, marked := modes[t.AssignedTask.SlaveHost]
		return marked
	})
}

// start sends a request that was worked out from the read now, for as long as that is fresh.
func (d *deployment) start(ctx context.Context, now rollout.State, request *aurora.JobUpdateRequest) (key UpdateKey, err error) {
	send := func(ctx context.Context) (err error) {
		key, err = d.client.StartJobUpdate(ctx, request, d.opts.Message)
		return err
	}
	switch {
	case d.lease != nil:
		err = d.lease.Do(ctx, send)
	case d.late >= maxLate: // the scheduler is slow, and a dead lease is in the way
		err = send(lease.Fresh(ctx, time.Now()))
	default:
		err = send(lease.Fresh(ctx, now.Sent))
	}

	switch {
	case errors.Is(err, lease.ErrLate) && ctx.Err() == nil:
		d.late++
		if errors.Is(err, ErrOutcomeUnknown) {
			d.inDoubt = fault.Restate(err.Error(), ErrOutcomeUnknown)
		}
		if errors.Is(err, lease.ErrLost) {
			d.releaseLease(ctx)
		}
		return key, errReadAgain
	case errors.Is(err, ErrOutcomeUnknown):
		return key, err
	case errors.Is(err, ErrNoChange):
		return key, d.confirmNoChange(ctx)
	case errors.Is(err, ErrJobUpdating):
		return key, cmp.Or[error](d.client.leases.AbortScaleUp(ctx, now.Key), errRefused)
	}
	return key, err
}

// awaitKills waits until the tasks that are being killed have ended, or an update holds the job.
func (d *deployment) awaitKills(ctx context.Context) error {
	return readAgain(d.await(ctx, func(now rollout.State) ([]*aurora.ScheduledTask, error) {
		if d.goal.Next(now) != rollout.AwaitKills {
			return nil, nil
		}
		return d.goal.BeingKilled(now), nil
	}))
}

// await watches the job until awaited returns no tasks, or an error that will not pass, and reports why it waits.
func (d *deployment) await(ctx context.Context, awaited func(rollout.State) ([]*aurora.ScheduledTask, error)) error {
	key := d.goal.Key()
	var failure error
	for s, err := range d.client.Watch(ctx, Scope{Jobs: []aurora.JobKey{key}}) {
		if err != nil {
			failure = err
			d.noteAttempt(err)
			continue // the watch ends after one that will not pass
		}
		d.noteAttempt(nil)
		now := d.seen
		now.Tasks, now.Update = s.Jobs[key].Tasks, s.Jobs[key].Update
		now.Holder, now.Sent = s.Leases[key], s.Time
		var tasks []*aurora.ScheduledTask
		if now.Spares, err = d.client.leases.Spares(ctx, key, now.Holder, now.Tasks); err == nil {
			tasks, err = awaited(now)
		}
		switch {
		case errors.Is(err, errReadAgain), errors.Is(err, ErrUnavailable):
			continue
		case err != nil:
			return err
		case len(tasks) == 0:
			d.waitingFor = nil
			return nil
		}
		if problems := monitor.Explain(ctx, d.client.polls, key, tasks); ctx.Err() == nil {
			d.report(problems)
		}
	}
	if len(d.waitingFor) > 0 {
		return errors.WithMessage(failure, "waiting for "+text.List(d.waitingFor, "; "))
	}
	return failure
}

// checkNoUpdate returns the refusal that a write would meet during any update but a scale-up, for callers to treat like
// the scheduler's own.
func checkNoUpdate(method string, update *aurora.JobUpdateSummary) error {
	if update == nil || task.IsScaleUp(update) {
		return nil
	}
	key := UpdateKeyOf(update.Key)
	return errors.WithStack(&ResponseError{
		Method:   method,
		Code:     aurora.ResponseCode_JOB_UPDATING_ERROR,
		Messages: []string{fmt.Sprintf("update %s by %q is %s", key, update.User, update.State.Status)},
		Update:   key,
	})
}
