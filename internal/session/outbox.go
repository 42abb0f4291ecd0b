package session

import (
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/auth"
	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/deque"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// maxAliasedTopic is the longest topic that is given an outbound alias.
const maxAliasedTopic = 1024

// outbox is the sending half of a connection. It has a lock of its own, because
// publishers write into it while they hold their own connection's.
type outbox struct {
	// From CONNECT, and fixed before any publisher can find the outbox.
	version    packet.Version
	maxPacket  int
	window     int
	maxAliases int
	owner      *subscriber
	inward     bool // it leads to a seat's member, which counts what it passes on

	rights atomic.Pointer[auth.Grant] // of the client; nil if it may use every topic

	mu sync.Mutex
	wire
	listed  bool // in some turn's list of outboxes to write
	stopped bool // it takes no more deliveries
	closed  bool
	aliases map[string]uint16
	sent    uint64 // messages

	aliasBytes int64
	charge     bufferCharge

	backlog
	next shard.Serial // for the next delivery that is not stored

	// The deliveries that await a reply. Stored ones have odd packet ids.
	unacked  [2]deque.Deque[unacked]
	openQoS2 int            // how many of those are of QoS 2
	resent   []shard.Serial // whose PUBREL was, as the connection began
	trial    trial
}

type unacked struct {
	serial  shard.Serial
	id      uint16
	expects packet.Type
	early   bool         // it was sent from the tail
	offered shard.Reason // of the dead letters for which it is tried
	loan    *loan        // that it passes on

	// Its queue, if that wants to hear that it was accepted, and its [publishOrder].
	queue *subscriber
	order uint64
}

func (o *outbox) unanswered() int { return o.unacked[0].Len() + o.unacked[1].Len() }

// touch has the outbox written when the turn ends.
func (o *outbox) touch(t *Turn) {
	if !o.listed {
		o.listed = true
		t.dirty = append(t.dirty, o)
	}
}

func (o *outbox) endTurn(t *Turn) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.listed = false
	o.flush(t)
	o.countOutput(t)
}

func (o *outbox) unblock(t *Turn) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed {
		o.blocked = false
		o.flush(t)
		o.countOutput(t)
	}
}

// reply sends a packet other than PUBLISH, copying it.
func (o *outbox) reply(t *Turn, encoded []byte) { o.write(t, encoded, 1) }

// write is reply for any bytes, of which n packets are this node's.
func (o *outbox) write(t *Turn, packets []byte, n int) {
	if len(packets) == 0 {
		return
	}
	t.counts[repliesSent] += uint64(n)
	o.mu.Lock()
	defer o.mu.Unlock()
	b := o.buffer()
	b.bytes = append(b.bytes, packets...)
	o.touch(t)
}

func (o *outbox) sendOnce(t *Turn, m *outgoing, how terms, l *loan) {
	if how.qos == 0 {
		o.send(t, m, how, 0, false)
		return
	}
	flight := &o.unacked[0]
	serial := o.next.Free(flight.Len(), func(i int) shard.Serial { return flight.At(i).serial })
	id := serial.PacketID() + 1
	if o.send(t, m, how, id, l != nil && l.dup) {
		o.next = serial + 1
		o.expectReply(unacked{serial: serial, id: id, expects: receiptFor(how.qos), loan: l})
	}
}

// send encodes a PUBLISH, or drops it if it is too large for the client [MQTT-3.1.2-25].
func (o *outbox) send(t *Turn, m *outgoing, how terms, id uint16, dup bool) bool {
	sent := o.trySend(t, m, how, id, dup)
	if !sent {
		t.drop(droppedTooLarge, o.owner.name)
	}
	return sent
}

// fits reports whether the client can be sent a message, even with no topic alias. It needs
// no lock.
func (o *outbox) fits(body *store.Body, qos byte, subIDs packet.Props) bool {
	const mostFraming = 32
	if body.Len()+len(subIDs)+mostFraming <= o.maxPacket {
		return true
	}
	p := packet.Publish{QoS: qos, Topic: body.Topic, Payload: body.Payload, Props: appendProps(nil, body, subIDs, clock.Moment{})}
	return p.Size(o.version) <= o.maxPacket
}

// trySend is send for a caller that has something else in mind for one that is too large.
func (o *outbox) trySend(t *Turn, m *outgoing, how terms, id uint16, dup bool) bool {
	body := &m.body
	p := packet.Publish{Dup: dup, QoS: how.qos, Retain: how.retain, ID: id, Topic: body.Topic, Payload: body.Payload}
	if o.version == packet.V5 {
		o.addProps(t, &p, body, how.subIDs)
	}
	if p.Size(o.version) > o.maxPacket {
		return false
	}
	b := o.buffer()
	if len(p.Payload) < largePayload {
		b.bytes = p.Append(b.bytes, o.version)
	} else {
		b.bytes = p.AppendHead(b.bytes, o.version)
		o.follow(t, m.hold(t.hub.Memory))
	}
	o.touch(t)
	o.sent++
	if !o.inward {
		t.counts[messagesSent]++
	}
	return true
}

// appendProps adds the properties with which a message goes to a subscriber.
func appendProps(props packet.Props, body *store.Body, subIDs packet.Props, now clock.Moment) packet.Props {
	props = append(append(props, body.Props...), subIDs...)
	if body.Expires != 0 { // [MQTT-3.3.2-6]
		props = props.AddInt(packet.MessageExpiry, uint32(min(max(body.Expires-now.For(body.At)+500, 0)/1000, shard.NeverExpires)))
	}
	return props
}

func (o *outbox) addProps(t *Turn, p *packet.Publish, body *store.Body, subIDs packet.Props) {
	props := appendProps(t.outProps[:0], body, subIDs, t.moment())
	p.Props = props

	// Aliases go to the first topics that come, and stay with them.
	alias, known := o.aliases[string(p.Topic)]
	if known || len(o.aliases) < o.maxAliases && len(p.Topic) <= maxAliasedTopic && !t.hub.connMemory.tight() {
		aliased := *p
		if known {
			aliased.Topic = nil
		} else {
			alias = uint16(len(o.aliases) + 1)
		}
		props = props.AddInt(packet.TopicAlias, uint32(alias))
		if aliased.Props = props; aliased.Size(packet.V5) <= o.maxPacket {
			if !known {
				o.setAlias(string(p.Topic), alias)
			}
			*p = aliased
		}
	}
	if t.outProps = props; cap(props) > highWater {
		t.outProps = nil
	}
}

func (o *outbox) setAlias(name string, alias uint16) {
	if o.aliases == nil {
		o.aliases = map[string]uint16{}
	}
	o.aliases[name] = alias
	o.aliasBytes += aliasBytes + int64(len(name))
}

func (o *outbox) close(t *Turn, last []byte) {
	o.reply(t, last)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.shut(t)
	o.countOutput(t)
}
