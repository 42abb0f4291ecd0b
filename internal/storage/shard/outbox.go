package shard

import (
	"slices"
	"sort"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Posted is an item of a shard's outbox: something that it has committed to, and
// that other shards have yet to. It is a message, or else a seat to end.
type Posted struct {
	Number    uint64
	Publisher ID
	Will      bool
	Msg       *store.Message
	Seat      string
	// Term is that of the entry which posted it. It is not stored, and is zero in an item that
	// has been read from a checkpoint or an image.
	Term uint64
}

// Size returns about the memory that the item takes.
func (p *Posted) Size() int64 {
	if p.Msg == nil {
		return int64(len(p.Seat))
	}
	return p.Msg.Size()
}

// renumbered stands where a seat's name would, and is no seat's.
const renumbered = "\x00"

// append encodes an item, which as a rule has the number that its place implies:
//
//	| renumbered | number |  if it has another
//	| seat |                 and if that is empty, | publisher | will | body |
func (p *Posted) append(dst []byte, implied uint64) []byte {
	if p.Number != implied {
		dst = store.AppendUint(store.AppendBytes(dst, renumbered), p.Number)
	}
	if dst = store.AppendBytes(dst, p.Seat); p.Msg == nil {
		return dst
	}
	var body store.Body
	p.Msg.View(&body)
	return body.Append(store.AppendUint(dst, uint64(p.Publisher), store.Bit(p.Will)))
}

func decodePosted(d *store.Decoder, implied uint64) Posted {
	p := Posted{Number: implied, Seat: d.Text()}
	if p.Seat == renumbered {
		p.Number, p.Seat = d.Uint(), d.Text()
	}
	if p.Seat == "" {
		p.Publisher, p.Will, p.Msg = ID(d.Uint()), d.Bool(), decodeMessage(d)
	}
	return p
}

// postingsBefore returns the number after which an outbox counts in a term. The upper half
// of a term counts the cluster's recoveries. A shard may have lost the end of its log in
// one, while others remember the numbers that it had reached.
func postingsBefore(term uint64) uint64 { return term >> 32 << 40 }

func (s *State) post(p Posted) {
	if s.entry.muted {
		return
	}
	sh := &s.shards[s.entry.shard]
	sh.mu.Lock()
	sh.posted = max(sh.posted, postingsBefore(s.entry.term)) + 1
	p.Number, p.Term = sh.posted, s.entry.term
	sh.outbox.PushBack(p)
	sh.mu.Unlock()
	s.feed.Posted(s.entry.shard)
}

func (s *State) forwarded(r Forwarded) {
	sh := &s.shards[s.entry.shard]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	for sh.outbox.Len() > 0 && sh.outbox.At(0).Number <= r.Number {
		sh.outbox.PopFront()
	}
}

func (s *State) arrived(r Arrived) {
	sh := &s.shards[s.entry.shard]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	// From the back, since those that wait for long are at the front.
	var later []Posted
	for n := sh.outbox.Len(); n > 0 && sh.outbox.At(n-1).Number >= r.First; n-- {
		if p := sh.outbox.Remove(n - 1); p.Number > r.Last {
			later = append(later, p)
		}
	}
	for _, p := range slices.Backward(later) {
		sh.outbox.PushBack(p)
	}
}

// Outbox appends to dst the items of a shard's outbox that follow a number, up to
// about a size. It returns too the number up to which all are forwarded, and that of the
// last posted. Numbers grow, but not always by one.
func (s *State) Outbox(shard int, after uint64, size int64, dst []Posted) (items []Posted, forwarded, posted uint64) {
	sh := &s.shards[shard]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if forwarded = sh.posted; sh.outbox.Len() > 0 {
		forwarded = sh.outbox.At(0).Number - 1
	}
	first := sort.Search(sh.outbox.Len(), func(i int) bool { return sh.outbox.At(i).Number > after })
	for i := first; i < sh.outbox.Len() && size > 0; i++ {
		p := sh.outbox.At(i)
		dst, size = append(dst, *p), size-p.Size()
	}
	return dst, forwarded, sh.posted
}
