package proposal

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

const (
	// A batch for a shard takes no more proposals once it is this large.
	maxShardBatch = 512 << 10

	// Up to maxSent are under way while the next gathers. A step is what makes them few.
	maxSent = 4

	// stuckLeases is how long a shard may apply nothing before the others stop waiting for it.
	stuckLeases = 15

	// HugeBatch is more than small messages make of one. A checkpoint saves each entry that is not
	// applied yet, which for these takes several times their memory, and writes them three times.
	// So a checkpoint waits for a lull between them, and they leave it one.
	HugeBatch = 1 << 20
)

// Streams takes a node's records to each shard, in batches that it sends to the leader until
// they are applied. It does not repeat large ones unasked, but asks whether the leader has the first.
//
//	item = | shard | entry |
//
// A large body is one copy, shared by the batches for all its shards until each is sent. Every
// replica keeps a batch in memory until it is applied, so the shards take turns at large ones.
// Those that have no quorum are not counted.
type Streams struct {
	opts  *Options
	local *Intake

	*tracker // whose lock guards the rest
	origin   shard.Origin
	shards   [shard.Count]stream
	first    int // the shard that is first in line for room
}

type stream struct {
	sequence
	movedAt time.Duration // when a batch was last applied, or sent with none before it
	changes uint64        // of the shard's leader, as of the last batch sent
	spare   []byte
}

// stamp says whose the batches are that are begun from now on.
func (ss *Streams) stamp() {
	v := ss.opts.View
	ss.origin = shard.Origin{Version: v.Layout.Version, Slot: uint64(v.Member().Slot), Epoch: v.Self.Epoch}
}

// gather returns the batch that a proposal's records for a shard go in, which is always the same.
func (ss *Streams) gather(group int, p *proposal) *batch {
	s := &ss.shards[group]
	b := s.open()
	if b == nil || b.size() >= maxShardBatch && !b.awaitedBy(p) {
		b = s.begin(s.spare)
		s.spare = nil
		origin := ss.origin
		origin.Number = b.number
		b.bytes = origin.Append(b.bytes)
	}
	b.await(p)
	return b
}

func (ss *Streams) appendWaiters(all []*proposal) []*proposal {
	for group := range ss.shards {
		all = ss.shards[group].appendWaiters(all)
	}
	return all
}

// dispatch is a batch that is to be sent to a shard, or only asked after.
type dispatch struct {
	group int
	batch *batch
	ask   bool
}

// Send sends what there is room for, and again what may have been lost.
func (ss *Streams) Send() {
	if !ss.opts.View.Self.Serving {
		return
	}
	var room [shard.Count]dispatch
	ss.mu.Lock()
	ss.stamp()
	all := ss.retry(room[:0])
	all = ss.takeBatches(all)
	ss.mu.Unlock()
	for _, d := range all {
		if d.ask {
			ss.askAfter(d.group, d.batch)
		} else {
			ss.sendBatch(d.group, d.batch)
		}
	}
}

// retry deals with the batches that may have been lost.
func (ss *Streams) retry(all []dispatch) []dispatch {
	v := ss.opts.View
	for group := range ss.shards {
		s, leader := &ss.shards[group], &v.Leaders[group]
		switch {
		case s.changes != leader.Changes:
			s.changes = leader.Changes
			s.rewind()
		case s.sent == 0 || ss.leaderHasHad(group, s.sentAt) <= 3*v.Tick():
		case s.sentBytes > ss.opts.SmallBytes && guard.Lanes.On():
			s.sentAt = v.Now
			all = append(all, dispatch{group: group, batch: s.batches[0], ask: true})
		default:
			s.rewind()
		}
	}
	return all
}

func (ss *Streams) leaderHasHad(group int, since time.Duration) time.Duration {
	v := ss.opts.View
	if leader := v.LeaderOf(group); leader != nil && !v.IsSelf(leader) {
		return leader.Elapsed(since)
	}
	return v.Now - since
}

// takeBatches seals those that there is room for.
func (ss *Streams) takeBatches(all []dispatch) []dispatch {
	v := ss.opts.View
	room := ss.opts.UnappliedBytes
	for group := range ss.shards {
		if size := ss.shards[group].sentBytes; size > ss.opts.SmallBytes && !ss.isStuck(group) {
			room -= size
		}
	}
	first := ss.first
	for i := range ss.shards {
		group := (first + i) % shard.Count
		s := &ss.shards[group]
		for s.unsent() != nil && s.sent < maxSent && v.LeaderOf(group) != nil {
			b := s.unsent()
			if b.size() > ss.opts.SmallBytes {
				if !ss.takeTurn(group, b, room) {
					break
				}
				room -= b.size()
			}
			s.seal(b, v.Now)
			all = append(all, dispatch{group: group, batch: b})
		}
	}
	return all
}

