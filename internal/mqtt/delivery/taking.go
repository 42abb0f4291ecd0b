package delivery

import (
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
)

// Taking is a connection's [Taker], which it gets only once its persistent session has sent it
// something. The connection's lock guards it, and the zero Taking has none.
type Taking struct{ taker *Taker }

// StartFresh starts it at once, for a session that is new. self must be connected.
func (k *Taking) StartFresh(t *turn.Turn, self *Subscriber, peer *Peer, host Host) {
	if self.mayTake(peer) {
		k.taker = self.newTaker(t, host, true)
	}
}

// Sent hears of each stored delivery of the session, and times one whose answer says anything of
// the client. self must be connected.
func (k *Taking) Sent(t *turn.Turn, self *Subscriber, peer *Peer, host Host, d *writer.Delivery) {
	if d.QoS != 1 || d.Marks&writer.Again != 0 || !self.mayTake(peer) {
		return
	}
	if k.taker == nil {
		k.taker = self.newTaker(t, host, false)
	}
	if tk := k.taker; tk.probeAt == 0 {
		tk.probe, tk.probeAt = d.Serial, t.Now
	}
}

// Take sends what it can of an offer, and declines the rest. The connection must have been sent
// everything that its session has stored.
func (k *Taking) Take(t *turn.Turn, out *writer.Locked, o *Offer) {
	if k.taker == nil {
		o.Answer(Take{})
		return
	}
	k.taker.take(t, out, o, false)
}

// Answered hears of each answer to a delivery of the session, and reports whether that was never
// stored, and so needs no record.
func (k *Taking) Answered(t *turn.Turn, a Answer) (settled bool) {
	return k.taker != nil && k.taker.answered(t, a)
}

// Store proposes all that is unanswered now, so that it is ahead of any later record.
func (k *Taking) Store(t *turn.Turn) {
	if k.taker != nil {
		k.taker.storeNow(t)
	}
}

// Stop takes no more, and stores what is unanswered. It must come before the connection's last records.
func (k *Taking) Stop(t *turn.Turn) {
	if k.taker != nil {
		k.taker.stop(t)
	}
}
