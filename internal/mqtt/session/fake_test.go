package session_test

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// node is a server whose back end grants and commits only when a test says. What the conversation
// says with a real one is tested in package conformance.
type node struct {
	hub.Backend // nil: a test that comes to the rest of it fails

	t    *testing.T
	hub  *hub.Hub
	now  clock.Time
	down bool

	unreachable bool // every shard is
}

func newNode(t *testing.T) *node {
	n, cfg, memory := &node{t: t, now: 1 << 40}, config.Default(), &store.Memory{Limit: 1 << 20}
	n.hub = hub.New(hub.Options{
		Queues: cfg.Queues, Limits: cfg.Limits, State: shard.New(memory, nil), Memory: memory,
		Clock: n, Logger: slog.New(slog.DiscardHandler), Go: func(job func()) { job() },
	})
	n.hub.Use(n)
	return n
}

func (n *node) Now() clock.Time                   { return n.now }
func (n *node) Read() clock.Reading               { return clock.Reading{Now: n.now, Wall: int64(n.now)} }
func (n *node) Ready() bool                       { return !n.down }
func (n *node) Reachable(int) bool                { return !n.unreachable }
func (*node) Overhead(_, _ string) (int64, int64) { return 0, 0 }

func (n *node) Attach(_ *turn.Turn, c *session.Conn, _ *registry.Request, _ uint32) (session.Attachment, *packet.Error) {
	if n.down {
		return nil, packet.Errorf(packet.ServerUnavailable, "down")
	}
	cl := c.Writer().Transport().(*client)
	cl.attachment = &attachment{client: cl, subs: map[string]shard.Subscription{}}
	return cl.attachment, nil
}

func (*node) Routed(*delivery.Subscriber, string, *shard.Subscription) {}

func (n *node) pass(d time.Duration) {
	for end := n.now.Add(d); n.now < end; {
		n.now = n.now.Add(100 * time.Millisecond)
		n.hub.Do(n.hub.RunTimers)
	}
}

// attachment is to a stored session.
type attachment struct {
	session.Attachment // as in node

	client     *client
	granted    bool
	clean      bool // it is to no stored session after all
	committing bool
	departed   bool
	subs       map[string]shard.Subscription
	recorded   int // subscriptions
}

const sessionID = shard.Count

func (a *attachment) Opened(*turn.Turn) (*delivery.Snapshot, *packet.Error) {
	if !a.granted {
		return nil, nil
	}
	if a.clean {
		return new(delivery.Snapshot), nil
	}
	return &delivery.Snapshot{Session: sessionID}, nil
}

func (a *attachment) Start() *delivery.Subscriber {
	return a.client.node.hub.Router.NewSubscriber(sessionID, a.client.id)
}

func (*attachment) Connect(*turn.Turn, *delivery.Snapshot)  {}
func (*attachment) Stop(*turn.Turn, delivery.Departure)     {}
func (a *attachment) Depart(*turn.Turn, delivery.Departure) { a.departed = true }
func (*attachment) Release()                                {}
func (*attachment) Tend(*turn.Turn)                         {}
func (*attachment) Deadline() clock.Time                    { return clock.Never }
func (*attachment) Buffered() int64                         { return 0 }
func (*attachment) Deliver(*turn.Turn)                      {}
func (a *attachment) Subscribed() int                       { return len(a.subs) }
func (*attachment) Lingering() []string                     { return nil }
func (*attachment) Reaffirm()                               {}
func (*attachment) Settled() bool                           { return true }

func (a *attachment) Commit(_ *turn.Turn, d *session.Draft, _ bool) bool {
	a.committing = !d.Empty() || d.Confirm
	return a.committing
}

func (*attachment) Progress(*turn.Turn, uint64) (delivery.Progress, bool) {
	return delivery.Progress{Drained: true, FirstRetained: shard.AllSent}, true
}

func (a *attachment) Subscription(filter string) (shard.Subscription, bool) {
	sub, ok := a.subs[filter]
	return sub, ok
}

func (a *attachment) Subscribe(_ *turn.Turn, filter string, sub shard.Subscription, _ bool) {
	a.subs[filter] = sub
	a.recorded++
}

// client is the other end of a connection.
type client struct {
	node       *node
	id         string
	conn       *session.Conn
	attachment *attachment // nil until its CONNECT has gone on
	got        []packet.Type
	code       packet.Code // of its CONNACK
	closed     bool
	paused     bool
	full       bool // it takes no more bytes
}

func (n *node) dial() *client {
	c := &client{node: n}
	n.hub.Do(func(t *turn.Turn) { c.conn = n.hub.Server.Accept(t, c, auth.Peer{}) })
	return c
}

func (n *node) connect(id string) *client {
	c := n.dial()
	c.id = id
	c.send(&packet.Connect{Version: packet.V5, ClientID: id, Props: packet.Props(nil).AddInt(packet.SessionExpiry, 60)})
	return c
}

// welcome connects a client, and grants it its session.
func (n *node) welcome(id string) *client {
	c := n.connect(id)
	c.grant()
	c.expect(packet.CONNACK)
	return c
}

func (c *client) Send(b []byte) int {
	if c.full {
		return 0
	}
	for rest := b; len(rest) > 0; {
		h, _ := packet.ParseHeader(rest)
		if h.Type == packet.CONNACK {
			c.code = packet.Code(rest[h.Len+1])
		}
		c.got = append(c.got, h.Type)
		rest = rest[h.Size:]
	}
	return len(b)
}

func (c *client) Pause(paused bool) { c.paused = paused }
func (c *client) Close()            { c.closed = true }

func (c *client) send(p packet.Packet) {
	c.node.hub.Do(func(t *turn.Turn) { c.conn.Receive(t, p.Append(nil, packet.V5)) })
}

func (c *client) hangUp() { c.node.hub.Do(c.conn.Hangup) }

func (c *client) grant() {
	c.attachment.granted = true
	c.node.hub.Do(func(t *turn.Turn) { t.Schedule(c.conn.Task()) })
}

// conclude gives the draft that is being committed its outcome.
func (c *client) conclude(err error) {
	c.node.t.Helper()
	if !c.attachment.committing {
		c.node.t.Fatalf("%s is committing nothing", c.id)
	}
	c.attachment.committing = false
	c.node.hub.Do(func(*turn.Turn) { c.conn.Journal().Committed(err) })
}

func (c *client) commitAll() {
	for c.attachment.committing {
		c.conclude(nil)
	}
}

// expect checks all that the client has been sent since the last call.
func (c *client) expect(want ...packet.Type) {
	c.node.t.Helper()
	if !slices.Equal(c.got, want) {
		c.node.t.Fatalf("%s was sent %v, want %v", c.id, c.got, want)
	}
	c.got = nil
}