// takeTurn reports whether a large batch may go now, and if so, puts its shard last in line.
func (ss *Streams) takeTurn(group int, b *batch, room int) bool {
	pilesUp := ss.shards[group].sent > 0 && ss.isStuck(group)
	if (room <= 0 || pilesUp || b.size() >= HugeBatch && ss.opts.Behind()) && guard.Unapplied.On() {
		return false
	}
	if ss.opts.Pace.Spent() {
		ss.opts.Pace.Reserve()
		return false
	}
	if v := ss.opts.View; v.IsSelf(v.LeaderOf(group)) { // otherwise its lane counts it
		ss.opts.Pace.Spend(b.size())
	}
	ss.first = group + 1
	return true
}

// seal marks the next batch as sent, and gives it bytes of its own, since Raft may keep them.
func (s *stream) seal(b *batch, now time.Duration) {
	if s.sent == 0 {
		s.movedAt = now
	}
	if !b.sealed {
		s.spare = b.bytes
		b.bytes = transport.Detach(&s.spare)
	}
	s.markSent(now)
}

// isStuck reports whether a shard is unlikely to apply what it has been sent, and so must not
// keep the others from their turns.
func (ss *Streams) isStuck(group int) bool {
	v := ss.opts.View
	leader := v.LeaderOf(group)
	if leader.Silent() || ss.leaderHasHad(group, ss.shards[group].movedAt) > stuckLeases*v.Lease {
		return true
	}
	voters, heard := leader.Heartbeat.Replicas[group].Voters, 0
	for m := range v.Running {
		if voters.Has(m) {
			heard++
		}
	}
	return heard < max(voters.Count()/2+1, min(v.Layout.ReplicaCount, voters.Count()))
}

func (ss *Streams) sendBatch(group int, b *batch) {
	v := ss.opts.View
	leader := v.LeaderOf(group)
	if v.IsSelf(leader) {
		origin, _ := shard.OriginOf(b.bytes) // this node made it, so it can be read
		if ss.local.lacks(leader, group, origin) {
			ss.local.append(group, origin, b.whole())
		}
		return
	}
	leader.SendBulk(transport.KindBatch, func(dst []byte) []byte {
		if b.arrived || v.LeaderOf(group) != leader {
			return nil
		}
		return b.appendTo(append(dst, byte(group)))
	})
}

func (ss *Streams) askAfter(group int, b *batch) {
	origin, _ := shard.OriginOf(b.bytes)
	id := &clusterpb.BatchID{Shard: uint32(group), Slot: origin.Slot, Epoch: origin.Epoch, Number: origin.Number}
	ss.opts.View.LeaderOf(group).SendInLane(&clusterpb.Control{BatchQuery: id})
}

// OnMissing takes a leader's word that it lacks a batch.
func (ss *Streams) OnMissing(id *clusterpb.BatchID) {
	if id.Shard >= shard.Count || id.Epoch != ss.opts.View.Self.Epoch {
		return
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if s := &ss.shards[id.Shard]; s.sent > 0 && s.batches[0].number == id.Number {
		s.rewind()
	}
}

// OnApplied takes a leader's word that it has applied some. Their proposals are not done before a
// sync of this node's has ended.
func (ss *Streams) OnApplied(m *clusterpb.BatchApplied, sync raftgroup.Ticket) {
	v := ss.opts.View
	if m.Shard >= shard.Count || m.Epoch != v.Self.Epoch {
		return
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := &ss.shards[m.Shard]
	large := s.sentBytes > ss.opts.SmallBytes // so another shard's turn may have come
	moved := s.acknowledge(m.Number, v.Now, func(b *batch) {
		for _, p := range b.waiters {
			p.sync = max(p.sync, sync)
		}
		ss.deliver(b, need{writer: uint64(m.Shard), seq: m.Seq})
	})
	if !moved {
		return
	}
	s.movedAt = v.Now
	if s.unsent() != nil || large {
		ss.opts.Wake()
	}
}
