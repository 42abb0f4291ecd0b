package sim

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// tightLimits are to a message of largeSize about what the usual ones are to one of 16 MiB.
var tightLimits = cluster.Limits{LaneBytes: 32 << 10, StepBytes: 16 << 10, UnappliedBytes: 32 << 10, SmallBytes: 4 << 10}

const largeSize = 64 << 10

// pipe is a connection from a process to a machine, on which each frame waits for those before.
type pipe struct {
	busyUntil    time.Duration
	queued, most int      // bytes
	waiting      []func() // each sends its frame, once
}

// The connections to each machine.
const (
	urgentPipe = iota
	bulkPipe
)

// sender returns one of the two ways in which a process sends.
func (m *machine) sender(p *process, which int) func(address string, frame []byte) {
	return func(address string, frame []byte) {
		w, to := m.w, m.w.named(address)
		pipe, rate := &p.pipes[to.number][which], w.bandwidth[m.number][to.number]
		if rate == 0 && pipe.queued == 0 {
			w.send(m, address, frame)
			return
		}
		pipe.busyUntil = max(pipe.busyUntil, w.now)
		if rate > 0 {
			pipe.busyUntil += time.Duration(len(frame)) * time.Second / time.Duration(rate)
		}
		pipe.queued += len(frame)
		pipe.most = max(pipe.most, pipe.queued)
		leave := sync.OnceFunc(func() {
			pipe.waiting = pipe.waiting[1:]
			pipe.queued -= len(frame)
			if m.process == p {
				w.send(m, address, frame)
			}
		})
		pipe.waiting = append(pipe.waiting, leave)
		w.after(pipe.busyUntil-w.now, leave)
	}
}

// flushPipes sends at once what waits for a link that was slow. It would otherwise leave at the
// old rate, and keep that link slow for as long.
func (p *process) flushPipes() {
	for to := range p.pipes {
		for which := range p.pipes[to] {
			pipe := &p.pipes[to][which]
			for len(pipe.waiting) > 0 {
				pipe.waiting[0]()
			}
			pipe.busyUntil = 0
		}
	}
}

// narrow limits each connection to and from some machines to so many bytes a second, or with
// zero, to none.
func (w *world) narrow(rate int, some ...*machine) {
	w.trace("network", "carries %d bytes a second to and from %v", rate, some)
	for _, m := range some {
		for _, other := range w.all {
			w.bandwidth[m.number][other.number], w.bandwidth[other.number][m.number] = rate, rate
		}
	}
}

// slowLinks lets a large message take from a tick to a lease and more.
func (n *nemesis) slowLinks() {
	some := n.shuffled()[:1+n.rand.IntN(len(n.machines))]
	n.narrow(int(pick[time.Duration](n.world, 1, 4, 20)*largeSize*time.Second/n.lease), some...)
	n.lasting("slow links", func() { n.narrow(0, some...) })
}

// awayIn leaves a session that is subscribed to a topic in each shard that one of some machines serves.
func (w *world) awayIn(topic string, servers ...*machine) {
	var taken [shard.Count]bool
	for i := range 200 {
		id := fmt.Sprint("away", i)
		if part := shard.Of(id); !taken[part] && slices.Contains(servers, w.replicasOf(part)[0]) {
			taken[part] = true
			w.join(id, persistent, nil).subscribed(topic).goOffline()
		}
	}
}

// withLeases lets time pass until something is so, during which no lease may run out.
func (w *world) withLeases(what string, done func() bool) {
	const lapse = "the lease has run out, so nothing is acknowledged"
	before := w.seen[lapse]
	w.await(what, func() bool {
		if w.seen[lapse] > before {
			panic(violated(stuck, "a lease ran out before %s", what))
		}
		return done()
	})
}

var tight = setup{nodes: 3, replicas: 2, tight: true}

// Each copy of the message takes a lease to cross.
func publishOverSlowLinks(w *world) {
	w.found(tight)
	a, b := w.machines[0], w.machines[1]
	publisher := w.join("publisher", clean, a)
	w.join(w.nameAt("stored", b), persistent, b).subscribed("news/0")
	w.join("guest", clean, b).subscribed("news/0")
	w.narrow(largeSize/2, w.machines...)
	publisher.publish("news/0", 1, false, largeSize)
	w.withLeases("the message is acknowledged", publisher.idle)
}

