package main

import (
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
)

// eventsPerTurn is as many as an event loop reads sockets.
const eventsPerTurn = 256

// driver stands in for the sockets and event loops of every node. It has one caller.
type driver struct {
	hubs   []*hub.Hub
	turns  []*turn.Turn // one for each
	events int          // in those

	arrived chan struct{} // has a value once the inbox has news
	mu      sync.Mutex
	inbox   inbox
	spare   inbox
}

// inbox is what the brokers have done to their transports.
type inbox struct {
	news  []news
	bytes []byte
}

type news struct {
	conn   *conn
	size   int  // of its part of the bytes
	closed bool // by the broker
}

// conn is both ends of a connection. It implements [writer.Transport].
type conn struct {
	driver       *driver
	client, node int32
	paused       atomic.Bool

	session *session.Conn // nil once the client has hung up
	unsent  []byte        // while it is paused
}

func newDriver(hubs []*hub.Hub) *driver {
	d := &driver{hubs: hubs, arrived: make(chan struct{}, 1)}
	for _, h := range hubs {
		d.turns = append(d.turns, h.NewTurn())
	}
	return d
}

// turn returns the turn for one more event at a node.
func (d *driver) turn(node int32) *turn.Turn {
	if d.events == eventsPerTurn {
		d.flush()
	}
	if d.events == 0 {
		for _, t := range d.turns {
			t.Begin()
		}
	}
	d.events++
	return d.turns[node]
}

// flush carries out the events so far.
func (d *driver) flush() {
	if d.events == 0 {
		return
	}
	d.events = 0
	for _, t := range d.turns {
		for t.End() {
			t.Begin()
		}
	}
}

func (d *driver) dial(client, node int32, remote string) *conn {
	c := &conn{driver: d, client: client, node: node}
	c.session = d.hubs[node].Server.Accept(d.turn(node), c, auth.Peer{Remote: remote})
	return c
}

// write gives the broker some whole packets, borrowing them.
func (c *conn) write(packets []byte) {
	if c.paused.Load() || len(c.unsent) > 0 {
		c.unsent = append(c.unsent, packets...)
		return
	}
	c.session.Receive(c.driver.turn(c.node), packets)
}

func (c *conn) hangUp() {
	c.session.Hangup(c.driver.turn(c.node))
	c.session, c.unsent = nil, nil
}

// poll hands over what has come for the connections that are open.
func (d *driver) poll(read func(c *conn, packets []byte), closed func(*conn)) {
	d.mu.Lock()
	d.inbox, d.spare = d.spare, d.inbox
	d.mu.Unlock()
	in := d.spare
	rest := in.bytes
	for _, n := range in.news {
		c, packets := n.conn, rest[:n.size]
		rest = rest[n.size:]
		switch {
		case c.session == nil:
		case n.closed:
			closed(c)
		case n.size > 0:
			read(c, packets)
		case len(c.unsent) > 0:
			unsent := c.unsent
			c.unsent = nil
			c.write(unsent)
		}
	}
	clear(in.news)
	d.spare = inbox{news: in.news[:0], bytes: in.bytes[:0]}
}

func (d *driver) post(n news, packets []byte) {
	d.mu.Lock()
	first := len(d.inbox.news) == 0
	d.inbox.news = append(d.inbox.news, n)
	d.inbox.bytes = append(d.inbox.bytes, packets...)
	d.mu.Unlock()
	if first {
		select {
		case d.arrived <- struct{}{}:
		default:
		}
	}
}

// Send takes everything, so it is always given whole packets.
func (c *conn) Send(packets []byte) int {
	c.driver.post(news{conn: c, size: len(packets)}, packets)
	return len(packets)
}

func (c *conn) Pause(paused bool) {
	c.paused.Store(paused)
	if !paused {
		c.driver.post(news{conn: c}, nil)
	}
}

func (c *conn) Close() { c.driver.post(news{conn: c, closed: true}, nil) }
