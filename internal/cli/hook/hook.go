// Package hook runs the commands that users give to --gate, --post-drain and --exec.
package hook

import (
	"context"
	"errors"
	"os"
	"os/exec"

	"github.com/kiruna-sdk/kiruna"
)

// The shell's own exit codes. It gives 128 + n if signal n ended what it ran, and there are 64 signals.
const (
	cannotRun   = 126
	firstSignal = 128 + 1
	lastSignal  = 128 + 64
)

// ErrKilled means that a signal ended a hook, so nobody knows how much of its work it did. An error that matches it
// matches [kiruna.ErrOutcomeUnknown] too.
var ErrKilled = errors.New("ended by a signal")

type killedError struct{ exit *exec.ExitError }

func (e killedError) Error() string   { return ErrKilled.Error() + " (" + e.exit.Error() + ")" }
func (e killedError) Unwrap() []error { return []error{ErrKilled, kiruna.ErrOutcomeUnknown} }

// Run runs a command line in the shell, with env added to the environment and all its output on out. It has no input
// and no terminal. If ctx ends first, the command is stopped with all that it started, and the error is the cause.
func Run(ctx context.Context, line string, env []string, out *os.File) error {
	cmd, cleanUp := shellCommand(ctx, line)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = out, out
	err := cmd.Run()
	if err != nil && ctx.Err() != nil {
		cleanUp()
		return context.Cause(ctx)
	}
	exit, ok := errors.AsType[*exec.ExitError](err)
	if ok && (!exit.Exited() || firstSignal <= exit.ExitCode() && exit.ExitCode() <= lastSignal) {
		return killedError{exit}
	}
	return err
}

// SaidNo reports whether a hook ran to its end and failed. One that was killed or could not be run gave no answer.
func SaidNo(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() < cannotRun
}
