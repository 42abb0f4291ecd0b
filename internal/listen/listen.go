// Package listen accepts connections and moves bytes between their sockets and
// package session. It has two drivers: event loops on epoll, for plain TCP on
// Linux, and a reader goroutine for each connection, which works on any stream.
package listen

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/session"
)

// linger is how long a closed connection is still read. Closing a socket that
// has unread bytes resets it, which can destroy the packet that says why.
const linger = time.Second

// Options configures a [Server].
type Options struct {
	// Epoll chooses the event loops for the connections that can use them.
	Epoll bool
	// MaxSockets is the number of open sockets past which a new one is closed
	// unread. It should leave room for those that are only told to go away.
	MaxSockets int
	Logger     *slog.Logger
}

// Server drives the connections of any number of listeners.
type Server struct {
	hub   *session.Hub
	opts  Options
	loops *loops // nil without epoll

	sockets   atomic.Int64
	listeners []net.Listener
	accepting sync.WaitGroup
	open      sync.WaitGroup // counts sockets
}

// NewServer returns a server that has no listeners yet.
func NewServer(hub *session.Hub, opts Options) (*Server, error) {
	s := &Server{hub: hub, opts: opts}
	if opts.Epoll {
		var err error
		if s.loops, err = startLoops(s); err != nil {
			return nil, fmt.Errorf("start the epoll driver: %w; set network.driver to goroutine", err)
		}
	}
	return s, nil
}

// Listen opens a TCP listener. Its error names the remedy, with flag as the way
// to choose another address.
func Listen(address, flag string) (net.Listener, error) {
	l, err := net.Listen("tcp", address)
	if err == nil {
		return l, nil
	}
	remedy := "choose another address with " + flag
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		err, remedy = syscall.EADDRINUSE, "stop the program that has the port, or "+remedy
	case errors.Is(err, syscall.EACCES):
		err, remedy = syscall.EACCES, "a port below 1024 needs privileges, so grant them or "+remedy
	default:
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err
		}
	}
	return nil, fmt.Errorf("cannot listen on %s: %w; %s", address, err, remedy)
}

// Serve accepts connections from l in the background, until StopAccepting.
func (s *Server) Serve(l net.Listener) {
	s.listeners = append(s.listeners, l)
	s.accepting.Go(func() {
		for {
			conn, err := l.Accept()
			switch {
			case err == nil:
				s.admit(conn)
			case errors.Is(err, net.ErrClosed):
				return
			default:
				s.opts.Logger.Error("cannot accept a connection", "error", err)
				time.Sleep(100 * time.Millisecond)
			}
		}
	})
}

func (s *Server) admit(conn net.Conn) {
	if s.sockets.Add(1) > int64(s.opts.MaxSockets) {
		s.opts.Logger.Warn("connection closed unread; raise limits.max_connections or the limit on open files",
			"remote", conn.RemoteAddr().String(), "sockets", s.opts.MaxSockets)
		conn.Close()
		s.sockets.Add(-1)
		return
	}
	s.open.Add(1)
	if tcp, ok := conn.(*net.TCPConn); !ok || s.loops == nil {
		go s.read(conn)
	} else if err := s.loops.adopt(tcp); err != nil {
		s.opts.Logger.Error("cannot accept a connection", "error", err)
		s.released()
	}
}

// released notes that an admitted socket has been closed.
func (s *Server) released() {
	s.sockets.Add(-1)
	s.open.Done()
}

// StopAccepting closes the listeners.
func (s *Server) StopAccepting() {
	for _, l := range s.listeners {
		l.Close()
	}
	s.accepting.Wait()
}

// Close waits for the sockets to close, as they do within a second of their
// conversations ending, and stops the drivers.
func (s *Server) Close() {
	s.open.Wait()
	if s.loops != nil {
		s.loops.stop()
	}
}
