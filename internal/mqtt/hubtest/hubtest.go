// Package hubtest runs the hub of a single broker in memory, with no socket and no ticker, and
// connects clients to it. It is for a test's own goroutine.
package hubtest

import (
	"io"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/standalone"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// patience is how long a client's connection lasts, so that no test waits for ever.
const patience = time.Minute

// Hub is one whose time passes only in [Hub.Pass].
type Hub struct {
	*hub.Hub
	t     *testing.T
	clock handClock
}

type handClock struct{ now atomic.Int64 }

func (c *handClock) Now() clock.Time { return clock.Time(c.now.Load()) }
func (c *handClock) Read() clock.Reading {
	now := c.now.Load()
	return clock.Reading{Now: clock.Time(now), Wall: now}
}

// Start returns a hub with some settings, which lets everybody in.
func Start(t *testing.T, cfg config.Config) *Hub {
	h := &Hub{t: t}
	start := clock.StartAfter(clock.Reading{}, clock.Downtime{}, 1_800_000_000_000)
	h.clock.now.Store(int64(start.Now))
	memory, log := &store.Memory{Limit: 1 << 28}, slog.New(slog.DiscardHandler)
	state := shard.New(memory, nil)
	h.Hub = hub.New(hub.Options{
		Queues: cfg.Queues, Sessions: cfg.Sessions, Limits: cfg.Limits,
		State: state, Memory: memory, Clock: &h.clock, Logger: log,
	})
	standalone.Start(h.Hub, commit.NewPipeline(commit.Memory{}, commit.NewAppliers(state, nil), true, log), start)
	h.Do(h.Tick)
	return h
}

// Pass ticks the hub through some time.
func (h *Hub) Pass(d time.Duration) {
	for range d / clock.Tick {
		h.clock.now.Add(clock.Tick.Milliseconds())
		h.Do(h.Tick)
	}
}

// Client is an MQTT 5 connection.
type Client struct {
	io.ReadWriteCloser
	In *packet.Reader
	t  *testing.T
}

// Open returns a connection that has sent nothing.
func (h *Hub) Open() *Client {
	conn := h.Dial(auth.Peer{})
	timer := time.AfterFunc(patience, func() { conn.Close() })
	h.t.Cleanup(func() {
		timer.Stop()
		conn.Close()
	})
	return &Client{ReadWriteCloser: conn, In: packet.NewReader(conn, packet.V5), t: h.t}
}

// Connect returns one that has been let in.
func (h *Hub) Connect(connect packet.Connect) *Client {
	h.t.Helper()
	connect.Version = packet.V5
	c := h.Open()
	c.Send(&connect)
	if code := Expect[*packet.Connack](c).Code; code != packet.Success {
		h.t.Fatalf("%s is refused: %v", connect.ClientID, code)
	}
	return c
}

// Send writes a packet.
func (c *Client) Send(p packet.Packet) {
	c.t.Helper()
	if _, err := c.Write(p.Append(nil, packet.V5)); err != nil {
		c.t.Fatal(err)
	}
}

// Subscribe subscribes at QoS 1.
func (c *Client) Subscribe(filter string) {
	c.t.Helper()
	c.Send(&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter, Options: 1}}})
	Expect[*packet.Suback](c)
}

// Publish sends a message at QoS 1, and waits for its PUBACK.
func (c *Client) Publish(p packet.Publish) {
	c.t.Helper()
	p.QoS, p.ID = 1, 1
	c.Send(&p)
	Expect[*packet.Ack](c)
}

// Expect returns the next packet, which must be a P.
func Expect[P packet.Packet](c *Client) P {
	c.t.Helper()
	p, err := c.In.Read()
	want, ok := p.(P)
	if !ok {
		c.t.Fatalf("got %#v and the error %v, want a %T", p, err, want)
	}
	return want
}
