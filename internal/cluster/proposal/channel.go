package proposal

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	maxChannelBatch = 256 << 10
	maxInFlight     = 4 << 20
	// An acknowledgement that nothing waits for goes with the next heartbeat, or after this much.
	ackAfter = 128 << 10
	// maxSpare is how many buffers are kept for reuse.
	maxSpare = 32
)

// Channels carries messages from this node's hub to that of each epoch, its own among them, once
// each and in order, for as long as both epochs last.
//
//	item = | from | to | number | awaited | message, as bytes … |
//
// A channel refuses nothing. Its senders bound it, by waiting for their proposals, or for credit
// and for its backlog to shrink.
type Channels struct {
	opts *Options

	*tracker            // whose lock guards the rest
	open     []*channel // only a step changes the list
}

type channel struct {
	epoch uint64
	peer  *view.Peer

	sequence
	backlog int // bytes of its batches
	spare   [][]byte

	// These are the step's.
	received uint64
	unacked  int // bytes of those, or more than ackAfter if a proposal waits
}

func (cs *Channels) find(epoch uint64) *channel {
	for _, c := range cs.open {
		if c.epoch == epoch {
			return c
		}
	}
	return nil
}

// add queues a message, for a proposal or for none.
func (c *channel) add(message edge.Contents, p *proposal) {
	b := c.open()
	if b == nil || b.size() >= maxChannelBatch {
		b = c.begin(c.takeSpare())
	}
	before := b.size()
	b.bytes = store.AppendUint(b.bytes, uint64(message.Len()))
	b.add(message)
	b.await(p)
	c.backlog += b.size() - before
}

func (c *channel) takeSpare() []byte {
	n := len(c.spare)
	if n == 0 {
		return nil
	}
	buffer := c.spare[n-1]
	c.spare = c.spare[:n-1]
	return buffer
}

// Add is [edge.Node.Send], for any goroutine.
func (cs *Channels) Add(from, to uint64, head, rest []byte) {
	cs.mu.Lock()
	c := cs.find(to)
	first := false
	if c != nil && from == cs.epoch {
		first = c.open() == nil
		c.add(edge.Contents{Head: head, Tail: rest}, nil)
	}
	cs.mu.Unlock()
	if first {
		cs.opts.Wake()
	}
}

// Backlog is that of [edge.Node], for any goroutine.
func (cs *Channels) Backlog(to uint64) int {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c := cs.find(to); c != nil {
		return c.backlog
	}
	return 0
}

// Open sees to it that a node which has an epoch has a channel to every other.
func (cs *Channels) Open() {
	v := cs.opts.View
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for m := range v.Layout.All {
		if p := v.Peers.ByID(m.ID); p != nil && v.Self.Epoch != 0 && m.Epoch != 0 && cs.find(m.Epoch) == nil {
			cs.open = append(cs.open, &channel{epoch: m.Epoch, peer: p})
		}
	}
}

// Close drops what waits for an epoch that has ended. No proposal waits for that any more.
func (cs *Channels) Close(epoch uint64) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.find(epoch)
	if c == nil {
		return
	}
	for _, b := range c.batches {
		cs.deliver(b, need{})
	}
	cs.open = slices.DeleteFunc(cs.open, func(other *channel) bool { return other == c })
}

// outbound is a batch that is to be sent on a channel.
type outbound struct {
	channel *channel
	batch   *batch
}

// Send sends what each channel has room for, and the acknowledgements that are due.
func (cs *Channels) Send() {
	var room [8]outbound
	from := cs.opts.View.Self.Epoch
	for _, o := range cs.takeBatches(room[:0]) {
		o.channel.peer.SendBulk(transport.KindChannel, func(dst []byte) []byte {
			if o.batch.arrived {
				return nil
			}
			awaited := store.Bit(len(o.batch.waiters) > 0)
			return o.batch.appendTo(store.AppendUint(dst, from, o.channel.epoch, o.batch.number, awaited))
		})
	}
	cs.acknowledge(ackAfter)
}

func (cs *Channels) takeBatches(all []outbound) []outbound {
	v := cs.opts.View
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, c := range cs.open {
		if c.sent > 0 && c.peer.Elapsed(c.sentAt) > 4*v.Tick() {
			c.rewind()
		}
		for c.unsent() != nil && c.sentBytes < maxInFlight {
			all = append(all, outbound{channel: c, batch: c.unsent()})
			c.markSent(v.Now)
		}
	}
	return all
}

// AcknowledgeAll goes with each heartbeat.
func (cs *Channels) AcknowledgeAll() { cs.acknowledge(0) }

// acknowledge answers on each channel that has read more than some bytes since it last did.
func (cs *Channels) acknowledge(after int) {
	for _, c := range cs.open {
		if c.unacked > after {
			c.unacked = 0
			ack := &clusterpb.ChannelAck{From: cs.opts.View.Self.Epoch, To: c.epoch, Number: c.received}
			c.peer.SendInLane(&clusterpb.Control{ChannelAck: ack})
		}
	}
}

// OnBatch gives the hub the messages of an item of [transport.KindChannel], if they are the next.
func (cs *Channels) OnBatch(item []byte) error {
	d := store.NewDecoder(item)
	from, to, number, awaited := d.Uint(), d.Uint(), d.Uint(), d.Bool()
	self, c := &cs.opts.View.Self, cs.find(from)
	if d.Err() != nil || c == nil || to != self.Epoch || !self.Serving {
		return d.Err()
	}
	isNext := number == c.received+1
	c.unacked += 1 + d.Len()
	if awaited || !isNext {
		c.unacked += ackAfter
	}
	if !isNext {
		return nil
	}
	c.received++
	for d.More() {
		if err := cs.opts.Deliver(from, d.Bytes()); err != nil {
			return err
		}
	}
	return d.Err()
}

// OnAck takes the answer to that.
func (cs *Channels) OnAck(ack *clusterpb.ChannelAck) {
	v := cs.opts.View
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.find(ack.From)
	if c == nil || ack.To != v.Self.Epoch {
		return
	}
	c.acknowledge(ack.Number, v.Now, func(b *batch) {
		c.backlog -= b.size()
		cs.deliver(b, need{})
		if len(c.spare) < maxSpare && cap(b.bytes) <= maxChannelBatch/4 {
			c.spare = append(c.spare, b.bytes[:0])
		}
	})
}
