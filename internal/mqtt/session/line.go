package session

import (
	"cmp"
	"container/list"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// These are how many client ids of one shard may be arriving at once, or subscribing, or leaving.
// Over all shards either is enough to share a sync. A node has fewer, since it applies those of
// every other too: with 256, three nodes on two cores took so long over a step that they lost their leases.
const (
	singlePlaces = 256
	nodePlaces   = 32
)

// longestStay is how long a connection keeps its place while its shard can be reached. By then it
// is likely to wait for something else, such as a predecessor whose commit another shard holds up.
const longestStay = time.Second

// line lets a few connections at a time go on to store an arrival, a SUBSCRIBE or a departure,
// in the order that they came.
//
// Otherwise a fleet that reconnects at once would make commits of seconds, which cost a node its
// lease, and every CONNECT would time out behind all the others.
//
// Each shard has its own, so one that is down holds up no other. Connections with the same client
// id share a place, since they go one at a time anyway. It is safe for concurrent use.
type line struct {
	places   int          // never changes
	servedAt atomic.Int64 // when a connection last got what it stood in line for, or made way

	mu      sync.Mutex     // a leaf
	placed  map[string]int // the connections that have a place, by client id
	waiting list.List      // of *ticket
}

// ticket is a connection's stay in a line.
type ticket struct {
	line     *line
	clientID string
	task     *turn.Task
	placed   atomic.Bool
	element  *list.Element // under the line's lock; nil unless it waits

	// The rest is under the connection's lock.
	called bool       // the connection has seen that it is placed, and may go on
	until  clock.Time // when its stay is then over, or before that its wait for a checkpoint; or zero
	body   []byte     // of a SUBSCRIBE that has had to wait
}

// join returns a ticket. Unless that has a place already, the task is run once it has.
func (l *line) join(clientID string, task *turn.Task) *ticket {
	k := &ticket{line: l, clientID: clientID, task: task}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.placed) < l.places {
		l.place(k)
	} else {
		k.element = l.waiting.PushBack(k)
	}
	return k
}

func (l *line) place(k *ticket) {
	if l.placed == nil {
		l.placed = map[string]int{}
	}
	l.placed[k.clientID]++
	k.placed.Store(true)
}

// waits reports false for a nil ticket. Another goroutine may place one at any moment, so this goes
// by what the connection has seen, and all of one step agrees on it.
func (k *ticket) waits() bool { return k != nil && !k.called }

// waitsSince returns the later of some time and when the line last served anybody.
func (k *ticket) waitsSince(at clock.Time) clock.Time {
	return max(at, clock.Time(k.line.servedAt.Load()))
}

// deadline returns when a ticket, which may be nil, must next be tended.
func (k *ticket) deadline(now clock.Time) clock.Time {
	switch {
	case k == nil, k.until == 0:
		return clock.Never
	case k.called:
		return k.until
	}
	return now.Add(clock.Tick)
}

// leave gives up the ticket, which may be nil, and passes its place on.
func (k *ticket) leave(t *turn.Turn) {
	if k == nil {
		return
	}
	l := k.line
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case k.element != nil:
		l.waiting.Remove(k.element)
	case l.placed[k.clientID] > 1:
		l.placed[k.clientID]--
	default:
		delete(l.placed, k.clientID)
	}
	for len(l.placed) < l.places && l.waiting.Len() > 0 {
		next := l.waiting.Remove(l.waiting.Front()).(*ticket)
		next.element = nil
		l.place(next)
		t.Schedule(next.task)
	}
}

// hasPlace puts the connection in a line unless it has a ticket, and reports whether it may go on.
func (c *Conn) hasPlace(t *turn.Turn, l *line, clientID string) bool {
	if c.ticket == nil {
		c.ticket = l.join(clientID, &c.task)
		c.tendTicket(t)
	}
	return !c.ticket.waits()
}

// tendTicket comes first in each step, and sees whether the connection has been given a place.
// One that has stayed too long goes on without it.
func (c *Conn) tendTicket(t *turn.Turn) {
	switch k := c.ticket; {
	case k == nil, !k.placed.Load():
	case !k.called:
		k.until = cmp.Or(k.until, t.Now.Add(longestStay))
		if !c.server.router.ChangesBehind() || t.Now > k.until || c.kicked.Load() != nil { // storage may have failed
			k.called, k.until = true, t.Now.Add(longestStay)
		}
	case t.Now <= k.until:
	case c.server.Backend.Reachable(shard.Of(k.clientID)):
		k.line.servedAt.Store(int64(t.Now))
		c.leaveLine(t)
	default: // the next would fare no better, and all would reach the shard at once when it is back
		k.until = t.Now.Add(longestStay)
	}
}

func (c *Conn) leaveLine(t *turn.Turn) {
	c.ticket.leave(t)
	c.ticket = nil
}
