package session

import (
	"container/list"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
)

const (
	// ReadSize is the most that a driver should pass to one [Conn.Receive]. A
	// connection that has been paused can hold that much, outside any budget.
	ReadSize = 32 << 10

	// maxConnectSize leaves room for every field of a CONNECT at its longest.
	maxConnectSize = 512 << 10

	// freePartial is the size up to which a half-read packet needs no budget.
	freePartial = 4 << 10

	// partialProgress is how much more of a packet must come in each connect
	// time-out, if it is to keep room that others are waiting for.
	partialProgress = 32 << 10

	// slowestRetry is the longest that a connection waits before it looks again
	// for room, in the budget or in a queue.
	slowestRetry = 250 * time.Millisecond
)

// budget is the node's room for packets that are half read.
type budget struct {
	limit    int64
	used     atomic.Int64
	refused  atomic.Int64 // when it last turned a packet away
	behindAt atomic.Int64 // when a large packet last found storage behind

	// The first in line is woken as soon as there may be room. The rest look now
	// and then, so a packet that does not fit holds up none that do.
	mu   sync.Mutex
	line list.List // of *task
}

func (b *budget) wakeFirst(h *Hub) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if first := b.line.Front(); first != nil {
		h.wake(first.Value.(*task))
	}
}

// standInLine joins or leaves the line for room in the budget.
func (c *Conn) standInLine(wanted bool) {
	if wanted == (c.in.place != nil) {
		return
	}
	b := &c.hub.input
	b.mu.Lock()
	if wanted {
		c.in.place = b.line.PushBack(&c.task)
	} else {
		b.line.Remove(c.in.place)
		c.in.place = nil
	}
	b.mu.Unlock()
	if !wanted {
		b.wakeFirst(c.hub) // there may be room for it too
	}
}

