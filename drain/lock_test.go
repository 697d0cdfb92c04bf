package drain_test

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/poll"
)

// lockFunc is a Locker.
type lockFunc func(context.Context) (<-chan struct{}, func(), error)

func (f lockFunc) Lock(ctx context.Context) (<-chan struct{}, func(), error) { return f(ctx) }

// newLock returns a lock that is never lost.
func newLock() lockFunc {
	held := make(chan struct{}, 1)
	return func(ctx context.Context) (<-chan struct{}, func(), error) {
		select {
		case held <- struct{}{}:
			return nil, func() { <-held }, nil
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

// runApart drains a host as another process would, and may be called on any goroutine.
func (c *cluster) runApart(opts drain.Options, host string) {
	ctx, cancel := context.WithTimeout(c.Context(), time.Hour)
	defer cancel()
	if _, err := drain.Run(ctx, c.newClient(), []string{host}, opts); err != nil {
		c.Error(err)
	}
}

// slowly makes every request take a while, so that drains that begin together all read before any writes.
func slowly(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	time.Sleep(10 * time.Millisecond)
	return next.RoundTrip(req)
}

func (c *cluster) refuseLeases() {
	c.Inject(auroratest.Fault{Method: "startJobUpdate", Kind: auroratest.StatusBefore, Status: http.StatusForbidden})
}

func TestLock(t *testing.T) {
	// together returns how many of a job's two instances ran at the worst of two drains, and how many warnings they gave.
	together := func(c *cluster, lock drain.Locker) (fewest, warnings int) {
		c.start(service("web"), hostA, hostB)
		c.around = slowly
		c.refuseLeases()
		opts := drain.Options{Lock: lock, OnEvent: func(e drain.Event) {
			if e.Warning.Kind == drain.WarningOtherDrain {
				c.locked(func() { warnings++ })
			}
		}}
		var drains sync.WaitGroup
		drains.Go(func() { c.runApart(opts, hostA) })
		drains.Go(func() { c.runApart(opts, hostB) })
		drains.Wait()
		fewest, _ = c.runningRange("web", 2)
		return fewest, warnings
	}
	scenario(t, "two drains that are refused leases warn that they need it", func(t *testing.T, c *cluster) {
		_, warnings := together(c, nil)
		c.Equal("warnings", warnings, 2)
	})
	scenario(t, "it is busy for 8 s, and the offers are slow", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		c.answerPage("/offers", 0, 1500*time.Millisecond)
		var asked time.Time
		c.drain(drain.Options{Lock: lockFunc(func(ctx context.Context) (<-chan struct{}, func(), error) {
			asked = cmp.Or(asked, time.Now())
			if !poll.Sleep(ctx, time.Until(asked.Add(8*time.Second))) {
				return nil, nil, ctx.Err()
			}
			return nil, func() {}, nil
		})}, hostA)
		c.wantMoves("web", 2, minHealthy)
	})
	scenario(t, "two drains begin at the same instant, with it", func(t *testing.T, c *cluster) {
		fewest, warnings := together(c, newLock())
		c.Equal("fewest RUNNING, and warnings", []int{fewest, warnings}, []int{1, 0})
		c.wantMoves("web", 2, minHealthy)
	})
	scenario(t, "it is kept until a move with no reply has had time to arrive", func(t *testing.T, c *cluster) {
		c.Inject(auroratest.Fault{Method: "forceTaskState", Kind: auroratest.ApplyLate, Late: 4 * time.Second})
		together(c, newLock())
		c.wantMoves("web", 2, minHealthy)
	})
	scenario(t, "a drain that waits says so, and its deadline needs no lock", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		lock := newLock()
		_, _, err := lock(t.Context())
		c.OK(err)
		deadline := time.Now().Add(time.Minute)
		c.drain(drain.Options{Lock: lock, Deadline: deadline}, hostA)
		if said := c.blocked(drain.ReasonLock); len(said) != 1 || !strings.HasPrefix(said[0].String(), "agent-01: waiting for the lock") || c.moves("web")[0].Before(deadline) {
			t.Errorf("said %v, and moved at %v", said, c.moves("web"))
		}
	})
	scenario(t, "a holder that has lost it writes nothing", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.around = slowly
		_, err := c.run(time.Minute, drain.Options{Lock: lockFunc(func(context.Context) (<-chan struct{}, func(), error) {
			lost := make(chan struct{})
			time.AfterFunc(15*time.Millisecond, func() { close(lost) })
			return lost, func() {}, nil
		})}, hostA)
		c.Fails(err, nil, "the lock was lost")
		c.Equal("moves", c.Count("forceTaskState", "drainHosts"), 0)
	})
	scenario(t, "a stuck drain does not hold it", func(t *testing.T, c *cluster) {
		c.start(service("stuck"), hostA, hostA)
		c.start(service("web"), hostB, hostB)
		c.setOutcome("stuck", auroratest.Outcome{Hang: true})
		opts := drain.Options{Lock: newLock()}
		var other sync.WaitGroup
		other.Go(func() { time.Sleep(10 * time.Second); c.runApart(opts, hostB) })
		_, err := c.run(2*time.Minute, opts, hostA)
		c.Fails(err, context.DeadlineExceeded)
		c.Equal("the other host", c.mode(hostB), drained)
		other.Wait()
	})
	scenario(t, "a holder whose reads hang gives it up", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		var taken, released time.Time
		c.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			hang := false
			if c.locked(func() { hang = !taken.IsZero() && released.IsZero() }); hang {
				<-req.Context().Done()
			}
			return next.RoundTrip(req)
		}
		c.drain(drain.Options{Lock: lockFunc(func(context.Context) (<-chan struct{}, func(), error) {
			first := released.IsZero()
			if !first {
				return nil, func() {}, nil
			}
			c.locked(func() { taken = time.Now() })
			return nil, func() { c.locked(func() { released = time.Now() }) }, nil
		})}, hostA)
		if held := released.Sub(taken); held < time.Second || held > 30*time.Second {
			t.Errorf("held for %v", held)
		}
	})
	scenario(t, "a refusal ends the drain", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		denied := errors.New("denied")
		_, err := c.run(time.Hour, drain.Options{Lock: lockFunc(func(context.Context) (<-chan struct{}, func(), error) { return nil, nil, denied })}, hostA)
		c.Fails(err, denied)
		c.Fails(err, nil, "cannot take the lock")
		c.wantMoves("web", 0, 0)
	})
}
