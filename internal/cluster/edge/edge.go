// Package edge is the back end of a cluster's node. MQTT ends at the node that a client has dialled,
// and its session is wherever that one's shard is led.
//
//	client ── connection ──────── records, by the shard's log ───────► session
//	          on its own node  ◄─ attach; deliveries, by the channel ─ on the shard's leader
//
// A connection *attaches* to its client id, and to a *seat* for each of its groups: a session in the
// group's shard, which borrows for it. All go the same way. The leader puts the connection in the
// registry's line, stores its *claim* with the session, and starts a feeder for it. The claim names the
// connection and its node's epoch, and lasts until the connection gives it back or that node is
// expelled. Only then is a will due.
//
// The connection makes its own records. A node's batches reach a shard once each and in order, whoever
// leads it, so a failover can neither lose nor repeat an acknowledgement. What a failover ends is the
// feeder. The next leader finds the claim and says so. The connection then waits until what it has
// recorded is committed, and attaches again with the serials that it still has in flight, which the
// new feeder leaves out. Its client sees a pause.
//
// A publish is matched on its publisher's node, and becomes one record for each shard that has a
// target. No record changes two shards, so a persistent client's QoS 2 message, like a will, is first
// stored in its own shard's outbox, with its packet id, and a [forwarder] matches it from there.
//
// A QoS 1 message for sessions that answer quickly makes no record at all: see [offers].
package edge

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Edge joins a hub to a node. Its methods are how the node tells of the cluster, and have one caller:
// the goroutine that applies.
type Edge struct {
	*view
	hub        *hub.Hub
	queues     *farQueues
	forwarders *forwarders
	holders    *holders
	links      *links
	offers     *offers
	offered    *offered

	seen     [shard.Count]uint64 // of each outbox
	received shard.Publish
	out      writer.Outgoing
}

// Start puts a hub to work on a node's recovered state.
func Start(h *hub.Hub, node Node) *Edge {
	v := newView(node)
	e := &Edge{view: v, hub: h}
	e.forwarders = &forwarders{view: v, router: h.Router}
	e.links = &links{view: v, router: h.Router, byHolder: map[shard.ID]*link{}, byName: map[string]*attachment{}, bySession: map[shard.ID]*attachment{}}
	e.queues = &farQueues{view: v, router: h.Router, byID: map[shard.ID]*farQueue{}}
	e.holders = &holders{view: v, router: h.Router, registry: h.Registry, forwarders: e.forwarders, byID: map[shard.ID]*holder{}}
	e.offers = &offers{view: v, holders: e.holders, open: map[uint64]*delivery.Offer{}}
	e.offered = &offered{view: v, links: e.links, offers: e.offers, byOrigin: map[uint64]*origin{}}
	e.links.offers, e.holders.offers = e.offers, e.offers
	h.Use(&backend{view: v, router: h.Router, queues: e.queues, forwarders: e.forwarders, holders: e.holders, links: e.links})
	h.Router.State.Follow(feed{Feed: hub.Feed{Router: h.Router}, edge: e})
	return e
}

// Join says that the node serves, as an epoch.
func (e *Edge) Join(t *turn.Turn, epoch uint64) {
	e.epoch.Store(epoch)
	e.hub.Server.WakeAll(t)
}

// Leave says that its epoch has ended, after each of its terms. So does every connection.
func (e *Edge) Leave(t *turn.Turn) {
	e.epoch.Store(0)
	e.offers.leave()
	e.offered.forget()
	e.hub.Server.CutOff(t)
}

// Members says which epochs there are. It keeps the list.
func (e *Edge) Members(t *turn.Turn, live []uint64) {
	old := *e.live.Swap(&live)
	if slices.ContainsFunc(old, func(epoch uint64) bool { return !e.isLive(epoch) }) {
		e.holders.wakeExpelled(t)
		e.offers.expelled()
		e.offered.forget()
	}
}

// Replicated says of which shards every member has a replica.
func (e *Edge) Replicated(everywhere [shard.Count]bool) {
	for part, all := range everywhere {
		e.shards[part].everywhere.Store(all)
	}
}

// Lagging says whether this node's replica of a shard is too far behind to judge its queues by.
func (e *Edge) Lagging(part int, lags bool) { e.shards[part].lagging.Store(lags) }

// JudgesByReplicas reports whether it matters to publishers' nodes how far their own
// replicas lag: a policy limits the depth of queues, or these are filling memory.
func (e *Edge) JudgesByReplicas() bool {
	r := e.hub.Router
	limited := len(r.Queues.Policies) > 0 || r.Queues.MaxMessages > 0 || r.Queues.MaxBytes > 0
	return limited || r.Storage == nil && r.Memory.Free() < r.Memory.Limit/2
}

