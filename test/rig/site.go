package rig

import (
	"bufio"
	"context"
	"crypto/tls"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
)

// Site is a broker whose listeners come from a settings file. Its Address is that
// of the first.
type Site struct {
	*Broker
	// Endpoints are in the order of the listeners.
	Endpoints []client.Endpoint

	file string
}

var anyListener = regexp.MustCompile(`msg=listening protocol=(\S+) address=(\S+)\n`)

// ServeSite returns a broker that is ready for clients. Each listener is the inside
// of a YAML mapping, without an address.
func ServeSite(t testing.TB, listeners []string, settings ...string) *Site {
	t.Helper()
	s := &Site{Broker: New(t, settings...), file: filepath.Join(t.TempDir(), "holdfast.yaml")}
	s.write(listeners)
	argv := []string{Binary(t), "serve", "--config", s.file, "--data-dir", s.DataDir, "--admin-listen", "127.0.0.1:0"}
	for _, setting := range settings {
		argv = append(argv, "--set", setting)
	}
	s.Process = Run(t, argv...)
	s.AwaitLog("msg=ready")
	for _, match := range anyListener.FindAllStringSubmatch(s.Output(), -1) {
		if match[1] == "http" {
			s.Admin = match[2]
			continue
		}
		e, err := client.ParseEndpoint(match[1] + "://" + match[2])
		Must(t, err)
		s.Endpoints = append(s.Endpoints, e)
	}
	s.Address = s.Endpoints[0].Address
	return s
}

func (s *Site) write(listeners []string) {
	text := "listeners:\n"
	for _, l := range listeners {
		text += "- {address: '127.0.0.1:0', " + l + "}\n"
	}
	Must(s.t, os.WriteFile(s.file, []byte(text), 0o600))
}

var reloaded = regexp.MustCompile(`settings (not )?reloaded.*\n`)

// Reload rewrites the file and sends SIGHUP. It returns the line that the broker logs.
func (s *Site) Reload(listeners ...string) (line string) {
	s.t.Helper()
	s.write(listeners)
	before := len(s.Output())
	s.Signal(syscall.SIGHUP)
	Await(s.t, "the reload", func() bool { line = reloaded.FindString(s.Output()[before:]); return line != "" })
	return line
}

// AwaitLog waits for a line that matches a regular expression.
func (s *Site) AwaitLog(pattern string) {
	s.t.Helper()
	line := regexp.MustCompile(pattern)
	Await(s.t, "the log to match "+pattern, func() bool { return line.MatchString(s.Output()) || s.Exited() })
	if !line.MatchString(s.Output()) {
		s.t.Fatalf("the broker ended without logging %s:\n%s", pattern, strings.TrimSpace(s.Output()))
	}
}

// Over speaks MQTT 5 on any stream. The client has no TCPConn, so it cannot Leave.
func Over(t testing.TB, conn net.Conn) *Client {
	t.Cleanup(func() { conn.Close() })
	return &Client{t: t, version: packet.V5, in: packet.NewReader(patient{conn}, packet.V5), out: bufio.NewWriter(patient{conn})}
}

// Try connects to the nth listener, and returns an error unless it is accepted.
func (s *Site) Try(n int, config *tls.Config, hello *packet.Connect) (*Client, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	conn, err := s.Endpoints[n].Dial(ctx, config)
	if err != nil {
		return nil, err
	}
	c := Over(s.t, conn)
	c.queue(hello)
	ack, err := next[*packet.Connack](c)
	if err == nil && ack.Code.Failed() {
		err = packet.Errorf(ack.Code, "refused")
	}
	return c, err
}

// Join is Try for a connection that the broker must accept.
func (s *Site) Join(n int, config *tls.Config, hello *packet.Connect) *Client {
	s.t.Helper()
	c, err := s.Try(n, config, hello)
	Must(s.t, err)
	return c
}
