package roll

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// The ways in which a roll stops, besides [UnknownError] and those of the client and of package drain.
var (
	// ErrCommandFailed means that Exec failed for a host, which stays drained. The error matches Exec's too.
	ErrCommandFailed = errors.New("the command failed")
	// ErrNotBack means that a host, or a job that is pinned to it, was not back within the ReturnTimeout.
	ErrNotBack = errors.New("not back")
	// ErrMarked means that the roll is finished but for hosts that someone else has in maintenance.
	ErrMarked = errors.New("left out, since someone else has them in maintenance")
	// ErrState means that the state file cannot be read, is damaged, is of a later version, is for another cluster or other
	// hosts, or contradicts the options. Nothing was changed.
	ErrState = errors.New("unusable state file")
	// ErrOtherHosts comes with [ErrState] if the file is for another set of hosts. [ReadState] tells which.
	ErrOtherHosts = errors.New("it is for another set of hosts")
)

// UnknownError means that the command began on some hosts, and its end was never seen. The roll does not go on until each
// is named in the Succeeded, Failed or Skip of [Options].
type UnknownError struct {
	Hosts []string
}

func (e *UnknownError) Error() string {
	return "the command began on " + list(e.Hosts) + ", and it is not known whether it succeeded"
}

func list(names []string) string { return text.Escape(text.List(names, ", ")) }

// join is errors.Join on one line.
func join(a, b error) error {
	if a == nil || b == nil || errors.Is(a, b) {
		return cmp.Or(a, b)
	}
	return fmt.Errorf("%w; %w", a, b)
}
