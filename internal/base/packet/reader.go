package packet

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// Reader reads packets from a stream, for a client. It has one caller at a time.
type Reader struct {
	r       *bufio.Reader
	version Version
}

// NewReader returns a Reader of packets of the given version.
func NewReader(r io.Reader, v Version) *Reader {
	return &Reader{r: bufio.NewReaderSize(r, 32<<10), version: v}
}

// Buffered returns the number of bytes read from the stream and not yet decoded.
func (r *Reader) Buffered() int { return r.r.Buffered() }

// Read returns the next packet, which owns its bytes. Memory is taken as they
// arrive, whatever length the header declares. Read may be called again after
// an error that came between packets, such as a time-out.
func (r *Reader) Read() (Packet, error) {
	var h Header
	for n := 2; h.Size == 0; n++ {
		b, err := r.r.Peek(n)
		if err != nil {
			return nil, unexpected(err, len(b) > 0)
		}
		if h, err = ParseHeader(b); err != nil {
			return nil, err
		}
	}
	var buf []byte
	var err error
	if h.Size <= r.r.Size() {
		buf = make([]byte, h.Size)
		_, err = io.ReadFull(r.r, buf)
	} else {
		var grown bytes.Buffer
		_, err = io.CopyN(&grown, r.r, int64(h.Size))
		buf = grown.Bytes()
	}
	if err != nil {
		return nil, unexpected(err, true)
	}
	return Decode(h, buf[h.Len:], r.version)
}

func unexpected(err error, midPacket bool) error {
	if midPacket && errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
