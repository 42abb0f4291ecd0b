package session

import (
	"bytes"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// publisher is a connection as a source of messages.
type publisher struct {
	conn  *Conn
	meter *meter // nil if its rate has no limit

	aliases    map[uint16][]byte
	aliasBytes int64

	// awaiting holds the QoS 2 packet ids that await PUBREL. Those that came on
	// this connection are true, and awaitingHere counts them.
	awaiting     map[uint16]bool
	awaitingHere int
	mostAwaiting int // whose memory the map keeps

	*heldPublishes // nil until it has had one
}

var scratchProps = turn.NewScratch[packet.Props]()

// onPublish leaves a QoS 0 message held, or else routed by the turn's matches. A run
// relies on that.
func (p *publisher) onPublish(t *turn.Turn, h packet.Header, data []byte) error {
	c := p.conn
	limits := c.server.limits
	var in packet.Publish
	if err := in.Decode(h, data, c.peer.Version); err != nil {
		return err
	}
	body := store.Body{Topic: in.Topic, Payload: in.Payload, At: t.Now, QoS: in.QoS, Retain: in.Retain}
	if len(in.Props) > 0 {
		alias, err := ReadProps(&body, in.Props, t.Now, scratchProps.Of(t))
		if err == nil && alias >= 0 {
			body.Topic, err = p.resolveAlias(uint16(alias), in.Topic)
		}
		if err != nil {
			return err
		}
	}
	if err := topic.CheckName(body.Topic, limits.MaxTopicDepth); err != nil {
		if len(body.Topic) == 0 { // 3.3.2.1
			return packet.Errorf(packet.ProtocolError, "PUBLISH has neither a topic nor an alias")
		}
		return packet.Errorf(packet.TopicNameInvalid, "%v", err)
	}
	t.Counts.Add(tally.MessagesReceived, 1)
	if in.QoS == 2 && p.repeat(in.ID) {
		return nil
	}
	// Only QoS 2 counts against the quota. QoS 1 needs nothing more from the
	// client, so one that runs ahead is simply read no faster than it is answered.
	if most := limits.ReceiveMaximum; p.awaitingHere+p.heldOfQoS2() >= most && in.QoS > 0 && c.peer.Version == packet.V5 && !c.peer.Internal {
		return packet.Errorf(packet.ReceiveMaximumExceeded, "more than %d messages are unacknowledged", most)
	}
	if in.QoS == 2 && !p.mayAwaitMore() {
		return c.server.router.Quotas[quota.Sessions].Refusal()
	}
	var refusal *packet.Error
	if IsReserved(body.Topic) {
		refusal = ErrReserved
	} else if !c.mayWrite(body.Topic) {
		refusal = errWriteDenied
	}
	if refusal == nil && !body.Retain && !p.holding() && !c.journal.Full() && !p.overRate(t) {
		f := c.server.router.Fanout(t)
		f.Match(body.Topic, c.self.ID)
		if verdict, _ := f.Admit(body.QoS, delivery.One(&body)); verdict == delivery.Admitted {
			p.meter.charge(t.Now, limits, &body)
			p.route(t, f, &body, in.ID)
			return nil
		}
	}
	p.hold(&body, in.ID, refusal)
	return nil
}

// maxRepeats is the most repeats of a held publish that get their own PUBREC.
const maxRepeats = 16

// repeat answers a QoS 2 PUBLISH that has been read before, and reports whether
// it was one [MQTT-4.3.3-10]. That is settled as it is read: a PUBREL behind it
// may free the id before the publishes ahead of it are routed.
func (p *publisher) repeat(id uint16) bool {
	if _, routed := p.awaiting[id]; routed {
		p.conn.journal.ack(packet.PUBREC, id, packet.Success)
		return true
	}
	if !p.holding() {
		return false
	}
	repeats, held := p.heldQoS2[id]
	if held {
		p.heldQoS2[id] = min(repeats+1, maxRepeats)
	}
	return held
}

// maxProps is the most that a message's properties may take. Unlike its
// payload, they are buffered for each subscriber.
const maxProps = 256 << 10

// ReadProps sorts the properties of a message published at a given time into
// its body, which borrows from scratch. alias is -1 if it has none.
func ReadProps(body *store.Body, props packet.Props, at clock.Time, scratch *packet.Props) (alias int, err error) {
	if len(props) > maxProps {
		return 0, packet.Errorf(packet.QuotaExceeded, "properties of %d bytes are over the limit of %d", len(props), maxProps)
	}
	alias = -1
	kept := (*scratch)[:0]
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
			kept = append(kept, p.Raw...)
		}
	}
	body.Props, *scratch = kept, kept
	return alias, nil
}

// resolveAlias returns the topic of a PUBLISH that has an alias (3.3.2.3.4).
func (p *publisher) resolveAlias(alias uint16, name []byte) ([]byte, error) {
	most := p.conn.server.limits.MaxTopicAliases
	switch known := p.aliases[alias]; {
	case alias == 0 || int(alias) > most:
		return nil, packet.Errorf(packet.TopicAliasInvalid, "topic alias %d is not within 1 to %d", alias, most)
	case len(name) > 0:
		if p.aliases == nil {
			p.aliases = map[uint16][]byte{}
		}
		if known == nil {
			p.aliasBytes += writer.AliasBytes
		}
		p.aliases[alias] = append(known[:0], name...)
		p.aliasBytes += int64(cap(p.aliases[alias]) - cap(known))
		return name, nil
	case known == nil:
		return nil, packet.Errorf(packet.ProtocolError, "topic alias %d has not been set", alias)
	default:
		return known, nil
	}
}

