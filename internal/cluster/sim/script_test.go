package sim

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// What scripted runs are written in.

// found starts a cluster, and waits until each shard is served where it is placed.
func (w *world) found(s setup) {
	s.lease = 2 * time.Second
	w.build(s)
	w.awaitCalm()
}

func (w *world) awaitCalm() {
	w.await("the cluster is at rest", func() bool {
		if !w.healthy() {
			return false
		}
		for part := range shard.Count {
			if w.server(part) != w.replicasOf(part)[0] {
				return false
			}
		}
		return true
	})
}

// server returns the machine that says that it serves a shard, or nil.
func (w *world) server(part int) *machine {
	for _, m := range w.machines {
		if m.process != nil && !m.paused {
			if status, _ := m.node.Status(); len(status.Shards) > 0 && status.Shards[part].Server == m.name {
				return m
			}
		}
	}
	return nil
}

func (w *world) controlLeader() *machine {
	status, _ := w.machines[0].node.Status()
	return w.named(status.ControlLeader)
}

// nameIn returns a client id or a topic whose shard's replicas suit.
func (w *world) nameIn(prefix string, suits func(replicas []*machine) bool) string {
	for i := range 1000 {
		if name := fmt.Sprint(prefix, i); suits(w.replicasOf(shard.Of(name))) {
			return name
		}
	}
	panic("no shard suits")
}

// nameAt returns one that a machine serves.
func (w *world) nameAt(prefix string, m *machine) string {
	return w.nameIn(prefix, func(replicas []*machine) bool { return replicas[0] == m })
}

// nameNotOn returns one of which a machine has no replica.
func (w *world) nameNotOn(prefix string, m *machine) string {
	return w.nameIn(prefix, func(replicas []*machine) bool { return !slices.Contains(replicas, m) })
}

// Whether a client's session outlives its connection.
const (
	persistent = true
	clean      = false
)

func (w *world) join(id string, persistent bool, m *machine) *client {
	c := w.newClient(id, persistent)
	c.home = m
	c.connect()
	return c.awaitIdle()
}

func (c *client) awaitIdle() *client {
	c.w.await(c.id+" is answered", c.idle)
	return c
}

func (c *client) subscribed(filter string) *client {
	c.subscribe(filter)
	return c.awaitIdle()
}

func (c *client) goOffline() {
	c.asleep = true
	c.disconnect()
}

// censor loses the frames from one machine to another that hold some text. nil is any machine.
func (w *world) censor(from, to *machine, text string) {
	w.trace("network", "loses %q from %v to %v", text, from, to)
	others := w.drop
	w.drop = func(a, b *machine, frame []byte) bool {
		return (from == nil || a == from) && (to == nil || b == to) && bytes.Contains(frame, []byte(text)) || others != nil && others(a, b, frame)
	}
}

// holdBack keeps the frames that a machine sends. Releasing them ends every censorship too.
func (w *world) holdBack(m *machine) (release func()) {
	var held []func()
	w.drop = func(from, to *machine, frame []byte) bool {
		if from == m {
			held = append(held, func() { w.carry(from, to, frame) })
		}
		return from == m
	}
	return func() {
		w.drop = nil
		for _, send := range held {
			send()
		}
	}
}

// next is how the next message will begin.
func (w *world) next() string { return (&message{number: len(w.messages)}).String() }
