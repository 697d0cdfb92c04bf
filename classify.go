package kiruna

import (
	"context"
	"errors"

	"github.com/kiruna-sdk/kiruna/internal/fault"
)

// Kind is a way to fail. Each has one of the command's exit codes, and its value is the name in the command's JSON.
type Kind string

// The kinds of error.
const (
	KindError   Kind = "error"           // none of those below
	KindUsage   Kind = "usage"           // the job or the options are not valid
	KindFailed  Kind = "failed"          // the work was tried, and ended badly or keeps crashing
	KindTimeout Kind = "timeout"         // the wait was given up, and what the scheduler has begun goes on
	KindUnknown Kind = "outcome_unknown" // see ErrOutcomeUnknown
	KindHeld    Kind = "held"            // see ErrHeld
)

// classified is an error that states its own kind.
type classified interface {
	error
	Classify() (kind Kind, repeat bool)
}

// Classify returns the kind of an error from any of Kiruna's packages, or "" for nil. repeat is true if the same call
// is safe to make again and may then succeed by itself: the scheduler was out of reach, time ran out, or another update
// holds the job.
//
// An error of your own can state both, with a method Classify() (Kind, bool). Only [ErrOutcomeUnknown] comes
// before that, and an [ErrHeld] that it does not wrap.
func Classify(err error) (kind Kind, repeat bool) {
	stated, states := errors.AsType[classified](err)
	switch {
	case err == nil:
		return "", false
	case errors.Is(err, ErrOutcomeUnknown):
		return KindUnknown, false
	case errors.Is(err, ErrHeld) && !errors.Is(stated, ErrHeld):
		return KindHeld, false
	case states:
		return stated.Classify()
	case wraps[*UpdateError](err), wraps[*CrashLoopError](err), wraps[*RestartError](err):
		return KindFailed, false
	case wraps[*ValidationError](err):
		return KindUsage, false
	case errors.Is(err, ErrClosed), errors.Is(err, context.Canceled):
		return KindError, false
	case errors.Is(err, context.DeadlineExceeded):
		return KindTimeout, true
	}
	return KindError, errors.Is(err, ErrUnavailable) || errors.Is(err, ErrJobUpdating)
}

func wraps[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// isUnsent reports whether a call was not applied, only because the scheduler was out of reach.
func isUnsent(err error) bool {
	_, repeat := Classify(err)
	return repeat && errors.Is(err, ErrUnavailable)
}

// usageError returns an error for a job or an option that a call cannot use.
func usageError(err error) error { return fault.WithKind(KindUsage, err) }
