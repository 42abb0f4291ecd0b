package session

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/meta"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A stretch is what is done of a replay at once.
const (
	stretchBytes   = 64 << 10
	stretchFilters = 64
)

// replay sends a subscriber the retained messages that it is owed. They go at its pace,
// whatever their number, and no limit on queues applies to them.
//
// They take their place in its queues all the same: behind what was there when it
// subscribed, and ahead of all that came later, so none follows a newer message on its
// topic. A barrier in each queue keeps that place. The stored queue's is stored, as are the
// cursors, so the order holds through a reconnection, a restart and a failover.
type replay struct {
	conn    *Conn
	cursors []meta.Cursor
	barred  bool // the stored queue is

	// QoS 0 is not stored, so it must not pass what could be sent again: a stretch whose
	// cursor is not yet committed, or a delivery whose acknowledgement is not.
	committedAt uint64       // the count of proposals done at which the last stretch is
	end         shard.Serial // after its last stored delivery, once all are sent
}

// prepareReplay must come before the routes of a subscription that is owed retained messages.
func (c *Conn) prepareReplay() {
	if c.replay == nil {
		c.replay = &replay{conn: c}
	}
	r := c.replay
	if c.durable() && !c.hub.hasGates() {
		return
	}
	c.out.setBarrier(true)
	if c.durable() && !r.barred {
		record(c, shard.Bar{Session: c.self.id, Raised: true})
		r.barred = true
	}
}

// resumeReplay carries on with whatever a session's last connection left of a replay. It
// must come before deliveries can find the connection.
func (c *Conn) resumeReplay(session *shard.Session, subs map[string]shard.Subscription, filters []string) {
	r := &replay{conn: c}
	r.barred, _ = session.Barred()
	for _, filter := range filters {
		if sub := subs[filter]; sub.Replaying {
			r.cursors = append(r.cursors, c.hub.retained.Cursor(filter, sub.Next))
		}
	}
	// One that has begun goes first, so that only one stores a topic to go on from.
	slices.SortStableFunc(r.cursors, func(a, b meta.Cursor) int { return min(len(b.Next), 1) - min(len(a.Next), 1) })
	if r.barred || len(r.cursors) > 0 || r.awaitsAnswer(session, shard.AllSent) {
		c.replay = r
		c.out.setBarrier(r.barred || len(r.cursors) == 0)
	}
}

// start owes the client the retained messages of some filters, afresh.
func (r *replay) start(filters []string) {
	r.stop(filters)
	for _, filter := range filters {
		r.cursors = append(r.cursors, r.conn.hub.retained.Cursor(filter, ""))
	}
	r.end = 0
}

func (r *replay) stop(filters []string) {
	sorted := slices.Sorted(slices.Values(filters))
	r.cursors = slices.DeleteFunc(r.cursors, func(cursor meta.Cursor) bool {
		_, found := slices.BinarySearch(sorted, cursor.Filter)
		return found
	})
}

// advance does the next stretch, or once there is none, lets later messages through.
func (r *replay) advance(t *Turn) {
	c := r.conn
	if c.log.committing != nil || c.log.then != nil || c.log.done < r.committedAt {
		return
	}
	if len(r.cursors) > 0 && (!r.isDue() || r.stretch(t)) {
		return
	}
	if r.barred {
		if r.committedAt != 0 && !r.isDue() { // what was not sent would return to the queue
			return
		}
		record(c, shard.Bar{Session: c.self.id})
		r.barred = false
	}
	if c.durable() && r.end == 0 {
		r.end = c.stored.NextSerial()
	}
	if !c.durable() || !r.awaitsAnswer(c.stored, r.end) {
		c.replay = nil
		c.out.setBarrier(false)
		t.schedule(&c.task)
	}
}

// isDue reports whether the stored queue has sent all that is ahead of the next stretch.
func (r *replay) isDue() bool {
	c := r.conn
	if !c.durable() {
		return true
	}
	if _, ahead := c.stored.Barred(); r.barred && ahead > 0 {
		return false
	}
	return c.stored.Deliveries(c.unsent, func(d *shard.Delivery, _ bool) bool { return d.Borrowed() })
}

