package bench

import (
	"bytes"
	"net"
	"testing"
	"testing/iotest"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// memoryConn is one end of a socket that never blocks.
type memoryConn struct {
	net.Conn
	read   func([]byte) (int, error)
	out    *bytes.Buffer
	writes *int
}

func (c memoryConn) Read(b []byte) (int, error) { return c.read(b) }

func (c memoryConn) Write(b []byte) (int, error) {
	*c.writes++
	return c.out.Write(b)
}

// wired is a publisher joined straight to its subscriber, with no broker: each
// one's packets are just what the other expects.
type wired struct {
	*run
	pub    *publisher
	sub    *subscriber
	writes int
}

func wire(qos int) *wired {
	cfg := &Config{Shape: Shape{Layout: Pairs, Clients: 1, QoS: qos, InFlight: 64, Payload: 64}, Version: packet.V311}
	w := &wired{run: &run{cfg: cfg, name: "aaaaaaaa", began: time.Now(), payloads: newPayloads(cfg.Payload)}}
	w.addClients()
	w.timing.Store(true)
	w.pub, w.sub = w.publishers[0], w.subscribers[0]
	end := func(in, out *bytes.Buffer) *conn {
		socket := memoryConn{read: in.Read, out: out, writes: &w.writes}
		return &conn{Conn: socket, version: cfg.Version, buf: make([]byte, 0, 8<<10), maxPacket: 16 << 10}
	}
	var messages, acks bytes.Buffer
	w.pub.conn, w.sub.conn = end(&acks, &messages), end(&messages, &acks)
	publish := packet.Publish{QoS: byte(qos), Topic: w.pub.topic, Payload: make([]byte, cfg.Payload)}
	w.pub.head = publish.AppendHead(nil, cfg.Version)
	w.pub.quota, w.pub.early = 64, make([]bool, 64)
	w.pub.allow(unlimited)
	return w
}

// turn takes one window around the loop.
func (w *wired) turn(t testing.TB) {
	err := w.sub.conn.fill()
	if err == nil {
		err = w.sub.readBurst()
	}
	if err == nil && w.cfg.QoS == 1 {
		if err = w.pub.conn.fill(); err == nil {
			_, err = w.pub.readAcks(nil)
			w.pub.refill()
		}
	}
	if err != nil {
		t.Fatal(err)
	}
}

// There are enough turns for packet identifiers to wrap.
func TestABurstTakesOneWriteAndNoAllocation(t *testing.T) {
	const turns = 1100
	for qos := range 2 {
		w := wire(qos)
		w.writes = 0
		if n := testing.AllocsPerRun(turns-1, func() { w.turn(t) }); n != 0 {
			t.Errorf("QoS %d: %v allocations a burst", qos, n)
		}
		if w.delivered.Load() != 64*turns || w.writes != (1+qos)*turns || w.sub.faults(false) != (Faults{}) {
			t.Errorf("QoS %d: %d messages in %d writes, with faults %+v", qos, w.delivered.Load(), w.writes, w.sub.faults(false))
		}
	}
}

func TestAcknowledgementsInAnyOrder(t *testing.T) {
	p := wire(1).pub
	for _, step := range []struct {
		id    uint16
		acked uint64
		ok    bool
	}{{3, 0, true}, {1, 1, true}, {2, 3, true}, {2, 3, false}, {65, 3, false}} {
		p.conn.buf = (&packet.Ack{Type: packet.PUBACK, ID: step.id}).Append(p.conn.buf, packet.V311)
		if _, err := p.readAcks(nil); (err == nil) != step.ok || p.acked != step.acked {
			t.Errorf("after PUBACK %d: %d acknowledged, error %v", step.id, p.acked, err)
		}
	}
}

// BenchmarkBurst gives the generator's cost per message, without system calls.
func BenchmarkBurst(b *testing.B) {
	for qos, name := range []string{"QoS0", "QoS1"} {
		b.Run(name, func(b *testing.B) {
			w := wire(qos)
			for b.Loop() {
				w.turn(b)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(w.delivered.Load()), "ns/message")
		})
	}
}

// FuzzClients gives both kinds of client whatever a broker might send. They must
// come to the same end whether it arrives at once or a byte at a time.
func FuzzClients(f *testing.F) {
	f.Add((&packet.Ack{Type: packet.PUBACK, ID: 2}).Append([]byte{0x40, 2, 0, 1}, packet.V311))
	f.Add((&packet.Publish{QoS: 1, ID: 1, Topic: []byte("a"), Payload: make([]byte, 64)}).Append([]byte{0xD0, 0}, packet.V311))
	f.Add([]byte{0x30, 0xFF, 0xFF, 0xFF, 0x7F})
	f.Fuzz(func(t *testing.T, stream []byte) {
		type outcome struct {
			pubErr, subErr   string
			acked, corrupted uint64
		}
		feed := func(slowly bool) outcome {
			w := wire(1)
			for _, c := range []*conn{w.pub.conn, w.sub.conn} {
				socket, r := c.Conn.(memoryConn), bytes.NewReader(stream)
				if socket.read = r.Read; slowly {
					socket.read = iotest.OneByteReader(r).Read
				}
				c.Conn, c.buf = socket, make([]byte, 0, 16)
			}
			w.pub.allow(0)
			pubErr, subErr := w.pub.readLoop(), w.sub.readLoop()
			return outcome{pubErr.Error(), subErr.Error(), w.pub.acked, w.sub.corrupted}
		}
		if fast, slow := feed(false), feed(true); fast != slow {
			t.Errorf("at once: %+v; slowly: %+v", fast, slow)
		}
	})
}
