package registry

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// opening is the room that has been taken for a connection whose records are being committed.
type opening struct {
	promised quota.Promises
	window   delivery.WindowGrant
	stored   bool
}

func (o *opening) release(routes *delivery.Router) {
	o.promised.Release(routes.Quotas)
	o.window.Release(routes)
}

// admitFirst gives the client id to the first in line, and records its session and its will.
func (cl *client) admitFirst(t *turn.Turn, failed bool) {
	first := cl.waiting[0]
	cl.waiting = cl.waiting[1:]
	if len(cl.waiting) == 0 {
		cl.waiting = nil
	}
	var p delivery.Proposal
	o, refusal := new(opening), delivery.ErrStorage
	if !failed {
		refusal = cl.open(t, first.request, o, &p.Records)
	}
	if refusal != nil {
		first.Refused(t, refusal)
		cl.storing = true // so that it stays, for the next run to see to what is left
		t.Schedule(&cl.task)
		return
	}
	cl.holder, first.opening = first, o
	o.stored = !p.Empty()
	if o.stored {
		cl.store(t, &p)
	} else {
		cl.answer(t, false)
	}
}

// open makes the records of a request, or says why it cannot be granted.
func (cl *client) open(t *turn.Turn, req *Request, o *opening, records *shard.Records) *packet.Error {
	routes := cl.registry.router
	old, oldWill := routes.State.Client(cl.id)
	resume := old != nil && !req.CleanStart // [MQTT-3.1.2-4] [MQTT-3.1.2-5]
	durable := resume || req.Expiry > 0
	stored := durable || shard.IsSeat(cl.id)
	if refusal := cl.takeRoom(req, o, durable, old); refusal != nil {
		return refusal
	}
	if old != nil && !stored {
		shard.Add(records, shard.End{Session: old.ID()})
	}
	sameUser := resume && routes.State.Profile(cl.id).User == req.Peer.User // which the session keeps stored
	if !sameUser && (stored || req.Will != nil || req.Claim != nil) {
		cl.registry.AddUser(records, cl.id, req.Peer.User)
	}
	if stored {
		r := shard.Open{ClientID: cl.id, Durable: durable, Expiry: req.Expiry, Window: o.window.Open(routes, req.Peer.Window)}
		if resume {
			r.Session = old.ID()
		} else {
			r.Session = routes.State.NewID(cl.id)
		}
		shard.Add(records, r)
	}
	if durable {
		cl.registry.History.Note(t, records, cl.id, shard.Event{
			Kind: shard.Connected, At: routes.Scheduler.Time.Wall(t.Now), Remote: req.Peer.Remote, Node: req.Node,
		})
	}
	records.Bytes = append(records.Bytes, req.Claim...) // before the will goes, which would take the user along
	if req.Will != nil {
		records.Bytes = append(records.Bytes, req.Will...)
	} else if oldWill != nil { // [MQTT-3.1.3-9]
		shard.Add(records, shard.ClearWill{ClientID: cl.id})
	}
	return nil
}

// takeRoom is for what a request adds to the stored sessions and their users.
func (cl *client) takeRoom(req *Request, o *opening, durable bool, old *shard.Session) *packet.Error {
	routes := cl.registry.router
	if req.Peer.Internal || shard.IsSeat(cl.id) || !durable && req.Will == nil {
		return nil
	}
	growth := req.Peer.User.Bytes() - routes.State.Profile(cl.id).User.Bytes()
	if durable && old == nil {
		if most := routes.Limits.MaxSessions; routes.State.Sessions() >= int64(most) {
			return packet.Errorf(packet.QuotaExceeded, "the broker is at its limit of %d sessions", most)
		}
		growth += shard.SessionBytes(cl.id)
	}
	return o.promised.Take(routes.Quotas, quota.Sessions, 0, growth)
}

// answer tells the holder how its records have fared.
func (cl *client) answer(t *turn.Turn, failed bool) {
	routes, holder := cl.registry.router, cl.holder
	o := holder.opening
	holder.opening, holder.request = nil, nil
	if failed {
		o.release(routes)
		cl.holder = nil
		holder.Refused(t, delivery.ErrStorage)
		return
	}
	o.promised.Release(routes.Quotas)
	stored, _ := routes.State.Client(cl.id)
	holder.Granted(t, Grant{Session: stored, Window: o.window, Stored: o.stored})
}

// AddUser must come before the records that store a client's session, will or claim.
func (r *Registry) AddUser(records *shard.Records, clientID string, user shard.User) {
	if user != (shard.User{}) || r.router.State.Profile(clientID).User != user {
		shard.Add(records, shard.Own{ClientID: clientID, User: user})
	}
}
