package drain

import (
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

// A spare is an extra instance that serves while its job's tasks leave one host. The job's lease names it, and is held
// from before it is added until it has gone.
const (
	// sparePatience is how long a spare may wait for a host, and how long after a failure the next is asked for.
	sparePatience = time.Minute

	noRoomForSpare = "its constraints leave no room for both a spare and a replacement"
)

func (s *state) surges(t *hostTask) bool { return s.opts.surges(t.Job) }

// spareServes reports whether a task may stop as far as surging goes, and otherwise takes the next step to a healthy
// spare. A task that is not RUNNING serves nobody, and needs none.
func (d *decision) spareServes(t *hostTask) bool {
	if !d.surges(t) || !t.running() {
		return true
	}
	j := d.job(t)
	last := slices.MaxFunc(append([]*aurora.ScheduledTask{t.raw}, j.tasks...), task.CompareInstances)
	why := "none has been added yet"
	switch in, _ := j.Instance(t.Instance); {
	case j.noSpare.why != "" && !j.noSpare.exceeds(sparePatience):
		d.block(t, ReasonNoSpare, "cannot have a spare, so it is not moved: %s", j.noSpare.why)
		return false
	case j.turn.added.IsZero() && !d.hasRoomForSpare(t):
		d.block(t, ReasonNoSpare, "cannot have a spare, so it is not moved: %s", noRoomForSpare)
		return false
	case j.turn.added.IsZero() && in.State == availability.Young: // the spare of a crashing job would crash too
		why = "none is added while " + in.String()
	case j.turn.added.IsZero() && !task.IsLive(last): // its end would change the id that the spare gets
		why = fmt.Sprintf("none is added while instance %d is %s", last.AssignedTask.InstanceId, last.Status)
	case j.turn.lease == nil:
		if d.claimOffer(t, 2) {
			d.prepare(t, takeLeaseForSpare)
		}
	case !j.turn.surges || j.turn.host != t.Host || j.turn.removing:
		why = "the job has one at a time"
	case j.turn.added.IsZero():
		if d.leaseReady(t) && d.claimOffer(t, 2) {
			d.prepare(t, addSpare)
		}
	default:
		why = d.spareProblem(t)
	}
	if why != "" {
		d.block(t, ReasonSpare, "waiting for a healthy spare: %s", why)
		return false
	}
	j.usesSpare = true
	return true
}

// spareProblem says why the spare that was added for a task's host cannot stand in for it now, or returns "".
func (d *decision) spareProblem(t *hostTask) string {
	j := d.job(t)
	spare, exists := j.spare()
	j.usesLease = exists || time.Since(j.turn.added) < 2*lease.Bound
	moving := slices.ContainsFunc(j.Awaited(), func(in availability.Instance) bool { return in.ID != t.Instance })
	switch {
	case !exists:
		return "the one that was asked for is not there"
	case d.draining(spare.Host()):
		return fmt.Sprintf("instance %d is on %s, which is being drained", spare.ID, spare.Host())
	case spare.State != availability.Healthy:
		return spare.String()
	case j.usesSpare || moving && !t.requested:
		return fmt.Sprintf("instance %d stands in for one task at a time", spare.ID)
	case !d.leaseReady(t):
		return "the lease is not ready"
	}
	return ""
}

// moveSpare moves a spare that has landed on a host being drained, if it is still wanted and no instance relies on it.
func (d *decision) moveSpare(t *hostTask) {
	j := d.job(t)
	if !j.usesLease || t.running() && len(j.Unhealthy()) > 0 {
		d.block(t, ReasonSpare, "instance %d is a spare, which goes once the job can do without it", t.Instance)
	} else if d.claimOffer(t, 1) && d.hasTurn(t) {
		d.move = append(d.move, t)
	}
}

// settleSpare decides what becomes of a spare that no task is waiting for.
func (d *decision) settleSpare(j *jobDecision, tooLong bool) {
	spare, _ := j.spare()
	onHost := func(in availability.Instance) bool { return in.Host() == j.turn.host }
	forcing := d.overdue() && d.draining(j.turn.host) && slices.ContainsFunc(j.Instances, onHost)
	standsIn := spare.Running() && (forcing || len(j.Awaited()) > 0)
	why := "waiting for the spare to end"
	switch {
	case standsIn && !tooLong:
		why = fmt.Sprintf("instance %d stays as a spare until the others are back", spare.ID)
	case standsIn, spare.Running() && len(j.NeedSpare()) > 0, j.update != nil:
		j.step = abandon
	default:
		j.step = removeSpare
	}
	d.blockers = append(d.blockers, Blocker{Host: j.turn.host, Job: j.key, Reason: ReasonStopping, Detail: why})
}

// observeSpare reports a spare for one of the hosts as it comes and goes, and gives up one that does not start.
func (d *drainer) observeSpare(j *job) {
	spare, exists := j.spare()
	if h := j.holder; h != nil && h.Dead && h.Spare != nil && j.unfinished {
		d.warnIfKept(j, h.Hosts[0], *h.Spare)
	}
	if was := j.spareReported; was.Kind != "" && (!exists || spare.ID != was.Task.Instance) {
		if !d.warnIfKept(j, was.Host, was.Task.Instance) {
			if slices.Contains(task.Instances(j.tasks), was.Task.Instance) { // it is still KILLING
				return
			}
			d.emit(Event{Kind: EventSpareRemoved, Host: was.Host, Task: was.Task})
		}
		j.spareReported = Event{}
	}
	if spare.Task == nil || !j.unfinished || j.holder == nil {
		return
	}
	added := Event{Kind: EventSpareAdded, Host: j.holder.Hosts[0], Task: taskOf(spare.Task)}
	if j.spareReported.Kind == "" {
		d.emit(added)
	}
	j.spareReported = added
	if len(spare.Crashes) > 1 || task.IsUnplaced(spare.Task) && spare.Age >= sparePatience {
		j.noSpare = lasting{"the last one did not start: " + spare.String(), time.Now()}
	}
}

// warnIfKept reports whether an instance that was named as a spare is now one of the job's own, and says so once.
func (d *drainer) warnIfKept(j *job, host string, id int32) bool {
	kept := slices.ContainsFunc(j.Instances, func(in availability.Instance) bool { return in.ID == id && in.Task != nil })
	if kept {
		detail := fmt.Sprintf("instance %d was a spare, but stays, since the job has been changed with it", id)
		d.warn(Warning{Kind: WarningSpareKept, Host: host, Job: j.key, Detail: detail}, nil)
	}
	return kept
}

// addSpare starts a copy of a task. If that surely failed, it lets go of the lease.
func (j *jobDecision) addSpare(ctx context.Context) error {
	err := j.turn.lease.AddSpare(ctx, j.tasks, j.stepFor.Instance)
	if jobstate.MayHaveArrived(err) {
		j.turn.added = time.Now()
		j.turn.used = time.Now()
		return nil
	}
	j.turn.lease.Release(ctx)
	j.turn = turn{}
	switch _, refused := errors.AsType[*kiruna.ResponseError](err); {
	case errors.Is(err, lease.ErrOtherInstance), errors.Is(err, kiruna.ErrJobUpdating):
		return nil
	case refused && !errors.Is(err, kiruna.ErrUnavailable), errors.Is(err, kiruna.ErrForbidden):
		j.noSpare = lasting{err.Error(), time.Now()}
		return nil
	}
	return fmt.Errorf("adding a spare: %w", err)
}

// removeSpare takes the next step to remove the spare, and ends the turn once that has gone.
func (j *job) removeSpare(ctx context.Context) error {
	j.turn.removing = true
	done, err := j.turn.lease.RemoveSpare(ctx)
	if done {
		j.turn = turn{}
	} else if err != nil {
		return fmt.Errorf("removing the spare of %s: %w", kiruna.FormatJobKey(j.key), err)
	}
	return nil
}
