package client

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// Endpoint is where a broker listens, and what it speaks under MQTT.
type Endpoint struct {
	Address        string // host:port
	TLS, WebSocket bool
	// Path, with any query, is what a WebSocket asks for. Empty is /mqtt.
	Path string
}

// Scheme returns the endpoint's part of a URL before the colon.
func (e Endpoint) Scheme() string {
	scheme := "mqtt"
	if e.WebSocket {
		scheme = "ws"
	}
	if e.TLS {
		scheme += "s"
	}
	return scheme
}

// DefaultPort returns the port of a URL that gives none.
func (e Endpoint) DefaultPort() int {
	return map[string]int{"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}[e.Scheme()]
}

// String returns a URL without the query, which may hold a secret.
func (e Endpoint) String() string {
	path, _, _ := strings.Cut(e.Path, "?")
	return e.Scheme() + "://" + e.Address + path
}

// ParseEndpoint reads a URL whose scheme is mqtt, mqtts, ws or wss. A bare
// host:port is plain TCP. Errors leave the URL out, as it may hold a password.
func ParseEndpoint(text string) (e Endpoint, err error) {
	if !strings.Contains(text, "://") {
		text = "mqtt://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" {
		return e, errors.New("not a broker's URL; write one like mqtts://example.com:8883")
	}
	switch u.Scheme {
	case "mqtt", "tcp":
	case "mqtts", "ssl", "tls":
		e.TLS = true
	case "ws", "wss":
		e.TLS, e.WebSocket = u.Scheme == "wss", true
	default:
		return e, errors.New("the URL has an unknown scheme; use mqtt, mqtts, ws or wss")
	}
	port := cmp.Or(u.Port(), strconv.Itoa(e.DefaultPort()))
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return e, errors.New("the URL has a bad port; use 1 to 65535")
	}
	switch asks := u.Path != "" || u.RawQuery != ""; {
	case u.User != nil:
		return e, errors.New("the URL has a user name in it; give that separately")
	case e.WebSocket && asks:
		e.Path = u.RequestURI()
	case u.RequestURI() != "/":
		return e, errors.New("only a WebSocket URL has a path; remove it, or use ws or wss")
	}
	e.Address = net.JoinHostPort(u.Hostname(), port)
	return e, nil
}
