package edge

import (
	"maps"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// offered are the [offers] that this node's connections have, and have yet to answer.
type offered struct {
	*view
	links  *links
	offers *offers

	mu       sync.Mutex // held while an answer is sent, so that none follows the end of its recall
	byOrigin map[uint64]*origin
}

// origin is the epoch that has made some.
type origin struct {
	recalled uint64 // the last offer that it has
	// The unanswered ones up to that, and after it.
	owed, later int
}

// incoming is one of them.
type incoming struct {
	delivery.Offer
	all    *offered
	epoch  uint64 // in which it came
	from   uint64
	origin *origin
	number uint64
	bytes  []byte // which its messages refer to
}

var incomings = sync.Pool{New: func() any { return new(incoming) }}

// onOffered takes an offer that a session's server has passed on.
func (of *offered) onOffered(t *turn.Turn, d *store.Decoder) {
	l, ticket := of.links.find(shard.ID(d.Uint())), d.Uint()
	epoch, from, number, newest := of.epoch.Load(), d.Uint(), d.Uint(), d.Uint()
	if d.Err() != nil {
		return
	}
	var self *delivery.Subscriber
	if l != nil && l.source == writer.Own {
		self = l.owner.self.Load()
	}
	// An epoch that is newer than the offer knows of would be left out of its recall.
	if self == nil || !self.TakesOffers(t.Now, false) || epoch > newest || !of.isLive(from) {
		of.offers.sendTake(epoch, from, number, delivery.Take{})
		return
	}
	in := incomings.Get().(*incoming)
	in.all, in.epoch, in.from, in.number, in.Maker = of, epoch, from, number, in
	in.bytes = append(in.bytes[:0], d.Rest()...)
	switch {
	case !in.decode():
		d.Fail()
	case !of.admit(in):
		of.offers.sendTake(epoch, from, number, delivery.Take{})
	case !l.onOffer(t, ticket, &in.Offer):
		in.Answer(delivery.Take{})
	}
}

func (in *incoming) decode() bool {
	d := store.NewDecoder(in.bytes)
	for d.More() {
		var m delivery.Offered
		m.Terms = decodeMessage(&d, &m.Body)
		if m.Terms.QoS != 1 {
			d.Fail()
		}
		in.Messages = append(in.Messages, m)
	}
	return d.Err() == nil
}

func (of *offered) originOf(epoch uint64) *origin {
	o := of.byOrigin[epoch]
	if o == nil {
		o = new(origin)
		of.byOrigin[epoch] = o
	}
	return o
}

// admit counts an offer, unless it has been recalled.
func (of *offered) admit(in *incoming) bool {
	of.mu.Lock()
	defer of.mu.Unlock()
	in.origin = of.originOf(in.from)
	if in.number <= in.origin.recalled {
		return false
	}
	in.origin.later++
	return true
}

// Answered implements the maker of a [delivery.Offer].
func (in *incoming) Answered(*delivery.Offer) {
	of, o := in.all, in.origin
	of.mu.Lock()
	of.offers.sendTake(in.epoch, in.from, in.number, in.Take)
	if in.number > o.recalled {
		o.later--
	} else {
		o.owed--
		of.confirm(in.epoch, in.from, o)
	}
	of.mu.Unlock()
	clear(in.Messages)
	*in = incoming{Offer: delivery.Offer{Messages: in.Messages[:0]}, bytes: in.bytes}
	incomings.Put(in)
}

// onRecall takes no more of an epoch's offers up to a number. It has none beyond that, since an
// epoch makes no offers while it recalls.
func (of *offered) onRecall(from, upTo uint64) {
	of.mu.Lock()
	defer of.mu.Unlock()
	o := of.originOf(from)
	o.recalled = max(o.recalled, upTo)
	o.owed, o.later = o.owed+o.later, 0
	of.confirm(of.epoch.Load(), from, o)
}

func (of *offered) confirm(epoch, to uint64, o *origin) {
	if o.owed == 0 {
		of.tell(epoch, to, &edgepb.Message{Body: &edgepb.Message_Recalled{Recalled: o.recalled}})
	}
}

// forget drops the epochs that have ended, or if this node's has, all.
func (of *offered) forget() {
	of.mu.Lock()
	defer of.mu.Unlock()
	maps.DeleteFunc(of.byOrigin, func(epoch uint64, _ *origin) bool { return !of.isLive(epoch) || of.epoch.Load() == 0 })
}
