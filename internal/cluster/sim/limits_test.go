package sim

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

const queueLimit = 20

// foundWithLimit founds a cluster with an offline subscriber to news/0, and a publisher on each node.
func foundWithLimit(w *world, whenFull string) (subscriber *client, publishers []*client) {
	w.tuning = append(w.tuning, func(_ *machine, cfg *config.Config) { cfg.Queues.WhenFull = whenFull })
	w.found(setup{nodes: 3, replicas: 2, maxMessages: queueLimit})
	subscriber = w.join(w.nameAt("subscriber", w.machines[0]), persistent, nil).subscribed("news/0")
	subscriber.goOffline()
	for _, m := range w.machines {
		publishers = append(publishers, w.join("publisher-"+m.name, clean, m))
	}
	return subscriber, publishers
}

// fillWhileAnotherWaits fills a queue to its limit with messages that are stored in it and not yet
// acknowledged, since each is for a second shard too, which does not hear of them for a while.
func fillWhileAnotherWaits(w *world, whenFull string) {
	subscriber, _ := foundWithLimit(w, whenFull)
	near, far := w.machines[0], w.machines[1]
	w.join(w.nameAt("other", far), persistent, far).subscribed("news/0")
	var publishers []*client
	for i := range queueLimit {
		publishers = append(publishers, w.join(fmt.Sprint("publisher", i), clean, near))
	}
	w.censor(near, far, "news/0")
	for _, c := range publishers {
		c.publish("news/0", 1, false, 0)
		w.run(5 * time.Millisecond)
	}
	w.drop = nil
	w.run(w.lease / 2)
	subscriber.asleep = false
	subscriber.connect()
	w.run(w.lease / 2)
}

// countTwice is the scenario of guard.ExactLimit.
func countTwice(w *world) { fillWhileAnotherWaits(w, config.DropNewest) }

func (w *world) dropped(reason string) (n uint64) {
	for _, m := range w.machines {
		n += m.hub.Ops.Stats().Dropped[reason]
	}
	return n
}

func TestQueueLimits(t *testing.T) {
	runScripts(t, map[string]func(*world){
		"drop-oldest drops nothing early": func(w *world) { fillWhileAnotherWaits(w, config.DropOldest) },
		"reject refuses nothing early":    func(w *world) { fillWhileAnotherWaits(w, config.Reject) },

		"three nodes fill a queue exactly": func(w *world) {
			subscriber, publishers := foundWithLimit(w, config.DropNewest)
			for _, c := range publishers {
				for range queueLimit {
					c.publish("news/0", pick[byte](w, 1, 2), false, 0)
				}
			}
			w.run(w.lease / 2)
			for _, m := range w.machines {
				session, _ := m.node.State().Client(subscriber.id)
				expect(session.Depth().Messages == queueLimit, "%s has %d messages", m, session.Depth().Messages)
			}
			expect(w.dropped("drop_newest") == 2*queueLimit, "%d drops are counted", w.dropped("drop_newest"))
			subscriber.endSession() // so that it is owed nothing
			subscriber.fresh = true
		},
	})
}

// order gives each of some members a duty, all at once and each through itself, and returns
// how many are refused.
func (w *world) order(duties map[*machine]string) (refused int) {
	answered := 0
	for _, m := range w.machines {
		if duty := duties[m]; duty != "" {
			m.node.Assign(m.name, duty, func(err error) {
				answered++
				if errors.Is(err, inspect.ErrInvalid) {
					refused++
				}
			})
		}
	}
	w.await("the orders are answered", func() bool { return answered == len(duties) })
	return refused
}

func (w *world) expectOneActive() {
	w.run(w.lease / 2)
	_, status := w.ask()
	for _, m := range status.Members {
		if m.Duty == inspect.DutyActive && m.State == inspect.MemberUp {
			return
		}
	}
	panic(violated(stuck, "no node is ready: %+v", status.Members))
}

// drainAll is the scenario of guard.LastActive.
func drainAll(w *world) {
	w.found(three)
	duties := map[*machine]string{}
	for _, m := range w.machines {
		duties[m] = inspect.DutyDrained
	}
	refused := w.order(duties)
	w.expectOneActive()
	expect(refused == 1, "%d of three drains are refused", refused)
}

func TestTheLastActiveMemberStays(t *testing.T) {
	scripts := map[string]func(*world){
		"the only other is down": func(w *world) {
			w.found(three)
			w.order(map[*machine]string{w.machines[0]: inspect.DutyDrained})
			w.machines[1].crash()
			w.run(2 * w.lease)
			expect(w.order(map[*machine]string{w.machines[2]: inspect.DutyDrained}) == 1, "it is drained")
		},
	}
	for _, last := range []string{inspect.DutyDrained, inspect.DutyLeaving} {
		scripts[fmt.Sprint("two are drained in turn, and the third is to be ", last)] = func(w *world) {
			w.found(three)
			for _, m := range w.machines[:2] {
				expect(w.order(map[*machine]string{m: inspect.DutyDrained}) == 0, "%s is not drained", m)
			}
			expect(w.order(map[*machine]string{w.machines[2]: last}) == 1, "the last is %s", last)
			w.expectOneActive()
			w.await("it serves every shard", func() bool {
				_, stats := w.machines[2].node.Status()
				return stats.ShardsServed == shard.Count
			})
		}
	}
	runScripts(t, scripts)
}
