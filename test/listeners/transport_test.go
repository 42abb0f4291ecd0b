package listeners

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/listen"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// The subscriber reads nothing until all is published, so writes to it fall short.
func TestMessagesOfEverySizeCrossEveryTransport(t *testing.T) {
	rig.EachDriver(t, func(t *testing.T, driver string) {
		p := newPKI(t)
		s := rig.ServeSite(t, p.everyListener(), driver)
		sizes := []int{8, 110, 4000, 16<<10 - 10, 40 << 10, 64 << 10, 1 << 20}
		var subscribers []*rig.Client
		for i, protocol := range protocols {
			message := func(i int) *packet.Publish {
				m := rig.Numbered(protocol, 1, sizes[i%len(sizes)])(i)
				for j := 8; j < len(m.Payload); j++ {
					m.Payload[j] = byte(j % 251)
				}
				return m
			}
			sub := s.Join(i, p.trusting(), rig.Persistent("sub-"+protocol)).Subscribe(protocol, 1)
			rig.Must(t, s.Join(i, p.trusting(), rig.Clean("pub-"+protocol)).Publish(10*len(sizes), message))
			rig.Must(t, sub.Receive(10*len(sizes), message))
			subscribers = append(subscribers, sub)
		}
		dial(t, s.Endpoints[1].Address) // a handshake under way does not delay a stop
		s.Terminate()
		for _, sub := range subscribers {
			sub.ExpectDisconnect(packet.ServerShuttingDown)
		}
		s.Succeed()
	})
}

// A publisher that is megabytes over its rate is no longer read, at some byte of a record
// or a frame. Its last bytes have nothing behind them to push them through.
func TestPausedTransportsLoseNothing(t *testing.T) {
	rig.EachDriver(t, func(t *testing.T, driver string) {
		p := newPKI(t)
		s := rig.ServeSite(t, p.everyListener(), driver, "limits.max_publish_bytes=2MiB")
		const n = 250
		var waits []func()
		for i, protocol := range protocols {
			message := rig.Numbered(protocol, 1, 15_000)
			sub, pub := s.Join(0, nil, rig.Persistent(protocol)).Subscribe(protocol, 1), s.Join(i, p.trusting(), rig.Clean(""))
			waits = append(waits,
				rig.Background(t, func() error { return pub.Publish(n, message) }),
				rig.Background(t, func() error { return sub.Receive(n, message) }))
		}
		for _, wait := range waits {
			wait()
		}
	})
}

func TestCommandsUseEveryTransport(t *testing.T) {
	p := newPKI(t)
	s := rig.ServeSite(t, p.everyListener())
	for _, e := range s.Endpoints {
		run := func(args ...string) string {
			if e.TLS {
				args = append(args, "--cafile", p.File)
			}
			return rig.Run(t, append([]string{rig.Binary(t)}, args...)...).Succeed()
		}
		url := e.String() + "/" + e.Scheme()
		run("pub", "-L", url, "-q", "2", "-r", "-m", "by "+e.Scheme())
		if got := run("sub", "-L", url, "-q", "1", "-C", "1"); got != "by "+e.Scheme()+"\n" {
			t.Errorf("%v: sub printed %q", e, got)
		}
		run("bench", "--address", e.String(), "--clients", "2", "--warmup", "0", "--duration", "50ms", "--timeout", "30s")
	}

	for want, args := range map[string]string{
		"unknown authority; check the CA file": "-L mqtts://" + s.Endpoints[1].Address + "/t",
		"check that the port speaks TLS":       "-L mqtts://" + s.Endpoints[2].Address + "/t",
		"WebSocket handshake":                  "-L ws://" + s.Endpoints[0].Address + "/t",
		"ask for mqtts, but the URL for mqtt":  "-L mqtt://" + s.Endpoints[0].Address + "/t --cafile " + p.File,
	} {
		pub := rig.Run(t, slices.Concat([]string{rig.Binary(t), "pub", "-n"}, strings.Fields(args))...)
		if pub.Wait() == 0 || !strings.Contains(pub.Output(), want) {
			t.Errorf("pub %s: got %q, want %q", args, pub.Output(), want)
		}
	}
}

func TestPacketsNeedNotFitFrames(t *testing.T) { // [MQTT-6.0.0-2]
	s := rig.ServeSite(t, []string{"protocol: ws"})
	//nolint:bodyclose // the body is the WebSocket
	ws, _, err := websocket.Dial(t.Context(), s.Endpoints[0].String(), &websocket.DialOptions{Subprotocols: []string{"other", "mqtt"}})
	rig.Must(t, err)
	if ws.Subprotocol() != "mqtt" {
		t.Errorf("subprotocol %q", ws.Subprotocol())
	}
	message := rig.Numbered("t", 0, 10)
	stream := rig.Clean("c").Append(nil, packet.V5)
	stream = (&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: "t"}}}).Append(stream, packet.V5)
	for i := range 10 {
		stream = message(i).Append(stream, packet.V5)
	}
	for size := 1; len(stream) > 0; size *= 2 {
		part := stream[:min(size, len(stream))]
		rig.Must(t, ws.Write(t.Context(), websocket.MessageBinary, part))
		stream = stream[len(part):]
	}
	c := rig.Over(t, websocket.NetConn(t.Context(), ws, websocket.MessageBinary))
	rig.Expect[*packet.Connack](c)
	rig.Expect[*packet.Suback](c)
	rig.Must(t, c.Receive(10, message))

	rig.Must(t, ws.Write(t.Context(), websocket.MessageText, []byte("text"))) // [MQTT-6.0.0-1]
	if _, err := c.Next(); websocket.CloseStatus(err) != websocket.StatusUnsupportedData {
		t.Errorf("after a text frame: %v", err)
	}
	s.AwaitLog("a text frame")
}

