package shard

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// fifo is one sequence of a [Queue]: the entries that wait, or the dead letters of one
// reason. Its methods need the shard's lock, or the applying goroutine to read.
//
// What a [store.Queue] has written is never rewritten, so an entry that is taken from the
// middle leaves a gap: it stays where it is, unseen, until it reaches the front.
type fifo struct {
	store.Queue
	paged *store.PagedQueue // the same, if the state has a disk
	gaps  *gaps             // nil if there are none; never at the front
}

// gaps is immutable, so that a cursor can keep those that it began with.
type gaps struct {
	positions []int64 // ascending
	bytes     []int64 // of each
	total     int64
}

// MaxGaps is how many entries should be taken from the middle of a queue, or of its dead
// letters, before its front has passed them. Each is kept in memory and in checkpoints.
const MaxGaps = 4096

func (s *State) newFIFO(q *Queue, id ID) fifo {
	if s.disk == nil {
		return fifo{Queue: s.mem.NewQueue()}
	}
	paged := s.disk.NewQueue(uint64(id), q.mu)
	if s.replicated() { // an image can bring an id back
		paged.StartAfter(s.entry.start)
	}
	return fifo{Queue: paged, paged: paged}
}

func (f *fifo) gapPositions() []int64 {
	if f.gaps == nil {
		return nil
	}
	return f.gaps.positions
}

// Depth leaves the gaps out.
func (f *fifo) Depth() store.Depth {
	depth := f.Queue.Depth()
	if f.gaps != nil {
		depth.Messages -= int64(len(f.gaps.positions))
		depth.Bytes -= f.gaps.total
	}
	return depth
}

func (f *fifo) count() int { return int(f.Depth().Messages) }

// Browse passes over the gaps.
func (f *fifo) Browse(c *store.Cursor, dst []store.Entry) ([]store.Entry, error) {
	c.Omit(f.gapPositions())
	return f.Queue.Browse(c, dst)
}

// browseSome is Browse until that yields something, or is done. One step may only pass gaps,
// or seek.
func (f *fifo) browseSome(c *store.Cursor) (entries []store.Entry, err error) {
	for len(entries) == 0 && err == nil && !c.Done {
		entries, err = f.Browse(c, nil)
	}
	return entries, err
}

// Clear drops every entry.
func (f *fifo) Clear() {
	f.gaps = nil
	f.Queue.Clear()
}

// pop takes the first entry of one of the queue's sequences.
func (q *Queue) pop(f *fifo) store.Entry {
	e := q.popCaptured(f)
	for f.gaps != nil {
		if head, _ := f.Span(); head != f.gaps.positions[0] {
			break
		}
		gap := q.popCaptured(f)
		q.home.state.drop(&gap)
		if old := f.gaps; len(old.positions) > 1 {
			f.gaps = &gaps{positions: old.positions[1:], bytes: old.bytes[1:], total: old.total - old.bytes[0]}
		} else {
			f.gaps = nil
		}
	}
	return e
}

// takeAt is pop for the entry that has index others before it, which must exist. It
// reports false if that cannot be read.
func (s *State) takeAt(q *Queue, f *fifo, index int64) (e store.Entry, ok bool) {
	if index == 0 {
		return q.pop(f), true
	}
	head, _ := f.Span()
	position := store.Advance(head, index, f.gapPositions())
	cursor := store.CursorOver(position, position+1, nil)
	found, err := f.browseSome(&cursor)
	if err != nil {
		if s.disk != nil {
			s.disk.Fail(err)
		}
		return e, false
	}
	e = found[0].Copy()
	f.addGap(position, int64(e.Len))
	q.gapped(f)
	return e, true
}

func (f *fifo) addGap(position, size int64) {
	var old gaps
	if f.gaps != nil {
		old = *f.gaps
	}
	i, _ := slices.BinarySearch(old.positions, position)
	f.gaps = &gaps{
		positions: slices.Insert(slices.Clone(old.positions), i, position),
		bytes:     slices.Insert(slices.Clone(old.bytes), i, size),
		total:     old.total + size,
	}
}

// appendGaps encodes them:
//
//	| n | (distance from the front, length) … |
func (f *fifo) appendGaps(dst []byte) []byte {
	head, _ := f.Span()
	dst = store.AppendUint(dst, uint64(len(f.gapPositions())))
	for i, position := range f.gapPositions() {
		dst = store.AppendUint(dst, uint64(position-head), uint64(f.gaps.bytes[i]))
	}
	return dst
}

func (f *fifo) loadGaps(d *store.Decoder) {
	head, tail := f.Span()
	loaded, last := new(gaps), head
	for range d.Count() {
		position, size := head+int64(d.Uint()), int64(d.Uint())
		if position <= last || position >= tail {
			d.Fail()
			return
		}
		loaded.positions = append(loaded.positions, position)
		loaded.bytes = append(loaded.bytes, size)
		loaded.total += size
		f.gaps, last = loaded, position
	}
}
