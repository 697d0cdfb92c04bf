package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
)

// A Locker is a lock that drains in several processes share. Package zklock has one in ZooKeeper.
type Locker interface {
	// Lock waits for the lock until ctx ends, and then returns an error that matches ctx.Err. Any other error ends the drain.
	//
	// The lock is held until unlock is called, even after ctx ends, or until the process dies. If it is lost before then,
	// the channel must be closed before anyone else can take it.
	Lock(ctx context.Context) (lost <-chan struct{}, unlock func(), err error)
}

const (
	// lockWait is how long a round waits for the lock. Then the drain says so, and goes on following its tasks.
	lockWait = 5 * time.Second
	// lockHold is the longest that a round may use the lock, so that one that hangs does not hold up the other drains.
	lockHold = 30 * time.Second
	// lateWrite is how long a request that got no reply is given to arrive.
	lateWrite = 5 * time.Second
)

// needsLock reports whether a round must be decided again under the lock. The deadline forces whatever the budget, so it
// needs none.
func (d *drainer) needsLock(c choice) bool {
	return d.opts.Lock != nil && !c.overdue && len(c.hostsChanged()) > 0
}

// hostsChanged returns the hosts for which there is something to write.
func (a actions) hostsChanged() []string {
	hosts := slices.Concat(a.markDrained, a.startSLADrain)
	for _, t := range slices.Concat(a.move, a.addSpare) {
		hosts = append(hosts, t.Host)
	}
	for _, s := range a.removeSpare {
		hosts = append(hosts, s.Host)
	}
	return hosts
}

// actUnderLock takes the lock, and then reads, decides and writes, so that it sees every move of the drains before it.
// The lock is never held while the drain waits for a task or for OnEvent.
func (d *drainer) actUnderLock(ctx context.Context, c *choice) error {
	blocked := func(detail string) error {
		for _, host := range c.hostsChanged() {
			c.blockers = append(c.blockers, Blocker{Host: host, Reason: ReasonLock, Detail: detail})
		}
		return nil
	}
	waitCtx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lost, unlock, err := d.opts.Lock.Lock(waitCtx)
	switch {
	case err != nil && errors.Is(err, waitCtx.Err()):
		return blocked("waiting for the lock: " + err.Error())
	case err != nil:
		return lockError{err}
	}
	defer unlock()

	held, release := context.WithTimeout(ctx, lockHold)
	defer release()
	go func() {
		select {
		case <-lost:
			release()
		case <-held.Done():
		}
	}()
	again, err := d.readAndDecide(held)
	if err == nil {
		*c = again
		c.lost = lost
		err = d.act(held, c)
	}
	if held.Err() != nil && ctx.Err() == nil {
		err = blocked(fmt.Sprintf("the lock was lost, or had been held for %v; it will be taken again", lockHold))
	}
	if c.inDoubt { // the next holder must see the effect
		select {
		case <-time.After(lateWrite):
		case <-lost:
		}
	}
	return err
}

// readAndDecide decides from a new snapshot. It tries once, since the other drains may be able to read.
func (d *drainer) readAndDecide(ctx context.Context) (choice, error) {
	var (
		snapshot kiruna.Snapshot
		err      error
	)
	for snapshot, err = range d.client.Watch(ctx, d.scope()) {
		break
	}
	if err != nil {
		return choice{}, err
	}
	return d.decide(ctx, snapshot)
}

// lockError is a failure of the Locker, which ends the drain.
type lockError struct{ error }

func (e lockError) Error() string { return "cannot take the lock: " + e.error.Error() }
func (e lockError) Unwrap() error { return e.error }
