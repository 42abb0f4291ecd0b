package session

import (
	"errors"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/topic"
)

// cleanSub is a subscription that is not stored.
type cleanSub struct {
	options packet.Options
	ids     packet.Props
}

func (s cleanSub) whole() shard.Subscription {
	return shard.Subscription{Options: s.options, SubIDs: s.ids}
}

// subscription returns the session's subscription to a filter, wherever it is kept.
func (c *Conn) subscription(filter string) (shard.Subscription, bool) {
	if sub, ok := c.subs.Get(filter); ok || c.stored == nil {
		return sub.whole(), ok
	}
	sub, ok := c.stored.Subscription(filter)
	return sub, ok && !isVacating(filter, sub)
}

func isShared(filter string) bool {
	_, _, shared := topic.SplitShared(filter)
	return shared
}

// checkFilter tells a filter that breaks the protocol from one that is only too deep.
func (c *Conn) checkFilter(filter string) (tooDeep bool, err error) {
	err = topic.CheckFilter(filter, c.hub.Limits.MaxTopicDepth)
	if tooDeep = errors.Is(err, topic.ErrDepth); err == nil || tooDeep {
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
	count := c.subs.Len()
	if c.stored != nil {
		count += c.stored.SubscriptionCount()
	}
	for _, s := range c.seats {
		if !s.wanted && !c.durable() { // it is being vacated, which a stored session has counted
			count++
		}
	}
	_, identified := p.Props.Find(packet.SubscriptionID)
	added, granted := 0, map[string]int{} // the index of each filter's grant
	for _, s := range p.Subscriptions {
		tooDeep, err := c.checkFilter(s.Filter)
		if err != nil {
			return nil, nil, "", err
		}
		shared := isShared(s.Filter)
		if shared && s.Options.Has(packet.NoLocal) { // [MQTT-3.8.3-4]
			return nil, nil, "", packet.Errorf(packet.ProtocolError, "a shared subscription cannot be No Local")
		}
		if c.bridge && !shared {
			s.Options |= packet.NoLocal | packet.RetainAsPublished
		}
		_, exists := c.subscription(s.Filter)
		at, again := granted[s.Filter]
		exists = exists || again

		code := packet.Code(s.Options.QoS())
		var refusal *packet.Error
		switch {
		case tooDeep:
			refusal = errTooDeep
		case !c.maySubscribe(s.Filter):
			refusal = errSubscribeDenied
		case identified && !c.filters.addShape(s.Filter):
			refusal = errShapes
		case !exists && c.seat(s.Filter) == nil:
			refusal = c.admitFilter(s.Filter, count+added)
		}
		if refusal != nil {
			code, reason = refusal.Code, refusal.Reason
		} else {
			// [MQTT-3.3.1-9] [MQTT-3.3.1-10] [MQTT-3.3.1-11]
			skip := shared || s.Options.Has(packet.RetainedNever) || s.Options.Has(packet.RetainedIfNew) && exists
			if again {
				grants[at] = grant{s, !skip || grants[at].replay}
			} else {
				granted[s.Filter], grants = len(grants), append(grants, grant{s, !skip})
			}
			if !exists {
				added++
			}
		}
		codes = append(codes, code)
	}
	return grants, codes, reason, nil
}

func (c *Conn) onSubscribe(t *Turn, p *packet.Subscribe) error {
	grants, codes, reason, err := c.judge(p)
	if err != nil {
		return err
	}
	suback, err := c.suback(packet.SUBACK, p.ID, codes, reason)
	if err != nil {
		return err
	}
	if reason != "" {
		c.hub.Logger.Warn("subscription refused", "client_id", c.client.id, "reason", reason)
	}
	var subIDs packet.Props
	if id := p.Props.Int(packet.SubscriptionID, 0); id != 0 {
		subIDs = subIDs.AddInt(packet.SubscriptionID, id)
	}

	var session shard.ID
	if c.stored != nil {
		session = c.stored.ID()
	}
	if slices.ContainsFunc(grants, func(g grant) bool { return g.replay }) {
		c.prepareReplay()
	}
	var replays []string
	for _, g := range grants {
		if g.replay {
			replays = append(replays, g.Filter)
		}
		r := shard.Subscribe{Filter: g.Filter, Options: g.Options, SubIDs: subIDs, Replay: g.replay}
		switch {
		case isShared(g.Filter) && !c.needsSeat(g.Filter):
			c.allowTail(t, false)
			r.Group = c.hub.State.NewID(g.Filter)
		case !c.durable():
			c.subscribeClean(g, subIDs)
			continue
		case isShared(g.Filter):
			r.Group = shard.Seated
		}
		if session == 0 {
			// A clean session is stored for the sake of its groups, so that what
			// it has borrowed goes back to them after a crash.
			session = c.hub.State.NewID(c.client.id)
			c.recordUser()
			record(c, c.openRecord(session, false))
		}
		r.Session = session
		record(c, r)
	}
	answer := func(t *Turn) {
		c.out.reply(t, suback)
		if c.stored == nil && session != 0 {
			c.bindStored()
		}
		c.replayValues(t, replays)
		if len(replays) > 0 {
			c.replay.start(replays)
		}
	}
	c.confirmRoutes()
	if !slices.ContainsFunc(grants, func(g grant) bool { return c.needsSeat(g.Filter) }) {
		c.after(answer)
		return nil
	}
	c.after(func(*Turn) { // a seat that the session did not know of would never end
		for _, g := range grants {
			if c.needsSeat(g.Filter) {
				c.takeSeat(g.Filter, shard.Subscription{Options: g.Options, SubIDs: subIDs})
			}
		}
		c.afterOthers(answer)
	})
	return nil
}

func (c *Conn) needsSeat(filter string) bool {
	return c.hub.member != nil && c.seatName == "" && isShared(filter)
}

// confirmRoutes makes the draft wait until every node of a cluster routes as it says.
func (c *Conn) confirmRoutes() {
	if p := c.log.draft(); c.hub.member != nil && guard.ConfirmRoute.On() {
		p.confirm = true
	}
}

func (c *Conn) subscribeClean(g grant, subIDs packet.Props) {
	kept := cleanSub{g.Options, subIDs}
	if _, exists := c.subs.Get(g.Filter); !exists {
		c.hub.quotas[routeQuota].counted.Add(shard.SubscriptionBytes(g.Filter))
	}
	if c.subs.Set(g.Filter, kept); !isShared(g.Filter) {
		sub := kept.whole()
		c.routeClean(g.Filter, &sub)
	}
}

func (c *Conn) unsubscribeClean(filter string) {
	c.hub.quotas[routeQuota].counted.Add(-shard.SubscriptionBytes(filter))
	if c.subs.Delete(filter); !isShared(filter) {
		c.routeClean(filter, nil)
	}
}

func (c *Conn) onUnsubscribe(p *packet.Unsubscribe) error {
	codes := make([]packet.Code, len(p.Filters))
	removed := map[string]bool{}
	for i, filter := range p.Filters {
		if _, err := c.checkFilter(filter); err != nil {
			return err
		}
		if _, ok := c.subscription(filter); ok && !removed[filter] {
			removed[filter] = true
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
	var filters []string
	for i, filter := range p.Filters {
		if codes[i] == packet.Success {
			filters = append(filters, filter)
		}
	}
	remove := func(*Turn) {
		for _, filter := range filters {
			if !c.needsSeat(filter) { // or else once that is vacated
				c.forgetFilter(filter)
			}
			if _, clean := c.subs.Get(filter); clean {
				c.unsubscribeClean(filter)
			} else if c.needsSeat(filter) {
				sub, _ := c.subscription(filter)
				record(c, shard.Subscribe{Session: c.self.id, Filter: filter, Options: vacating, SubIDs: sub.SubIDs, Group: shard.Seated})
			} else {
				record(c, shard.Unsubscribe{Session: c.stored.ID(), Filter: filter})
			}
		}
		c.confirmRoutes()
		c.after(func(t *Turn) { c.out.reply(t, unsuback) })
	}
	if !slices.ContainsFunc(filters, c.needsSeat) {
		remove(nil)
		return nil
	}
	for _, filter := range filters {
		if s := c.seat(filter); s != nil {
			s.want(false)
		}
	}
	c.afterOthers(remove)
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
