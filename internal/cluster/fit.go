package cluster

import (
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// shortfall is an image that a node has turned down for lack of room.
type shortfall struct {
	needed, free int64
	until        time.Duration // when it has evidently stopped asking for that
}

// shortfallLasts is longer than a replica waits before it asks again.
const shortfallLasts = 10 * time.Second

// Fits counts the room that the wipe gives back. A copy that filled the store would be of no
// use, and would have cost the replica what it had.
func (h host) Fits(group int, size int64) bool {
	if group == controlGroup || h.storage == nil || !guard.Fit.On() {
		return true
	}
	free, _ := h.storage.Room()
	if size > free {
		free += h.state.ImageSizes()[group]
	}
	s := &h.shortfalls[group]
	if size == 0 || size <= free {
		*s = shortfall{}
		return true
	}
	if s.until <= h.now {
		h.log.Warn("no room to copy a shard; free some disk space, or raise persistence.max_size", "shard", group, "needed_bytes", size, "free_bytes", max(free, 0))
	}
	*s = shortfall{needed: size, free: max(free, 0), until: h.now + shortfallLasts}
	return false
}

func (n *Node) roomFaults() []inspect.Fault {
	var count int
	var needed, free int64
	for group := range shard.Count {
		if s := n.shortfalls[group]; s.until > n.now {
			count, needed, free = count+1, needed+s.needed, max(free, s.free)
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
