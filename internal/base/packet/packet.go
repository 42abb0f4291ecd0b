// Package packet encodes and decodes the control packets of MQTT 3.1, 3.1.1 and
// 5.0, in both directions.
//
// Decoding works in place: the byte slices of a decoded packet borrow from the
// input, and PUBLISH and its acknowledgements decode without allocating. A
// decoder checks all that the packet alone can show and reports a fault as an
// [*Error]; topic syntax and whatever depends on the conversation are left to
// the caller. Encoders trust their input, and leave out what the version cannot
// carry. The package has no state.
//
// Clause numbers, here and throughout the broker, are those of MQTT 5.0 unless
// they say otherwise.
package packet

import "fmt"

// Version is a protocol level.
type Version byte

// The protocol levels.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

func (v Version) String() string {
	switch v {
	case V31:
		return "3.1"
	case V311:
		return "3.1.1"
	case V5:
		return "5.0"
	}
	return fmt.Sprintf("level %d", byte(v))
}

// Type is the kind of a control packet.
type Type byte

// The control packet types.
const (
	CONNECT Type = iota + 1
	CONNACK
	PUBLISH
	PUBACK
	PUBREC
	PUBREL
	PUBCOMP
	SUBSCRIBE
	SUBACK
	UNSUBSCRIBE
	UNSUBACK
	PINGREQ
	PINGRESP
	DISCONNECT
	AUTH
)

var typeNames = [16]string{
	"reserved type 0", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP",
	"SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
}

func (t Type) String() string { return typeNames[t&15] }

// flags returns the fixed-header flags that any type but PUBLISH must carry.
func (t Type) flags() byte {
	if t == PUBREL || t == SUBSCRIBE || t == UNSUBSCRIBE {
		return 0b0010
	}
	return 0
}

const (
	// MaxRemaining is the largest remaining length that a header can declare.
	MaxRemaining = 1<<28 - 1
	// MaxSize is the size of the largest packet, with its header.
	MaxSize = MaxRemaining + 5
)

// Header is the fixed header that starts every packet.
//
//	| type:4 flags:4 | remaining length: 1 to 4 bytes |
type Header struct {
	Type  Type
	Flags byte
	// AnyCode, which a reader may set, lets the packet have a reason code that MQTT does not allow it.
	AnyCode bool
	Len     int // of the header itself
	Size    int // of the whole packet
}

// ParseHeader reads the header at the start of b. It returns the zero Header,
// whose Size is 0, if b does not hold all of it yet.
func ParseHeader(b []byte) (Header, error) {
	if len(b) < 2 {
		return Header{}, nil
	}
	remaining, n := uint32(b[1]), 1
	if remaining >= 0x80 {
		var err error
		if remaining, n, err = varint(b[1:]); n == 0 {
			return Header{}, err
		}
	}
	return Header{Type: Type(b[0] >> 4), Flags: b[0] & 15, Len: 1 + n, Size: 1 + n + int(remaining)}, nil
}

// checkFlags enforces [MQTT-2.1.3-1] on any type but PUBLISH. MQTT 3.1 sets DUP
// on a repeated PUBREL or SUBSCRIBE, and calls the other flags unused.
func (h Header) checkFlags(v Version) error {
	if v != V31 && h.Flags != h.Type.flags() {
		return malformed("reserved flags of %v are %04b", h.Type, h.Flags)
	}
	return nil
}

// Packet is any control packet.
type Packet interface {
	// Append encodes the packet at the end of dst.
	Append(dst []byte, v Version) []byte
	// Decode fills the packet from the bytes that follow its header.
	Decode(h Header, body []byte, v Version) error
}

// Decode decodes a packet of any type from the bytes that follow its header. A
// CONNECT names its own version.
func Decode(h Header, body []byte, v Version) (Packet, error) {
	var p Packet
	switch h.Type {
	case CONNECT:
		p = new(Connect)
	case CONNACK:
		p = new(Connack)
	case PUBLISH:
		p = new(Publish)
	case PUBACK, PUBREC, PUBREL, PUBCOMP:
		p = new(Ack)
	case SUBSCRIBE:
		p = new(Subscribe)
	case UNSUBSCRIBE:
		p = new(Unsubscribe)
	case SUBACK, UNSUBACK:
		p = new(Suback)
	case PINGREQ, PINGRESP:
		p = new(Ping)
	case DISCONNECT:
		p = new(Disconnect)
	case AUTH:
		p = new(Auth)
	default:
		return nil, malformed("packet has %v", h.Type)
	}
	if err := p.Decode(h, body, v); err != nil {
		return nil, err
	}
	return p, nil
}
