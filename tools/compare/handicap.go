package main

import (
	"fmt"
	"os/exec"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
)

// occupy keeps a core busy until it is stopped or this program ends. The scheduler then
// gives a broker on that core about half of it.
func occupy(cpu int) (stop func(), err error) {
	argv := launch.OnCPU(cpu, "sh", "-c", "while kill -0 $PPID; do :; done")
	cmd := exec.Command(argv[0], argv[1:]...)
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("occupying core %d: %w", cpu, err)
	}
	return func() {
		_ = cmd.Process.Kill() // which is then all that Wait has to report
		_ = cmd.Wait()
	}, nil
}

// allowance is the share of its core that a broker can have.
func (o options) allowance() float64 {
	if o.handicap {
		return 0.5
	}
	return 1
}
