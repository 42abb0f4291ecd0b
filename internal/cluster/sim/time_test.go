package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// wakeBehindItsLease has a node sleep through its expulsion, with every clock that it has.
func wakeBehindItsLease(w *world) {
	w.found(three)
	a, b, _ := w.followerAndOthers()
	publisher, subscriber := w.join("publisher", clean, a), w.join(w.nameAt("subscriber", b), persistent, b)
	a.suspend(true)
	w.isolate(a)
	subscriber.subscribed("news/1")
	a.resume()
	publisher.publishIfOnline("news/1")
}

// stock is a session, and a message for another, which have the same time to live.
type stock struct {
	*world
	name  string
	lasts time.Duration
}

func (w *world) stock(name string, lasts time.Duration) stock {
	w.call(name, lasts, isAnswer, subscribeTo("none"))
	w.call(name+"-queue", 50*year, isAnswer, subscribeTo(name))
	w.call("grocer", 0, isAnswer, publishTo(name, "fruit", lasts))
	w.run(2 * time.Second) // for the time to be committed
	return stock{world: w, name: name, lasts: lasts}
}

func (s stock) left() (session, message bool) {
	for _, m := range s.replicasOf(shard.Of(s.name)) {
		if m.process != nil {
			found, _ := m.node.State().Client(s.name)
			session = session || found != nil
		}
	}
	return session, s.depth(s.name+"-queue") > 0
}

func (s stock) mustBeKept() {
	s.run(4 * time.Second) // for a round of all queues
	if session, message := s.left(); !session || !message {
		panic(violated(lost, "of what was to last %v, the session is there: %t, and the message: %t", s.lasts, session, message))
	}
}

func (s stock) mustExpire() {
	s.await(s.name+" expires", func() bool {
		session, message := s.left()
		return !session && !message
	})
	s.resumes(s.name + "-queue")
}

// outage stops every machine for a time, and starts some with their clocks off by so much each.
func (w *world) outage(d time.Duration, offs ...time.Duration) {
	for _, m := range w.machines {
		m.crash()
	}
	w.skip(d)
	for i, off := range offs {
		w.machines[i].setClock(off)
		w.machines[i].start()
	}
	w.await("every shard is served", func() bool {
		for part := range shard.Count {
			if w.server(part) == nil {
				return false
			}
		}
		return true
	})
}

// pass is skip, with time for the cluster to take note.
func (w *world) pass(d time.Duration) {
	w.skip(d)
	w.run(w.lease)
}

// mustName waits until every machine that runs says that just these have odd clocks.
func (w *world) mustName(cause string, odd ...*machine) {
	w.await("the odd clocks are named", func() bool {
		for _, m := range w.machines {
			if m.process == nil {
				continue
			}
			status, _ := m.node.Status()
			named := slices.DeleteFunc(slices.Clone(status.Faults), func(f inspect.Fault) bool {
				return f.Kind != inspect.FaultClock || !strings.Contains(f.Cause, cause) || !slices.Contains(odd, w.named(f.Node))
			})
			if len(named) != len(odd) || len(status.Faults) != len(odd) || status.Healthy && len(odd) > 0 {
				return false
			}
		}
		return true
	})
}

// leadWithAClockAhead restarts all. The first machine stands for control leader before the others.
func leadWithAClockAhead(w *world) {
	w.found(three)
	s := w.stock("stock", 30*time.Minute)
	w.outage(time.Minute, pick(w, 50*time.Minute, year), 0, 0)
	w.pass(clock.Grace + time.Minute)
	s.mustBeKept()
	w.mustName("ahead of the majority's", w.machines[0])
	w.pass(14 * time.Minute)
	s.mustExpire()
}

