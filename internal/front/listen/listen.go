// Package listen accepts connections and moves bytes between their sockets and
// package session. It has two drivers: event loops on epoll, for TCP on Linux, and
// a reader goroutine for each connection, which works on any stream.
//
// The handshakes of PROXY, TLS and WebSocket run first, each on a goroutine, in a
// limiter that bounds them. Then the socket goes to a driver like any other, with a
// tunnel above it if it has TLS or WebSocket.
//
// # Epoll, under Go's poller
//
// There is one event loop for each core. The first eight connections share one, so a small site has
// its packets read in the order that they came. A turn spans many connections, so they share a log
// write, and an idle one has no goroutine or buffer. The epoll descriptor is itself registered with
// the Go runtime, so an idle loop parks like any goroutine. A busy one yields every millisecond.
//
// # TLS and WebSocket are filters
//
// A tunnel only turns bytes into bytes: crypto/tls reads from the loop's buffer, and carries on after
// the time-out that it gets when that is empty. WebSocket frames are decoded here, because the
// libraries need a goroutine and buffers for each connection. When the limiter is full, a newcomer
// evicts a handshake that has stalled, but never from the older half, so a crowd of slow devices
// cannot keep evicting each other.
package listen

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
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
	// HandshakeTimeout is the time for all that comes before MQTT.
	HandshakeTimeout time.Duration
	Logger           *slog.Logger
}

// Server drives the connections of any number of ports. Serve, ClosePorts, OpenPorts and
// StopAccepting are called one at a time.
type Server struct {
	hub     *hub.Hub
	opts    Options
	loops   *loops // nil without epoll
	limiter *handshakeLimiter

	sockets   atomic.Int64
	clients   clientList
	ports     []*Port
	accepting sync.WaitGroup // counts listeners and handshakes
	open      sync.WaitGroup // counts sockets
}

// NewServer returns a server that has no listeners yet.
func NewServer(hub *hub.Hub, opts Options) (*Server, error) {
	s := &Server{hub: hub, opts: opts, limiter: newHandshakeLimiter(min(maxHandshakes, max(opts.MaxSockets/2, 2)))}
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
	l, err := net.Listen(family(address), address)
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

// family keeps 0.0.0.0 to IPv4 and [::] to IPv6, as a firewall's author would
// expect. Go would open both for either.
func family(address string) string {
	switch at, _ := netip.ParseAddrPort(address); at.Addr() {
	case netip.IPv4Unspecified():
		return "tcp4"
	case netip.IPv6Unspecified():
		return "tcp6"
	}
	return "tcp"
}

// Serve accepts connections from a port in the background, until StopAccepting.
func (s *Server) Serve(port *Port) {
	s.ports = append(s.ports, port)
	s.accept(port)
}

// ClosePorts refuses new connections until OpenPorts. Those that have been accepted go on.
func (s *Server) ClosePorts() {
	for _, port := range s.ports {
		port.Close()
	}
}

// OpenPorts listens again on each port that is closed, or returns why it cannot.
func (s *Server) OpenPorts() error {
	var first error
	for _, port := range s.ports {
		reopened, err := port.reopen()
		if reopened {
			s.accept(port)
		}
		first = cmp.Or(first, err)
	}
	return first
}

// accept admits a port's connections until it is closed.
func (s *Server) accept(port *Port) {
	listener := port.current()
	s.accepting.Go(func() {
		for {
			conn, err := listener.Accept()
			switch {
			case err == nil:
				s.admit(conn, port)
			case errors.Is(err, net.ErrClosed):
				return
			default:
				s.opts.Logger.Error("cannot accept a connection", "error", err)
				time.Sleep(100 * time.Millisecond)
			}
		}
	})
}

func (s *Server) admit(conn net.Conn, port *Port) {
	if s.sockets.Add(1) > int64(s.opts.MaxSockets) {
		s.opts.Logger.Warn("connection closed unread; raise limits.max_connections or the limit on open files",
			"remote", conn.RemoteAddr().String(), "sockets", s.opts.MaxSockets)
		conn.Close()
		s.sockets.Add(-1)
		return
	}
	s.open.Add(1)
	if rules := port.Rules(); !rules.ProxyProtocol && !rules.TLS() && !rules.WebSocket() {
		s.drive(arrival{conn: conn, peer: auth.Peer{Remote: conn.RemoteAddr().String()}})
	} else if h := (&handshake{Conn: conn, server: s}); s.limiter.enter(h) {
		s.accepting.Go(func() { s.greet(h, port) })
	} else {
		conn.Close()
		s.released()
	}
}

// arrival is a connection that is ready for MQTT.
type arrival struct {
	conn   net.Conn
	peer   auth.Peer
	tunnel *tunnel // nil for plain TCP
	early  []byte  // has been read from conn already
}

// receiver is what a driver tells of its socket: a [session.Conn], or a tunnel to one.
type receiver interface {
	Receive(t *turn.Turn, data []byte)
	AmidLargePacket() bool
	Hangup(t *turn.Turn)
	Leaving(t *turn.Turn)
	Writable(t *turn.Turn)
}

func (s *Server) drive(a arrival) {
	if tcp, ok := a.conn.(*net.TCPConn); !ok || s.loops == nil {
		go s.read(a)
	} else if err := s.loops.adopt(tcp, a); err != nil {
		s.opts.Logger.Error("cannot accept a connection", "error", err)
		s.released()
	}
}

// attach starts the conversation of an arrival. It sets *to before anything is sent.
func (s *Server) attach(a arrival, driver writer.Transport, to *receiver, entry *clientEntry) {
	s.hub.Do(func(t *turn.Turn) {
		var conn *session.Conn
		if u := a.tunnel; u != nil {
			u.under, *to = driver, u
			conn = s.hub.Server.Accept(t, u, a.peer)
			u.session = conn
		} else {
			conn = s.hub.Server.Accept(t, driver, a.peer)
			*to = conn
		}
		s.clients.add(entry, conn)
		if len(a.early) > 0 || a.tunnel != nil { // TLS may have read ahead
			(*to).Receive(t, a.early)
		}
	})
}

// released notes that an admitted socket has been closed.
func (s *Server) released() {
	s.sockets.Add(-1)
	s.open.Done()
}

// StopAccepting closes the listeners, and ends the handshakes under way.
func (s *Server) StopAccepting() {
	s.ClosePorts()
	s.limiter.close()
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
