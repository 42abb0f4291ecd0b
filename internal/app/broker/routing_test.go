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
// buffers. One goroutine for each processor takes turns, and sleeps when it has nothing to read,
// as an event loop does. An operation is a delivery, so these show what a second core adds,
// and what it waits for:
//
//	go test ./internal/app/broker -run '^$' -bench Routing -cpu 1,2
//	go test ./internal/app/broker -run '^$' -bench Routing -cpu 2 -mutexprofile mutex.prof
//
// In "written", subscribers acknowledge late, so every message is written and synced. Its 800
// messages in flight spend much of their time waiting for a sync, which no core shortens.
// "busy" has enough in flight to keep the cores at work meanwhile.
//
// A listener deals connections to loops without knowing who talks to whom, which is
// "mixed". With "local", the two of every pair share a loop.
func BenchmarkRouting(b *testing.B) {
	for _, load := range []routingLoad{
		{name: "qos0", pairs: 50, window: 64},
		{name: "durable", qos: 1, pairs: 50, window: 16},
		{name: "written", qos: 1, pairs: 50, window: 16, late: true},
		{name: "busy", qos: 1, pairs: 50, window: 256, late: true},
	} {
		b.Run(load.name+"/mixed", func(b *testing.B) { load.run(b, func(pair, loops int) int { return pair + pair/loops }) })
		b.Run(load.name+"/local", func(b *testing.B) { load.run(b, func(pair, _ int) int { return pair }) })
	}
}

const routingPayload = 64

type routingLoad struct {
	name          string
	qos           byte // sessions are persistent above 0
	pairs, window int
	late          bool // a burst is acknowledged only when the next arrives
}

// run deals the publishers to the loops in turn, and each subscriber as place says.
func (l routingLoad) run(b *testing.B, place func(pair, loops int) int) {
	broker := startForRouting(b)
	loops := make([]*memoryLoop, runtime.GOMAXPROCS(0))
	for i := range loops {
		loops[i] = &memoryLoop{readable: make(chan struct{}, 1)}
	}
	var clients []*memoryClient
	var publishing sync.WaitGroup
	bursts := b.N/(l.pairs*l.window) + 1
	for i := range l.pairs {
		topic := fmt.Sprint("bench/routing/", i)
		sub, pub := loops[place(i, len(loops))%len(loops)].add(l), loops[i%len(loops)].add(l)
		sub.publisher, pub.subscriber, pub.burstsLeft = pub, sub, bursts
		publishing.Add(1)
		pub.finish = sync.OnceFunc(publishing.Done)
		sub.finish = pub.finish
		for id := range l.window {
			pub.burst = (&packet.Publish{QoS: l.qos, ID: uint16(id + 1), Topic: []byte(topic), Payload: make([]byte, routingPayload)}).Append(pub.burst, packet.V311)
		}
		sub.connect(broker.hub, fmt.Sprint("s", i), &packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: topic, Options: packet.Options(l.qos)}}})
		pub.connect(broker.hub, fmt.Sprint("p", i))
		clients = append(clients, sub, pub)
	}
	for _, c := range clients {
		for range cap(c.answered) {
			<-c.answered
		}
	}

	var running sync.WaitGroup
	stop := make(chan struct{})
	b.ResetTimer()
	for _, loop := range loops {
		running.Go(func() { loop.run(broker.hub.NewTurn(), stop) })
	}
	publishing.Wait()
	b.StopTimer()
	close(stop)
	running.Wait()

	for _, c := range clients {
		if got, want := c.taken.Load(), int64(bursts*l.window); c.publisher != nil && got != want {
			b.Fatalf("%d messages arrived, want %d", got, want)
		}
	}
	messages := l.pairs * bursts * l.window
	if logged := broker.storage.core.Local.Logged(); l.late && logged < uint64(messages*routingPayload) {
		b.Fatalf("%d bytes were written for %d messages", logged, messages)
	}
	b.ReportMetric(float64(messages)/b.Elapsed().Seconds(), "messages/s")
}

