package bridge

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const readSize = 32 << 10

// reader reads packets of up to a size. Unlike [packet.Reader] it gets past a PUBLISH
// that is larger, and a reason code that is out of place, either of which a remote would
// otherwise send on every connection.
type reader struct {
	in      *bufio.Reader
	version packet.Version
	limit   int
}

// oversized is a PUBLISH without its properties and payload.
type oversized struct {
	packet.Publish
	size int
}

func newReader(r io.Reader, version packet.Version, limit int) *reader {
	return &reader{bufio.NewReaderSize(r, readSize), version, limit}
}

// ready reports whether next would not wait.
func (r *reader) ready() bool {
	b, _ := r.in.Peek(r.in.Buffered())
	h, _ := packet.ParseHeader(b)
	return h.Size > 0 && h.Size <= len(b)
}

// next returns a packet that owns its bytes.
func (r *reader) next() (packet.Packet, error) {
	var h packet.Header
	for n := 2; h.Size == 0; n++ {
		b, err := r.in.Peek(n)
		if err != nil {
			return nil, err
		}
		if h, err = packet.ParseHeader(b); err != nil {
			return nil, err
		}
	}
	_, _ = r.in.Discard(h.Len) // it has been peeked at
	h.AnyCode = true
	switch {
	case h.Size <= r.limit:
		body, err := r.take(h.Size - h.Len)
		if err != nil {
			return nil, err
		}
		return packet.Decode(h, body, r.version)
	case h.Type == packet.PUBLISH:
		return r.skipPublish(h)
	}
	return nil, packet.Errorf(packet.PacketTooLarge, "%v of %d bytes is over limits.max_packet_size", h.Type, h.Size)
}

// take reads n bytes, and takes memory for many only as they come.
func (r *reader) take(n int) ([]byte, error) {
	if n <= readSize {
		b := make([]byte, n)
		_, err := io.ReadFull(r.in, b)
		return b, err
	}
	var b bytes.Buffer
	_, err := io.CopyN(&b, r.in, int64(n))
	return b.Bytes(), err
}

func (r *reader) skipPublish(h packet.Header) (packet.Packet, error) {
	start, err := r.in.Peek(2)
	if err != nil {
		return nil, err
	}
	// As far as its packet id, it reads like a PUBLISH of MQTT 3.1.1.
	left := h.Size - h.Len
	head, err := r.take(min(2+int(binary.BigEndian.Uint16(start))+2, left))
	if err != nil {
		return nil, err
	}
	p := &oversized{size: h.Size}
	if err := p.Decode(h, head, packet.V311); err != nil {
		return nil, err
	}
	p.Payload = nil
	_, err = r.in.Discard(left - len(head))
	return p, err
}
