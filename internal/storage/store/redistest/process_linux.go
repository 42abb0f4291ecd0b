package redistest

import (
	"os/exec"
	"syscall"
)

// isolate gives the server a process group, so that kill reaches the children
// that it forks to rewrite its files, and has it die with a test that panics.
func isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
