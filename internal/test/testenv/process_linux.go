package testenv

import (
	"os/exec"
	"syscall"
)

// dieWithParent keeps a server from outliving a test binary that panics or times out, and so runs no cleanups.
func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
