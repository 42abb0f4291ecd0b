package proposal

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge"
)

// batch is some bytes on their way, and the proposals that wait for them. It holds a large body
// by reference, since that may be on its way to every shard and every node.
type batch struct {
	number  uint64
	bytes   []byte
	splices []splice
	spliced int // their bytes
	waiters []*proposal
	sealed  bool // it has been sent, and takes no more
	arrived bool // so its bytes may be another's
}

// splice is some bytes that belong at a place in a batch's own.
type splice struct {
	at    int
	bytes []byte
}

func (b *batch) size() int { return len(b.bytes) + b.spliced }

func (b *batch) add(c edge.Contents) {
	b.bytes = append(b.bytes, c.Head...)
	if c.Shared != nil {
		b.splices = append(b.splices, splice{at: len(b.bytes), bytes: c.Shared})
		b.spliced += len(c.Shared)
	}
	b.bytes = append(b.bytes, c.Tail...)
}

// appendTo appends all that it holds.
func (b *batch) appendTo(dst []byte) []byte {
	dst = slices.Grow(dst, b.size())
	from := 0
	for _, s := range b.splices {
		dst = append(dst, b.bytes[from:s.at]...)
		dst = append(dst, s.bytes...)
		from = s.at
	}
	return append(dst, b.bytes[from:]...)
}

// whole returns all that it holds, once it is sealed, for a caller that may keep it.
func (b *batch) whole() []byte {
	if len(b.splices) == 0 {
		return b.bytes
	}
	return b.appendTo(nil)
}

func (b *batch) awaitedBy(p *proposal) bool {
	return len(b.waiters) > 0 && b.waiters[len(b.waiters)-1] == p
}

func (b *batch) await(p *proposal) {
	if p != nil && !b.awaitedBy(p) {
		b.waiters = append(b.waiters, p)
		p.parts++
	}
}

// sequence is the sender's side of an ordered way to one destination, which is a shard or a node.
// Batches are numbered from 1, and kept until the destination says how far it has come. It takes
// them only in order, so after a loss all are sent again from the first.
type sequence struct {
	batches   []*batch
	last      uint64        // number
	sent      int           // how many of the batches have been
	sentBytes int           // of those
	sentAt    time.Duration // when the first was sent, or the one before it arrived
}

// open returns the batch that takes more, or nil if a new one must be begun.
func (s *sequence) open() *batch {
	if n := len(s.batches); n > 0 && !s.batches[n-1].sealed {
		return s.batches[n-1]
	}
	return nil
}

// begin adds a batch.
func (s *sequence) begin(buffer []byte) *batch {
	s.last++
	b := &batch{number: s.last, bytes: buffer}
	s.batches = append(s.batches, b)
	return b
}

// unsent returns the next batch to send, or nil.
func (s *sequence) unsent() *batch {
	if s.sent == len(s.batches) {
		return nil
	}
	return s.batches[s.sent]
}

// markSent seals that, and moves on.
func (s *sequence) markSent(now time.Duration) {
	if s.sent == 0 {
		s.sentAt = now
	}
	b := s.batches[s.sent]
	b.sealed = true
	s.sent++
	s.sentBytes += b.size()
}

// rewind has every batch sent again.
func (s *sequence) rewind() {
	s.sent = 0
	s.sentBytes = 0
}

// acknowledge drops the batches up to a number, after it has given each to arrived. It reports
// whether there were any.
func (s *sequence) acknowledge(number uint64, now time.Duration, arrived func(*batch)) bool {
	done := 0
	for ; done < len(s.batches) && s.batches[done].number <= number; done++ {
		if done < s.sent {
			s.sentBytes -= s.batches[done].size()
		}
		arrived(s.batches[done])
	}
	if done == 0 {
		return false
	}
	s.batches = slices.Delete(s.batches, 0, done)
	s.sent = max(s.sent-done, 0)
	s.sentAt = now
	return true
}

// appendWaiters appends the proposals that wait for any batch, perhaps more than once.
func (s *sequence) appendWaiters(all []*proposal) []*proposal {
	for _, b := range s.batches {
		all = append(all, b.waiters...)
	}
	return all
}
