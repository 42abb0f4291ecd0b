package cluster

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/session"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A channel carries messages from this node's hub to that of one incarnation, which may
// be its own, once each and in order, for as long as both last.
//
//	segment = | from | to | number | urgent | message, as bytes … |
//	ack     = | from | to | number |
//
// It refuses nothing. Its senders bound it, by waiting for their proposals, or for credit and
// for its backlog to shrink.
type channel struct {
	incarnation uint64
	to          *contact

	segments  []*parcel // not yet acknowledged
	backlog   int       // their bytes
	last      uint64
	sent      int // how many of them have been
	sentBytes int
	sentAt    time.Duration
	spare     [][]byte

	received uint64
	unacked  int // bytes of those, or more than ackAfter if a proposal waits
}

const (
	maxSegment  = 256 << 10
	maxInFlight = 4 << 20
	// An acknowledgement that nothing waits for goes with the next pulse, or after this much.
	ackAfter = 128 << 10
	// maxSpare is how many buffers are kept for reuse.
	maxSpare = 32
)

// add queues a message, for a proposal or for none. The node is locked.
func (c *channel) add(message session.Contents, p *proposal) {
	if n := len(c.segments); n == 0 || c.segments[n-1].sealed || c.segments[n-1].size() >= maxSegment {
		c.last++
		c.segments = append(c.segments, &parcel{number: c.last, bytes: c.takeSpare()})
	}
	s := c.segments[len(c.segments)-1]
	before := s.size()
	s.bytes = store.AppendUint(s.bytes, uint64(message.Len()))
	s.add(message)
	c.backlog += s.size() - before
	s.await(p)
}

func (c *channel) takeSpare() (b []byte) {
	if n := len(c.spare); n > 0 {
		b, c.spare = c.spare[n-1], c.spare[:n-1]
	}
	return b
}

// Send implements [session.Cluster].
func (n *Node) Send(from, to uint64, head, rest []byte) {
	n.mu.Lock()
	c := n.channels[to]
	first := false
	if c != nil && from == n.proposing {
		first = len(c.segments) == 0 || c.segments[len(c.segments)-1].sealed
		c.add(session.Contents{Head: head, Tail: rest}, nil)
	}
	n.mu.Unlock()
	if first {
		n.opts.Wake()
	}
}

// Backlog implements [session.Cluster].
func (n *Node) Backlog(to uint64) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	if c := n.channels[to]; c != nil {
		return c.backlog
	}
	return 0
}

func (n *Node) openChannels() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, m := range n.control.members {
		if n.incarnation != 0 && m.incarnation != 0 && n.channels[m.incarnation] == nil && n.byID[m.id] != nil {
			c := &channel{incarnation: m.incarnation, to: n.byID[m.id]}
			n.channels[m.incarnation], n.ordered = c, append(n.ordered, c)
		}
	}
}

func (n *Node) closeChannel(incarnation uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if c := n.channels[incarnation]; c != nil {
		for _, s := range c.segments {
			n.delivered(s, need{})
		}
		delete(n.channels, incarnation)
		n.ordered = slices.DeleteFunc(n.ordered, func(other *channel) bool { return other == c })
	}
}

func (n *Node) sendChannels() {
	type due struct {
		*channel
		*parcel
	}
	var room [8]due
	all := room[:0]
	n.mu.Lock()
	for _, c := range n.ordered {
		if c.sent > 0 && n.elapsed(c.to, c.sentAt) > 4*n.tick() {
			c.sent, c.sentBytes = 0, 0
		}
		for ; c.sent < len(c.segments) && c.sentBytes < maxInFlight; c.sent++ {
			s := c.segments[c.sent]
			if c.sent == 0 {
				c.sentAt = n.now
			}
			s.sealed, c.sentBytes = true, c.sentBytes+s.size()
			all = append(all, due{c, s})
		}
	}
	n.mu.Unlock()
	from := n.incarnation
	for _, d := range all {
		n.sendBulk(d.to, itemSegment, func(dst []byte) []byte {
			if d.arrived {
				return nil
			}
			return d.appendTo(store.AppendUint(dst, from, d.incarnation, d.number, store.Bit(len(d.waiters) > 0)))
		})
	}
	for _, c := range n.ordered {
		if c.unacked > ackAfter {
			n.sendAck(c)
		}
	}
}

func (n *Node) sendAcks() {
	for _, c := range n.ordered {
		if c.unacked > 0 {
			n.sendAck(c)
		}
	}
}

func (n *Node) sendAck(c *channel) {
	c.unacked = 0
	n.sendNumbers(c.to, itemAck, n.incarnation, c.incarnation, c.received)
}

func (n *Node) onSegment(d *store.Decoder) error {
	from, to, number, urgent := d.Uint(), d.Uint(), d.Uint(), d.Bool()
	c := n.channels[from] // only a step changes the map
	if c == nil || to != n.incarnation || !n.serving {
		return d.Err()
	}
	if c.unacked += 1 + d.Len(); urgent || number != c.received+1 {
		c.unacked += ackAfter
	}
	if number != c.received+1 {
		return nil
	}
	for c.received++; d.More(); {
		if err := n.hub.Receive(n.turn, from, d.Bytes()); err != nil {
			return err
		}
	}
	return d.Err()
}

func (n *Node) onAck(from, to, number uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	c, done := n.channels[from], 0
	if c == nil || to != n.incarnation {
		return
	}
	for ; done < len(c.segments) && c.segments[done].number <= number; done++ {
		c.backlog -= c.segments[done].size()
		if n.delivered(c.segments[done], need{}); done < c.sent {
			c.sentBytes -= c.segments[done].size()
		}
		if b := c.segments[done].bytes; len(c.spare) < maxSpare && cap(b) <= maxSegment/4 {
			c.spare = append(c.spare, b[:0])
		}
	}
	if done > 0 {
		c.segments, c.sent, c.sentAt = slices.Delete(c.segments, 0, done), max(c.sent-done, 0), n.now
	}
}
