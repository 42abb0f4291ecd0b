package delivery

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// sendGate keeps a session's QoS 2 deliveries back until the records that gave them their packet
// ids are synced, where commits are not. Those may be of any kind: a PUBACK that makes room in
// the window is enough. Were they lost, the message would be sent again under another id, and
// another under this one.
type sendGate struct {
	feeder  *Feeder
	synced  atomic.Uint64 // the serial before which deliveries may go
	asked   shard.Serial  // what that will be after the sync
	waiting atomic.Bool
	failed  atomic.Bool
}

// unsynced reports whether a delivery must wait at the gate.
func (f *Feeder) unsynced(d *shard.Delivery) bool {
	return d.QoS == 2 && f.router.Syncer != nil && (f.gate == nil || uint64(d.Serial) >= f.gate.synced.Load())
}

// askForSync has the task woken once all that is now in the window may be sent.
func (r *round) askForSync(from shard.Serial) {
	if r.gate == nil {
		r.gate = &sendGate{feeder: r.Feeder}
	}
	g := r.gate
	if g.waiting.Swap(true) {
		return
	}
	r.session.Deliveries(from, func(d *shard.Delivery, _ bool) bool {
		g.asked = d.Serial + 1
		return true
	})
	r.router.Syncer.Await(g)
	r.t.HandOff()
}

// Committed implements [commit.Proposer]. If storage has failed, the gate stays shut.
func (g *sendGate) Committed(err error) {
	if err == nil {
		g.synced.Store(uint64(g.asked))
		g.waiting.Store(false)
	} else {
		g.failed.Store(true)
	}
	g.feeder.router.Scheduler.Wake(g.feeder.task)
}
