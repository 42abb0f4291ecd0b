package peer

import (
	"context"
	"net"
	"time"
)

// DialStream opens a byte stream, which the peer accepts from its [Mesh.Streams].
// Nothing watches a stream for silence, and an early end looks like any other, so
// its user needs deadlines and a mark for the end. [Mesh.Close] closes it.
func (m *Mesh) DialStream(ctx context.Context, to string) (net.Conn, error) {
	c, err := m.connect(ctx, to, forStream)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Streams returns the listener for the streams that peers open. One that is not
// accepted within three seconds is closed. Closing the listener leaves the links up.
func (m *Mesh) Streams() net.Listener { return m.streams }

type streamListener struct {
	addr   net.Addr
	conns  chan net.Conn
	closed <-chan struct{}
	close  context.CancelFunc
}

func newStreamListener(ctx context.Context, addr net.Addr) *streamListener {
	ctx, cancel := context.WithCancel(ctx)
	return &streamListener{addr: addr, conns: make(chan net.Conn), closed: ctx.Done(), close: cancel}
}

// offer welcomes a stream, and reports whether it was accepted.
func (l *streamListener) offer(c secured) bool {
	if writeKeepAlive(c) != nil || c.SetDeadline(time.Time{}) != nil {
		return false
	}
	select {
	case l.conns <- c:
		return true
	case <-time.After(patience):
	case <-l.closed:
	}
	return false
}

func (l *streamListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *streamListener) Close() error {
	l.close()
	return nil
}

func (l *streamListener) Addr() net.Addr { return l.addr }
