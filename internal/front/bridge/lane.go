package bridge

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// A lane is full, and its source no longer read, once it holds this many bytes or this
// many messages of QoS 0. The source's window bounds the number of the others.
const (
	maxHeld     = 4 << 20
	maxHeldQoS0 = 64
	// maxHeldEver is the limit for QoS 0 when the source has to be read regardless.
	maxHeldEver = 64 << 20
)

// message is a PUBLISH as it is to be sent.
type message struct {
	packet.Publish
	source  packet.Publish // as it came
	from    side
	weight  int
	refusal *refusal // it cannot be sent
	echo    bool     // it is the bridge's own, and needs only its answer
	kept    bool     // it came from the remote, and has waited in the bridge's queue
}

func newMessage(p *packet.Publish, from side) *message {
	const overhead = 256
	return &message{Publish: *p, source: *p, from: from, weight: len(p.Topic) + len(p.Props) + len(p.Payload) + overhead}
}

// lane carries messages one way, in order, and their replies the other.
type lane struct {
	terms
	bridge   *bridge
	local    local
	remote   *wire
	to       side // one of those two
	rules    rules
	traffic  *traffic
	releases releases
	limiter  *rate.Limiter // nil if there is no limit
	echoes   *echoes       // unless nil, is told of those that will come back

	waiting deque.Deque[*message]
	sent    deque.Deque[*message] // those that await PUBACK or PUBREC
	again   []*message            // from a deferral on, until sent is empty

	held    int  // the weight of all those
	qos0    int  // how many are of QoS 0
	overrun bool // the source is read although the lane is full

	// allowance is how many may be in sent. It is one at first and after a deferral, and
	// grows with each answer, so trouble soon comes down to one message.
	allowance int
	pauses    int // since a message last got through
	resumeAt  time.Time

	fenced        int  // how many in sent are ahead of a ping
	sentQoS0      bool // on this link
	refusedAtQoS2 int  // of the remote's
}

func (l *lane) outgoing() bool { return l.to != l.local }

func (l *lane) full() bool { return l.held >= maxHeld || l.qos0 >= maxHeldQoS0 }

// take queues a message, or the answer to one that is not to be sent.
func (l *lane) take(m *message) {
	if m.QoS == 0 && l.overrun && l.held >= maxHeldEver {
		l.traffic.lost.Add(1)
		return
	}
	if m.refusal == nil && !m.echo {
		m.refusal = l.adapt(&m.Publish)
	}
	l.held += m.weight
	if m.source.QoS == 0 {
		l.qos0++
	}
	l.waiting.PushBack(m)
}

// adapt fits a message to the destination, or says why it cannot.
func (l *lane) adapt(p *packet.Publish) *refusal {
	name := l.rules.translate(p.Topic)
	if name == nil {
		return unmapped
	}
	p.Topic, p.Retain, p.Props = name, p.Retain && l.retain, withoutSubscriptionIDs(p.Props)
	if p.QoS = min(p.QoS, l.maxQoS); p.QoS == 0 {
		p.Dup = false // [MQTT-3.3.1-2]
	}
	if size := l.to.size(p); size > l.maxPacket {
		return tooLarge(size, l.maxPacket)
	}
	if l.outgoing() {
		return nil
	}
	if err := l.bridge.hub.Residents.Vet(p); err != nil {
		return &refusal{reason: shard.Refused, detail: err.Error()}
	}
	return nil
}

// withoutSubscriptionIDs leaves out what no client may publish [MQTT-3.3.4-6].
func withoutSubscriptionIDs(props packet.Props) packet.Props {
	if _, ok := props.Find(packet.SubscriptionID); !ok {
		return props
	}
	var kept packet.Props
	for prop := range props.All() {
		if prop.ID != packet.SubscriptionID {
			kept = append(kept, prop.Raw...)
		}
	}
	return kept
}

// pump sends what it can. It returns when to call it again, or zero if only a packet or
// a finished write can help.
func (l *lane) pump(ctx context.Context, now time.Time) time.Time {
	for len(l.again) == 0 && l.waiting.Len() > 0 && l.to.hasRoom() {
		m := *l.waiting.At(0)
		switch {
		case now.Before(l.resumeAt):
			return l.resumeAt
		case l.mustWait(m):
			return time.Time{}
		case m.echo:
			l.acknowledge(m)
		case m.refusal != nil && l.mayKeep(m):
			if err := l.keep(ctx, m); err != nil {
				l.bridge.trouble("message deferred", err)
				l.resumeAt = time.Now().Add(l.nextPause())
				return l.resumeAt
			}
		case m.refusal != nil:
			l.decline(m, m.refusal)
		case l.limiter != nil && !l.limiter.AllowN(now, 1):
			return now.Add(time.Second / time.Duration(l.limiter.Limit()))
		default:
			l.send(m, now)
		}
		l.waiting.PopFront()
	}
	return time.Time{}
}

// oldest returns the first message that awaits its answer, or nil.
func (l *lane) oldest() *message {
	if l.sent.Len() == 0 {
		return nil
	}
	return *l.sent.At(0)
}

// isAlone reports whether the destination can be objecting to only one message.
func (l *lane) isAlone() bool { return l.sent.Len() == 1 && !l.sentQoS0 }

