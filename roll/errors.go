package roll

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// The ways in which a roll stops, besides [UnknownError], a gate's no, and the errors of the client and of package
// drain. [kiruna.Classify] knows their kinds.
var (
	// ErrCommandFailed means that Exec failed for a host, which stays drained. The error matches Exec's too.
	ErrCommandFailed = fault.WithKind(kiruna.KindFailed, errors.New("the command failed"))
	// ErrCrashing means that three tasks crashed within ten minutes on hosts that have had the command, though their
	// instances had run well before and their jobs crash nowhere else. The last 50 such hosts are watched. A rerun finds
	// the same crashes, and goes on only with IgnoreCrashes.
	ErrCrashing = fault.WithKind(kiruna.KindFailed, errors.New("tasks crash on hosts that have had the command"))
	// ErrNotBack means that a host, or a job that is pinned to it, was not back within the ReturnTimeout.
	ErrNotBack error = fault.Kinded[kiruna.Kind]{Err: errors.New("not back"), Kind: kiruna.KindTimeout, Repeat: true}
	// ErrMarked means that the roll is finished but for hosts that someone else has in maintenance, or that it cannot
	// carry on, since it had left one of those half way.
	ErrMarked = fault.WithKind(kiruna.KindFailed, errors.New("left out, since someone else has them in maintenance"))
	// ErrState means that the state file cannot be read, is damaged, is of a later version, is for another cluster or
	// other hosts, or contradicts the options. Nothing was changed.
	ErrState = fault.WithKind(kiruna.KindUsage, errors.New("unusable state file"))
	// ErrOtherHosts comes with [ErrState] if the file is for another set of hosts. [ReadState] tells which.
	ErrOtherHosts = errors.New("it is for another set of hosts")
)

func usagef(format string, args ...any) error {
	return fault.WithKind(kiruna.KindUsage, fmt.Errorf(format, args...))
}

// UnknownError means that the command began on some hosts, and its end was never seen. The roll does not go on until
// each is named in the Succeeded, Failed or Skip of [Options].
type UnknownError struct {
	Hosts []string
}

func (e *UnknownError) Error() string {
	return "the command began on " + list(e.Hosts) + ", and it is not known whether it succeeded"
}

// Unwrap returns [kiruna.ErrOutcomeUnknown].
func (e *UnknownError) Unwrap() error { return kiruna.ErrOutcomeUnknown }

func list(names []string) string { return text.Escape(text.List(names, ", ")) }

// join is errors.Join on one line.
func join(a, b error) error {
	if a == nil || b == nil || errors.Is(a, b) {
		return cmp.Or(a, b)
	}
	return fmt.Errorf("%w; %w", a, b)
}
