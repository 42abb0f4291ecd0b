//go:build unix

package listen

import (
	"math"

	"golang.org/x/sys/unix"
)

// MaxFiles returns the number of descriptors that the process may have open.
// The Go runtime has already raised it as far as it may.
func MaxFiles() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
