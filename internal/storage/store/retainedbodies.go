package store

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// RetainedBodies keeps the bodies of retained messages in the KV, so that their memory follows
// their topics. It is safe for concurrent use. A nil one, which is that of a node without a
// disk, leaves every body in memory.
//
// A body is written by the first checkpoint that finds it held, and then leaves memory. It is
// deleted by the first that finds it released. So a topic that changes often costs the KV one body
// for each checkpoint. Ids only grow, so the KV has no need to merge new bodies with old ones.
//
// A shard holds its messages, and stores what [Retained.Save] gives it. In a cluster, the node's
// copy of the facts holds them too, with those of the shards that the node has no replica of. That
// does not outlast the process, so the bodies that no shard loads are deleted after a start.
type RetainedBodies struct {
	disk      *Disk
	unwritten atomic.Int64 // the memory of those that wait, or are being written

	mu       sync.Mutex // a leaf
	lastID   uint64
	waiting  map[*Retained]struct{}
	released map[uint64]release // by id, since the last checkpoint or while pinned
	pins     []uint64           // the numbers of those that are open, ascending
	lastPin  uint64

	// Until the first checkpoint: the ids that the KV has, ascending, and which have been loaded.
	listed []uint64
	loaded []bool
}

// release is a message that has lost a holder.
type release struct {
	message *Retained
	lastPin uint64 // those up to this one may still read it
}

func openRetainedBodies(d *Disk) (*RetainedBodies, error) {
	b := &RetainedBodies{disk: d, waiting: map[*Retained]struct{}{}, released: map[uint64]release{}}
	err := ScanNumbered(d.kv, keyRetainedID, func(id uint64, _ *Decoder) {
		b.listed = append(b.listed, id)
		b.lastID = id
	})
	b.loaded = make([]bool, len(b.listed))
	return b, err
}

// RetainedBodies returns those of a disk, which may be nil.
func (d *Disk) RetainedBodies() *RetainedBodies {
	if d == nil {
		return nil
	}
	return d.retained
}

func (b *RetainedBodies) takes(body *Body) bool {
	return b != nil && len(body.Props)+len(body.Payload) > maxResident
}

// New copies a body into a retained message, which nothing holds yet.
func (b *RetainedBodies) New(version uint64, origin string, body *Body) *Retained {
	r := &Retained{Version: version, length: uint32(body.Len()), sum: sumOf(body), qos: body.QoS, pageable: b.takes(body)}
	r.setNames(body.Topic, origin)
	r.setLifetime(body.At, body.Expires)
	r.msg.Store(Copy(body))
	return r
}

// SizeOf returns the size that New's message would have.
func (b *RetainedBodies) SizeOf(origin string, body *Body) RetainedSize {
	return retainedSize(len(body.Topic)+len(origin), body.Len(), b.takes(body))
}

// Hold keeps the body of a message, which may be nil, until it is released as often.
func (b *RetainedBodies) Hold(r *Retained) {
	if r == nil || !r.pageable {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	r.holders++
	if r.holders == 1 && r.id == 0 {
		b.waiting[r] = struct{}{}
		b.unwritten.Add(r.bodyMemory())
	}
}

// Release undoes Hold.
func (b *RetainedBodies) Release(r *Retained) {
	if r == nil || !r.pageable {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	r.holders--
	switch {
	case r.holders < 0:
		panic("store: retained message released more often than held")
	case r.id != 0:
		b.released[r.id] = release{message: r, lastPin: b.lastPin}
	case r.holders == 0:
		delete(b.waiting, r)
		b.unwritten.Add(-r.bodyMemory())
	}
}

func (r *Retained) bodyMemory() int64 { return int64(r.length) + messageOverhead }

// Pin keeps every body that is held now, until unpin is called.
func (b *RetainedBodies) Pin() (unpin func()) {
	if b == nil {
		return func() {}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastPin++
	pin := b.lastPin
	b.pins = append(b.pins, pin)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.pins = slices.DeleteFunc(b.pins, func(other uint64) bool { return other == pin })
	}
}

// Unwritten returns the memory that checkpoints have yet to free, and the room that they will take for it.
func (b *RetainedBodies) Unwritten() int64 {
	if b == nil {
		return 0
	}
	return b.unwritten.Load()
}

// Backlog returns how many checkpoints' worth of bodies are in memory. It follows the memory limit.
func (b *RetainedBodies) Backlog() int64 {
	if b == nil {
		return 0
	}
	return b.Unwritten() / min(max(b.disk.mem.Limit/32, 1<<20), 8<<20)
}

// unsaved reports whether a checkpoint may have bodies to write or delete.
func (b *RetainedBodies) unsaved() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting)+len(b.released)+len(b.listed) > 0
}

