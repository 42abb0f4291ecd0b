package listen

import (
	"math"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
)

// HasEpoll reports whether this system has the epoll driver.
const HasEpoll = true

// loops is one event loop for each core.
type loops struct {
	all  []*loop
	done sync.WaitGroup
}

func startLoops(s *Server) (*loops, error) {
	ls := new(loops)
	for range runtime.GOMAXPROCS(0) {
		l, err := newLoop(s)
		if err != nil {
			ls.stop()
			return nil, err
		}
		ls.all = append(ls.all, l)
		ls.done.Go(l.run)
	}
	return ls, nil
}

func (ls *loops) stop() {
	for _, l := range ls.all {
		l.file.Close()
	}
	ls.done.Wait()
}

// adopt takes a connection away from the Go runtime, closing conn.
func (ls *loops) adopt(conn *net.TCPConn, a arrival) error {
	fd, err := detach(conn)
	if err != nil {
		return err
	}
	l := ls.choose()
	s := &socket{loop: l, fd: fd}
	l.server.attach(a, s, &s.session, &s.entry)
	l.put(fd, s)
	s.start()
	return nil
}

// fewSockets is how many a loop gets before the next is used.
const fewSockets = 8

// choose returns the loop for a new socket. A handful of clients share one, which
// reads their packets in the order that they came and wakes no other core. Past
// that, it is the loop that has fewest.
func (ls *loops) choose() *loop {
	var best *loop
	least := math.MaxInt
	for _, l := range ls.all {
		l.mu.Lock()
		n := max(len(l.sockets), fewSockets-1)
		l.mu.Unlock()
		if n < least {
			best, least = l, n
		}
	}
	return best
}

func detach(conn *net.TCPConn) (fd int, err error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	if closed := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil {
		return 0, closed
	}
	return fd, err
}

// maxEvents is the most sockets that one turn reads.
const maxEvents = 256

// loop reads its sockets, level-triggered and mostly once for each event, into one
// buffer. All that it reads in a pass shares one turn.
type loop struct {
	server *Server
	fd     int
	// file puts the epoll descriptor itself under the Go runtime's poller, so that
	// an idle loop parks like any goroutine rather than hold a thread in the kernel.
	file *os.File
	raw  syscall.RawConn

	mu      sync.Mutex
	sockets map[int32]*socket

	events [maxEvents]unix.EpollEvent
	ready  [maxEvents]*socket
	buf    [session.ReadSize]byte
}

func newLoop(s *Server) (*loop, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return nil, err
	}
	l := &loop{server: s, fd: fd, file: os.NewFile(uintptr(fd), "epoll"), sockets: map[int32]*socket{}}
	l.raw, err = l.file.SyscallConn()
	return l, err
}

// put lists a socket under its descriptor, or unlists it if s is nil.
func (l *loop) put(fd int, s *socket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s != nil {
		l.sockets[int32(fd)] = s
	} else {
		delete(l.sockets, int32(fd))
	}
}

// maxRun is how long a busy loop goes before it lets others run. The runtime would wait
// 10 ms or more, and a checkpoint needs the core again after each of its syncs.
const maxRun = time.Millisecond

func (l *loop) run() {
	t := l.server.hub.NewTurn()
	// Read calls this whenever the descriptor has become readable, until stop
	// closes it, which is the only error.
	_ = l.raw.Read(func(uintptr) (done bool) {
		for more, since := false, time.Now(); ; {
			n := l.poll()
			if n == 0 && !more {
				return false
			}
			if more = l.pass(t, n); t.HandedOff() || time.Since(since) > maxRun {
				runtime.Gosched()
				since = time.Now()
			}
		}
	})
}

// poll returns the number of events that are ready now.
func (l *loop) poll() int {
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(l.fd), uintptr(unsafe.Pointer(&l.events)), maxEvents, 0, 0, 0)
		if errno == 0 {
			return int(n)
		}
		if errno != unix.EINTR {
			panic(os.NewSyscallError("epoll_pwait", errno))
		}
	}
}

func (l *loop) pass(t *turn.Turn, n int) (more bool) {
	l.mu.Lock()
	for i := range n {
		l.ready[i] = l.sockets[l.events[i].Fd]
	}
	l.mu.Unlock()

	t.Begin()
	for i, s := range l.ready[:n] {
		if s != nil {
			s.handle(t, l.events[i].Events, l.buf[:])
		}
		if t.Full() {
			t.End()
			t.Begin()
		}
	}
	clear(l.ready[:n])
	return t.End()
}
