//go:build unix

package hook

import (
	"context"
	"os/exec"
	"syscall"
	"time"
)

// grace is how long a hook has between SIGTERM and SIGKILL.
const grace = 2 * time.Second

// shellCommand returns the command, and a function that kills what is left of it after it was stopped.
func shellCommand(ctx context.Context, line string) (cmd *exec.Cmd, cleanUp func()) {
	cmd = exec.CommandContext(ctx, "/bin/sh", "-c", line)
	// In a session of its own it can be signalled as a group, and a prompt on /dev/tty fails rather than hangs.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	signal := func(s syscall.Signal) error { return syscall.Kill(-cmd.Process.Pid, s) }

	var deadline time.Time
	cmd.WaitDelay = grace
	cmd.Cancel = func() error {
		deadline = time.Now().Add(grace)
		return signal(syscall.SIGTERM)
	}
	return cmd, func() {
		if deadline.IsZero() { // it never started, or ended by itself
			return
		}
		for signal(0) == nil && time.Now().Before(deadline) { // the shell's children may still be tidying up
			time.Sleep(20 * time.Millisecond)
		}
		_ = signal(syscall.SIGKILL) // fails if none is left
	}
}
