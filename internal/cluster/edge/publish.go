package edge

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// These are an attachment as a source of messages and records.

func (a *attachment) Publish(t *turn.Turn, f *delivery.Fanout) {
	if body := &f.Publish.Body; a.mustPost(body) {
		d := a.conn.Journal().Draft()
		d.WriteOffers(t)
		shard.Add(&d.Records, &shard.Post{Publisher: a.session, Body: *body})
		d.Forwards = true
		a.wrote = 0
		f.KeepPlaces(&d.Places, body)
		return
	}
	if !f.Spread() {
		return
	}
	d := a.conn.Journal().Draft()
	d.Offer(f, a.mayOffer)
	for _, target := range f.Targets {
		if !target.Queued {
			continue
		}
		d.WriteOffers(t)
		if !d.Forwards {
			a.wrote |= 1 << target.ID.Shard()
		}
	}
	if len(f.Targets) > 0 {
		a.links.addPublish(t, &d.Proposal, f, forwarding{})
	}
}

// mayOffer is false until the connection has written to the subscriber's shard. Only then is this
// node's idea of the shard's server sure to be newer than what the client has published before, by
// other nodes. A server that has been deposed unawares would let an offer pass those messages.
func (a *attachment) mayOffer(s *delivery.Subscriber) bool {
	return a.wrote&(1<<s.ID.Shard()) != 0 && s.Far.(*farQueue).mayTake()
}

// mustPost reports whether a message goes through the outbox: it is to arrive once,
// and its publisher could send it again to another node; or it is behind such a one.
func (a *attachment) mustPost(body *store.Body) bool {
	if a.session == 0 || !guard.Outbox.On() {
		return false
	}
	committing, next := a.conn.Journal().Drafts()
	behind := committing != nil && committing.Forwards || next != nil && next.Forwards
	return body.QoS == 2 || body.QoS == 1 && behind
}

// Commit proposes even a receipt for a message that matched nothing, or that is only offered, which
// must be known to have missed no route.
func (a *attachment) Commit(t *turn.Turn, d *session.Draft, _ bool) bool {
	offering := d.TakeOffering()
	needed := !d.Empty() || d.Confirm || offering != nil || d.Receipt && guard.RoundTrip.On() || d.HasReplies() && !a.links.node.Leased(a.epoch)
	if !needed {
		return false
	}
	var who commit.Proposer = a.conn.Journal()
	if d.Forwards {
		who = &a.outbox
	}
	if offering != nil {
		offers := offering.Begin(a, who)
		for i := range offers {
			a.links.offers.send(t, a.epoch, &offers[i])
		}
		who = offering
	}
	a.Propose(t, &d.Proposal, who)
	return true
}

// Propose implements [delivery.Host]. Any goroutine may call it.
func (a *attachment) Propose(t *turn.Turn, from *delivery.Proposal, who commit.Proposer) {
	p := proposalOf(from, a.epoch)
	if len(p.Records) > 0 {
		p.ServingTerm.Shard, p.Holds = shard.Of(a.own.name), shard.Holds{ClientID: a.own.name, Holder: a.own.id}
	}
	a.links.propose(t, p, who)
}

// Believes implements [delivery.Host]. By now a majority has confirmed this node's list of epochs. One
// that is not on it may have lost the session to another connection before the message was published.
func (a *attachment) Believes(take delivery.Take) bool { return a.links.isLive(take.By) }
