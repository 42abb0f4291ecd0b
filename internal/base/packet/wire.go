package packet

import (
	"bytes"
	"encoding/binary"
	"unicode/utf8"
)

// varint reads a variable byte integer. n is 0 if b ends inside it, or on error.
func varint(b []byte) (value uint32, n int, err error) {
	for i, c := range b {
		value |= uint32(c&0x7F) << (7 * i)
		switch {
		case c == 0 && i > 0: // [MQTT-1.5.5-1]
			return 0, 0, malformed("variable byte integer is not in its shortest form")
		case c < 0x80:
			return value, i + 1, nil
		case i == 3:
			return 0, 0, malformed("variable byte integer is longer than four bytes")
		}
	}
	return 0, 0, nil
}

func appendVarint(dst []byte, n int) []byte { return binary.AppendUvarint(dst, uint64(n)) }

func varintLen(n int) int {
	switch {
	case n < 1<<7:
		return 1
	case n < 1<<14:
		return 2
	case n < 1<<21:
		return 3
	}
	return 4
}

func appendUint16(dst []byte, n uint16) []byte { return append(dst, byte(n>>8), byte(n)) }

func appendBytes[T string | []byte](dst []byte, b T) []byte {
	return append(appendUint16(dst, uint16(len(b))), b...)
}

func appendProps(dst []byte, p Props, v Version) []byte {
	if v != V5 {
		return dst
	}
	return append(appendVarint(dst, len(p)), p...)
}

// frame appends a packet of type t around the body that fill appends.
func frame(dst []byte, t Type, fill func([]byte) []byte) []byte {
	start := len(dst) + 2
	dst = fill(append(dst, byte(t)<<4|t.flags(), 0))
	n := len(dst) - start
	if extra := varintLen(n) - 1; extra > 0 {
		dst = append(dst, make([]byte, extra)...)
		copy(dst[start+extra:], dst[start:])
	}
	binary.PutUvarint(dst[start-1:], uint64(n))
	return dst
}

func bit(set bool, mask byte) byte {
	if set {
		return mask
	}
	return 0
}

// cursor consumes the fields of a packet. After its first error it yields zero
// values, so that a decoder checks once, at the end.
type cursor struct {
	b       []byte
	err     error
	anyCode bool
}

// open starts on the body of any packet but PUBLISH.
func open(h Header, body []byte, v Version) cursor {
	c := cursor{b: body, anyCode: h.AnyCode}
	if err := h.checkFlags(v); err != nil {
		c.fail(err)
	}
	return c
}

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.b = nil
}

func (c *cursor) more() bool { return len(c.b) > 0 }

// finish returns the first error. Bytes left over are one.
func (c *cursor) finish() error {
	if c.more() {
		return malformed("%d bytes follow the last field", len(c.b))
	}
	return c.err
}

func (c *cursor) take(n int) []byte {
	if n > len(c.b) {
		c.fail(errShort)
		return nil
	}
	field := c.b[:n:n]
	c.b = c.b[n:]
	return field
}

var errShort = malformed("packet ends inside a field")

func (c *cursor) byte() byte {
	if b := c.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (c *cursor) uint16() uint16 {
	if b := c.take(2); b != nil {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

func (c *cursor) uint32() uint32 { return uint32(c.uint16())<<16 | uint32(c.uint16()) }

func (c *cursor) varint() uint32 {
	value, n, err := varint(c.b)
	switch {
	case err != nil:
		c.fail(err)
	case n == 0:
		c.fail(errShort)
	default:
		c.b = c.b[n:]
	}
	return value
}

func (c *cursor) bytes() []byte { return c.take(int(c.uint16())) }

// text reads a UTF-8 string [MQTT-1.5.4-1] [MQTT-1.5.4-2].
func (c *cursor) text() []byte {
	b := c.bytes()
	if plainASCII(b) {
		return b
	}
	if !utf8.Valid(b) {
		c.fail(malformed("string is not valid UTF-8"))
	} else if bytes.IndexByte(b, 0) >= 0 {
		c.fail(malformed("string contains U+0000"))
	}
	return b
}

// plainASCII reports whether every byte is from 1 to 127, as in nearly all topics.
func plainASCII(b []byte) bool {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	var seen uint64
	for ; len(b) >= 8; b = b[8:] {
		word := binary.LittleEndian.Uint64(b)
		seen |= word | (word - ones) // a zero byte borrows, which sets its high bit
	}
	for _, c := range b {
		seen |= uint64(c | (c - 1))
	}
	return seen&highBits == 0
}

// id reads a packet identifier [MQTT-2.2.1-3].
func (c *cursor) id() uint16 {
	id := c.uint16()
	if id == 0 {
		c.fail(errZeroID)
	}
	return id
}

var errZeroID = violation("packet identifier is 0")

func (c *cursor) code(t Type) Code {
	code := Code(c.byte())
	if !code.ValidIn(t) && !c.anyCode {
		c.fail(violation("%v cannot carry reason code %v", t, code))
	}
	return code
}

// outcome reads the reason code and properties that end an MQTT 5 packet which
// may omit the properties, or both.
func (c *cursor) outcome(t Type, v Version) (code Code, props Props) {
	if v == V5 && c.more() {
		code = c.code(t)
		if c.more() {
			props = c.props(1<<t, v)
		}
	}
	return code, props
}

func appendOutcome(dst []byte, code Code, props Props, v Version) []byte {
	switch {
	case v != V5 || code == Success && len(props) == 0:
		return dst
	case len(props) == 0:
		return append(dst, byte(code))
	}
	return appendProps(append(dst, byte(code)), props, v)
}
