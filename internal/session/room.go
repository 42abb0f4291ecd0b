package session

import "github.com/holdfast-mqtt/holdfast/internal/store"

// Storage is the room for stored queues on a node that persists.
type Storage interface {
	// Room returns the bytes that are free, and how many of them are only for
	// queues that have no backlog.
	Room() (free, reserve int64)
	// Behind reports whether it needs publishers to wait while it catches up.
	Behind() bool
}

const (
	// A sixteenth of the memory is closed to sessions that are offline, is the
	// most that QoS 0 may queue for one subscriber, and the most that may be
	// on its way to the log.
	memorySlices = 16

	// keepingUp is the backlog that a connected subscriber may always have in
	// memory, and at the least on disk.
	keepingUp = 16 << 10
	// reserveSlices is how many such subscribers the store's reserve is for.
	reserveSlices = 128

	minUncommitted = 512 << 10
)

func (h *Hub) slice() int64 { return h.Memory.Limit / memorySlices }

// uncommitted returns the bytes of records on their way to the log.
func (h *Hub) uncommitted() int64 { return h.pending() + h.drafted.Load() }

// countDraft tells the hub of a draft that is left waiting behind a commit. One
// is small, but when storage is slow every publisher has one.
func (c *Conn) countDraft() {
	size := 0
	if p := c.log.next; p != nil {
		size = p.size()
	}
	// What is in an outbox is in the memory of every replica, until it has been sent on.
	if p := c.log.committing; p != nil && p.posted && len(p.records) > maxProposal {
		size += len(p.records)
	}
	if size != c.drafted {
		c.hub.drafted.Add(int64(size - c.drafted))
		c.drafted = size
	}
}

// freeMemory returns the memory left to queues, counting what is on its way to them.
func (h *Hub) freeMemory() int64 { return h.Memory.Free() - h.uncommitted() }

// storageBehind reports whether publishers must wait for storage to catch up.
func (h *Hub) storageBehind() bool {
	return h.uncommitted()-h.strandedBytes() > h.mostUncommitted() || h.Storage != nil && h.Storage.Behind()
}

func (h *Hub) mostUncommitted() int64 { return max(h.slice(), minUncommitted) }

// full reports whether the subscriber's queue may not have more: it is at a limit
// of its policy, or has had its share of the place where it is kept.
func (s *subscriber) full(more store.Depth) bool {
	depth := s.depth()
	if s.atLimit(depth, more) {
		return true
	}
	if s.far {
		return s.report.Load() != nil || s.stored && s.exhausted()
	}
	h := s.hub
	if s.queue != nil && h.Storage != nil {
		held := depth.OnDisk()
		free, reserve := h.Storage.Room()
		free -= h.uncommitted()
		if !store.OverShare(held, more.OnDisk(), free-reserve) {
			return false
		}
		return held > max(reserve/reserveSlices, keepingUp) || free < more.OnDisk() || !s.online()
	}

	held, free := depth.InMemory(), h.freeMemory()
	if buffer := h.Memory.Buffer; buffer != nil && free > 0 {
		free += buffer.Free()
	}
	switch {
	case !store.OverShare(held, more.InMemory(), free-h.slice()):
		return false
	case s.online():
		return overShare(held, more.InMemory(), free)
	default:
		return s.queue != nil // a clean session that is offline has ended
	}
}

// exhausted reports whether the place where the queue is kept has no room at all.
func (s *subscriber) exhausted() bool {
	if s.stored && s.hub.Storage != nil {
		free, _ := s.hub.Storage.Room()
		return free <= 0
	}
	return s.hub.freeMemory() <= 0 && (!s.far || s.hub.Memory.Buffer == nil)
}

// overShare is [store.OverShare] for the memory of a connected subscriber.
func overShare(held, size, free int64) bool {
	return held+size > keepingUp && store.OverShare(held, size, free)
}

// tooFarBehind reports whether QoS 0 is dropped rather than kept in memory for a
// subscriber. All such messages share a quarter of the memory, so that what may be
// dropped never takes the room of what may not.
func (h *Hub) tooFarBehind(held, size int64) bool {
	return held > h.slice() || overShare(held, size, min(h.freeMemory(), h.Memory.Limit/4-h.Memory.Expendable()))
}
