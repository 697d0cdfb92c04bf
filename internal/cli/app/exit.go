package app

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/drain"
)

// Kind is a way to fail. Its name and exit code are kept for good.
type Kind struct {
	name string
	code int
}

var (
	KindError       = Kind{"error", 1}
	KindNotFound    = Kind{"not_found", 1}
	KindInterrupted = Kind{"interrupted", 1}
	kindDeclined    = Kind{"declined", 1}
	kindUsage       = Kind{"usage", 2}
	KindFailed      = Kind{"failed", 3}
	KindTimeout     = Kind{"timeout", 4}
	KindUnknown     = Kind{"outcome_unknown", 5}
	KindHeld        = Kind{"held", 6}
	kindPending     = Kind{"changes_pending", 7}
)

// ExitCodesHelp lists the exit codes, for --help.
const ExitCodesHelp = `Exit codes:
  0 done                 3 failed, or keeps crashing    5 outcome unknown
  1 error, or Ctrl-C     4 timed out                    6 held at a gate
  2 bad usage or file                                   7 changes are pending`

// kindedError is an error whose kind the command has decided.
type kindedError struct {
	Kind Kind
	error
}

func (e kindedError) Unwrap() error { return e.error }

// Is lets the cause of a context's end stand in for the context's own error, which says less.
func (e kindedError) Is(target error) bool {
	return e.Kind == KindInterrupted && target == context.Canceled || e.Kind == KindTimeout && target == context.DeadlineExceeded
}

// ErrInterrupted is why the context ends at a signal.
var ErrInterrupted error = kindedError{KindInterrupted, errors.New("interrupted")}

// ErrChangesPending is only for a command that was given --exit-code.
var ErrChangesPending error = kindedError{kindPending, errors.New("changes are pending")}

// WithKind decides the kind of an error.
func WithKind(kind Kind, err error) error { return kindedError{kind, err} }

// UsageError says that err is the fault of the command line or a file.
func UsageError(err error) error { return kindedError{kindUsage, err} }

// Usagef is [UsageError] with a format.
func Usagef(format string, args ...any) error { return UsageError(fmt.Errorf(format, args...)) }

// Failedf returns an error for work that ran and failed.
func Failedf(format string, args ...any) error {
	return kindedError{KindFailed, fmt.Errorf(format, args...)}
}

// NotFoundf returns an error for something that does not exist.
func NotFoundf(format string, args ...any) error {
	return kindedError{KindNotFound, fmt.Errorf(format, args...)}
}

func timeoutError(after time.Duration) error {
	return kindedError{KindTimeout, fmt.Errorf("timed out after %v", after)}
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
		return kindedError{KindOf(cause), err}
	}
	return fmt.Errorf("%w: %w", cause, err)
}

// KindOf returns the kind of an error, which gives its exit code.
func KindOf(err error) Kind {
	kinded, isKinded := errors.AsType[kindedError](err)
	switch {
	case errors.Is(err, kiruna.ErrOutcomeUnknown): // before all else: the caller must look before trying again
		return KindUnknown
	case errors.Is(err, drain.ErrCancelled): // before a timeout, which invites a second try
		return KindFailed
	case isKinded:
		return kinded.Kind
	case errors.Is(err, kiruna.ErrHeld):
		return KindHeld
	case errors.As(err, new(*kiruna.UpdateError)), errors.As(err, new(*kiruna.RestartError)), errors.As(err, new(*kiruna.CrashLoopError)),
		errors.As(err, new(*canary.Failure)):
		return KindFailed
	case errors.Is(err, kiruna.ErrNotFound):
		return KindNotFound
	}
	return KindError
}

// advisedError carries lines that say how things stand, and what to do next.
type advisedError struct {
	error
	advice []string
}

func (e advisedError) Unwrap() error { return e.error }

// Advise adds lines of advice after any that err has. Nil stays nil.
func Advise(err error, advice ...string) error {
	if err == nil {
		return nil
	}
	return advisedError{err, append(AdviceOf(err), advice...)}
}

// AdviseIfStopped adds advice to an error only if the command's context has ended.
func AdviseIfStopped(ctx context.Context, err error, advice ...string) error {
	if ctx.Err() == nil {
		return err
	}
	return Advise(err, advice...)
}

// AdviceOf returns the lines that [Advise] has added.
func AdviceOf(err error) []string {
	advised, _ := errors.AsType[advisedError](err)
	return advised.advice
}

type errorJSON struct {
	Type     string        `json:"type"`
	Kind     string        `json:"kind"`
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
	kind, advice := KindOf(err), AdviceOf(err)
	switch {
	case errors.Is(err, kiruna.ErrOutcomeUnknown):
		advice = append([]string{"The scheduler may have applied this, or may yet. Look before you repeat it."}, advice...)
	case errors.Is(err, kiruna.ErrJobUpdating) && len(advice) == 0:
		advice = []string{"Wait for the update that holds the job, or abort it. To find it:", a.Suggest("update", "list", "--active")}
	case errors.Is(err, kiruna.ErrUnauthenticated):
		advice = append(advice, "Log in with --user and AURORA_PASSWORD, or with --kerberos.")
	}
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
	a.Out.Emit(errorJSON{"error", kind.name, kind.code, err.Error(), advice, ProblemsJSON(problems)})
	return kind.code
}
