package client

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// A peer plays the broker packet by packet, to reach what a real one does only
// by chance. The tests of package cli run the client against real brokers.
type peer struct {
	t        *testing.T
	listener *net.TCPListener
	socket   net.Conn
	reader   *packet.Reader
	version  packet.Version
	result   chan error
	cancel   context.CancelFunc
}

const testPatience = 30 * time.Second

// newPeer starts run, a call of the client, against a new peer.
func newPeer(t *testing.T, v packet.Version, run func(context.Context, Options) error) *peer {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	ctx, cancel := context.WithCancel(t.Context())
	p := &peer{t: t, listener: listener, version: v, result: make(chan error, 1), cancel: cancel}
	go func() {
		p.result <- run(ctx, Options{Endpoint: Endpoint{Address: listener.Addr().String()}, Connect: packet.Connect{Version: v, ClientID: "c"}})
	}()
	return p
}

func (p *peer) accept(connack packet.Connack) {
	p.t.Helper()
	_ = p.listener.SetDeadline(time.Now().Add(testPatience))
	socket, err := p.listener.Accept()
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { socket.Close() })
	_ = socket.SetDeadline(time.Now().Add(testPatience))
	p.socket, p.reader = socket, packet.NewReader(socket, p.version)
	p.expect("CONNECT")
	p.send(&connack)
}

func (p *peer) send(packets ...packet.Packet) {
	p.t.Helper()
	var wire []byte
	for _, out := range packets {
		wire = out.Append(wire, p.version)
	}
	if _, err := p.socket.Write(wire); err != nil {
		p.t.Fatal(err)
	}
}

// expect reads one packet for each prefix of a description.
func (p *peer) expect(prefixes ...string) {
	p.t.Helper()
	for _, want := range prefixes {
		in, err := p.reader.Read()
		if err != nil {
			p.t.Fatalf("waiting for %s: %v", want, err)
		}
		if got := describe(in); !strings.HasPrefix(got, want) {
			p.t.Fatalf("got %s, want %s", got, want)
		}
	}
}

// finish hangs up, and checks that the client returns an error that contains
// want, or none if want is empty.
func (p *peer) finish(want string) {
	p.t.Helper()
	p.socket.Close()
	select {
	case err := <-p.result:
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			p.t.Fatalf("client returned %v, want %q", err, want)
		}
	case <-time.After(testPatience):
		p.t.Fatal("client did not return")
	}
}

func ack(t packet.Type, id uint16) *packet.Ack { return &packet.Ack{Type: t, ID: id} }

func announcing(id packet.PropID, value uint32) packet.Connack {
	return packet.Connack{Props: packet.Props{}.AddInt(id, value)}
}
