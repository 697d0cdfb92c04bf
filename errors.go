package kiruna

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Test for these with [errors.Is]. An error can match more than one: after a write, test for ErrOutcomeUnknown first.
var (
	// ErrOutcomeUnknown means that a write may have been applied, or may be yet. Look before you repeat it.
	ErrOutcomeUnknown error = sentinel("outcome unknown")
	// ErrUnavailable means that retries ran out, or the context ended, and the call was not applied.
	ErrUnavailable error = sentinel("scheduler unavailable")
	// ErrUnauthenticated means that credentials were missing or wrong.
	ErrUnauthenticated error = sentinel("not authenticated")
	// ErrForbidden means that the user lacks permission.
	ErrForbidden error = sentinel("forbidden")
	// ErrJobUpdating means that an update holds the job. [ResponseError.Update] has its key, if the scheduler gave it.
	ErrJobUpdating error = sentinel("job is being updated")
	// ErrNoChange means that [Client.StartJobUpdate] had nothing to do. That does not say that the job is healthy, or
	// that no update is running.
	ErrNoChange error = sentinel("the update would change nothing")
	// ErrNotFound means that there is no such update, job or host.
	ErrNotFound error = sentinel("not found")
	// ErrQuota means that the role's quota has no room for the job.
	ErrQuota error = sentinel("not enough quota")
	// ErrUpdateEnded means that an update could not be paused, resumed, aborted or rolled back, since it has ended.
	ErrUpdateEnded error = sentinel("the update has ended")
	// ErrStale means that nothing was written, because what was approved is out of date: the job has changed since its
	// plan, or [Client.ApproveBatch] found the update no longer at its pause.
	ErrStale error = sentinel("the update has moved on")
	// ErrHeld means that a deploy waits for a person. Either its gate said to hold, and the update stays paused, or its
	// version was taken back: see [DeployOptions.Again].
	ErrHeld error = sentinel("held at the gate")
	// ErrClosed means that the client was closed.
	ErrClosed error = sentinel("client closed")
)

// sentinel is an error without the stack trace that errors.New would record at start-up.
type sentinel string

func (s sentinel) Error() string { return string(s) }

// ResponseError is a call that the scheduler refused. It matches [ErrForbidden], [ErrJobUpdating], [ErrNotFound],
// [ErrQuota] or [ErrUpdateEnded] where one of them applies.
type ResponseError struct {
	Method   string // the RPC, such as "createJob"
	Code     aurora.ResponseCode
	Messages []string
	Update   UpdateKey // the update that holds the job, if the reply names one
}

func newResponseError(method string, resp *aurora.Response) *ResponseError {
	e := &ResponseError{Method: method, Code: resp.ResponseCode, Messages: rpc.MessagesOf(resp)}
	if resp.Result_ != nil && resp.Result_.StartJobUpdateResult_ != nil {
		e.Update = UpdateKeyOf(resp.Result_.StartJobUpdateResult_.Key)
	}
	return e
}

// Error gives the method, the code and the messages, with control characters escaped.
func (e *ResponseError) Error() string { return e.Method + ": " + e.reason() }

func (e *ResponseError) reason() string {
	return text.Escape(strings.Join(append([]string{e.Code.String()}, e.Messages...), ": "))
}

// Is supports [errors.Is].
func (e *ResponseError) Is(target error) bool {
	switch target {
	case ErrForbidden:
		return e.Code == aurora.ResponseCode_AUTH_FAILED
	case ErrJobUpdating:
		return e.Code == aurora.ResponseCode_JOB_UPDATING_ERROR || e.says("An active update already exists")
	case ErrNotFound:
		return e.says("Update does not exist", "Invalid update: ", "No cron job found",
			"Failed to start cron job - No cron job found", "No active task found", "No backup loaded") ||
			e.says("Backup ") && e.mentions("does not exist")
	case ErrQuota:
		return e.says("Insufficient resource quota")
	case ErrUpdateEnded:
		const from = "Cannot transition update from "
		return e.says(from+"ROLLED_", from+"ABORTED", from+"FAILED", from+"ERROR")
	}
	return false
}

// says reports whether a message starts with one of the prefixes. The scheduler has no codes for these cases.
func (e *ResponseError) says(prefixes ...string) bool {
	return slices.ContainsFunc(e.Messages, func(message string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(message, prefix) })
	})
}

func (e *ResponseError) mentions(part string) bool {
	return slices.ContainsFunc(e.Messages, func(message string) bool { return strings.Contains(message, part) })
}

// gaveUpError ends a call that got no final answer. errors.As cannot reach the last attempt's error, since a refused
// resend does not mean "not applied". errors.Is can, except for the outcome and the context's errors.
type gaveUpError struct {
	method  string
	outcome error // ErrUnavailable or ErrOutcomeUnknown
	stopped error // why the context ended, if it has
	last    error // may be nil
}

func gaveUp(ctx context.Context, method string, inDoubt bool, last error) error {
	e := &gaveUpError{method: method, outcome: ErrUnavailable, stopped: ctx.Err(), last: last}
	if inDoubt {
		e.outcome = ErrOutcomeUnknown
	}
	if errors.Is(context.Cause(ctx), ErrClosed) {
		e.stopped = ErrClosed
	}
	return e
}

func (e *gaveUpError) Error() string {
	s := e.method
	if e.stopped == nil || errors.Is(e.outcome, ErrOutcomeUnknown) {
		s += ": " + e.outcome.Error()
	}
	if e.stopped != nil {
		s += ": " + e.stopped.Error()
	}
	if e.last != nil {
		s += " (" + strings.TrimPrefix(e.last.Error(), e.method+": ") + ")"
	}
	return s
}

func (e *gaveUpError) Is(target error) bool {
	switch target {
	case ErrUnavailable, ErrOutcomeUnknown:
		return target == e.outcome
	case context.Canceled, context.DeadlineExceeded, ErrClosed:
		return target == e.stopped
	}
	return errors.Is(e.last, target)
}

// loginError returns the sentinel for an HTTP status that refuses a login, or nil.
func loginError(status int) error {
	switch status {
	case http.StatusUnauthorized:
		return ErrUnauthenticated
	case http.StatusForbidden:
		return ErrForbidden
	}
	return nil
}
