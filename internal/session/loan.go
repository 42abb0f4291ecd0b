package session

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// loan is a message that a seat has sent, at QoS 1 or 2. As a rule it stays the seat's, and
// is answered when the client answers. But a QoS 2 delivery to a persistent session must
// be resent with its packet id, so that one moves to the session's own queue.
type loan struct {
	seat *seat
	link *link // that it came on
	id   uint16
	how  terms
	dup  bool
	msg  *store.Message // until it is passed on
}

func (c *Conn) borrow(t *Turn, s *seat, p *packet.Publish) error {
	body := store.Body{Topic: p.Topic, Payload: p.Payload, At: t.now, QoS: p.QoS, Retain: p.Retain}
	if _, err := t.readProps(&body, p.Props, t.now); err != nil {
		return err
	}
	how := terms{p.QoS, p.Retain, s.sub.SubIDs}
	earlier, repeat := s.received[p.ID]
	switch {
	case p.QoS == 0:
		m := outgoing{body: body}
		if c.out.mayRead(body.Topic) {
			c.out.offer(t, &m, how, true)
		}
		m.release(c.hub.Memory)
	case p.QoS == 2 && repeat:
		if earlier == nil {
			c.onceStored(s, packet.PUBREC, p.ID)
		}
	default:
		l := &loan{seat: s, link: s.link, id: p.ID, how: how, dup: p.Dup && p.QoS == 1, msg: store.Copy(&body)}
		s.unpassed += l.msg.Size()
		if s.loans.PushBack(l); p.QoS == 2 {
			s.received[p.ID] = l
		}
	}
	return nil
}

// passLoans sends the client what its seats have lent, a message from each in turn. While
// its own queue waits too, that has every other turn.
func (c *Conn) passLoans(t *Turn) {
	for more := true; more && !c.log.full(); {
		more = false
		for _, s := range c.seats {
			if s.loans.Len() == 0 {
				continue
			}
			l, wasFull := *s.loans.At(0), s.full()
			if size := l.msg.Size(); c.pass(t, l) {
				s.loans.PopFront()
				if s.unpassed, more = s.unpassed-size, true; wasFull && !s.full() {
					t.schedule(&c.task) // to read on
				}
			}
		}
	}
}

func (c *Conn) pass(t *Turn, l *loan) bool {
	var m outgoing
	if m.set(l.msg); !c.out.mayRead(m.body.Topic) {
		// The rules have changed since the seat checked it. The group takes it back.
		l.seat.leave(&packet.Disconnect{})
		l.seat.retryAt = t.now.Add(seatLinger)
		c.retryAt = min(c.retryAt, l.seat.retryAt)
		return false
	}
	if l.how.qos == 2 && c.durable() {
		return c.adopt(l, &m.body)
	}
	o := &c.out
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.hasQuota() || !o.makeRoom(t) {
		return false
	}
	l.msg, c.ownTurn = nil, true
	l.seat.open++
	switch {
	case m.body.Expired(t.moment()):
		t.drop(droppedExpired, c.client.id)
		l.repay()
	case !o.fits(&m.body, l.how.qos, l.how.subIDs): // as a rule the seat has seen to that
		l.refuse(packet.ImplementationSpecificError, "it is over the member's Maximum Packet Size")
	default:
		o.sendOnce(t, &m, l.how, l)
	}
	return true
}

// loanWaits reports whether a loan needs nothing but quota.
func (c *Conn) loanWaits() bool {
	return slices.ContainsFunc(c.seats, func(s *seat) bool {
		return s.loans.Len() > 0 && ((*s.loans.At(0)).how.qos == 1 || !c.durable())
	})
}

// repay answers a loan that the client has, or never will.
func (l *loan) repay() {
	s := l.seat
	switch s.open--; {
	case l.how.qos == 1 && s.link == l.link:
		s.send(&packet.Ack{Type: packet.PUBACK, ID: l.id})
	case l.how.qos == 2 && s.received[l.id] == l:
		if s.received[l.id] = nil; s.link != nil {
			s.send(&packet.Ack{Type: packet.PUBREC, ID: l.id})
		}
	}
}

// refuse has the group set a loan aside.
func (l *loan) refuse(code packet.Code, reason string) {
	s := l.seat
	s.open--
	answers := s.link == l.link
	if l.how.qos == 2 {
		answers = s.link != nil && s.received[l.id] == l
		if s.received[l.id] == l { // no PUBREL follows
			delete(s.received, l.id)
		}
	}
	if !answers {
		return
	}
	ack := &packet.Ack{Type: receiptFor(l.how.qos), ID: l.id, Code: code}
	if reason != "" {
		ack.Props = ack.Props.AddString(packet.ReasonString, reason)
	}
	s.send(ack)
}

// adopt moves a loan to the session's queue, if that is short. Its packet id is stored
// with it, so that a repeat is known for one.
func (c *Conn) adopt(l *loan, body *store.Body) bool {
	c.out.mu.Lock()
	bypassed := len(c.out.trial.bypassed)
	c.out.mu.Unlock()
	if c.stored.Depth().Messages+int64(c.adopting-bypassed) >= int64(c.out.window) {
		return false
	}
	target := shard.Target{Queue: c.self.id, QoS: 2, Retain: l.how.retain, SubIDs: l.how.subIDs}
	record(c, &shard.Publish{Body: *body, Targets: []shard.Target{target}})
	record(c, shard.Inbound{Session: c.self.id, PacketID: l.id, Awaiting: true, Seat: shard.SeatTag(l.seat.filter)})
	l.seat.received[l.id] = nil
	c.adopting++
	p := c.log.draft()
	p.effects = append(p.effects, func() { c.adopting-- })
	c.onceStored(l.seat, packet.PUBREC, l.id)
	return true
}

// releaseLoan forgets the packet id of a QoS 2 loan.
func (c *Conn) releaseLoan(s *seat, id uint16) {
	if delete(s.received, id); c.durable() {
		record(c, shard.Inbound{Session: c.self.id, PacketID: id, Seat: shard.SeatTag(s.filter)})
	}
}

// onceStored answers a seat when all that the connection has recorded is committed.
func (c *Conn) onceStored(s *seat, kind packet.Type, id uint16) {
	p, on := c.log.draft(), s.link
	p.effects = append(p.effects, func() {
		if s.link == on {
			s.send(&packet.Ack{Type: kind, ID: id})
		}
	})
}
