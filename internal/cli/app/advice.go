package app

import (
	"context"
	"errors"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/hook"
	"github.com/kiruna-sdk/kiruna/observer"
	"github.com/kiruna-sdk/kiruna/roll"
)

// standardAdvice says what to do about an error, whichever command has met it. The first row that matches counts.
var standardAdvice = []struct {
	err     error
	advice  string
	command string // to suggest after it, if any
}{
	{hook.ErrKilled, "The command may have done its work. Look before you repeat it.", ""},
	{kiruna.ErrOutcomeUnknown, "The scheduler may have applied this, or may yet. Look before you repeat it.", ""},
	{roll.ErrOtherHosts, "Give --resume in place of the hosts to carry on, or name another file to begin a new roll.", ""},
	{roll.ErrCommandFailed, "Run this again to repeat the command, or give --succeeded HOST or --skip HOST.", ""},
	{roll.ErrCrashing, "Look at those hosts. To go on, run this again with --ignore-crashes ROLE/ENV/JOB.", ""},
	{roll.ErrNotBack, "Run this again to go on waiting, or with --skip HOST. The command is not repeated.", ""},
	{roll.ErrMarked, "Run this again once they are in service, or with --include-marked, or with --skip HOST.", ""},
	{kiruna.ErrNoCoordinator, "To restart without asking it, add --ignore-sla.", ""},
	{kiruna.ErrUnauthenticated, "Log in with --user and AURORA_PASSWORD, or with --kerberos.", ""},
	{kiruna.ErrJobUpdating, "Wait for the update that holds the job, or abort it. To find it:", "update list --active"},
	{observer.ErrNoProcess, "Name one with --process.", ""},
	{observer.ErrUnreachable, "If the observers listen elsewhere, give --observer-url or set AURORA_OBSERVER_URL.", ""},
	{observer.ErrSandboxGone, "Mesos deletes sandboxes as they age, and to free a host's disk.", ""},
}

// AdviceFor returns the standard advice for an error, and then the command's own. A command that has advice of its own
// knows better what to run next, so a row that suggests one gives way to it.
func (a *App) AdviceFor(err error) []string {
	own := ownAdvice(err)
	for _, row := range standardAdvice {
		switch {
		case !errors.Is(err, row.err):
			continue
		case row.command == "":
			return append([]string{row.advice}, own...)
		case len(own) == 0:
			return []string{row.advice, a.Suggest(strings.Fields(row.command)...)}
		}
	}
	return own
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
	return advisedError{err, append(ownAdvice(err), advice...)}
}

// AdviseIfStopped adds advice to an error only if the command's context has ended.
func AdviseIfStopped(ctx context.Context, err error, advice ...string) error {
	if ctx.Err() == nil {
		return err
	}
	return Advise(err, advice...)
}

// ownAdvice returns the lines that [Advise] has added.
func ownAdvice(err error) []string {
	advised, _ := errors.AsType[advisedError](err)
	return advised.advice
}