// The majority goes on without it, so nothing but its own pace holds back what it is sent.
func outrunAFollower(w *world) {
	w.found(tight)
	a, slow := w.machines[0], w.machines[2]
	publisher := w.join(w.nameAt("publisher", a), clean, a)
	w.awayIn("news/0", a)
	w.narrow(largeSize, slow)
	publisher.publish("news/0", 1, false, largeSize)
	w.withLeases("the message is acknowledged", publisher.idle)
	if most := a.pipes[slow.number][bulkPipe].most; most > tightLimits.LaneBytes+2*largeSize {
		panic(violated(leaked, "%d bytes were queued for %s", most, slow))
	}
}

// A chunk of the image takes longer to cross than a pull waits for one.
func refillOverASlowLink(w *world) {
	w.found(tight)
	a, slow := w.machines[0], w.machines[2]
	w.join(w.nameAt("subscriber", a), persistent, a).subscribed("news/0").goOffline()
	publisher := w.join("publisher", clean, a)
	publisher.publish("news/0", 1, false, 2*largeSize)
	publisher.awaitIdle()
	w.run(w.lease)
	w.keepNoEntries()
	slow.wipe()
	w.narrow(largeSize/2, slow)
	slow.start()
	w.await("the node is refilled", w.healthy)
}

func fanOutAtOnce(w *world) {
	w.found(tight)
	a := w.machines[0]
	publisher := w.join(w.nameAt("publisher", a), clean, a)
	w.awayIn("news/0", a)
	w.run(w.tick())
	w.narrow(largeSize, w.machines...)
	before := a.local.Logged()
	publisher.publish("news/0", 1, false, largeSize)
	w.run(w.lease / 4) // in which no copy gets across
	if held := a.local.Logged() - before; held > 2*largeSize {
		panic(violated(leaked, "%s holds %d bytes that it cannot apply yet", a, held))
	}
}

func refillWithoutRoom(w *world) {
	const messages, room = 16, 1 << 20
	w.found(three)
	a, small := w.machines[0], w.machines[2]
	w.join(w.nameAt("subscriber", a), persistent, a).subscribed("news/0").goOffline()
	publisher := w.join("publisher", clean, a)
	for range messages {
		publisher.publish("news/0", 1, false, largeSize)
	}
	publisher.awaitIdle()
	w.run(w.lease)
	w.keepNoEntries()
	small.wipe()
	w.tuning = append(w.tuning, func(m *machine, cfg *config.Config) {
		if m == small {
			cfg.Persistence.MaxSize = room
		}
	})
	small.start()
	w.await("the node says that it lacks room", func() bool {
		if size := small.disk.size(); size > room/8 { // so it has begun a copy that cannot fit
			panic(violated(leaked, "%s has stored %d bytes", small, size))
		}
		status, _ := a.node.Status()
		return slices.ContainsFunc(status.Faults, func(f inspect.Fault) bool { return f.Node == small.name && f.Kind == inspect.FaultNoRoom })
	})
	w.tuning = nil
	small.crash()
	small.start()
}

// Nothing large crosses a link twice, however long it takes, and whatever carries it.
func TestSlowLinksCarryNothingTwice(t *testing.T) {
	_, v := simulate(t, 1, traceOut(), func(w *world) {
		w.found(tight)
		a, b, c := w.machines[0], w.machines[1], w.machines[2]
		publisher := w.join(w.nameAt("publisher", a), persistent, a)
		topic := w.nameAt("state/", b)
		w.join(w.nameAt("stored", b), persistent, b).subscribed("state/+").goOffline()
		w.join("guest", clean, c).subscribed("state/+")
		w.narrow(2*largeSize, w.machines...)
		before, began := w.traffic, w.now
		publisher.publish(topic, 2, true, largeSize)
		w.withLeases("the message is acknowledged", publisher.idle)
		// Each of two shards gets it and gives it to two followers, the outbox has two, and the
		// guest's node one. A node that lags may be told of what is retained, and pull it too.
		const copies = 2*3 + 2 + 1 + 3
		if sent := w.traffic - before; sent > copies*largeSize+int((w.now-began).Seconds()*(64<<10)) {
			panic(violated(leaked, "%d bytes were sent in %v", sent, w.now-began))
		}
		w.finish()
	})
	if v != nil {
		t.Error(v)
	}
}
