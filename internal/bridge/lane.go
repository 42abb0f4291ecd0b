package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast-mqtt/holdfast/internal/deque"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
)

// A lane is full, and its source no longer read, once it holds this many bytes or this
// many messages of QoS 0. The source's window bounds the number of the others.
const (
	maxHeld     = 4 << 20
	maxHeldQoS0 = 64
	// maxHeldEver includes those that are set aside, and is the limit for QoS 0 when the
	// source has to be read regardless.
	maxHeldEver = 64 << 20
)

// message is a PUBLISH as it is to be sent.
type message struct {
	packet.Publish
	serial    uint64
	sourceQoS byte
	weight    int
	refusal   error // it cannot be sent
	alone     bool  // nothing else was in flight with it
	probed    bool  // a ping has been sent ahead of it
	recalled  bool  // it is due another try, though it has been set aside
}

var (
	errUnmapped = errors.New("no topic of the bridge covers it")
	errEcho     = errors.New("it is the bridge's own")
	errHopeless = errors.New("the remote ends the connection on it, or fails, every time")
)

// lane carries messages one way, in order, and their replies the other.
type lane struct {
	terms
	bridge   *bridge
	from, to *side
	rules    rules
	traffic  *traffic
	doubts   doubts
	limiter  *rate.Limiter               // nil if there is no limit
	vet      func(*packet.Publish) error // unless nil, says why one cannot be sent
	echoes   *echoes                     // unless nil, is told of those that will come back

	waiting deque.Deque[*message]
	sent    deque.Deque[*message] // those that await PUBACK or PUBREC
	again   []*message            // from a passing refusal on, until sent is empty
	aside   []*message            // in order; see doubt
	serial  uint64

	held, heldAside int  // the weight of all those, and of the last
	qos0            int  // how many are of QoS 0
	overrun         bool // the source is read although the lane is full

	// allowance is how many may be in sent. It is one at first and after a refusal, and
	// grows with each success, so trouble soon comes down to one message.
	allowance int
	pause     backoff
	resumeAt  time.Time
	recallAt  time.Time

	stale   map[uint16]bool // ids that awaited PUBREL at the destination when it began
	freeing map[uint16]bool // those whose PUBCOMP the source does not expect
}

func (l *lane) full() bool {
	return l.held-l.heldAside >= maxHeld || l.held >= maxHeldEver || l.qos0 >= maxHeldQoS0
}

// take queues a message from the source, or with a refusal, the answer to it.
func (l *lane) take(p *packet.Publish, refusal error) {
	if p.QoS == 0 && l.overrun && l.held >= maxHeldEver {
		l.traffic.lost.Add(1)
		return
	}
	l.serial++
	m := &message{Publish: *p, serial: l.serial, sourceQoS: p.QoS, refusal: refusal}
	if m.weight = len(p.Topic) + len(p.Props) + len(p.Payload) + 160; refusal == nil {
		m.refusal = l.adapt(&m.Publish)
	}
	if l.held += m.weight; p.QoS == 0 {
		l.qos0++
	} else if !p.Dup {
		delete(l.doubts, p.ID) // it was another's
	}
	l.waiting.PushBack(m)
}

// adapt fits a message to the destination, or says why it cannot.
func (l *lane) adapt(p *packet.Publish) error {
	name := l.rules.translate(p.Topic)
	if name == nil {
		return errUnmapped
	}
	p.Topic, p.Retain = name, p.Retain && l.retain
	if p.QoS = min(p.QoS, l.maxQoS); p.QoS == 0 {
		p.Dup = false // [MQTT-3.3.1-2]
	}
	if _, ok := p.Props.Find(packet.SubscriptionID); ok { // [MQTT-3.3.4-6]
		var kept packet.Props
		for prop := range p.Props.All() {
			if prop.ID != packet.SubscriptionID {
				kept = append(kept, prop.Raw...)
			}
		}
		p.Props = kept
	}
	if size := p.Size(l.to.version); size > l.maxPacket {
		return tooLarge(size, l.maxPacket)
	}
	if l.vet != nil {
		return l.vet(p)
	}
	return nil
}

