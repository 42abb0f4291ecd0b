package commit

import (
	"sync"
	"sync/atomic"
	"time"
)

// Volume is the file system under the store.
type Volume interface {
	// Check returns the bytes that are available, keeping the given number more
	// in reserve for when something else fills it.
	Check(ballast int64) (available int64)
	// NoSpace gives that reserve up.
	NoSpace()
}

const (
	measureEvery = 500 * time.Millisecond

	// The store works in units of 1/32 of its capacity, within these bounds. A
	// segment is one unit, as is the ballast, and a checkpoint follows two.
	minUnit = 128 << 10
	maxUnit = 16 << 20

	// reserveUnits are closed to queues that have a backlog. Messages that are
	// consumed at once pass through them, and compaction copies into them.
	reserveUnits = 8

	// entryBytes is about what a queue entry will add to the KV.
	entryBytes = 24
)

// room is what was last measured of the space for the store.
type room struct {
	measuring sync.Mutex

	unit     atomic.Int64
	used     atomic.Int64
	capacity atomic.Int64
	limit    atomic.Int64 // the count of bytes logged at which none will be free
}

func (l *Local) measure() {
	r := &l.room
	r.measuring.Lock()
	defer r.measuring.Unlock()
	logged, unit := int64(l.logged.Load()), r.unit.Load()
	used := l.disk.Size() + unit
	free := l.opts.Volume.Check(unit) - l.opts.MinFree
	if l.opts.MaxSize > 0 {
		free = min(free, l.opts.MaxSize-used)
	}
	r.used.Store(used)
	r.capacity.Store(max(used+free, 0))
	r.limit.Store(logged + free)

	fitting := int64(maxUnit)
	for fitting > minUnit && fitting > (used+free)/32 {
		fitting /= 2
	}
	if r.unit.Swap(fitting) != fitting && l.opts.SetSegmentSize != nil {
		l.opts.SetSegmentSize(fitting)
	}
}

// watchRoom measures the room, and while that is short has it freed sooner.
func (l *Local) watchRoom() error {
	if l.measure(); l.tight() && l.unsaved.Load() > 0 {
		l.hurry()
	}
	return nil
}

// Room returns the bytes that the store may still take, which can be less than
// none, and how many of them are only for queues that have no backlog.
func (l *Local) Room() (free, reserve int64) {
	free = l.room.limit.Load() - int64(l.logged.Load()) - entryBytes*l.disk.Resident() - l.disk.RetainedBodies().Unwritten()
	return free, reserveUnits * l.room.unit.Load()
}

// Usage returns the bytes that the store takes, and the most that it could.
func (l *Local) Usage() (used, capacity int64) { return l.room.used.Load(), l.room.capacity.Load() }

// tight reports whether a queue could be full for want of room that is dead.
func (l *Local) tight() bool {
	free, reserve := l.Room()
	return free-reserve < l.room.used.Load()/4
}

// slack returns how much dead space is cheaper to leave than to compact.
func (l *Local) slack() int64 {
	if l.opts.Slack != 0 {
		return l.opts.Slack
	}
	if l.tight() {
		return l.room.unit.Load()
	}
	return max(2*l.room.unit.Load(), l.room.used.Load()/8)
}
