package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// HeldError means that another operation has a job or a host.
type HeldError struct {
	Subject string
	Holder  *Holder
}

func (e *HeldError) Error() string {
	return fmt.Sprintf("%s is held by %s", text.Escape(e.Subject), e.Holder)
}

// Take waits for a job's lease, takes it, and waits until it is [Lease.Ready]: read the job afresh when it returns.
// It outlasts failovers, and clears a dead lease. It calls onWait, unless that is nil, whenever there is something new
// to say of a holder.
//
// If the scheduler refuses this client leases, Take still waits for a live one, and then returns a lease that holds
// nothing: see [Lease.Refused].
func (m *Manager) Take(ctx context.Context, job aurora.JobKey, p Purpose, onWait func(*Holder)) (*Lease, error) {
	return m.take(ctx, onWait, func() (*Lease, *Holder, error) { return m.Try(ctx, job, p) })
}

// TakeIfFree is [Manager.Take] for an operation that does not queue. It waits only to learn whether a holder that is
// overdue is dead, and to clear what that has left. Any other holder, or a spare that stays, is a [*HeldError].
func (m *Manager) TakeIfFree(ctx context.Context, job aurora.JobKey, p Purpose, onWait func(*Holder)) (*Lease, error) {
	return m.take(ctx, onWait, func() (*Lease, *Holder, error) {
		h, err := m.Clear(ctx, job)
		switch {
		case h != nil && (h.stays() || m.SeemsAlive(h) || h.Spare != nil && m.outcome(err) == Forbidden):
			return nil, h, &HeldError{Subject: task.FormatJobKey(job), Holder: h}
		case h == nil && err == nil, m.outcome(err) == Forbidden:
			return m.start(ctx, Key(job), job, record{Subject: task.FormatJobKey(job), Purpose: p})
		}
		return nil, h, err
	})
}

// TakeUnlessHeld is [Manager.Take] for an operation that another's turn may make needless. Any holder that it cannot
// clear at once is a [*HeldError].
func (m *Manager) TakeUnlessHeld(ctx context.Context, job aurora.JobKey, p Purpose) (*Lease, error) {
	return m.take(ctx, nil, func() (*Lease, *Holder, error) {
		l, h, err := m.Try(ctx, job, p)
		if h != nil && err == nil {
			err = &HeldError{Subject: task.FormatJobKey(job), Holder: h}
		}
		return l, h, err
	})
}

// SeemsAlive reports whether a holder has renewed its lease on time. It is a guess, where no renewal has been seen.
func (m *Manager) SeemsAlive(h *Holder) bool {
	return h.live || !h.Dead && task.Now(m.client.SchedulerTime()).Sub(h.Renewed).Abs() < renewal+Bound
}

func (m *Manager) take(ctx context.Context, onWait func(*Holder), try func() (*Lease, *Holder, error)) (*Lease, error) {
	var l *Lease
	err := m.wait(ctx, onWait, func() (done bool, h *Holder, err error) {
		l, h, err = try()
		return l != nil, h, err
	})
	if err != nil {
		return nil, err
	}
	if err := l.await(ctx); err != nil {
		l.Release(ctx)
		return nil, err
	}
	return l, nil
}

// Try is one round of [Manager.Take], for a loop that has other work. It returns the lease, which is not yet
// [Lease.Ready], or else the holder. With neither, it is another's turn for a moment: try again in the next round.
func (m *Manager) Try(ctx context.Context, job aurora.JobKey, p Purpose) (*Lease, *Holder, error) {
	h, err := m.Read(ctx, job)
	if err != nil {
		return nil, nil, err
	}
	if free, err := m.makeWay(ctx, h); !free {
		return nil, h, err
	}
	return m.start(ctx, Key(job), job, record{Subject: task.FormatJobKey(job), Purpose: p})
}

// Await waits until no live lease holds a job, for a write that is then made without one: see [Fresh]. It clears a dead
// lease if it can at once, and otherwise returns it, since its spare is still there.
func (m *Manager) Await(ctx context.Context, job aurora.JobKey, onWait func(*Holder)) (dead *Holder, err error) {
	err = m.wait(ctx, onWait, func() (bool, *Holder, error) {
		if dead, err = m.Read(ctx, job); dead == nil {
			return !m.isResting(Key(job)), nil, err
		}
		_, err := m.makeWay(ctx, dead)
		return dead.stays(), dead, err
	})
	return dead, err
}

