package delivery

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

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

	minUncommitted = 2 * turn.FullBytes
)

// Room says how much more a node can take. It is safe for concurrent use.
type Room struct {
	// Drafted is the bytes of records that connections have yet to propose.
	Drafted atomic.Int64
	// Stranded is the most of the uncommitted bytes that can be waiting for shards which nobody
	// serves. Those may wait for hours, so they must not take the room of what goes elsewhere.
	Stranded atomic.Int64

	scheduler *turn.Scheduler
	memory    *store.Memory
	storage   Storage
	starved   atomic.Bool // one that keeps up has been refused memory
}

func (r *Room) init(opts Options) {
	r.scheduler, r.memory, r.storage = opts.Scheduler, opts.Memory, opts.Storage
}

func (r *Room) slice() int64 { return r.memory.Limit / memorySlices }

// Uncommitted returns the bytes of records on their way to the log.
func (r *Room) Uncommitted() int64 { return r.scheduler.Log.Pending() + r.Drafted.Load() }

func (r *Room) mostUncommitted() int64 { return max(r.slice(), minUncommitted) }

// freeMemory returns the memory left to queues, counting what is on its way to them.
func (r *Room) freeMemory() int64 { return r.memory.Free() - r.Uncommitted() }

// Congested reports whether too much is on its way to the log.
func (r *Room) Congested() bool { return r.Uncommitted()-r.Stranded.Load() > r.mostUncommitted() }

// Behind reports whether publishers must wait for storage to catch up.
func (r *Room) Behind() bool { return r.Congested() || r.storage != nil && r.storage.Behind() }

// MayStrand reports whether a message may be sent to a shard that nobody serves. Once half of
// the room for what is uncommitted is taken, it stays with its publisher.
func (r *Room) MayStrand(more store.Depth) bool {
	return r.Uncommitted()+more.Bytes <= r.mostUncommitted()/2
}

// MayStore reports whether a connection may add a message to its own session now.
func (r *Room) MayStore(body *store.Body) bool {
	return !r.Behind() && (body.Len() <= keepingUp || r.storage != nil || r.freeMemory() > 0)
}

// Reserve adds the size of a message that is about to be brought into memory to a count of such
// bytes, if there is room. Each reader gets its own copy, so a large one may take only half of what
// is free, which leaves room for those that are smaller.
func (r *Room) Reserve(reserved *atomic.Int64, size int64) bool {
	taken := r.memory.Used() + reserved.Add(size) - size
	if size > keepingUp && taken > r.slice() && size > (r.memory.Limit-taken-2*r.slice())/2 {
		reserved.Add(-size)
		r.starved.Store(true)
		return false
	}
	return true
}

// takeStarved reports whether subscribers who keep up go without memory: they have been refused
// it since the last call, or the room for QoS 0 is nearly used up.
func (r *Room) takeStarved() bool {
	return r.starved.Swap(false) || r.memory.Expendable() >= r.memory.Limit/4-r.slice()
}

// overShare is [store.OverShare] for the memory of a connected subscriber.
func overShare(held, size, free int64) bool {
	return held+size > keepingUp && store.OverShare(held, size, free)
}

// tooFarBehind reports whether QoS 0 is dropped rather than kept in memory for a
// subscriber. All such messages share a quarter of the memory, so that what may be
// dropped never takes the room of what may not.
func (r *Room) tooFarBehind(held, size int64) bool {
	return held > r.slice() || overShare(held, size, min(r.freeMemory(), r.memory.Limit/4-r.memory.Expendable()))
}

// ChangesBehind reports whether so many queues have changed that more should wait for a checkpoint.
// Nothing is applied while that gathers them, and a node that stood still for long would lose its lease.
func (r *Router) ChangesBehind() bool { return r.Disk != nil && r.Disk.Changed() >= 2 }
