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
