package capacity

import (
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// shortfallLasts is longer than a replica waits before it asks again.
const shortfallLasts = 10 * time.Second

// Fit turns down the snapshots that a node has no room for. A copy that filled the store would be
// of no use, and would have cost the replica what it had.
type Fit struct {
	Options
	storage    Storage
	shortfalls [shard.Count]shortfall
}

// shortfall is a snapshot that has been turned down.
type shortfall struct {
	needed, free int64
	until        time.Duration // when the node has evidently stopped asking for that
}

// Fits reports whether there is room for so many bytes in place of a shard's.
func (f *Fit) Fits(group int, size int64) bool {
	if f.storage == nil || !guard.Fit.On() {
		return true
	}
	free, _ := f.storage.Room()
	if size > free {
		free += f.Sizes()[group]
	}
	s := &f.shortfalls[group]
	if size == 0 || size <= free {
		*s = shortfall{}
		return true
	}
	free = max(free, 0)
	if s.until <= f.View.Now {
		f.Logger.Warn("no room to copy a shard; free some disk space, or raise persistence.max_size", "shard", group, "needed_bytes", size, "free_bytes", free)
	}
	*s = shortfall{needed: size, free: free, until: f.View.Now + shortfallLasts}
	return false
}

func (f *Fit) faults() []inspect.Fault {
	var count int
	var needed, free int64
	for _, s := range f.shortfalls {
		if s.until > f.View.Now {
			count++
			needed += s.needed
			free = max(free, s.free)
		}
	}
	if count == 0 {
		return nil
	}
	const mebibyte = 1 << 20
	return []inspect.Fault{{
		Kind:   inspect.FaultNoRoom,
		Cause:  fmt.Sprintf("it has no room to copy %d of its shards, which take about %.1f MiB where %.1f MiB are free", count, float64(needed)/mebibyte, float64(free)/mebibyte),
		Remedy: "free some space on its disk or raise its persistence.max_size, and the copying goes on by itself",
	}}
}