// compactByAWrongClock has a node's monotonic clock leap past the expiry of all that it holds.
func compactByAWrongClock(w *world) {
	w.found(three)
	m := pick(w, w.machines...)
	w.join("subscriber", persistent, nil).subscribed("news/0").goOffline()
	publisher := w.join("publisher", clean, w.except(m)[0])
	var stored []*message
	for range 8 {
		stored = append(stored, publisher.publish("news/0", 1, false, segmentBytes/2))
		publisher.awaitIdle()
	}
	w.run(w.lease)
	m.keepUp()
	if w.oneIn(2) {
		w.isolate(m)
	}
	m.clock.started -= 2 * expiry * time.Second
	for range 8 {
		m.keepUp()
	}
	for _, message := range stored {
		if !m.disk.holds(message.payload()) {
			panic(violated(lost, "%s has dropped its copy of %v", m, message))
		}
	}
	w.run(2 * w.lease)
}

var clockCases = []struct {
	name   string
	script func(*world)
}{
	{"a clock that is behind keeps nothing", func(w *world) {
		w.found(three)
		due, later := w.stock("due", 10*time.Minute), w.stock("later", 30*time.Minute)
		w.outage(20*time.Minute, -year, 0, 0)
		due.mustExpire()
		later.mustBeKept()
		w.mustName("365 days behind", w.machines[0])
		w.pass(10 * time.Minute)
		later.mustExpire()
	}},
	{"an outage is measured once a majority agrees", func(w *world) {
		w.found(three)
		due, later := w.stock("due", 10*time.Minute), w.stock("later", 30*time.Minute)
		w.outage(20*time.Minute, pick(w, -year, 30*time.Minute), 0)
		w.mustName("no majority knows the time", w.machines[0], w.machines[1])
		due.mustBeKept()
		since := w.stock("since", 15*time.Minute)
		w.machines[2].start()
		due.mustExpire()
		later.mustBeKept()
		since.mustBeKept()
		w.pass(15 * time.Minute)
		later.mustExpire()
		since.mustExpire()
	}},
	{"a long outage counts once the clocks have stood", func(w *world) {
		w.found(setup{nodes: pick(w, 1, 2, 3), replicas: 2})
		right := make([]time.Duration, w.nodes)
		due, later := w.stock("due", day), w.stock("later", 3*day)
		w.outage(2*day, right...)
		since := w.stock("since", time.Hour)
		w.pass(clock.Grace / 2)
		w.machines[0].keepUp()
		w.outage(time.Minute, right...)
		due.mustBeKept()
		w.pass(clock.Grace / 2)
		due.mustExpire()
		later.mustBeKept()
		since.mustBeKept()
		if w.nodes == 3 { // A refilled node has the outage too.
			w.machines[0].wipe()
			w.machines[0].start()
			w.awaitCalm()
		}
		w.pass(day + time.Hour)
		later.mustExpire()
		since.mustExpire()
	}},
	{"clocks that are all ahead are set back in time", func(w *world) {
		w.found(setup{nodes: pick(w, 1, 2, 3), replicas: 2})
		s := w.stock("stock", day)
		w.outage(time.Minute, slices.Repeat([]time.Duration{year}, w.nodes)...)
		s.mustBeKept()
		for _, m := range w.machines {
			m.setClock(0)
			w.run(w.lease)
		}
		w.pass(2 * clock.Grace)
		s.mustBeKept()
		w.pass(day)
		s.mustExpire()
	}},
	{"a run with all clocks behind is no outage", func(w *world) {
		w.found(setup{nodes: pick(w, 1, 2, 3), replicas: 2})
		s := w.stock("stock", day)
		w.outage(time.Minute, slices.Repeat([]time.Duration{-year}, w.nodes)...)
		w.outage(time.Minute, make([]time.Duration, w.nodes)...)
		w.pass(2 * clock.Grace)
		s.mustBeKept()
		w.pass(day)
		s.mustExpire()
	}},
	{"a founder's clock is wrong, and then a refilled node's", func(w *world) {
		w.build(setup{nodes: 3, replicas: 2, lease: 2 * time.Second})
		odd := w.machines[0]
		odd.setClock(pick(w, -year, year))
		s := w.stock("stock", time.Hour)
		w.mustName("365 days", odd)
		odd.setClock(0)
		w.awaitCalm()
		odd.wipe()
		w.outage(10*time.Minute, 55*time.Minute, 0, 0)
		w.pass(2 * clock.Grace)
		s.mustBeKept()
		w.pass(20 * time.Minute)
		s.mustExpire()
	}},
	{"a node runs on through an outage of the others", func(w *world) {
		w.found(three)
		alone := w.machines[0]
		s := w.stock("stock", day)
		for _, m := range w.except(alone) {
			m.crash()
		}
		w.run(3 * w.lease)
		w.pass(20 * time.Hour)
		w.heal()
		w.awaitCalm()
		w.pass(2 * clock.Grace)
		s.mustBeKept() // It is not counted twice.
		w.pass(5 * time.Hour)
		s.mustExpire()
	}},
	{"what a node stamps as it wakes does not expire early", func(w *world) {
		w.found(three)
		a := pick(w, w.machines...)
		id := w.nameAt("queue", w.except(a)[0])
		w.call(id, day, isAnswer, subscribeTo("pantry"))
		publisher := w.visit(a, "publisher", 0, nil)
		w.run(w.tick())

		// It is not expelled, since the pause is too short for that by the clock of leases.
		a.suspend(true)
		for _, m := range w.except(a) {
			m.clock.Shift(clock.Time(time.Hour.Milliseconds()))
		}
		publisher.send(publishTo("pantry", "fruit", time.Minute))
		a.resume()
		w.run(2 * w.lease)
		publisher.leave()
		if left := w.drainQueue(id, "pantry"); slices.ContainsFunc(publisher.got, isAnswer) && !left["fruit"] {
			panic(violated(lost, "a message of a minute is acknowledged, and expires at once"))
		}
		w.resumes(id)
	}},
	{"a node that wakes sends nothing on from an outbox", func(w *world) {
		w.found(setup{nodes: 3, replicas: 1})
		a, _, _ := w.followerAndOthers()
		publisher := w.join(w.nameAt("publisher", a), persistent, a)
		subscriber := w.join(w.nameAt("subscriber", a), clean, a).subscribed("news/0")
		a.suspend(true)
		w.isolate(a)
		w.run(2 * w.lease)
		a.resume()
		m := publisher.publish("news/0", 2, false, 0)
		w.run(w.lease / 4)
		if subscriber.session.got[m].live {
			panic(violated(twoLive, "%s matches %v by the routes that it had before its expulsion", a, m))
		}
	}},
	{"a seat lasts as long as its member", func(w *world) {
		w.tuning = append(w.tuning, func(_ *machine, cfg *config.Config) { cfg.Sessions.MaxExpiry = 10 * time.Second })
		w.found(three)
		home := w.machines[0]
		id := w.nameAt("member", home)
		w.call(id, day, isAnswer, subscribeTo("$share/g/job"))
		w.call("boss", 0, isAnswer, publishTo("job", "work", 0))
		for range 2 {
			w.run(7 * time.Second)
			v := w.visit(home, id, day, nil, &packet.Disconnect{})
			w.await("the visit ends", func() bool { return v.closed })
		}
		if !w.drainQueue(id, "job")["work"] {
			panic(violated(lost, "the queue of the group, whose member has its session"))
		}
		w.run(11 * time.Second) // The last checks find the seat, if it outlasts the member.
	}},
}

func TestClocks(t *testing.T) {
	for _, c := range clockCases {
		t.Run(c.name, func(t *testing.T) {
			for seed := range seedsUpTo(scenarioSeeds) {
				if _, v := simulate(t, seed, traceOut(), func(w *world) { c.script(w); w.finish() }); v != nil {
					t.Errorf("with -seed %d: %v", seed, v)
				}
			}
		})
	}
}
