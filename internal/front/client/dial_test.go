package client

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
)

func TestParseEndpoint(t *testing.T) {
	for url, want := range map[string]Endpoint{
		"h:1":               {Address: "h:1"},
		"mqtt://h/":         {Address: "h:1883"},
		"mqtts://[::1]":     {Address: "[::1]:8883", TLS: true},
		"ws://h":            {Address: "h:80", WebSocket: true},
		"wss://h/a?secret=": {Address: "h:443", TLS: true, WebSocket: true, Path: "/a?secret="},

		"http://h": {}, "mqtt://": {}, "mqtt://h:0": {}, "mqtt://h:secret": {}, "mqtt://h/secret": {}, "mqtt://u:secret@h": {},
	} {
		got, err := ParseEndpoint(url)
		if (err != nil) != (want == Endpoint{}) || err == nil && got != want {
			t.Errorf("%s: got %+v, %v", url, got, err)
		}
		if strings.Contains(got.String(), "secret") || err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: a secret shows in %v or %v", url, got, err)
		}
	}
}

func TestInsecureSkipsOnlyTheName(t *testing.T) {
	ca, other := certtest.NewCA(t, "site"), certtest.NewCA(t, "other")
	cert := ca.Issue("broker", func(c *x509.Certificate) { c.IPAddresses = nil })
	pair, err := tls.LoadX509KeyPair(cert.CertFile, cert.KeyFile)
	if err != nil {
		t.Fatal(err)
	}
	l, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	for _, c := range []struct {
		TLSOptions
		trusted bool
	}{
		{TLSOptions{CAFile: ca.File}, false},
		{TLSOptions{CAFile: ca.File, ServerName: "localhost"}, true},
		{TLSOptions{CAFile: ca.File, Insecure: true}, true},
		{TLSOptions{CAFile: other.File, Insecure: true}, false},
	} {
		config, err := c.Config()
		if err != nil {
			t.Fatal(err)
		}
		conn, err := Dial(t.Context(), "mqtts://"+l.Addr().String(), config)
		if (err == nil) != c.trusted {
			t.Errorf("%+v: %v", c, err)
		}
		if err == nil {
			conn.Close()
		}
	}
}
