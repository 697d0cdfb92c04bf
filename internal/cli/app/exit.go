package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/observer"
)

// The kinds of error that the command has besides those of [kiruna.Classify]. Their names are kept for good.
const (
	KindNotFound    kiruna.Kind = "not_found"
	KindInterrupted kiruna.Kind = "interrupted"
	kindDeclined    kiruna.Kind = "declined"
	kindPending     kiruna.Kind = "changes_pending"
)

// exitCodes has the kinds whose exit code is not 1.
var exitCodes = map[kiruna.Kind]int{
	kiruna.KindUsage:   2,
	kiruna.KindFailed:  3,
	kiruna.KindTimeout: 4,
	kiruna.KindUnknown: 5,
	kiruna.KindHeld:    6,
	kindPending:        7,
}

// ExitCodesHelp lists the exit codes, for --help.
const ExitCodesHelp = `Exit codes:
  0 done                 3 failed, or keeps crashing    5 outcome unknown
  1 error, or Ctrl-C     4 timed out                    6 held at a gate
  2 bad usage or file                                   7 changes are pending`

// ErrInterrupted is why the context ends at a signal. Like a timeout, it stands in for the context's own error.
var ErrInterrupted = fault.WithKind(KindInterrupted, fault.Restate("interrupted", context.Canceled))

// ErrChangesPending is only for a command that was given --exit-code.
var ErrChangesPending = fault.WithKind(kindPending, errors.New("changes are pending"))

// UsageError says that err is the fault of the command line or a file.
func UsageError(err error) error { return fault.WithKind(kiruna.KindUsage, err) }

// Usagef is [UsageError] with a format.
func Usagef(format string, args ...any) error { return UsageError(fmt.Errorf(format, args...)) }

// Failedf returns an error for work that ran and failed.
func Failedf(format string, args ...any) error {
	return fault.WithKind(kiruna.KindFailed, fmt.Errorf(format, args...))
}

// NotFoundf returns an error for something that does not exist.
func NotFoundf(format string, args ...any) error {
	return fault.WithKind(KindNotFound, fmt.Errorf(format, args...))
}

func timeoutError(after time.Duration) error {
	return fault.WithKind(kiruna.KindTimeout, fault.Restate(fmt.Sprint("timed out after ", after), context.DeadlineExceeded))
}

// OutputError is for a failure to write to standard output.
func OutputError(err error) error {
	return fmt.Errorf("cannot write the output: %w", err)
}

// InputError is for a failure to read a file or a setting, which is bad usage unless we stopped waiting for it.
func InputError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return err
	}
	return UsageError(err)
}

// BlameContext makes an error that came of the context's end say why it ended, and be of that kind.
func BlameContext(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	switch {
	case cause == nil || !errors.Is(err, ctx.Err()):
		return err
	case errors.Is(err, cause): // it says so already, but an error can match a cause that errors.As cannot reach
		return fault.WithKind(KindOf(cause), err)
	}
	return fmt.Errorf("%w: %w", cause, err)
}

// KindOf returns the kind of an error, which gives its exit code.
func KindOf(err error) kiruna.Kind {
	kind, _ := kiruna.Classify(err)
	switch {
	case kind == kiruna.KindUnknown:
		return kind
	case errors.Is(err, drain.ErrCancelled): // before a timeout, which invites a second try
		return kiruna.KindFailed
	case kind == kiruna.KindError && (errors.Is(err, kiruna.ErrNotFound) || errors.Is(err, observer.ErrSandboxGone)):
		return KindNotFound
	}
	return kind
}

type errorJSON struct {
	Type     string        `json:"type"`
	Kind     kiruna.Kind   `json:"kind"`
	ExitCode int           `json:"exit_code"`
	Error    string        `json:"error"`
	Advice   []string      `json:"advice,omitempty"`
	Problems []ProblemJSON `json:"problems,omitempty"`
}

// Report prints how the command failed, if it did, and returns the exit code.
func (a *App) Report(err error) int {
	if err == nil {
		return 0
	}
	kind, advice := KindOf(err), a.AdviceFor(err)
	code := cmp.Or(exitCodes[kind], 1)
	problems := ProblemsOf(err)
	for _, problem := range problems {
		a.Out.Notef("%s", problem)
	}
	if len(problems) == 0 {
		a.Out.Notef("kiruna: %v", err)
	}
	for _, line := range advice {
		a.Out.Notef("%s", line)
	}
	a.Out.Emit(errorJSON{"error", kind, code, err.Error(), advice, ProblemsJSON(problems)})
	return code
}
