package peer

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"sync"
	"time"
)

const (
	// handshakeBytes is all that is read from a connection until it proves the secret.
	handshakeBytes = 16 << 10
	// burstBytes is the most that a link reads or writes with one system call.
	burstBytes = 512 << 10
	// recordBytes is what one TLS record holds.
	recordBytes = 16 << 10
)

// socket is a connection as TLS sees it. TLS reads and writes a record at a time,
// so the busy direction of a link gets a buffer here, below it.
type socket struct {
	net.Conn
	forget func() bool

	// These change only during set-up, while one goroutine has the socket.
	trusted bool
	taken   int // bytes read while not trusted
	in      *bufio.Reader
	out     *bufio.Writer

	outMu sync.Mutex // guards what is in out, since TLS also writes alerts as it reads
}

// newSocket returns a socket that is closed when ctx ends, if not before.
func newSocket(ctx context.Context, conn net.Conn) *socket {
	return &socket{Conn: direct(conn), forget: context.AfterFunc(ctx, func() { conn.Close() })}
}

func (s *socket) Read(p []byte) (int, error) {
	switch {
	case s.in != nil:
		return s.in.Read(p)
	case s.trusted:
		return s.Conn.Read(p)
	case s.taken == handshakeBytes:
		return 0, fmt.Errorf("%w: its handshake is over %d bytes", ErrNotPeer, handshakeBytes)
	}
	n, err := s.Conn.Read(p[:min(len(p), handshakeBytes-s.taken)])
	s.taken += n
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	if s.out == nil {
		return s.Conn.Write(p)
	}
	s.outMu.Lock()
	defer s.outMu.Unlock()
	return s.out.Write(p)
}

func (s *socket) flush() error {
	s.outMu.Lock()
	defer s.outMu.Unlock()
	return s.out.Flush()
}

func (s *socket) Close() error {
	s.forget()
	return s.Conn.Close()
}

// impatient fails a read that gets nothing in time. Time between reads is not held
// against the other end.
type impatient struct{ net.Conn }

func (c impatient) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(patience)) // if it is closed, the read says so
	return c.Conn.Read(p)
}
