package store

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// Checkpoint is what changed since the checkpoint before. It is gathered while
// the state stands still, and written afterwards.
type Checkpoint struct {
	pos      Position
	changes  changes
	later    []func()
	refs     []refChange
	located  locatedBodies
	garbage  []garbage
	vacated  uint64 // the calls of [Disk.Vacate] so far
	requeued int64
	retained []*Retained // whose bodies it writes
}

// change sets key to value followed by body, or deletes it if both are nil.
type change struct {
	key, value []byte
	body       *Message
}

// changes are kept in blocks, since one slice of a million would be copied again and again, and
// allocating it would stall whoever did so while the collector runs.
type changes struct{ blocks [][]change }

const changesPerBlock = 512

func (cs *changes) add(ch change) {
	if n := len(cs.blocks); n == 0 {
		cs.blocks = append(cs.blocks, nil) // the first grows, as most are small
	} else if len(cs.blocks[n-1]) >= changesPerBlock {
		cs.blocks = append(cs.blocks, make([]change, 0, changesPerBlock))
	}
	last := &cs.blocks[len(cs.blocks)-1]
	*last = append(*last, ch)
}

func (cs *changes) all(yield func(change) bool) {
	for _, block := range cs.blocks {
		for _, ch := range block {
			if !yield(ch) {
				return
			}
		}
	}
}

// size returns how many there are, and the most that their keys and values come to.
func (cs *changes) size() (count, bytes int) {
	const bodyFields = 32
	for ch := range cs.all {
		count++
		bytes += len(ch.key) + len(ch.value)
		if ch.body != nil {
			bytes += ch.body.Len() + bodyFields
		}
	}
	return count, bytes
}

// refChange adds references to a body, or takes them away.
type refChange struct {
	id      MessageID
	expires clock.Time // zero keeps the body past its expiry
	length  uint32
	count   int32
}

// garbage is the chunks of a queue that end in (from, to], behind its head.
type garbage struct{ queue, from, to uint64 }

// Checkpoint starts a checkpoint of the state as it is at pos, the end of the
// last batch applied. Each must be written, in turn.
func (d *Disk) Checkpoint(pos Position) *Checkpoint {
	c := &Checkpoint{pos: pos, refs: slices.Grow(d.released, int(d.Resident())), vacated: d.vacancy.begun.Load()}
	c.requeued = d.requeued.Load()
	c.located = d.located
	d.released, d.located = nil, nil
	d.retained.gather(c)
	return c
}

// Set stores value, followed by the encoded body unless that is nil. It keeps
// its arguments, so the body must be a [Copy].
func (c *Checkpoint) Set(key, value []byte, body *Message) {
	c.changes.add(change{key: key, value: value, body: body})
}

// Later puts off some calls of Set and Delete until the state has moved on. They must read
// only what cannot change.
func (c *Checkpoint) Later(gather func()) { c.later = append(c.later, gather) }

// all returns the changes, with those that were put off.
func (c *Checkpoint) all() *changes {
	for _, gather := range c.later {
		gather()
	}
	c.later = nil
	return &c.changes
}

// Delete removes a key.
func (c *Checkpoint) Delete(key []byte) { c.Set(key, nil, nil) }

// AppendEntry encodes an entry that was popped from its queue, and so needs a
// reference of its own. It may have been sent, so its body must not expire.
func (c *Checkpoint) AppendEntry(dst []byte, e *Entry) []byte {
	if !e.saved() {
		e.marks.set(markSaved, true)
		c.refs = append(c.refs, refChange{e.ID, 0, e.blobLen(), +1})
	}
	return e.append(dst, &Entry{})
}

// DecodeEntry reads what [Checkpoint.AppendEntry] wrote.
func DecodeEntry(d *Decoder) Entry {
	e := Entry{marks: markSaved}
	e.decode(d)
	return e
}

// Write stores a checkpoint, with the changes to the index that follow from it,
// in one atomic update. It syncs the log first, since a checkpoint must never
// point past the end of that. After an error the Disk is unusable.
func (d *Disk) Write(c *Checkpoint) error {
	if err := d.log.Sync(); err != nil {
		return err
	}
	if err := d.collect(c); err != nil {
		return err
	}
	u := d.newUpdate()
	if err := u.count(c.refs, c.located); err != nil {
		return err
	}
	c.refs, c.located, u.head = nil, nil, d.head(c.pos)
	if err := u.commitAll(c.all()); err != nil {
		return err
	}
	d.saved.Store(uint64(c.pos))
	d.requeued.Add(-c.requeued)
	d.vacancy.wrote(c)
	d.retained.pageOut(c.retained)
	return nil
}

func (d *Disk) head(saved Position) []byte { return AppendUint(nil, d.format, uint64(saved), d.idBase) }

// Collecting reports whether the last checkpoint left garbage for the next.
func (d *Disk) Collecting() bool { return len(d.garbage) > 0 }

// collect deletes the chunks that queues have left behind, and releases what
// they hold. What it has no time for is stored.
func (d *Disk) collect(c *Checkpoint) error {
	stored := len(d.garbage)
	all := slices.Concat(d.garbage, c.garbage)
	d.garbage = nil
	budget := d.Stretch()
	for i, g := range all {
		done, from := false, g.from
		if budget > 0 {
			err := scan(d.kv, chunkKey(g.queue, g.from+1), chunkKey(g.queue, g.to+1), func(key []byte, in *Decoder) bool {
				g.from = keyUint(key, 1)
				c.Delete(chunkKey(g.queue, g.from))
				decodeChunk(in, g.from, func(_ uint64, e *Entry) {
					c.refs = append(c.refs, refChange{id: e.ID, count: -1})
					budget--
				})
				return budget > 0
			})
			if err != nil {
				return err
			}
			done = budget > 0
		}
		switch key := Key(keyGarbage, g.queue, g.to); {
		case !done:
			if d.garbage = append(d.garbage, g); i >= stored || g.from != from {
				c.Set(key, AppendUint(nil, g.from), nil)
			}
		case i < stored:
			c.Delete(key)
		}
	}
	return nil
}

