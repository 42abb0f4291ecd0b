package peer

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAWrongSecretIsNamedOnBothSides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		a, b := n.start("a", secret), n.start("b", "battery staple")
		a.beat(t, "b")
		if got := b.drain(9 * time.Second); got > 0 {
			t.Errorf("%d frames arrived", got)
		}
		if err := a.Problem("b"); !errors.Is(err, ErrSecret) {
			t.Errorf("the problem is %v", err)
		}
		if _, err := a.DialStream(t.Context(), "b"); !errors.Is(err, ErrSecret) {
			t.Errorf("DialStream: %v", err)
		}
		if dialler, listener := a.logged("wrong secret"), b.logged("wrong secret"); dialler != 1 || listener != 1 {
			t.Errorf("the dialler logged it %d times and the listener %d, want once each", dialler, listener)
		}
	})
}

// The certificate is no secret: whoever connects is shown it.
func TestTheCertificateWithoutItsKeyIsRefused(t *testing.T) {
	right, wrong := must(configFor(secret)), must(configFor("battery staple")).Clone()
	wrong.Certificates = []tls.Certificate{{Certificate: right.Certificates[0].Certificate, PrivateKey: wrong.Certificates[0].PrivateKey}}
	for config, welcome := range map[*tls.Config]bool{right: true, wrong: false} {
		raw := must(net.Dial("tcp", startTCP(t, nil).opts.Address))
		defer raw.Close()
		c := tls.Client(raw, config)
		if err := errors.Join(writeGreeting(raw), readGreeting(raw), hello{forFrames, "a"}.write(c), readKeepAlive(c)); (err == nil) != welcome {
			t.Errorf("welcome is %v, but the error is %v", welcome, err)
		}
	}
}

func TestTheListenerNamesAStranger(t *testing.T) {
	for _, c := range []struct{ sends, reply, logs string }{
		{"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00", "", "not a Holdfast peer but an MQTT client"},
		{"GET / HTTP/1.1\r\n\r\n", "", "not a Holdfast peer: it began with"},
		{"\x01HOLDPEER", "\x02HOLDPEER", "version 1 is older than this node's 2; stop every node"},
		{"\x03HOLDPEER", "\x02HOLDPEER", "version 3 is newer than this node's 2"},
		{"\x02HOLDPEER\x16\x03\x01\x40\x00\x01\x00\xff\xff" + strings.Repeat("x", 20_000), "\x02HOLDPEER", "handshake is over 16384 bytes"},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := newNetwork(t)
			b := n.start("b", secret)
			conn := must(n.dial(t.Context(), "b"))
			go func() { _, _ = io.WriteString(conn, c.sends) }()
			if reply, _ := io.ReadAll(conn); string(reply) != c.reply || b.logged(c.logs) != 1 {
				t.Errorf("%.20q got %q, and the log has %q", c.sends, reply, b.lines.String())
			}
		})
	}
}

func TestTheDiallerNamesAStranger(t *testing.T) {
	for reply, want := range map[string]error{"": ErrNotPeer, "HTTP/1.1 400": ErrNotPeer, "\x20\x02\x00\x01": ErrNotPeer, "\x01HOLDPEER": ErrVersion, "\x03HOLDPEER": ErrVersion} {
		synctest.Test(t, func(t *testing.T) {
			n := newNetwork(t)
			a, l := n.start("a", secret), n.listen("b")
			a.Send("b", nil)
			conn := must(l.Accept())
			if err := readGreeting(conn); err != nil {
				t.Fatal(err)
			}
			_, _ = io.WriteString(conn, reply)
			conn.Close()
			if synctest.Wait(); !errors.Is(a.Problem("b"), want) {
				t.Errorf("after %q the problem is %v, want %v", reply, a.Problem("b"), want)
			}
		})
	}
}

func TestIdleStrangersAreBoundedAndKeepNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		a, b := n.start("a", secret), n.start("b", secret)
		ended := make(chan struct{}, 2*maxStrangers)
		for range cap(ended) {
			conn := must(n.dial(t.Context(), "b"))
			go func() {
				_, _ = io.ReadAll(conn)
				ended <- struct{}{}
			}()
		}
		if synctest.Wait(); len(ended) != maxStrangers {
			t.Errorf("%d of %d were closed at once", len(ended), cap(ended))
		}
		a.Send("b", nil)
		if b.drain(time.Millisecond) != 1 {
			t.Error("a peer was kept out")
		}
		if time.Sleep(patience); len(ended) != cap(ended) {
			t.Errorf("%d of %d were closed in time", len(ended), cap(ended))
		}
	})
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
