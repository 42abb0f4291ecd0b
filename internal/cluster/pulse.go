package cluster

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/meta"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// pulse is what each node tells every other, a few times a second and whenever it
// changes much. To the control leader it is also the request for a lease.
//
//	pulse  = | nonce | sent | time | incarnation | gave up | asks to join | joins | settings |
//	         | last incarnation | layout | replanning | serving | stopping | wants a turn | owed |
//	         | room | reserve | behind | group × 17 | vector | fitness | clocks |
//	group  = | term | role | cleared | applied | last | its term | voters | learners | strangers | following |
//	vector = | n | (writer, seq) … |
type pulse struct {
	nonce       uint64
	sent        time.Duration // by its own clock
	time        clock.Time    // or zero, if it has only its wall clock to go by
	incarnation uint64
	gaveUp      uint64 // an incarnation that it has ended by itself

	asksToJoin bool
	joins      uint64 // of its member, as it last saw
	settings   settings

	lastIncarnation, layout      uint64 // that it knows of
	replanning                   bool   // it would move replicas, if it led the control group
	serving, stopping, wantsTurn bool
	owed                         int64 // bytes of images that it has yet to send
	room                         room
	groups                       [shard.Count + 1]groupPulse
	vector                       meta.Vector
	clocks                       timePulse
	fitness                      fitness
}

// groupPulse is a replica. One that is hollow has no entries, and no members.
type groupPulse struct {
	term                    uint64
	role                    role
	cleared                 uint64 // it will serve no term before this one, and nothing of those is left
	applied, last, lastTerm uint64
	voters, learners        slots
	strangers               int   // voters and learners that are no members
	following               slots // for a leader, the voters that keep up
}

func (g *groupPulse) consistsOf(voters slots) bool {
	return g.voters == voters && g.learners == 0 && g.strangers == 0
}

type role uint64

const (
	roleNone role = iota
	roleLeading
	roleSettled
	roleServing
)

// room is what a node has for stored queues.
type room struct {
	free, reserve int64
	behind        bool
}

// have returns how far a contact has a writer's facts.
func (c *contact) have(w meta.Writer) uint64 { return c.pulse.vector[w] }

// at returns the contact of a member, if the pulse that it has is from the member's
// present incarnation.
func (n *Node) at(m *member) *contact {
	if c := n.byID[m.id]; c != nil && m.incarnation != 0 && c.pulse.incarnation == m.incarnation {
		return c
	}
	return nil
}

// hears reports whether a member, which may be this one or nil, is running with its data.
func (n *Node) hears(m *member) bool {
	return m != nil && n.answersAs(n.byID[m.id], m.id) && n.byID[m.id].pulse.nonce != 0
}

// others yields the other members that have an incarnation.
func (n *Node) others(yield func(*member) bool) {
	for i := range n.control.members {
		if m := &n.control.members[i]; m.name != n.name && m.incarnation != 0 && !yield(m) {
			return
		}
	}
}

// peers yields the contact of every other member.
func (n *Node) peers(yield func(*contact) bool) {
	for i := range n.control.members {
		m := &n.control.members[i]
		if c := n.byID[m.id]; m.name != n.name && c != nil && !yield(c) {
			return
		}
	}
}

func (n *Node) ownPulse(self *member) pulse {
	p := pulse{
		nonce: n.nonce, sent: n.now, incarnation: n.incarnation, gaveUp: n.gaveUp, asksToJoin: n.asksToJoin(),
		joins: self.joins, settings: n.ownSettings(), lastIncarnation: n.control.lastIncarnation, layout: n.control.layout,
		replanning: !slices.EqualFunc(n.planned[:], n.control.placement[:], sameSet),
		serving:    n.serving, stopping: n.stopping.Load(), wantsTurn: n.now < n.turnUntil, owed: n.backlog.Bytes, vector: n.meta.Vector(),
	}
	p.clocks = n.ownTimePulse()
	if n.hasTime() {
		p.time = n.clock.Now()
	}
	p.fitness = n.fitness
	if n.storage != nil {
		p.room.free, p.room.reserve = n.storage.Room()
		p.room.behind = n.storage.Behind()
	}
	for group := range p.groups {
		s, g := n.raft.Status(group), &p.groups[group]
		g.term, g.applied, g.last, g.lastTerm = s.Term, s.Applied, s.Last, s.LastTerm
		voters, learners := n.raft.Members(group)
		g.voters, g.learners = n.control.slotsOf(voters), n.control.slotsOf(learners)
		g.strangers = len(voters) + len(learners) - (g.voters | g.learners).count()
		if s.Leading {
			g.role, g.following = roleLeading+role(store.Bit(s.Settled)), n.control.slotsOf(n.raft.Following(group))
		}
		if group != controlGroup {
			if s.Leading { // To Raft, one that stores entries keeps up, even if it applies none.
				g.following &= n.takingPart(group) | 1<<self.slot
			}
			if g.cleared = n.shards[group].cleared; n.shards[group].tenure != 0 {
				g.role = roleServing
			}
		}
	}
	return p
}

