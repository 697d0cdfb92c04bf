package drain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
)

const (
	// slowRead is how old a round's read may be for a move without a lease, which must arrive within lease.Bound of it.
	slowRead = 2 * time.Second
	// longestHold is how long a lease is kept with no write under it, besides the time that tasks take to be healthy.
	longestHold = 15 * time.Minute
)

// turn is this drain's part in a job's lease.
type turn struct {
	lease    *lease.Lease // nil unless this drain has it
	host     string       // that the lease was taken for
	used     time.Time    // when it was taken, or last written under
	inDoubt  time.Time    // until when a move under it that got no reply may arrive
	surges   bool         // the lease names a spare
	added    time.Time    // when the spare was asked for, or zero
	removing bool
}

// turnStep is a round's request about a job's lease.
type turnStep int

const (
	takeLease turnStep = iota + 1
	takeLeaseForSpare
	addSpare
	release
	removeSpare // and then release
	abandon     // stop renewing, since the spare must stay and others must not wait for that
	clearDead   // another's lease
)

// observeLease notices that this drain has lost a lease, and whether there is one to wait for.
func (d *drainer) observeLease(j *job) {
	l := j.turn.lease
	held := l != nil && l.Refused() == nil
	if held && (!l.Is(j.holder) || errors.Is(l.Err(), lease.ErrLost)) {
		l.Abandon()
		j.turn = turn{}
	}
	// Once a host has left the drain, a new lease that names it is another drain's.
	ours := func(host string) bool { return d.draining(host) || d.hosts[host] != nil && j.unfinished }
	if j.holder == nil {
		j.unfinished = len(j.Spares) > 0 // of a release that had no leases
	} else {
		j.unfinished = slices.ContainsFunc(j.holder.Hosts, ours) && j.holder.Update.ID != j.ignored
	}
}

func (j *job) heldByOther() bool {
	return j.holder != nil && !j.turn.lease.Is(j.holder) && j.holder.Update.ID != j.ignored
}

func (j *job) holderText() string {
	if j.holder == nil || j.holder.Dead && j.cleared != "" {
		return "waiting for " + j.cleared
	}
	return "waiting for " + j.holder.String()
}

// hasTurn reports whether a task may stop as far as other operations go, and otherwise takes the job's lease.
//
// One drain alone needs none. Other operations take the lease when they see its marks, and it has waited for those
// that had not seen them. But two drains would each take the job for theirs, and a slow one could overtake a holder.
func (d *decision) hasTurn(t *hostTask) bool {
	j := d.job(t)
	shared := slices.ContainsFunc(j.tasks, func(other *aurora.ScheduledTask) bool {
		name := other.AssignedTask.SlaveHost
		return !d.draining(name) && !d.inService(name)
	})
	switch {
	case j.turn.lease != nil:
		return d.leaseReady(t)
	case !d.readOnly && (shared || d.received.Sub(d.sent) > slowRead):
		d.prepare(t, takeLease)
		d.block(t, ReasonLease, "taking the job's lease")
		return false
	}
	return true
}

// prepare takes a step that must come before a task's move, unless another task of its job has been first.
func (d *decision) prepare(t *hostTask, step turnStep) {
	d.prepared = append(d.prepared, t)
	if j := d.job(t); j.step == 0 {
		j.step = step
		j.stepFor = t
	}
}

// leaseReady reports whether this round may write under the drain's lease on a task's job, and keeps the lease.
func (d *decision) leaseReady(t *hostTask) bool {
	j := d.job(t)
	j.usesLease = true
	ready := j.turn.lease.Ready(d.sent)
	if !ready {
		d.block(t, ReasonLease, "has the job's lease, and is waiting until it may write under it")
	}
	return ready
}

// settleLease decides whether a job's lease is kept. A holder that has nothing to do under it lets go.
func (d *decision) settleLease(j *jobDecision) {
	tooLong := time.Since(j.turn.used) > longestHold+j.tracker.MinAge
	switch {
	case j.turn.lease == nil:
		d.awaitHolder(j)
	case j.usesLease && !tooLong, time.Now().Before(j.turn.inDoubt):
		return
	case j.turn.added.IsZero():
		j.step = release
	default:
		d.settleSpare(j, tooLong)
	}
}

