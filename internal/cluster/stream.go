package cluster

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A stream takes a node's records to one shard, in numbered batches that it sends to
// the leader until they are applied.
//
//	batch   = | shard | entry |
//	applied = | shard | incarnation | number | the shard's last fact |
type stream struct {
	batches []*parcel
	last    uint64 // number
	sent    int    // how many of the batches have been
	sentAt  time.Duration
	spare   []byte
}

const (
	// A batch takes no more once it is this large.
	maxBatch = 512 << 10

	// Up to maxSent are under way while the next gathers. A step is what makes them few.
	maxSent = 4
)

// gather returns the batch that a proposal's records go in. The node is locked.
func (s *stream) gather(o shard.Origin, p *proposal) *parcel {
	if n := len(s.batches); n == 0 || s.batches[n-1].sealed || len(s.batches[n-1].bytes) >= maxBatch && !s.batches[n-1].awaitedBy(p) {
		s.last++
		o.Number = s.last
		s.batches = append(s.batches, &parcel{number: s.last, bytes: o.Append(s.spare)})
		s.spare = nil
	}
	b := s.batches[len(s.batches)-1]
	b.await(p)
	return b
}

func (n *Node) ownOrigin() shard.Origin {
	return shard.Origin{Version: n.control.version, Slot: uint64(n.self().slot), Incarnation: n.incarnation}
}

func (n *Node) sendStreams() {
	if !n.serving {
		return
	}
	type due struct {
		group int
		entry []byte
	}
	var room [shard.Count]due
	all := room[:0]
	n.mu.Lock()
	n.origin = n.ownOrigin()
	for group := range n.streams {
		s := &n.streams[group]
		if v := &n.shards[group]; v.moved || s.sent > 0 && n.now-s.sentAt > 3*n.tick() {
			s.sent, v.moved = 0, false
		}
		for ; s.sent < min(len(s.batches), maxSent) && n.shards[group].leader != nil; s.sent++ {
			b := s.batches[s.sent]
			if s.sent == 0 {
				s.sentAt = n.now
			}
			if !b.sealed { // Raft may keep it
				s.spare, b.sealed = b.bytes, true
				b.bytes = detach(&s.spare)
			}
			all = append(all, due{group, b.bytes})
		}
	}
	n.mu.Unlock()
	for _, d := range all {
		if leader := n.shards[d.group].leader; leader.address == n.opts.Address {
			_ = n.onBatch(leader, d.group, d.entry) // this node made it, so it can be read
		} else {
			n.send(leader, itemBatch, func(dst []byte) []byte { return append(append(dst, byte(d.group)), d.entry...) })
		}
	}
}

// onBatch puts a batch in the log of a shard that this node leads, unless it is there.
func (n *Node) onBatch(from *contact, group int, entry []byte) error {
	o, err := shard.OriginOf(entry)
	if err != nil {
		return store.ErrMalformed
	}
	if m := n.control.inSlot(int(o.Slot)); !n.raft.Status(group).Leading || n.raft.Stuck() || m == nil || m.incarnation != o.Incarnation {
		return nil
	}
	v := &n.shards[group]
	if last := n.state.LastFrom(group, o.Slot); last.Incarnation == o.Incarnation && last.Number >= o.Number {
		if n.raft.Status(group).Settled { // or it may lack its copies
			n.report(from, group, last)
		}
	} else if p := v.proposed[o.Slot]; (p.Incarnation != o.Incarnation || p.Number < o.Number) && n.raft.Propose(group, entry) {
		if v.proposed == nil {
			v.proposed = map[uint64]shard.Origin{}
		}
		v.proposed[o.Slot] = o
	}
	return nil
}

// applied answers for a batch that a shard has been given, if this node leads it.
func (n *Node) applied(group int, batch, last shard.Origin) {
	m := n.control.inSlot(int(batch.Slot))
	if !n.raft.Status(group).Leading || m == nil {
		return
	}
	if last.Number < batch.Number { // one before it was lost, and both will come again
		delete(n.shards[group].proposed, batch.Slot)
	} else if c := n.byID[m.id]; c != nil {
		n.report(c, group, last)
	}
}

func (n *Node) report(to *contact, group int, last shard.Origin) {
	if to.address == n.opts.Address {
		n.onApplied(uint64(group), last.Incarnation, last.Number, n.state.Seq(group))
	} else {
		n.sendNumbers(to, itemApplied, uint64(group), last.Incarnation, last.Number, n.state.Seq(group))
	}
}

func (n *Node) onApplied(group, incarnation, number, seq uint64) {
	if group >= shard.Count || incarnation != n.incarnation {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	s, done := &n.streams[group], 0
	for ; done < len(s.batches) && s.batches[done].number <= number; done++ {
		n.delivered(s.batches[done], need{group, seq})
	}
	if done > 0 {
		s.batches, s.sent, s.sentAt = slices.Delete(s.batches, 0, done), max(s.sent-done, 0), n.now
		if len(s.batches) > s.sent {
			n.opts.Wake()
		}
	}
}
