package session

import (
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/deque"
)

// Each link has a window, but one large message for many relayed clients would fill them all at
// once. So a large write also waits while much is on its way to the same node.
const (
	maxBacklog = 16 << 20
	// Anything smaller than this passes, or a ping would wait for other clients' messages.
	largeWriteBytes = 4 << 10
	// releasedAtOnce is how many links try again at a tick.
	releasedAtOnce = 4 * maxBacklog / linkWindow
)

// jam is the links that wait for that.
type jam struct {
	mu    sync.Mutex // a leaf
	links deque.Deque[*link]
}

// jams reports whether a link must wait before it writes some bytes, and if so has it woken
// later. The link is locked.
func (m *member) jams(l *link, bytes int) bool {
	if bytes < largeWriteBytes || m.Backlog(l.peer) < maxBacklog {
		return false
	}
	if l.jammed.CompareAndSwap(false, true) {
		m.jam.add(l)
	}
	return true
}

func (j *jam) add(l *link) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.links.PushBack(l)
}

func (j *jam) take(most int) (links []*link) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for len(links) < most && j.links.Len() > 0 {
		links = append(links, j.links.PopFront())
	}
	return links
}

// tickJam wakes some of the links whose nodes have room again.
func (m *member) tickJam(t *Turn) {
	for _, l := range m.jam.take(releasedAtOnce) {
		if m.Backlog(l.peer) >= maxBacklog {
			m.jam.add(l)
			continue
		}
		l.jammed.Store(false)
		t.schedule(l.task)
	}
}
