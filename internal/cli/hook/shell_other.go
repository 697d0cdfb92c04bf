//go:build !unix

package hook

import (
	"context"
	"os/exec"
)

// shellCommand returns the command. There are no process groups here, so only the shell itself can be stopped.
func shellCommand(ctx context.Context, line string) (cmd *exec.Cmd, cleanUp func()) {
	return exec.CommandContext(ctx, "cmd", "/C", line), func() {}
}
