package listen

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
)

// ends is the driver under a tunnel, and the session above it.
type ends struct {
	writer.Transport
	receiver
	room, writes   int
	sent, received bytes.Buffer
	hungUp         bool
}

func (e *ends) Send(p []byte) int {
	n, _ := e.sent.Write(p[:min(len(p), e.room)])
	e.room, e.writes = e.room-n, e.writes+1
	return n
}

func (e *ends) Receive(_ *turn.Turn, p []byte) { e.received.Write(p) }
func (e *ends) Hangup(*turn.Turn)              { e.hungUp = true }
func (e *ends) Writable(*turn.Turn)            {}
func (e *ends) Close()                         {}

func newTunnel(room int) (*tunnel, *ends) {
	e := &ends{room: room}
	return &tunnel{under: e, session: e, log: slog.New(slog.DiscardHandler)}, e
}

// secured gives a tunnel TLS, and returns the client and what stands for its socket.
func secured(t *testing.T, u *tunnel) (*tls.Conn, *wire) {
	cert := certtest.NewCA(t, "site").Issue("broker")
	rules, err := Load(config.Listener{Protocol: config.ProtocolTLS, CertFile: cert.CertFile, KeyFile: cert.KeyFile})
	if err != nil {
		t.Fatal(err)
	}
	a, b := net.Pipe()
	near, far, socket := &struct{ net.Conn }{a}, &struct{ net.Conn }{b}, new(wire)
	client, done := tls.Client(far, &tls.Config{InsecureSkipVerify: true}), make(chan error)
	go func() { done <- client.Handshake() }()
	u.tls = tls.Server(near, rules.tls)
	if err := errors.Join(u.tls.Handshake(), <-done); err != nil {
		t.Fatal(err)
	}
	near.Conn, far.Conn = &u.wire, socket
	return client, socket
}

// This holds crypto/tls to carrying on after a time-out, at any byte of a record.
func TestTunnelTakesRecordsInAnyParts(t *testing.T) {
	for _, size := range []int{1, 1000, session.ReadSize} {
		u, e := newTunnel(0)
		u.frames = new(frames)
		client, socket := secured(t, u)
		if _, err := io.WriteString(client, masked(0x82, long)+masked(0x82, long)); err != nil || client.CloseWrite() != nil {
			t.Fatal(err)
		}
		for part := range slices.Chunk(*socket.out, size) {
			u.Receive(nil, part)
		}
		if e.received.String() != long+long || !e.hungUp || u.wire.in != nil {
			t.Errorf("by %d bytes: got %d of %d, hung up %v", size, e.received.Len(), 2*len(long), e.hungUp)
		}
	}
}

func TestTunnelWritesABurstOnceAndKeepsLittle(t *testing.T) {
	u, e := newTunnel(100 << 10)
	client, socket := secured(t, u)
	text := []byte(strings.Repeat(long, 10))
	rest := text[u.Send(text[:maxSeal]):]
	if e.writes != 1 || u.wire.out != nil {
		t.Errorf("%d writes, and it keeps %v", e.writes, u.wire.out != nil)
	}
	for len(rest) > 0 || u.wire.out != nil {
		if rest = rest[u.Send(rest):]; u.wire.out != nil && len(*u.wire.out) > maxSeal+1024 {
			t.Fatalf("it keeps %d bytes", len(*u.wire.out))
		}
		e.room = 10_000
		u.Writable(nil)
	}
	e.room = 100
	u.Close()
	socket.in = e.sent.Bytes()
	if got, err := io.ReadAll(client); err != nil || !bytes.Equal(got, text) {
		t.Errorf("got %d of %d bytes, and %v", len(got), len(text), err)
	}
}

func TestTunnelAnswersPingsOnlyWhileTheyAreRead(t *testing.T) {
	u, e := newTunnel(4)
	u.frames = new(frames)
	if u.Receive(nil, []byte(masked(0x89, "hi"))); e.sent.String() != "\x8a\x02hi" {
		t.Errorf("got %q", e.sent.String())
	}
	for range 2 * maxUnsent / maxControl {
		u.Receive(nil, []byte(masked(0x89, long[:maxControl])))
	}
	if kept := len(*u.wire.out); !e.hungUp || kept > maxUnsent+2+maxControl {
		t.Errorf("hung up %v, with %d bytes kept", e.hungUp, kept)
	}
}
