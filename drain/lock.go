package drain

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A Locker is a lock that drains in several processes share. Package zklock has one in ZooKeeper.
type Locker interface {
	// Lock waits for the lock until ctx ends, and then returns an error that matches ctx.Err. Any other error ends the
	// drain.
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
)

var errLock = errors.New("cannot take the lock")

// needsLock reports whether writes need Options.Lock. The deadline forces whatever the budget, and so needs none.
func (s *state) needsLock() bool { return s.opts.Lock != nil && !s.overdue() }

// underLock calls f with the lock held, if that is needed, and with a context that ends if it is lost. If f does not
// get the lock, or does not keep it, underLock says why.
func (d *drainer) underLock(ctx context.Context, f func(context.Context) error) (why string, err error) {
	if !d.needsLock() {
		return "", f(ctx)
	}
	waitCtx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lost, unlock, err := d.opts.Lock.Lock(waitCtx)
	switch {
	case err != nil && errors.Is(err, waitCtx.Err()):
		return "waiting for the lock: " + err.Error(), nil
	case err != nil:
		return "", fmt.Errorf("%w: %w", errLock, err)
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
	err = f(held)
	cutShort := held.Err() != nil && ctx.Err() == nil
	select {
	case <-time.After(time.Until(d.inDoubt)): // the next holder must see what a request without a reply has done
	case <-lost:
	}
	if cutShort {
		return fmt.Sprintf("the lock was lost, or had been held for %v; it will be taken again", lockHold), nil
	}
	return "", err
}
