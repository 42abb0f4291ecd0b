package bridge

import (
	"bufio"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// wire is the link from a bridge to its remote. It starts cut.
type wire struct {
	url string

	mu     sync.Mutex
	target string // empty while it is cut
	tap    tap
	conns  map[net.Conn]bool
}

// A tap sees each packet, one at a time, and may change it. It reports whether to pass it on.
type tap func(c *crossing) bool

// crossing is a packet on its way.
type crossing struct {
	packet.Packet
	toRemote bool
	version  packet.Version
	from, to net.Conn
}

func (c *crossing) kind() packet.Type { return packet.Type(c.Append(nil, c.version)[0] >> 4) }

// outgoing returns the packet if it is a PUBLISH for the remote, and otherwise nil.
func (c *crossing) outgoing() *packet.Publish {
	if p, ok := c.Packet.(*packet.Publish); ok && c.toRemote {
		return p
	}
	return nil
}

// answer replies in place of the other end.
func (c *crossing) answer(p packet.Packet) bool {
	_, _ = c.from.Write(p.Append(nil, c.version)) // it may have gone
	return false
}

// sever ends the connection, and lets the next be made.
func (c *crossing) sever() bool {
	c.from.Close()
	c.to.Close()
	return false
}

func newWire(t *testing.T) *wire {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	w := &wire{url: "mqtt://" + l.Addr().String(), conns: map[net.Conn]bool{}}
	t.Cleanup(func() {
		l.Close()
		w.cut()
	})
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go w.carry(conn)
		}
	}()
	return w
}

func wireTo(t *testing.T, remote *rig.Broker, tap tap) *wire {
	w := newWire(t)
	w.setTap(tap)
	w.join(remote.Address)
	return w
}

func (w *wire) join(address string) { w.locked(func() { w.target = address }) }
func (w *wire) setTap(tap tap)      { w.locked(func() { w.tap = tap }) }

func (w *wire) cut() {
	w.locked(func() {
		w.target = ""
		for conn := range w.conns {
			conn.Close()
		}
		clear(w.conns)
	})
}

// locked runs f while no tap does.
func (w *wire) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *wire) dial(near net.Conn) (far net.Conn) {
	w.locked(func() {
		if w.target == "" {
			return
		}
		if far, _ = net.Dial("tcp", w.target); far != nil {
			w.conns[near], w.conns[far] = true, true
		}
	})
	return far
}

func (w *wire) carry(near net.Conn) {
	defer near.Close()
	in := bufio.NewReader(near)
	start, _ := in.Peek(12)
	h, _ := packet.ParseHeader(start)
	version := packet.ConnectVersion(start[h.Len:])
	if far := w.dial(near); far != nil {
		go w.copy(far, crossing{version: version, from: far, to: near})
		w.copy(in, crossing{version: version, from: near, to: far, toRemote: true})
	}
}

func (w *wire) copy(source io.Reader, c crossing) {
	defer c.sever()
	in, out := packet.NewReader(source, c.version), bufio.NewWriter(c.to)
	for {
		var err error
		if c.Packet, err = in.Read(); err != nil {
			_ = out.Flush() // it is ending either way
			return
		}
		pass := true
		w.locked(func() { pass = w.tap == nil || w.tap(&c) })
		if pass {
			_, _ = out.Write(c.Append(out.AvailableBuffer(), c.version)) // Flush reports it
		}
		if in.Buffered() == 0 && out.Flush() != nil {
			return
		}
	}
}
