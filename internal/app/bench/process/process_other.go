//go:build !linux

package process

import (
	"errors"
	"fmt"
)

// Read fails with [errors.ErrUnsupported].
func Read(pid int) (Usage, error) {
	return Usage{}, fmt.Errorf("cannot watch process %d (%w); only Linux can, so leave the process id out", pid, errors.ErrUnsupported)
}

// PeakResident fails with [errors.ErrUnsupported].
func PeakResident(pid int) (int64, error) {
	return 0, fmt.Errorf("cannot watch process %d (%w); only Linux can", pid, errors.ErrUnsupported)
}
