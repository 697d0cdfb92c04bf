package realis

import (
	"context"
	"fmt"
)

// IsTimeout reports whether a monitor ran out of time, or a call out of retries. It does not look inside an error that
// wraps another.
//
// A write that timed out may still have been applied: its error then matches kiruna.ErrOutcomeUnknown.
func IsTimeout(err error) bool {
	e, ok := err.(interface{ Timedout() bool })
	return ok && e.Timedout()
}

// timeoutErr ends a monitor whose time is up. It holds what was still missing.
type timeoutErr struct{ last error }

func (e *timeoutErr) Error() string        { return "timed out: " + e.last.Error() }
func (e *timeoutErr) Unwrap() error        { return e.last }
func (e *timeoutErr) Is(target error) bool { return target == context.DeadlineExceeded }

// Timedout is always true.
func (e *timeoutErr) Timedout() bool { return true }

// retryErr ends a call that may not be tried again.
type retryErr struct {
	last      error
	attempts  int
	temporary bool
}

func (e *retryErr) Error() string {
	return fmt.Sprintf("gave up after attempt %d: %v", e.attempts, e.last)
}
func (e *retryErr) Unwrap() error { return e.last }

// Timedout is always true.
func (e *retryErr) Timedout() bool { return true }

// Temporary is true if a client could not be made because ZooKeeper gave no leader.
func (e *retryErr) Temporary() bool { return e.temporary }

// RetryCount returns the number of attempts, the first included.
func (e *retryErr) RetryCount() int { return e.attempts }

// ToRetryCount returns err if it says that retries ran out, and otherwise nil. It does not look inside an error that
// wraps another.
func ToRetryCount(err error) *retryErr { //nolint:revive // gorealis's signature
	e, _ := err.(*retryErr) //nolint:errorlint // the outermost error only
	return e
}

// IsTemporary reports whether an error has a Temporary method that returns true. It does not look inside an error that
// wraps another.
func IsTemporary(err error) bool {
	e, ok := err.(interface{ Temporary() bool })
	return ok && e.Temporary()
}

// TemporaryErr marks an error as worth retrying.
type TemporaryErr struct {
	err       error
	temporary bool
}

// NewTemporaryError marks err, so that [ExponentialBackoff] goes on.
func NewTemporaryError(err error) *TemporaryErr { return &TemporaryErr{err, true} }

// Error returns the text of the marked error.
func (e *TemporaryErr) Error() string { return fmt.Sprint(e.err) }

// Temporary is true for an error from [NewTemporaryError].
func (e *TemporaryErr) Temporary() bool { return e.temporary }
