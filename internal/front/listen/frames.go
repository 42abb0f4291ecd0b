package listen

import (
	"encoding/binary"
	"io"
	"math"
)

// A WebSocket frame, from RFC 6455 section 5.2:
//
//	final, 3 reserved bits, opcode (1) | masked, length (1) | longer length (0, 2 or 8) |
//	mask (4, only from a client) | payload
const (
	finalBit, reservedBits, opcodeBits = 0x80, 0x70, 0x0f
	maskedBit, lengthBits              = 0x80, 0x7f
	length16, length64                 = 126, 127
	maxControl                         = 125

	opContinuation, opText, opBinary = 0, 1, 2
	opClose, opPing, opPong          = 8, 9, 10

	closeNormal, closeProtocolError, closeUnsupportedData = 1000, 1002, 1003
)

// frameError is a client's breach of the WebSocket protocol.
type frameError struct {
	code uint16
	text string
}

func (e frameError) Error() string { return "WebSocket: " + e.text }

// frames turns a client's frames back into a stream. MQTT pays no heed to their
// edges [MQTT-6.0.0-2], so a payload is passed on as it comes, whatever its length.
// The libraries for this each want a goroutine and buffers for every connection.
type frames struct {
	head       [14]byte
	have       int    // bytes of head
	left       uint64 // bytes of payload, once head is whole
	mask       [4]byte
	fragmented bool   // a message is open
	ping       []byte // the payload of one, so far
}

// decode overwrites the start of data with the stream that it carries, and returns
// that. It calls pong for each ping. The error is io.EOF for a close frame.
func (f *frames) decode(data []byte, pong func(payload []byte)) ([]byte, error) {
	stream := data[:0]
	for len(data) > 0 {
		if f.left == 0 {
			n := copy(f.head[f.have:f.headSize()], data)
			if f.have, data = f.have+n, data[n:]; f.have == 2 {
				if err := f.check(); err != nil {
					return stream, err
				}
			}
			if f.have < f.headSize() {
				continue
			}
			if err := f.begin(); err != nil {
				return stream, err
			}
		}
		part := data[:min(uint64(len(data)), f.left)]
		data, f.left = data[len(part):], f.left-uint64(len(part))
		f.unmask(part)
		switch f.head[0] & opcodeBits {
		case opBinary, opContinuation:
			stream = append(stream, part...)
		case opPing:
			if f.ping = append(f.ping, part...); f.left == 0 {
				pong(f.ping)
				f.ping = nil
			}
		case opClose:
			return stream, io.EOF
		}
	}
	return stream, nil
}

// headSize is the size of the head, as far as that is known.
func (f *frames) headSize() int {
	switch length := f.head[1] & lengthBits; {
	case f.have < 2:
		return 2
	case length == length16:
		return 8
	case length == length64:
		return 14
	}
	return 6
}

// check looks at the first two bytes of a head.
func (f *frames) check() error {
	final, opcode := f.head[0]&finalBit != 0, f.head[0]&opcodeBits
	switch {
	case opcode == opText: // [MQTT-6.0.0-1]
		return frameError{closeUnsupportedData, "a text frame; MQTT goes in binary ones"}
	case f.head[0]&reservedBits != 0, opcode > opBinary && opcode < opClose, opcode > opPong:
		return frameError{closeProtocolError, "a frame of an unknown kind"}
	case f.head[1]&maskedBit == 0:
		return frameError{closeProtocolError, "a frame without a mask"}
	case opcode >= opClose:
		if !final || f.head[1]&lengthBits > maxControl {
			return frameError{closeProtocolError, "a control frame that is long or in fragments"}
		}
	case f.fragmented != (opcode == opContinuation):
		return frameError{closeProtocolError, "a fragment out of place"}
	default:
		f.fragmented = !final
	}
	return nil
}

// begin takes the length and mask from a whole head.
func (f *frames) begin() error {
	switch f.left = uint64(f.head[1] & lengthBits); f.left {
	case length16:
		f.left = uint64(binary.BigEndian.Uint16(f.head[2:]))
	case length64:
		if f.left = binary.BigEndian.Uint64(f.head[2:]); f.left > math.MaxInt64 {
			return frameError{closeProtocolError, "a frame of negative length"}
		}
	}
	f.mask, f.have = [4]byte(f.head[f.have-4:]), 0
	return nil
}

// unmask leaves the mask turned for the byte after p.
func (f *frames) unmask(p []byte) {
	wide := uint64(binary.LittleEndian.Uint32(f.mask[:]))
	for wide |= wide << 32; len(p) >= 8; p = p[8:] {
		binary.LittleEndian.PutUint64(p, binary.LittleEndian.Uint64(p)^wide)
	}
	for i := range p {
		p[i] ^= byte(wide)
		wide = wide>>8 | wide<<56
	}
	binary.LittleEndian.PutUint32(f.mask[:], uint32(wide))
}

// appendFrame adds a whole message from the server.
func appendFrame(dst []byte, opcode byte, payload []byte) []byte {
	dst = append(dst, finalBit|opcode)
	switch n := len(payload); {
	case n < length16:
		dst = append(dst, byte(n))
	case n <= math.MaxUint16:
		dst = binary.BigEndian.AppendUint16(append(dst, length16), uint16(n))
	default:
		dst = binary.BigEndian.AppendUint64(append(dst, length64), uint64(n))
	}
	return append(dst, payload...)
}
