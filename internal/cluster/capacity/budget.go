package capacity

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Budget is the room that publishers go by. A queue has that of the node that has least, among
// those that have most and are enough for the copies that are promised.
type Budget struct {
	view    *view.View
	storage Storage
	last    atomic.Pointer[measurement]
}

// measurement is the room of the members that the shards cannot do without.
type measurement struct {
	least      *view.Room // of those that are peers, if any are
	peerBehind bool
	// withoutOwn is the least room if the shards did without this node. It is nil if they cannot,
	// or if there would be none to spare.
	withoutOwn *view.Room
	// handingOver is set while a node that is overwhelmed still leads a shard that can do without
	// it. Publishers wait for that. If queues were taken to be full, some would drop messages.
	handingOver bool
	// This node is asked each time, if it is one of them.
	ownRoom, ownBacklog bool
}

// Room is that of [delivery.Storage], for any goroutine.
func (b *Budget) Room() (free, reserve int64) {
	free, reserve = b.storage.Room()
	switch m := b.last.Load(); {
	case m == nil:
	case m.withoutOwn != nil && free < reserve/2: // another program can fill a disk between two ticks
		return m.withoutOwn.Free, m.withoutOwn.Reserve
	case m.least != nil && (!m.ownRoom || m.least.Spare() < free-reserve):
		return m.least.Free, m.least.Reserve
	}
	return free, reserve
}

// Behind is that of [delivery.Storage], for any goroutine.
func (b *Budget) Behind() bool {
	if b.storage == nil {
		return false
	}
	m := b.last.Load()
	if m == nil {
		return b.storage.Behind()
	}
	return m.ownBacklog && b.storage.Behind() || m.peerBehind || m.handingOver
}

func (b *Budget) measure(short, unfit bool) {
	v := b.view
	needed := b.indispensable(0)
	var leaving, unfitMembers layout.Set
	for m, h := range v.Running {
		if h.Health.Overwhelmed() && !needed.Has(m) && b.leadsAny(m, h) {
			leaving.Add(m)
		}
		if h.Health.Unfit() {
			unfitMembers.Add(m)
		}
	}
	if needed&unfitMembers != 0 { // there may be nobody to hand over to
		needed |= leaving
		leaving = 0
	}
	next := &measurement{least: b.leastRoom(needed), withoutOwn: b.roomWithoutOwn(), handingOver: leaving != 0, ownRoom: true, ownBacklog: true}
	for m, h := range v.Running {
		// Any node may ask for a moment to catch up. One that keeps asking is found slow.
		if m.ID != v.Self.ID && h.Health.Behind && (needed.Has(m) || !h.Health.Unfit()) {
			next.peerBehind = true
		}
	}
	self := v.Member()
	if own := v.HeartbeatOf(self); own != nil && !needed.Has(self) && next.least != nil {
		// Nodes that are alike fill alike, and of those it is this one's room that is known best.
		room := own.Health.Room
		next.ownRoom = !short && room.Spare() > next.least.Spare()-room.Reserve/8
		next.ownBacklog = !unfit
	}
	b.last.Store(next)
}

// indispensable returns the members whose room publishers must go by. Some are counted on only
// where no other will do.
func (b *Budget) indispensable(lastResort layout.Set) (needed layout.Set) {
	type candidate struct {
		member *layout.Member
		health *view.Health
	}
	var ranked []candidate
	for m, h := range b.view.Running {
		ranked = append(ranked, candidate{member: m, health: &h.Health})
		if !guard.Rest.On() {
			needed.Add(m)
		}
	}
	slices.SortStableFunc(ranked, func(x, y candidate) int {
		return cmp.Or(
			cmp.Compare(store.Bit(lastResort.Has(x.member)), store.Bit(lastResort.Has(y.member))),
			cmp.Compare(store.Bit(x.health.Overwhelmed()), store.Bit(y.health.Overwhelmed())),
			cmp.Compare(y.health.Room.Spare(), x.health.Room.Spare()))
	})
	for group := range shard.Count {
		takingPart, missing := b.view.TakingPart(group), b.view.Quorum(group)
		for _, c := range ranked {
			if missing > 0 && takingPart.Has(c.member) {
				missing--
				needed.Add(c.member)
			}
		}
	}
	return needed
}

// leadsAny reports whether a member leads some shard.
func (b *Budget) leadsAny(m *layout.Member, h *view.Heartbeat) bool {
	for group := range shard.Count {
		if b.view.LeaderOf(group) == b.view.Peers.ByID(m.ID) && h.Replicas[group].Role >= view.Leading {
			return true
		}
	}
	return false
}

// leastRoom returns that of some members other than this one, or nil if there are none.
func (b *Budget) leastRoom(among layout.Set) (least *view.Room) {
	for m, h := range b.view.Running {
		if m.ID != b.view.Self.ID && among.Has(m) && (least == nil || h.Health.Room.Spare() < least.Spare()) {
			least = new(h.Health.Room)
		}
	}
	return least
}

func (b *Budget) roomWithoutOwn() *view.Room {
	self := b.view.Member()
	if !b.view.Hears(self) {
		return nil
	}
	needed := b.indispensable(layout.Only(self))
	least := b.leastRoom(needed)
	if needed.Has(self) || least == nil || least.Spare() <= 0 {
		return nil
	}
	return least
}
