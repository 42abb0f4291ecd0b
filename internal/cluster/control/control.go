// Package control is what members decide through the control group: who holds a lease, where the
// shards belong, and what time it is.
//
// Every node has each type here. [Leases] and [Placer] act only while it leads that group. They
// read the node's view, and leave what must be proposed or sent in [Effects]. Only the goroutine
// that steps the node may use them, except where a method says otherwise.
//
// # Leases
//
// A node acknowledges only under a lease. That runs from when it sent a heartbeat, and the control
// leader expels it no sooner than a whole lease after that came. So clocks need not agree, but
// their rates must, within a tenth.
//
// # No clock can show a suspension
//
// Go's time runs on CLOCK_MONOTONIC, which stops while Linux is suspended. CLOCK_BOOTTIME does
// not, but QEMU sets a paused guest's clock back to where it stopped, and with it every clock of
// that guest. Such a node wakes in the state in which it would be had no time passed, so only a
// message sent after the publish arrived can tell the two apart. The cheapest is a quorum read of
// the control log: one round trip, with no leader and no sync, in the frames that carry the
// proposal. See [QuorumReads].
//
// # A cluster has one wall clock
//
// It is the one that a majority agrees on, or none. The control leader puts it through a single
// broker's rules, and commits the reading and the downtime: each second while the shards change,
// and otherwise each minute. Members take broker time from its grants. If a majority no longer has
// a running clock, the leader starts a new era from the last reading, and a clock that ran on from
// the old one has no vote, or the outage could count twice. The downtime is in no shard, so an
// Expire record carries it.
package control

import (
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

// Effects is what the caller must do, in this order. Any of it may fail, and is tried again.
type Effects struct {
	// Records are for the control group, if this node still leads it.
	Records [][]byte
	// Confirm, unless nil, is a token for [Leases.Confirmed], once a majority has said that it does.
	Confirm  []byte
	Messages []Message
	// Wake asks for another step.
	Wake bool
}

// Message is one that must not wait behind data.
type Message struct {
	To   *view.Peer
	Body *clusterpb.Control
	// Along lets it wait behind a little, if that saves a frame.
	Along bool
}

// Reset empties the effects, and keeps their memory.
func (e *Effects) Reset() {
	clear(e.Records)
	clear(e.Messages)
	*e = Effects{Records: e.Records[:0], Messages: e.Messages[:0]}
}

func (e *Effects) propose(record []byte) { e.Records = append(e.Records, record) }

func (e *Effects) send(to *view.Peer, body *clusterpb.Control) {
	e.Messages = append(e.Messages, Message{To: to, Body: body})
}

func (e *Effects) sendAlong(to *view.Peer, body *clusterpb.Control) {
	e.Messages = append(e.Messages, Message{To: to, Body: body, Along: true})
}
