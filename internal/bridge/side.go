package bridge

import (
	"io"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
)

const (
	// maxUnwritten is how many bytes may wait for a side before no message joins them.
	maxUnwritten = 256 << 10
	// maxReplies is how many replies may wait for it. No broker that reads them has so
	// many outstanding, since there are fewer packet ids.
	maxReplies = 1 << 18
)

// side is the connection to one of the two brokers. Its link's goroutine owns it, and
// never waits for it: one goroutine of its own reads, and another writes.
type side struct {
	name    string // for errors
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

func newSide(name string, conn io.ReadWriteCloser, version packet.Version, maxPacket int) *side {
	s := &side{
		name: name, conn: conn, version: version,
		arrivals: make(chan arrival), toWrite: make(chan []byte, 1), written: make(chan []byte, 1), done: make(chan struct{}),
	}
	s.reader = newReader(s, version, maxPacket)
	return s
}

// Read is for the reader.
func (s *side) Read(p []byte) (int, error) {
	n, err := s.conn.Read(p)
	s.heard.Store(true)
	return n, err
}

func (s *side) start() {
	s.pumps.Go(s.read)
	s.pumps.Go(s.write)
}

func (s *side) close() {
	close(s.done)
	close(s.toWrite)
	s.conn.Close()
	s.pumps.Wait()
}

func (s *side) read() {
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
func (s *side) write() {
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

func (s *side) hasRoom() bool { return len(s.unwritten) < maxUnwritten }

func (s *side) send(p packet.Packet) { s.unwritten = p.Append(s.unwritten, s.version) }

func (s *side) reply(kind packet.Type, id uint16, code packet.Code) {
	s.answer(&packet.Ack{Type: kind, ID: id, Code: code})
}

func (s *side) answer(ack *packet.Ack) {
	s.unwritten = ack.Append(s.unwritten, s.version)
	s.replies++
}

func (s *side) ping() {
	s.send(&packet.Ping{Type: packet.PINGREQ})
	s.pings++
}

// flush hands what has gathered to the writer, unless that is busy.
func (s *side) flush() {
	if !s.writing && len(s.unwritten) > 0 {
		s.toWrite <- s.unwritten
		s.unwritten, s.spare, s.replies, s.writing = s.spare, nil, 0, true
	}
}

// wrote takes a buffer from written.
func (s *side) wrote(buf []byte) {
	if s.writing = false; cap(buf) <= 2*maxUnwritten {
		s.spare = buf[:0]
	}
}
