package store

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// The message index says where each body is and how many references it has, as
// of the last checkpoint. It is kept in pages, one for each 32 KiB of ids. Bodies
// that were logged together tend to be released together, so a page costs a
// hundred of them one read and one write.
const pageShift = 15

func pageOf(id MessageID) uint64 { return uint64(id) >> pageShift }

// slot is the index's entry for one body.
type slot struct {
	Fingerprint // its Length is always known
	id          MessageID
	refs        int64
	moved       Position   // where it is, or zero while that is where it was logged
	expires     clock.Time // when it may be dropped whatever holds it; zero for never
	lost        bool       // it is damaged, and no peer had it
}

// page is slots in order of id. It takes the second form, which needs format 2, only if one
// of them has a fingerprint or is lost. No id is zero.
//
//	| (id, less the one before | references | length | moved | expires) … |
//	| 0 | (id, less the one before | references<<1 + lost | fingerprint | moved | expires) … |
type page []slot

func (p page) extended() bool {
	return slices.ContainsFunc(p, func(s slot) bool { return s.known() || s.lost })
}

func (p page) encode() []byte {
	if len(p) == 0 {
		return nil
	}
	b, extended := make([]byte, 0, 8+14*len(p)), p.extended()
	if extended {
		b = append(b, 0)
	}
	var prev slot
	for _, s := range p {
		b = AppendUint(b, uint64(s.id-prev.id))
		if extended {
			b = s.Append(AppendUint(b, uint64(s.refs)<<1|Bit(s.lost)), prev.Fingerprint)
		} else {
			b = AppendUint(b, uint64(s.refs), uint64(s.Length))
		}
		b, prev = AppendUint(b, uint64(s.moved), uint64(s.expires)), s
	}
	return b
}

func decodePage(d *Decoder, p page) page {
	extended := d.Take(0)
	for s := (slot{}); d.More(); p = append(p, s) {
		s.id += MessageID(d.Uint())
		if refs := d.Uint(); extended {
			s.refs, s.lost, s.Fingerprint = int64(refs>>1), refs&1 != 0, DecodeFingerprint(d, s.Fingerprint)
		} else {
			s.refs, s.Length = int64(refs), uint32(d.Uint())
		}
		s.moved, s.expires = Position(d.Uint()), clock.Time(d.Uint())
	}
	return p
}

func (p page) slots() []*slot {
	slots := make([]*slot, len(p))
	for i := range p {
		slots[i] = &p[i]
	}
	return slots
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

// memoryIndex keeps a copy of every page: about 10 bytes for each message, or 15 with fingerprints.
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
