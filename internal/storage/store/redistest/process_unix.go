//go:build unix

package redistest

import (
	"os"
	"syscall"
)

func kill(p *os.Process) {
	if p.Signal(syscall.Signal(0)) == nil { // or its id may be another's by now
		_ = syscall.Kill(-p.Pid, syscall.SIGKILL)
	}
}

func freeze(p *os.Process, frozen bool) error {
	if frozen {
		return p.Signal(syscall.SIGSTOP)
	}
	return p.Signal(syscall.SIGCONT)
}
