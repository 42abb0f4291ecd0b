package peer

import (
	"bufio"
	"errors"
	"net"
	"slices"
	"time"
)

func (m *Mesh) accept() {
	for {
		raw, err := m.listener.Accept()
		if err != nil {
			if m.ctx.Err() != nil || errors.Is(err, net.ErrClosed) {
				return
			}
			m.log.Warn("cannot accept a connection on the cluster's port", "error", err)
			m.pause(redial.Longest)
			continue
		}
		s := newSocket(m.ctx, raw)
		if oldest := m.addStranger(s); oldest != nil {
			m.log.Warn("too many handshakes on the cluster's port; closing the oldest", "remote", oldest.RemoteAddr(), "limit", maxStrangers)
			oldest.Close()
		}
		m.running.Go(func() { m.serve(s) })
	}
}

func (m *Mesh) addStranger(s *socket) (displaced *socket) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.strangers) == maxStrangers {
		displaced = m.strangers[0]
		m.strangers = slices.Delete(m.strangers, 0, 1)
	}
	m.strangers = append(m.strangers, s)
	return displaced
}

func (m *Mesh) serve(s *socket) {
	c := secured{Conn: m.keys.server(s), socket: s}
	h, err := m.admit(c)
	m.mu.Lock()
	m.strangers = slices.DeleteFunc(m.strangers, func(other *socket) bool { return other == s })
	m.mu.Unlock()
	switch {
	case refusal(err):
		m.refused(s.RemoteAddr(), err)
	case err != nil:
		m.log.Debug("a handshake on the cluster's port failed", "remote", s.RemoteAddr(), "error", err)
	case h.purpose != forStream:
		err = m.receive(c, route{address: h.address, purpose: h.purpose})
		m.log.Debug("the link from a peer ended", "peer", h.address, "error", err)
	case m.streams.offer(c):
		return
	}
	s.Close()
}

// receiver is the receiving end of a link.
type receiver struct {
	conn secured
	done chan struct{} // closed once it will deliver nothing more
}

// receive delivers a link's frames until it breaks. It displaces an earlier link
// from the same sender, and waits for that to finish, which keeps frames in order.
func (m *Mesh) receive(c secured, from route) error {
	in := &receiver{conn: c, done: make(chan struct{})}
	m.mu.Lock()
	earlier := m.receivers[from]
	m.receivers[from] = in
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		close(in.done)
		if m.receivers[from] == in {
			delete(m.receivers, from)
		}
	}()

	m.running.Go(in.sendKeepAlives)
	if earlier != nil {
		earlier.conn.Close()
		<-earlier.done
	}
	c.socket.in = bufio.NewReaderSize(impatient{c.socket.Conn}, burstBytes)
	for frames := (frameReader{r: c.Conn, limit: MaxFrame}); ; {
		frame, err := frames.next()
		if err != nil {
			return err
		}
		m.received.add(frame)
		m.opts.Receive(from.address, frame)
	}
}

// sendKeepAlives goes on while Receive blocks, so that the sender can tell a peer that
// is busy from one that is gone. The first keep-alive is the welcome.
func (in *receiver) sendKeepAlives() {
	defer in.conn.Close()
	ticker := time.NewTicker(keepAliveEvery)
	defer ticker.Stop()
	for in.conn.SetWriteDeadline(time.Now().Add(patience)) == nil && writeKeepAlive(in.conn) == nil {
		select {
		case <-ticker.C:
		case <-in.done:
			return
		}
	}
}
