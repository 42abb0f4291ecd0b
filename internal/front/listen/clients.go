package listen

import (
	"container/list"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
)

// clientList is the conversations of a server's sockets, oldest first, until they are shed.
type clientList struct {
	mu    sync.Mutex
	conns list.List // of *session.Conn
}

// clientEntry is a socket's place in the list, whose mutex guards it.
type clientEntry struct{ element *list.Element }

func (l *clientList) add(entry *clientEntry, conn *session.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry.element = l.conns.PushBack(conn)
}

// remove does nothing to an entry that has been taken.
func (l *clientList) remove(entry *clientEntry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns.Remove(entry.element)
}

func (l *clientList) takeOldest(most int) (conns []*session.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range min(most, l.conns.Len()) {
		conns = append(conns, l.conns.Remove(l.conns.Front()).(*session.Conn))
	}
	return conns
}

// Clients counts the connections that the server has accepted, and has not shed.
func (s *Server) Clients() int {
	s.clients.mu.Lock()
	defer s.clients.mu.Unlock()
	return s.clients.conns.Len()
}

// Shed disconnects up to so many of them. The oldest go first, so a client that has only
// just come has its CONNACK by then, and is not refused.
func (s *Server) Shed(most int) {
	conns := s.clients.takeOldest(most)
	if len(conns) == 0 {
		return
	}
	s.hub.Do(func(t *turn.Turn) {
		for _, conn := range conns {
			conn.Shed(t)
		}
	})
}
