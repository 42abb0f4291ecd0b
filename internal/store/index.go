package store

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
)

// The message index says where each body is and how many references it has, as
// of the last checkpoint. It is kept in pages, one for each 32 KiB of ids. Bodies
// that were logged together tend to be released together, so a page costs a
// hundred of them one read and one write.
const pageShift = 15

func pageOf(id MessageID) uint64 { return uint64(id) >> pageShift }

// slot is the index's entry for one body.
type slot struct {
	id      MessageID
	refs    int64
	length  uint32
	moved   Position   // where it is, or zero while that is where it was logged
	expires clock.Time // when it may be dropped whatever holds it; zero for never
}

// page is slots in order of id.
//
//	| id, less the one before | references | length | moved | expires | …
type page []slot

func (p page) encode() []byte {
	if len(p) == 0 {
		return nil
	}
	b, prev := make([]byte, 0, 8+8*len(p)), MessageID(0)
	for _, s := range p {
		b, prev = AppendUint(b, uint64(s.id-prev), uint64(s.refs), uint64(s.length), uint64(s.moved), uint64(s.expires)), s.id
	}
	return b
}

func decodePage(d *Decoder, p page) page {
	for id := MessageID(0); d.More(); {
		id += MessageID(d.Uint())
		p = append(p, slot{id, int64(d.Uint()), uint32(d.Uint()), Position(d.Uint()), clock.Time(d.Uint())})
	}
	return p
}

func (p page) find(id MessageID) (int, bool) {
	return slices.BinarySearchFunc(p, id, func(s slot, id MessageID) int { return cmp.Compare(s.id, id) })
}

// index reads the pages. Both kinds are stored alike in the KV, so a restart can
// switch between them. It is safe for concurrent use.
type index interface {
	// read appends the slots of a page, which may have none, to p.
	read(n uint64, p page) (page, error)
	// wrote says that the KV now has these pages; a nil one is deleted.
	wrote(pages map[uint64][]byte)
}

// diskIndex reads from the KV, and so takes a fixed amount of memory.
type diskIndex struct{ kv Reader }

func (x diskIndex) read(n uint64, p page) (page, error) {
	err := scan(x.kv, Key(keyPage, n), Key(keyPage, n+1), func(_ []byte, d *Decoder) bool {
		p = decodePage(d, p)
		return false
	})
	return p, err
}

func (diskIndex) wrote(map[uint64][]byte) {}

// memoryIndex keeps a copy of every page: about 10 bytes for each message.
type memoryIndex struct {
	mu    sync.RWMutex
	pages map[uint64][]byte
}

func loadMemoryIndex(kv Reader) (*memoryIndex, error) {
	x := &memoryIndex{pages: map[uint64][]byte{}}
	return x, kv.Scan(Key(keyPage), Key(keyPage+1), func(key, value []byte) bool {
		x.pages[keyUint(key, 0)] = bytes.Clone(value)
		return true
	})
}

func (x *memoryIndex) read(n uint64, p page) (page, error) {
	x.mu.RLock()
	d := NewDecoder(x.pages[n])
	x.mu.RUnlock()
	p = decodePage(&d, p)
	return p, d.Err()
}

func (x *memoryIndex) wrote(pages map[uint64][]byte) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for n, value := range pages {
		if value == nil {
			delete(x.pages, n)
		} else {
			x.pages[n] = value
		}
	}
}
