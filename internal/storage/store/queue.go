package store

import (
	"encoding/binary"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// Queue is a sequence of entries, wherever they are kept. It has one caller at
// a time.
type Queue interface {
	// Depth returns how much it holds.
	Depth() Depth
	// Span returns the positions of the first entry, and after the last.
	Span() (head, tail int64)
	// Front describes the first entry, which must exist, without any I/O.
	Front() Stamp
	// Push adds an entry at the back, and PushFront puts back one that was popped.
	// Both take over its references.
	Push(Entry)
	PushFront(Entry)
	// Pop removes the first entry, which must exist, and hands over its references.
	// If that cannot be read, it has neither a message nor an ID.
	Pop() Entry
	// Clear drops every entry, in time that does not depend on how many are on disk.
	Clear()
	// Browse appends copies of a few entries to dst, each with a reference to its
	// message if it has one, and moves the cursor past them. Entries that are popped
	// between calls are skipped, and those pushed after the first are left out.
	Browse(c *Cursor, dst []Entry) ([]Entry, error)
}

// Depth is an amount of queued messages.
type Depth struct {
	Messages int64
	Bytes    int64 // as Body.Len counts them
}

// Add counts an entry in, and Remove counts it out.
func (d *Depth) Add(e *Entry) { d.Messages, d.Bytes = d.Messages+1, d.Bytes+int64(e.Len) }

// Remove is the reverse of Add.
func (d *Depth) Remove(e *Entry) { d.Messages, d.Bytes = d.Messages-1, d.Bytes-int64(e.Len) }

// Plus returns the sum of two depths.
func (d Depth) Plus(other Depth) Depth {
	return Depth{d.Messages + other.Messages, d.Bytes + other.Bytes}
}

// Exceeds reports whether d is past a limit, in messages or in bytes.
func (d Depth) Exceeds(limit Depth) bool { return d.Messages > limit.Messages || d.Bytes > limit.Bytes }

// InMemory and OnDisk return about how much room the messages would take there.
func (d Depth) InMemory() int64 { return d.Bytes + d.Messages*(messageOverhead+refOverhead+32) }

// OnDisk is like InMemory.
func (d Depth) OnDisk() int64 { return d.Bytes + d.Messages*48 }

// ShareOfFree is how many times the room that is left one queue may hold. Queues
// share a place as the ports of a switch share its buffer: one that grows alone
// gets most of it, and always leaves some for the others.
const ShareOfFree = 8

// OverShare reports whether a queue that takes held bytes of a place may not have
// size more. An empty one may have any message while there is room at all.
func OverShare(held, size, free int64) bool {
	return held+size > ShareOfFree*(free-size) && (held > 0 || free <= 0)
}

// Cursor is a place in a [Queue.Browse].
type Cursor struct {
	Skip int64 // entries still to pass over
	Most int   // unless zero, one Browse yields no more entries than this
	Done bool

	started   bool
	next, end int64   // positions
	gaps      []int64 // those that it passes over, ascending
	offset    int64   // in a spilled stream, of the entry at position offsetOf
	offsetOf  int64
}

// CursorOver returns a cursor for the entries between two positions, but for some gaps.
func CursorOver(head, tail int64, gaps []int64) Cursor {
	return Cursor{started: true, next: head, end: tail, gaps: gaps}
}

// Omit has a cursor that has yet to start pass over some positions, which it keeps.
func (c *Cursor) Omit(gaps []int64) {
	if !c.started {
		c.gaps = gaps
	}
}

func isGap(position int64, gaps []int64) bool {
	_, found := slices.BinarySearch(gaps, position)
	return found
}

// Advance returns the position that is n entries after head, not counting gaps.
func Advance(head, n int64, gaps []int64) int64 {
	position := head + n
	for _, gap := range gaps {
		if gap <= position {
			position++
		}
	}
	return position
}

// yield appends the entry at the cursor, which has a reference for the caller, and moves on.
func (c *Cursor) yield(dst []Entry, e Entry, mem *Memory) []Entry {
	if isGap(c.next, c.gaps) {
		mem.Release(e.Msg)
	} else {
		dst = append(dst, e)
	}
	c.next++
	return dst
}

// Pass moves the cursor past a position, and reports whether it had yet to yield it.
func (c *Cursor) Pass(position int64) bool {
	unread := c.next <= position && position < c.end && !isGap(position, c.gaps)
	c.next = max(c.next, position+1)
	return unread
}

// browseStep is the most entries, and browseBytes about the most bytes of their
// bodies, that one Browse reads.
const (
	browseStep  = 256
	browseBytes = 1 << 20
)

// step returns how many positions one Browse passes at most.
func (c *Cursor) step() int64 {
	if c.Most > 0 {
		return int64(min(c.Most, browseStep))
	}
	return browseStep
}

// within fits the cursor to a queue that now spans the given positions.
func (c *Cursor) within(head, tail int64) {
	if !c.started {
		c.started, c.next, c.end, c.Skip = true, Advance(head, min(c.Skip, tail-head), c.gaps), tail, 0
	}
	c.next = max(c.next, head)
	c.Done = c.next >= c.end
}

// MessageID names a body in a [Disk]. It follows from where the body was first
// logged, and stays when compaction moves it.
type MessageID uint64

// Stamp is what is known of an entry without its body.
type Stamp struct {
	At      clock.Time
	Expires clock.Time // zero if it never does
	QoS     byte
}

// Stale reports whether the message has expired, or was published before a time.
func (s Stamp) Stale(now, before clock.Time) bool { return expired(s.Expires, now) || s.At < before }

// StaleAt is Stale, with the downtime that broker time leaves out.
func (s Stamp) StaleAt(now clock.Moment, before clock.Time) bool {
	if s.Expires == 0 && before == 0 {
		return false
	}
	then := now.For(s.At)
	if before != 0 {
		before += then - now.Now
	}
	return s.Stale(then, before)
}

// Entry is a message on its way to one subscriber. With a [Disk] it has an ID,
// and its message is only a cache; without, it has a message.
type Entry struct {
	Msg      *Message
	SubIDs   packet.Props // Subscription Identifier properties; immutable
	Attempts *Attempts    // nil until it has failed to be delivered
	ID       MessageID
	At       clock.Time
	Expires  clock.Time
	Len      uint32 // as Body.Len
	QoS      byte
	Retain   bool
	framing  byte // what its blob takes beyond Len
	marks    marks
}

// marks are an entry's rarer flags. They share a byte, since one more would make it a word longer.
type marks byte

const (
	markSaved marks = 1 << iota // the index counts it, rather than a chunk that lists it
	markAdopted
)

func (m *marks) set(mark marks, on bool) {
	*m &^= mark
	if on {
		*m |= mark
	}
}

func (e *Entry) saved() bool { return e.marks&markSaved != 0 }

// Adopted reports whether the message has moved from a group to a member's own queue, in another
// shard. Its time is then that of the move.
func (e *Entry) Adopted() bool { return e.marks&markAdopted != 0 }

// SetAdopted says whether it has.
func (e *Entry) SetAdopted(adopted bool) { e.marks.set(markAdopted, adopted) }

// EntryOf returns an entry for a body, with no message yet.
func EntryOf(b *Body) Entry { return Entry{At: b.At, Expires: b.Expires, Len: uint32(b.Len())} }

// Copy returns an entry for the same body that a [Disk] counts apart. It adds no reference
// to the message.
func (e *Entry) Copy() Entry {
	other := *e
	other.marks.set(markSaved, false)
	return other
}

// Stamp returns the entry's stamp.
func (e *Entry) Stamp() Stamp { return Stamp{e.At, e.Expires, e.QoS} }

func (e *Entry) blobLen() uint32 { return e.Len + uint32(e.framing) }

// append encodes an entry that follows prev. Neighbours in a queue are alike, so
// the first two fields are differences.
//
//	| id | at | expires | length | framing | terms |
func (e *Entry) append(dst []byte, prev *Entry) []byte {
	dst = binary.AppendVarint(binary.AppendVarint(dst, int64(e.ID-prev.ID)), int64(e.At-prev.At))
	dst = AppendUint(dst, uint64(e.Expires), uint64(e.Len), uint64(e.framing))
	return e.appendTerms(dst, prev.Attempts)
}

// decode replaces e with the entry that follows it.
func (e *Entry) decode(d *Decoder) {
	e.ID += MessageID(d.int())
	e.At += clock.Time(d.int())
	e.Expires, e.Len, e.framing = clock.Time(d.Uint()), uint32(d.Uint()), byte(d.Uint())
	e.DecodeTerms(d)
}
