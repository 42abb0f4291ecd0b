package bridge

import (
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const (
	// maxUnwritten is how many bytes may wait for the remote before no message joins them.
	maxUnwritten = 256 << 10
)

// wire is the connection to the remote. Its link's goroutine owns it, and never waits for
// it: one goroutine of its own reads, and another writes.
type wire struct {
	conn    io.ReadWriteCloser
	version packet.Version
	reader  *reader

	arrivals chan arrival
	toWrite  chan []byte
	written  chan []byte // each buffer comes back, for reuse
	done     chan struct{}
	pumps    sync.WaitGroup

	// Whether bytes have moved each way, since whoever last cleared these.
	heard, spoke atomic.Bool

	unwritten, spare []byte
	replies          int // in unwritten
	writing          bool
	pings            int // that are unanswered
}

// arrival is the packets that came together, and the error that followed them, if any.
type arrival struct {
	packets []packet.Packet
	err     error
}

func newWire(conn io.ReadWriteCloser, version packet.Version, maxPacket int) *wire {
	s := &wire{
		conn: conn, version: version,
		arrivals: make(chan arrival), toWrite: make(chan []byte, 1), written: make(chan []byte, 1), done: make(chan struct{}),
	}
	s.reader = newReader(s, version, maxPacket)
	return s
}

// Read is for the reader.
func (s *wire) Read(p []byte) (int, error) {
	n, err := s.conn.Read(p)
	s.heard.Store(true)
	return n, err
}

func (s *wire) start() {
	s.pumps.Go(s.read)
	s.pumps.Go(s.write)
}

func (s *wire) close() {
	close(s.done)
	close(s.toWrite)
	s.conn.Close()
	s.pumps.Wait()
}

func (s *wire) read() {
	defer close(s.arrivals)
	for {
		var a arrival
		for more := true; more; more = a.err == nil && s.reader.ready() {
			var p packet.Packet
			if p, a.err = s.reader.next(); a.err == nil {
				a.packets = append(a.packets, p)
			}
		}
		select {
		case s.arrivals <- a:
			if a.err != nil {
				return
			}
		case <-s.done:
			return
		}
	}
}

// write leaves a failure for read to find, after the replies that came before it.
func (s *wire) write() {
	var err error
	for buf := range s.toWrite {
		for rest := buf; len(rest) > 0 && err == nil; {
			var n int
			n, err = s.conn.Write(rest[:min(len(rest), readSize)])
			rest = rest[n:]
			s.spoke.Store(true)
		}
		s.written <- buf
	}
}

func (s *wire) hasRoom() bool { return len(s.unwritten) < maxUnwritten }

func (s *wire) send(p packet.Packet) { s.unwritten = p.Append(s.unwritten, s.version) }

func (s *wire) name() string { return "the remote" }

func (s *wire) size(p *packet.Publish) int { return p.Size(s.version) }

func (s *wire) publish(p *packet.Publish) { s.send(p) }

func (s *wire) acknowledge(id uint16, qos byte) { s.reply(receiptFor(qos), id, packet.Success) }

func (s *wire) release(id uint16) { s.reply(packet.PUBREL, id, packet.Success) }

func (s *wire) complete(id uint16) { s.reply(packet.PUBCOMP, id, packet.Success) }

// refuse needs MQTT 5.
func (s *wire) refuse(id uint16, qos byte) {
	s.reply(receiptFor(qos), id, packet.ImplementationSpecificError)
}

// receiptFor returns the packet that answers a PUBLISH of QoS 1 or 2.
func receiptFor(qos byte) packet.Type { return packet.PUBACK + packet.Type(qos-1) }

func (s *wire) reply(kind packet.Type, id uint16, code packet.Code) {
	ack := packet.Ack{Type: kind, ID: id, Code: code}
	s.unwritten = ack.Append(s.unwritten, s.version)
	s.replies++
}

func (s *wire) ping() {
	s.send(&packet.Ping{Type: packet.PINGREQ})
	s.pings++
}

// flush hands what has gathered to the writer, unless that is busy.
func (s *wire) flush() {
	if !s.writing && len(s.unwritten) > 0 {
		s.toWrite <- s.unwritten
		s.unwritten, s.spare, s.replies, s.writing = s.spare, nil, 0, true
	}
}

// wrote takes a buffer from written.
func (s *wire) wrote(buf []byte) {
	s.writing = false
	if cap(buf) <= 2*maxUnwritten {
		s.spare = buf[:0]
	}
}

// leave sends a DISCONNECT, and waits a moment for the broker to close its end.
func (s *wire) leave(counts *traffic) {
	defer s.close()
	s.send(new(packet.Disconnect))
	for deadline := time.After(farewell); ; {
		s.flush()
		select {
		case buf := <-s.written:
			s.wrote(buf)
		case a, open := <-s.arrivals:
			if !open {
				return
			}
			for _, p := range a.packets {
				if p, ok := p.(*packet.Publish); ok && p.QoS == 0 {
					counts.lost.Add(1)
				}
			}
		case <-deadline:
			return
		}
	}
}
