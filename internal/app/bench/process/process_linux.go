package process

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Read returns the usage of a process.
//
// CPU time comes from the process's CPU clock, which counts nanoseconds and lags
// by at most one scheduler tick for each thread that is running. /proc/PID/stat
// has the same time cut down to hundredths of a second, twice.
func Read(pid int) (Usage, error) {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err != nil {
		return Usage{}, fmt.Errorf("cannot watch process %d (%w); give the id of a broker running on this machine", pid, err)
	}
	var size, resident int64
	if _, err := fmt.Sscan(string(statm), &size, &resident); err != nil {
		return Usage{}, fmt.Errorf("reading the memory of process %d: %w", pid, err)
	}
	// This is the id that clock_getcpuclockid(3) gives.
	const schedulerClock = 2
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &cpu); err != nil {
		return Usage{}, fmt.Errorf("cannot read the CPU clock of process %d (%w); give the id of a process, not a thread", pid, err)
	}
	written, err := field(pid, "io", "write_bytes")
	return Usage{CPU: time.Duration(cpu.Nano()), Resident: resident * int64(os.Getpagesize()), Written: written, Private: err != nil}, nil
}

// PeakResident returns the most memory that a process has ever had resident, in
// bytes. The kernel keeps the figure, so no spike falls between samples.
func PeakResident(pid int) (int64, error) {
	kib, err := field(pid, "status", "VmHWM")
	return kib << 10, err
}

// field reads a number from one of a process's files of "name: value" lines.
func field(pid int, file, name string) (n int64, err error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err != nil {
		return 0, fmt.Errorf("cannot watch process %d: %w", pid, err)
	}
	_, rest, _ := strings.Cut(string(text), "\n"+name+":")
	if _, err := fmt.Sscan(rest, &n); err != nil {
		return 0, fmt.Errorf("reading %s of process %d: %w", name, pid, err)
	}
	return n, nil
}
