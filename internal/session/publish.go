package session

import (
	"bytes"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/topic"
)

// onPublish leaves a QoS 0 message held, or else routed by the turn's matches. A train
// relies on that.
func (c *Conn) onPublish(t *Turn, h packet.Header, data []byte) error {
	var p packet.Publish
	if err := p.Decode(h, data, c.version); err != nil {
		return err
	}
	body := store.Body{Topic: p.Topic, Payload: p.Payload, At: t.now, QoS: p.QoS, Retain: p.Retain}
	if len(p.Props) > 0 {
		alias, err := t.readProps(&body, p.Props, t.now)
		if err == nil && alias >= 0 {
			body.Topic, err = c.resolveAlias(uint16(alias), p.Topic)
		}
		if err != nil {
			return err
		}
	}
	if err := topic.CheckName(body.Topic, c.hub.Limits.MaxTopicDepth); err != nil {
		if len(body.Topic) == 0 { // 3.3.2.1
			return packet.Errorf(packet.ProtocolError, "PUBLISH has neither a topic nor an alias")
		}
		return packet.Errorf(packet.TopicNameInvalid, "%v", err)
	}
	t.counts[messagesReceived]++
	if p.QoS == 2 && c.repeat(p.ID) {
		return nil
	}
	// Only QoS 2 counts against the quota. QoS 1 needs nothing more from the
	// client, so one that runs ahead is simply read no faster than it is answered.
	if quota := c.hub.Limits.ReceiveMaximum; c.awaitingHere+len(c.held.qos2) >= quota && p.QoS > 0 && c.version == packet.V5 && !c.internal {
		return packet.Errorf(packet.ReceiveMaximumExceeded, "more than %d messages are unacknowledged", quota)
	}
	if p.QoS == 2 && !c.mayAwaitMore() {
		return c.hub.quotas[sessionQuota].refusal
	}
	var refusal *packet.Error
	if reserved(body.Topic) {
		refusal = errReserved
	} else if !c.mayWrite(body.Topic) {
		refusal = errWriteDenied
	}
	if refusal == nil && !body.Retain && c.held.list.Len() == 0 && !c.log.full() && !c.overRate(t) {
		t.match(&body, c.self.id)
		if verdict, _ := t.admit(body.QoS, one(&body)); verdict == admitted {
			c.charge(t, &body)
			c.route(t, &body, p.ID)
			return nil
		}
	}
	c.hold(&body, p.ID, refusal)
	return nil
}

// repeat answers a QoS 2 PUBLISH that has been read before, and reports whether
// it was one [MQTT-4.3.3-10]. That is settled as it is read: a PUBREL behind it
// may free the id before the publishes ahead of it are routed.
func (c *Conn) repeat(id uint16) bool {
	if _, routed := c.awaiting[id]; routed {
		c.ack(packet.PUBREC, id, packet.Success)
		return true
	}
	repeats, held := c.held.qos2[id]
	if held {
		c.held.qos2[id] = min(repeats+1, maxRepeats)
	}
	return held
}

const (
	// maxRepeats is the most repeats of a held publish that get their own PUBREC.
	maxRepeats = 16

	// maxProps is the most that a message's properties may take. Unlike its
	// payload, they are buffered for each subscriber.
	maxProps = 256 << 10
)

// readProps sorts the properties of a message published at a given time into
// its body, which borrows from the turn. alias is -1 if it has none.
func (t *Turn) readProps(body *store.Body, props packet.Props, at clock.Time) (alias int, err error) {
	if len(props) > maxProps {
		return 0, packet.Errorf(packet.QuotaExceeded, "properties of %d bytes are over the limit of %d", len(props), maxProps)
	}
	alias, t.inProps = -1, t.inProps[:0]
	for p := range props.All() {
		switch p.ID {
		case packet.TopicAlias:
			alias = int(p.Int)
		case packet.MessageExpiry:
			// An interval of 0 is given time to reach those who are connected.
			body.Expires = max(at.AddSeconds(p.Int), at+499)
		case packet.WillDelay:
		case packet.SubscriptionID: // [MQTT-3.3.4-6]
			return 0, packet.Errorf(packet.ProtocolError, "a client's PUBLISH has a Subscription Identifier")
		case packet.ResponseTopic:
			if len(p.Bytes) == 0 || bytes.ContainsAny(p.Bytes, "+#") { // [MQTT-3.3.2-14]
				return 0, packet.Errorf(packet.ProtocolError, "Response Topic is not a topic name")
			}
			fallthrough
		default:
			t.inProps = append(t.inProps, p.Raw...)
		}
	}
	body.Props = t.inProps
	return alias, nil
}