// awaitHolder clears what a dead operation has left on a job, and says so if the drain cannot end before that.
func (d *decision) awaitHolder(j *jobDecision) {
	if j.heldByOther() && j.holder.Dead || j.holder == nil && len(j.Spares) > 0 {
		j.step = cmp.Or(j.step, clearDead)
	}
	if !j.unfinished || j.holder == nil && j.cleared == "" {
		return
	}
	blocker := Blocker{Host: d.names[0], Job: j.key, Reason: ReasonLease, Detail: j.holderText()}
	if j.holder != nil {
		blocker.Host = j.holder.Hosts[0]
	}
	d.blockers = append(d.blockers, blocker)
}

// beginTurns takes the leases that a round needs. Two drains may each need several of the same at once. They take them
// in one order, and the first to lose one stops, so that the other gets all.
func (d *drainer) beginTurns(ctx context.Context, next *actions) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if err := next.forJobs(func(j *jobDecision) error { return j.addSpare(ctx) }, addSpare); err != nil {
		return err
	}
	for _, j := range next.jobsWith(takeLease, takeLeaseForSpare) {
		purpose := lease.Purpose{Operation: "drain", Hosts: []string{j.stepFor.Host}}
		if j.step == takeLeaseForSpare {
			purpose.Spare = lease.NextInstance(j.tasks)
		}
		l, holder, err := d.leases.Try(ctx, j.key, purpose)
		if holder != nil || err != nil {
			return next.noteFailure(j, err)
		}
		if l != nil {
			d.beginTurn(j, l)
		}
	}
	return nil
}

func (d *drainer) beginTurn(j *jobDecision, l *lease.Lease) {
	surges, refusal := j.step == takeLeaseForSpare, l.Refused()
	if refusal != nil && surges {
		j.noSpare = lasting{refusal.Error(), time.Now()}
		return
	}
	j.turn = turn{lease: l, host: j.stepFor.Host, surges: surges, used: time.Now()}
	j.unfinished = j.unfinished || refusal == nil
	if refusal != nil && d.opts.Lock == nil {
		const detail = "without a lock, two drains at once can exceed the budget, since "
		d.warn(Warning{Kind: WarningOtherDrain, Detail: detail}, refusal)
	}
}

func (a actions) jobsWith(steps ...turnStep) []*jobDecision {
	return slices.DeleteFunc(sorted(a.decided), func(j *jobDecision) bool { return !slices.Contains(steps, j.step) })
}

// forJobs makes a request for each job that has one of the steps. The request may change nothing but its job.
func (a *actions) forJobs(request func(*jobDecision) error, steps ...turnStep) (fatalErr error) {
	jobs := a.jobsWith(steps...)
	for i, err := range inParallel(jobs, request) {
		fatalErr = cmp.Or(fatalErr, a.noteFailure(jobs[i], err))
	}
	return fatalErr
}

// noteFailure makes an error that may concern one job alone into a blocker, and returns any other.
func (a *actions) noteFailure(j *jobDecision, err error) error {
	if err == nil || fatal(err) {
		return err
	}
	a.blockers = append(a.blockers, Blocker{Job: j.key, Reason: ReasonRequest, Detail: err.Error()})
	return nil
}

// endTurns takes the next step to end each lease that is no longer of use.
func (d *drainer) endTurns(ctx context.Context, next *actions) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	endTurn := func(j *jobDecision) error {
		switch j.step {
		case clearDead:
			return d.clearDead(ctx, j.job)
		case removeSpare:
			return j.removeSpare(ctx)
		case release:
			j.turn.lease.Release(ctx)
		default:
			j.turn.lease.Abandon()
		}
		j.turn = turn{}
		return nil
	}
	return next.forJobs(endTurn, release, removeSpare, abandon, clearDead)
}

// clearDead takes the next step to clear a dead lease. A user who may not do so passes it by, unless it has a spare
// for one of the hosts.
func (d *drainer) clearDead(ctx context.Context, j *job) error {
	left, err := d.leases.Clear(ctx, j.key)
	j.cleared = ""
	if left != nil {
		j.cleared = left.String()
	}
	if errors.Is(err, kiruna.ErrForbidden) && j.holder != nil && (!j.unfinished || len(j.Spares) == 0) {
		j.ignored = j.holder.Update.ID
		return nil
	}
	return err
}

// dropLeases ends the drain's turns as it returns. A lease with a spare, or with a move in doubt, is left to run out.
func (d *drainer) dropLeases(ctx context.Context) {
	var released sync.WaitGroup
	for _, j := range d.jobs {
		if time.Now().Before(j.turn.inDoubt) {
			j.turn.lease.Abandon()
		}
		released.Go(func() { j.turn.lease.Release(ctx) })
	}
	released.Wait()
}
