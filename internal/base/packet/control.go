package packet

// Ping is a PINGREQ or PINGRESP packet.
type Ping struct {
	Type Type
}

// Append implements [Packet].
func (p *Ping) Append(dst []byte, _ Version) []byte { return append(dst, byte(p.Type)<<4, 0) }

// Decode implements [Packet].
func (p *Ping) Decode(h Header, body []byte, v Version) error {
	p.Type = h.Type
	c := open(h, body, v)
	return c.finish()
}

// Disconnect is a DISCONNECT packet.
type Disconnect struct {
	Code  Code
	Props Props
}

// Append implements [Packet].
func (p *Disconnect) Append(dst []byte, v Version) []byte {
	return frame(dst, DISCONNECT, func(b []byte) []byte { return appendOutcome(b, p.Code, p.Props, v) })
}

// Decode implements [Packet].
func (p *Disconnect) Decode(h Header, body []byte, v Version) error {
	c := open(h, body, v)
	p.Code, p.Props = c.outcome(DISCONNECT, v)
	return c.finish()
}

// Auth is an AUTH packet, which only MQTT 5 has.
type Auth struct {
	Code  Code
	Props Props
}

// Append implements [Packet].
func (p *Auth) Append(dst []byte, v Version) []byte {
	return frame(dst, AUTH, func(b []byte) []byte { return appendOutcome(b, p.Code, p.Props, v) })
}

// Decode implements [Packet].
func (p *Auth) Decode(h Header, body []byte, v Version) error {
	if v != V5 {
		return malformed("packet type 15 is reserved in MQTT %v", v)
	}
	c := open(h, body, v)
	p.Code, p.Props = c.outcome(AUTH, v)
	return c.finish()
}