func tooLarge(size, limit int) error {
	return fmt.Errorf("its %d bytes are over the limit of %d", size, limit)
}

// pump sends what it can. It returns when to call it again, or zero if only a packet or
// a finished write can help.
func (l *lane) pump(now time.Time) time.Time {
	for len(l.again) == 0 && l.to.hasRoom() {
		if now.Before(l.resumeAt) {
			return l.resumeAt
		}
		if l.waiting.Len() == 0 {
			if len(l.aside) == 0 || l.sent.Len() > 0 {
				break
			}
			if now.Before(l.recallAt) {
				return l.recallAt
			}
			l.recall(slices.Index(l.aside, slices.MinFunc(l.aside, func(a, b *message) int {
				return cmp.Compare(l.doubts[a.ID].strikes, l.doubts[b.ID].strikes)
			})))
		}
		m := *l.waiting.At(0)
		d := l.doubts[m.ID]
		if d.hopeless && m.refusal == nil {
			m.refusal = errHopeless
		}
		switch {
		case l.mustWait(m, d):
			return time.Time{}
		case m.refusal != nil:
			l.giveUp(l.waiting.PopFront(), m.refusal)
		case d.setAside() && !m.recalled:
			l.setAside(l.waiting.PopFront(), now)
		case d.any() && !m.probed:
			m.probed = true
			l.to.ping()
		case l.limiter != nil && !l.limiter.AllowN(now, 1):
			return now.Add(time.Second / time.Duration(l.limiter.Limit()))
		default:
			m.alone = l.allowance == 1 || d.any()
			l.send(l.waiting.PopFront(), now)
		}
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

// mustWait reports whether the next message needs a reply to come first.
func (l *lane) mustWait(m *message, d doubt) bool {
	switch {
	case l.sent.Len() == 0:
		return m.probed && l.to.pings > 0
	case d.any(), l.oldest().alone:
		return true
	case m.refusal != nil:
		return m.sourceQoS > 0 // answers keep their order [MQTT-4.6.0-2]
	}
	return m.QoS > 0 && l.sent.Len() >= l.allowance
}

func (l *lane) send(m *message, now time.Time) {
	if m.QoS == 2 && l.stale[m.ID] && !m.Dup { // the source has forgotten the last one
		l.free(m.ID)
	}
	if l.echoes != nil && l.bridge.in.translate(m.Topic) != nil {
		l.echoes.expect(&m.Publish, now)
	}
	if l.to.send(&m.Publish); m.QoS == 0 {
		l.traffic.forwarded.Add(1)
		l.finish(m, true)
	} else {
		l.sent.PushBack(m)
	}
}

// free has the destination forget a packet id, or it would take the next message with
// that id for a repeat.
func (l *lane) free(id uint16) {
	delete(l.stale, id)
	l.freeing[id] = true
	l.to.reply(packet.PUBREL, id, packet.Success)
}

// finish answers the source, which then forgets the message.
func (l *lane) finish(m *message, delivered bool) {
	l.held -= m.weight
	delete(l.doubts, m.ID)
	switch {
	case m.sourceQoS == 0:
		l.qos0--
	case m.sourceQoS == 1: // Azure Event Grid ends the connection on any other code
		l.from.reply(packet.PUBACK, m.ID, packet.Success)
	case delivered && (m.QoS == 2 || l.traffic == &l.bridge.record.out): // this broker would set it aside
		l.from.reply(packet.PUBREC, m.ID, packet.Success)
	default: // the destination expects no PUBREL, and none follows a failure
		l.from.reply(packet.PUBREC, m.ID, packet.UnspecifiedError)
	}
}

func (l *lane) giveUp(m *message, why error) {
	if !errors.Is(why, errEcho) {
		l.traffic.refused.Add(1)
		l.bridge.trouble("message dropped", fmt.Errorf("%.100q cannot go to %s: %w", m.Topic, l.to.name, why))
	}
	l.finish(m, false)
}

func (l *lane) setAside(m *message, now time.Time) {
	i, _ := slices.BinarySearchFunc(l.aside, m, func(a, b *message) int { return cmp.Compare(a.serial, b.serial) })
	l.aside, l.recallAt = slices.Insert(l.aside, i, m), now.Add(l.pause.most)
	l.heldAside += m.weight
	l.bridge.trouble("message set aside", fmt.Errorf("%s has not taken %.100q in %d tries", l.to.name, m.Topic, l.doubts[m.ID].strikes))
}

func (l *lane) recall(i int) {
	l.aside[i].recalled = true
	l.heldAside -= l.aside[i].weight
	l.waiting.PushFront(l.aside[i])
	l.aside = slices.Delete(l.aside, i, i+1)
}

// receipt handles a PUBACK or PUBREC from the destination.
func (l *lane) receipt(ack *packet.Ack, now time.Time) error {
	i := 0
	for i < l.sent.Len() && (*l.sent.At(i)).ID != ack.ID {
		i++
	}
	if i == l.sent.Len() {
		return nil // it has answered twice
	}
	m, v := l.sent.Remove(i), judgeReceipt(ack.Code)
	if (ack.Type == packet.PUBREC) != (m.QoS == 2) {
		return fmt.Errorf("%s answered a message of QoS %d with %v", l.to.name, m.QoS, ack.Type)
	}
	if ack.Code == packet.PacketIDInUse && m.QoS == 2 {
		if m.Dup { // some brokers answer a repeat so
			v = accepted
		} else {
			l.free(m.ID)
		}
	}
	switch {
	case v == accepted && m.QoS == 1 && len(l.again) > 0:
		l.again = append(l.again, m) // so that it arrives last after the one that it overtook
	case v == accepted:
		l.succeed(m)
	default:
		l.refused(m, v, ack)
	}
	if len(l.again) > 0 && l.sent.Len() == 0 {
		for _, m := range slices.Backward(l.again) {
			l.waiting.PushFront(m)
		}
		l.again, l.allowance, l.resumeAt = nil, 1, now.Add(l.pause.next())
	}
	return nil
}

func (l *lane) succeed(m *message) {
	l.traffic.forwarded.Add(1)
	l.finish(m, true)
	l.allowance = min(l.allowance+1, l.window)
	l.pause.reset()
	// One success speaks against one message, so a remote that falters cannot cost many.
	if len(l.aside) > 0 && (l.waiting.Len() == 0 || !(*l.waiting.At(0)).recalled) {
		l.doubts[l.aside[0].ID] = doubt{singled: true}
		l.recall(0)
	}
}

func (l *lane) refused(m *message, v verdict, ack *packet.Ack) {
	why := errors.New(ack.Code.String())
	if reason := reasonOf(ack.Props); reason != "" {
		why = fmt.Errorf("%w: %s", why, reason)
	}
	if l.echoes != nil {
		l.echoes.take(&m.Publish)
	}
	if v == never {
		l.giveUp(m, why)
		return
	}
	if v == unclear && m.alone {
		l.doubts.strike(m.ID, v)
	}
	if len(l.again) == 0 {
		l.bridge.trouble("message deferred", fmt.Errorf("%s would not take %.100q: %w", l.to.name, m.Topic, why))
	}
	m.Dup, m.probed, m.recalled = false, false, false // [MQTT-4.3.3-9]
	l.again = append(l.again, m)
}

// release passes a PUBREL on, and complete its PUBCOMP back.
func (l *lane) release(id uint16) {
	delete(l.stale, id)
	l.to.reply(packet.PUBREL, id, packet.Success)
}

func (l *lane) complete(id uint16) {
	if l.freeing[id] {
		delete(l.freeing, id)
	} else {
		l.from.reply(packet.PUBCOMP, id, packet.Success)
	}
}

// blame holds the end of the connection against a message that was alone in flight.
func (l *lane) blame(end *ending) {
	if l.sent.Len() == 1 && l.oldest().alone && end.verdict() != notNow {
		l.doubts.strike(l.oldest().ID, end.verdict())
	}
}
