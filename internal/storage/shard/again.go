package shard

import "github.com/holdfast-mqtt/holdfast/internal/storage/store"

// Reading queues side by side brings a body's entries together only while each is in the order
// of publication, and stands still. A retried dead letter is out of order, and an entry that
// leaves its queue cannot wait. Those name an entry that the image has already, and share its
// body. So the replica needs no table, which it would have to keep through a restart.

const (
	// A body is remembered until at least this many others have been written.
	rememberedBodies = 32 << 10
	// A smaller body is about as cheap to copy again as to look up.
	leastRemembered = 64
	// againBytes is what such a look-up counts towards the size of a chunk.
	againBytes = 128
)

// precedent is an entry that is in the image.
type precedent struct {
	sequence *unread
	index    int64
}

// precedents remembers one for each of the latest bodies. A nil one remembers none.
type precedents struct {
	least        uint32 // the length of a body
	newer, older map[store.MessageID]precedent
}

func (ps *precedents) find(id store.MessageID) (p precedent, found bool) {
	if ps == nil {
		return p, false
	}
	if p, found = ps.newer[id]; !found {
		p, found = ps.older[id]
	}
	return p, found
}

func (ps *precedents) remember(e *store.Entry, p precedent) {
	if ps == nil || e.ID == 0 || e.Len < ps.least {
		return
	}
	if ps.newer == nil || len(ps.newer) >= rememberedBodies {
		ps.older, ps.newer = ps.newer, map[store.MessageID]precedent{}
	}
	ps.newer[e.ID] = p
}

// At lets the image use what every reader has at a version of the cluster. It comes before Next.
func (x *Export) At(version uint64) *Export {
	if version >= 2 {
		x.format, x.precedents = max(x.format, 2), &precedents{least: leastRemembered}
	}
	return x
}

func (p precedent) append(dst []byte) []byte {
	return store.AppendUint(dst, imageAgain, uint64(p.sequence.id), store.Bit(p.sequence.fifo == nil), uint64(p.index))
}

func (s *State) restoreAgain(d *store.Decoder) {
	e, found := s.entryAt(ID(d.Uint()), d.Bool(), d.Uint())
	if !found {
		d.Fail()
		return
	}
	defer s.mem.Release(e.Msg)
	for range d.Count() {
		s.restore(decodePlace(d, e.Bare()), d)
	}
}

// entryAt returns the entry of a sequence that has index others before it, with a reference
// to its message.
func (s *State) entryAt(sequence ID, inFlight bool, index uint64) (e store.Entry, found bool) {
	id, reason := sequence.split()
	target, session := s.queue(id), s.session(id)
	if target == nil || reason >= reasonLimit || inFlight && session == nil {
		return e, false
	}
	q := target.base()
	q.mu.Lock()
	defer q.mu.Unlock()
	if inFlight {
		if index >= uint64(session.window.Len()) {
			return e, false
		}
		e = session.window.At(int(index)).Entry
		s.mem.Hold(e.Msg)
		return e, true
	}
	f := s.fifoFor(q, reason)
	head, tail := f.Span()
	if index >= uint64(tail-head) {
		return e, false
	}
	cursor := store.CursorOver(head+int64(index), head+int64(index)+1, nil)
	entries, err := f.browseSome(&cursor)
	if err != nil && s.disk != nil {
		s.disk.Fail(err)
	}
	if len(entries) == 0 {
		return e, false
	}
	return entries[0], true
}
