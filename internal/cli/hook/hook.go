// Package hook runs the commands that users give to --gate, --post-drain and --exec.
package hook

import (
	"context"
	"os"
)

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
	return err
}
