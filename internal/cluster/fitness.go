package cluster

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// fitness is how well a node can do its share. It ends its pulse.
//
//	| short | slow | resting | halted | n | size … |
type fitness struct {
	short bool // of room
	slow  bool // its disk is

	resting shardSet // replicas that take no entries, since the others can do without them
	halted  shardSet // replicas that have stopped at a record
	sizes   []int64  // of each shard's image, while any member is short of room
}

type shardSet uint64

func (s shardSet) has(group int) bool { return s>>group&1 != 0 }

func (s *shardSet) set(group int, in bool) {
	*s = *s&^(1<<group) | shardSet(store.Bit(in))<<group
}

// unfit reports whether the node should lead nothing that another can.
func (f *fitness) unfit() bool { return f.short || f.slow }

// applies reports whether the node's replica of a group takes and applies entries.
func (f *fitness) applies(group int) bool { return !(f.resting | f.halted).has(group) }

// overwhelmed reports whether a node should take no entries that the others can do without.
func (p *pulse) overwhelmed() bool { return p.fitness.short || p.fitness.slow && p.room.behind }

func (f *fitness) append(dst []byte) []byte {
	dst = store.AppendUint(dst, store.Bit(f.short), store.Bit(f.slow), uint64(f.resting), uint64(f.halted), uint64(len(f.sizes)))
	for _, size := range f.sizes {
		dst = store.AppendUint(dst, uint64(size))
	}
	return dst
}

func decodeFitness(d *store.Decoder) fitness {
	f := fitness{short: d.Bool(), slow: d.Bool(), resting: shardSet(d.Uint()), halted: shardSet(d.Uint())}
	for range d.Count() {
		f.sizes = append(f.sizes, int64(d.Uint()))
	}
	if len(f.sizes) != shard.Count {
		f.sizes = nil
	}
	return f
}

// standing is what a node has seen of how far each shard has come. Unlike a leader's list of who
// follows, it does not flicker under load, needs no leader, and counts only what is applied.
type standing struct {
	// due is the furthest replica of each shard as it was between half a lease and one ago.
	due, latest [shard.Count]groupPulse
	sampledAt   time.Duration
}

func (n *Node) sampleStanding() {
	s := &n.standing
	if n.now-s.sampledAt < n.opts.Lease/2 {
		return
	}
	s.due, s.latest, s.sampledAt = s.latest, [shard.Count]groupPulse{}, n.now
	for _, p := range n.pulses {
		for group := range s.latest {
			if p.groups[group].applied > s.latest[group].applied {
				s.latest[group] = p.groups[group]
			}
		}
	}
}

// pulses yields the last of each member that is running, this node too.
func (n *Node) pulses(yield func(*member, *pulse) bool) {
	for i := range n.control.members {
		if m := &n.control.members[i]; n.hears(m) && !yield(m, &n.byID[m.id].pulse) {
			return
		}
	}
}

// isCurrent reports whether a member is a voter of a shard that has applied all but the latest.
func (n *Node) isCurrent(group int, m *member, p *pulse) bool {
	g := &p.groups[group]
	return g.voters.has(m) && g.applied >= n.standing.due[group].applied && !p.fitness.halted.has(group)
}

// takingPart returns the voters of a shard that are current, and take its entries.
func (n *Node) takingPart(group int) (s slots) {
	for m, p := range n.pulses {
		if n.isCurrent(group, m, p) && !p.fitness.resting.has(group) {
			s |= 1 << m.slot
		}
	}
	return s
}

// quorum returns how many replicas a shard needs in order to acknowledge anything.
func (n *Node) quorum(group int) int {
	g := &n.standing.latest[group]
	voters := cmp.Or(g.voters.count()+g.strangers, len(n.control.placement[group]))
	return n.control.holders(group, voters, n.fewestCopies())
}

// countOthers returns how many other members take part in a shard, and pass a test.
func (n *Node) countOthers(group int, passes func(*member, *pulse) bool) (count int) {
	takingPart := n.takingPart(group)
	for m, p := range n.pulses {
		if m.id != n.id && takingPart.has(m) && passes(m, p) {
			count++
		}
	}
	return count
}

// clusterRoom is the room of the members that the shards cannot do without.
type clusterRoom struct {
	least      *room // of those that are peers, if any are
	peerBehind bool
	// withoutOwn is the least room if the shards did without this node. It is nil if they cannot,
	// or if there would be none to spare.
	withoutOwn *room
	// handingOver is set while a node that is overwhelmed still leads a shard that can do without
	// it. Publishers wait for that. If queues were taken to be full, some would drop messages.
	handingOver bool
	// This node is asked each time, if it is one of them.
	ownRoom, ownBacklog bool
}

