//go:build !unix

package listen

import "math"

// MaxFiles returns the number of descriptors that the process may have open.
func MaxFiles() int { return math.MaxInt32 }
