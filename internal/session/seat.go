package session

import (
	"maps"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/deque"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// seat is a member's side of its seat in a cluster's group. The seat is a session in the
// group's shard, and the member's connection is its MQTT client, over a link. So a group
// deals, waits and takes back just as it does on one node, and a failover is a reconnection.
type seat struct {
	filter string
	sub    shard.Subscription
	wanted bool // false once the client has unsubscribed
	gone   bool // and since then the seat has been found to have ended
	agreed bool // the seat has answered the last change of what is wanted

	link     *link
	in, out  []byte
	answered bool   // on this link
	asked    uint16 // the packet id of that change
	retryAt  clock.Time
	idleAt   clock.Time // when it was last found with nothing to do, once it is not wanted

	loans    deque.Deque[*loan] // that have yet to be passed on
	unpassed int64              // their bytes
	open     int                // those that have, and are not answered
	received map[uint16]*loan   // of QoS 2, until their PUBREL; nil once it is answered
}

const (
	// cleanSeatExpiry is the seconds for which the seat of a clean session waits for its link.
	cleanSeatExpiry = 30
	// seatLinger is how long a seat that is not wanted waits for what was already dealt.
	seatLinger = time.Second

	// minSeatPacket leaves room for a seat's CONNACK.
	minSeatPacket = 32
)

// vacating marks the stored subscription of a member that has unsubscribed. The session
// keeps it until the seat is empty, so as to resume the seat, or end it. No shared
// subscription can have this option of its own.
const vacating = packet.NoLocal

func isVacating(filter string, sub shard.Subscription) bool {
	return sub.Options.Has(vacating) && isShared(filter)
}

// abandoned reports whether a seat that is not connected has no further use.
func (m *member) abandoned(seat *shard.Session) bool {
	incarnation := shard.SeatMember(seat.Name()).Incarnation()
	return incarnation != 0 && !m.isLive(incarnation) || seat.SubscriptionCount() == 0 && seat.Depth().Messages == 0
}

// takeSeat starts or changes the connection's place in a group.
func (c *Conn) takeSeat(filter string, sub shard.Subscription) {
	s := c.seat(filter)
	if s == nil {
		s = &seat{filter: filter, received: map[uint16]*loan{}}
		if c.seats = append(c.seats, s); c.durable() {
			for _, id := range c.stored.Inbound(shard.SeatTag(filter)) {
				s.received[id] = nil
			}
		}
	}
	s.sub = sub
	s.want(!isVacating(filter, sub))
}

func (c *Conn) seat(filter string) *seat {
	if i := slices.IndexFunc(c.seats, func(s *seat) bool { return s.filter == filter }); i >= 0 {
		return c.seats[i]
	}
	return nil
}

func (s *seat) want(wanted bool) {
	if s.wanted, s.agreed, s.gone, s.idleAt = wanted, false, false, 0; s.answered {
		s.ask()
	}
}

func (s *seat) ask() {
	if s.asked = s.asked%0xFFFF + 1; s.wanted {
		s.send(&packet.Subscribe{ID: s.asked, Subscriptions: []packet.Subscription{{Filter: s.filter, Options: s.sub.Options}}})
	} else {
		s.send(&packet.Unsubscribe{ID: s.asked, Filters: []string{s.filter}})
	}
}

func (s *seat) send(p packet.Packet) { s.out = p.Append(s.out, packet.V5) }

func (s *seat) flush() {
	if s.link != nil && len(s.out) > 0 {
		s.out = s.out[:copy(s.out, s.out[s.link.write(s.out):])]
	}
}

func (c *Conn) seatsAgreed() bool {
	return !slices.ContainsFunc(c.seats, func(s *seat) bool { return !s.agreed })
}

// tendSeats keeps each seat connected, and reads what has come from it.
func (c *Conn) tendSeats(t *Turn) {
	c.retryAt = clock.Never
	c.seats = slices.DeleteFunc(c.seats, func(s *seat) bool {
		if s.link != nil && (!s.full() || s.link.peek()&ended != 0) {
			signals := s.link.read(func(b []byte) { c.readSeat(t, s, b) })
			if signals&stalled != 0 {
				c.close(errStalled)
			}
			if signals&ended != 0 {
				s.hangUp()
				s.retryAt = t.now.Add(seekEvery / 2)
			}
		}
		if !s.wanted && s.agreed && c.seatIsIdle(t, s) && c.vacate(s) {
			c.forgetFilter(s.filter)
			return true
		}
		if s.link == nil && c.phase == serving {
			c.connectSeat(t, s)
		}
		return false
	})
}

// full reports whether the link is to be left unread until the client takes more. An
// answer that the client waits for must get through, and the seat's window bounds what
// is ahead of that.
func (s *seat) full() bool { return s.unpassed >= linkWindow && s.agreed }

// vacate leaves an idle seat that is not wanted, and reports whether it can be forgotten.
// A stored session's would never expire, so that must be known to be gone. It ends when
// it is empty and its link drops, which the next link finds out.
func (c *Conn) vacate(s *seat) bool {
	if c.leaveSeat(s); !c.durable() {
		return true
	}
	if s.idleAt = 0; s.gone {
		record(c, shard.Unsubscribe{Session: c.self.id, Filter: s.filter})
	}
	return s.gone
}

func (c *Conn) seatIsIdle(t *Turn, s *seat) bool {
	switch {
	case s.loans.Len()+s.open+len(s.received) > 0, c.phase != serving:
		s.idleAt = 0
		return false
	case c.log.then != nil: // which may be about to want it again
		return false
	case s.gone:
		return true
	case s.idleAt == 0:
		s.idleAt = t.now
	}
	c.retryAt = min(c.retryAt, s.idleAt.Add(seatLinger))
	return t.now > s.idleAt.Add(seatLinger)
}

func (c *Conn) connectSeat(t *Turn, s *seat) {
	m := c.hub.member
	server := m.servers[shard.Of(s.filter)].Load()
	if server == 0 || t.now < s.retryAt {
		c.retryAt = min(c.retryAt, t.now.Add(seekEvery))
		return
	}
	expiry := uint32(cleanSeatExpiry)
	if c.durable() {
		expiry = shard.NeverExpires // the end of the session ends it
	}
	user := c.user
	user.Member = c.client.id
	s.link = m.openLink(c.tenure.Incarnation, server, &c.task, c.remote, shard.SeatName(s.filter, c.self.id), user)
	props := packet.Props(nil).AddInt(packet.SessionExpiry, expiry).AddInt(packet.ReceiveMaximum, uint32(c.out.window))
	if c.out.maxPacket < packet.MaxSize {
		props = props.AddInt(packet.MaximumPacketSize, uint32(max(c.out.maxPacket-len(s.sub.SubIDs), minSeatPacket)))
	}
	s.send(&packet.Connect{Version: packet.V5, ClientID: "seat", Props: props})
}

// hangUp ends the link. The seat sends again whatever it has not had an answer to.
func (s *seat) hangUp() {
	s.link.drop()
	for s.loans.Len() > 0 {
		if l := s.loans.PopFront(); s.received[l.id] == l {
			delete(s.received, l.id)
		}
	}
	s.link, s.in, s.out, s.answered = nil, nil, nil, false
	s.unpassed = 0
}

func (c *Conn) leaveSeat(s *seat) {
	if s.link == nil {
		return
	}
	var goodbye packet.Disconnect
	if c.phase >= closing && c.failed() && s.open > 0 { // the client has not seen the other loans
		goodbye.Code = packet.UnspecifiedError
	}
	if !c.durable() {
		goodbye.Props = goodbye.Props.AddInt(packet.SessionExpiry, 0)
	}
	s.leave(&goodbye)
}

// leave ends the link in order. Only an error for a reason is held against what is in flight.
func (s *seat) leave(goodbye *packet.Disconnect) {
	s.send(goodbye)
	s.flush()
	s.hangUp()
}

// leaveSeats reports false while a seat has yet to answer. If the session ended now, its
// seat could be made after the record that ends it.
func (c *Conn) leaveSeats() bool {
	for _, s := range c.seats {
		if s.link != nil && s.link.read(func([]byte) { s.answered = true })&ended == 0 && !s.answered && c.durable() {
			s.flush()
			return false
		}
	}
	for _, s := range c.seats {
		c.leaveSeat(s)
	}
	c.seats = nil
	return true
}

func (c *Conn) readSeat(t *Turn, s *seat, b []byte) {
	s.answered, s.in = true, append(s.in, b...)
	rest := s.in
	for c.phase == serving {
		h, err := packet.ParseHeader(rest)
		if err == nil && (h.Size == 0 || h.Size > len(rest)) {
			break
		}
		var p packet.Packet
		if err == nil {
			p, err = packet.Decode(h, rest[h.Len:h.Size], packet.V5)
		}
		if err == nil {
			rest, err = rest[h.Size:], c.fromSeat(t, s, p)
		}
		if err != nil {
			c.fail(err)
		}
	}
	if len(rest) == 0 {
		s.in = nil
	} else if len(rest) < len(s.in) {
		s.in = slices.Clone(rest)
	}
}

func (c *Conn) fromSeat(t *Turn, s *seat, p packet.Packet) error {
	switch p := p.(type) {
	case *packet.Connack:
		if p.Code == packet.Success && !p.SessionPresent {
			s.gone = !s.wanted
			for _, id := range slices.Sorted(maps.Keys(s.received)) {
				c.releaseLoan(s, id)
			}
		}
		// Not before: a seat that is made late, when its session has ended, must have no
		// subscription to keep it. And one that is new must have had none to count as gone.
		if p.Code == packet.Success {
			s.ask()
		}
	case *packet.Suback:
		if p.Codes[0].Failed() {
			return packet.Errorf(packet.NotAuthorized, "the node that serves %s refuses the subscription", s.filter)
		}
		s.agreed = s.agreed || p.ID == s.asked
	case *packet.Publish:
		return c.borrow(t, s, p)
	case *packet.Ack:
		c.releaseLoan(s, p.ID)
		c.onceStored(s, packet.PUBCOMP, p.ID)
	}
	return nil
}
