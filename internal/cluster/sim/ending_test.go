package sim

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// finish ends every fault, and checks that the cluster recovers, owes nothing, agrees
// with itself, and once its clients have left, keeps nothing of theirs.
func (w *world) finish() {
	w.heal()
	w.audit()
	w.run(4 * w.tick()) // for what is sent again
	w.settle(w.unhealthy, w.unanswered, w.unfenced)
	for _, end := range w.endings {
		end()
	}
	w.settle(w.unanswered)
	for _, c := range w.clients {
		c.publish(pick(w, topics...), 1+byte(w.rand.IntN(2)), false, 0)
	}
	w.settle(w.unhealthy, w.unanswered, w.missing, w.unwanted, w.undrained, w.disagreement)

	w.trace("world", "the clients leave")
	for _, c := range w.clients {
		c.disconnect()
		c.persistent, c.hasWill = false, false
	}
	w.settle(w.unanswered)
	for _, c := range w.clients {
		c.asleep = true
		c.disconnect()
	}
	w.settle(w.unhealthy, w.leftovers)
	w.audit()
}

func (w *world) heal() {
	w.trace("world", "HEALS")
	w.network, w.healed = calm(), true
	w.noBroadcast, w.noAntiEntropy = false, false
	w.keepEntries()
	for _, m := range w.all {
		m.failing = nil
		m.freeDisk()
		m.cure()
		m.resume()
		m.setClock(0)
		m.start()
		if m.process != nil {
			m.flushPipes()
		}
	}
	if staying := w.staying(); !slices.ContainsFunc(staying, func(m *machine) bool { return m.duty != inspect.DutyDrained }) {
		w.assign(staying[0], inspect.DutyActive) // or none would be ready
	}
	for _, c := range w.clients {
		c.asleep = false
		c.connect()
	}
}

func (m *machine) freeDisk() {
	if m.disk.full {
		m.w.trace(m.name, "HAS ROOM")
		m.disk.full = false
		m.keepUp() // which measures it
	}
}

// seatWait is longer than the seat of a clean session waits for its member.
const seatWait = 31 * time.Second

// settle lets time pass until none of some checks objects.
func (w *world) settle(checks ...func() *violation) {
	began, skipped := w.now, w.now
	for round := 1; ; round++ {
		var v *violation
		for _, check := range checks {
			if v = check(); v != nil {
				break
			}
		}
		if v == nil {
			return
		}
		if w.now > began+w.patience() {
			panic(v)
		}
		// Nobody waits for a seat to expire, but a publisher may if its group is full.
		if v.kind == stuck && (w.maxMessages == 0 || !w.healthy()) {
			skipped = w.now
		} else if w.now > skipped+w.lease/4 {
			w.trace("world", "skips %v, as %v", seatWait, v)
			w.skip(seatWait)
			skipped = w.now + 2*w.lease
		}
		for _, m := range w.machines {
			if m.start(); round%20 == 0 { // It may have been on its way down.
				m.keepUp()
			}
		}
		w.run(w.tick())
	}
}

func (w *world) healthy() bool { return w.unhealthy() == nil }

func (w *world) unhealthy() *violation {
	for _, m := range w.machines {
		if m.process == nil {
			return violated(stuck, "%s is down", m)
		}
		if v := m.unscrubbed(); v != nil {
			return v
		}
		status, _ := m.node.Status()
		if !status.Healthy {
			return violated(stuck, "%s is not healthy: %s", m, strings.Join(status.Problems, "; "))
		}
		m.clusterID = status.ID
	}
	return w.unmanaged()
}

func (w *world) unanswered() *violation {
	for _, c := range w.clients {
		switch {
		case !c.online():
			return violated(stuck, "%s is not let in", c.id)
		case !c.idle():
			return violated(stuck, "%s is not answered", c.conn.name)
		case len(c.ghosts) > 0:
			return violated(twoLive, "%s is never closed", c.ghosts[0].name)
		}
	}
	return nil
}

func (w *world) undrained() *violation {
	for _, m := range w.machines {
		for part := range shard.Count {
			for _, q := range m.node.State().Queues(part, nil) {
				if n := q.Depth().Messages; n > 0 {
					return violated(leaked, "%d messages stay queued for %q on %s", n, q.Name(), m)
				}
			}
		}
	}
	return nil
}

func (m *machine) retained(filter string) map[string]string {
	all := map[string]string{}
	if err := m.hub.Ops.Retained(context.Background(), filter, "", func(r *inspect.Message) bool {
		all[string(r.Topic)] = string(r.Payload)
		return true
	}); err != nil {
		panic(err)
	}
	return all
}

// replicasOf returns the machines that hold a shard, the preferred leader first.
func (w *world) replicasOf(part int) (all []*machine) {
	for _, m := range w.machines {
		if m.process != nil && m.node.Ready() {
			status, _ := m.node.Status()
			for _, name := range status.Shards[part].Replicas {
				all = append(all, w.named(name))
			}
			break
		}
	}
	return all
}

// image returns a machine's replica of a shard.
func (m *machine) image(part int) (image []byte) {
	x := m.node.State().Export(part)
	defer x.Close()
	for last := false; !last; {
		chunk, end, err := x.Next()
		if err != nil {
			panic(err)
		}
		image, last = append(image, chunk...), end
	}
	d := store.NewDecoder(image)
	_, _, _ = d.Uint(), d.Uint(), d.Uint() // up to the last id, which is the node's own
	return d.Rest()
}

func (w *world) disagreement() *violation {
	first := w.machines[0]
	stored := first.retained("#")
	for _, m := range w.machines[1:] {
		if !maps.Equal(stored, m.retained("#")) {
			return violated(diverged, "%s and %s have different retained messages", first, m)
		}
	}
	for part := range shard.Count {
		replicas := w.replicasOf(part)
		for _, m := range replicas[1:] {
			if a, b := replicas[0].image(part), m.image(part); !bytes.Equal(a, b) {
				return violated(diverged, "shard %d is\n%.400q on %s, and\n%.400q on %s", part, a, replicas[0], b, m)
			}
		}
	}
	return w.checkRetained(stored)
}

func (w *world) leftovers() *violation {
	for _, m := range w.machines {
		state, stats := m.node.State(), m.hub.Ops.Stats()
		for part := range shard.Count {
			_, forwarded, posted := state.Outbox(part, 0, 0, nil)
			if ids, queues := state.ClientIDs(part), state.Queues(part, nil); len(ids)+len(queues) > 0 || forwarded != posted {
				return violated(leaked, "shard %d on %s keeps %q, %d queues and %d items of its outbox", part, m, ids, len(queues), posted-forwarded)
			}
		}
		open := slices.ContainsFunc(m.sockets, func(s *socket) bool { return !s.closed })
		if open || stats.Connected != 0 || stats.Routes != 0 || stats.QueueBytes != 0 || stats.PartialBytes != 0 || m.node.Pending() != 0 {
			return violated(leaked, "%s keeps %d connections (open: %t), %d routes, and %d queued, %d held and %d proposed bytes",
				m, stats.Connected, open, stats.Routes, stats.QueueBytes, stats.PartialBytes, m.node.Pending())
		}
		if stats.RouteBytes != 0 || stats.SessionBytes != 0 || stats.WillBytes != 0 || stats.ConnectionBytes != 0 {
			return violated(leaked, "%s counts %d bytes of routes, %d of sessions, %d of wills and %d of connections",
				m, stats.RouteBytes, stats.SessionBytes, stats.WillBytes, stats.ConnectionBytes)
		}
	}
	return nil
}
