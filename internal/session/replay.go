package session

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/meta"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// The retained messages that a subscriber is owed go at its pace, whatever their
// number, and no limit on queues applies to them.
const (
	// replayAhead is the backlog up to which they are queued.
	replayAhead = 64 << 10
	// liveShare keeps live traffic from starving them: whatever the backlog, one
	// is queued for this many messages sent.
	liveShare = 4
	// replayFilters is the most filters that one stretch covers.
	replayFilters = 8
)

// startReplays owes the client the retained messages of some filters, afresh.
func (c *Conn) startReplays(filters []string) {
	c.stopReplays(filters)
	for _, filter := range filters {
		c.replays = append(c.replays, c.hub.retained.Cursor(filter, ""))
	}
}

func (c *Conn) stopReplays(filters []string) {
	if len(c.replays) == 0 {
		return
	}
	sorted := slices.Sorted(slices.Values(filters))
	c.replays = slices.DeleteFunc(c.replays, func(cursor meta.Cursor) bool {
		_, found := slices.BinarySearch(sorted, cursor.Filter)
		return found
	})
}

// replay queues the next stretch of the retained messages that the client is owed.
func (c *Conn) replay(t *Turn) {
	// Its records are proposed at once, which they cannot be behind others.
	if len(c.replays) == 0 || c.log.committing != nil || c.log.then != nil {
		return
	}
	backlog, sent := c.out.progress(t)
	if c.stored != nil {
		backlog += c.stored.Depth().InMemory()
	}
	room := replayAhead - backlog
	if room <= 0 && sent < c.replayDue {
		return
	}
	room, c.replayDue = max(room, replayAhead/4), sent+liveShare
	c.hub.retained.Read(func(view meta.View) {
		for n := 0; n < replayFilters && room > 0 && len(c.replays) > 0; n++ {
			filter := c.replays[0].Filter
			sub, _ := c.subscription(filter)
			view.Advance(&c.replays[0], func(r *shard.Retained) bool {
				room -= c.queueRetained(t, r, &sub)
				c.replayDue += liveShare
				return room > 0
			})
			cursor := c.replays[0]
			if c.durable() {
				record(c, shard.Replayed{Session: c.self.id, Filter: filter, Next: cursor.Next, Done: cursor.Done})
			}
			if !cursor.Done {
				break
			}
			c.replays = c.replays[1:]
		}
		c.submit(t)
	})
	if len(c.replays) == 0 {
		c.replays = nil
	}
	if c.log.committing == nil && (c.replays != nil || c.in.stalled) {
		t.schedule(&c.task)
	}
}

// queueRetained returns the bytes that the message adds to the client's backlog.
func (c *Conn) queueRetained(t *Turn, r *shard.Retained, sub *shard.Subscription) int64 {
	var body store.Body
	r.Msg.View(&body)
	if body.Expired(t.moment()) || sub.Options.Has(packet.NoLocal) && r.Origin == c.client.id || !c.out.mayRead(body.Topic) {
		return 0
	}
	how := termsOf(&body, sub.Options, sub.SubIDs)
	if body.Expires != 0 {
		body.Expires = c.hub.keeper.deadline(body.At, body.Expires)
	}
	body.At = t.now   // its age in the queue starts here
	how.retain = true // 3.1.1 [MQTT-3.3.1-8]
	if how.qos > 0 && c.durable() {
		if r.Version > sub.Since {
			return 0 // it was queued as it was published, while the client was away
		}
		t.startPublish(&body)
		t.target(c.self, &body, how, uint64(c.self.id.Shard()))
		c.draftPublish(t)
	} else {
		c.out.offer(t, &outgoing{body: body, msg: r.Msg}, how, false)
	}
	return r.Msg.Size()
}
