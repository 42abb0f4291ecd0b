//go:build linux

package redis

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// peer is a persistent client with a short keep-alive. It reads in the background,
// and counts what it is answered.
type peer struct {
	id   string
	conn *rig.Client

	pings             int64
	pongs, sent, acks atomic.Int64
	poured            atomic.Bool
	ended             atomic.Pointer[error]
}

// watch connects a peer, which acknowledges each message that take accepts.
func watch(b *rig.Broker, id string, take func(*packet.Publish) error) *peer {
	p := &peer{id: id, conn: b.Connect(&packet.Connect{Version: packet.V311, ClientID: id, KeepAlive: keepAlive})}
	go func() { p.ended.Store(new(p.read(take))) }()
	return p
}

func (p *peer) read(take func(*packet.Publish) error) error {
	for {
		next, err := p.conn.Next()
		switch next := next.(type) {
		case *packet.Ping:
			p.pongs.Add(1)
		case *packet.Ack:
			if want := packetID(p.acks.Add(1) - 1); next.ID != want {
				err = fmt.Errorf("packet %d is acknowledged in place of %d", next.ID, want)
			}
		case *packet.Publish:
			if err = take(next); err == nil {
				err = p.send(&packet.Ack{Type: packet.PUBACK, ID: next.ID})
			}
		}
		if err != nil {
			return err
		}
	}
}

func packetID(i int64) uint16 { return uint16(i%65535 + 1) }

// send is one write, so any goroutine may call it.
func (p *peer) send(what packet.Packet) error {
	_, err := p.conn.Write(what.Append(nil, packet.V311))
	return err
}

// ping also ends the test if the connection has ended.
func (p *peer) ping(t *testing.T) {
	t.Helper()
	if err := p.ended.Load(); err != nil {
		t.Fatalf("%s: %v", p.id, *err)
	}
	p.pings++
	rig.Must(t, p.send(&packet.Ping{Type: packet.PINGREQ}))
}

// pour publishes, without waiting for acknowledgements, while there are more.
func (p *peer) pour(s series, more func(i int) bool) error {
	defer p.poured.Store(true)
	for i := 0; more(i); i++ {
		m := s(i)
		m.ID = packetID(p.sent.Add(1) - 1)
		if err := p.send(m); err != nil {
			return fmt.Errorf("%s: %w", p.id, err)
		}
	}
	return nil
}

// settled reports whether pour has returned, and all is acknowledged.
func (p *peer) settled() bool { return p.poured.Load() && p.acks.Load() == p.sent.Load() }
