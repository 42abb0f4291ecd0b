package broker

import (
	"math"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// memoryCap returns the most that the process may use: the least of its container's limit,
// its ulimit -d, and the machine's memory.
func memoryCap() config.Size {
	least := uint64(math.MaxInt64)
	for _, source := range []memlimit.Provider{memlimit.FromCgroup, dataLimit, memlimit.FromSystem} {
		if limit, err := source(); err == nil {
			least = min(least, limit)
		}
	}
	if least == math.MaxInt64 {
		return config.AmpleMemory
	}
	return config.Size(min(least, math.MaxInt)) // no more than it can address
}
