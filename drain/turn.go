package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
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
	inDoubt  time.Time    // when a move under it last got no reply
	surges   bool         // the lease names a spare
	added    time.Time    // when the spare was asked for, or zero
	removing bool
}

// leaseRequest is a lease to take for a task's move.
type leaseRequest struct {
	*hostTask
	spare *int32 // nil for a plain move
}

// ending is a way to end a turn.
type ending int

const (
	release     ending = iota
	removeSpare        // and then release
	abandon            // stop renewing, since the spare must stay and others must not wait for that
	clearDead          // another's lease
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
	j := d.jobs[t.Job]
	shared := slices.ContainsFunc(j.tasks, func(other *aurora.ScheduledTask) bool {
		name := other.AssignedTask.SlaveHost
		return !d.draining(name) && !d.inService(name)
	})
	switch {
	case j.turn.lease != nil:
		return d.leaseReady(t)
	case shared || d.received.Sub(d.sent) > slowRead:
		d.take(leaseRequest{hostTask: t})
		return false
	}
	return true
}

func (d *decision) take(r leaseRequest) {
	d.takeLease = append(d.takeLease, r)
	d.block(r.hostTask, ReasonLease, "taking the job's lease")
}

// leaseReady reports whether this round may write under the drain's lease on a task's job, and keeps the lease.
func (d *decision) leaseReady(t *hostTask) bool {
	j := d.jobs[t.Job]
	d.usesLease[j] = true
	ready := j.turn.lease.Ready(d.sent)
	if !ready {
		d.block(t, ReasonLease, "has the job's lease, and is waiting until it may write under it")
	}
	return ready
}

// settleLease decides whether a job's lease is kept. A holder that has nothing to do under it lets go.
func (d *decision) settleLease(j *job) {
	tooLong := time.Since(j.turn.used) > longestHold+j.tracker.MinAge
	switch {
	case j.turn.lease == nil:
		d.awaitHolder(j)
	case d.usesLease[j] && !tooLong, time.Since(j.turn.inDoubt) < lease.Bound:
		return
	case j.turn.added.IsZero():
		d.endTurn[j] = release
	default:
		d.settleSpare(j, tooLong)
	}
}

// awaitHolder clears what a dead operation has left on a job, and says so if the drain cannot end before that.
func (d *decision) awaitHolder(j *job) {
	if j.heldByOther() && j.holder.Dead || j.holder == nil && len(j.Spares) > 0 {
		d.endTurn[j] = clearDead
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

// writeLeases makes a round's requests about leases and spares. Only a refusal to remove a spare ends the drain, since
// any other may concern one job alone.
func (d *drainer) writeLeases(ctx context.Context, next actions) ([]Blocker, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	jobs := d.sortedJobs()
	errs := make([]error, len(jobs))
	var g errgroup.Group
	g.SetLimit(writesAtOnce)
	for i, j := range jobs {
		if how, ends := next.endTurn[j]; ends {
			g.Go(func() error { errs[i] = d.endTurn(ctx, j, how); return nil })
		} else if k := slices.IndexFunc(next.addSpare, func(t *hostTask) bool { return t.Job == j.key }); k >= 0 {
			g.Go(func() error { errs[i] = j.addSpare(ctx, next.addSpare[k]); return nil })
		}
	}
	_ = g.Wait() // the errors are in errs

	// Two drains may each need several of the same leases at once. They take them in one order, and the first to lose one
	// stops, so that the other gets all.
	slices.SortStableFunc(next.takeLease, func(a, b leaseRequest) int { return task.CompareJobs(a.Job, b.Job) })
	for _, r := range slices.CompactFunc(next.takeLease, func(a, b leaseRequest) bool { return a.Job == b.Job }) {
		lost, err := d.takeLease(ctx, r)
		errs[slices.Index(jobs, d.jobs[r.Job])] = err
		if lost || err != nil {
			break
		}
	}

	var blockers []Blocker
	for i, err := range errs {
		if fatal(err) {
			return blockers, err
		}
		if err != nil {
			blockers = append(blockers, Blocker{Job: jobs[i].key, Reason: ReasonRequest, Detail: err.Error()})
		}
	}
	return blockers, nil
}

// takeLease tries once, and reports whether another holder came first.
func (d *drainer) takeLease(ctx context.Context, r leaseRequest) (lost bool, err error) {
	j := d.jobs[r.Job]
	l, holder, err := d.leases.Try(ctx, r.Job, lease.Purpose{Operation: "drain", Hosts: []string{r.Host}, Spare: r.spare})
	if l == nil {
		return holder != nil, err
	}
	if l.Refused() != nil && r.spare != nil {
		j.noSpare = lasting{l.Refused().Error(), time.Now()}
		return false, nil
	}
	j.turn = turn{lease: l, host: r.Host, surges: r.spare != nil, used: time.Now()}
	j.unfinished = j.unfinished || l.Refused() == nil
	if l.Refused() != nil && d.opts.Lock == nil && !d.warnedOfRefusal {
		d.warnedOfRefusal = true
		detail := fmt.Sprintf("without a lock, two drains at once can exceed the budget, since %v", l.Refused())
		d.warn(Warning{Kind: WarningOtherDrain, Detail: detail})
	}
	return false, nil
}

// endTurn takes the next step to end a job's lease. It changes nothing but the job.
func (d *drainer) endTurn(ctx context.Context, j *job, how ending) error {
	switch how {
	case release:
		j.turn.lease.Release(ctx)
	case abandon:
		j.turn.lease.Abandon()
	case removeSpare:
		j.turn.removing = true
		done, err := j.turn.lease.RemoveSpare(ctx)
		if !done && err != nil {
			return fmt.Errorf("removing the spare of %s: %w", kiruna.FormatJobKey(j.key), err)
		}
		if !done {
			return nil
		}
	case clearDead:
		return d.clearDead(ctx, j)
	}
	j.turn = turn{}
	return nil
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
	var g errgroup.Group
	for _, j := range d.jobs {
		if time.Since(j.turn.inDoubt) < lease.Bound {
			j.turn.lease.Abandon()
		}
		g.Go(func() error { j.turn.lease.Release(ctx); return nil })
	}
	_ = g.Wait() // none fails
}
