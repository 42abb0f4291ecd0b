package session

import (
	"bytes"
	"errors"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/retained"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// subscription returns the session's subscription to a filter, wherever it is kept.
func (c *Conn) subscription(filter string) (shard.Subscription, bool) {
	if c.durable {
		return c.attachment.Subscription(filter)
	}
	sub, ok := c.subs.clean.Get(filter)
	return sub.whole(), ok
}

// checkFilter tells a filter that breaks the protocol from one that is only too deep.
func checkFilter(filter string, limits *config.Limits) (tooDeep bool, err error) {
	err = topic.CheckFilter(filter, limits.MaxTopicDepth)
	tooDeep = errors.Is(err, topic.ErrDepth)
	if err == nil || tooDeep {
		return tooDeep, nil
	}
	return false, packet.Errorf(packet.TopicFilterInvalid, "%v", err)
}

var (
	errTooDeep         = packet.Errorf(packet.TopicFilterInvalid, "%v", topic.ErrDepth)
	errSubscribeDenied = packet.Errorf(packet.UnspecifiedError, "the filter is in auth.deny_subscribe")
)

// grant is a subscription that has been accepted.
type grant struct {
	packet.Subscription
	replay bool
}

// judge decides each entry of a SUBSCRIBE, as if they came one by one [MQTT-3.8.4-5].
func (c *Conn) judge(p *packet.Subscribe) (grants []grant, codes []packet.Code, reason string, err error) {
	_, identified := p.Props.Find(packet.SubscriptionID)
	added, granted := 0, map[string]int{} // the index of each filter's grant
	for _, s := range p.Subscriptions {
		tooDeep, err := checkFilter(s.Filter, c.server.limits)
		if err != nil {
			return nil, nil, "", err
		}
		shared := topic.IsShared(s.Filter)
		if shared && s.Options.Has(packet.NoLocal) { // [MQTT-3.8.3-4]
			return nil, nil, "", packet.Errorf(packet.ProtocolError, "a shared subscription cannot be No Local")
		}
		if c.bridge && !shared {
			s.Options |= packet.NoLocal | packet.RetainAsPublished
		}
		_, exists := c.subscription(s.Filter)
		at, again := granted[s.Filter]
		exists = exists || again

		var refusal *packet.Error
		switch {
		case tooDeep:
			refusal = errTooDeep
		case !c.maySubscribe(s.Filter):
			refusal = errSubscribeDenied
		case identified && !c.subs.addShape(s.Filter):
			refusal = errShapes
		case !exists:
			refusal = c.admitFilter(s.Filter, added)
		}
		if refusal != nil {
			codes, reason = append(codes, refusal.Code), refusal.Reason
			continue
		}
		// [MQTT-3.3.1-9] [MQTT-3.3.1-10] [MQTT-3.3.1-11]
		skip := shared || s.Options.Has(packet.RetainedNever) || s.Options.Has(packet.RetainedIfNew) && exists
		if again {
			grants[at] = grant{Subscription: s, replay: !skip || grants[at].replay}
		} else {
			granted[s.Filter] = len(grants)
			grants = append(grants, grant{Subscription: s, replay: !skip})
		}
		if !exists {
			added++
		}
		codes = append(codes, packet.Code(s.Options.QoS()))
	}
	return grants, codes, reason, nil
}

// maySubscribeNow reports false while a SUBSCRIBE has to wait for those that came before it. That
// of a connection which is committing anyway does not: it could keep its place for long.
func (c *Conn) maySubscribeNow(t *turn.Turn, p *packet.Subscribe) bool {
	stored := c.durable || slices.ContainsFunc(p.Subscriptions, func(s packet.Subscription) bool { return topic.IsShared(s.Filter) })
	if !stored || c.peer.Internal || !c.journal.idle() {
		return true
	}
	return c.hasPlace(t, &c.server.subscriptions[shard.Of(c.out.ID)], c.out.ID)
}

// subscribeLater handles a SUBSCRIBE once it has its place in line. Pings overtake it meanwhile.
// It is kept as it came, which is smaller than decoded.
func (c *Conn) subscribeLater(t *turn.Turn, h packet.Header, body []byte) {
	k := c.ticket
	k.body = bytes.Clone(body)
	c.journal.when(t, func(*turn.Turn) bool { return !k.waits() }, func(t *turn.Turn) {
		var p packet.Subscribe
		err := p.Decode(h, k.body, c.peer.Version)
		if err == nil {
			err = c.onSubscribe(t, &p)
		}
		if err != nil {
			c.fail(t, err)
		}
	})
}

func (c *Conn) onSubscribe(t *turn.Turn, p *packet.Subscribe) error {
	grants, codes, reason, err := c.judge(p)
	if err != nil {
		return err
	}
	suback, err := c.suback(packet.SUBACK, p.ID, codes, reason)
	if err != nil {
		return err
	}
	if reason != "" {
		c.server.log.Warn("subscription refused", "client_id", c.out.ID, "reason", reason)
	}
	s := &subscribing{conn: c, grants: grants, suback: suback}
	if id := p.Props.Int(packet.SubscriptionID, 0); id != 0 {
		s.subIDs = s.subIDs.AddInt(packet.SubscriptionID, id)
	}
	for _, g := range grants {
		if g.replay {
			s.replays = append(s.replays, g.Filter)
		}
	}
	if s.changesNothing() {
		s.reaffirm()
	} else {
		s.record(t)
	}
	return nil
}

// subscribing is a SUBSCRIBE that has been judged, until it is answered.
type subscribing struct {
	conn    *Conn
	grants  []grant
	subIDs  packet.Props
	replays []string // the filters that are owed their retained messages
	suback  []byte
}

// changesNothing reports whether a stored session has every subscription as it is asked for, and no
// retained message is owed. Many clients subscribe each time that they connect.
func (s *subscribing) changesNothing() bool {
	c := s.conn
	if !c.durable || c.replay != nil {
		return false
	}
	for _, g := range s.grants {
		old, exists := c.attachment.Subscription(g.Filter)
		if !exists || topic.IsShared(g.Filter) || old.Options != g.Options || !bytes.Equal(old.SubIDs, s.subIDs) || old.Replaying {
			return false
		}
	}
	return !slices.ContainsFunc(s.replays, c.server.mayHaveRetained)
}

// reaffirm looks again once every node has the routes. Until then a message could be retained and
// not routed. One that is retained later is routed to the session.
func (s *subscribing) reaffirm() {
	c := s.conn
	c.attachment.Reaffirm()
	c.confirmRoutes()
	c.journal.after(func(t *turn.Turn) {
		if s.changesNothing() {
			c.leaveLine(t)
			s.answer(t)
		} else {
			s.record(t)
		}
	})
}

func (s *subscribing) record(t *turn.Turn) {
	c := s.conn
	if len(s.replays) > 0 {
		c.prepareReplay()
	}
	for _, g := range s.grants {
		sub := shard.Subscription{Options: g.Options, SubIDs: s.subIDs}
		if !c.durable {
			c.subscribeClean(g.Filter, sub)
		}
		if c.durable || topic.IsShared(g.Filter) {
			c.attachment.Subscribe(t, g.Filter, sub, g.replay)
		}
	}
	c.confirmRoutes()
	c.journal.after(func(t *turn.Turn) {
		c.leaveLine(t)
		if len(s.replays) > 0 {
			c.replay.start(t, s.replays)
		}
		c.journal.when(t, s.ready, s.answer)
	})
}

func (s *subscribing) ready(t *turn.Turn) bool {
	c := s.conn
	return c.attachment.Settled() && (len(s.replays) == 0 || c.replay.ready(t))
}

func (s *subscribing) answer(t *turn.Turn) {
	c := s.conn
	c.out.Reply(t, s.suback, 1)
	for _, filter := range s.replays {
		c.server.Values.Replay(t, &c.out, filter, s.subIDs)
	}
}

// mayHaveRetained reports false if a short search shows that no retained message matches a filter.
func (s *Server) mayHaveRetained(filter string) bool {
	cursor, found := s.router.Retained.Cursor(filter, ""), false
	s.router.Retained.Read(func(view retained.View) {
		view.Advance(&cursor, func(*store.Retained) bool {
			found = true
			return false
		})
	})
	return found || !cursor.Done
}

// confirmRoutes makes the draft wait until every node routes as it says.
func (c *Conn) confirmRoutes() {
	d := c.journal.Draft()
	d.Confirm = d.Confirm || guard.ConfirmRoute.On()
}

func (c *Conn) subscribeClean(filter string, sub shard.Subscription) {
	routes := c.server.router
	if _, exists := c.subs.clean.Get(filter); !exists {
		routes.Quotas[quota.Routes].Add(shard.SubscriptionBytes(filter))
	}
	c.subs.clean.Set(filter, cleanSub{options: sub.Options, id: sub.SubIDs.Int(packet.SubscriptionID, 0)})
	if !topic.IsShared(filter) {
		routes.AddRoute(c.self, filter, sub)
	}
}

func (c *Conn) unsubscribeClean(filter string) {
	routes := c.server.router
	routes.Quotas[quota.Routes].Add(-shard.SubscriptionBytes(filter))
	c.subs.clean.Delete(filter)
	if !topic.IsShared(filter) {
		routes.RemoveRoute(c.self, filter)
	}
}

func (c *Conn) onUnsubscribe(t *turn.Turn, p *packet.Unsubscribe) error {
	codes := make([]packet.Code, len(p.Filters))
	removed := map[string]bool{}
	var filters []string
	for i, filter := range p.Filters {
		if _, err := checkFilter(filter, c.server.limits); err != nil {
			return err
		}
		if _, ok := c.subscription(filter); ok && !removed[filter] {
			removed[filter] = true
			filters = append(filters, filter)
		} else {
			codes[i] = packet.NoSubscriptionExisted
		}
	}
	unsuback, err := c.suback(packet.UNSUBACK, p.ID, codes, "")
	if err != nil {
		return err
	}
	if c.replay != nil {
		c.replay.stop(p.Filters)
	}
	remove := func(*turn.Turn) {
		for _, filter := range filters {
			c.subs.size -= c.server.subscriptionCost(c.out.ID, filter)
			if !c.durable {
				c.unsubscribeClean(filter)
			}
			if c.durable || topic.IsShared(filter) {
				c.attachment.Unsubscribe(filter)
			}
		}
		c.confirmRoutes()
		c.journal.after(func(t *turn.Turn) { c.out.Reply(t, unsuback, 1) })
	}
	if !slices.ContainsFunc(filters, topic.IsShared) {
		remove(t)
		return nil
	}
	for _, filter := range filters {
		c.attachment.Leave(filter)
	}
	c.journal.when(t, func(*turn.Turn) bool { return c.attachment.Settled() }, remove)
	return nil
}

func (c *Conn) suback(kind packet.Type, id uint16, codes []packet.Code, reason string) ([]byte, error) {
	b := c.explain(c.problem(reason), func(props packet.Props) packet.Packet {
		return &packet.Suback{Type: kind, ID: id, Codes: codes, Props: props}
	})
	if b == nil {
		return nil, packet.Errorf(packet.PacketTooLarge, "the %v would exceed the client's Maximum Packet Size", kind)
	}
	return b, nil
}
