package operate

import (
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// Go treats a SIGSEGV from outside as a fatal error, which ends a program as a panic does.
// An exit status of 2 would tell systemd that the settings are wrong, and not to restart.
func TestACrashEndsByASignal(t *testing.T) {
	b := rig.New(t)
	b.Ulimit = "-c 0"
	b.Start()
	b.Signal(syscall.SIGSEGV)
	if status := b.Wait(); status != -1 || !strings.Contains(b.Output(), "goroutine ") {
		t.Errorf("exit status %d, want an end by a signal, after the stacks", status)
	}
}
