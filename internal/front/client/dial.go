package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

// Dial is [ParseEndpoint] and [Endpoint.Dial].
func Dial(ctx context.Context, url string, config *tls.Config) (net.Conn, error) {
	e, err := ParseEndpoint(url)
	if err != nil {
		return nil, err
	}
	return e.Dial(ctx, config)
}

// Dial returns a stream that is ready for CONNECT. The context bounds only this
// call. A nil config trusts the system's authorities. Once a deadline has passed,
// any stream but plain TCP is good only for closing.
func (e Endpoint) Dial(ctx context.Context, config *tls.Config) (net.Conn, error) {
	// MQTT has its own keep-alive.
	socket, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", e.Address)
	if err != nil {
		return nil, err
	}
	conn := socket
	if e.TLS {
		conn, err = e.secure(ctx, conn, config)
	}
	if e.WebSocket && err == nil {
		conn, err = e.upgrade(ctx, conn)
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	return conn, nil
}

// A HandshakeError is the failure of TLS or WebSocket with a host that was
// reached. Its text names a remedy.
type HandshakeError struct {
	layer, remedy string
	err           error
}

func (e *HandshakeError) Error() string {
	return fmt.Sprintf("%s handshake: %v; %s", e.layer, e.err, e.remedy)
}

func (e *HandshakeError) Unwrap() error { return e.err }

func (e Endpoint) secure(ctx context.Context, socket net.Conn, config *tls.Config) (net.Conn, error) {
	config = cmp.Or(config, new(tls.Config)).Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(e.Address)
	}
	conn := tls.Client(socket, config)
	err := conn.HandshakeContext(ctx)
	if err == nil {
		return tlsConn{conn}, nil
	}
	remedy := "check that the port speaks TLS, and see the broker's log"
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		remedy = "check any client certificate, and see the broker's log"
	} else if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		err, remedy = bad.Err, "check the CA file, and that the host's name is in the broker's certificate"
	}
	return nil, &HandshakeError{"TLS", remedy, plain(err)}
}

// tlsConn reads and closes as a TCP socket does.
type tlsConn struct{ *tls.Conn }

func (c tlsConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		err = nil // the next call has it
	}
	return n, err
}

// Close does not wait to say goodbye to a peer that has stopped reading.
func (c tlsConn) Close() error {
	defer time.AfterFunc(50*time.Millisecond, func() { c.NetConn().Close() }).Stop()
	return c.Conn.Close()
}
