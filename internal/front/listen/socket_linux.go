package listen

import (
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
)

// socket is a connection that an event loop reads, and any goroutine writes.
// Its descriptor is closed only when the loop has seen the end of its input and
// the session has called Close, so neither can touch one that has been reused.
type socket struct {
	loop    *loop
	fd      int
	session receiver
	entry   clientEntry
	paused  atomic.Bool

	mu       sync.Mutex
	watched  bool // it is in the loop's epoll set
	blocked  bool // a write fell short
	leaving  bool // the peer closed its side while it was paused
	ended    bool // its input has
	closed   bool // by the session
	released bool
	timeout  *time.Timer
}

var _ writer.Joining = (*socket)(nil)

// transfer is recv or send on a socket that never blocks, so the runtime need
// not be told of it. These skip the file layer that read and write go through.
func (s *socket) transfer(call uintptr, p []byte, flags uintptr) (int, unix.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(call, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0)
		if errno == 0 {
			return int(n), 0
		}
		if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// start adds the socket to its loop.
func (s *socket) start() {
	s.mu.Lock()
	err := s.control(unix.EPOLL_CTL_ADD)
	s.watched = err == nil
	s.mu.Unlock()
	if err != nil {
		s.loop.server.opts.Logger.Error("cannot watch a connection", "error", err)
		s.loop.server.hub.Do(s.end)
	}
}

func (s *socket) control(op int) error {
	event := unix.EpollEvent{Fd: int32(s.fd)}
	if !s.paused.Load() {
		event.Events |= unix.EPOLLIN
	} else if !s.leaving {
		event.Events |= unix.EPOLLRDHUP
	}
	if s.blocked {
		event.Events |= unix.EPOLLOUT
	}
	return unix.EpollCtl(s.loop.fd, op, s.fd, &event)
}

// update changes what the loop watches for. If that fails, the socket is shut
// down, which epoll reports whatever it watches.
func (s *socket) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change(); s.watched && s.control(unix.EPOLL_CTL_MOD) != nil {
		s.shutdown(unix.SHUT_RDWR)
	}
}

func (s *socket) shutdown(how int) {
	if !s.released {
		_ = unix.Shutdown(s.fd, how) // fails only if the peer has gone
	}
}

func (s *socket) handle(t *turn.Turn, events uint32, buf []byte) {
	if events&unix.EPOLLOUT != 0 {
		s.update(func() { s.blocked = false })
		s.session.Writable(t)
	}
	broken := events&(unix.EPOLLHUP|unix.EPOLLERR) != 0
	switch {
	case s.paused.Load():
		if broken {
			s.end(t)
		} else if events&unix.EPOLLRDHUP != 0 {
			s.update(func() { s.leaving = true })
			s.session.Leaving(t)
		}
	case events&unix.EPOLLIN != 0 || broken:
		s.read(t, buf)
	}
}

// maxReads is how often one event has a socket read.
const maxReads = 8

// read goes on past one buffer only for large packets. One holds so few of those that their
// subscribers would be written to for each, while so many small ones would hold up other sockets.
func (s *socket) read(t *turn.Turn, buf []byte) {
	for range maxReads {
		n, errno := s.transfer(unix.SYS_RECVFROM, buf, 0)
		if n == 0 {
			if errno != unix.EAGAIN {
				s.end(t)
			}
			return
		}
		s.session.Receive(t, buf[:n])
		if n < len(buf) || s.paused.Load() || !s.session.AmidLargePacket() {
			return
		}
	}
}

// end stops reading for good.
func (s *socket) end(t *turn.Turn) {
	s.loop.put(s.fd, nil)
	s.mu.Lock()
	if s.watched {
		_ = s.control(unix.EPOLL_CTL_DEL) // it is in the set, so this cannot fail
	}
	s.watched, s.ended = false, true
	s.releaseIfDone()
	s.mu.Unlock()
	s.session.Hangup(t)
}

func (s *socket) releaseIfDone() {
	if s.ended && s.closed {
		if s.timeout != nil {
			s.timeout.Stop()
		}
		s.released = true
		unix.Close(s.fd)
		s.loop.server.clients.remove(&s.entry)
		s.loop.server.released()
	}
}

// Send implements [writer.Transport].
func (s *socket) Send(p []byte) int { return s.send(p, 0) }

// SendStart implements [writer.Joining].
func (s *socket) SendStart(p []byte) int { return s.send(p, unix.MSG_MORE) }

func (s *socket) send(p []byte, flags uintptr) int {
	n, errno := s.transfer(unix.SYS_SENDTO, p, flags|unix.MSG_NOSIGNAL)
	if errno != 0 && errno != unix.EAGAIN {
		return len(p) // the loop will find it broken
	}
	if n < len(p) {
		s.update(func() { s.blocked = true })
	}
	return n
}

// Pause implements [writer.Transport].
func (s *socket) Pause(paused bool) { s.update(func() { s.paused.Store(paused) }) }

// Close implements [writer.Transport].
func (s *socket) Close() {
	if s.paused.Load() {
		s.Pause(false)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.ended {
		s.releaseIfDone()
		return
	}
	s.shutdown(unix.SHUT_WR)
	s.timeout = time.AfterFunc(linger, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.shutdown(unix.SHUT_RDWR)
	})
}
