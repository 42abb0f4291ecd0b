package store

import (
	"cmp"
	"errors"
	"slices"
	"sync"
)

// ErrGone is the error for a body that has been freed: it had expired, or its
// entry has left its queue since it was copied.
var ErrGone = errors.New("the message is no longer stored")

// Neighbouring bodies are read at once, with what lies between them.
const (
	maxReadGap = 4 << 10
	maxRead    = 1 << 20
)

// extent is where a blob is.
type extent struct {
	pos    Position
	length uint32
	tag    int // the caller's
}

func (x extent) end() Position { return x.pos + Position(x.length) }

// Fetch gives each entry that has no message one, with a reference for the
// caller. For those that it cannot, it calls failed. It waits for the disk.
func (d *Disk) Fetch(entries []Entry, failed func(i int, err error)) {
	d.removal.RLock()
	defer d.removal.RUnlock()
	d.fetch(d.index, d.indexed(), entries, failed)
}

// Fetch is [Disk.Fetch] for any entry that was queued while the image was open, even if it
// has left its queue since.
func (m *Image) Fetch(entries []Entry, failed func(i int, err error)) {
	m.disk.fetch(diskIndex{m.kv}, m.NextID, entries, func(i int, err error) {
		if !errors.Is(err, ErrMending) && !errors.Is(err, ErrLost) {
			failed(i, err)
			return
		}
		// Only the present index knows if it has been mended, or given up.
		m.disk.Fetch(entries[i:i+1], func(_ int, err error) {
			if errors.Is(err, ErrGone) {
				err = errOvertaken
			}
			failed(i, err)
		})
	})
}

var errOvertaken = errors.New("a damaged message left its queue before it could be read again")

// pagePool saves a fetch of one small body from allocating a hundred times its size.
var pagePool = sync.Pool{New: func() any { return new(page) }}

// fetch takes the bodies before indexed from where an index says, and the rest from where
// they were logged.
func (d *Disk) fetch(index index, indexed MessageID, entries []Entry, failed func(i int, err error)) {
	extents := make([]extent, 0, len(entries))
	slots := make([]slot, len(entries))
	p := pagePool.Get().(*page)
	defer pagePool.Put(p)
	var pageErr error
	loaded := ^uint64(0)
	for i := range entries {
		e, s := &entries[i], &slots[i]
		if e.Msg != nil {
			continue
		}
		if e.ID == 0 {
			failed(i, ErrGone)
			continue
		}
		s.id = e.ID
		if e.ID < indexed {
			if n := pageOf(e.ID); n != loaded {
				loaded = n
				*p, pageErr = index.read(n, (*p)[:0])
			}
			at, ok := p.find(e.ID)
			if pageErr != nil || !ok {
				failed(i, cmp.Or(d.Doubt(pageErr), ErrGone))
				continue
			}
			*s = (*p)[at]
		}
		extents = append(extents, extent{d.position(s), e.blobLen(), i})
	}
	d.readBlobs(extents, func(x extent, blob []byte, err error) {
		var body Body
		if s := &slots[x.tag]; isDamage(err) || err == nil && !s.holds(blob, &body) {
			err = d.damaged(s)
		}
		if err != nil {
			failed(x.tag, err)
		} else {
			entries[x.tag].Msg = d.mem.New(&body, 1)
		}
	})
}

// readBlobs calls visit for each extent, in order. The blob is borrowed.
func (d *Disk) readBlobs(extents []extent, visit func(x extent, blob []byte, err error)) {
	scratch(func(buf []byte) []byte {
		for single := 0; len(extents) > 0; {
			start, n := extents[0].pos, 1
			for ; single <= 0 && n < len(extents); n++ {
				next, end := extents[n], extents[n-1].end()
				if next.pos < end || next.pos-end > maxReadGap || next.end()-start > maxRead {
					break
				}
			}
			size := int(extents[n-1].end() - start)
			buf = slices.Grow(buf[:0], size)[:size]
			err := d.log.ReadAt(buf, start)
			if err != nil && n > 1 {
				single = n // they may lie in two segments, and some may be readable
				continue
			}
			for _, x := range extents[:n] {
				visit(x, buf[x.pos-start:x.end()-start], err)
			}
			extents, single = extents[n:], single-n
		}
		return buf
	})
}
