package sim

import (
	"context"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// atOnce is the context of an operator who gives an order and does not wait for it.
var atOnce = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// work is a topic that one client reads, or a group of two. Each message that is acknowledged must
// be delivered, or be a dead letter for a reason that fits it, or have been purged.
type work struct {
	*world
	topic     string
	queues    []string
	consumers []*client
	publisher *client

	// fits reports whether a message can rightly be a dead letter for a reason.
	fits   func(m *message, reason string) bool
	mended bool // the consumers take everything
	purged func(*message) bool
}

func (w *world) newWork(topic string, qos byte, shared bool) *work {
	k := &work{world: w, topic: topic, purged: func(*message) bool { return false }}
	filter, prefixes := topic, []string{topic}
	if shared {
		filter, prefixes = "$share/workers/"+topic, []string{topic + "-a", topic + "-b"}
		k.queues = []string{filter}
	}
	for _, prefix := range prefixes {
		c := w.consumer(prefix, filter, qos)
		c.unordered = true // a retry puts a message at the back
		c.excused = func(m *message) bool { return k.purged(m) }
		k.consumers, k.queues = append(k.consumers, c), append(k.queues, c.id)
	}
	k.publisher = w.feed(topic)
	return k
}

func (k *work) delivered(m *message) bool { return m.shared > 0 || k.consumers[0].session.got[m].live }

// order has the operator do something to one of the queues now and then, until the world heals.
func (k *work) order(do func(m *machine, queue string)) {
	k.repeat(k.lease, func() {
		queue := pick(k.world, k.queues...)
		k.atServer(queue, func(m *machine) { do(m, queue) })
	})
}

func (k *work) retrySome(m *machine, queue string) {
	position := pick[int64](k.world, inspect.All, 0, 1, 2)
	k.trace(m.name, "is to retry the dead letter at %d of %s", position, queue)
	_, _ = m.hub.Ops.Retry(atOnce, queue, position) // there may be none
}

// deadLetters returns them with their reasons, as an operator sees them.
func (k *work) deadLetters() map[*message]string {
	dead := map[*message]string{}
	for _, queue := range k.queues {
		k.atServer(queue, func(at *machine) {
			_ = at.hub.Ops.BrowseDead(context.Background(), queue, 0, func(shown *inspect.Message) bool { // it may have just moved
				if shown.Problem != "" {
					return true
				}
				m, reason := k.messageOf(shown.Payload), shown.DeadLetter.Reason
				if !k.fits(m, reason) {
					panic(violated(broken, "%v is a dead letter of %s, for the reason %s", m, queue, reason))
				}
				dead[m] = reason
				return true
			})
		})
	}
	return dead
}

// unaccounted objects to an acknowledged message that is neither delivered, dead nor purged.
func (k *work) unaccounted() *violation {
	dead := k.deadLetters()
	for _, m := range k.on(k.topic) {
		if m.acked != 0 && !k.delivered(m) && dead[m] == "" && !k.purged(m) {
			return violated(lost, "%v on %s is neither delivered nor a dead letter", m, k.topic)
		}
	}
	return nil
}

// end checks the account, and then has the dead letters purged, or the consumers mended and the
// dead letters retried. The ledger sees to it that the rest arrive.
func (k *work) end() {
	k.settle(k.unhealthy, k.drained(k.queues...), k.unaccounted)
	dead := k.deadLetters()
	for _, reason := range dead {
		k.seen["dead letter: "+reason]++
	}
	purge, purgedEarlier := k.oneIn(3), k.purged
	if purge {
		k.purged = func(m *message) bool { return dead[m] != "" || purgedEarlier(m) }
	}
	k.mended = true
	k.settle(func() *violation {
		for _, queue := range k.queues {
			if v := k.dispose(queue, purge); v != nil {
				return v
			}
		}
		return nil
	})
}

// dispose objects, and gives the order again, while a queue has dead letters.
func (k *work) dispose(queue string, purge bool) *violation {
	if !slices.ContainsFunc(k.machines, func(m *machine) bool { q := m.queue(queue); return q != nil && q.DeadLetters().Messages > 0 }) {
		return nil
	}
	k.atServer(queue, func(m *machine) {
		if purge {
			_, _ = m.hub.Ops.PurgeDead(atOnce, queue)
		} else {
			_, _ = m.hub.Ops.Retry(atOnce, queue, inspect.All)
		}
	})
	return violated(stuck, "%s keeps its dead letters", queue)
}

// refusingConsumer answers some messages with an error, while an operator retries them, and
// perhaps purges them.
func refusingConsumer(w *world) func() {
	w.keepDeadLetters("refusable", 0)
	return func() {
		k, refused := w.newWork("refusable", pick[byte](w, 1, 2), w.oneIn(2)), map[*message]bool{}
		k.fits = func(m *message, reason string) bool { return reason == shard.Refused.String() && refused[m] }
		for _, c := range k.consumers {
			w.unsettle(c)
			c.declines = func(m *message, p *packet.Publish) bool {
				if k.mended || m.number%3 != 0 {
					return false
				}
				refused[m] = true
				c.conn.send(&packet.Ack{Type: packet.PUBACK + packet.Type(p.QoS-1), ID: p.ID, Code: packet.UnspecifiedError})
				return true
			}
		}
		k.order(k.retrySome)
		if w.oneIn(3) {
			k.order(func(m *machine, queue string) {
				w.trace(m.name, "is to purge the dead letters of %s", queue)
				k.purged = func(m *message) bool { return refused[m] }
				_, _ = m.hub.Ops.PurgeDead(atOnce, queue)
			})
		}
		w.endings = append(w.endings, k.end)
	}
}

// poisonedConsumer hangs up whenever it is sent one of a few messages.
func poisonedConsumer(w *world) func() {
	w.keepDeadLetters("poisoned", 1+w.rand.IntN(3))
	return func() {
		k, poison := w.newWork("poisoned", pick[byte](w, 1, 2), w.oneIn(2)), map[*message]bool{}
		k.fits = func(m *message, reason string) bool { return reason == shard.Poison.String() && poison[m] }
		w.repeat(2*w.lease, func() {
			if k.publisher.online() && len(poison) < 2 {
				poison[k.publisher.publish(k.topic, pick[byte](w, 1, 2), false, 0)] = true
			}
		})
		for _, c := range k.consumers {
			c.declines = func(m *message, _ *packet.Publish) bool {
				if k.mended || !poison[m] {
					return false
				}
				c.hangUp()
				return true
			}
		}
		// A message is set aside only once a later one has succeeded.
		var trickle func()
		trickle = func() {
			if w.healed && k.publisher.idle() {
				k.publisher.publish(k.topic, 1, false, 0)
			}
			if !k.mended {
				w.after(w.lease, trickle)
			}
		}
		trickle()
		w.endings = append(w.endings, k.end)
	}
}

// meddlingOperator sets aside and retries any message of a consumer that is often away. That
// can repeat one that is in flight, so they are of QoS 1.
func meddlingOperator(w *world) func() {
	w.keepDeadLetters("meddled", 0)
	return func() {
		k := w.newWork("meddled", 1, w.oneIn(2))
		k.fits = func(_ *message, reason string) bool { return reason == shard.ByOperator.String() }
		for _, c := range k.consumers {
			w.nap(c)
		}
		setAside := func(m *machine, queue string) {
			position := int64(w.rand.IntN(4))
			w.trace(m.name, "is to set aside the message at %d of %s", position, queue)
			_, _ = m.hub.Ops.SetAside(atOnce, queue, position) // there may be none
		}
		k.order(setAside)
		k.order(setAside)
		k.order(k.retrySome)
		w.endings = append(w.endings, k.end)
	}
}

// purgeAbandoned is the operator's answer, once the world has healed, to a group that is full of
// what its former members took to their end. The ledger expects none of those.
func (w *world) purgeAbandoned() {
	w.after(w.lease, w.purgeAbandoned)
	if !w.healed {
		return
	}
	for _, group := range groups {
		w.atServer(group, func(m *machine) {
			q := m.queue(group)
			if q != nil && q.DeadLetters().Messages > 0 && q.DeadByReason()[shard.Abandoned] == q.DeadLetters().Messages {
				_, _ = m.hub.Ops.PurgeDead(atOnce, group)
			}
		})
	}
}