// resolveAlias returns the topic of a PUBLISH that has an alias (3.3.2.3.4).
func (c *Conn) resolveAlias(alias uint16, name []byte) ([]byte, error) {
	switch known := c.aliases[alias]; {
	case alias == 0 || int(alias) > c.hub.Limits.MaxTopicAliases:
		return nil, packet.Errorf(packet.TopicAliasInvalid, "topic alias %d is not within 1 to %d", alias, c.hub.Limits.MaxTopicAliases)
	case len(name) > 0:
		if c.aliases == nil {
			c.aliases = map[uint16][]byte{}
		}
		if known == nil {
			c.aliasBytes += aliasBytes
		}
		c.aliases[alias] = append(known[:0], name...)
		c.aliasBytes += int64(cap(c.aliases[alias]) - cap(known))
		return name, nil
	case known == nil:
		return nil, packet.Errorf(packet.ProtocolError, "topic alias %d has not been set", alias)
	default:
		return known, nil
	}
}

var (
	errReserved    = packet.Errorf(packet.NotAuthorized, "topics that start with $SYS or $share are the broker's own")
	errWriteDenied = packet.Errorf(packet.NotAuthorized, "the client may not publish to this topic")
)

// reserved reports whether only the broker may publish to a topic. A Mosquitto
// bridge reports its state under $SYS, and may.
func reserved(name []byte) bool {
	if name[0] != '$' {
		return false
	}
	s := string(name)
	return strings.HasPrefix(s, "$share") || strings.HasPrefix(s, "$SYS") && !topic.Match("$SYS/broker/connection/+/state", s)
}

// route hands a message to the turn's matches and drafts its acknowledgement.
func (c *Conn) route(t *Turn, body *store.Body, id uint16) {
	if len(t.matches.Routes) > 0 && c.mustPost(body) {
		c.post(t, body)
	} else if t.spread(body) && !c.publishEarly(t) {
		c.draftPublish(t)
	}
	if body.QoS == 0 {
		return
	}
	code := packet.Success
	if len(t.matches.Routes) == 0 {
		code = packet.NoMatchingSubscribers
	}
	c.ack(receiptFor(body.QoS), id, code)
	if body.QoS == 2 {
		c.await(id, true)
		c.recordInbound(id, true)
	}
}

// receiptFor returns the packet that answers a PUBLISH of QoS 1 or 2.
func receiptFor(qos byte) packet.Type { return packet.PUBACK + packet.Type(qos-1) }

// mayAwaitMore reports whether there is room to store another QoS 2 packet id. MQTT 3 has no
// Receive Maximum, and that of MQTT 5 starts afresh with each connection.
func (c *Conn) mayAwaitMore() bool {
	if len(c.awaiting) < shard.FewInbound || !c.durable() || c.internal {
		return true
	}
	q := &c.hub.quotas[sessionQuota]
	if len(c.awaiting) >= c.hub.Limits.ReceiveMaximum {
		return q.used() < q.limit-q.limit/quotaReserve
	}
	return q.used() < q.ceiling()
}

func (c *Conn) await(id uint16, here bool) {
	if c.awaiting == nil {
		c.awaiting = map[uint16]bool{}
	}
	if c.awaiting[id] = here; here {
		c.awaitingHere++
	}
	c.mostAwaiting = max(c.mostAwaiting, len(c.awaiting))
}

func (c *Conn) recordInbound(id uint16, awaiting bool) {
	if c.durable() {
		record(c, shard.Inbound{Session: c.self.id, PacketID: id, Awaiting: awaiting})
	}
}

func (c *Conn) onPubrel(id uint16) {
	here, ok := c.awaiting[id]
	if !ok {
		c.ack(packet.PUBCOMP, id, packet.PacketIDNotFound)
		return
	}
	if delete(c.awaiting, id); here {
		c.awaitingHere--
	}
	if len(c.awaiting) == 0 && c.mostAwaiting > c.hub.Limits.ReceiveMaximum {
		c.awaiting, c.mostAwaiting = nil, 0
	}
	c.recordInbound(id, false)
	c.ack(packet.PUBCOMP, id, packet.Success)
}
