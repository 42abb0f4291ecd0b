package session

import (
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/router"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/topic"
)

// factBytes is what every node of a cluster keeps to know of a route, beside its names.
const factBytes = 320

func routeFactBytes(subscriber, filter string) int64 {
	return factBytes + int64(len(subscriber)+len(filter))
}

// subscriptionCost returns the most that a subscription can make one node keep. It is less
// if its filter shares levels with others.
func (h *Hub) subscriptionCost(clientID, filter string) int64 {
	_, routed, shared := topic.SplitShared(filter)
	cost := shard.SubscriptionBytes(filter) + router.RouteBytes(routed)
	if shared {
		cost += shard.GroupBytes + int64(len(filter))
	}
	if h.member == nil {
		return cost
	}
	if shared { // its seat is a session with a connection and a subscription
		cost += shard.SessionBytes(filter) + connectionCost(filter, clientID) + shard.SubscriptionBytes(filter)
	}
	return cost + routeFactBytes(clientID, filter)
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

// filterTally is what a session's subscriptions come to.
type filterTally struct {
	bytes  int64
	shapes map[string]struct{} // that it has used since it connected
}

// addShape notes a filter that has an identifier, and reports false if that is one too many.
func (f *filterTally) addShape(filter string) bool {
	if isShared(filter) || !strings.ContainsAny(filter, "+#") {
		return true
	}
	shape := shapeOf(filter)
	if _, known := f.shapes[shape]; !known && len(f.shapes) >= maxShapes {
		return false
	}
	if f.shapes == nil {
		f.shapes = map[string]struct{}{}
	}
	f.shapes[shape] = struct{}{}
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

// admitFilter judges whether a session, which has so many subscriptions, may have one more.
func (c *Conn) admitFilter(filter string, count int) *packet.Error {
	limits, cost := &c.hub.Limits, c.hub.subscriptionCost(c.client.id, filter)
	switch {
	case count >= limits.MaxSubscriptions:
		return errSubscriptions
	case c.seatName != "": // its member has been judged
	case c.filters.bytes+cost > int64(limits.MaxSubscriptionBytes):
		return errSubscriptionBytes
	case c.isOutsider():
		if refusal := c.takeRoomForFilter(filter, cost); refusal != nil {
			return refusal
		}
	}
	c.filters.bytes += cost
	return nil
}

func (c *Conn) takeRoomForFilter(filter string, cost int64) *packet.Error {
	quotas, promised := &c.hub.quotas, &c.log.draft().promised
	if c.needsSeat(filter) {
		if refusal := promised.take(quotas, sessionQuota, c.filters.bytes, shard.SessionBytes(filter)); refusal != nil {
			return refusal
		}
	}
	return promised.take(quotas, routeQuota, c.filters.bytes, cost)
}

// forgetFilter follows the end of a subscription.
func (c *Conn) forgetFilter(filter string) {
	c.filters.bytes -= c.hub.subscriptionCost(c.client.id, filter)
}
