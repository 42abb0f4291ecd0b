package session

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// subscribers yields every session and group, in no order. A clean session that is stored
// for the sake of its groups is one subscriber, its own.
func (h *Hub) subscribers(yield func(*subscriber) bool) {
	var queues []*shard.Queue
	var batch [128]*subscriber
	for i := range shard.Count {
		if !h.serves(i) {
			continue
		}
		queues = h.State.Queues(i, queues[:0])
		for some := range slices.Chunk(queues, len(batch)) {
			for _, s := range shownOf(some, batch[:0]) {
				if !yield(s) {
					return
				}
			}
		}
	}
	h.mu.Lock()
	conns := slices.AppendSeq(make([]*Conn, 0, len(h.conns)), maps.Keys(h.conns))
	h.mu.Unlock()
	for _, c := range conns {
		if s := c.subscriber(); s != nil && s.queue == nil && !c.onErrand(s.name) && !yield(s) {
			return
		}
	}
}

// shownOf appends the subscribers of some queues that an operator sees. Each step is a
// short loop of its own, so that its cache misses overlap: a pass takes under half as long.
func shownOf(queues []*shard.Queue, dst []*subscriber) []*subscriber {
	for _, q := range queues {
		dst = append(dst, subscriberOf(q))
	}
	n := 0
	for _, s := range dst {
		if dst[n] = s; s.group != nil || s.session.Durable() {
			n++
		}
	}
	return slices.DeleteFunc(dst[:n], func(s *subscriber) bool { return shard.IsSeat(s.name) })
}

// ErrandPrefix starts the client ids with which the API publishes and listens. An operator
// is not shown those, and their comings and goings are not announced.
const ErrandPrefix = "$api/"

func (c *Conn) onErrand(clientID string) bool {
	return c.internal && strings.HasPrefix(clientID, ErrandPrefix)
}

// subscriber returns the subscriber of a connection that is being served.
func (c *Conn) subscriber() *subscriber {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase != serving {
		return nil
	}
	return c.self
}

// findClient returns the subscriber of a client id, and findQueue that of a group
// too.
func (h *Hub) findClient(id string) (*subscriber, error) {
	if session, _ := h.State.Client(id); session != nil && session.Durable() && h.serves(shard.Of(id)) && !shard.IsSeat(id) {
		return subscriberOf(&session.Queue), nil
	}
	if c := h.holder(id); c != nil && !shard.IsSeat(id) {
		if s := c.subscriber(); s != nil {
			return s, nil
		}
	}
	return nil, fmt.Errorf("client %q is %w: it is not connected and has no session", id, inspect.ErrNotFound)
}

func (h *Hub) findQueue(id string) (*subscriber, error) {
	if g := h.State.Group(id); g != nil && h.serves(shard.Of(id)) {
		return subscriberOf(&g.Queue), nil
	}
	return h.findClient(id)
}

// shownDepth returns the depth that an operator sees: in flight too, and nothing
// that is still on its way.
func (s *subscriber) shownDepth() store.Depth {
	var depth store.Depth
	if s.queue != nil {
		depth = s.queue.Depth()
	}
	if c := s.conn.Load(); c != nil {
		depth = depth.Plus(c.out.fullDepth())
	}
	return depth
}

func (s *subscriber) deadDepth() store.Depth {
	if s.queue == nil {
		return store.Depth{}
	}
	return s.queue.DeadLetters()
}

// oldest returns the stamp of the first message, if the queue has its body.
func (s *subscriber) oldest() (store.Stamp, bool) {
	if s.session != nil {
		if n, first := s.session.InFlight(); n > 0 {
			return first, true
		}
	}
	if s.queue != nil {
		return s.queue.Front()
	}
	if c := s.conn.Load(); c != nil {
		return c.out.front()
	}
	return store.Stamp{}, false
}

