package jobstate

import (
	"errors"

	"github.com/kiruna-sdk/kiruna"
)

// IsOutage reports whether a call failed only because the scheduler was out of reach, so that it is worth making again.
// One on a client that has been closed is not.
func IsOutage(err error) bool {
	return errors.Is(err, kiruna.ErrUnavailable) && !errors.Is(err, kiruna.ErrClosed)
}

// IsLasting reports whether every later call would fail with the same error, whatever its job or host.
func IsLasting(err error) bool {
	return errors.Is(err, kiruna.ErrUnauthenticated) || errors.Is(err, kiruna.ErrClosed)
}

// MayHaveArrived reports whether a write that returned err has, or may yet have, an effect.
func MayHaveArrived(err error) bool { return err == nil || errors.Is(err, kiruna.ErrOutcomeUnknown) }
