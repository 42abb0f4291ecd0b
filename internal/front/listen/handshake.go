package listen

import (
	"bufio"
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
)

// maxGreeting is the most that a client may send before MQTT begins.
const maxGreeting = 48 << 10

var (
	errLongGreeting = errors.New("the handshake is over 48 KiB; check the client's chain of certificates")
	errSlowGreeting = errors.New("not done within limits.connect_timeout")
	errNotTLS       = errors.New("the client does not speak TLS; check the scheme and port of its URL")
	errNotProxy     = errors.New("the address is not in trusted_proxies; add it, or connect through the proxy")
)

// handshake is a connection in the limiter, on its way through PROXY, TLS and
// WebSocket. As a net.Conn it keeps those within bounds.
type handshake struct {
	net.Conn
	server   *Server
	deadline time.Time

	unread    []byte // came behind the PROXY header
	received  int
	costly    bool      // what is read now takes a lane to process
	answered  bool      // something has been written
	computing time.Time // when it got its lane, if it has one

	// The limiter's lock guards these.
	place     *list.Element
	since     time.Time // when it came, plus all the time that the broker has taken
	excusedAt time.Time // when it asked for the lane that it awaits or has
	expelled  error
}

// greet takes a connection that has a place in the limiter to its driver, or closes it.
func (s *Server) greet(h *handshake, port *Port) {
	a := arrival{conn: h.Conn}
	a.peer.Remote = h.RemoteAddr().String()
	err := h.run(port, &a)
	s.limiter.rest(h)
	heard := h.received > 0
	if err != nil {
		h.linger()
	}
	if why := s.limiter.leave(h); why != nil && (err == nil || errors.Is(err, net.ErrClosed)) {
		err = why
	}
	if err == nil {
		s.drive(a)
		return
	}
	h.Close()
	s.released()
	s.logFailure(port, a.peer.Remote, err, heard)
}

func (h *handshake) run(port *Port, a *arrival) error {
	h.deadline = time.Now().Add(h.server.opts.HandshakeTimeout)
	if err := h.SetDeadline(h.deadline); err != nil {
		return err
	}
	rules := port.rules.Load()
	if rules.ProxyProtocol {
		if err := h.unproxy(rules, a); err != nil {
			return err
		}
	}
	if rules.TLS() || rules.WebSocket() {
		a.tunnel = &tunnel{log: h.server.opts.Logger, remote: a.peer.Remote, wire: wire{Conn: h.Conn}}
	}
	carrier := &struct{ net.Conn }{h}
	var stream net.Conn = h
	if rules.TLS() {
		secure := tls.Server(carrier, rules.tls)
		h.costly = true
		err := secure.Handshake()
		h.costly = false
		if h.server.limiter.rest(h); err != nil {
			return err
		}
		a.peer.Name, a.peer.Revoked = port.identify(rules, secure.ConnectionState())
		a.tunnel.tls, stream = secure, secure
	}
	if rules.WebSocket() {
		admit := func(request *http.Request) error { return h.admitOrigin(request, rules, &a.peer) }
		if err := upgrade(stream, admit); err != nil {
			return err
		}
		a.tunnel.frames, a.tunnel.closeCode = new(frames), closeNormal
	}
	if rules.TLS() {
		carrier.Conn = &a.tunnel.wire
	}
	a.early = h.unread
	return h.SetDeadline(time.Time{})
}

// admitOrigin refuses a foreign page, or marks it for the gate if a login may yet admit it.
func (h *handshake) admitOrigin(request *http.Request, rules *Rules, peer *auth.Peer) error {
	peer.ForeignPage = foreignPage(request, rules.AllowedOrigins)
	if peer.ForeignPage != "" && len(rules.AllowedOrigins) > 0 {
		return fmt.Errorf("the origin %q is not in allowed_origins", peer.ForeignPage)
	}
	return h.server.hub.Router.Gate.Screen(*peer)
}

func (h *handshake) unproxy(rules *Rules, a *arrival) error {
	if !rules.trustsProxy(h.RemoteAddr()) {
		return errNotProxy
	}
	r := bufio.NewReaderSize(h, 256)
	source, err := readProxyHeader(r)
	if err != nil {
		return err
	}
	h.unread, _ = r.Peek(r.Buffered())
	h.received = len(h.unread) // a header alone is a health check
	if source.IsValid() {
		a.peer.Remote = source.String()
	}
	return nil
}

func (h *handshake) Read(p []byte) (n int, err error) {
	h.server.limiter.rest(h)
	switch {
	case len(h.unread) > 0:
		n = copy(p, h.unread)
		h.unread = h.unread[n:]
	case h.received >= maxGreeting:
		return 0, errLongGreeting
	default:
		n, err = h.Conn.Read(p)
		h.received += n
	}
	if n > 0 && h.costly {
		deadline := h.deadline
		if !h.answered { // work begun later would be wasted on one that then runs out of time
			deadline = deadline.Add(-h.server.opts.HandshakeTimeout / 2)
		}
		if err := h.server.limiter.compute(h, !h.answered, deadline); err != nil {
			return 0, err
		}
	}
	return n, err
}

func (h *handshake) Write(p []byte) (int, error) {
	h.server.limiter.rest(h)
	h.answered = true
	return h.Conn.Write(p)
}

// expel ends the handshake from outside, under the limiter's lock.
func (h *handshake) expel(why error) {
	h.expelled = why
	h.Close()
}

// linger lets the client read why it was refused, if it was told and has time left.
func (h *handshake) linger() {
	half, ok := h.Conn.(interface{ CloseWrite() error })
	if ok && h.answered && half.CloseWrite() == nil && h.SetDeadline(time.Now().Add(min(linger, time.Until(h.deadline)))) == nil {
		_, _ = io.CopyN(io.Discard, h.Conn, maxGreeting)
	}
}

// logFailure gives certificates a message of their own, so that the throttling of a
// flood of other failures does not hide them.
func (s *Server) logFailure(port *Port, remote string, err error, heard bool) {
	log := s.opts.Logger.With("listener", port.Addr().String(), "remote", remote)
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		cert := bad.UnverifiedCertificates[0]
		log.Warn("client certificate refused", "subject", clip(cert.Subject.String()), "issuer", clip(cert.Issuer.String()),
			"serial", clip(cert.SerialNumber.Text(16)), "error", clip(bad.Err.Error()))
		return
	}
	level := slog.LevelInfo
	record, garbled := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case errors.Is(err, errStopping), !heard && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)):
		level = slog.LevelDebug // a health check, most likely
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("closed by the client")
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = errSlowGreeting
	case garbled && record.Conn != nil:
		err = errNotTLS
	}
	log.Log(context.Background(), level, "handshake failed", "error", clip(err.Error()))
}

// clip bounds text that a client chose.
func clip(text string) string { return text[:min(len(text), 300)] }