// Locate says which epoch serves a shard and in which term, or with zeros, that none does.
func (e *Edge) Locate(part int, epoch, term uint64) {
	e.shards[part].server.Store(epoch)
	e.shards[part].serverTerm.Store(term)
	e.shards[part].moves.Add(1)
	if room := &e.hub.Router.Room; epoch == 0 {
		room.Stranded.Store(room.Uncommitted()) // any of it may be for this shard
	} else {
		e.queues.forgetReports(part)
	}
}

// Serve says that this node serves a shard in a term, and that no other does in an earlier one.
func (e *Edge) Serve(t *turn.Turn, part int, term uint64) {
	e.hub.Router.State.Serve(part, true)
	e.shards[part].servedSince.Store(int64(t.Now))
	e.shards[part].term.Store(term)
	e.forwarders.start(t, ServingTerm{Epoch: e.epoch.Load(), Shard: part, Term: term})
	e.holders.serve(t, part, term)
}

// Depose says that it no longer does. The shard's connections go on.
func (e *Edge) Depose(part int) {
	e.shards[part].term.Store(0)
	e.forwarders.stop(part)
	e.hub.Router.State.Serve(part, false)
	e.hub.Registry.Abandon(part)
}

// Learn takes a route or a retained message that another node, or a shard, has made.
func (e *Edge) Learn(f *shard.Fact) {
	if f.Subscriber == 0 {
		e.hub.Router.Retained.Set(f.Name, f.Retained)
	} else {
		e.queues.learnRoute(f)
	}
}

// Receive takes a message from the edge of an epoch, borrowing it.
func (e *Edge) Receive(t *turn.Turn, from uint64, message []byte) error {
	d := store.NewDecoder(message)
	switch d.Uint() {
	case kindControl:
		var m edgepb.Message
		if err := proto.Unmarshal(d.Rest(), &m); err != nil {
			return store.ErrMalformed
		}
		return e.onControl(t, from, &m)
	case kindPublish:
		return shard.ReadPublishes(d.Rest(), &e.seen, &e.received, func() { e.spread(t) })
	case kindDeliveries:
		e.links.onDeliveries(t, &d)
	case kindUnstored:
		e.links.onUnstored(t, &d)
	case kindReport:
		e.holders.onReport(t, &d)
	case kindOffer:
		e.holders.onOffer(t, from, &d)
	case kindOffered:
		e.offered.onOffered(t, &d)
	case kindTake:
		e.offers.onTake(from, &d)
	default:
		d.Fail()
	}
	return d.Err()
}

func (e *Edge) onControl(t *turn.Turn, from uint64, m *edgepb.Message) error {
	id := shard.ID(m.GetId())
	switch body := m.GetBody().(type) {
	case *edgepb.Message_Attach:
		if id.Epoch() != from || !validAttach(body.Attach) {
			return store.ErrMalformed
		}
		e.holders.onAttach(t, id, m.GetTicket(), body.Attach)
	case *edgepb.Message_Left, *edgepb.Message_AskProgress, *edgepb.Message_HasRoom:
		e.holders.onControl(t, id, m)
	case *edgepb.Message_AwaitOutbox:
		e.forwarders.onAwait(id, m.GetTicket(), shard.ID(body.AwaitOutbox))
	case *edgepb.Message_Recall:
		e.offered.onRecall(from, body.Recall)
	case *edgepb.Message_Recalled:
		e.offers.onRecalled(from, body.Recalled)
	case *edgepb.Message_QueueFull:
		e.queues.onFull(t, from, id, body.QueueFull)
	case *edgepb.Message_PublisherWaits:
		if s := e.served(id); s != nil {
			s.HoldsBack(t)
		}
	default:
		e.links.onControl(t, id, m)
	}
	return nil
}

func (e *Edge) served(id shard.ID) *delivery.Subscriber { return servedHere(e.hub.Router, e.links, id) }

// servedHere returns the subscriber of a queue that this node serves, or nil.
func servedHere(routes *delivery.Router, local *links, id shard.ID) *delivery.Subscriber {
	if id.Epoch() != 0 {
		return local.subscriber(id)
	}
	if q := routes.State.Queue(id); q != nil && routes.Serves(id.Shard()) {
		return delivery.Of(q)
	}
	return nil
}

// spread hands over a Publish that another node has sent for subscribers of this one.
func (e *Edge) spread(t *turn.Turn) {
	e.out.Body = e.received.Body
	for _, target := range e.received.Targets {
		if s := e.served(target.Queue); s != nil {
			s.HandOver(t, &e.out, writer.Terms{QoS: target.QoS, Retain: target.Retain, SubIDs: target.SubIDs})
		} else {
			t.Counts.Add(tally.DroppedSessionEnded, 1)
		}
	}
	e.out.Release(e.hub.Router.Memory)
	e.received.Body = store.Body{}
}

// feed hears what is applied. Routes come through [Edge.Learn] instead, whoever holds the shard.
type feed struct {
	hub.Feed
	edge *Edge
}

func (f feed) Posted(part int) { f.edge.forwarders.wake(part) }

func (f feed) Unclaimed(clientID string) { f.edge.hub.Registry.Release(clientID) }
