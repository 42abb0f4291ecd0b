package view

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
)

// maxPeers bounds the addresses that a node keeps track of. Frames from more are dropped.
const maxPeers = 256

// Peer is whatever answers at an address, which may be this node's own.
type Peer struct {
	*transport.Link
	ID        uint64 // its Raft id, once it has sent a frame as one of this cluster
	Hello     Hello
	HelloAt   time.Duration
	Heartbeat Heartbeat // the last, which came at HeardAt
}

// Silent reports whether no heartbeat has come lately. A peer that is nil is silent.
func (p *Peer) Silent() bool { return p == nil || p.Link.Silent() }

// AnswersAs reports whether the peer, which may be nil, is running with a Raft id.
func (p *Peer) AnswersAs(id uint64) bool { return !p.Silent() && p.ID == id }

// Peers finds them by address and by Raft id.
type Peers struct {
	network   *transport.Network
	all       []*Peer
	byAddress map[string]*Peer
	byID      map[uint64]*Peer
}

// NewPeers returns none, on a network.
func NewPeers(network *transport.Network) *Peers {
	return &Peers{network: network, byAddress: map[string]*Peer{}, byID: map[uint64]*Peer{}}
}

// All returns every peer, in the order that they were met.
func (ps *Peers) All() []*Peer { return ps.all }

// At returns the peer at an address, or nil if that has not been met.
func (ps *Peers) At(address string) *Peer { return ps.byAddress[address] }

// ByID returns the peer at which a Raft id is reached, or nil.
func (ps *Peers) ByID(id uint64) *Peer { return ps.byID[id] }

// Meet is At, but adds the peer if it is new. It returns nil if there are too many.
func (ps *Peers) Meet(address string) *Peer {
	p := ps.byAddress[address]
	if p == nil && len(ps.all) < maxPeers {
		p = &Peer{Link: ps.network.NewLink(address)}
		ps.byAddress[address] = p
		ps.all = append(ps.all, p)
	}
	return p
}

// Route has a Raft id reached at a peer, unless it still answers somewhere else.
func (ps *Peers) Route(id uint64, p *Peer) {
	if p != nil && !ps.byID[id].AnswersAs(id) {
		ps.byID[id] = p
	}
}

// Reset forgets all but the addresses.
func (ps *Peers) Reset() {
	clear(ps.byID)
	for _, p := range ps.all {
		p.Reset()
		*p = Peer{Link: p.Link}
	}
}
