package peer

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// direct returns a connection that reads and writes a TCP socket without telling the Go runtime
// of each system call. None of them can block, and telling it wakes its monitor thread, which on
// a node that sleeps between frames costs more than the call. One goroutine may read at a time,
// and one may write.
func direct(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	c := &directConn{Conn: conn, raw: raw}
	c.in.prepare(unix.SYS_RECVFROM, 0)
	c.out.prepare(unix.SYS_SENDTO, unix.MSG_NOSIGNAL)
	return c
}

type directConn struct {
	net.Conn
	raw     syscall.RawConn
	in, out transfer
}

// transfer is a system call, with its result.
type transfer struct {
	// try makes the call, and reports whether the socket was ready for it.
	try   func(fd uintptr) bool
	bytes []byte
	n     int
	errno unix.Errno
}

func (t *transfer) prepare(call, flags uintptr) {
	t.try = func(fd uintptr) bool {
		for {
			n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(t.bytes))), uintptr(len(t.bytes)), flags, 0, 0)
			if errno != unix.EINTR {
				t.n, t.errno = int(n), errno
				return errno != unix.EAGAIN
			}
		}
	}
}

// do moves some of p, once wait has found the socket ready.
func (t *transfer) do(name string, wait func(func(uintptr) bool) error, p []byte) (int, error) {
	t.bytes = p[:min(len(p), burstBytes)]
	err := wait(t.try)
	t.bytes = nil
	if err != nil {
		return 0, err
	}
	if t.errno != 0 {
		return 0, os.NewSyscallError(name, t.errno)
	}
	return t.n, nil
}

func (c *directConn) Read(p []byte) (int, error) {
	n, err := c.in.do("read", c.raw.Read, p)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (c *directConn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = c.out.do("write", c.raw.Write, p[written:])
		written += n
	}
	return written, err
}