// awaitsAnswer reports whether a retained message before a serial could yet be sent again.
func (r *replay) awaitsAnswer(session *shard.Session, end shard.Serial) bool {
	return !session.Deliveries(0, func(d *shard.Delivery, _ bool) bool {
		return d.Serial >= end || !d.Retain || d.Released || d.Borrowed() || d.Bypassed()
	})
}

// allowance is what is left of a stretch.
type allowance struct {
	bytes  int64
	stored int  // messages that the stored session's window may be given
	used   bool // something has been sent or stored
	waits  bool // for the subscriber, or for a retry
}

// stretch sends some retained messages, and reports whether the replay must go on later.
func (r *replay) stretch(t *Turn) (later bool) {
	c := r.conn
	a := allowance{bytes: stretchBytes}
	if c.durable() {
		a.stored = c.stored.RoomForRetained(stretchBytes)
	}
	c.hub.retained.Read(func(view meta.View) {
		for n := 0; n < stretchFilters && a.bytes > 0 && len(r.cursors) > 0; n++ {
			if !r.follow(t, view, &r.cursors[0], &a) {
				break
			}
			r.cursors = r.cursors[1:]
		}
		if c.durable() && !r.barred { // then only the view keeps a newer value from getting ahead
			c.submit(t)
		}
	})
	if a.used && c.durable() {
		r.committedAt = c.log.done + 1
	}
	if len(r.cursors) > 0 && !a.waits {
		t.schedule(&c.task)
	}
	return len(r.cursors) > 0 || a.used && c.durable()
}

// follow moves a cursor on, and reports whether it is done.
func (r *replay) follow(t *Turn, view meta.View, cursor *meta.Cursor, a *allowance) bool {
	c, from := r.conn, cursor.Next
	sub, _ := c.subscription(cursor.Filter)
	var declined *shard.Retained
	view.Advance(cursor, func(retained *shard.Retained) bool {
		if !r.offer(t, retained, &sub, a) {
			declined = retained
		}
		return declined == nil && a.bytes > 0
	})
	if declined != nil {
		cursor.Next, cursor.Done = string(declined.Msg.Topic()), false
		a.waits = true
	}
	if c.durable() && (cursor.Done || cursor.Next != from) {
		progress := shard.Replayed{Session: c.self.id, Filter: cursor.Filter, Done: cursor.Done}
		if !cursor.Done {
			progress.Next = cursor.Next
		}
		record(c, progress)
		a.bytes -= int64(len(progress.Filter))
	}
	return cursor.Done
}

// offer reports false if the subscriber cannot take a message yet.
func (r *replay) offer(t *Turn, retained *shard.Retained, sub *shard.Subscription, a *allowance) bool {
	c := r.conn
	var body store.Body
	retained.Msg.View(&body)
	if body.Expired(t.moment()) || sub.Options.Has(packet.NoLocal) && retained.Origin == c.client.id || !c.out.mayRead(body.Topic) {
		return true
	}
	how := termsOf(&body, sub.Options, sub.SubIDs)
	if body.Expires != 0 {
		body.Expires = c.hub.keeper.deadline(body.At, body.Expires)
	}
	body.At = t.now   // its age in the queue starts here
	how.retain = true // 3.1.1 [MQTT-3.3.1-8]
	switch {
	case how.qos == 0 || !c.durable():
		if !c.out.sendAhead(t, &outgoing{body: body, msg: retained.Msg}, how) {
			return false
		}
	case retained.Version > sub.Since:
		return true // it was queued as it was published, while the client was away
	case a.stored == 0:
		return false
	case c.hub.storageBehind() || body.Len() > keepingUp && c.hub.Storage == nil && c.self.exhausted():
		c.fetchAt = t.now.Add(slowestRetry / 4)
		return false
	default:
		r.store(t, &body, how)
		a.stored--
	}
	a.bytes -= retained.Msg.Size()
	a.used = true
	return true
}

// store puts a message straight into the stored session's window. In a cluster too that is
// one of the connection's own records, so it cannot arrive after the barrier has gone.
func (r *replay) store(t *Turn, body *store.Body, how terms) {
	c := r.conn
	t.startPublish(body)
	t.target(c.self, body, how, uint64(c.self.id.Shard()))
	t.publish.Targets[0].Sent = true
	if p := c.log.draft(); c.hub.member != nil {
		p.records, p.claims = t.publish.Append(p.records), t.appendClaims(p.claims)
	} else {
		p.records = t.appendPublish(p.records)
	}
}