const proxyHeader = "PROXY TCP4 192.0.2.1 192.0.2.2 50000 1883\r\n"

// prefixed sends something in one segment with the first write.
type prefixed struct {
	net.Conn
	prefix []byte
}

func (c *prefixed) Write(p []byte) (int, error) {
	_, err := c.Conn.Write(append(c.prefix, p...))
	c.prefix = nil
	return len(p), err
}

func TestProxyHeaderIsTakenOnlyFromTrustedAddresses(t *testing.T) {
	p := newPKI(t)
	s := rig.ServeSite(t, []string{
		"proxy_protocol: true", p.listener("tls") + ", proxy_protocol: true",
		"proxy_protocol: true, trusted_proxies: [192.0.2.0/24]", "protocol: tcp",
	}, "auth.allow_anonymous=true")
	open := func(n int, header string) *rig.Client {
		var conn net.Conn = &prefixed{dial(t, s.Endpoints[n].Address), []byte(header)}
		if s.Endpoints[n].TLS {
			conn = tls.Client(conn, p.trusting())
		}
		c := rig.Over(t, conn)
		c.Send(rig.Clean(fmt.Sprint("c", n)))
		return c
	}
	for n := range 2 {
		rig.Expect[*packet.Connack](open(n, proxyHeader))
		if shown := s.Command("clients", "show", fmt.Sprint("c", n)); !strings.Contains(shown, "192.0.2.1:50000") {
			t.Errorf("the client's address is not in:\n%s", shown)
		}
	}
	open(0, "").ExpectEnd()
	s.AwaitLog("no PROXY header")
	open(2, proxyHeader).ExpectEnd()
	s.AwaitLog("not in trusted_proxies")
	open(3, proxyHeader).ExpectEnd()
}

func TestIdleConnectionsHaveNoGoroutine(t *testing.T) {
	if !listen.HasEpoll {
		t.Skip("only the epoll driver does without")
	}
	const each = 50
	p := newPKI(t)
	s := rig.ServeSite(t, append(p.everyListener(), "proxy_protocol: true"), "auth.allow_anonymous=true")
	before := s.Metric("go_goroutines")
	for i := range each {
		for n := range protocols {
			s.Join(n, p.trusting(), rig.Clean(fmt.Sprint(n, "-", i)))
		}
		c := rig.Over(t, &prefixed{dial(t, s.Endpoints[len(protocols)].Address), []byte(proxyHeader)})
		c.Send(rig.Clean(fmt.Sprint("proxied-", i)))
		rig.Expect[*packet.Connack](c)
	}
	rig.Await(t, "the goroutines to end", func() bool { return s.Metric("go_goroutines") < before+each/2 })
}

func TestHandshakesAreBoundedInTimeAndSize(t *testing.T) {
	p := newPKI(t)
	listeners := []string{p.listener("tls"), "protocol: ws", "proxy_protocol: true"}
	ends := func(address string, sent []byte) {
		conn := dial(t, address)
		rig.Must(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
		_, _ = conn.Write(sent) // the broker may not wait for all of it
		if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("%.20q did not end the connection", sent)
		}
	}
	s := rig.ServeSite(t, listeners, "limits.connect_timeout=100ms", "auth.allow_anonymous=true")
	for n, start := range []string{"\x16\x03\x01", "GET / HT", "PROXY TCP4"} {
		ends(s.Endpoints[n].Address, []byte(start))
		s.AwaitLog(s.Endpoints[n].Address + ".*limits.connect_timeout")
	}

	s = rig.ServeSite(t, listeners, "limits.connect_timeout=1h", "auth.allow_anonymous=true")
	record := append([]byte{0x16, 3, 1, 0x20, 0, 1, 0, 0xff, 0xff}, make([]byte, 0x2000-4)...)
	ends(s.Endpoints[0].Address, bytes.Repeat(record, 7))
	s.AwaitLog("over 48 KiB")
	ends(s.Endpoints[1].Address, append([]byte("GET / HTTP/1.1\r\n"), bytes.Repeat([]byte("a: b\r\n"), 3000)...))
	s.AwaitLog("over 16 KiB")
	for n, cause := range []string{"does not speak TLS", "does not speak HTTP"} {
		ends(s.Endpoints[n].Address, rig.Clean("c").Append(nil, packet.V5))
		s.AwaitLog(cause)
	}
}
