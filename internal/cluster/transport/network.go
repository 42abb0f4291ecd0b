// Package transport gathers what a node has for each other node into frames, and paces what
// comes and goes. It opens no socket and reads no clock.
//
// A node has two ways to each other one. What keeps leases and leaders is urgent, and small.
// Data, and the answers to it, take a lane: another connection, and another queue in the inbox.
//
// A lane has a window, which covers the sender's queue, the network and the receiver's inbox
// together. What waits for the window is a function, so it holds no copy of its bytes. A lane also
// has a clock: what was sent before the other node's last echo has been answered or lost. Whatever
// is sent again after a time goes by that clock, so nothing is repeated merely because it is slow.
//
// One item may pass each bound, and is never split, since a message's body must lie whole in
// the log.
//
// Only [Network.Receive] may be called concurrently.
package transport

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
)

// Options is what a [Network] is built from.
type Options struct {
	Address string // the node's own
	Lease   time.Duration
	// LaneBytes may be sent to one node and unread. StepBytes are read, sent and proposed in a step.
	LaneBytes, StepBytes int

	// Send and SendBulk give a frame to the Receive at an address, or lose it. Each has a
	// connection of its own, takes the frame over, and must not block.
	Send, SendBulk func(address string, frame []byte)
	// Wake asks for a step soon.
	Wake func()
	// Trailer is the [Build] of the item of [KindHistories] that ends each frame for an address.
	Trailer func(dst []byte, to string) []byte
}

// Network is a node's links and its inbox.
type Network struct {
	opts    Options
	header  Header
	process uint64 // tells this one from the others that have had its address
	links   []*Link
	inbox   inbox
	pace    Pace

	now           time.Duration
	stepped       time.Duration // when the last step that has ended began
	ticks, marked uint64        // the second, when marks were last due
}

// New returns a network with no links. process must differ at each start.
func New(process uint64, opts Options) *Network { return &Network{opts: opts, process: process} }

// Identify sets the header of the frames that are begun from now on.
func (n *Network) Identify(h Header) { n.header = h }

// NewLink returns a link to an address that has none.
func (n *Network) NewLink(address string) *Link {
	l := &Link{Address: address, net: n}
	n.links = append(n.links, l)
	return l
}

// Pace returns the budget of the step.
func (n *Network) Pace() *Pace { return &n.pace }

// Receive takes a frame from the node at an address, and keeps it.
func (n *Network) Receive(from string, frame []byte) {
	n.inbox.add(Incoming{From: from, Bytes: frame})
	n.opts.Wake()
}

// Step is how a node stands as it begins one.
type Step struct {
	Now time.Duration
	// Mute says that the node takes no part, so what waits for its lanes stays there.
	Mute bool
	// LeaseIsLate says that the hops have been slow, so a full step is followed by a rest.
	LeaseIsLate bool
}

// Begin starts a step, and returns the frames for it. What waits to be sent goes first, as that
// gives memory back.
func (n *Network) Begin(s Step) []Incoming {
	n.now = s.Now
	if n.pace.wasFull() {
		n.opts.Wake()
	}
	var rest time.Duration
	if s.LeaseIsLate {
		rest = n.opts.Lease / 4
	}
	share := n.pace.begin(s.Now, n.opts.StepBytes, rest)
	if share > 0 && !s.Mute {
		for i := range n.links {
			n.links[(i+int(n.ticks))%len(n.links)].unpark() // so that none always comes last
		}
		share = n.pace.left
	}
	frames, taken := n.inbox.take(share)
	n.pace.Spend(taken)
	return frames
}

// Tick makes marks due.
func (n *Network) Tick() { n.ticks++ }

// SendMarks comes once a step has answered all that it has read. It sends a mark at each tick,
// and sooner to a node that may be waiting for room. Of silent addresses, only those of members
// get one.
func (n *Network) SendMarks(isMember func(address string) bool) {
	n.stepped = n.now
	if !guard.Lanes.On() {
		return
	}
	due := n.marked != n.ticks
	n.marked = n.ticks
	for _, l := range n.links {
		l.lane.answered = l.lane.read.time
		if (due || l.mayWaitForMark()) && (!l.Silent() || isMember(l.Address)) {
			l.sendMark()
		}
	}
}

// Flush sends the frames that have been gathered.
func (n *Network) Flush() {
	for _, l := range n.links {
		l.flush()
	}
}

// End asks for another step if this one has left something that it could have done.
func (n *Network) End(mute bool) {
	if !n.pace.given {
		return // it has asked already, or rests
	}
	canSend := func(l *Link) bool { return l.lane.waiting.Len() > 0 && !l.full() }
	if n.inbox.hasData() || n.pace.Spent() || !mute && slices.ContainsFunc(n.links, canSend) {
		n.opts.Wake()
	}
}
