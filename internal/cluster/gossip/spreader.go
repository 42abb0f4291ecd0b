// Package gossip brings every route and retained message to every node. A change to one is a
// fact. Its writer broadcasts it, and each node pulls from its peers whatever that missed.
//
// A key belongs to its shard, or to the epoch that serves a clean session, so there are no
// conflicts, only a sequence for each writer. A node's copy promises that each key is at least as
// new as at some number of that sequence. That lets it take broadcasts past a gap, and be pulled
// from by a third node. A pull reads a copy-on-write clone of the table of latest changes, so it
// has a fixed end, and costs what differs. There is no audit by hash: a fact is applied whole from
// one writer, over a link with its own integrity check.
//
// A fact carries a retained message whole. With persistence a node writes the body to its own store,
// whether or not it has a replica of the shard, so it needs no other node to serve a subscriber.
//
// Nothing here waits for I/O, reads a clock, or is safe for concurrent use.
package gossip

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// exchangeTicks is how often a node pulls what broadcast has missed.
const exchangeTicks = view.TicksPerLease / 4

// Spreader decides what a node's store sends and pulls, and whether it has enough to serve.
type Spreader struct {
	view   *view.View
	store  *Store
	random func() uint64
	ticks  int

	// overdue is what its peers had an exchange ago. What they have had only since is
	// most likely on its way.
	overdue, latest view.Vector

	warmUp  view.Vector // what it must have before it joins
	catchUp view.Vector // and before it serves
}

// NewSpreader returns that of a store, whose links are [LinksOf] the same view.
func NewSpreader(v *view.View, s *Store, random func() uint64) *Spreader {
	return &Spreader{view: v, store: s, random: random}
}

// LinksOf returns the links to the peers of a view.
func LinksOf(v *view.View) Links { return viewLinks{view: v} }

type viewLinks struct{ view *view.View }

func (l viewLinks) Send(peer uint64, build func([]byte) []byte) {
	if p := l.view.Peers.ByID(peer); p != nil {
		p.SendBulk(transport.KindFactsPull, build)
	}
}

func (l viewLinks) Address(peer uint64) string { return l.view.Peers.ByID(peer).Address }

func (l viewLinks) Now() time.Duration { return l.view.Now }

func (l viewLinks) Elapsed(peer uint64, since time.Duration) time.Duration {
	return l.view.Elapsed(peer, since)
}

// Broadcast sends some consecutive facts of a writer to the other members. Those whose replicas
// follow the writer need no telling.
func (s *Spreader) Broadcast(w Writer, facts []*shard.Fact, following []uint64) {
	var messages [][]byte
	for p := range s.view.Others {
		applies := slices.Contains(following, p.ID) && p.Heartbeat.Health.Applies(int(w))
		if applies || s.view.Now-p.HeardAt > s.view.Lease {
			continue
		}
		if messages == nil {
			messages = Broadcast(w, facts)
		}
		for _, m := range messages {
			p.SendBulk(transport.KindFacts, transport.Bytes(m))
		}
	}
}

// TellHeld says how far the store has come, without waiting for the next heartbeat.
func (s *Spreader) TellHeld() {
	held := &clusterpb.FactsHeld{Epoch: s.view.Self.Epoch, Facts: s.store.Vector().Proto()}
	encoded := clusterpb.Append(nil, &clusterpb.Control{FactsHeld: held})
	for p := range s.view.Others {
		p.SendSmall(transport.KindControl, transport.Bytes(encoded))
	}
}

// OnHeld takes that from a peer.
func (s *Spreader) OnHeld(p *view.Peer, m *clusterpb.FactsHeld) error {
	held, err := view.ReadVector(m.Facts)
	if err == nil && m.Epoch == p.Heartbeat.Epoch {
		held.Raise(p.Heartbeat.Facts)
		p.Heartbeat.Facts = held
	}
	return err
}

// Everywhere reports whether every member that has an epoch has a writer's facts up to a number.
func (s *Spreader) Everywhere(w Writer, seq uint64) bool {
	for m := range s.view.OthersJoined {
		if p := s.view.InEpoch(m); seq > 0 && (p == nil || p.Heartbeat.Facts[w] < seq) {
			return false
		}
	}
	return s.store.Seq(w) >= seq
}

// Lag returns how many facts a peer is known to have, and this node lacks.
func (s *Spreader) Lag() (facts uint64) {
	for w, seq := range s.known() {
		facts += seq - min(seq, s.store.Seq(w))
	}
	return facts
}

// Tick pulls what the node should have had by now.
func (s *Spreader) Tick() {
	if s.view.Self.Epoch == 0 {
		s.aimWarmUp()
	}
	s.ticks++
	if s.ticks%exchangeTicks == 0 {
		s.overdue = s.latest
		s.latest = s.known()
	}
	s.pullTowards(s.overdue)
}

// known returns the furthest that any peer which can be heard has each writer.
func (s *Spreader) known() view.Vector {
	known := s.store.Vector()
	for p := range s.view.Others {
		if !p.Silent() {
			known.Raise(p.Heartbeat.Facts)
		}
	}
	return known
}

func (s *Spreader) reached(target view.Vector) bool {
	for w, seq := range target {
		if s.store.Seq(w) < seq {
			return false
		}
	}
	return true
}

// pullTowards pulls each writer that is short of a target, from the peer that has most.
func (s *Spreader) pullTowards(target view.Vector) {
	if s.reached(target) {
		return
	}
	for _, w := range target.Writers() {
		seq := s.store.Seq(w)
		if seq >= target[w] {
			continue
		}
		if best := s.furthest(w); best != nil && best.Heartbeat.Facts[w] > seq {
			s.store.Pull(w, best.ID)
		}
	}
}

// furthest chooses among equals at random, as one may be unable to hear this node.
func (s *Spreader) furthest(w Writer) (best *view.Peer) {
	for p := range s.view.Others {
		switch has := p.Heartbeat.Facts[w]; {
		case p.Silent():
		case best == nil, has > best.Heartbeat.Facts[w], has == best.Heartbeat.Facts[w] && s.random()%2 == 0:
			best = p
		}
	}
	return best
}

// Reset forgets the facts of a cluster that the node has left behind.
func (s *Spreader) Reset() {
	s.store.Reset()
	*s = Spreader{view: s.view, store: s.store, random: s.random}
}
