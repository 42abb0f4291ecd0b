package broker

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// LimitHeap has the garbage collector work harder where it would let the heap double: as the
// process nears the memory that it may use, and while the heap is small. It is for a process
// that is only a broker, and leaves a GOMEMLIMIT or a GOGC alone.
func LimitHeap() {
	if os.Getenv("GOMEMLIMIT") == "" {
		// The rest is for the program itself, sockets, and what is allocated during a collection.
		debug.SetMemoryLimit(int64(memoryCap()) / 3 * 2)
	}
	if os.Getenv("GOGC") == "" {
		followHeap()
	}
}

// The first part of a heap is mostly sessions and retained topics, which stay, and passing a message
// makes next to no garbage. So it may grow by only ampleGarbage between collections. A heap beyond
// smallHeap is a fleet's, which makes much when it reconnects: that part may double.
const (
	ampleGarbage = 64 << 20
	smallHeap    = 256 << 20
)

// heapGrowth returns that as a GOGC.
func heapGrowth(live uint64) int {
	garbage := ampleGarbage + live - min(live, smallHeap)
	return int(min(100*garbage/max(live, 1), 100))
}

// followHeap sets the growth now, and again after each collection.
func followHeap() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(heapGrowth(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), func(struct{}) { followHeap() }, struct{}{})
}
