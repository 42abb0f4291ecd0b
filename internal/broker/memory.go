package broker

import (
	"math"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/session"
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

// LimitHeap has the garbage collector work harder as the process nears the memory that it
// may use, where it would let the heap double past that. It is for a process that is only
// a broker, and leaves a GOMEMLIMIT alone.
func LimitHeap() {
	if os.Getenv("GOMEMLIMIT") == "" {
		// The rest is for the program itself, sockets, and what is allocated during a collection.
		debug.SetMemoryLimit(int64(memoryCap()) / 3 * 2)
	}
}

// fitLimits returns the limits for a process that has its memory and so many files.
func (b *Broker) fitLimits(files int) (_ config.Limits, maxSockets int) {
	limits, maxSockets := fitToFiles(b.cfg.Limits.Within(b.memoryCap, b.cfg.Cluster.Address != ""), files, b.log)
	// A socket takes its memory before its CONNECT can be refused.
	return limits, min(maxSockets, int(limits.MaxConnectionBytes/session.ConnectionBytes)+spareSockets)
}
