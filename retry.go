package kiruna

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/cenkalti/backoff/v4"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/leader"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

const defaultAttemptTimeout = 30 * time.Second

// Attempt is one HTTP request, as [WithAttemptHook] reports it.
type Attempt struct {
	Method   string // the RPC, such as "killTasks", or the page, such as "/offers"
	Leader   string // the URL of the scheduler that was expected to lead
	Duration time.Duration
	Outcome  Outcome
	Err      error // nil for OutcomeOK
}

// Outcome is how an [Attempt] ended. Its values suit a metric's label.
type Outcome string

// The outcomes of an attempt.
const (
	OutcomeOK          Outcome = "ok"
	OutcomeRefused     Outcome = "refused"     // not run, for a reason that retrying won't change
	OutcomeRedirected  Outcome = "redirected"  // not run: a follower named the leader
	OutcomeUnavailable Outcome = "unavailable" // not run: no connection, no leader, or storage not ready
	OutcomeUnknown     Outcome = "unknown"     // perhaps run: the reply was lost or made no sense
)

func outcomeOf(err error) Outcome {
	switch failure := rpc.FailureOf(err); {
	case err == nil:
		return OutcomeOK
	case failure.MayHaveArrived:
		return OutcomeUnknown
	case failure.Location != nil:
		return OutcomeRedirected
	case failure.Temporary:
		return OutcomeUnavailable
	}
	return OutcomeRefused
}

// retry calls try until it gets an answer, or may not be called again.
func (c *Client) retry(ctx context.Context, method string, try func(context.Context) error) (err error) {
	ctx, end := startTrace(ctx, method, c.tracer.Call)
	defer func() { end(err) }()
	ctx, stop := c.bind(ctx)
	defer stop()
	return c.newRetries(method).run(ctx, try)
}

// retries paces the tries of one call.
type retries struct {
	c      *Client
	method string
	policy backoff.BackOff // made at the first failure
}

func (c *Client) newRetries(method string) *retries { return &retries{c: c, method: method} }

func (r *retries) run(ctx context.Context, try func(context.Context) error) error {
	var (
		last    error
		inDoubt bool // once an attempt may have arrived, no later failure means "not applied"
	)
	for ctx.Err() == nil {
		err := try(ctx)
		if err == nil {
			return nil
		}
		failure := rpc.FailureOf(err)
		inDoubt = inDoubt || failure.MayHaveArrived
		if !failure.Temporary && !inDoubt {
			return err
		}
		if last == nil || ctx.Err() == nil { // an earlier failure says more than "cancelled"
			last = err
		}
		if !failure.Temporary || (inDoubt && rpc.ClassOf(r.method) == rpc.Once) || !r.wait(ctx, err) {
			break
		}
	}
	return gaveUp(ctx, r.method, inDoubt, last)
}

// wait pauses before the next try, and reports whether to make it.
func (r *retries) wait(ctx context.Context, cause error) bool {
	if r.policy == nil {
		r.policy = r.c.backOff(ctx)
		r.policy.Reset()
	}
	pause := r.policy.NextBackOff()
	if pause == backoff.Stop || ctx.Err() != nil {
		return false
	}
	r.c.log.WarnContext(ctx, "retrying", "method", r.method, "pause", pause, "error", cause.Error())
	poll.Sleep(ctx, pause)
	return r.c.budget.Spend(ctx)
}

func (c *Client) backOff(ctx context.Context) backoff.BackOff {
	if c.newBackOff != nil {
		return c.newBackOff()
	}
	limit := 2 * time.Minute
	if _, ok := ctx.Deadline(); ok {
		limit = 0 // none
	}
	// The cap is low so that a new leader is noticed within a second. The budget limits the load.
	return backoff.NewExponentialBackOff(backoff.WithInitialInterval(100*time.Millisecond),
		backoff.WithMaxInterval(500*time.Millisecond), backoff.WithMaxElapsedTime(limit))
}

