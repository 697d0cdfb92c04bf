package rpc

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"
)

// Error is a failed attempt. Its text never quotes a page from the server, which could echo the credentials.
type Error struct {
	Err            error
	MayHaveArrived bool     // the scheduler may have run the call
	Temporary      bool     // another attempt may do better
	Broken         bool     // the scheduler failed while writing its reply: a 500, or a body that stops short
	TooLarge       bool     // the reply is over the limit, so asking for less may do better
	NoCredentials  bool     // Transport.Auth failed, so nothing was sent
	Status         int      // the HTTP status, if that was the failure
	Location       *url.URL // where a redirect points
}

func (e *Error) Error() string { return e.Err.Error() }

func (e *Error) Unwrap() error { return e.Err }

// unanswered classifies a request that got no reply.
func unanswered(ctx context.Context, err error, bodyWasRead bool) *Error {
	if urlErr, ok := err.(*url.Error); ok { //nolint:errorlint // only http.Client's own wrapper, which repeats the address
		err = urlErr.Err
	}
	if refusedByTLS(err) {
		return &Error{Err: err}
	}
	op, ok := errors.AsType[*net.OpError](err)
	neverConnected := ok && op.Op == "dial"
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return &Error{Err: fmt.Errorf("no reply: %w", err), Temporary: true, MayHaveArrived: bodyWasRead && !neverConnected}
}

// refusedByTLS reports whether either side rejected the other in the handshake.
func refusedByTLS(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" { // crypto/tls exports no type for a peer's alert
		alert := op.Err.Error()
		return strings.Contains(alert, "certificate") || strings.Contains(alert, "handshake failure")
	}
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	return unverified || errors.Is(err, http.ErrSchemeMismatch)
}

// noLeaderMark is in the scheduler's own 503 page. A proxy's 503 may follow a call that it did forward.
const noLeaderMark = "No Leader Found"

// badStatus classifies a reply other than 200.
func badStatus(resp *http.Response, from *url.URL) *Error {
	page, _ := io.ReadAll(io.LimitReader(resp.Body, 16<<10)) // reading it also frees the connection for reuse
	status := resp.StatusCode
	e := &Error{Status: status, Err: fmt.Errorf("HTTP %d %s", status, http.StatusText(status))}
	switch {
	case status == http.StatusTemporaryRedirect, status == http.StatusPermanentRedirect:
		if to, err := from.Parse(resp.Header.Get("Location")); err == nil {
			e.Location = to
		}
		e.Temporary = true
	case status == http.StatusServiceUnavailable && bytes.Contains(page, []byte(noLeaderMark)):
		e.Err, e.Temporary = fmt.Errorf("no scheduler leads: %w", e.Err), true
	case status >= http.StatusInternalServerError:
		e.MayHaveArrived, e.Temporary, e.Broken = true, true, status == http.StatusInternalServerError
	case status == http.StatusRequestTimeout, status == http.StatusTooManyRequests:
		e.Temporary = true
	case status < http.StatusBadRequest: // probably from a proxy, which may have forwarded the call
		e.MayHaveArrived = true
	}
	return e
}

func cutOff(ctx context.Context, err error) *Error {
	if ctx.Err() != nil {
		return &Error{Err: fmt.Errorf("reply unfinished: %w", context.Cause(ctx)), MayHaveArrived: true, Temporary: true}
	}
	return &Error{Err: fmt.Errorf("reply cut off: %w", err), MayHaveArrived: true, Temporary: true, Broken: true}
}

func tooLarge(limit int64) *Error {
	return &Error{Err: fmt.Errorf("reply is larger than the limit of %d bytes", limit), MayHaveArrived: true, TooLarge: true}
}

// undecodable classifies a 200 reply that gave no result.
func undecodable(err error, contentType string) *Error {
	exception, isException := errors.AsType[thrift.TApplicationException](err)
	switch {
	case errors.Is(err, errTooManyElements):
		return &Error{Err: errTooManyElements, MayHaveArrived: true, TooLarge: true}
	case isException:
		notRun := exception.TypeId() == thrift.UNKNOWN_METHOD || exception.TypeId() == thrift.PROTOCOL_ERROR
		return &Error{Err: fmt.Errorf("thrift exception %.200q", err.Error()), MayHaveArrived: !notRun}
	case strings.HasPrefix(contentType, "text/html"):
		return &Error{Err: errors.New("reply is an HTML page, not Thrift: is this a scheduler's address?"), MayHaveArrived: true}
	default:
		err = fmt.Errorf("reply of type %.80q is cut off or not Thrift: %v", contentType, rootCause(err))
		return &Error{Err: err, MayHaveArrived: true, Temporary: true, Broken: true}
	}
}

// rootCause names what is wrong with a reply without the generated readers' chain of field names, and without the
// reply's own bytes, which the JSON reader quotes.
func rootCause(err error) string {
	protocol, ok := errors.AsType[thrift.TProtocolException](err)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "it ends early"
	case ok && (protocol.TypeId() == thrift.SIZE_LIMIT || protocol.TypeId() == thrift.NEGATIVE_SIZE):
		return "a length in it is impossible"
	default:
		return "invalid data"
	}
}

// FailureOf returns how an attempt failed. It is the zero value for an answer, and for a call that has given up.
func FailureOf(err error) Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return *failure
	}
	return Error{}
}

// Retryable reports whether another try may do better than the one that returned err.
func Retryable(err error) bool { return FailureOf(err).Temporary }

// BrokenReply reports whether the scheduler failed while writing its reply.
func BrokenReply(err error) bool { return FailureOf(err).Broken }
