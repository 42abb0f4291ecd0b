package session

import "github.com/holdfast-mqtt/holdfast/internal/packet"

// OldQoS2Window is the most QoS 2 exchanges to leave open with a peer of MQTT 3, which cannot
// state a limit. While Mosquitto has so many that await their PUBREL, it acknowledges and
// discards each further message, whether of QoS 1 or 2. It does so as a bridge too, and with
// try_private off nothing tells one from another client. QoS 1 takes none of that room.
const OldQoS2Window = 20

// tightWindow is the most that any client is sent unanswered while buffers are short of room.
const tightWindow = 64

// hasQuota reports whether the client can be sent another message of QoS 1 or 2 [MQTT-3.3.4-9].
func (o *outbox) hasQuota() bool {
	n := o.unanswered()
	if n >= tightWindow && o.owner.hub.connMemory.tight() {
		return false
	}
	return n < o.window && (o.openQoS2 < OldQoS2Window || o.version == packet.V5)
}

// expectReply notes a delivery that has been sent.
func (o *outbox) expectReply(u unacked) {
	o.unacked[u.id%2].PushBack(u)
	if u.expects != packet.PUBACK {
		o.openQoS2++
	}
}
