package cluster

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A stream takes a node's records to one shard, in numbered batches that it sends to
// the leader until they are applied. It does not repeat large ones unasked, but asks whether
// the leader has the first.
//
//	batch   = | shard | entry |
//	applied = | shard | incarnation | number | the shard's last fact |
//	ask     = | shard | the start of an entry |
//	missing = | shard | incarnation | number |
type stream struct {
	batches []*parcel
	last    uint64 // number
	sent    int    // how many of the batches have been
	sentAt  time.Duration
	movedAt time.Duration // when one was last applied, or sent with none before it
	spare   []byte
}

const (
	// A batch takes no more once it is this large.
	maxBatch = 512 << 10

	// Up to maxSent are under way while the next gathers. A step is what makes them few.
	maxSent = 4

	// stuckLeases is how long a shard may apply nothing before the others stop waiting for it.
	stuckLeases = 15
)

// gather returns the batch that a proposal's records go in. The node is locked.
func (s *stream) gather(o shard.Origin, p *proposal) *parcel {
	if n := len(s.batches); n == 0 || s.batches[n-1].sealed || s.batches[n-1].size() >= maxBatch && !s.batches[n-1].awaitedBy(p) {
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

// sentBytes returns the size of the batches that are under way.
func (s *stream) sentBytes() (size int) {
	for _, b := range s.batches[:s.sent] {
		size += b.size()
	}
	return size
}

// outbound is a batch that is to be sent, or only asked after.
type outbound struct {
	group int
	batch *parcel
	ask   bool
}

func (n *Node) sendStreams() {
	if !n.serving {
		return
	}
	var room [shard.Count]outbound
	n.mu.Lock()
	n.origin = n.ownOrigin()
	all := n.takeBatches(n.retryBatches(room[:0]))
	n.mu.Unlock()
	for _, o := range all {
		if o.ask {
			n.askAfter(o.group, o.batch)
		} else {
			n.sendBatch(o.group, o.batch)
		}
	}
}

// retryBatches deals with those that may have been lost. The node is locked.
func (n *Node) retryBatches(all []outbound) []outbound {
	for group := range n.streams {
		switch s, v := &n.streams[group], &n.shards[group]; {
		case v.moved:
			s.sent, v.moved = 0, false
		case s.sent == 0 || n.leaderHasHad(group, s.sentAt) <= 3*n.tick():
		case s.sentBytes() > n.opts.Bounds.Small && n.hasLanes():
			s.sentAt = n.now
			all = append(all, outbound{group: group, batch: s.batches[0], ask: true})
		default:
			s.sent = 0
		}
	}
	return all
}

func (n *Node) leaderHasHad(group int, since time.Duration) time.Duration {
	if leader := n.shards[group].leader; leader != nil && leader.address != n.opts.Address {
		return n.elapsed(leader, since)
	}
	return n.now - since
}

// takeBatches seals those that there is room for. Every replica keeps a batch in memory until it
// is applied, so the shards take turns at large ones. The node is locked.
func (n *Node) takeBatches(all []outbound) []outbound {
	room, first := n.opts.Bounds.Unapplied, n.first
	for group := range n.streams {
		if size := n.streams[group].sentBytes(); size > n.opts.Bounds.Small && !n.isStuck(group) {
			room -= size
		}
	}
	for i := range n.streams {
		group := (first + i) % shard.Count
		for s := &n.streams[group]; s.sent < min(len(s.batches), maxSent) && n.shards[group].leader != nil; s.sent++ {
			b := s.batches[s.sent]
			if b.size() > n.opts.Bounds.Small {
				if (room <= 0 || s.sent > 0 && n.isStuck(group) || n.awaitsCheckpoint(b)) && guard.Unapplied.On() {
					break
				}
				if n.pace.spent() && n.hasLanes() {
					n.pace.batchWaits = true
					break
				}
				if n.shards[group].leader.address == n.opts.Address { // otherwise its lane counts it
					n.pace.spend(b.size())
				}
				room, n.first = room-b.size(), group+1
			}
			if s.sent == 0 {
				s.sentAt, s.movedAt = n.now, n.now
			}
			if !b.sealed { // Raft may keep it
				s.spare, b.sealed = b.bytes, true
				b.bytes = detach(&s.spare)
			}
			all = append(all, outbound{group: group, batch: b})
		}
	}
	return all
}

// isStuck reports whether a shard is unlikely to apply what it has been sent, and so must not
// keep the others from their turns.
func (n *Node) isStuck(group int) bool {
	leader := n.shards[group].leader
	if n.silent(leader) || n.leaderHasHad(group, n.streams[group].movedAt) > stuckLeases*n.opts.Lease {
		return true
	}
	voters, heard := leader.pulse.groups[group].voters, 0
	for i := range n.control.members {
		if m := &n.control.members[i]; voters.has(m) && n.hears(m) {
			heard++
		}
	}
	return heard < max(voters.count()/2+1, min(n.control.replicaCount, voters.count()))
}

func (n *Node) sendBatch(group int, b *parcel) {
	leader := n.shards[group].leader
	if leader.address == n.opts.Address {
		o, _ := shard.OriginOf(b.bytes) // this node made it, so it can be read
		if n.lacks(leader, group, o) {
			n.propose(group, o, b.whole())
		}
		return
	}
	n.sendBulk(leader, itemBatch, func(dst []byte) []byte {
		if b.arrived || n.shards[group].leader != leader {
			return nil
		}
		return b.appendTo(append(dst, byte(group)))
	})
}

func (n *Node) askAfter(group int, b *parcel) {
	o, _ := shard.OriginOf(b.bytes)
	n.send(n.shards[group].leader, itemAsk, func(dst []byte) []byte { return o.Append(append(dst, byte(group))) })
}

func (n *Node) onAsk(from *contact, d *store.Decoder) error {
	group := d.Uint()
	o, err := shard.OriginOf(d.Rest())
	if err != nil || group >= shard.Count {
		return store.ErrMalformed
	}
	if n.lacks(from, int(group), o) {
		n.sendNumbers(from, itemMissing, group, o.Incarnation, o.Number)
	}
	return nil
}

func (n *Node) onMissing(group, incarnation, number uint64) {
	if group >= shard.Count || incarnation != n.incarnation {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if s := &n.streams[group]; s.sent > 0 && s.batches[0].number == number {
		s.sent = 0
	}
}

// onBatch puts a batch in the log of a shard that this node leads, unless it is there.
func (n *Node) onBatch(from *contact, group int, entry []byte) error {
	o, err := shard.OriginOf(entry)
	if err != nil {
		return store.ErrMalformed
	}
	if n.lacks(from, group, o) {
		n.propose(group, o, entry)
	}
	return nil
}

// lacks reports whether this node leads a shard, and would put a batch in its log. It answers
// for one that has been applied.
func (n *Node) lacks(from *contact, group int, o shard.Origin) bool {
	if m := n.control.inSlot(int(o.Slot)); !n.raft.Status(group).Leading || n.raft.Stuck() || n.fitness.halted.has(group) || m == nil || m.incarnation != o.Incarnation {
		return false
	}
	if last := n.state.LastFrom(group, o.Slot); last.Incarnation == o.Incarnation && last.Number >= o.Number {
		if n.raft.Status(group).Settled { // or it may lack its copies
			n.report(from, group, last)
		}
		return false
	}
	p := n.shards[group].proposed[o.Slot]
	return p.Incarnation != o.Incarnation || p.Number < o.Number
}

func (n *Node) propose(group int, o shard.Origin, entry []byte) {
	if err := shard.CheckEntry(entry, &n.checked); err != nil && o.Version <= n.opts.Version {
		n.throttled.Warn("a batch is not proposed, since it cannot be read", "group", group, "slot", o.Slot)
		return
	}
	if v := &n.shards[group]; n.raft.Propose(group, entry) {
		if v.proposed == nil {
			v.proposed = map[uint64]shard.Origin{}
		}
		v.proposed[o.Slot] = o
	}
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
	large := s.sentBytes() > n.opts.Bounds.Small // so another shard's turn may have come
	for ; done < len(s.batches) && s.batches[done].number <= number; done++ {
		n.delivered(s.batches[done], need{group, seq})
	}
	if done > 0 {
		s.batches, s.sent, s.sentAt = slices.Delete(s.batches, 0, done), max(s.sent-done, 0), n.now
		s.movedAt = n.now
		if len(s.batches) > s.sent || large {
			n.opts.Wake()
		}
	}
}
