package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"
)

// secured is a connection whose other end has proved the secret.
type secured struct {
	*tls.Conn
	socket *socket
}

// Close sends no TLS alert, which could block on a peer that has stopped.
func (c secured) Close() error { return c.socket.Close() }

// connect dials a peer, and returns once it has been welcomed.
func (m *Mesh) connect(ctx context.Context, to string, purpose byte) (secured, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("no answer in %v", patience))
	defer cancel()
	raw, err := m.opts.Dial(ctx, to)
	if err != nil {
		return secured{}, err
	}
	s := newSocket(m.ctx, raw)
	c := secured{Conn: m.keys.client(s), socket: s}
	stop := context.AfterFunc(ctx, func() { s.Close() })
	err = m.introduce(c, purpose)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		s.Close()
		return secured{}, err
	}
	return c, nil
}

func (m *Mesh) introduce(c secured, purpose byte) error {
	if err := writeGreeting(c.socket); err != nil {
		return err
	}
	if err := readGreeting(c.socket); errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return fmt.Errorf("%w, or one that is stopping: it hung up on the greeting; check that this is a node's cluster port", ErrNotPeer)
	} else if err != nil {
		return err
	}
	if err := m.keys.check(c.Conn); err != nil {
		return err
	}
	c.socket.trusted = true
	if err := (hello{purpose: purpose, address: m.opts.Address}).write(c); err != nil {
		return err
	}
	return readKeepAlive(c)
}

// admit is the listener's side of introduce.
func (m *Mesh) admit(c secured) (hello, error) {
	_ = c.SetDeadline(time.Now().Add(patience)) // if it is closed, the read says so
	err := readGreeting(c.socket)
	if err == nil {
		err = writeGreeting(c.socket)
	} else if errors.Is(err, ErrVersion) {
		_ = writeGreeting(c.socket) // so that it can name the cause too
	}
	if err == nil {
		err = m.keys.check(c.Conn)
	}
	if err != nil {
		return hello{}, err
	}
	c.socket.trusted = true
	return readHello(c)
}

// refusal reports whether an error is a fault of the set-up, not of the network.
func refusal(err error) bool {
	return errors.Is(err, ErrNotPeer) || errors.Is(err, ErrVersion) || errors.Is(err, ErrSecret)
}
