package packet

// Options are the options of one subscription, in their wire form:
//
//	| reserved:2 | retain handling:2 | retain as published:1 | no local:1 | QoS:2 |
//
// The QoS is written as a plain number: Options(1) | NoLocal.
type Options byte

// The options beyond QoS, which only MQTT 5 can send.
const (
	NoLocal           Options = 0x04
	RetainAsPublished Options = 0x08
	RetainedIfNew     Options = 0x10 // retain handling 1
	RetainedNever     Options = 0x20 // retain handling 2

	qosMask Options = 0x03
)

// QoS returns the highest QoS that the subscriber accepts.
func (o Options) QoS() byte { return byte(o & qosMask) }

// Has reports whether every bit of flags is set.
func (o Options) Has(flags Options) bool { return o&flags == flags }

// Subscription is one entry of a SUBSCRIBE packet.
type Subscription struct {
	Filter  string
	Options Options
}

// Subscribe is a SUBSCRIBE packet.
type Subscribe struct {
	ID            uint16
	Props         Props
	Subscriptions []Subscription
}

// MaxFilters is the most filters that one SUBSCRIBE or UNSUBSCRIBE may list. A
// filter takes more memory decoded than on the wire.
const MaxFilters = 1 << 16

// Append implements [Packet].
func (p *Subscribe) Append(dst []byte, v Version) []byte {
	return frame(dst, SUBSCRIBE, func(b []byte) []byte {
		b = appendProps(appendUint16(b, p.ID), p.Props, v)
		for _, s := range p.Subscriptions {
			if v != V5 {
				s.Options &= qosMask
			}
			b = append(appendBytes(b, s.Filter), byte(s.Options))
		}
		return b
	})
}

// Decode implements [Packet].
func (p *Subscribe) Decode(h Header, body []byte, v Version) error {
	c := open(h, body, v)
	*p = Subscribe{ID: c.id(), Props: c.props(inSubscribe, v)}
	for c.moreFilters(len(p.Subscriptions)) {
		s := Subscription{Filter: string(c.text()), Options: Options(c.byte())}
		switch {
		case s.Options >= 0x40, v != V5 && s.Options > 2: // [MQTT-3.8.3-5]
			c.fail(malformed("subscription options 0x%02X set reserved bits", byte(s.Options)))
		case s.Options.QoS() == 3, s.Options.Has(RetainedIfNew | RetainedNever):
			c.fail(violation("subscription asks for QoS 3 or retain handling 3"))
		}
		p.Subscriptions = append(p.Subscriptions, s)
	}
	return c.finish()
}

// moreFilters reports whether another filter follows the n already read.
func (c *cursor) moreFilters(n int) bool {
	switch {
	case n == 0 && !c.more(): // [MQTT-3.8.3-2] [MQTT-3.10.3-2]
		c.fail(violation("packet lists no topic filter"))
	case n == MaxFilters && c.more():
		c.fail(Errorf(QuotaExceeded, "packet lists more than %d topic filters", MaxFilters))
	}
	return c.more()
}

// Unsubscribe is an UNSUBSCRIBE packet.
type Unsubscribe struct {
	ID      uint16
	Props   Props
	Filters []string
}

// Append implements [Packet].
func (p *Unsubscribe) Append(dst []byte, v Version) []byte {
	return frame(dst, UNSUBSCRIBE, func(b []byte) []byte {
		b = appendProps(appendUint16(b, p.ID), p.Props, v)
		for _, f := range p.Filters {
			b = appendBytes(b, f)
		}
		return b
	})
}

// Decode implements [Packet].
func (p *Unsubscribe) Decode(h Header, body []byte, v Version) error {
	c := open(h, body, v)
	*p = Unsubscribe{ID: c.id(), Props: c.props(inUnsubscribe, v)}
	for c.moreFilters(len(p.Filters)) {
		p.Filters = append(p.Filters, string(c.text()))
	}
	return c.finish()
}

// Suback is a SUBACK or UNSUBACK packet. In MQTT 3.x every failure of a SUBACK
// is sent as 0x80, and an UNSUBACK has no codes.
type Suback struct {
	Type  Type
	ID    uint16
	Props Props
	Codes []Code
}

// Append implements [Packet].
func (p *Suback) Append(dst []byte, v Version) []byte {
	return frame(dst, p.Type, func(b []byte) []byte {
		b = appendProps(appendUint16(b, p.ID), p.Props, v)
		if v != V5 && p.Type == UNSUBACK {
			return b
		}
		for _, code := range p.Codes {
			if v != V5 && code.Failed() {
				code = UnspecifiedError
			}
			b = append(b, byte(code))
		}
		return b
	})
}

// Decode implements [Packet].
func (p *Suback) Decode(h Header, body []byte, v Version) error {
	c := open(h, body, v)
	*p = Suback{Type: h.Type, ID: c.id(), Props: c.props(1<<h.Type, v)}
	if v != V5 && h.Type == UNSUBACK {
		return c.finish()
	}
	for c.moreFilters(len(p.Codes)) {
		code := c.code(h.Type)
		if v != V5 && code > UnspecifiedError && !h.AnyCode { // 3.1.1 [MQTT-3.9.3-2]
			c.fail(violation("SUBACK return code 0x%02X is reserved", byte(code)))
		}
		p.Codes = append(p.Codes, code)
	}
	return c.finish()
}