// wait calls step at each poll until it is done, and outlasts a scheduler that is out of reach.
func (m *Manager) wait(ctx context.Context, onWait func(*Holder), step func() (done bool, _ *Holder, _ error)) error {
	var said string
	for {
		done, h, err := step()
		if err == nil && done {
			return nil
		}
		if err != nil && !m.mayPass(err) {
			return err
		}
		if h != nil && h.String() != said && ctx.Err() == nil { // a step that was cut short has not found its reason
			said = h.String()
			if onWait != nil {
				onWait(h)
			}
		}
		if poll.Sleep(ctx, m.interval()) {
			continue
		}
		if said != "" {
			return fmt.Errorf("waiting for %s: %w", said, ended(ctx))
		}
		return errors.Join(err, fmt.Errorf("waiting for a lease: %w", ended(ctx)))
	}
}

// ended returns an error that matches both a context's own and its cause, such as a client that was closed.
func ended(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return ctx.Err()
}

// mayPass reports whether to go on after an error. A write of this package that is in doubt does no harm: at worst
// it leaves a lease that nobody renews.
func (m *Manager) mayPass(err error) bool {
	outcome := m.outcome(err)
	return m.ctx.Err() == nil && (outcome == Unavailable || outcome == InDoubt || errors.Is(err, ErrLate))
}

func (m *Manager) interval() time.Duration { return min(m.client.PollInterval(), Bound) }

// start takes a lease that was free a moment ago.
func (m *Manager) start(ctx context.Context, key, job aurora.JobKey, r record) (*Lease, *Holder, error) {
	if m.isResting(key) {
		return nil, nil, nil
	}
	machine, _ := os.Hostname() // it is only for people to read
	r.Version = version
	r.Reason = rpc.FitMessage(r.Reason, "")
	r.Process = fmt.Sprintf("%s, pid %d", machine, os.Getpid())
	message := fmt.Sprintf("Not a deploy: a Kiruna %s holds %s", r.Operation, r.Subject)

	sent := time.Now()
	docker := m.docker.Load()
	update, err := m.client.StartJobUpdate(ctx, request(key, r, rand.Text(), docker), message)
	if m.outcome(err) == Invalid { // a scheduler may allow only one type of container
		docker = !docker
		update, err = m.client.StartJobUpdate(ctx, request(key, r, rand.Text(), docker), message)
	}
	switch outcome := m.outcome(err); {
	case outcome == Updating:
		h, err := m.read(ctx, key)
		return nil, h, err
	case outcome == Forbidden, outcome == Invalid:
		m.refused.Do(func() {
			m.warn(ctx, fmt.Sprintf("The scheduler refuses a lease on %s, so other operations will not wait for this one: %v",
				r.Subject, err))
		})
		return &Lease{m: m, refused: fmt.Errorf("the scheduler refuses a lease: %w", err)}, nil, nil
	case err != nil:
		return nil, nil, fmt.Errorf("take a lease: %w", err)
	}
	m.docker.Store(docker)
	return m.hold(&Holder{Purpose: r.Purpose, Update: update, job: job}, sent), nil, nil
}

// rest keeps this client from taking a lease for a while.
func (m *Manager) rest(key aurora.JobKey, d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.resting, func(_ aurora.JobKey, until time.Time) bool { return time.Now().After(until) })
	m.resting[key] = time.Now().Add(d)
}

func (m *Manager) isResting(key aurora.JobKey) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Now().Before(m.resting[key])
}

// makeWay clears a holder's lease if that is dead, and reports whether it is out of the way. The holder may be nil. A
// client that may not clear a dead lease ignores it.
func (m *Manager) makeWay(ctx context.Context, h *Holder) (bool, error) {
	if h == nil || !h.Dead {
		return h == nil, nil
	}
	err := m.clearDead(ctx, h)
	if m.outcome(err) == Forbidden {
		h.waits = "this user may not clear its lease"
		return true, nil
	}
	return err == nil && h.waits == "", err
}

// clearDead takes the next step to clear a dead lease. If there are more to take, it notes in h what it waits for.
func (m *Manager) clearDead(ctx context.Context, h *Holder) (err error) {
	switch {
	case h.unknown:
		h.waits = "this version of Kiruna cannot read its lease, which is update " + h.Update.String()
	case h.Spare != nil:
		h.waits, err = m.removeDeadSpare(ctx, h)
	}
	if err != nil || h.waits != "" {
		return err
	}
	return m.abortDead(ctx, h)
}

// abortDead aborts a lease that was dead when it was read.
//
// Its holder may renew it between that read and the abort. But a renewal that ends a silence does not count until
// another has followed it, [Bound] later, and by then the abort has arrived. If the abort is slower than that, this
// client waits out a term.
func (m *Manager) abortDead(ctx context.Context, h *Holder) error {
	err := m.client.AbortJobUpdate(ctx, h.Update, "Its holder has stopped renewing it")
	if time.Since(h.read) > Bound {
		m.rest(h.Update.Job, term+Bound)
	}
	return err
}
