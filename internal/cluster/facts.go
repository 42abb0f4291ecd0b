package cluster

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/meta"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// exchangeTicks is how often a node pulls what broadcast has missed.
const exchangeTicks = leaseTicks / 4

// facts is a node's part in spreading routes and retained messages.
type facts struct {
	fresh [shard.Count][]*shard.Fact // applied in this step
	// overdue is what its peers had an exchange ago. What they have had only since is
	// most likely on its way.
	overdue, latest meta.Vector
}

func (n *Node) announced(group int, f *shard.Fact) { n.fresh[group] = append(n.fresh[group], f) }

func (n *Node) learned(w meta.Writer, f *shard.Fact) {
	if w != n.incarnation || w < shard.Count { // the hub has its own already
		n.hub.Learn(f)
	}
}

func (n *Node) sendMeta(address string, message []byte) {
	n.sendBulk(n.byAddress[address], itemMeta, func(dst []byte) []byte { return append(dst, message...) })
}

func (n *Node) elapsedAt(address string, since time.Duration) time.Duration {
	return n.elapsed(n.byAddress[address], since)
}

// installed takes a replica's facts, after a load or an image.
func (n *Node) installed(group int) {
	if s := n.raft.Status(group); s.Hosted && !s.Hollow {
		n.meta.Replace(meta.Writer(group), n.state.Seq(group), func() []*shard.Fact { return n.state.Facts(group) })
	}
}

// Announce implements [session.Cluster].
func (n *Node) Announce(incarnation uint64, f *shard.Fact) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if incarnation == n.proposing {
		n.routeSeq++
		f.Seq, n.routes = n.routeSeq, append(n.routes, f)
	}
}

// spreadFacts takes in what this step has applied and the hub has announced, and
// broadcasts what it is the writer of. A replica that keeps up needs no telling.
func (n *Node) spreadFacts() {
	for group, facts := range n.fresh {
		if len(facts) == 0 {
			continue
		}
		n.fresh[group] = nil
		if n.meta.Add(meta.Writer(group), facts); n.raft.Status(group).Leading {
			n.raft.Notify(group)
			n.broadcast(meta.Writer(group), facts, n.raft.Following(group))
		}
	}
	n.mu.Lock()
	routes := n.routes
	n.routes = nil
	n.mu.Unlock()
	if len(routes) > 0 {
		n.meta.Add(n.incarnation, routes)
		n.broadcast(n.incarnation, routes, nil)
	}
	if !n.serving {
		n.pullTowards(n.warmUp)
		n.pullTowards(n.catchUp)
	}
}

func (n *Node) broadcast(w meta.Writer, facts []*shard.Fact, except []uint64) {
	var messages [][]byte
	for c := range n.peers {
		applies := slices.Contains(except, c.id) && c.pulse.fitness.applies(int(w))
		if applies || n.now-c.pulseAt > n.opts.Lease || n.opts.NoBroadcast() {
			continue
		}
		if messages == nil {
			messages = meta.Broadcast(w, facts)
		}
		for _, m := range messages {
			n.sendMeta(c.address, m)
		}
	}
}

// known returns the furthest that any peer which can be heard has each writer.
func (n *Node) known() meta.Vector {
	v := n.meta.Vector()
	for c := range n.peers {
		if n.now-c.pulseAt < n.opts.Lease/2 {
			merge(v, c.pulse.vector)
		}
	}
	return v
}

func (n *Node) tickFacts() {
	if n.genesis.cluster == 0 {
		return
	}
	if known := n.known(); n.incarnation == 0 {
		// It waits for nothing that has gone with the peer that had it.
		if n.warmUp == nil && !n.reached(known) {
			n.warmUp = known
		}
		for w := range n.warmUp {
			n.warmUp[w] = min(n.warmUp[w], known[w])
		}
	}
	if n.ticks%exchangeTicks == 0 {
		n.overdue, n.latest = n.latest, n.known()
	}
	// What was missed while it caught up is part of starting, whatever the tiers.
	if !n.opts.NoAntiEntropy() || n.now-n.joinedAt < n.opts.Lease {
		n.pullTowards(n.overdue)
	}
}

// pullTowards pulls each writer that is short of a target, from the peer that has most.
func (n *Node) pullTowards(target meta.Vector) {
	if n.reached(target) {
		return
	}
	for _, w := range target.Writers() {
		var best *contact
		for c := range n.peers {
			// Among equals the choice turns, as one may be unable to hear this node.
			if n.now-c.pulseAt < n.opts.Lease/2 && (best == nil || c.have(w) > best.have(w) || c.have(w) == best.have(w) && n.opts.Random()%2 == 0) {
				best = c
			}
		}
		if seq := n.meta.Seq(w); best != nil && seq < target[w] && best.have(w) > seq {
			n.meta.Pull(n.now, w, best.address)
		}
	}
}

// lag returns how many facts a peer is known to have, and this node lacks.
func (n *Node) lag() (facts uint64) {
	for w, seq := range n.known() {
		facts += seq - min(seq, n.meta.Seq(w))
	}
	return facts
}
