package session

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// link is one end of a byte stream between two hubs. The other may send linkWindow bytes
// more than this one has taken. It is safe for concurrent use.
type link struct {
	member *member
	linkKey
	from uint64 // this node's incarnation
	task *task  // woken by whatever comes

	jammed atomic.Bool // it is in its member's [jam]

	mu      sync.Mutex // a leaf, but for the cluster's
	inbox   *buffer
	credit  int
	starved bool // a write has fallen short
	owed    int
	signals signal // that have come
}

type linkKey struct {
	peer, number uint64
	opened       bool // by this end
}

const linkWindow = 128 << 10

// signal is something that one end of a link says beside its bytes.
type signal uint64

const (
	ended    signal = 1 << iota // no more bytes follow
	leaving                     // the client has closed, behind bytes that lack credit
	stopping                    // the client's node is
	stalled                     // the seat is ended because its member takes nothing
	reset                       // and nothing more is read
	expired                     // the client's credentials have
	revoked                     // or are no longer accepted
)

// openLink starts a connection on the hub of an incarnation, for a client or a seat.
func (m *member) openLink(from, peer uint64, k *task, remote, seat string, user shard.User) *link {
	l := m.addLink(from, linkKey{peer, m.lastID.Add(1), true}, k)
	open := store.AppendBytes(store.AppendBytes(nil, remote), seat)
	if user != (shard.User{}) {
		open = user.Append(open)
	}
	l.send(msgOpen, open)
	return l
}

func (m *member) addLink(from uint64, key linkKey, k *task) *link {
	l := &link{member: m, linkKey: key, from: from, task: k, credit: linkWindow}
	m.mu.Lock()
	m.links[key] = l
	m.mu.Unlock()
	if !m.isLive(key.peer) || m.incarnation.Load() != from {
		l.raise(reset | ended)
	}
	return l
}

func (l *link) send(kind byte, rest []byte) {
	var head [12]byte
	l.member.Send(l.from, l.peer, store.AppendUint(append(head[:0], kind), l.number<<1|store.Bit(l.opened)), rest)
}

func (l *link) signal(s signal) { l.send(msgSignal, store.AppendUint(nil, uint64(s))) }

// write sends as much as it has credit for. One that is reset takes everything.
func (l *link) write(p []byte) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.signals&reset != 0 {
		return len(p)
	}
	n := min(len(p), l.credit)
	if l.member.jams(l, n) {
		n = 0
	}
	if l.credit, l.starved = l.credit-n, l.starved || n < len(p); n > 0 {
		l.send(msgData, p[:n])
	}
	return n
}

// relieved reports whether a write that fell short could now go on.
func (l *link) relieved() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	relieved := l.starved && (l.credit > 0 || l.signals&reset != 0)
	l.starved = l.starved && !relieved
	return relieved
}

// read lends use the bytes that have come, if there are any, and returns the signals that
// had come by then.
func (l *link) read(use func([]byte)) signal {
	l.mu.Lock()
	b, signals := l.inbox, l.signals
	if l.inbox = nil; b != nil {
		if l.owed += len(b.bytes); l.owed >= linkWindow/4 {
			l.send(msgCredit, store.AppendUint(nil, uint64(l.owed)))
			l.owed = 0
		}
	}
	l.mu.Unlock()
	if b != nil {
		use(b.bytes)
		b.bytes = b.bytes[:0]
		bufferPool.Put(b)
	}
	return signals
}

// peek returns the signals that have come, though bytes may be unread before them.
func (l *link) peek() signal {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.signals
}

func (l *link) raise(s signal) {
	l.mu.Lock()
	l.signals |= s
	l.mu.Unlock()
	l.member.hub.wake(l.task)
}

// drop ends the link: what was written still arrives, and nothing more is read.
func (l *link) drop() {
	l.member.mu.Lock()
	_, open := l.member.links[l.linkKey]
	delete(l.member.links, l.linkKey)
	l.member.mu.Unlock()
	if open {
		l.signal(ended | reset)
	}
}

func (m *member) resetLinks(gone func(peer uint64) bool) {
	m.mu.Lock()
	links := slices.DeleteFunc(slices.Collect(maps.Values(m.links)), func(l *link) bool { return !gone(l.peer) })
	m.mu.Unlock()
	slices.SortFunc(links, func(a, b *link) int {
		return cmp.Or(cmp.Compare(a.peer, b.peer), cmp.Compare(a.number, b.number), cmp.Compare(store.Bit(a.opened), store.Bit(b.opened)))
	})
	for _, l := range links {
		l.raise(reset | ended)
	}
}

func (m *member) onLink(t *Turn, from, kind uint64, d *store.Decoder) {
	number := d.Uint()
	key := linkKey{from, number >> 1, number&1 == 0}
	if kind == msgOpen {
		remote, seat, user := d.Text(), d.Text(), shard.User{}
		if d.More() {
			user = shard.DecodeUser(d)
		}
		m.accept(t, key, remote, seat, user)
		return
	}
	m.mu.Lock()
	l := m.links[key]
	m.mu.Unlock()
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch kind {
	case msgData:
		if l.inbox == nil {
			l.inbox = bufferPool.Get().(*buffer)
		}
		l.inbox.bytes = append(l.inbox.bytes, d.Rest()...)
	case msgCredit:
		if l.credit += int(min(d.Uint(), linkWindow)); !l.starved {
			return
		}
	default:
		l.signals |= signal(d.Uint())
	}
	t.schedule(l.task)
}
