package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/throttle"
)

// A frame is all that one node has for another at one moment. It may be lost, repeated
// or overtaken. Numbers and strings are those of package store. A later build may add
// kinds of item, and fields at the end of a pulse or a hello, which this one passes over.
//
//	frame = | format | cluster, or zero | sender's Raft id | item … |
//	item  = | type:1 | length:4, little-endian | contents |
const (
	itemHello = iota + 1
	itemWelcome
	itemRefusal
	itemFence
	itemRaft
	itemMeta
	itemPulse
	itemHave
	itemGrant
	itemBatch
	itemApplied
	itemSegment
	itemAck
	itemDuty
	itemFaults
	itemWitness
	itemPlea
	itemVerdict
	itemMend
	itemMark
	itemAsk
	itemMissing
	itemQuestion
	itemAnswer
)

// maxContacts bounds the addresses that a node keeps track of. Frames from more are
// dropped.
const maxContacts = 256

// contact is another node, or what answers at its address.
type contact struct {
	address string
	id      uint64
	out     []byte // the urgent frame that is being gathered
	lane    lane

	hello       hello
	memberAt    time.Duration // when it last sent a frame as the member of some cluster
	helloAt     time.Duration
	refusal     string // why it will not have this node, or this node it
	refusedAt   time.Duration
	refusalLine throttle.Line
	pulse       pulse
	pulseAt     time.Duration
	faults      []inspect.Fault
	faultsAt    time.Duration
	answers     answers
	testimony   testimony
	plea        plea
}

type contacts struct {
	byAddress map[string]*contact
	byID      map[uint64]*contact
	all       []*contact // in the order that they were met
}

// contact returns nil if there are too many.
func (cs *contacts) contact(address string) *contact {
	c := cs.byAddress[address]
	if c == nil && len(cs.all) < maxContacts {
		c = &contact{address: address}
		cs.byAddress[address], cs.all = c, append(cs.all, c)
	}
	return c
}

func (n *Node) answersAs(c *contact, id uint64) bool { return !n.silent(c) && c.id == id }

// send adds the item that build appends to the next frame for a contact. One that may be large
// is for [Node.sendBulk].
func (n *Node) send(to *contact, kind byte, build func([]byte) []byte) {
	if takesLane(kind) && n.hasLanes() {
		n.sendInLane(to, kind, build)
	} else {
		n.sendUrgent(to, kind, build)
	}
}

func (n *Node) sendUrgent(to *contact, kind byte, build func([]byte) []byte) {
	n.begin(to)
	n.add(to, kind, build)
	if len(to.out) >= maxFrame {
		n.post(to, &to.out, n.opts.Send)
	}
}

// begin sees to it that a contact is sent a frame, if only an empty one.
func (n *Node) begin(to *contact) {
	if len(to.out) == 0 {
		to.out = n.appendFrameHeader(to.out)
	}
}

func (*Node) add(to *contact, kind byte, build func([]byte) []byte) {
	to.out = appendItem(to.out, kind, build)
}

func (n *Node) appendFrameHeader(dst []byte) []byte {
	return store.AppendUint(dst, format, n.genesis.cluster, n.id)
}

// appendItem appends nothing if build returns nil.
func appendItem(dst []byte, kind byte, build func([]byte) []byte) []byte {
	start := len(dst) + 5
	built := build(append(dst, kind, 0, 0, 0, 0))
	if built == nil {
		return dst
	}
	binary.LittleEndian.PutUint32(built[start-4:], uint32(len(built)-start))
	return built
}

// maxFrame is the size at which a frame leaves. One item may take it past that.
const maxFrame = 1 << 20

func (n *Node) sendNumbers(to *contact, kind byte, numbers ...uint64) {
	n.send(to, kind, func(dst []byte) []byte { return store.AppendUint(dst, numbers...) })
}

func (n *Node) flush() {
	for _, c := range n.all {
		n.flushTo(c)
	}
}

func (n *Node) flushTo(c *contact) {
	if len(c.out) > 0 {
		n.post(c, &c.out, n.opts.Send)
	}
	if len(c.lane.out) > 0 {
		n.flushLane(c)
	}
}

// post ends the frame that a buffer holds, and sends it.
func (n *Node) post(c *contact, buffer *[]byte, send func(address string, frame []byte)) {
	*buffer = n.testify(c, *buffer)
	frame := detach(buffer)
	if c.address == n.opts.Address {
		n.Receive(c.address, frame)
	} else {
		send(c.address, frame)
	}
}

// detach returns what a buffer holds, and empties it. Growing is most of what a buffer
// costs, so one of a usual size is copied and kept.
func detach(buffer *[]byte) []byte {
	held := *buffer
	if cap(held) > maxKept {
		*buffer = nil
		return held
	}
	*buffer = held[:0]
	return bytes.Clone(held)
}

const maxKept = 256 << 10

