package packet

// Publish is a PUBLISH packet.
type Publish struct {
	Dup     bool
	QoS     byte
	Retain  bool
	ID      uint16 // 0 at QoS 0
	Topic   []byte
	Props   Props
	Payload []byte
}

func (p *Publish) remaining(v Version) int {
	n := 2 + len(p.Topic) + len(p.Payload)
	if p.QoS > 0 {
		n += 2
	}
	if v == V5 {
		n += varintLen(len(p.Props)) + len(p.Props)
	}
	return n
}

// Size returns the number of bytes that Append adds.
func (p *Publish) Size(v Version) int {
	n := p.remaining(v)
	return 1 + varintLen(n) + n
}

// AppendHead encodes all of the packet but its payload, which must follow.
func (p *Publish) AppendHead(dst []byte, v Version) []byte {
	dst = append(dst, byte(PUBLISH)<<4|bit(p.Dup, 8)|p.QoS<<1|bit(p.Retain, 1))
	dst = appendBytes(appendVarint(dst, p.remaining(v)), p.Topic)
	if p.QoS > 0 {
		dst = appendUint16(dst, p.ID)
	}
	return appendProps(dst, p.Props, v)
}

// Append implements [Packet].
func (p *Publish) Append(dst []byte, v Version) []byte {
	return append(p.AppendHead(dst, v), p.Payload...)
}

// Decode implements [Packet].
func (p *Publish) Decode(h Header, body []byte, v Version) error {
	p.Dup, p.QoS, p.Retain, p.ID = h.Flags&8 != 0, h.Flags>>1&3, h.Flags&1 != 0, 0
	switch {
	case p.QoS == 3: // [MQTT-3.3.1-4]
		return malformed("QoS is 3")
	case p.QoS == 0 && p.Dup && v != V31: // [MQTT-3.3.1-2]
		return malformed("DUP is set at QoS 0")
	}
	c := cursor{b: body}
	p.Topic = c.text()
	if p.QoS > 0 {
		p.ID = c.id()
	}
	p.Props = c.props(inPublish, v)
	p.Payload = c.b
	return c.err
}

// Ack is a PUBACK, PUBREC, PUBREL or PUBCOMP packet.
type Ack struct {
	Type  Type
	ID    uint16
	Code  Code
	Props Props
}

// Append implements [Packet].
func (p *Ack) Append(dst []byte, v Version) []byte {
	if v != V5 || p.Code == Success && len(p.Props) == 0 {
		return append(dst, byte(p.Type)<<4|p.Type.flags(), 2, byte(p.ID>>8), byte(p.ID))
	}
	return frame(dst, p.Type, func(b []byte) []byte {
		return appendOutcome(appendUint16(b, p.ID), p.Code, p.Props, v)
	})
}

// Decode implements [Packet].
func (p *Ack) Decode(h Header, body []byte, v Version) error {
	if len(body) == 2 && h.Flags == h.Type.flags() && body[0]|body[1] != 0 { // as nearly all are
		*p = Ack{Type: h.Type, ID: uint16(body[0])<<8 | uint16(body[1])}
		return nil
	}
	c := open(h, body, v)
	p.Type, p.ID = h.Type, c.id()
	p.Code, p.Props = c.outcome(h.Type, v)
	return c.finish()
}