func startForRouting(b *testing.B) *Broker {
	unused, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	cfg := config.Default()
	cfg.DataDir, cfg.Admin.Address = b.TempDir(), ""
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

// memoryClient is a [writer.Transport] with a client at its other end.
type memoryClient struct {
	routingLoad
	loop     *memoryLoop
	conn     *session.Conn
	answered chan struct{} // takes a token for the CONNECT, and for each request behind it
	finish   func()        // says that its pair has no more to do
	paused   atomic.Bool
	taken    atomic.Int64 // deliveries for a subscriber, and acknowledgements for a publisher

	// A subscriber's.
	publisher *memoryClient
	mu        sync.Mutex
	acks      []byte

	// A publisher's, used only by its loop.
	subscriber *memoryClient
	burst      []byte
	burstsLeft int
	sent       int64
}

func (c *memoryClient) connect(hub *hub.Hub, id string, requests ...packet.Packet) {
	c.answered = make(chan struct{}, 1+len(requests))
	hello := (&packet.Connect{Version: packet.V311, ClientID: id, CleanStart: c.qos == 0}).Append(nil, packet.V311)
	for _, p := range requests {
		hello = p.Append(hello, packet.V311)
	}
	hub.Do(func(t *turn.Turn) {
		c.conn = hub.Server.Accept(t, c, auth.Peer{})
		c.conn.Receive(t, hello)
	})
}

const ackLen = 4

func (c *memoryClient) Send(b []byte) int {
	c.mu.Lock()
	var taken int64
	for rest := b; len(rest) > 0; rest = rest[2+rest[1]:] { // every packet here is under 128 bytes
		switch packet.Type(rest[0] >> 4) {
		case packet.PUBLISH:
			taken++
			if c.qos > 0 {
				id := rest[4+rest[3]:]
				c.acks = append(c.acks, byte(packet.PUBACK)<<4, 2, id[0], id[1])
			}
		case packet.PUBACK:
			taken++
		default:
			c.answered <- struct{}{}
		}
	}
	c.mu.Unlock()
	c.taken.Add(taken)
	c.loop.notify(c)
	if c.publisher != nil {
		c.publisher.loop.notify(c.publisher)
	}
	return len(b)
}

func (c *memoryClient) Pause(paused bool) {
	c.paused.Store(paused)
	c.loop.notify(c)
}

func (c *memoryClient) Close() { c.finish() }

// read appends what the client would have written by now. A publisher sends its next
// burst once the last is delivered and acknowledged.
func (c *memoryClient) read(buf []byte) []byte {
	switch {
	case c.paused.Load():
	case c.publisher != nil:
		return c.readAcks(buf)
	case c.subscriber.taken.Load() < c.sent || c.qos > 0 && c.taken.Load() < c.sent:
	case c.burstsLeft == 0:
		c.finish()
	default:
		c.burstsLeft--
		c.sent += int64(c.window)
		return append(buf, c.burst...)
	}
	return buf
}

func (c *memoryClient) readAcks(buf []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	due := len(c.acks)
	if c.late {
		due = max(due-c.window*ackLen, 0)
	}
	buf = append(buf, c.acks[:due]...)
	c.acks = append(c.acks[:0], c.acks[due:]...)
	return buf
}

// memoryLoop is an event loop.
type memoryLoop struct {
	readable chan struct{} // has a token once one of its clients may have written

	mu    sync.Mutex
	ready []*memoryClient
}

func (l *memoryLoop) add(load routingLoad) *memoryClient {
	return &memoryClient{routingLoad: load, loop: l}
}

func (l *memoryLoop) notify(c *memoryClient) {
	l.mu.Lock()
	l.ready = append(l.ready, c)
	first := len(l.ready) == 1
	l.mu.Unlock()
	if first {
		select {
		case l.readable <- struct{}{}:
		default:
		}
	}
}

// eventsInTurn is as many as an epoll loop takes.
const eventsInTurn = 256

func (l *memoryLoop) run(t *turn.Turn, stop <-chan struct{}) {
	buf := make([]byte, 0, session.ReadSize)
	var ready []*memoryClient
	endTurn := func() {
		for t.End() {
			t.Begin()
		}
		if t.HandedOff() {
			runtime.Gosched()
		}
	}
	for {
		select {
		case <-l.readable:
		case <-stop:
			return
		}
		l.mu.Lock()
		ready, l.ready = l.ready, ready[:0]
		l.mu.Unlock()
		t.Begin()
		for i, c := range ready {
			if buf = c.read(buf[:0]); len(buf) > 0 {
				c.conn.Receive(t, buf)
			}
			if t.Full() || (i+1)%eventsInTurn == 0 {
				endTurn()
				t.Begin()
			}
		}
		endTurn()
	}
}
