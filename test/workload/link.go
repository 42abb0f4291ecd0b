package workload

import (
	"bufio"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// retryPause is how long a client waits when a cluster has turned it away.
const retryPause = 20 * time.Millisecond

// link is one connection of a client. Nothing on it reports a broken connection
// but the closing of in.
type link struct {
	conn    net.Conn
	version packet.Version
	out     *bufio.Writer
	in      chan packet.Packet
	life    int // of the broker at its other end
	unwatch func() bool
}

func newLink(conn net.Conn, version packet.Version, w *Workload) *link {
	k := &link{conn: conn, version: version, out: bufio.NewWriterSize(conn, 16<<10), in: make(chan packet.Packet, 256)}
	k.unwatch = context.AfterFunc(w.ctx, func() { conn.Close() })
	go func() {
		defer close(k.in)
		for r := packet.NewReader(conn, version); ; {
			p, err := r.Read()
			if _, malformed := errors.AsType[*packet.Error](err); malformed {
				w.fault("protocol", "%v", err)
			}
			if err != nil {
				return
			}
			if bye, ok := p.(*packet.Disconnect); !ok {
				k.in <- p
			} else if !w.mayDisconnect(bye.Code) {
				w.fault("protocol", "disconnected with %v", bye.Code)
			}
		}
	}()
	return k
}

// mayDisconnect reports whether the broker has any reason to give that code. A node
// may lose its part in a session, or get late to a CONNECT that was given up.
func (w *Workload) mayDisconnect(code packet.Code) bool {
	return code == packet.ServerShuttingDown || w.Nodes > 0 && (code == packet.ServerBusy || code == packet.SessionTakenOver)
}

func (k *link) send(p packet.Packet) {
	_, _ = k.out.Write(p.Append(k.out.AvailableBuffer(), k.version))
}

func (k *link) ack(kind packet.Type, id uint16) { k.send(&packet.Ack{Type: kind, ID: id}) }

// incoming returns in, having flushed if there is nothing more to answer.
func (k *link) incoming() <-chan packet.Packet {
	if len(k.in) == 0 {
		_ = k.out.Flush()
	}
	return k.in
}

// drop ends the connection without a word, and discards what is unread.
func (k *link) drop() {
	k.unwatch()
	k.conn.Close()
	for range k.in { //nolint:revive // the reader ends once it is drained
	}
}

// client is what publishers and subscribers share: a persistent session, and the
// habit of coming back to it.
type client struct {
	*Workload
	id         string
	version    packet.Version
	receiveMax uint32 // MQTT 5 only; 0 leaves it to the broker
	rng        *rand.Rand
	dial       Dialer // if not the workload's
	restless   bool   // it keeps to Shape.Stay
	known      bool   // the broker has acknowledged the session
}

// connect makes one attempt, and returns nil if the broker is not there.
func (c *client) connect() *link {
	hello := &packet.Connect{Version: c.version, ClientID: c.id, Props: packet.Props{}.AddInt(packet.SessionExpiry, 86400)}
	if c.receiveMax > 0 {
		hello.Props = hello.Props.AddInt(packet.ReceiveMaximum, c.receiveMax)
	}
	return c.greet(hello)
}

func (c *client) greet(hello *packet.Connect) *link {
	door := c.door.Load()
	if door == nil {
		return nil
	}
	dial := door.dial
	if c.dial != nil {
		dial = c.dial
	}
	conn, err := dial()
	if err != nil {
		return nil
	}
	if c.restless && c.Nodes > 0 && !c.draining.Load() {
		time.AfterFunc(UpTo(c.rng, c.Stay), func() { conn.Close() })
	}
	k := newLink(conn, c.version, c.Workload)
	k.life = door.life
	k.send(hello)
	ack, ok := (<-k.incoming()).(*packet.Connack)
	if ok && ack.Code != packet.Success && ack.Code != packet.ServerUnavailable {
		c.fault("protocol", "%s was refused with %v", c.id, ack.Code)
	}
	if !ok || ack.Code != packet.Success {
		k.drop()
		return nil
	}
	if c.known && !ack.SessionPresent {
		c.fault("session lost", "%s came back to none", c.id)
	}
	c.known = true
	c.count(func(t *Totals) { t.Reconnects++ })
	return k
}

// persist holds one conversation after another, until the workload ends.
func (c *client) persist(converse func(*link) (stayAway time.Duration)) {
	for {
		pause := 2 * time.Millisecond
		if c.Nodes > 0 {
			pause = retryPause
		}
		if k := c.connect(); k != nil {
			pause = converse(k)
			k.drop()
		}
		select {
		case <-time.After(pause):
		case <-c.ctx.Done():
			return
		}
	}
}

// UpTo returns a random duration below limit, or 0.
func UpTo(rng *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(rng.Float64() * float64(limit))
}