// ErrReserved refuses a topic that [IsReserved].
var ErrReserved = packet.Errorf(packet.NotAuthorized, "topics that start with $SYS or $share are the broker's own")

var errWriteDenied = packet.Errorf(packet.NotAuthorized, "the client may not publish to this topic")

// IsReserved reports whether only the broker may publish to a topic. A Mosquitto
// bridge reports its state under $SYS, and may.
func IsReserved(name []byte) bool {
	if name[0] != '$' {
		return false
	}
	s := string(name)
	return strings.HasPrefix(s, "$share") || strings.HasPrefix(s, "$SYS") && !topic.Match("$SYS/broker/connection/+/state", s)
}

// route hands a message to its matches and drafts its acknowledgement.
func (p *publisher) route(t *turn.Turn, f *delivery.Fanout, body *store.Body, id uint16) {
	c, code := p.conn, packet.NoMatchingSubscribers
	if len(f.Matches.Routes) > 0 {
		code = packet.Success
		f.Start(body)
		c.attachment.Publish(t, f)
	}
	if body.QoS == 0 {
		return
	}
	c.journal.ack(writer.Receipt(body.QoS), id, code)
	if body.QoS == 2 {
		p.await(id, true)
		p.recordInbound(id, true)
	}
}

// mayAwaitMore reports whether there is room to store another QoS 2 packet id. MQTT 3 has no
// Receive Maximum, and that of MQTT 5 starts afresh with each connection.
func (p *publisher) mayAwaitMore() bool {
	c := p.conn
	if len(p.awaiting) < shard.FewInbound || !c.durable || c.peer.Internal {
		return true
	}
	return c.server.router.Quotas[quota.Sessions].HasRoom(len(p.awaiting) >= c.server.limits.ReceiveMaximum)
}

func (p *publisher) await(id uint16, here bool) {
	if p.awaiting == nil {
		p.awaiting = map[uint16]bool{}
	}
	p.awaiting[id] = here
	if here {
		p.awaitingHere++
	}
	p.mostAwaiting = max(p.mostAwaiting, len(p.awaiting))
}

func (p *publisher) recordInbound(id uint16, awaiting bool) {
	if c := p.conn; c.durable {
		Record(&c.journal, shard.Inbound{Session: c.self.ID, PacketID: id, Awaiting: awaiting})
	}
}

func (p *publisher) onPubrel(id uint16) {
	j := &p.conn.journal
	here, ok := p.awaiting[id]
	if !ok {
		j.ack(packet.PUBCOMP, id, packet.PacketIDNotFound)
		return
	}
	delete(p.awaiting, id)
	if here {
		p.awaitingHere--
	}
	if len(p.awaiting) == 0 && p.mostAwaiting > p.conn.server.limits.ReceiveMaximum {
		p.awaiting, p.mostAwaiting = nil, 0
	}
	p.recordInbound(id, false)
	j.ack(packet.PUBCOMP, id, packet.Success)
}

// forwardRun routes any [delivery.Run] that follows a QoS 0 packet which has just been handled,
// and returns its length.
func (p *publisher) forwardRun(t *turn.Turn, first packet.Header, body, rest []byte) int {
	c := p.conn
	f := c.server.router.Fanout(t)
	if p.holding() || p.meter != nil || !f.TakesRuns() {
		return 0
	}
	run := delivery.Run{Topic: body[2 : 2+int(body[0])<<8+int(body[1])], V5: c.peer.Version == packet.V5}
	run.Lead = 2 + len(run.Topic)
	if run.V5 {
		if body[run.Lead] != 0 { // it has properties
			return 0
		}
		run.Lead++
	}
	size := 0
	for rest = rest[:min(len(rest), writer.LargePayload)]; ; {
		next := rest[size:]
		h, _ := packet.ParseHeader(next)
		if h.Type != first.Type || h.Flags != first.Flags || h.Size > min(len(next), int(c.server.limits.MaxPacketSize)) ||
			!bytes.HasPrefix(next[h.Len:h.Size], body[:run.Lead]) {
			break
		}
		size += h.Size
		run.Count++
	}
	if run.Count > 0 {
		run.Packets = rest[:size]
		f.SpreadRun(&run)
		t.Counts.Add(tally.PacketsReceived, run.Count)
		t.Counts.Add(tally.MessagesReceived, run.Count)
	}
	return size
}

func (p *publisher) bufferBytes(m *quota.Connections) int64 {
	return p.aliasBytes + int64(p.mostAwaiting)*packetIDBytes + p.heldBufferBytes(m)
}

func (p *publisher) checkInvariants() {
	here := 0
	for _, came := range p.awaiting {
		if came {
			here++
		}
	}
	invariant.Equal("a connection's count of QoS 2 messages that await PUBREL", p.awaitingHere, here)
}
