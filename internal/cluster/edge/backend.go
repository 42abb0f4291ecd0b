package edge

import (
	"cmp"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// backend implements [hub.Backend].
type backend struct {
	*view
	router     *delivery.Router
	queues     *farQueues
	forwarders *forwarders
	holders    *holders
	links      *links

	behindAt atomic.Int64 // when a large packet last found storage behind
}

func (b *backend) Flush() bool {
	b.node.Flush()
	return false
}

func (b *backend) Pending() int64 { return b.node.Pending() }

func (b *backend) Term(part int) uint64 { return b.shards[part].term.Load() }

func (*backend) Add(p *delivery.Proposal, part int, records []byte) {
	p.Addressed = appendEnvelope(p.Addressed, uint64(part), records)
}

func (b *backend) AddPublish(t *turn.Turn, p *delivery.Proposal, f *delivery.Fanout) {
	b.addPublish(t, p, f, forwarding{})
}

// AddExpire sends the downtime along, since a cluster's is no part of its shards.
func (b *backend) AddExpire(p *delivery.Proposal, r shard.Expire) {
	var records []byte
	if d := b.router.Scheduler.Time.Downtime(); d.Since(0) > 0 {
		records = shard.Downtime{Downtime: *d}.Append(nil)
	}
	b.Add(p, r.Queue.Shard(), r.Append(records))
}

func (b *backend) Propose(t *turn.Turn, p *delivery.Proposal, who commit.Proposer) {
	b.propose(t, proposalOf(p, b.epoch.Load()), who)
}

// Routed makes the route a fact of the node's epoch, which ends with that.
func (b *backend) Routed(s *delivery.Subscriber, filter string, sub *shard.Subscription) {
	f := &shard.Fact{Key: shard.Key{Subscriber: s.ID, Name: filter}}
	if sub != nil {
		f.Route = &shard.Route{Name: s.Name, Options: sub.Options, SubIDs: sub.SubIDs}
	}
	b.node.Announce(s.ID.Epoch(), f)
}

// Arrived counts nothing off: the node that sent the messages has them as on their way.
func (b *backend) Arrived(s *delivery.Subscriber, _ store.Depth) {
	if b.router.Serves(s.ID.Shard()) {
		b.queues.watch(s)
	}
}

func (b *backend) Backlogged(s *delivery.Subscriber) { b.queues.watch(s) }

// Unchecked is so if a publisher's node may have no copy of a session. None can trust its copy
// of a group's members.
func (b *backend) Unchecked(part int, group bool) (since clock.Time, unchecked bool) {
	s := &b.shards[part]
	return clock.Time(s.servedSince.Load()), s.term.Load() != 0 && (group || !s.everywhere.Load())
}

func (*backend) AddWill(_ *turn.Turn, p *delivery.Proposal, clientID string, publisher shard.ID, body *store.Body) {
	shard.Add(&p.Records, &shard.Post{Publisher: cmp.Or(publisher, pseudonym(clientID)), Will: true, Body: *body})
}

func (b *backend) Store(t *turn.Turn, p *delivery.Proposal, clientID string, who commit.Proposer) {
	b.Propose(t, p, b.forwarders.afterClient(clientID, who))
}

func (*backend) UnseenEnd() string { return "failover" }

func (b *backend) Ready() bool { return b.epoch.Load() != 0 }

func (b *backend) Attach(t *turn.Turn, c *session.Conn, req *registry.Request, _ uint32) (session.Attachment, *packet.Error) {
	epoch := b.epoch.Load()
	if epoch == 0 {
		return nil, packet.Errorf(packet.ServerUnavailable, "this node accepts no clients: %s", b.node.Problem())
	}
	return newAttachment(t, b.links, epoch, c, req), nil
}

func (b *backend) Holder(clientID string) *session.Conn { return b.links.conn(clientID) }

func (b *backend) Reachable(part int) bool { return b.shards[part].server.Load() != 0 }

// factBytes is what every node keeps to know of a route, beside its names.
const factBytes = 320

func routeFactBytes(subscriber, filter string) int64 {
	return factBytes + int64(len(subscriber)+len(filter))
}

func (*backend) Overhead(clientID, filter string) (routes, sessions int64) {
	routes = routeFactBytes(clientID, filter)
	if topic.IsShared(filter) { // its seat is a session, with a link and a subscription
		sessions = shard.SessionBytes(filter)
		routes += sessions + quota.ConnectionCost(filter, clientID) + shard.SubscriptionBytes(filter)
	}
	return routes, sessions
}

// Crowded remembers for a second that storage was behind: one large message for many shards puts
// it there, so it catches up only for moments. Even at QoS 0, such messages must not pile up on
// their way to other nodes.
func (b *backend) Crowded(now clock.Time) (behind, stop bool) {
	if b.router.Room.Behind() {
		b.behindAt.Store(int64(now))
	}
	return now < clock.Time(b.behindAt.Load()).Add(4*turn.SlowestRetry), b.router.Room.Congested()
}

func (b *backend) Served(s *delivery.Subscriber) *delivery.Subscriber {
	if s.Far == nil {
		return s
	}
	return servedHere(b.router, b.links, s.ID)
}

func (b *backend) Connected(s *delivery.Subscriber) *delivery.Subscriber {
	if s.Far == nil || topic.IsShared(s.Name) {
		return b.Served(s)
	}
	return b.links.subscriber(s.ID)
}

func (b *backend) Tick(t *turn.Turn) {
	b.queues.tick(t)
	b.links.offers.tick(t)
	room := &b.router.Room
	var stranded int64 // at the most: some has been committed since
	for part := range shard.Count {
		if !b.Reachable(part) {
			stranded = min(room.Stranded.Load(), room.Uncommitted())
			break
		}
	}
	room.Stranded.Store(stranded)
}

func (b *backend) RulesChanged() { b.router.Scheduler.Do(b.holders.wakeAll) }

func (*backend) Stopping(*turn.Turn) {}
