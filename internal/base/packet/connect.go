package packet

// Connect is a CONNECT packet. It carries its own version, and its methods
// ignore the one they are given.
type Connect struct {
	Version Version
	// Bridge is bit 0x80 of the protocol level, which Mosquitto's 3.x bridges set.
	Bridge     bool
	CleanStart bool
	KeepAlive  uint16
	Props      Props
	ClientID   string
	Will       *Will
	Username   []byte // nil if absent
	Password   []byte // nil if absent
}

// Will is the message to publish when a connection ends without notice.
type Will struct {
	QoS     byte
	Retain  bool
	Props   Props
	Topic   []byte
	Payload []byte
}

const (
	connectReserved   = 0x01
	connectCleanStart = 0x02
	connectWill       = 0x04
	connectWillQoS    = 0x18
	connectWillRetain = 0x20
	connectPassword   = 0x40
	connectUsername   = 0x80

	levelBridge = 0x80
)

func (v Version) protocolName() string {
	if v == V31 {
		return "MQIsdp"
	}
	return "MQTT"
}

// Append implements [Packet].
func (p *Connect) Append(dst []byte, _ Version) []byte {
	flags := bit(p.CleanStart, connectCleanStart) |
		bit(p.Username != nil, connectUsername) | bit(p.Password != nil, connectPassword)
	if w := p.Will; w != nil {
		flags |= connectWill | w.QoS<<3 | bit(w.Retain, connectWillRetain)
	}
	return frame(dst, CONNECT, func(b []byte) []byte {
		b = appendBytes(b, p.Version.protocolName())
		b = append(b, byte(p.Version)|bit(p.Bridge, levelBridge), flags)
		b = appendProps(appendUint16(b, p.KeepAlive), p.Props, p.Version)
		b = appendBytes(b, p.ClientID)
		if w := p.Will; w != nil {
			b = appendBytes(appendBytes(appendProps(b, w.Props, p.Version), w.Topic), w.Payload)
		}
		if p.Username != nil {
			b = appendBytes(b, p.Username)
		}
		if p.Password != nil {
			b = appendBytes(b, p.Password)
		}
		return b
	})
}

// ConnectVersion returns the version in which to answer a CONNECT whose body
// starts with the given bytes, or 0 if they do not show it to be MQTT.
func ConnectVersion(body []byte) Version {
	c := cursor{b: body}
	name, level := string(c.bytes()), Version(c.byte()&^levelBridge)
	switch {
	case c.err != nil || name != V31.protocolName() && name != V5.protocolName():
		return 0
	case level >= V31 && level <= V5 && name == level.protocolName():
		return level
	}
	return V311
}

// Decode implements [Packet]. Even on error, Version is as [ConnectVersion] says.
func (p *Connect) Decode(h Header, body []byte, _ Version) error {
	*p = Connect{Version: ConnectVersion(body)}
	if p.Version == 0 {
		return Errorf(UnsupportedProtocolVersion, "protocol name is not MQTT") // [MQTT-3.1.2-1]
	}
	c := open(h, body, p.Version)
	name, level := c.bytes(), c.byte()
	p.Bridge = level&levelBridge != 0
	if c.err == nil && (Version(level&^levelBridge) != p.Version ||
		string(name) != p.Version.protocolName() || p.Bridge && p.Version == V5) {
		return Errorf(UnsupportedProtocolVersion, "protocol %s level %d is not supported", name, level) // [MQTT-3.1.2-2]
	}

	flags := c.byte()
	switch {
	case flags&connectReserved != 0: // [MQTT-3.1.2-3]
		c.fail(malformed("reserved connect flag is set"))
	case flags&connectWillQoS == connectWillQoS: // [MQTT-3.1.2-12]
		c.fail(malformed("will QoS is 3"))
	case flags&connectWill == 0 && flags&(connectWillQoS|connectWillRetain) != 0 && p.Version != V31:
		c.fail(malformed("will QoS or retain is set without a will")) // [MQTT-3.1.2-11] [MQTT-3.1.2-13]
	case flags&(connectUsername|connectPassword) == connectPassword && p.Version != V5:
		c.fail(malformed("password without a user name")) // 3.1.1 [MQTT-3.1.2-22]
	}
	p.CleanStart = flags&connectCleanStart != 0
	p.KeepAlive = c.uint16()
	p.Props = c.props(inConnect, p.Version)
	p.ClientID = string(c.text())
	if flags&connectWill != 0 {
		p.Will = &Will{QoS: flags & connectWillQoS >> 3, Retain: flags&connectWillRetain != 0}
		p.Will.Props = c.props(inWill, p.Version)
		p.Will.Topic, p.Will.Payload = c.text(), c.bytes()
	}
	// In MQTT 3.1 the remaining length overrides these two flags.
	if flags&connectUsername != 0 && (c.more() || p.Version != V31) {
		p.Username = c.text()
	}
	if flags&connectPassword != 0 && (c.more() || p.Version != V31) {
		p.Password = c.bytes()
	}
	if _, data := p.Props.Find(AuthData); data {
		if _, method := p.Props.Find(AuthMethod); !method {
			c.fail(violation("authentication data without a method"))
		}
	}
	return c.finish()
}

// Connack is a CONNACK packet. For MQTT 3.x, Code is translated to and from the
// nearest return code.
type Connack struct {
	SessionPresent bool
	Code           Code
	Props          Props
}

// returnCodes lists the CONNACK return codes of MQTT 3.x, by value.
var returnCodes = [...]Code{
	Success, UnsupportedProtocolVersion, ClientIDNotValid, ServerUnavailable, BadUsernameOrPassword, NotAuthorized,
}

// ReturnCode translates the code for an MQTT 3.x CONNACK. If ok is false none
// applies, and the server closes without one (3.1.1 [MQTT-3.2.2-6]).
func (c Code) ReturnCode() (value byte, ok bool) {
	switch c {
	case QuotaExceeded, ServerBusy, ConnectionRateExceeded:
		c = ServerUnavailable
	case Banned:
		c = NotAuthorized
	}
	for i, code := range returnCodes {
		if code == c {
			return byte(i), true
		}
	}
	return 3, false
}

// Append implements [Packet].
func (p *Connack) Append(dst []byte, v Version) []byte {
	code := byte(p.Code)
	if v != V5 {
		code, _ = p.Code.ReturnCode()
	}
	return frame(dst, CONNACK, func(b []byte) []byte {
		return appendProps(append(b, bit(p.SessionPresent && v != V31, 1), code), p.Props, v)
	})
}

// Decode implements [Packet].
func (p *Connack) Decode(h Header, body []byte, v Version) error {
	c := open(h, body, v)
	flags := c.byte()
	if flags > 1 && v != V31 { // [MQTT-3.2.2-1]
		c.fail(malformed("reserved CONNACK flags are set"))
	}
	*p = Connack{SessionPresent: flags == 1 && v != V31}
	// A server that lacks MQTT 5 refuses it in the older form.
	if v == V5 && string(c.b) != "\x01" {
		p.Code = c.code(CONNACK)
		p.Props = c.props(inConnack, v)
	} else if value := c.byte(); int(value) < len(returnCodes) {
		p.Code = returnCodes[value]
	} else {
		c.fail(violation("unknown CONNACK return code %d", value))
	}
	return c.finish()
}
