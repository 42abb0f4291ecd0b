package sim

import (
	"bytes"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	mqtt "github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
)

// socket is a stream between a client and a node, and the node's [writer.Transport]. No
// partition touches it, so a client can reach a node that is cut off from its peers.
type socket struct {
	name string
	m    *machine
	p    *process
	conn *mqtt.Conn

	receive func([]byte)
	hungUp  func()

	up, down       time.Duration // when the last of what is on its way arrives
	unread         []byte
	ended, told    bool // the client has closed, and the node has read that
	paused, closed bool
	wasServing     bool // its node was, as it closed
}

func (m *machine) dial(name string, receive func([]byte), hungUp func()) *socket {
	s := &socket{name: name, m: m, p: m.process, receive: receive, hungUp: hungUp}
	if s.p == nil {
		s.Close()
	} else {
		s.p.sockets = append(s.p.sockets, s)
		s.toNode(func() {})
	}
	return s
}

// inOrder has something happen after a delay, and after what was sent before it.
func (s *socket) inOrder(last *time.Duration, do func()) {
	w := s.m.w
	*last = max(*last, w.now+w.latency+w.upTo(w.jitter))
	w.after(*last-w.now, do)
}

func (s *socket) toNode(arrive func()) {
	s.inOrder(&s.up, func() {
		arrive()
		s.m.do(s.p, s.read)
	})
}

func (s *socket) write(b []byte) {
	s.m.w.record(b)
	s.m.w.spring()
	s.toNode(func() { s.unread = append(s.unread, b...) })
}

func (s *socket) end() { s.toNode(func() { s.ended = true }) }

func (s *socket) read() {
	if s.closed || s.told || s.conn != nil && len(s.unread) == 0 && !s.ended {
		return
	}
	s.m.inTurn(s.p, func(t *turn.Turn) {
		if s.conn == nil {
			s.conn = s.p.hub.Server.Accept(t, s, auth.Peer{Remote: s.name})
		}
		for len(s.unread) > 0 && !s.paused && !s.closed {
			b := s.unread[:min(len(s.unread), mqtt.ReadSize)]
			s.unread = s.unread[len(b):]
			s.conn.Receive(t, b)
		}
		if s.told = s.ended && len(s.unread) == 0; s.told {
			s.conn.Hangup(t)
		} else if s.ended {
			s.conn.Leaving(t)
		}
	})
}

// Send now and then takes only a part.
func (s *socket) Send(p []byte) int {
	w := s.m.w
	if !s.ended && w.oneIn(50) {
		p = p[:w.rand.IntN(len(p))]
		s.m.later(s.p, w.upTo(5*time.Millisecond), func() {
			if !s.closed {
				s.m.inTurn(s.p, s.conn.Writable)
			}
		})
	}
	b := bytes.Clone(p)
	w.record(b)
	s.inOrder(&s.down, func() { s.receive(b) })
	return len(b)
}

func (s *socket) Pause(paused bool) {
	if s.paused = paused; !paused {
		s.m.later(s.p, time.Microsecond, s.read)
	}
}

func (s *socket) Close() {
	if !s.closed {
		s.closed = true
		s.wasServing = s.p != nil && s.p == s.m.process && s.p.node.Ready() && !s.p.stopping
		s.inOrder(&s.down, s.hungUp)
	}
}