// read acts on a frame. An error other than [store.ErrMalformed] stops the node.
func (n *Node) read(f frame) error {
	c := n.contact(f.from)
	d := store.NewDecoder(f.bytes)
	version, cluster, id := d.Uint(), d.Uint(), d.Uint()
	switch {
	case c == nil || d.Err() != nil:
		return d.Err()
	case version != format:
		n.refuse(c, fmt.Sprintf("its frames are in format %d, and this build reads format %d; upgrade the older of the two", version, format))
		return nil
	}
	items, ours := d.Rest(), cluster != 0 && cluster == n.genesis.cluster
	agreed, err := n.hearTestimony(c, ours, items)
	switch {
	case err != nil:
		return err
	case slices.Contains(n.genesis.ancestors, cluster):
		n.welcome(c, id)
		return nil
	case cluster != 0 && n.genesis.cluster != 0 && cluster != n.genesis.cluster:
		return n.readForeign(c, cluster, items)
	}
	if ours && c.id != id {
		if n.byID[c.id] == c && !n.isMember(c.id) {
			delete(n.byID, c.id)
		}
		c.id, c.pulse = id, pulse{}
	}
	if ours && id != n.id && !n.answersAs(n.byID[id], id) { // it may have moved, with no majority yet to record that
		n.byID[id] = c
	}
	if cluster != 0 {
		c.memberAt = n.now
	}
	heeded := ours && agreed && n.byID[id] == c && !n.callingRoll()
	for len(items) > 0 {
		kind, item, err := nextItem(&items)
		switch {
		case err != nil:
		case kind <= itemFence:
			err = n.readGreeting(c, cluster, id, kind, item)
		case kind == itemPlea:
			err = n.onPlea(c, item)
		case kind == itemVerdict:
			n.onVerdict(item)
		case heeded && n.keepsTime(c):
			err = n.readItem(c, kind, item)
		}
		if err != nil {
			return unlessFull(err)
		}
	}
	return nil
}

func nextItem(rest *[]byte) (kind byte, item []byte, err error) {
	b := *rest
	if len(b) < 5 || uint64(binary.LittleEndian.Uint32(b[1:])) > uint64(len(b)-5) {
		return 0, nil, store.ErrMalformed
	}
	end := 5 + int(binary.LittleEndian.Uint32(b[1:]))
	*rest = b[end:]
	return b[0], b[5:end:end], nil
}

// readForeign refuses the frame of another cluster, unless that was recovered from this one.
func (n *Node) readForeign(c *contact, cluster uint64, items []byte) error {
	answered := false
	for len(items) > 0 {
		kind, item, err := nextItem(&items)
		if err != nil {
			return err
		}
		if d := store.NewDecoder(item); kind == itemWelcome {
			if successor := decodeControl(&d); slices.Contains(successor.ancestors, n.genesis.cluster) {
				return unlessFull(n.succeed(successor))
			}
		}
		answered = answered || kind == itemRefusal
	}
	n.refuse(c, fmt.Sprintf("it belongs to another cluster, %x, and this is %x; correct cluster.peers, or empty the data directory of the node that is wrong", cluster, n.genesis.cluster))
	if !answered {
		n.send(c, itemRefusal, func(dst []byte) []byte { return store.AppendBytes(dst, "") })
	}
	return nil
}

// unlessFull drops the error of a full disk, for what will be tried again.
func unlessFull(err error) error {
	if errors.Is(err, store.ErrNoSpace) {
		return nil
	}
	return err
}

func (n *Node) readItem(c *contact, kind byte, item []byte) error {
	d := store.NewDecoder(item)
	switch kind {
	case itemRaft:
		if d.Uint() == n.id {
			return n.raft.Receive(n.now, c.id, d.Rest())
		}
	case itemMeta:
		return n.meta.Receive(n.now, c.address, item)
	case itemPulse:
		n.onPulse(c, &d)
	case itemHave:
		n.onHave(c, &d)
	case itemGrant:
		n.onGrant(&d)
	case itemBatch:
		if group := d.Uint(); group < controlGroup {
			return n.onBatch(c, int(group), d.Rest())
		}
		d.Fail()
	case itemMark:
		return n.onMark(&c.lane, item)
	case itemAsk:
		return n.onAsk(c, &d)
	case itemMissing:
		n.onMissing(d.Uint(), d.Uint(), d.Uint())
	case itemApplied:
		n.onApplied(d.Uint(), d.Uint(), d.Uint(), d.Uint())
	case itemSegment:
		return n.onSegment(&d)
	case itemAck:
		n.onAck(d.Uint(), d.Uint(), d.Uint())
	case itemDuty:
		n.onDuty(&d)
	case itemMend:
		return n.mending.receive(c.id, item)
	case itemQuestion:
		n.onQuestion(c, &d)
	case itemAnswer:
		n.onAnswer(c, &d)
	case itemFaults:
		n.onFaults(c, &d)
	}
	return d.Err()
}
