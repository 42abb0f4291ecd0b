package broker

import (
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
)

// BenchmarkRouting is the pairs0 and durable scenarios with the network taken out: a
// whole broker with its default settings and its log on disk, whose connections are
// buffers. One goroutine for each processor takes turns, as an event loop does. An
// operation is a delivery, so these show what a second core adds, and what it waits for:
//
//	go test ./internal/app/broker -run '^$' -bench Routing -cpu 1,2
//	go test ./internal/app/broker -run '^$' -bench Routing -cpu 2 -mutexprofile mutex.prof
//
// A listener deals connections to loops without knowing who talks to whom, which is
// "mixed". With "local", the two of every pair share a loop.
func BenchmarkRouting(b *testing.B) {
	for _, load := range []routingLoad{{"qos0", 0, 64}, {"durable", 1, 16}} {
		b.Run(load.name+"/mixed", func(b *testing.B) { load.run(b, func(pair, loops int) int { return pair + pair/loops }) })
		b.Run(load.name+"/local", func(b *testing.B) { load.run(b, func(pair, _ int) int { return pair }) })
	}
}

const routingPairs = 50

type routingLoad struct {
	name   string
	qos    byte // sessions are persistent above 0
	window int
}

// run deals the publishers to the loops in turn, and each subscriber as place says.
func (l routingLoad) run(b *testing.B, place func(pair, loops int) int) {
	hub := startForRouting(b).hub
	loops := make([]memoryLoop, runtime.GOMAXPROCS(0))
	var subscribers []*memoryClient
	bursts := b.N/(routingPairs*l.window) + 1
	for i := range routingPairs {
		topic := fmt.Sprint("bench/routing/", i)
		sub := l.connect(hub, fmt.Sprint("s", i), &packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: topic, Options: packet.Options(l.qos)}}})
		pub := l.connect(hub, fmt.Sprint("p", i))
		pub.subscriber, pub.burstsLeft = sub, bursts
		for id := range l.window {
			pub.burst = (&packet.Publish{QoS: l.qos, ID: uint16(id + 1), Topic: []byte(topic), Payload: make([]byte, 64)}).Append(pub.burst, packet.V311)
		}
		from, to := i%len(loops), place(i, len(loops))%len(loops)
		loops[from] = append(loops[from], pub)
		loops[to] = append(loops[to], sub)
		subscribers = append(subscribers, sub)
	}

	var publishing atomic.Int64
	publishing.Store(routingPairs)
	var running sync.WaitGroup
	b.ResetTimer()
	for _, loop := range loops {
		running.Go(func() { loop.run(hub.NewTurn(), &publishing) })
	}
	running.Wait()
	b.StopTimer()

	for _, sub := range subscribers {
		if got, want := sub.taken.Load(), int64(bursts*l.window); got != want {
			b.Fatalf("%d messages arrived, want %d", got, want)
		}
	}
	b.ReportMetric(float64(routingPairs*bursts*l.window)/b.Elapsed().Seconds(), "messages/s")
}

func startForRouting(b *testing.B) *Broker {
	unused, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	cfg := config.Default()
	cfg.DataDir, cfg.Admin.Address, cfg.Persistence.Mode = b.TempDir(), "", config.ModeDurable
	broker, err := Start(cfg, Options{Listeners: []net.Listener{unused}})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if err := broker.Close(); err != nil {
			b.Error(err)
		}
	})
	return broker
}

// connect returns once the CONNECT and the requests behind it are answered.
func (l routingLoad) connect(hub *hub.Hub, id string, requests ...packet.Packet) *memoryClient {
	c := &memoryClient{routingLoad: l, answered: make(chan struct{}, 1+len(requests))}
	hello := (&packet.Connect{Version: packet.V311, ClientID: id, CleanStart: l.qos == 0}).Append(nil, packet.V311)
	for _, p := range requests {
		hello = p.Append(hello, packet.V311)
	}
	hub.Do(func(t *turn.Turn) {
		c.conn = hub.Server.Accept(t, c, auth.Peer{})
		c.conn.Receive(t, hello)
	})
	for range cap(c.answered) {
		<-c.answered
	}
	return c
}

// memoryClient is a [writer.Transport] with a client at its other end.
type memoryClient struct {
	routingLoad
	conn           *session.Conn
	answered       chan struct{}
	paused, closed atomic.Bool
	taken          atomic.Int64 // deliveries for a subscriber, and acknowledgements for a publisher

	mu   sync.Mutex
	acks []byte

	// A publisher's, used only by its loop.
	subscriber *memoryClient
	burst      []byte
	burstsLeft int
	sent       int64
}

func (c *memoryClient) Send(b []byte) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	var taken int64
	for rest := b; len(rest) > 0; rest = rest[2+rest[1]:] { // every packet here is under 128 bytes
		switch packet.Type(rest[0] >> 4) {
		case packet.PUBLISH:
			if taken++; c.qos > 0 {
				id := rest[4+rest[3]:]
				c.acks = append(c.acks, byte(packet.PUBACK)<<4, 2, id[0], id[1])
			}
		case packet.PUBACK:
			taken++
		default:
			c.answered <- struct{}{}
		}
	}
	c.taken.Add(taken)
	return len(b)
}

func (c *memoryClient) Pause(paused bool) { c.paused.Store(paused) }
func (c *memoryClient) Close()            { c.closed.Store(true) }

// read appends what the client would have written by now. A publisher sends its next
// burst once the last is delivered and acknowledged.
func (c *memoryClient) read(buf []byte, publishing *atomic.Int64) []byte {
	switch {
	case c.closed.Load():
		publishing.Store(0)
	case c.paused.Load():
	case c.subscriber == nil:
		c.mu.Lock()
		defer c.mu.Unlock()
		buf, c.acks = append(buf, c.acks...), c.acks[:0]
	case c.subscriber.taken.Load() < c.sent || c.qos > 0 && c.taken.Load() < c.sent:
	default:
		if c.burstsLeft--; c.burstsLeft >= 0 {
			buf, c.sent = append(buf, c.burst...), c.sent+int64(c.window)
		} else if c.burstsLeft == -1 {
			publishing.Add(-1)
		}
	}
	return buf
}

// memoryLoop is the clients of one event loop.
type memoryLoop []*memoryClient

func (l memoryLoop) run(t *turn.Turn, publishing *atomic.Int64) {
	buf := make([]byte, 0, session.ReadSize)
	for more := true; more || publishing.Load() > 0; {
		idle := true
		t.Begin()
		for _, c := range l {
			if buf = c.read(buf[:0], publishing); len(buf) > 0 {
				idle = false
				c.conn.Receive(t, buf)
			}
			if t.Full() {
				t.End()
				t.Begin()
			}
		}
		if more = t.End(); t.HandedOff() || idle {
			runtime.Gosched()
		}
	}
}