// mustWait reports whether the next message needs a reply to come first.
func (l *lane) mustWait(m *message) bool {
	if m.refusal != nil || m.echo {
		return m.source.QoS > 0 && l.sent.Len() > 0 // answers keep their order [MQTT-4.6.0-2]
	}
	return m.source.QoS > 0 && l.sent.Len() >= l.allowance
}

func (l *lane) send(m *message, now time.Time) {
	if m.QoS == 2 && l.outgoing() && l.bridge.qos2.lowers() {
		m.QoS = 1
	}
	if m.QoS == 2 && l.releases.stale[m.ID] && !m.Dup { // the source has forgotten the last one
		l.releases.free(m.ID)
	}
	if l.echoes != nil && l.bridge.in.translate(m.Topic) != nil {
		l.echoes.expect(&m.Publish, now)
	}
	l.to.publish(&m.Publish)
	if m.source.QoS > 0 {
		l.sent.PushBack(m)
		return
	}
	l.sentQoS0 = true
	l.succeed(m)
}

// fence sends a ping behind the messages that a remote with only QoS 0 will not answer.
// Its PINGRESP shows that it has read them.
func (l *lane) fence() {
	if l.sent.Len() > 0 && l.remote.pings == 0 {
		l.fenced = l.sent.Len()
		l.remote.ping()
	}
}

// passFence takes that PINGRESP.
func (l *lane) passFence() {
	l.allowance = min(l.allowance+l.fenced, l.window)
	for ; l.fenced > 0; l.fenced-- {
		l.succeed(l.sent.PopFront())
	}
}

// acknowledge answers the source, which then forgets the message.
func (l *lane) acknowledge(m *message) {
	l.forget(m)
	if m.source.QoS > 0 {
		m.from.acknowledge(m.ID, m.source.QoS)
	}
}

func (l *lane) forget(m *message) {
	l.held -= m.weight
	if m.source.QoS == 0 {
		l.qos0--
	}
}

func (l *lane) succeed(m *message) {
	l.traffic.forwarded.Add(1)
	if m.QoS == m.source.QoS || m.from != l.local {
		l.acknowledge(m)
		return
	}
	l.forget(m)
	m.from.acknowledge(m.ID, 1) // which ends a delivery of QoS 2 as well
	l.freeIfBegun(m)
}

// freeIfBegun is for a message that ends with no PUBREL of its own. An earlier link may have
// sent it at QoS 2, and then the destination still holds its packet id.
func (l *lane) freeIfBegun(m *message) {
	if m.source.QoS == 2 && m.source.Dup && l.maxQoS == 2 && !m.kept {
		l.releases.free(m.ID)
	}
}

// receipt handles a PUBACK or PUBREC from the destination, with any code, and whether or not
// it is the one for the message's QoS.
func (l *lane) receipt(r receipt, now time.Time) (err error) {
	m := l.takeSent(r.id)
	if m == nil {
		return nil // it has answered twice
	}
	accepted := !r.code.Failed()
	switch {
	case r.qos == 1:
		m.QoS = 1
	case m.QoS == 1 && accepted:
		l.releases.free(m.ID)
	case r.code == packet.PacketIDInUse && m.Dup: // some brokers answer a repeat so
		accepted = true
	case r.code == packet.PacketIDInUse:
		l.releases.free(m.ID)
	}
	if l.outgoing() {
		l.bridge.qos2.answered(m.QoS)
	}
	if l.echoes != nil && !accepted {
		l.echoes.take(&m.Publish)
	}

	switch {
	case accepted && m.QoS == 1 && len(l.again) > 0:
		l.again = append(l.again, m) // so that it arrives last after the one that it overtook
	case accepted:
		l.succeed(m)
		l.pauses = 0
	case meansNotNow(r.code):
		err = l.deferred(m, r)
	default:
		l.decline(m, refusalBy(l.to, r.code, r.reason))
	}
	l.allowance = min(l.allowance+1, l.window)
	if len(l.again) > 0 && l.sent.Len() == 0 {
		for _, m := range slices.Backward(l.again) {
			l.waiting.PushFront(m)
		}
		l.again, l.allowance, l.resumeAt = nil, 1, now.Add(l.nextPause())
	}
	return err
}

func (l *lane) takeSent(id uint16) *message {
	for i := range l.sent.Len() {
		if m := *l.sent.At(i); m.ID == id && m.QoS > 0 {
			return l.sent.Remove(i)
		}
	}
	return nil
}

func (l *lane) nextPause() time.Duration {
	l.pauses++
	return l.bridge.retryWait(l.pauses - 1)
}

// deferred has a message sent again after a pause. It returns an error once the remote has
// put one off so often that the hub should try others.
func (l *lane) deferred(m *message, r receipt) error {
	m.Dup = false // [MQTT-4.3.3-9]
	l.again = append(l.again, m)
	if len(l.again) > 1 {
		return nil
	}
	why := refusalBy(l.to, r.code, r.reason).detail
	if l.outgoing() && l.bridge.deferrals.exhausts(m.ID) {
		return fmt.Errorf("%.100q has been %w: %s", m.Topic, errDeferred, why)
	}
	l.bridge.trouble("message deferred", fmt.Errorf("%.100q has to wait: %s", m.Topic, why))
	return nil
}
