package session

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

const (
	// fetchBytes is how much a connection reads back from the log at once, unless
	// memory is short. A larger message is read alone.
	fetchBytes = 256 << 10

	// maxFetches is how many connections read at once.
	maxFetches = 8
)

// fetch reads the bodies of some deliveries back from the log, on a goroutine of
// its own, so that a slow disk holds up only the subscriber that is behind.
type fetch struct {
	serials []shard.Serial
	entries []store.Entry
	errs    map[int]error
	next    int // those before it have been taken

	// finished is set by the reader and by the connection, as each is done with
	// it. Whichever comes second releases what is left.
	finished atomic.Bool
}

// body returns the message of a delivery that has none, with a reference for the
// caller. If ready is false it has to be fetched first.
func (c *Conn) body(d *shard.Delivery) (msg *store.Message, ready bool, err error) {
	if d.ID == 0 {
		return nil, true, store.ErrDamaged // by the disk buffer, which has said so
	}
	f := c.fetching
	if f == nil || !f.finished.Load() {
		return nil, false, nil
	}
	for ; f.next < len(f.serials) && f.serials[f.next] <= d.Serial; f.next++ {
		c.hub.Memory.Release(msg)
		msg, ready, err = f.entries[f.next].Msg, f.serials[f.next] == d.Serial, f.errs[f.next]
	}
	if f.next == len(f.serials) {
		c.fetching = nil
	} else if !ready {
		c.endFetch()
	}
	if !ready {
		c.hub.Memory.Release(msg)
		return nil, false, nil
	}
	return msg, true, err
}

// startFetch reads the next bodies that the connection lacks, from a delivery on.
func (c *Conn) startFetch(t *Turn, from shard.Serial) {
	if c.fetching != nil {
		return
	}
	h, f := c.hub, new(fetch)
	free := h.Memory.Free() - h.fetching.Load()
	room, size := min(fetchBytes, (free-2*h.slice())/2), int64(0) // no more than is allowed below
	if free < h.Memory.Limit/2 {
		room = keepingUp / 2
	}
	c.stored.Deliveries(from, func(d *shard.Delivery, _ bool) bool {
		if d.Msg != nil || d.Released {
			return true
		}
		if size > 0 && size+int64(d.Len) > room {
			return false
		}
		f.serials, f.entries, size = append(f.serials, d.Serial), append(f.entries, d.Entry), size+int64(d.Len)
		return true
	})
	// Each reader gets its own copy, so a large one may take only half of what is
	// free, which leaves room for those that are smaller.
	taken := h.Memory.Used() + h.fetching.Add(size) - size
	if size > keepingUp && taken > h.slice() && size > (h.Memory.Limit-taken-2*h.slice())/2 {
		h.fetching.Add(-size)
		h.starved.Store(true)
		if c.out.unacked[1].Len() == 0 {
			c.stall.excuse()
		}
		c.fetchAt = t.now.Add(slowestRetry)
		return
	}
	c.fetching, t.handedOff = f, true
	h.Go(func() {
		h.fetches <- struct{}{}
		h.Disk.Fetch(f.entries, func(i int, err error) {
			if f.errs == nil {
				f.errs = map[int]error{}
			}
			f.errs[i] = err
		})
		<-h.fetches
		h.fetching.Add(-size)
		if f.finished.Swap(true) {
			f.release(h)
			return
		}
		h.Do(func(t *Turn) { t.schedule(&c.task) })
	})
}

func (c *Conn) endFetch() {
	if f := c.fetching; f != nil && f.finished.Swap(true) {
		f.release(c.hub)
	}
	c.fetching = nil
}

func (f *fetch) release(h *Hub) {
	for _, e := range f.entries[f.next:] {
		h.Memory.Release(e.Msg)
	}
}

var errUnreadable = packet.Errorf(packet.UnspecifiedError, "the broker cannot read a stored message")

// mendingRetry is how soon a body that is being mended is read again.
const mendingRetry = 50 * time.Millisecond

// unreadable deals with a body that could not be fetched. It waits for one that another node
// may have. What is lost would block its queue for ever, so it is set aside. An error of the
// disk may pass.
func (c *Conn) unreadable(t *Turn, d *shard.Delivery, again bool, err error) sendResult {
	if errors.Is(err, store.ErrGone) {
		err = c.hub.Disk.Lacks(&d.Entry)
	}
	switch gone := errors.Is(err, store.ErrGone); {
	case errors.Is(err, store.ErrMending) && guard.Mend.On():
		if c.out.unacked[1].Len() == 0 {
			c.stall.excuse()
		}
		c.fetchAt = t.now.Add(mendingRetry)
		return lacksQuota
	case gone && d.Expires != 0: // by a clock that a crash may have set back
		return c.giveUp(t, d.Serial, droppedExpired)
	case !gone && !errors.Is(err, store.ErrDamaged) && !errors.Is(err, store.ErrMending):
		c.hub.Logger.Error("cannot read a queued message; check the disk", "client_id", c.client.id, "error", err)
		c.kick(t, errUnreadable)
		return abandoned
	case c.hub.Disk == nil: // the disk buffer has lost it, and has said so
		return c.giveUp(t, d.Serial, droppedDamaged)
	}
	if again && d.QoS == 2 {
		c.hub.Logger.Error("a message in flight is damaged, and is passed over", "client_id", c.client.id, "error", err)
		c.withhold(t, d.Serial)
		return sent
	}
	c.hub.Logger.Error("a queued message is damaged, and is set aside", "client_id", c.client.id, "error", err)
	c.setAside(t, shard.SetAside{Serial: d.Serial, Reason: shard.Damaged})
	c.unsent = max(c.unsent, d.Serial+1)
	c.tookSomething()
	return sent
}
