package edge

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// recallAfter is how often a node looks for offers that have had no answer since it last did.
const recallAfter = 250 * time.Millisecond

// offers are those of this node's publishers. Each goes to the server of its session, which passes it on
// behind all that the session has stored. The connection's node answers, and no Raft group hears of it.
//
//	publisher's node ── offer ──► session's server ── offer ──► connection's node
//	        ▲───────────────────────── take ─────────────────────────┘
//
// If either of those nodes dies, there may be no answer, and the messages have to be written. But a
// connection that has been sent them must not get them again, and this node does not know where that
// is. So it first *recalls* its offers from every node. Each takes none of them from then on, and says
// so behind its answers to those that it had.
type offers struct {
	*view
	holders *holders

	mu       sync.Mutex
	open     map[uint64]*delivery.Offer // by number
	last     uint64
	newest   uint64 // the newest epoch that may take any of them
	seen     uint64 // the last, as of the last look
	lookedAt clock.Time

	recalling bool
	recalled  uint64   // the last offer that is being
	silent    []uint64 // the epochs that have yet to say so
}

// send makes an offer, for a connection of an epoch.
func (all *offers) send(t *turn.Turn, epoch uint64, o *delivery.Offer) {
	server := all.nodeOf(o.To.ID)
	reachable := server != 0 && all.node.Backlog(server) < maxBacklog
	all.mu.Lock()
	if !reachable || all.recalling || all.epoch.Load() != epoch {
		all.mu.Unlock()
		o.Answer(delivery.Take{})
		return
	}
	all.last++
	for _, live := range *all.live.Load() {
		all.newest = max(all.newest, live)
	}
	all.open[all.last] = o
	buffer := batches.Get().(*[]byte)
	message := store.AppendUint((*buffer)[:0], kindOffer, uint64(o.To.ID), all.last, all.newest)
	for i := range o.Messages { // with the lock, since a recall could end the offer
		m := &o.Messages[i]
		message = append(appendMessage(message, &m.Body, m.Terms), m.Body.Payload...)
	}
	all.mu.Unlock()

	if server == epoch {
		d := store.NewDecoder(message[1:])
		all.holders.onOffer(t, epoch, &d)
	} else {
		all.node.Send(epoch, server, message, nil)
	}
	*buffer = message
	batches.Put(buffer)
}

// sendTake answers the offer of any node.
func (all *offers) sendTake(from, to, number uint64, take delivery.Take) {
	if to == from {
		all.settle(from, number, take)
		return
	}
	var room [32]byte
	all.node.Send(from, to, store.AppendUint(room[:0], kindTake, number, uint64(take.Safe), uint64(take.Elided)), nil)
}

func (all *offers) onTake(from uint64, d *store.Decoder) {
	number, safe, elided := d.Uint(), d.Uint(), d.Uint()
	if d.Err() != nil || elided > safe || safe > delivery.MaxProposal {
		d.Fail()
		return
	}
	all.settle(from, number, delivery.Take{Safe: int(safe), Elided: int(elided)})
}

func (all *offers) settle(from, number uint64, take delivery.Take) {
	all.mu.Lock()
	o := all.open[number]
	delete(all.open, number)
	all.mu.Unlock()
	if o == nil {
		return
	}
	if take.Safe > len(o.Messages) {
		take = delivery.Take{}
	}
	take.By = from
	o.To.Far.(*farQueue).answered(take.Safe == len(o.Messages))
	o.Answer(take)
}

// tick recalls the offers if any is overdue.
func (all *offers) tick(t *turn.Turn) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if !t.IsTimeAgain(&all.lookedAt, recallAfter) {
		return
	}
	for number := range all.open {
		if number <= all.seen {
			all.recall()
			break
		}
	}
	all.seen = all.last
}

// expelled follows the end of some epoch, which may have had offers.
func (all *offers) expelled() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.silent = slices.DeleteFunc(all.silent, func(epoch uint64) bool { return !all.isLive(epoch) })
	all.endRecall()
	if len(all.open) > 0 {
		all.recall()
	}
}

func (all *offers) recall() {
	if all.recalling {
		return
	}
	all.recalling, all.recalled = true, all.last
	for _, epoch := range *all.live.Load() {
		if epoch <= all.newest && guard.Recall.On() {
			all.silent = append(all.silent, epoch)
			all.tell(all.epoch.Load(), epoch, &edgepb.Message{Body: &edgepb.Message_Recall{Recall: all.recalled}})
		}
	}
	all.endRecall()
}

func (all *offers) onRecalled(from, upTo uint64) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if upTo == all.recalled {
		all.silent = slices.DeleteFunc(all.silent, func(epoch uint64) bool { return epoch == from })
		all.endRecall()
	}
}

// endRecall declines what is left of the recalled offers, if every node has answered.
func (all *offers) endRecall() {
	if len(all.silent) == 0 && all.recalling {
		all.recalling = false
		all.decline(all.recalled)
	}
}

// leave follows the end of the node's own epoch. The offers then fail to be written.
func (all *offers) leave() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.recalling, all.silent = false, nil
	all.decline(all.last)
}

func (all *offers) decline(upTo uint64) {
	for _, number := range slices.Sorted(maps.Keys(all.open)) {
		if o := all.open[number]; number <= upTo {
			delete(all.open, number)
			o.Answer(delivery.Take{})
		}
	}
}
