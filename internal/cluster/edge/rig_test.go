package edge

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// rig is a [Node] that is a whole cluster, and serves a shard only when a test says so. Real
// clusters are tested in package sim.
type rig struct {
	*testing.T
	hub  *hub.Hub
	edge *Edge
	now  clock.Time

	term    uint64
	batches [shard.Count]uint64
	pending []func(*turn.Turn)
	sent    [][]byte // every message between edges
	// tolerant says that what follows from a fuzzed message may be malformed too.
	tolerant bool
}

const ownEpoch = 20

func newRig(t *testing.T) *rig {
	r, cfg := &rig{T: t, now: 1 << 40}, config.Default()
	memory := &store.Memory{Limit: 1 << 28}
	r.hub = hub.New(hub.Options{
		Queues: cfg.Queues, Limits: cfg.Limits, Node: "n1", Clock: r, Logger: slog.New(slog.DiscardHandler),
		Memory: memory, State: shard.NewReplicated(memory, nil, func(_ int, f *shard.Fact) { r.Announce(0, f) }),
	})
	r.edge = Start(r.hub, r)
	r.do(func(t *turn.Turn) {
		r.edge.Members(t, []uint64{ownEpoch})
		r.edge.Join(t, ownEpoch)
	})
	r.serve()
	return r
}

func (r *rig) Now() clock.Time     { return r.now }
func (r *rig) Read() clock.Reading { return clock.Reading{Now: r.now, Wall: int64(r.now)} }

func (*rig) Flush()             {}
func (*rig) Pending() int64     { return 0 }
func (*rig) Leased(uint64) bool { return true }
func (*rig) Vouched(int) bool   { return true }
func (*rig) Problem() string    { return "" }
func (*rig) Backlog(uint64) int { return 0 }

func (r *rig) later(do func(*turn.Turn)) { r.pending = append(r.pending, do) }

func (r *rig) Announce(_ uint64, f *shard.Fact) {
	if f.Subscriber.Epoch() == 0 { // a node has its own clean sessions' routes already
		r.later(func(*turn.Turn) { r.edge.Learn(f) })
	}
}

func (r *rig) Send(from, _ uint64, head, rest []byte) {
	message := slices.Concat(head, rest)
	r.sent = append(r.sent, message)
	r.later(func(t *turn.Turn) { r.must(r.edge.Receive(t, from, message)) })
}

func (r *rig) Propose(p *Proposal, who commit.Proposer) {
	for to, c := range p.Destinations() {
		if contents := slices.Concat(c.Head, c.Shared, c.Tail); to < shard.Count {
			r.commit(int(to), contents)
		} else {
			r.Send(ownEpoch, to, contents, nil)
		}
	}
	if len(p.Records) > 0 {
		r.commit(p.ServingTerm.Shard, p.AppendRecords(nil))
	}
	if who != nil { // behind the facts that its records make
		r.later(func(*turn.Turn) { r.later(func(*turn.Turn) { who.Committed(nil) }) })
	}
}

func (r *rig) commit(part int, records []byte) {
	r.batches[part]++
	entry := append(shard.Origin{Version: shard.Version, Epoch: ownEpoch, Number: r.batches[part]}.Append(nil), records...)
	r.later(func(*turn.Turn) {
		_, err := r.hub.Router.State.ApplyEntry(part, r.term, entry, 0)
		r.must(err)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil && (!r.tolerant || !errors.Is(err, store.ErrMalformed)) {
		r.Fatal(err)
	}
}

// do runs an event, and all that follows from it while the clock stands still.
func (r *rig) do(event func(*turn.Turn)) {
	for r.later(event); len(r.pending) > 0; {
		step := r.pending
		r.pending = nil
		r.hub.Do(func(t *turn.Turn) {
			for _, next := range step {
				next(t)
			}
		})
	}
}

// wait lets some time pass.
func (r *rig) wait(d time.Duration) {
	for end := r.now.Add(d); r.now < end; {
		r.now = r.now.Add(clock.Tick)
		r.do(r.hub.Tick)
	}
}

// depose leaves every shard without a server, and serve gives each one in a new term.
func (r *rig) depose() {
	r.do(func(*turn.Turn) {
		for part := range shard.Count {
			r.edge.Depose(part)
			r.edge.Locate(part, 0, 0)
		}
	})
}

func (r *rig) serve() {
	r.term++
	r.do(func(t *turn.Turn) {
		for part := range shard.Count {
			r.edge.Serve(t, part, r.term)
			r.edge.Locate(part, ownEpoch, r.term)
		}
	})
	r.wait(5 * seekEvery)
}

// client is a connection of MQTT 5, which answers nothing by itself.
type client struct {
	*rig
	conn   *session.Conn
	unread []byte
	closed bool
}

// socket is the other end of a client.
type socket struct{ *client }

func (s socket) Send(b []byte) int { s.unread = append(s.unread, b...); return len(b) }
func (s socket) Close()            { s.closed = true }
func (socket) Pause(bool)          {}

var persistent = slices.Clip(packet.Props{}.AddInt(packet.SessionExpiry, 3600))

// dial sends a CONNECT for a persistent session.
func (r *rig) dial(id string, will *packet.Will) *client {
	return r.dialWith(&packet.Connect{ClientID: id, Will: will, Props: persistent})
}

func (r *rig) dialWith(p *packet.Connect) *client {
	c := &client{rig: r}
	r.do(func(t *turn.Turn) { c.conn = r.hub.Server.Accept(t, socket{c}, auth.Peer{}) })
	p.Version = packet.V5
	c.send(p)
	return c
}

func (r *rig) connect(id string, will *packet.Will) *client {
	r.Helper()
	c := r.dial(id, will)
	c.expect(packet.CONNACK)
	return c
}

func (c *client) send(p packet.Packet) {
	c.do(func(t *turn.Turn) { c.conn.Receive(t, p.Append(nil, packet.V5)) })
}

func (c *client) subscribe(filter string) *client {
	c.Helper()
	c.send(&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter, Options: 2}}})
	c.expect(packet.SUBACK)
	return c
}

func (c *client) publish(topic, payload string) {
	c.Helper()
	c.send(&packet.Publish{QoS: 1, ID: 1, Topic: []byte(topic), Payload: []byte(payload)})
	c.expect(packet.PUBACK)
}

// expect returns the next packet, less its fixed header.
func (c *client) expect(kind packet.Type) []byte {
	c.Helper()
	if len(c.unread) == 0 {
		c.Fatalf("there is no %v", kind)
	}
	h, err := packet.ParseHeader(c.unread)
	c.must(err)
	if h.Type != kind {
		c.Fatalf("got %v, want %v", h.Type, kind)
	}
	body := c.unread[h.Len:h.Size]
	c.unread = c.unread[h.Size:]
	return body
}

// take returns the PUBACK for the next message, which must have some payload.
func (c *client) take(payload string) *packet.Ack {
	c.Helper()
	body := c.expect(packet.PUBLISH)
	if !bytes.HasSuffix(body, []byte(payload)) {
		c.Fatalf("got %q, want %q", body, payload)
	}
	id := body[2+int(body[1]):]
	return &packet.Ack{Type: packet.PUBACK, ID: uint16(id[0])<<8 | uint16(id[1])}
}

func (c *client) quiet() {
	c.Helper()
	if c.closed || len(c.unread) > 0 {
		c.Fatalf("want silence on an open connection; closed: %v, unread: %q", c.closed, c.unread)
	}
}
