package hub

import (
	"bytes"
	"io"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
)

// pipeSize is the most that waits in a pipe to be read.
const pipeSize = 64 << 10

// Dial connects a client in this process. One goroutine may read while another
// writes, and any may close.
func (h *Hub) Dial(peer auth.Peer) io.ReadWriteCloser {
	p := &pipe{hub: h}
	p.changed.L = &p.mu
	h.Do(func(t *turn.Turn) { p.conn = h.Server.Accept(t, (*pipeTransport)(p), peer) })
	return p
}

// pipe is the client's end of such a connection, and pipeTransport the hub's.
type (
	pipe struct {
		hub  *Hub
		conn *session.Conn

		mu      sync.Mutex
		changed sync.Cond
		unread  bytes.Buffer
		refused bool // Send fell short, so the connection awaits Writable
		paused  bool
		ended   bool // by the hub
		closed  bool // by the client
	}
	pipeTransport pipe
)

func (p *pipe) Read(b []byte) (int, error) {
	p.mu.Lock()
	for p.unread.Len() == 0 && !p.ended && !p.closed {
		p.changed.Wait()
	}
	n, err := p.unread.Read(b)
	refused := p.refused && !p.ended
	p.refused = false
	p.mu.Unlock()
	if refused {
		p.hub.Do(p.conn.Writable)
	}
	return n, err
}

func (p *pipe) Write(b []byte) (n int, err error) {
	for n < len(b) {
		if !p.awaitReceiver() {
			return n, io.ErrClosedPipe
		}
		part := b[n:min(len(b), n+session.ReadSize)]
		p.hub.Do(func(t *turn.Turn) { p.conn.Receive(t, part) })
		n += len(part)
	}
	return n, nil
}

func (p *pipe) awaitReceiver() (open bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.paused && !p.ended && !p.closed {
		p.changed.Wait()
	}
	return !p.ended && !p.closed
}

func (p *pipe) Close() error {
	p.mu.Lock()
	open := !p.closed && !p.ended
	p.closed = true
	p.changed.Broadcast()
	p.mu.Unlock()
	if open {
		p.hub.Do(func(t *turn.Turn) {
			p.conn.Writable(t)
			p.conn.Hangup(t)
		})
	}
	return nil
}

func (p *pipeTransport) Send(b []byte) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return len(b)
	}
	n, _ := p.unread.Write(b[:min(len(b), pipeSize-p.unread.Len())]) // a Buffer never fails
	p.refused = n < len(b)
	p.changed.Broadcast()
	return n
}

func (p *pipeTransport) Pause(paused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.paused = paused
	p.changed.Broadcast()
}

func (p *pipeTransport) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended = true
	p.changed.Broadcast()
}