func (n *Node) sendPulse() {
	self := n.self()
	if self == nil {
		return
	}
	if moved := n.meta.Moved(); !n.pulseDue {
		if moved && n.incarnation != 0 {
			item := appendVector(store.AppendUint(nil, n.incarnation), n.meta.Vector())
			for c := range n.peers {
				n.send(c, itemHave, func(dst []byte) []byte { return append(dst, item...) })
			}
		}
		return
	}
	n.pulseDue = false
	p := n.ownPulse(self)
	item := p.append(nil)
	for c := range n.peers {
		n.send(c, itemPulse, func(dst []byte) []byte { return append(dst, item...) })
		if len(n.faults) > 0 {
			n.send(c, itemFaults, func(dst []byte) []byte { return appendFaults(dst, n.faults) })
		}
	}
	n.sendAcks()
	if own := n.byID[n.id]; own != nil {
		own.id, own.pulse, own.pulseAt = n.id, p, n.now
		n.consider(own)
	}
}

func (p *pulse) append(dst []byte) []byte {
	dst = p.settings.appendSettings(store.AppendUint(dst, p.nonce, uint64(p.sent), uint64(p.time), p.incarnation, p.gaveUp, store.Bit(p.asksToJoin), p.joins))
	dst = store.AppendUint(dst, p.lastIncarnation, p.layout, store.Bit(p.replanning), store.Bit(p.serving), store.Bit(p.stopping), store.Bit(p.wantsTurn), uint64(p.owed),
		uint64(p.room.free), uint64(p.room.reserve), store.Bit(p.room.behind))
	for _, g := range p.groups {
		dst = store.AppendUint(dst, g.term, uint64(g.role), g.cleared, g.applied, g.last, g.lastTerm,
			uint64(g.voters), uint64(g.learners), uint64(g.strangers), uint64(g.following))
	}
	return p.clocks.append(p.fitness.append(appendVector(dst, p.vector)))
}

func appendVector(dst []byte, v meta.Vector) []byte {
	dst = store.AppendUint(dst, uint64(len(v)))
	for _, w := range v.Writers() {
		dst = store.AppendUint(dst, w, v[w])
	}
	return dst
}

func decodeVector(d *store.Decoder) meta.Vector {
	v := meta.Vector{}
	for range d.Count() {
		w := d.Uint()
		v[w] = d.Uint()
	}
	return v
}

func (n *Node) onPulse(c *contact, d *store.Decoder) {
	p := pulse{
		nonce: d.Uint(), sent: time.Duration(d.Uint()), time: clock.Time(d.Uint()), incarnation: d.Uint(), gaveUp: d.Uint(),
		asksToJoin: d.Bool(), joins: d.Uint(), settings: decodeSettings(d), lastIncarnation: d.Uint(), layout: d.Uint(), replanning: d.Bool(),
		serving: d.Bool(), stopping: d.Bool(), wantsTurn: d.Bool(), owed: int64(d.Uint()), room: room{int64(d.Uint()), int64(d.Uint()), d.Bool()},
	}
	for i := range p.groups {
		p.groups[i] = groupPulse{
			d.Uint(), role(d.Uint()), d.Uint(), d.Uint(), d.Uint(), d.Uint(), slots(d.Uint()), slots(d.Uint()), int(d.Uint()), slots(d.Uint()),
		}
	}
	old := &c.pulse
	p.vector = decodeVector(d)
	p.fitness = decodeFitness(d)
	p.clocks = decodeTimePulse(d)
	if d.Err() != nil || p.nonce == old.nonce && p.sent < old.sent || p.joins < old.joins && n.now-c.pulseAt < n.opts.Lease {
		return // it was overtaken
	}
	if p.nonce == old.nonce {
		merge(p.vector, old.vector)
	}
	c.pulse, c.pulseAt, n.unreviewed = p, n.now, true
	for group := range shard.Count {
		if g := p.groups[group]; g.role >= roleLeading {
			n.sawTerm(group, g.term, c)
		}
	}
	n.consider(c)
}

// merge raises each writer of a vector to where another has it.
func merge(into, from meta.Vector) {
	for w := range into {
		into[w] = max(into[w], from[w])
	}
}

func (n *Node) onHave(c *contact, d *store.Decoder) {
	if incarnation, v := d.Uint(), decodeVector(d); d.Err() == nil && incarnation == c.pulse.incarnation {
		merge(v, c.pulse.vector)
		c.pulse.vector = v
	}
}