// callOnce sends one call to the leader, without retries.
func (c *Client) callOnce(ctx context.Context, method string, args thrift.TStruct, result rpc.Reply) error {
	if rpc.ClassOf(method) != rpc.Read {
		defer c.polls.Wrote(ctx, monitor.SubjectOf(args))
	}
	return c.toLeader(ctx, method, func(ctx context.Context, endpoint *url.URL) error {
		return c.exchange(ctx, endpoint, method, args, result)
	})
}

// toLeader sends to each scheduler that may lead, until one answers or may have run the call. Its error is a
// *ResponseError or that of the context's [rpc.Guard], or wraps a *rpc.Error.
func (c *Client) toLeader(ctx context.Context, method string, send leader.Send) error {
	var final error // asking another scheduler would not change it
	err := c.leader.Do(ctx, func(ctx context.Context, endpoint *url.URL) error {
		if final = rpc.CheckGuard(ctx, method); final != nil {
			return nil
		}
		err := c.attempt(ctx, method, endpoint, send)
		if _, refused := errors.AsType[*ResponseError](err); err != nil && !refused {
			return err
		}
		c.budget.Refill()
		final = err
		return nil
	})
	if err == nil {
		return final
	}
	failure := rpc.FailureOf(err)
	failure.Err = fmt.Errorf("%s: %w", method, err)
	if rpc.ClassOf(method) == rpc.Read { // it has no effect to be unsure of
		failure.MayHaveArrived = false
	}
	return &failure
}

// attempt bounds one request in time, and reports it.
func (c *Client) attempt(ctx context.Context, method string, endpoint *url.URL, send leader.Send) error {
	ctx, end := startTrace(ctx, method, c.tracer.Attempt)
	a := Attempt{Method: method, Leader: leader.Base(endpoint).String(), Outcome: OutcomeUnknown}
	defer func() { end(a) }()
	limited := ctx
	if timeout := c.timeoutFor(method); timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeoutCause(ctx, timeout, sentinel("attempt timed out after "+timeout.String()))
		defer cancel()
	}
	start := time.Now()
	err := send(limited, endpoint)
	c.closeIdleIfClosed()
	if status := rpc.FailureOf(err).Status; loginError(status) != nil {
		err = &rpc.Error{Err: fmt.Errorf("HTTP %d: %w", status, loginError(status)), Status: status}
	}

	a.Duration, a.Outcome, a.Err = time.Since(start), outcomeOf(err), err
	c.log.LogAttrs(ctx, slog.LevelDebug, "attempt", slog.String("method", method), slog.String("leader", a.Leader),
		slog.Duration("duration", a.Duration), slog.String("outcome", string(a.Outcome)))
	if c.onAttempt != nil {
		c.onAttempt(ctx, a)
	}
	return err
}

// timeoutFor returns the limit on one attempt, or 0 for none.
func (c *Client) timeoutFor(method string) time.Duration {
	if c.attemptTimeout > 0 {
		return c.attemptTimeout
	}
	switch method {
	case "snapshot", "performBackup", "stageRecovery", "commitRecovery":
		return 0
	}
	return defaultAttemptTimeout
}

// exchange makes one RPC at one endpoint, and turns a response other than OK into an error.
func (c *Client) exchange(
	ctx context.Context, endpoint *url.URL, method string, args thrift.TStruct, result rpc.Reply,
) error {
	earlier := result.GetSuccess() // a call's attempts share its result
	if err := c.transport.Call(ctx, endpoint, method, args, result); err != nil {
		return err
	}
	resp := result.GetSuccess()
	if resp == earlier {
		resp = nil
	}
	if err := rpc.CheckResponse(method, resp); err != nil {
		return &rpc.Error{Err: fmt.Errorf("malformed reply: %w", err), MayHaveArrived: true}
	}
	if resp.ResponseCode == aurora.ResponseCode_OK {
		return nil
	}
	refusal := newResponseError(method, resp)
	transient := resp.ResponseCode == aurora.ResponseCode_ERROR_TRANSIENT
	unsaved := resp.ResponseCode == aurora.ResponseCode_ERROR && refusal.mentions("Failed to persist storage changes")
	if transient || unsaved {
		return &rpc.Error{Err: sentinel(refusal.reason()), Temporary: true, MayHaveArrived: unsaved}
	}
	return refusal
}
