package session

import (
	"errors"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/retained"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A replay stops at a message whose body is only on disk, as it does for a subscriber that has no
// room, and has that read with the next few. It then looks at the index afresh. So a message that
// was replaced meanwhile is never sent, and no lock is held while the disk is read.

// upcoming returns those of the next messages whose bodies are only on disk. They fit in one fetch,
// unless the first alone is larger and anyFirst is set.
func (r *replay) upcoming(t *turn.Turn, view retained.View, anyFirst bool) (cold []*store.Retained) {
	room := r.conn.server.router.FetchRoom()
	for _, cursor := range r.cursors[:min(len(r.cursors), stretchFilters)] {
		sub, _ := r.conn.subscription(cursor.Filter)
		view.Advance(&cursor, func(msg *store.Retained) bool {
			if !r.isOwed(t, msg, &sub) {
				return true
			}
			room -= int64(msg.Len())
			if msg.Resident() == nil && (room >= 0 || anyFirst && len(cold) == 0) {
				cold = append(cold, msg)
			}
			return room > 0
		})
		if room <= 0 || !cursor.Done {
			break
		}
	}
	return cold
}

// readOn reads bodies, from the message that the replay has stopped at.
func (r *replay) readOn(t *turn.Turn, view retained.View) {
	c := r.conn
	cold := r.upcoming(t, view, true)
	if len(cold) == 0 || !r.bodies.Start(t, c.server.router, &c.task, cold) {
		r.retryAt = t.Now.Add(turn.SlowestRetry / 4)
	}
}

// hasFirstBodies reports whether those for the stretch that follows a SUBACK have been read. A large
// one is left until the subscriber can take it.
func (r *replay) hasFirstBodies(t *turn.Turn) bool {
	c, routes := r.conn, r.conn.server.router
	if !r.primed && r.bodies.Idle() && routes.Retained.OnDisk() > 0 {
		routes.Retained.Read(func(view retained.View) {
			if cold := r.upcoming(t, view, false); len(cold) > 0 {
				r.bodies.Start(t, routes, &c.task, cold) // or else the stretch asks again
			}
		})
	}
	r.primed = true
	return !r.bodies.Pending()
}

// unreadable deals with a body that could not be read, and reports whether the replay may go past it.
func (r *replay) unreadable(t *turn.Turn, err error) (passed bool) {
	c := r.conn
	switch {
	case errors.Is(err, store.ErrLost):
		c.server.log.Error("a retained message is damaged, and is passed over", "client_id", c.out.ID, "error", err)
		t.Drop(tally.DroppedDamaged, c.out.ID)
		r.bodies.Pass(c.server.router)
		return true
	case errors.Is(err, store.ErrGone), errors.Is(err, store.ErrMending): // it is being replaced, or the node refilled
		r.retryAt = t.Now.Add(turn.SlowestRetry / 4)
	default:
		c.server.log.Error("cannot read a retained message; check the disk", "client_id", c.out.ID, "error", err)
		c.Kick(t, delivery.ErrUnreadable)
	}
	r.bodies.End(c.server.router)
	return false
}