// reserve takes room for a whole packet, so that one that is let in can always
// finish. It gives no packet more than half of what is free, so that large
// ones leave room for smaller.
func (b *budget) reserve(size int, now clock.Time) bool {
	for n := int64(size); ; {
		used := b.used.Load()
		if used > 0 && n > (b.limit-used)/2 {
			b.refused.Store(int64(now))
			return false
		}
		if b.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// retryAt returns when to look again for something wanted since a given time.
func retryAt(now, since clock.Time) clock.Time {
	return min(now+(now-since)/4, now.Add(slowestRetry))
}

// input is what a connection has read and not yet handled.
type input struct {
	buf     []byte
	stalled bool // buf starts with a packet that has to wait
	clogged bool // because the peer is not reading its replies
	paused  bool
	leaving bool
	ended   bool

	reserved   int        // budget held for the half-read packet in buf
	progress   int        // how much of it had come
	progressAt clock.Time // at this time
	wantedAt   clock.Time // when room was first refused; zero if it is not wanted
	retry      clock.Time
	place      *list.Element // in the budget's line
}

// keep adds bytes to buf, which grows only as they arrive.
func (in *input) keep(data []byte) {
	if need := len(in.buf) + len(data); need > cap(in.buf) && in.reserved > 0 {
		in.buf = append(make([]byte, 0, max(need, min(2*need, in.reserved+ReadSize))), in.buf...)
	}
	in.buf = append(in.buf, data...)
}

func (in *input) deadline(h *Hub) clock.Time {
	switch {
	case in.reserved > 0:
		return in.progressAt.Add(h.Limits.ConnectTimeout)
	case in.wantedAt != 0:
		return in.retry
	}
	return clock.Never
}

func (in *input) unreserve(h *Hub) {
	if in.reserved > 0 {
		h.input.used.Add(-int64(in.reserved))
		in.reserved = 0
		h.input.wakeFirst(h)
	}
}

func (c *Conn) consumeKept(t *Turn) {
	if len(c.in.buf) == 0 {
		return
	}
	buf := c.in.buf
	switch n := c.consume(t, buf); {
	case n == 0:
	case n == len(buf):
		c.in.buf = nil
	case cap(buf) > 2*ReadSize:
		c.in.buf = append([]byte(nil), buf[n:]...)
	default:
		c.in.buf = buf[:copy(buf, buf[n:])]
	}
}

// consume handles the whole packets at the start of data, as far as the
// connection can go, and returns the number of bytes that it is done with.
func (c *Conn) consume(t *Turn, data []byte) int {
	c.in.stalled, c.in.clogged = false, c.out.clogged.Load()
	wantedAt := c.in.wantedAt
	c.in.wantedAt = 0
	for rest := data; c.phase < closing; {
		if c.phase == claiming || c.phase == relaying || c.login.pending() || c.log.then != nil && !c.mayOvertake(rest) {
			c.in.stalled = len(rest) > 0
			return len(data) - len(rest)
		}
		h, err := packet.ParseHeader(rest)
		if err == nil && h.Size > 0 && (c.phase == greeting || h.Size > int(c.hub.Limits.MaxPacketSize)) {
			err = c.screen(h, rest[h.Len:])
		}
		switch {
		case err != nil:
		case h.Size == 0:
			return len(data) - len(rest)
		case c.in.reserved == 0 && c.mustWait(t, h.Type):
			c.in.stalled = true
			return len(data) - len(rest)
		case h.Size > len(rest):
			c.expect(t, h.Size, wantedAt)
			return len(data) - len(rest)
		default:
			body := rest[h.Len:h.Size]
			if err = c.handle(t, h, body); c.phase == greeting && errors.Is(err, errPending) {
				c.in.stalled = true
				return len(data) - len(rest)
			}
			if rest = rest[h.Size:]; err == nil {
				rest = rest[c.forwardTrain(t, h, body, rest):]
			}
			t.counts[packetsReceived]++
			c.in.unreserve(c.hub)
		}
		if err != nil {
			c.fail(err)
		}
	}
	return len(data)
}

// mayOvertake reports whether the next packet may be handled while the one before
// it waits for its commit. A PINGREQ may, or slow storage would look like a dead link.
func (c *Conn) mayOvertake(next []byte) bool {
	return c.phase == serving && len(next) > 0 && packet.Type(next[0]>>4) == packet.PINGREQ
}

// screen refuses a packet by its header, before the rest is read.
func (c *Conn) screen(h packet.Header, start []byte) error {
	limit := int(c.hub.Limits.MaxPacketSize)
	if c.phase == greeting {
		if h.Type != packet.CONNECT { // [MQTT-3.1.0-1]
			return packet.Errorf(packet.ProtocolError, "first packet is %v, not CONNECT", h.Type)
		}
		c.version = packet.ConnectVersion(start)
		limit = min(limit, maxConnectSize)
	}
	if h.Size > limit {
		return packet.Errorf(packet.PacketTooLarge, "%v of %d bytes is over the limit of %d", h.Type, h.Size, limit)
	}
	return nil
}

// mustWait reports whether a packet has to stay unread for now.
func (c *Conn) mustWait(t *Turn, kind packet.Type) bool {
	switch {
	case c.in.clogged:
		return true
	case c.log.full():
		return !c.mayPassDraft(t, kind)
	case c.held.list.Len() == 0:
		return false
	case kind == packet.PUBLISH:
		return c.held.overBudget(c.hub)
	case kind == packet.PUBACK, kind == packet.PUBREC, kind == packet.PUBCOMP, kind == packet.PINGREQ:
		return false
	case kind == packet.PUBREL && c.held.slowed:
		return false
	}
	// The rest may depend on the publishes before them. They wait for a commit,
	// but not for a full queue, which might be the client's own.
	return c.held.blockedAt == 0
}

// mayPassDraft reports whether a packet may be read although the draft is full. A
// PUBLISH is then held, and an acknowledgement adds at most a few bytes for each
// delivery in flight.
func (c *Conn) mayPassDraft(t *Turn, kind packet.Type) bool {
	switch {
	case c.log.committing == nil || t.now <= c.log.since.Add(slowCommit):
		return false
	case kind == packet.PUBLISH:
		return !c.held.overBudget(c.hub) && len(c.log.next.replies) < 2*maxProposal
	}
	return kind == packet.PINGREQ || kind == packet.PUBACK || kind == packet.PUBCOMP
}

// expect makes room for the rest of a packet, or stalls until there is some.
func (c *Conn) expect(t *Turn, size int, wantedAt clock.Time) {
	switch {
	case size <= freePartial || c.in.reserved > 0:
	case c.hub.couldHold(size, t.now) && c.hub.input.reserve(size, t.now):
		c.in.reserved, c.in.progress, c.in.progressAt = size, 0, t.now
	default:
		if wantedAt == 0 {
			wantedAt = t.now
		}
		c.in.stalled, c.in.wantedAt, c.in.retry = true, wantedAt, retryAt(t.now, wantedAt)
	}
}

// couldHold reports false if a packet would have to wait for storage once it was read, and
// find no room to. It is better left unread than its connection ended.
func (h *Hub) couldHold(size int, now clock.Time) bool {
	behind := h.storageBehind()
	if h.member != nil && size > maxProposal {
		// One large message for many shards puts storage behind, so it catches up only for moments.
		if behind {
			h.input.behindAt.Store(int64(now))
		}
		behind = now < clock.Time(h.input.behindAt.Load()).Add(4*slowestRetry)
		if h.uncommitted()-h.strandedBytes() > h.mostUncommitted() {
			return false // even at QoS 0, which nothing else would keep from piling up on its way to other nodes
		}
	}
	held := h.held.Load()
	return held == 0 || held+h.input.used.Load()+int64(size) <= h.input.limit/4*3 || !behind
}

var errPartial = packet.Errorf(packet.QuotaExceeded, "a half-sent packet stalled while limits.max_partial_bytes was used up")

// checkPartial ends a connection that sits on room which others want.
func (c *Conn) checkPartial(t *Turn) {
	if c.in.reserved == 0 || t.now <= c.in.deadline(c.hub) {
		return
	}
	wanted := clock.Time(c.hub.input.refused.Load()).Add(4*slowestRetry) > t.now
	if wanted && len(c.in.buf)-c.in.progress < partialProgress {
		c.close(errPartial)
		return
	}
	c.in.progress, c.in.progressAt = len(c.in.buf), t.now
}

// drained reports whether all that the peer sent before it hung up has been
// handled, or could only be after a wait for others.
func (c *Conn) drained() bool {
	if c.phase == greeting && c.in.stalled && c.login != nil && c.login.asked || c.meter != nil && c.held.list.Len() > 0 && c.held.blockedAt == 0 {
		return false
	}
	return c.phase != claiming && c.phase != opening && (!c.in.stalled || c.log.idle())
}

// pace reads from the transport only while the connection can use more.
func (c *Conn) pace(t *Turn) {
	c.standInLine(c.in.wantedAt != 0)
	if pause := c.in.stalled && c.phase < closing; pause != c.in.paused {
		c.in.paused = pause
		c.out.transport.Pause(pause)
		if !pause {
			c.heard = max(c.heard, t.now) // the silence was ours
		}
	}
}

var pingresp = (&packet.Ping{Type: packet.PINGRESP}).Append(nil, packet.V5)

func (c *Conn) handle(t *Turn, h packet.Header, body []byte) error {
	switch {
	case c.phase == greeting:
		return c.onConnect(t, h, body)
	case h.Type == packet.PUBLISH:
		return c.onPublish(t, h, body)
	case h.Type >= packet.PUBACK && h.Type <= packet.PUBCOMP:
		var ack packet.Ack
		if err := ack.Decode(h, body, c.version); err != nil {
			return err
		}
		if h.Type == packet.PUBREL {
			c.onPubrel(ack.ID)
			return nil
		}
		return c.onReceipt(t, &ack)
	}
	decoded, err := packet.Decode(h, body, c.version)
	if err != nil && h.Type != packet.CONNECT {
		return err
	}
	switch p := decoded.(type) {
	case *packet.Subscribe:
		return c.onSubscribe(t, p)
	case *packet.Unsubscribe:
		return c.onUnsubscribe(p)
	case *packet.Disconnect:
		return c.onDisconnect(p)
	case *packet.Ping:
		if h.Type == packet.PINGREQ {
			c.out.reply(t, pingresp) // ahead of replies that wait for storage
			return nil
		}
	}
	return packet.Errorf(packet.ProtocolError, "%v is not expected from a connected client", h.Type) // [MQTT-3.1.0-2]
}
