package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
)

// kind is a way to fail. Its name and exit code are kept for good.
type kind struct {
	name string
	code int
}

var (
	kindError       = kind{"error", 1}
	kindNotFound    = kind{"not_found", 1}
	kindInterrupted = kind{"interrupted", 1}
	kindDeclined    = kind{"declined", 1}
	kindUsage       = kind{"usage", 2}
	kindFailed      = kind{"failed", 3}
	kindTimeout     = kind{"timeout", 4}
	kindUnknown     = kind{"outcome_unknown", 5}
	kindHeld        = kind{"held", 6}
	kindPending     = kind{"changes_pending", 7}
)

const exitCodesHelp = `Exit codes:
  0 done                 3 failed, or keeps crashing    5 outcome unknown
  1 error, or Ctrl-C     4 timed out                    6 held at a gate
  2 bad usage or file                                   7 changes are pending`

// kindedError is an error whose kind the command has decided.
type kindedError struct {
	kind kind
	error
}

func (e kindedError) Unwrap() error { return e.error }

// Is lets the cause of a context's end stand in for the context's own error, which says less.
func (e kindedError) Is(target error) bool {
	return e.kind == kindInterrupted && target == context.Canceled || e.kind == kindTimeout && target == context.DeadlineExceeded
}

var errInterrupted error = kindedError{kindInterrupted, errors.New("interrupted")}

// errChangesPending is only for a command that was given --exit-code.
var errChangesPending error = kindedError{kindPending, errors.New("changes are pending")}

func usageError(err error) error { return kindedError{kindUsage, err} }

func usagef(format string, args ...any) error { return usageError(fmt.Errorf(format, args...)) }

func failedf(format string, args ...any) error {
	return kindedError{kindFailed, fmt.Errorf(format, args...)}
}

func notFoundf(format string, args ...any) error {
	return kindedError{kindNotFound, fmt.Errorf(format, args...)}
}

func timeoutError(after time.Duration) error {
	return kindedError{kindTimeout, fmt.Errorf("timed out after %v", after)}
}

func outputError(err error) error {
	return fmt.Errorf("cannot write the output: %w", err)
}

// inputError is for a failure to read a file or a setting, which is bad usage unless we stopped waiting for it.
func inputError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return err
	}
	return usageError(err)
}

// blameContext makes an error that came of the context's end say why it ended, and be of that kind.
func blameContext(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	switch {
	case cause == nil || !errors.Is(err, ctx.Err()):
		return err
	case errors.Is(err, cause): // it says so already, but an error can match a cause that errors.As cannot reach
		return kindedError{kindOf(cause), err}
	}
	return fmt.Errorf("%w: %w", cause, err)
}

func kindOf(err error) kind {
	kinded, isKinded := errors.AsType[kindedError](err)
	switch {
	case errors.Is(err, kiruna.ErrOutcomeUnknown): // before all else: the caller must look before trying again
		return kindUnknown
	case errors.Is(err, drain.ErrCancelled): // before a timeout, which invites a second try
		return kindFailed
	case isKinded:
		return kinded.kind
	case errors.Is(err, kiruna.ErrHeld):
		return kindHeld
	case errors.As(err, new(*kiruna.UpdateError)), errors.As(err, new(*kiruna.RestartError)), errors.As(err, new(*kiruna.CrashLoopError)),
		errors.As(err, new(*canary.Failure)):
		return kindFailed
	case errors.Is(err, kiruna.ErrNotFound):
		return kindNotFound
	}
	return kindError
}

// advisedError carries lines that say how things stand, and what to do next.
type advisedError struct {
	error
	advice []string
}

func (e advisedError) Unwrap() error { return e.error }

// advise adds lines of advice after any that err has. Nil stays nil.
func advise(err error, advice ...string) error {
	if err == nil {
		return nil
	}
	return advisedError{err, append(adviceOf(err), advice...)}
}

// adviseIfStopped adds advice to an error only if the command's context has ended.
func adviseIfStopped(ctx context.Context, err error, advice ...string) error {
	if ctx.Err() == nil {
		return err
	}
	return advise(err, advice...)
}

func adviceOf(err error) []string {
	advised, _ := errors.AsType[advisedError](err)
	return advised.advice
}

type errorJSON struct {
	Type     string        `json:"type"`
	Kind     string        `json:"kind"`
	ExitCode int           `json:"exit_code"`
	Error    string        `json:"error"`
	Advice   []string      `json:"advice,omitempty"`
	Problems []problemJSON `json:"problems,omitempty"`
}

// report prints how the command failed, if it did, and returns the exit code.
func (a *app) report(err error) int {
	if err == nil {
		return 0
	}
	kind, advice := kindOf(err), adviceOf(err)
	switch {
	case errors.Is(err, kiruna.ErrOutcomeUnknown):
		advice = append([]string{"The scheduler may have applied this, or may yet. Look before you repeat it."}, advice...)
	case errors.Is(err, kiruna.ErrJobUpdating) && len(advice) == 0:
		advice = []string{"Wait for the update that holds the job, or abort it. To find it:", a.suggest("update", "list", "--active")}
	case errors.Is(err, kiruna.ErrUnauthenticated):
		advice = append(advice, "Log in with --user and AURORA_PASSWORD, or with --kerberos.")
	}
	problems := problemsOf(err)
	for _, problem := range problems {
		a.out.Notef("%s", problem)
	}
	if len(problems) == 0 {
		a.out.Notef("kiruna: %v", err)
	}
	for _, line := range advice {
		a.out.Notef("%s", line)
	}
	a.out.Emit(errorJSON{"error", kind.name, kind.code, err.Error(), advice, problemsJSON(problems)})
	return kind.code
}

// suggest returns an indented command line that reaches the same scheduler as this one did.
func (a *app) suggest(args ...string) string {
	a.settings.Flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			args = append(args, flagArguments(f)...)
		}
	})
	return commandLine(args)
}

func flagArguments(f *pflag.Flag) []string {
	if f.NoOptDefVal != "" {
		return []string{"--" + f.Name + "=" + connect.ValueOf(f)}
	}
	return []string{"--" + f.Name, connect.ValueOf(f)}
}

var shellWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func commandLine(args []string) string {
	line := "  kiruna"
	for _, arg := range args {
		if !shellWord.MatchString(arg) {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		line += " " + arg
	}
	return line
}