// maxWritten bounds the memory of a checkpoint that finds far more than a backlog, as after a store
// of format 1 is loaded. The messages that are left over keep their bodies with them meanwhile.
const maxWritten = 32 << 20

// gather adds to a checkpoint the bodies that are to be written or deleted.
func (b *RetainedBodies) gather(c *Checkpoint) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// Subscribers read in the order of topics, and so find neighbours together.
	c.retained = slices.SortedFunc(maps.Keys(b.waiting), func(x, y *Retained) int {
		return cmp.Or(strings.Compare(x.Topic(), y.Topic()), cmp.Compare(x.Version, y.Version))
	})
	b.waiting = map[*Retained]struct{}{}
	var size int64
	for i, r := range c.retained {
		if size >= maxWritten {
			for _, left := range c.retained[i:] {
				b.waiting[left] = struct{}{}
			}
			c.retained = c.retained[:i]
			break
		}
		size += r.bodyMemory()
		b.lastID++
		r.id = b.lastID
	}
	unwanted := b.takeUnwanted()
	c.Later(func() {
		for _, r := range c.retained {
			c.Set(Key(keyRetainedID, r.id), []byte{}, nil)
			c.Set(Key(keyRetainedBody, r.id), nil, r.Resident())
		}
		for _, id := range unwanted {
			c.Delete(Key(keyRetainedID, id))
			c.Delete(Key(keyRetainedBody, id))
		}
	})
}

// takeUnwanted returns the ids of the bodies that nothing holds or pins.
func (b *RetainedBodies) takeUnwanted() (ids []uint64) {
	for i, id := range b.listed {
		if !b.loaded[i] {
			ids = append(ids, id)
		}
	}
	b.listed, b.loaded = nil, nil

	oldestPin := uint64(math.MaxUint64)
	if len(b.pins) > 0 {
		oldestPin = b.pins[0]
	}
	pinned := map[uint64]release{}
	for id, r := range b.released {
		switch {
		case r.message.holders > 0:
		case r.lastPin >= oldestPin:
			pinned[id] = r
		default:
			ids = append(ids, id)
		}
	}
	b.released = pinned
	return ids
}

// pageOut follows the writing of a checkpoint.
func (b *RetainedBodies) pageOut(written []*Retained) {
	for _, r := range written {
		r.msg.Store(nil)
		b.unwritten.Add(-r.bodyMemory())
	}
}

// Retained returns the messages whose bodies the checkpoint writes.
func (c *Checkpoint) Retained() []*Retained { return c.retained }

// apart stands where a body has its QoS and retain flag, if the body has a key of its own.
const apart = 8

// Save has a checkpoint store the message under a key. The second form needs format 2 of the shards.
//
//	| version | origin | body |
//	| version | origin | 8 | id | length | sum | QoS | at | expires |
func (r *Retained) Save(c *Checkpoint, key []byte) {
	value := AppendBytes(AppendUint(nil, r.Version), r.Origin())
	if r.id == 0 {
		c.Set(key, value, r.Resident())
		return
	}
	times := cmp.Or(r.lifetime, &lifetime{})
	c.Set(key, AppendUint(value, apart, r.id, uint64(r.length), uint64(r.sum), uint64(r.qos), uint64(times.at), uint64(times.expires)), nil)
}

// Load reads what [Retained.Save] stored for a topic in the last checkpoint. It returns nil if that is malformed.
func (b *RetainedBodies) Load(topic []byte, d *Decoder) *Retained {
	version, origin := d.Uint(), d.Text()
	if !d.Take(apart) {
		var body Body
		body.Decode(d)
		if d.Err() != nil {
			return nil
		}
		return b.New(version, origin, &body)
	}
	r := &Retained{Version: version, id: d.Uint(), length: uint32(d.Uint()), sum: uint32(d.Uint()), qos: byte(d.Uint()), pageable: true}
	r.setNames(topic, origin)
	r.setLifetime(clock.Time(d.Uint()), clock.Time(d.Uint()))
	if d.Err() != nil || b == nil || r.qos > 2 || len(topic) == 0 || len(topic) > math.MaxUint16 {
		d.Fail()
		return nil
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if earlier, ok := b.released[r.id]; ok { // its shard has been emptied, and is loaded again
		return earlier.message
	}
	i, found := slices.BinarySearch(b.listed, r.id)
	if !found || b.loaded[i] {
		d.Fail()
		return nil
	}
	b.loaded[i] = true
	return r
}
