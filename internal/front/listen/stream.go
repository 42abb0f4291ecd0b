package listen

import (
	"net"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
)

const (
	// idleRead is the buffer in which a connection waits for its next burst.
	idleRead = 512
	// maxWrite is the most that a stream takes for one write.
	maxWrite = 128 << 10
)

var (
	readPool  = sync.Pool{New: func() any { return new([session.ReadSize]byte) }}
	writePool = sync.Pool{New: func() any { return new([]byte) }}
)

// stream drives any net.Conn. One goroutine reads; another exists only while
// there is something to write.
type stream struct {
	hub     *hub.Hub
	conn    net.Conn
	session receiver
	entry   clientEntry

	mu      sync.Mutex
	changed sync.Cond
	pending *[]byte // taken and not yet being written
	writing bool
	refused bool // Send fell short, so the session awaits Writable
	broken  bool // a write has failed
	severed bool // and the connection was closed for it
	paused  bool
	closed  bool
}

// read serves a connection until both it and its session have ended.
func (s *Server) read(a arrival) {
	defer s.released()
	defer a.conn.Close()
	st := &stream{hub: s.hub, conn: a.conn}
	st.changed.L = &st.mu
	s.attach(a, st, &st.session, &st.entry)
	defer s.clients.remove(&st.entry)

	var small [idleRead]byte
	for err := error(nil); err == nil; {
		var n int
		n, err = st.readInto(small[:])
		for more := n == len(small); more && err == nil; more = n == session.ReadSize {
			large := readPool.Get().(*[session.ReadSize]byte)
			n, err = st.readInto(large[:])
			readPool.Put(large)
		}
	}
	s.hub.Do(st.session.Hangup)
	st.await(func() bool { return st.closed && !st.writing })
}

func (st *stream) readInto(buf []byte) (int, error) {
	st.await(func() bool { return !st.paused || st.closed || st.severed })
	n, err := st.conn.Read(buf)
	if n > 0 {
		st.hub.Do(func(t *turn.Turn) { st.session.Receive(t, buf[:n]) })
	}
	return n, err
}

func (st *stream) await(condition func() bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	for !condition() {
		st.changed.Wait()
	}
}

// Send implements [writer.Transport].
func (st *stream) Send(p []byte) int {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.broken {
		return len(p)
	}
	if st.pending == nil {
		st.pending = writePool.Get().(*[]byte)
	}
	n := min(len(p), maxWrite-len(*st.pending))
	*st.pending = append(*st.pending, p[:n]...)
	st.refused = n < len(p)
	if !st.writing {
		st.writing = true
		go st.write()
	}
	return n
}

func (st *stream) write() {
	st.mu.Lock()
	defer st.mu.Unlock()
	for st.pending != nil {
		buf, refused := st.pending, st.refused
		st.pending, st.refused = nil, false
		st.mu.Unlock()

		if refused {
			st.hub.Do(st.session.Writable)
		}
		_, err := st.conn.Write(*buf)
		*buf = (*buf)[:0]
		writePool.Put(buf)

		st.mu.Lock()
		if err != nil && !st.broken {
			st.broken = true
			// A paused reader would never learn of it, and need not read on.
			if st.severed = st.paused; st.severed {
				st.conn.Close()
			}
		}
	}
	st.writing = false
	st.endWrites()
}

// Pause implements [writer.Transport].
func (st *stream) Pause(paused bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.paused = paused
	st.changed.Broadcast()
}

// Close implements [writer.Transport].
func (st *stream) Close() {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.closed = true
	_ = st.conn.SetDeadline(time.Now().Add(linger)) // fails only if it is closed already
	st.endWrites()
}

// endWrites tells the peer that nothing follows, once that is so.
func (st *stream) endWrites() {
	st.changed.Broadcast()
	if !st.closed || st.writing {
		return
	}
	if half, ok := st.conn.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		st.conn.Close()
	}
}
