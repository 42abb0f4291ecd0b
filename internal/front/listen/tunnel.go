package listen

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
)

const (
	// maxSeal is the most that a tunnel wraps at once, and so about the most that it
	// keeps for a peer that is not reading.
	maxSeal = 64 << 10
	// maxUnsent is the backlog at which a peer that goes on asking for pongs or new
	// keys, and does not read them, is dropped.
	maxUnsent = 2 * maxSeal
	// maxBarren is how much TLS may take in without yielding a byte. A record is a
	// quarter of it, but crypto/tls would gather handshake messages of 256 KiB.
	maxBarren = 64 << 10
)

var (
	errUnread = errors.New("the client does not read the answers to its pings")
	errBarren = errors.New("64 KiB of TLS carried no data")
)

// tunnel puts TLS, WebSocket or both between a driver and a session. To the driver
// it is a session, and to the session a transport. It turns bytes into bytes and
// never waits, so either driver can run it, and when idle it has no buffer.
type tunnel struct {
	under   writer.Transport
	session receiver
	log     *slog.Logger
	remote  string

	mu        sync.Mutex
	wire      wire
	tls       *tls.Conn // on wire, or nil
	barren    int
	frames    *frames // or nil
	closeCode uint16
	ended     bool // its input has
	closed    bool
}

// wire stands in for the socket under a TLS connection whose handshake is done.
type wire struct {
	net.Conn         // for its addresses only
	in       []byte  // borrowed from the driver
	out      *[]byte // nil if nothing is unsent
}

// Read times out when it has nothing, after which crypto/tls can carry on.
func (w *wire) Read(p []byte) (int, error) {
	if len(w.in) == 0 {
		return 0, os.ErrDeadlineExceeded
	}
	n := copy(p, w.in)
	w.in = w.in[n:]
	return n, nil
}

func (w *wire) Write(p []byte) (int, error) {
	out := w.buffer()
	*out = append(*out, p...)
	return len(p), nil
}

func (w *wire) SetWriteDeadline(time.Time) error { return nil }

func (w *wire) buffer() *[]byte {
	if w.out == nil {
		w.out = writePool.Get().(*[]byte)
	}
	return w.out
}

// Receive takes bytes from the driver, and may overwrite them.
func (u *tunnel) Receive(t *turn.Turn, data []byte) {
	var buf []byte
	if u.tls != nil {
		pooled := readPool.Get().(*[session.ReadSize]byte)
		defer readPool.Put(pooled)
		buf = pooled[:]
	}
	for more := true; more; data = nil {
		var stream []byte
		var err error
		if stream, more, err = u.unwrap(data, buf); len(stream) > 0 {
			u.session.Receive(t, stream)
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				u.log.Info("connection broken", "remote", u.remote, "error", err)
			}
			u.session.Hangup(t)
		}
	}
}

// AmidLargePacket passes the question on.
func (u *tunnel) AmidLargePacket() bool { return u.session.AmidLargePacket() }

// unwrap returns the MQTT in data. If buf was too small, the rest comes of calling
// again with no data.
func (u *tunnel) unwrap(data, buf []byte) (stream []byte, more bool, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.ended || u.closed {
		u.wire.in = nil
		return nil, false, nil
	}
	blocked := u.wire.out != nil
	if stream = data; u.tls != nil {
		stream, err = u.decrypt(data, buf)
		more = len(stream) == len(buf)
	}
	if u.frames != nil {
		var bad error
		if stream, bad = u.frames.decode(stream, func(ping []byte) { u.wrap(opPong, ping) }); bad != nil {
			err = bad
		}
		if breach, ok := errors.AsType[frameError](bad); ok {
			u.closeCode = breach.code
		}
	}
	if !blocked {
		u.flush()
	} else if len(*u.wire.out) > maxUnsent {
		err = errUnread
	}
	u.ended = err != nil
	return stream, more, err
}

func (u *tunnel) decrypt(data, buf []byte) (_ []byte, err error) {
	if len(data) > 0 {
		u.wire.in = data
	}
	n := 0
	for n < len(buf) && err == nil {
		var got int
		got, err = u.tls.Read(buf[n:])
		n += got
	}
	if err != nil {
		u.wire.in = nil
	}
	if u.barren += len(data); n > 0 {
		u.barren = 0
	}
	switch {
	case u.barren > maxBarren:
		err = errBarren
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = nil
	}
	return buf[:n], err
}

// wrap adds p to what is unsent. The opcode matters only to a WebSocket.
func (u *tunnel) wrap(opcode byte, p []byte) {
	if u.tls == nil {
		out := u.wire.buffer()
		*out = appendFrame(*out, opcode, p)
		return
	}
	if u.frames != nil {
		scratch := writePool.Get().(*[]byte)
		p = appendFrame(*scratch, opcode, p)
		*scratch = p[:0]
		defer writePool.Put(scratch)
	}
	_, _ = u.tls.Write(p) // fails only after a read has, which ends the connection
}

// flush offers the driver what is unsent. If some remains, it will call Writable.
func (u *tunnel) flush() {
	out := u.wire.out
	if out == nil {
		return
	}
	n := u.under.Send(*out)
	if *out = (*out)[:copy(*out, (*out)[n:])]; len(*out) == 0 {
		writePool.Put(out)
		u.wire.out = nil
	}
}

// Writable passes on the driver's call, after what was left unsent.
func (u *tunnel) Writable(t *turn.Turn) {
	u.mu.Lock()
	if !u.closed {
		u.flush()
	}
	u.mu.Unlock()
	u.session.Writable(t)
}

// Hangup passes on the driver's call.
func (u *tunnel) Hangup(t *turn.Turn) { u.session.Hangup(t) }

// Leaving passes on the driver's call.
func (u *tunnel) Leaving(t *turn.Turn) { u.session.Leaving(t) }

// Send implements [writer.Transport].
func (u *tunnel) Send(p []byte) (n int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for n < len(p) && u.wire.out == nil {
		part := p[n:min(len(p), n+maxSeal)]
		u.wrap(opBinary, part)
		u.flush()
		n += len(part)
	}
	return n
}

// Pause implements [writer.Transport].
func (u *tunnel) Pause(paused bool) { u.under.Pause(paused) }

// Close implements [writer.Transport]. Like the session, it writes what the
// driver will take, and drops the rest.
func (u *tunnel) Close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.frames != nil {
		u.wrap(opClose, binary.BigEndian.AppendUint16(nil, u.closeCode))
	}
	if u.tls != nil {
		_ = u.tls.CloseWrite() // as in wrap
	}
	u.flush()
	u.wire.out, u.closed = nil, true
	u.under.Close()
}
