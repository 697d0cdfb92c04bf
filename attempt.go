package kiruna

import (
	"context"
	"log/slog"
	"net/url"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/leader"
	"github.com/kiruna-sdk/kiruna/internal/transport"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

const defaultAttemptTimeout = 30 * time.Second

// Attempt is one HTTP request, as [WithAttemptHook] reports it.
type Attempt struct {
	Method   string // the RPC, such as "killTasks", or the page, such as "/offers"
	Leader   string // the URL of the scheduler that was taken to lead
	Duration time.Duration
	Outcome  Outcome
	Err      error // nil for OutcomeOK
}

// Outcome is how an [Attempt] ended. Its values suit a metric's label.
type Outcome string

// The outcomes of an attempt.
const (
	OutcomeOK          Outcome = "ok"
	OutcomeRefused     Outcome = "refused"     // not run, for a reason that retrying won't mend
	OutcomeRedirected  Outcome = "redirected"  // not run: a follower named the leader
	OutcomeUnavailable Outcome = "unavailable" // not run: no connection, no leader, or storage not ready
	OutcomeUnknown     Outcome = "unknown"     // perhaps run: the reply was lost or made no sense
)

func outcomeOf(err error) Outcome {
	switch failure := transport.FailureOf(err); {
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

// callOnce takes one call to the leader, without retries.
func (c *Client) callOnce(ctx context.Context, method string, args thrift.TStruct, result wire.Reply) error {
	if classOf(method) != read {
		defer c.polls.hub.Wrote(ctx, subjectOf(args))
	}
	return c.toLeader(ctx, method, func(ctx context.Context, endpoint *url.URL) error {
		return c.exchange(ctx, endpoint, method, args, result)
	})
}

// toLeader sends to each scheduler that may lead, until one answers or may have run the call. Its error is a
// *ResponseError, or wraps a *transport.Error.
func (c *Client) toLeader(ctx context.Context, method string, send leader.Send) error {
	var refusal *ResponseError
	err := c.leader.Do(ctx, func(ctx context.Context, endpoint *url.URL) error {
		err := c.attempt(ctx, method, endpoint, send)
		if err == nil || errors.As(err, &refusal) { // either way, the leader has answered
			c.budget.refill()
			return nil
		}
		return err
	})
	if refusal != nil {
		return refusal
	}
	if err == nil {
		return nil
	}
	failure := transport.FailureOf(err)
	failure.Err = errors.WithMessage(err, method)
	failure.MayHaveArrived = failure.MayHaveArrived && classOf(method) != read // a read leaves nothing in doubt
	return &failure
}

// attempt bounds one request in time, and reports it.
func (c *Client) attempt(ctx context.Context, method string, endpoint *url.URL, send leader.Send) error {
	limited := ctx
	if timeout := c.timeoutFor(method); timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeoutCause(ctx, timeout, sentinel("attempt timed out after "+timeout.String()))
		defer cancel()
	}
	start := time.Now()
	err := send(limited, endpoint)
	c.hangUpIfClosed()
	if status := transport.FailureOf(err).Status; loginError(status) != nil {
		err = &transport.Error{Err: errors.WithMessagef(loginError(status), "HTTP %d", status), Status: status}
	}

	a := Attempt{method, leader.Base(endpoint).String(), time.Since(start), outcomeOf(err), err}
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

// exchange makes one RPC at one endpoint, and judges the response.
func (c *Client) exchange(ctx context.Context, endpoint *url.URL, method string, args thrift.TStruct, result wire.Reply) error {
	earlier := result.GetSuccess() // a call's attempts share its result
	if err := c.transport.Call(ctx, endpoint, method, args, result); err != nil {
		return err
	}
	resp := result.GetSuccess()
	if resp == earlier {
		resp = nil
	}
	if err := wire.CheckResponse(method, resp); err != nil {
		return &transport.Error{Err: errors.WithMessage(err, "malformed reply"), MayHaveArrived: true}
	}
	if resp.ResponseCode == aurora.ResponseCode_OK {
		return nil
	}
	refusal := newResponseError(method, resp)
	transient := resp.ResponseCode == aurora.ResponseCode_ERROR_TRANSIENT
	unsaved := resp.ResponseCode == aurora.ResponseCode_ERROR && refusal.mentions("Failed to persist storage changes")
	if transient || unsaved {
		return &transport.Error{Err: sentinel(refusal.reason()), Temporary: true, MayHaveArrived: unsaved}
	}
	return refusal
}
