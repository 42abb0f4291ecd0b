package sim

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func (k *connection) receive(b []byte) {
	for k.in = append(k.in, b...); !k.closed; {
		h, err := packet.ParseHeader(k.in)
		if err == nil && (h.Size == 0 || h.Size > len(k.in)) {
			return
		}
		var p packet.Packet
		if err == nil {
			p, err = packet.Decode(h, k.in[h.Len:h.Size], k.version)
		}
		if err != nil {
			panic(violated(broken, "%s is sent a bad packet: %v", k.name, err))
		}
		k.in = k.in[h.Size:]
		k.tracePacket("<-", p)
		if ack, ok := p.(*packet.Ack); ok && ack.Type == packet.PUBACK && ack.ID == probeID {
			panic(violated(twoLive, "%s is acknowledged after it was taken over, or its will was published", k.name))
		}
		if k.conn == k {
			k.handle(p)
		}
	}
}

func (k *connection) handle(p packet.Packet) {
	if _, connack := p.(*packet.Connack); connack == k.accepted {
		panic(violated(broken, "%s is sent %T out of turn", k.name, p))
	}
	switch s := k.session; p := p.(type) {
	case *packet.Connack:
		k.onConnack(p)
	case *packet.Suback:
		if s.change == nil || slices.ContainsFunc(p.Codes, packet.Code.Failed) {
			panic(violated(broken, "%s is sent %+v", k.name, p))
		}
		if s.change.subscribe {
			s.subscriptions = append(s.subscriptions, &subscription{filter: s.change.filter, from: k.w.stamp()})
		}
		s.change = nil
	case *packet.Publish:
		k.checkFirstCopy(p)
		if k.refuses {
			k.send(&packet.Ack{Type: packet.PUBACK, ID: p.ID, Code: packet.UnspecifiedError})
			return
		}
		if p.QoS < 2 || !s.unreleased[p.ID] {
			if k.declines != nil && k.declines(k.w.messageOf(p.Payload), p) {
				return
			}
			k.w.delivered(s, p)
		}
		if p.QoS == 2 {
			s.unreleased[p.ID] = true
		}
		if p.QoS == 1 && k.lag != nil {
			k.answerLate(p.ID)
		} else if p.QoS > 0 {
			k.send(&packet.Ack{Type: packet.PUBACK + packet.Type(p.QoS-1), ID: p.ID})
		}
	case *packet.Ack:
		k.onAck(p)
	case *packet.Disconnect:
		k.checkDisconnect(p.Code)
	}
}

// checkDisconnect holds the cluster to this: whatever becomes of other nodes, a connection ends
// only with its own, or for something that its client has done.
func (k *connection) checkDisconnect(code packet.Code) {
	switch code {
	case packet.QuotaExceeded:
		return
	case packet.ServerBusy, packet.ServerShuttingDown:
		if !k.socket.wasServing {
			return
		}
	case packet.SessionTakenOver:
		if k.gaveUp {
			return
		}
	}
	panic(violated(broken, "%s is disconnected: %v", k.name, code))
}

// checkFirstCopy holds it to sending nothing twice on one connection [MQTT-4.4.0-1], unless the
// message was published twice, or may have been retried as a dead letter. Or the client's last node
// had stored it as an early delivery, and was expelled before the publisher's could hear of that.
func (k *connection) checkFirstCopy(p *packet.Publish) {
	if p.Retain || len(p.Payload) == 0 || k.unordered || k.refuses || k.declines != nil {
		return
	}
	m := k.w.messageOf(p.Payload)
	if last := k.sent[m]; last != nil && (m.resent == 0 || m.qos == 2) {
		if storedEarly := last.Dup && last.ID%4 == 0; !storedEarly || k.w.lastExpulsion < m.sent {
			panic(violated(duplicated, "%v on %s is sent to %s again", m, m.topic, k.name))
		}
	}
	if k.sent == nil {
		k.sent = map[*message]*packet.Publish{}
	}
	k.sent[m] = &packet.Publish{Dup: p.Dup, ID: p.ID}
}

func (k *connection) onConnack(p *packet.Connack) {
	switch {
	case p.Code == packet.ServerUnavailable && (!k.socket.wasServing || k.w.now+k.w.skipped-k.dialledAt > k.w.lease):
		return
	case p.Code.Failed(), p.SessionPresent && k.cleanStart:
		panic(violated(broken, "%s is sent %+v", k.name, p))
	case k.session == nil:
		k.session = k.w.newSession(k.client)
	case !p.SessionPresent:
		panic(violated(lost, "the session of %s", k.id))
	}
	k.accepted, k.fresh = true, false
	for _, ghost := range k.ghosts {
		ghost.probe()
	}
	for _, f := range k.session.flights {
		k.sendFlight(f, true)
	}
	if k.session.change != nil {
		k.sendChange()
	}
}

func (k *connection) onAck(p *packet.Ack) {
	s := k.session
	if p.Type == packet.PUBREL {
		delete(s.unreleased, p.ID)
		k.send(&packet.Ack{Type: packet.PUBCOMP, ID: p.ID})
		return
	}
	at := slices.IndexFunc(s.flights, func(f *flight) bool {
		return f.id == p.ID && f.released == (p.Type == packet.PUBCOMP) && (f.qos == 1) == (p.Type == packet.PUBACK)
	})
	if at >= 0 && k.mayBeRefused && (p.Code == packet.QuotaExceeded || p.Code == packet.NotAuthorized) {
		s.flights[at].refused = k.w.stamp()
		s.flights = slices.Delete(s.flights, at, at+1)
		return
	}
	if at < 0 || p.Code.Failed() && p.Type != packet.PUBCOMP {
		panic(violated(broken, "%s is sent %+v", k.name, p))
	}
	f := s.flights[at]
	if p.Type != packet.PUBCOMP {
		f.acked = k.w.stamp()
		k.w.seen["acknowledged"]++
	}
	if f.released = true; p.Type == packet.PUBREC {
		k.sendFlight(f, false)
	} else {
		s.flights = slices.Delete(s.flights, at, at+1)
	}
}

func (k *connection) tracePacket(way string, p packet.Packet) {
	if k.w.out == nil {
		return
	}
	var text string
	switch p := p.(type) {
	case *packet.Connect:
		return
	case *packet.Connack:
		text = fmt.Sprintf("CONNACK %v, session present %t", p.Code, p.SessionPresent)
	case *packet.Publish:
		name, _, _ := bytes.Cut(p.Payload, []byte(" "))
		text = fmt.Sprintf("PUBLISH %d %s %s QoS %d, retain %t, dup %t", p.ID, name, p.Topic, p.QoS, p.Retain, p.Dup)
	case *packet.Ack:
		text = fmt.Sprintf("%v %d %v", p.Type, p.ID, p.Code)
	case *packet.Subscribe:
		text = fmt.Sprintf("SUBSCRIBE %s QoS %d", p.Subscriptions[0].Filter, k.qos)
	case *packet.Unsubscribe:
		text = "UNSUBSCRIBE " + p.Filters[0]
	case *packet.Suback:
		text = p.Type.String()
	case *packet.Disconnect:
		text = fmt.Sprintf("DISCONNECT %v", p.Code)
	}
	k.w.trace(k.name, "%s %s", way, text)
}
