package bench

import (
	"net"
	"sync"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// filter returns what to forward in place of a packet. A nil packet among them
// cuts the connection.
type filter func(packet.Packet) []packet.Packet

func pass(p packet.Packet) []packet.Packet { return []packet.Packet{p} }

// proxy stands before a broker. For each connection, filters returns what to do
// with the packets that go up to the broker and with those that come down.
func proxy(t *testing.T, cfg *Config, filters func() (up, down filter)) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	upstream, version := cfg.Addresses[0], cfg.Version
	cfg.Addresses = []string{l.Addr().String()}
	relay := func(from, to net.Conn, f filter) {
		defer from.Close()
		defer to.Close()
		for r := packet.NewReader(from, version); ; {
			p, err := r.Read()
			if err != nil {
				return
			}
			for _, p := range f(p) {
				if p == nil {
					return
				}
				if _, err := to.Write(p.Append(nil, version)); err != nil {
					return
				}
			}
		}
	}
	var wg sync.WaitGroup
	t.Cleanup(func() { l.Close(); wg.Wait() })
	wg.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			broker, err := net.Dial("tcp", upstream)
			if err != nil {
				t.Error(err)
				client.Close()
				return
			}
			up, down := filters()
			wg.Go(func() { relay(client, broker, up) })
			wg.Go(func() { relay(broker, client, down) })
		}
	})
}

// tamper passes each delivery to change, with its number on that connection
// counted from 1.
func tamper(t *testing.T, cfg *Config, change func(n int, p *packet.Publish) []packet.Packet) {
	t.Helper()
	proxy(t, cfg, func() (up, down filter) {
		n := 0
		return pass, func(p packet.Packet) []packet.Packet {
			if publish, ok := p.(*packet.Publish); ok {
				n++
				return change(n, publish)
			}
			return pass(p)
		}
	})
}
