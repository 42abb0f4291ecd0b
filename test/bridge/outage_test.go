package bridge

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var backlog = flag.Int("messages", 20_000, "how many are published during the outage")

// The backlog is well over the memory that the broker is allowed, however many messages make it up.
const (
	backlogBytes = 200 << 20
	maxResident  = 140 << 20
)

func TestOutage(t *testing.T) {
	t.Parallel()
	n, remote, w := *backlog, mosquitto(t), newWire(t)
	s := serve(t, bridgeTo(w.url, `topics: [{filter: "data/#"}]`), "queues.memory_limit=8Mi")
	var peaks []int // in MiB, after each half of the filling and of the draining
	measure := func() { peaks = append(peaks, s.PeakResident()>>20) }
	numbered := rig.Numbered("data/x", 1, backlogBytes/n)
	rig.Must(t, s.Connect(rig.Clean("")).Publish(n/2, numbered))
	measure()
	s.crash()
	rig.Must(t, s.Connect(rig.Clean("")).Publish(n-n/2, func(i int) *packet.Publish { return numbered(n/2 + i) }))
	measure()
	if b := s.awaitError("closed the connection"); b.State != inspect.BridgeDown || b.Queued != int64(n) {
		t.Fatalf("during the outage: %+v", b)
	}
	if queues := s.Command("queues", "list", "--json"); !strings.Contains(queues, fmt.Sprintf(`"client_id":"$bridge/up","messages":%d,`, n)) {
		t.Errorf("the queues are %s", queues)
	}
	if up, queued := s.Metric("holdfast_bridge_up", "up"), s.Metric("holdfast_bridge_queued_messages", "up"); up != 0 || queued != n {
		t.Errorf("the metrics say %d up and %d queued", up, queued)
	}

	// The second kill comes halfway through the backlog, with a window of it unanswered.
	var answers atomic.Int64
	half := int64(n / 2)
	w.setTap(func(c *crossing) bool {
		_, isAck := c.Packet.(*packet.Ack)
		return !isAck || answers.Add(1) < half
	})
	var repeats int
	subscriber := remote.Connect(rig.Clean("")).Subscribe("data/#", 0) // this Mosquitto drops nothing
	received := rig.Background(t, func() (err error) {
		repeats, err = expectSeries(subscriber, n)
		return err
	})
	w.join(remote.Address)
	for seen := int64(0); seen < half; seen = answers.Load() {
		rig.Await(t, "the backlog to move", func() bool { return answers.Load() > seen })
	}
	measure()
	s.Kill()
	w.cut()
	w.setTap(nil)
	w.join(remote.Address)
	s.start()
	received()
	s.awaitDrained()
	measure()
	t.Logf("%d messages, %d of them twice, with peaks of %v MiB", n, repeats, peaks)
	if repeats == 0 || repeats > 256 || slices.Max(peaks)<<20 > maxResident {
		t.Errorf("want 1 to 256 repeats, and at most %d MiB", maxResident>>20)
	}
}

// TestLinkDies loses each packet of each exchange in turn, with and without a kill -9 before
// the link is back.
func TestLinkDies(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		remote := mosquitto(t)
		w := wireTo(t, remote, nil)
		s := serve(t, bridgeTo(w.url, version+`topics: [{filter: "out/#", qos: 2}, {filter: "in/#", direction: in, qos: 2}]`))
		for _, lost := range []struct {
			qos  byte
			kind packet.Type
		}{{1, packet.PUBLISH}, {1, packet.PUBACK}, {2, packet.PUBLISH}, {2, packet.PUBREC}, {2, packet.PUBREL}, {2, packet.PUBCOMP}} {
			for _, direction := range []string{"out", "in"} {
				for _, kill := range []bool{false, true} {
					t.Logf("%s at QoS %d, losing %v, kill %v", direction, lost.qos, lost.kind, kill)
					from, to := s.Broker, remote
					if direction == "in" {
						from, to = to, from
					}
					to.Connect(rig.Persistent("witness")).Subscribe(direction+"/#", 1).Leave()
					s.awaitDrained()
					var struck atomic.Bool
					w.setTap(func(c *crossing) bool {
						if c.kind() == lost.kind {
							struck.Store(true)
						}
						return !struck.Load()
					})
					publish(from, message(direction+"/x", lost.qos, "#0;"))
					rig.Await(t, "the packet to be lost", struck.Load)
					if w.cut(); kill {
						s.crash()
					}
					if b := s.bridges()[0]; direction == "out" && b.Queued != 1 {
						t.Fatalf("%d are queued, though the remote has not finished with the message", b.Queued)
					}
					var settled atomic.Int32
					w.setTap(func(c *crossing) bool {
						if c.kind() == packet.PUBACK || c.kind() == packet.PUBCOMP {
							settled.Add(1)
						}
						return true
					})
					w.join(remote.Address)
					publish(from, message(direction+"/x", lost.qos, "#1;"))
					witness := to.Connect(rig.Persistent("witness"))
					if repeats := mustSeries(t, witness, 2); repeats > 0 && lost.kind != packet.PUBACK {
						t.Fatalf("%d repeats", repeats)
					}
					witness.Leave()
					rig.Await(t, "both exchanges to end", func() bool { return settled.Load() == 2 })
				}
			}
		}
	})
}