// usage is how much of a segment is bodies that the index holds.
type usage struct {
	live     int64
	expiring int64      // the part of it that expires
	latest   clock.Time // when the last of that has
}

// update is one atomic change to the index and the usage that follows from it.
type update struct {
	*Disk
	segments []Segment
	bases    []Position // of those, and of any that have been deleted with bodies in them
	head     []byte     // unless it stays as it is
	pages    map[uint64][]byte
	touched  map[Position]struct{}
}

func (d *Disk) newUpdate() *update {
	u := &update{Disk: d, segments: d.log.Segments(), pages: map[uint64][]byte{}, touched: map[Position]struct{}{}}
	u.bases = slices.Collect(maps.Keys(d.usage))
	for _, s := range u.segments {
		u.bases = append(u.bases, s.Base)
	}
	slices.Sort(u.bases)
	u.bases = slices.Compact(u.bases)
	return u
}

// setPage stores a page, less the bodies that nothing holds.
func (u *update) setPage(n uint64, p page) {
	p = slices.DeleteFunc(p, func(s slot) bool { return s.refs <= 0 })
	u.pages[n] = p.encode()
	if u.format < format && p.extended() {
		u.format = format
		u.head = u.Disk.head(u.Saved())
	}
}

func (u *update) setPages(pages map[uint64]page) {
	for n, p := range pages {
		u.setPage(n, p)
	}
}

// segmentAt returns the segment that holds a position, if it is still there.
func (u *update) segmentAt(pos Position) (Segment, bool) {
	i, exact := slices.BinarySearchFunc(u.segments, pos, func(s Segment, pos Position) int { return cmp.Compare(s.Base, pos) })
	if !exact {
		i--
	}
	if i < 0 || pos >= u.segments[i].Base+Position(u.segments[i].Size) {
		return Segment{}, false
	}
	return u.segments[i], true
}

// charge adds a body to the usage of its segment, or with sign -1 takes it away.
// The segment's file may have been cut short or deleted.
func (u *update) charge(s *slot, sign int64) {
	i, exact := slices.BinarySearch(u.bases, u.position(s))
	if !exact {
		i--
	}
	if i < 0 {
		return
	}
	base := u.bases[i]
	use := u.usage[base]
	use.live += sign * int64(s.Length)
	if s.expires != 0 {
		use.expiring += sign * int64(s.Length)
		use.latest = max(use.latest, s.expires)
	}
	u.usage[base], u.touched[base] = use, struct{}{}
}

// count applies changes of references to the pages that they fall in.
func (u *update) count(refs []refChange, located locatedBodies) error {
	located.sort()
	slices.SortFunc(refs, func(a, b refChange) int { return cmp.Compare(a.id, b.id) })
	for len(refs) > 0 && refs[0].id == 0 { // entries that have no body
		refs = refs[1:]
	}
	var p page
	for indexed := u.indexed(); len(refs) > 0; {
		n := pageOf(refs[0].id)
		if p = p[:0]; n <= pageOf(indexed) {
			var err error
			if p, err = u.index.read(n, p); err != nil {
				return err
			}
		}
		for len(refs) > 0 && pageOf(refs[0].id) == n {
			id := refs[0].id
			i, found := p.find(id)
			s := slot{Fingerprint: located.take(id), id: id, expires: refs[0].expires}
			if found {
				s = p[i]
				u.charge(&s, -1)
			}
			for ; len(refs) > 0 && refs[0].id == id; refs = refs[1:] {
				if s.refs += int64(refs[0].count); refs[0].count > 0 {
					s.Length, s.expires = refs[0].length, min(s.expires, refs[0].expires)
				}
			}
			switch {
			case found:
				p[i] = s
			case id >= indexed:
				p = slices.Insert(p, i, s)
			default:
				continue // it expired, and compaction has dropped it
			}
			if s.refs > 0 {
				u.charge(&s, +1)
			}
		}
		u.setPage(n, p)
	}
	return nil
}

// commit writes the update along with other changes.
func (u *update) commit(others []change) error {
	return u.commitAll(&changes{blocks: [][]change{slices.Clip(others)}})
}

func (u *update) commitAll(changes *changes) error {
	if u.head != nil {
		changes.add(change{key: Key(keyHead), value: u.head})
	}
	for n, value := range u.pages {
		changes.add(change{key: Key(keyPage, n), value: value})
	}
	for base := range u.touched {
		ch := change{key: Key(keySegment, uint64(base))}
		if use := u.usage[base]; use.live > 0 {
			ch.value = AppendUint(nil, uint64(use.live), uint64(use.expiring), uint64(use.latest))
		} else {
			delete(u.usage, base)
		}
		changes.add(ch)
	}
	err := u.kv.Update(func(w Writer) {
		if r, ok := w.(Reserver); ok {
			r.Reserve(changes.size())
		}
		var buf []byte
		var body Body
		for ch := range changes.all {
			switch {
			case ch.body != nil:
				ch.body.View(&body)
				buf = body.Append(append(buf[:0], ch.value...))
				w.Set(ch.key, buf)
			case ch.value != nil:
				w.Set(ch.key, ch.value)
			default:
				w.Delete(ch.key)
			}
		}
	})
	if err == nil {
		u.index.wrote(u.pages)
	}
	return err
}