func (s *subscriber) describeQueue(depth store.Depth, now clock.Time) inspect.Queue {
	q := inspect.Queue{ClientID: s.name, Messages: depth.Messages, Bytes: depth.Bytes, Connected: s.online(), Full: s.full(oneMore)}
	if s.session != nil {
		q.InFlight, _ = s.session.InFlight()
	}
	if c := s.conn.Load(); c != nil {
		q.InFlight += c.out.inFlight()
	}
	if dead := s.deadDepth(); dead.Messages > 0 {
		n := s.queue.DeadByReason()
		q.DeadLetters, q.DeadLetterBytes = dead.Messages, dead.Bytes
		q.DeadLetterReasons = inspect.DeadLetterReasons{
			ReadDenied: n[shard.ReadDenied], TooLarge: n[shard.TooLarge], Refused: n[shard.Refused], Unmapped: n[shard.Unmapped],
			Poison: n[shard.Poison], Damaged: n[shard.Damaged], Operator: n[shard.ByOperator], Abandoned: n[shard.Abandoned],
		}
	}
	if first, ok := s.oldest(); ok {
		q.OldestAgeSeconds = s.hub.keeper.age(now, first.At)
	}
	return q
}

// Queue implements part of [inspect.Broker].
func (h *Hub) Queue(id string) (inspect.Queue, error) {
	s, err := h.findQueue(id)
	if err != nil {
		return inspect.Queue{}, err
	}
	return s.describeQueue(s.shownDepth(), h.Clock.Now()), nil
}

// Client implements part of [inspect.Broker].
func (h *Hub) Client(id string) (inspect.ClientDetail, error) {
	s, err := h.findClient(id)
	if err != nil {
		return inspect.ClientDetail{}, err
	}
	return h.describeClient(s, true), nil
}

func (h *Hub) describeClient(s *subscriber, inFull bool) inspect.ClientDetail {
	now := h.Clock.Now()
	d := inspect.ClientDetail{WhenFull: s.policy.WhenFull, Filters: []inspect.Subscription{}}
	d.Queue, d.Persistent = s.describeQueue(s.shownDepth(), now), s.session != nil
	subs := map[string]shard.Subscription{}
	dossier := h.State.Dossier(s.name)
	var connected []shard.Event
	if c := s.conn.Load(); c != nil {
		c.mu.Lock()
		d.Remote, d.Protocol, d.KeepAliveSeconds = c.remote, c.version.String(), int(c.keepAlive)
		if d.Subscriptions = c.subs.Len(); inFull {
			for filter, sub := range c.subs.All() {
				subs[filter] = sub.whole()
			}
		}
		if !d.Persistent {
			dossier, connected = shard.Dossier{User: c.user, History: c.drops}, []shard.Event{c.connectEvent()}
		}
		c.mu.Unlock()
		d.InFlight = c.out.inFlight()
	}
	if d.User, d.Authenticated = dossier.User.Name, dossier.User.Proved; inFull {
		d.Events = h.describeHistory(s.name, dossier.History, connected...)
	}
	session, will := h.State.Client(s.name)
	if will != nil {
		d.WillTopic = string(will.Msg.Topic())
	}
	if session != nil {
		n, _ := session.InFlight()
		if d.InFlight, d.Subscriptions = d.InFlight+n, d.Subscriptions+session.SubscriptionCount(); inFull {
			maps.Copy(subs, session.Subscriptions())
			maps.DeleteFunc(subs, isVacating)
			d.Subscriptions = len(subs)
		}
		if attached, expiry, detachedAt := session.Status(); !attached {
			if ends := h.sessionEnd(s.name, expiry, detachedAt); ends != clock.Never {
				d.ExpiresInSeconds = new(int64(max(ends-now, 0) / 1000))
			}
		}
	}
	for _, filter := range slices.Sorted(maps.Keys(subs)) {
		sub := subs[filter]
		d.Filters = append(d.Filters, inspect.Subscription{
			Filter: filter, QoS: sub.Options.QoS(), ID: sub.SubIDs.Int(packet.SubscriptionID, 0),
			NoLocal: sub.Options.Has(packet.NoLocal), RetainAsPublished: sub.Options.Has(packet.RetainAsPublished),
		})
	}
	return d
}
