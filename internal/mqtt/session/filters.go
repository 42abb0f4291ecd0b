package session

import (
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/few"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/router"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// subscriptions is what a connection knows of its session's.
type subscriptions struct {
	clean  few.Map[cleanSub]   // all those of a clean session
	size   int64               // what they, or a stored session's, can make a node keep
	shapes map[string]struct{} // that it has used since it connected
}

// cleanSub is a subscription that is not stored.
type cleanSub struct {
	options packet.Options
	id      uint32 // its Subscription Identifier, or zero
}

func (s cleanSub) whole() shard.Subscription {
	sub := shard.Subscription{Options: s.options}
	if s.id != 0 {
		sub.SubIDs = sub.SubIDs.AddInt(packet.SubscriptionID, s.id)
	}
	return sub
}

// subscriptionCost returns the most that a subscription can make one node keep. It is less
// if its filter shares levels with others.
func (s *Server) subscriptionCost(clientID, filter string) int64 {
	_, routed, shared := topic.SplitShared(filter)
	cost := shard.SubscriptionBytes(filter) + router.RouteBytes(routed)
	if shared {
		cost += shard.GroupBytes + int64(len(filter))
	}
	overhead, _ := s.Backend.Overhead(clientID, filter)
	return cost + overhead
}

// maxShapes is how many patterns of wildcards a session may use with Subscription
// Identifiers. A queued message carries the identifier of each filter that it matched, and
// no two filters of one pattern match the same topic. So this bounds what each carries.
const maxShapes = 64

var (
	errSubscriptions     = packet.Errorf(packet.QuotaExceeded, "the session has reached limits.max_subscriptions")
	errSubscriptionBytes = packet.Errorf(packet.QuotaExceeded, "the session has reached limits.max_subscription_bytes")
	errShapes            = packet.Errorf(packet.QuotaExceeded,
		"the session's filters with identifiers have their wildcards in %d different places; use fewer, or no identifier", maxShapes)
)

// addShape notes a filter that has an identifier, and reports false if that is one too many.
func (s *subscriptions) addShape(filter string) bool {
	if topic.IsShared(filter) || !strings.ContainsAny(filter, "+#") {
		return true
	}
	shape := shapeOf(filter)
	if _, known := s.shapes[shape]; !known && len(s.shapes) >= maxShapes {
		return false
	}
	if s.shapes == nil {
		s.shapes = map[string]struct{}{}
	}
	s.shapes[shape] = struct{}{}
	return true
}

// shapeOf returns a byte for each level of a filter: the wildcard, or one for any name.
func shapeOf(filter string) string {
	var shape []byte
	for level := range strings.SplitSeq(filter, "/") {
		if level != "+" && level != "#" {
			level = "x"
		}
		shape = append(shape, level...)
	}
	return string(shape)
}

// admitFilter judges whether a session, which is about to have some more subscriptions, may have
// another too.
func (c *Conn) admitFilter(filter string, added int) *packet.Error {
	s := c.server
	count, held := c.subs.clean.Len()+added, c.subs.size
	if c.durable {
		count += c.attachment.Subscribed()
	}
	for _, lingering := range c.attachment.Lingering() {
		if lingering != filter {
			count++
			held += s.subscriptionCost(c.out.ID, lingering)
		}
	}
	cost := s.subscriptionCost(c.out.ID, filter)
	switch {
	case count >= s.limits.MaxSubscriptions:
		return errSubscriptions
	case held+cost > int64(s.limits.MaxSubscriptionBytes):
		return errSubscriptionBytes
	case !c.peer.Internal:
		promised := &c.journal.Draft().promised
		_, sessions := s.Backend.Overhead(c.out.ID, filter)
		if refusal := promised.Take(s.router.Quotas, quota.Sessions, held, sessions); refusal != nil {
			return refusal
		}
		if refusal := promised.Take(s.router.Quotas, quota.Routes, held, cost); refusal != nil {
			return refusal
		}
	}
	c.subs.size += cost
	return nil
}
