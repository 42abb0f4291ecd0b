package session

import (
	"cmp"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/retained"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// stretchFilters is the most filters that one stretch of a replay finishes.
const stretchFilters = 64

// replay sends a subscriber the retained messages that it is owed. They go at its pace,
// whatever their number, and no limit on queues applies to them.
//
// They take their place in its queues all the same: behind what was there when it
// subscribed, and ahead of all that came later, so none follows a newer message on its
// topic. A barrier in each queue keeps that place. The stored queue's is stored, as are the
// cursors, so the order holds through a reconnection and a restart.
type replay struct {
	conn    *Conn
	cursors []retained.Cursor
	barred  bool // the stored queue is
	stored  bool // a stretch has been
	retryAt clock.Time
	first   *delivery.Progress // for the stretch that follows a SUBACK
	primed  bool               // the bodies for that have been asked for
	bodies  delivery.RetainedFetch

	// QoS 0 is not stored, so it must not pass what could be sent again: a stretch whose
	// cursor is not yet committed, or a delivery whose acknowledgement is not.
	mark uint64       // of the journal, after the last stretch or barrier
	end  shard.Serial // after its last stored delivery, once all are sent
}

// prepareReplay must come before the routes of a subscription that is owed retained messages.
func (c *Conn) prepareReplay() {
	if c.replay == nil {
		c.replay = &replay{conn: c, retryAt: clock.Never}
	}
	r := c.replay
	c.out.SetBarrier(true)
	if c.durable && !r.barred {
		Record(&c.journal, shard.Bar{Session: c.self.ID, Raised: true})
		r.barred, r.mark = true, c.journal.Mark()
	}
}

// resumeReplay carries on with whatever a session's last connection left of a replay. It
// must come before deliveries can find the connection.
func (c *Conn) resumeReplay(snap *delivery.Snapshot) {
	var cursors []retained.Cursor
	for filter, sub := range snap.Subscriptions.All() {
		if sub.Replaying {
			cursors = append(cursors, c.server.router.Retained.Cursor(filter, sub.Next))
		}
	}
	// One that has begun goes first, so that only one stores a topic to go on from.
	slices.SortFunc(cursors, func(a, b retained.Cursor) int {
		return cmp.Or(min(len(b.Next), 1)-min(len(a.Next), 1), cmp.Compare(a.Filter, b.Filter))
	})
	if snap.Barred || len(cursors) > 0 || snap.RetainedInFlight {
		c.replay = &replay{conn: c, cursors: cursors, barred: snap.Barred, stored: snap.RetainedInFlight, retryAt: clock.Never}
		c.out.SetBarrier(snap.Barred || len(cursors) == 0)
	}
}

// start owes the client the retained messages of some filters, afresh. Those of a stored session
// that have none are done at once, with no need to know how it stands.
func (r *replay) start(t *turn.Turn, filters []string) {
	r.stop(filters)
	for _, filter := range filters {
		r.cursors = append(r.cursors, r.conn.server.router.Retained.Cursor(filter, ""))
	}
	r.end, r.first, r.primed = 0, nil, false
	if !r.conn.durable {
		return
	}
	r.follow(t, &allowance{size: delivery.StretchBytes, closed: true})
	if len(r.cursors) == 0 && !r.stored {
		r.unbar()
	}
}

// ready reports whether the SUBACK may go. The first stretch can then follow at once, so a client
// that leaves as soon as it is subscribed has been given what was retained at that time.
func (r *replay) ready(t *turn.Turn) bool {
	c := r.conn
	if len(r.cursors) == 0 {
		return true
	}
	if has := r.hasFirstBodies(t); !has || !c.durable {
		return has
	}
	if r.first == nil {
		if progress, known := c.attachment.Progress(t, r.mark); known {
			r.first = &progress
		}
	}
	return r.first != nil && c.journal.committing == nil
}

func (r *replay) unbar() {
	if r.barred {
		Record(&r.conn.journal, shard.Bar{Session: r.conn.self.ID})
		r.barred = false
	}
}

func (r *replay) stop(filters []string) {
	sorted := slices.Sorted(slices.Values(filters))
	r.cursors = slices.DeleteFunc(r.cursors, func(cursor retained.Cursor) bool {
		_, found := slices.BinarySearch(sorted, cursor.Filter)
		return found
	})
}

// advance does the next stretch, or once there is none, lets later messages through.
func (r *replay) advance(t *turn.Turn) {
	c, j := r.conn, &r.conn.journal
	r.retryAt = clock.Never
	if j.committing != nil || j.then != nil || j.done < r.mark || r.bodies.Pending() {
		return
	}
	progress, known := r.progress(t)
	if !known || len(r.cursors) > 0 && (!progress.Drained || r.stretch(t, progress.RetainedRoom)) {
		return
	}
	r.bodies.End(c.server.router)
	if r.barred && r.stored && !progress.Drained { // what was not sent would return to the queue
		return
	}
	r.unbar()
	r.end = cmp.Or(r.end, progress.Next)
	if progress.FirstRetained >= r.end {
		c.replay = nil
		c.out.SetBarrier(false)
		t.Schedule(&c.task)
	}
}

// progress returns how the stored session stands, if that matters.
func (r *replay) progress(t *turn.Turn) (_ delivery.Progress, known bool) {
	first := r.first
	r.first = nil
	switch {
	case first != nil:
		return *first, true
	case r.conn.durable && (len(r.cursors) > 0 || r.stored):
		return r.conn.attachment.Progress(t, r.mark)
	}
	return delivery.Progress{Drained: true, FirstRetained: shard.AllSent}, true
}

// allowance is what is left of a stretch.
type allowance struct {
	size   int64
	stored int  // messages that the stored session's window may be given
	closed bool // nothing may be sent yet
	used   bool // something has been sent or stored
	waits  bool // for the subscriber, or for a retry
	cold   bool // or for a body to be read
}

// stretch sends some retained messages, and reports whether the replay must go on later.
func (r *replay) stretch(t *turn.Turn, room int) (later bool) {
	c := r.conn
	a := allowance{size: delivery.StretchBytes, stored: room}
	r.follow(t, &a)
	if c.durable {
		r.stored = r.stored || a.used
		r.mark = c.journal.Mark()
	}
	if len(r.cursors) > 0 && !a.waits {
		t.Schedule(&c.task)
	}
	return len(r.cursors) > 0 || a.used && c.durable
}

// follow moves the cursors on, as far as an allowance goes.
func (r *replay) follow(t *turn.Turn, a *allowance) {
	c := r.conn
	c.server.router.Retained.Read(func(view retained.View) {
		for n := 0; n < stretchFilters && a.size > 0 && len(r.cursors) > 0; n++ {
			if !r.followOne(t, view, &r.cursors[0], a) {
				break
			}
			r.cursors = r.cursors[1:]
		}
		if a.cold {
			r.readOn(t, view)
		}
		if c.durable && !r.barred { // then only the view keeps a newer value from getting ahead
			c.journal.submit(t)
		}
	})
}

// followOne moves a cursor on, and reports whether it is done.
func (r *replay) followOne(t *turn.Turn, view retained.View, cursor *retained.Cursor, a *allowance) bool {
	c, from := r.conn, cursor.Next
	sub, _ := c.subscription(cursor.Filter)
	var declined *store.Retained
	view.Advance(cursor, func(msg *store.Retained) bool {
		if !r.offer(t, msg, &sub, a) {
			declined = msg
		}
		return declined == nil && a.size > 0
	})
	if declined != nil {
		cursor.Next, cursor.Done = declined.Topic(), false
		a.waits = true
	}
	if c.durable && (cursor.Done || cursor.Next != from) {
		progress := shard.Replayed{Session: c.self.ID, Filter: cursor.Filter, Done: cursor.Done}
		if !cursor.Done {
			progress.Next = cursor.Next
		}
		Record(&c.journal, progress)
		a.size -= int64(len(progress.Filter))
	}
	return cursor.Done
}

// isOwed reports whether a message that matches a subscription is for this subscriber.
func (r *replay) isOwed(t *turn.Turn, msg *store.Retained, sub *shard.Subscription) bool {
	out := &r.conn.out
	own := sub.Options.Has(packet.NoLocal) && msg.Origin() == out.ID
	return !own && !msg.Expired(t.Moment()) && out.MayRead([]byte(msg.Topic()))
}

// offer reports false if the subscriber cannot take a message yet, or its body has to be read.
func (r *replay) offer(t *turn.Turn, msg *store.Retained, sub *shard.Subscription, a *allowance) bool {
	c, routes := r.conn, r.conn.server.router
	qos := min(msg.QoS(), sub.Options.QoS())
	stored := qos > 0 && c.durable
	switch {
	case !r.isOwed(t, msg, sub):
		return true
	case a.closed:
		return false
	case stored && msg.Version > sub.Since:
		return true // it was queued as it was published, while the client was away
	case stored && a.stored == 0:
		return false
	}
	if body := msg.Resident(); body != nil {
		return r.send(t, body, sub, a)
	}
	body, err := r.bodies.Body(routes, msg)
	switch {
	case err != nil:
		return r.unreadable(t, err)
	case body == nil:
		a.cold = stored || c.out.MaySendAhead(t, qos) // none is read for a subscriber that is not ready
		return false
	case !r.send(t, body, sub, a):
		return false
	}
	r.bodies.Pass(routes)
	return true
}

// send reports false if there is no room for a message yet.
func (r *replay) send(t *turn.Turn, msg *store.Message, sub *shard.Subscription, a *allowance) bool {
	c, routes := r.conn, r.conn.server.router
	m := writer.Of(msg)
	body := &m.Body
	how := writer.TermsOf(body, sub.Options, sub.SubIDs)
	if body.Expires != 0 {
		body.Expires = routes.Scheduler.Time.Deadline(body.At, body.Expires)
	}
	body.At = t.Now   // its age in the queue starts here
	how.Retain = true // 3.1.1 [MQTT-3.3.1-8]
	switch {
	case how.QoS == 0 || !c.durable:
		if !c.out.SendAhead(t, &m, how) {
			return false
		}
	case !routes.Room.MayStore(body):
		r.retryAt = t.Now.Add(turn.SlowestRetry / 4)
		return false
	default:
		c.attachment.Replay(t, new(*body), how)
		a.stored--
	}
	a.size -= msg.Size()
	a.used = true
	return true
}