// TestExactlyOnce streams QoS 2 both ways, through kills and broken links.
func TestExactlyOnce(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		const n = 600
		remote := mosquitto(t, "max_inflight_messages 20") // its default
		w := wireTo(t, remote, nil)
		s := serve(t, bridgeTo(w.url, version+`topics: [{filter: "out/#", qos: 2}, {filter: "in/#", direction: in, qos: 2}]`))
		remote.Connect(rig.Persistent("witness")).Subscribe("out/#", 1).Leave()
		s.Connect(rig.Persistent("witness")).Subscribe("in/#", 1).Leave()
		s.awaitUp()
		w.cut()
		publish(s.Broker, series("out/x", 2, n)...)
		publish(remote, series("in/x", 2, n)...)
		for round := range 6 {
			var seen atomic.Int32
			w.setTap(func(*crossing) bool { return seen.Add(1) < 333 })
			w.join(remote.Address)
			rig.Await(t, "traffic", func() bool { return seen.Load() >= 333 })
			if round%2 == 0 {
				s.Kill()
				w.cut()
				s.start()
			}
			w.cut()
		}
		w.setTap(nil)
		w.join(remote.Address)
		for _, b := range []*rig.Broker{remote, s.Broker} {
			if repeats := mustSeries(t, b.Connect(rig.Persistent("witness")), n); repeats > 0 {
				t.Errorf("%d repeats", repeats)
			}
		}
	})
}

// A remote that has lost the session numbers its messages afresh.
func TestRemoteForgets(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		first, second := mosquitto(t), mosquitto(t)
		w := wireTo(t, first, func(c *crossing) bool { return c.kind() != packet.PUBREL })
		s := serve(t, bridgeTo(w.url, version+`topics: [{filter: "in", direction: in, qos: 2}]`))
		subscriber := listen(s.Broker, "in")
		s.awaitUp()
		publish(first, message("in", 2, "old"))
		expect(t, subscriber, "in old")
		w.cut()
		w.setTap(nil)
		w.join(second.Address)
		s.await("a second connection", func(b inspect.Bridge) bool { return b.Connections == 2 && b.State == inspect.BridgeUp })
		publish(second, message("in", 2, "new"))
		expect(t, subscriber, "in new")
	})
}

func TestDeadLinkIsNoticed(t *testing.T) {
	t.Parallel()
	for words, drops := range map[string]tap{
		"silent":     func(*crossing) bool { return true },
		"unanswered": func(c *crossing) bool { return c.outgoing() != nil },
	} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			remote := mosquitto(t)
			w := wireTo(t, remote, nil)
			s := serve(t, bridgeTo(w.url, `keep_alive: 1s, topics: [{filter: out}]`))
			subscriber := listen(remote, "out")
			s.awaitUp()
			w.setTap(func(c *crossing) bool {
				if c.kind() == packet.CONNECT {
					w.tap = nil
					return true
				}
				return !drops(c)
			})
			publish(s.Broker, message("out", 1, "x"))
			expect(t, subscriber, "out x")
			s.awaitError(words)
		})
	}
}

func TestQoS0IsKeptOnlyOnRequest(t *testing.T) {
	t.Parallel()
	for policy, want := range map[string][]string{
		"": {"out sure"},
		`queues: {policies: [{client_id: "$bridge/*", keep_qos0: true}]}`: {"out maybe", "out sure"},
	} {
		remote, w := mosquitto(t), newWire(t)
		s := serve(t, bridgeTo(w.url, `topics: [{filter: out}]`)+policy)
		publish(s.Broker, message("out", 0, "maybe"), message("out", 1, "sure"))
		// Neither a restart nor a change of its subscriptions may cost the queue anything.
		s.crash()
		s.reload(bridgeTo(w.url, `topics: [{filter: out}, {filter: more}]`)+policy, "settings reloaded")
		subscriber := listen(remote, "out")
		w.join(remote.Address)
		expect(t, subscriber, want...)
	}
}
