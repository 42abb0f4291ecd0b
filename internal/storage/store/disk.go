package store

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// ErrDamaged is wrapped by the error for something stored that is missing or
// fails its checksum.
var ErrDamaged = errors.New("stored data is damaged")

const remedy = "run holdfast data verify, then repair or restore a backup"

// Disk is the message store and the queue index of a node that persists.
//
// Those that apply records use the queues and Drop, and stand still for Checkpoint. One
// other goroutine at a time calls Write, Reclaim and Tidy, scrubs and mends. The rest is safe for concurrent use.
type Disk struct {
	mem   *Memory
	log   Log
	kv    KV
	index index

	retained *RetainedBodies

	// A body's id is the position at which it was logged, plus idBase. A restore
	// raises that, as it keeps the ids and starts a new log.
	idBase uint64

	saved     atomic.Uint64 // the position of the last checkpoint written
	resident  atomic.Int64  // entries of queues that are in memory
	requeued  atomic.Int64  // entries that have changed queues, and are in no checkpoint
	changed   atomic.Int64  // queues that the next checkpoint has to gather
	failure   atomic.Pointer[error]
	reclaimed atomic.Int64 // the time by which expired bodies were last dropped

	hasPeers     bool
	fingerprints atomic.Bool
	suspects     suspects

	releasing sync.Mutex // held by those that apply, to add to released
	released  []refChange
	located   locatedBodies // only in a cluster, where one goroutine applies

	// The checkpointing goroutine's.
	format  uint64
	usage   map[Position]usage // by segment
	outlook map[Position]outlook
	garbage []garbage

	vacancy vacancy

	// removal is held to remove a segment, and for reading to read from any.
	removal sync.RWMutex
	pins    atomic.Int64
}

// OpenDisk reads what the store knows of itself from kv. With indexInMemory that
// includes the whole message index. The caller replays log from [Disk.Saved].
func OpenDisk(mem *Memory, log Log, kv KV, indexInMemory bool) (*Disk, error) {
	d := &Disk{mem: mem, log: log, kv: kv, index: diskIndex{kv}, usage: map[Position]usage{}, outlook: map[Position]outlook{}}
	d.format = firstFormat
	err := Scan(kv, keyHead, func(_ []byte, in *Decoder) {
		d.format = in.Uint()
		d.saved.Store(in.Uint())
		d.idBase = in.Uint()
	})
	if d.format < firstFormat || d.format > format {
		return nil, fmt.Errorf("the store is in format %d, and this build reads up to format %d; run the version of Holdfast that wrote it", d.format, format)
	}
	err = errors.Join(err,
		ScanNumbered(kv, keySegment, func(base uint64, in *Decoder) {
			d.usage[Position(base)] = usage{int64(in.Uint()), int64(in.Uint()), clock.Time(in.Uint())}
		}),
		scan(kv, Key(keyGarbage), Key(keyGarbage+1), func(key []byte, in *Decoder) bool {
			d.garbage = append(d.garbage, garbage{keyUint(key, 0), in.Uint(), keyUint(key, 1)})
			return true
		}))
	if err == nil {
		d.retained, err = openRetainedBodies(d)
	}
	if err == nil && indexInMemory {
		d.index, err = loadMemoryIndex(kv)
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

// Saved returns the position of the last checkpoint.
func (d *Disk) Saved() Position { return Position(d.saved.Load()) }

// Resident returns the number of queue entries that are in memory, and that a
// checkpoint would free.
func (d *Disk) Resident() int64 { return d.resident.Load() }

// Stretch returns about how many entries one checkpoint should write, and may collect.
// It follows the memory limit, since those are in memory meanwhile.
func (d *Disk) Stretch() int64 { return min(max(d.mem.Limit/512, MaxStretch/16), MaxStretch) }

// MaxStretch is the most that [Disk.Stretch] returns.
const MaxStretch = 256 << 10

// Size returns the room that the log and the KV take.
func (d *Disk) Size() int64 {
	size := d.kv.Size()
	for _, s := range d.log.Segments() {
		size += s.Size
	}
	return size
}

// Tidy gives back the room of what has been deleted from the KV.
func (d *Disk) Tidy() error { return d.kv.Tidy() }

// Err returns the first failure to read a queue. The queues are then not to be
// trusted, or saved.
func (d *Disk) Err() error {
	if err := d.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Fail notes such a failure.
func (d *Disk) Fail(err error) { d.failure.CompareAndSwap(nil, &err) }

// Locate gives an entry the id of its body, whose blob is at a position of the log.
func (d *Disk) Locate(e *Entry, pos Position, blob []byte) {
	e.ID, e.framing = MessageID(uint64(pos)+d.idBase), byte(len(blob)-int(e.Len))
	if d.fingerprints.Load() {
		d.located = append(d.located, located{e.ID, fingerprint(e.At, blob)})
	}
}

func (d *Disk) home(id MessageID) Position { return Position(uint64(id) - d.idBase) }

func (d *Disk) position(s *slot) Position {
	if s.moved != 0 {
		return s.moved
	}
	return d.home(s.id)
}

// indexed returns the first id that is too new for the index. Such a body has
// not been moved.
func (d *Disk) indexed() MessageID { return MessageID(d.saved.Load() + d.idBase) }

// Drop gives up the references of an entry that was popped.
func (d *Disk) Drop(e *Entry) {
	d.mem.Release(e.Msg)
	if e.saved() {
		d.releasing.Lock()
		d.released = append(d.released, refChange{id: e.ID, count: -1})
		d.releasing.Unlock()
	}
}

// Requeue returns an entry that can be pushed onto a queue, in place of one that was popped.
// It has no message, since it may be long before that is wanted.
func (d *Disk) Requeue(e Entry) Entry {
	d.Drop(&e)
	d.requeued.Add(1)
	e.Msg = nil
	return e.Copy()
}

// Requeued returns how many checkpoints' worth of entries have been requeued, and not yet
// written. They add next to nothing to the log, so nothing else shows how fast they come.
func (d *Disk) Requeued() int64 { return d.requeued.Load() / (d.Stretch() / 16) }

// checkpointQueues is how many changed queues are worth a checkpoint. Commits wait while those are
// gathered, for some microseconds each, and a fleet changes very many with little log.
const checkpointQueues = 32 << 10

// QueueChanged counts a queue's first change since the last checkpoint.
func (d *Disk) QueueChanged() { d.changed.Add(1) }

// QueuesSaved starts that count afresh, once they have been gathered or loaded.
func (d *Disk) QueuesSaved() { d.changed.Store(0) }

// Changed returns how many checkpoints' worth of queues have had one.
func (d *Disk) Changed() int64 { return d.changed.Load() / checkpointQueues }

// Pin keeps every segment until unpin is called.
func (d *Disk) Pin() (unpin func()) {
	d.removal.RLock()
	defer d.removal.RUnlock()
	d.pins.Add(1)
	return sync.OnceFunc(func() { d.pins.Add(-1) })
}