func (r room) spare() int64 { return r.free - r.reserve }

// Room implements [session.Storage]. A queue has the room of the node that has least, among
// those that have most and are enough for the copies that are promised.
func (n *Node) Room() (free, reserve int64) {
	free, reserve = n.storage.Room()
	r := n.room.Load()
	if r != nil && r.withoutOwn != nil && free < reserve/2 { // another program can fill a disk between two ticks
		return r.withoutOwn.free, r.withoutOwn.reserve
	}
	if r != nil && r.least != nil && (!r.ownRoom || r.least.spare() < free-reserve) {
		return r.least.free, r.least.reserve
	}
	return free, reserve
}

// Behind implements [session.Storage].
func (n *Node) Behind() bool {
	r := n.room.Load()
	return (r == nil || r.ownBacklog) && n.storage.Behind() || r != nil && (r.peerBehind || r.handingOver)
}

// indispensable returns the members whose room publishers must go by. Some are counted on only
// where no other will do.
func (n *Node) indispensable(lastResort slots) (needed slots) {
	type candidate struct {
		*member
		*pulse
	}
	var ranked []candidate
	for m, p := range n.pulses {
		ranked = append(ranked, candidate{member: m, pulse: p})
		if !guard.Rest.On() {
			needed |= 1 << m.slot
		}
	}
	slices.SortStableFunc(ranked, func(a, b candidate) int {
		return cmp.Or(
			cmp.Compare(store.Bit(lastResort.has(a.member)), store.Bit(lastResort.has(b.member))),
			cmp.Compare(store.Bit(a.overwhelmed()), store.Bit(b.overwhelmed())),
			cmp.Compare(b.room.spare(), a.room.spare()))
	})
	for group := range shard.Count {
		takingPart, missing := n.takingPart(group), n.quorum(group)
		for _, c := range ranked {
			if missing > 0 && takingPart.has(c.member) {
				missing--
				needed |= 1 << c.slot
			}
		}
	}
	return needed
}

// leadsAny reports whether a member leads some shard.
func (n *Node) leadsAny(m *member, p *pulse) bool {
	for group := range shard.Count {
		if n.shards[group].leader == n.byID[m.id] && p.groups[group].role >= roleLeading {
			return true
		}
	}
	return false
}

// leastRoom returns that of some members other than this one, or nil if there are none.
func (n *Node) leastRoom(among slots) (least *room) {
	for m, p := range n.pulses {
		if m.id != n.id && among.has(m) && (least == nil || p.room.spare() < least.spare()) {
			least = new(p.room)
		}
	}
	return least
}

func (n *Node) roomWithoutOwn() *room {
	self := n.self()
	if !n.hears(self) {
		return nil
	}
	needed := n.indispensable(1 << self.slot)
	least := n.leastRoom(needed)
	if needed.has(self) || least == nil || least.spare() <= 0 {
		return nil
	}
	return least
}

func (n *Node) measureRoom() {
	needed := n.indispensable(0)
	var leaving, unfit slots
	for m, p := range n.pulses {
		if p.overwhelmed() && !needed.has(m) && n.leadsAny(m, p) {
			leaving |= 1 << m.slot
		}
		if p.fitness.unfit() {
			unfit |= 1 << m.slot
		}
	}
	if needed&unfit != 0 { // there may be nobody to hand over to
		needed, leaving = needed|leaving, 0
	}
	r := &clusterRoom{least: n.leastRoom(needed), withoutOwn: n.roomWithoutOwn(), handingOver: leaving != 0, ownRoom: true, ownBacklog: true}
	for m, p := range n.pulses {
		if m.id == n.id {
			continue
		}
		// Any node may ask for a moment to catch up. One that keeps asking is found slow.
		r.peerBehind = r.peerBehind || p.room.behind && (needed.has(m) || !p.fitness.unfit())
	}
	if self := n.self(); n.hears(self) && !needed.has(self) && r.least != nil {
		// Nodes that are alike fill alike, and of those it is this one's room that is known best.
		own := n.byID[n.id].pulse.room
		r.ownRoom = !n.fitness.short && own.spare() > r.least.spare()-own.reserve/8
		r.ownBacklog = !n.fitness.unfit()
	}
	n.room.Store(r)
}

// tickFitness judges this node's, and acts on it.
func (n *Node) tickFitness() {
	n.sampleStanding()
	if self := n.self(); n.hears(self) {
		for group := range shard.Count {
			n.hub.Lagging(group, !n.takingPart(group).has(self))
		}
	}
	if n.storage != nil {
		n.judgeRoom()
		n.judgeSpeed()
		n.rest()
		n.measureRoom()
	}
}
