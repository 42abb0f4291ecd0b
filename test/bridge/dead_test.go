package bridge

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// expectOnce takes a series, in order and with no repeat, and then finds the queue empty.
func (s *site) expectOnce(subscriber *rig.Client, n int) {
	s.t.Helper()
	if repeats := mustSeries(s.t, subscriber, n); repeats > 0 {
		s.t.Errorf("%d repeats", repeats)
	}
	s.awaitDead(0)
}

func (s *site) expectSetAside(reason string, want int) {
	s.t.Helper()
	if n := s.Metric("holdfast_messages_set_aside_total", reason); n != want {
		s.t.Errorf("%d were set aside as %s, want %d", n, reason, want)
	}
}

func TestTypoInTheRemotesACL(t *testing.T) {
	t.Parallel()
	const n = 1000
	acl := writeFile(t, "topic read out\ntopic write otu\n")
	remote, reload := reloadableMosquitto(t, "acl_file "+acl, "max_queued_messages 10000") // with none, it hangs up too
	w := newWire(t)
	s := serve(t, bridgeTo(w.url, `topics: [{filter: out}]`))
	rig.Must(t, s.Connect(rig.Clean("")).Publish(n, rig.Numbered("out", 1, 0)))
	subscriber := listen(remote, "out")
	w.join(remote.Address)
	if b := s.awaitDead(n); b.Connections != 1 || !strings.Contains(b.LastError, "not authorized") {
		t.Errorf("the bridge: %+v", b)
	}
	s.crash()
	s.awaitDead(n)
	if status := s.Command("status"); !regexp.MustCompile(`(?m)^up +up for .* +(1,000|999) `).MatchString(status) || s.Metric("holdfast_bridge_dead_letters", "up") < n-1 {
		t.Errorf("the status, when at most one is on offer:\n%s", status)
	}

	rig.Must(t, os.WriteFile(acl, []byte("topic out\n"), 0o600))
	reload()
	s.expectOnce(subscriber, n)
}

func TestTopicRemovedAndPutBack(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(s *site, file string){
		"SIGHUP": func(s *site, file string) { s.reload(file, "settings reloaded") },
		"restart": func(s *site, file string) {
			rig.Must(s.t, os.WriteFile(s.file, []byte(file), 0o600))
			s.crash()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const n, incoming = 1000, 50
			remote := mosquitto(t)
			w := wireTo(t, remote, nil)
			right := bridgeTo(w.url, `topics: [{filter: out}, {filter: in, direction: in, qos: 2}]`)
			s := serve(t, right)
			s.Connect(rig.Persistent("witness")).Subscribe("in", 1).Leave()
			s.awaitUp()
			w.cut()
			rig.Must(t, s.Connect(rig.Clean("")).Publish(n, rig.Numbered("out", 1, 0)))
			publish(remote, series("in", 2, incoming)...)
			subscriber := listen(remote, "out")

			change(s, bridgeTo(w.url, `topics: [{filter: other}]`))
			w.join(remote.Address)
			if b := s.awaitDead(n + incoming); b.Out.Refused != n || b.In.Refused != incoming {
				t.Errorf("the bridge: %+v", b)
			}
			s.expectSetAside("unmapped", n+incoming)

			change(s, right)
			s.expectOnce(subscriber, n)
			s.expectOnce(s.Connect(rig.Persistent("witness")), incoming)
		})
	}
}

// Mosquitto answers with 0x95, which MQTT does not allow in a PUBACK or a PUBREC. In MQTT
// 3.1.1 it answers with success, so the bridge has to be told.
func TestRemotesMessageSizeLimit(t *testing.T) {
	t.Parallel()
	for _, keys := range []string{"", "protocol_version: 3.1.1, max_packet_size: 1000, "} {
		remote := mosquitto(t, "message_size_limit 1000", "max_queued_messages 1000")
		s := serve(t, bridgeTo("mqtt://"+remote.Address, keys+`topics: [{filter: "#", qos: 2}]`))
		subscriber := listen(remote, "#")
		publish(s.Broker, message("a", 1, "1"), message("b", 1, large), message("c", 2, "2"), message("d", 2, large), message("e", 1, "3"))
		expect(t, subscriber, "a 1", "c 2", "e 3")
		if b := s.awaitDead(2); b.Connections != 1 {
			t.Errorf("the bridge: %+v", b)
		}
		s.expectSetAside("too_large", 2)
	}
}

func TestAnyReasonCodeCostsOneDeadLetter(t *testing.T) {
	t.Parallel()
	remote := mosquitto(t)
	answers := map[string]func(id uint16) packet.Packet{
		"disconnect": func(uint16) packet.Packet { return &packet.Disconnect{Code: packet.PacketTooLarge} },
		"unspecified": func(id uint16) packet.Packet {
			return &packet.Ack{Type: packet.PUBACK, ID: id, Code: packet.UnspecifiedError}
		},
		"unknown":    func(id uint16) packet.Packet { return &packet.Ack{Type: packet.PUBACK, ID: id, Code: 0xFE} },
		"wrong-type": func(id uint16) packet.Packet { return &packet.Ack{Type: packet.PUBREC, ID: id, Code: packet.Banned} },
		"quota": func(id uint16) packet.Packet {
			return &packet.Ack{Type: packet.PUBACK, ID: id, Code: packet.QuotaExceeded}
		},
		"busy": func(uint16) packet.Packet { return &packet.Disconnect{Code: packet.ServerBusy} },
	}
	w := wireTo(t, remote, func(c *crossing) bool {
		if p := c.outgoing(); p != nil && answers[string(p.Payload)] != nil {
			return c.answer(answers[string(p.Payload)](p.ID))
		}
		return true
	})
	s := serve(t, bridgeTo(w.url, `topics: [{filter: "#"}]`))
	var dead int64
	for name := range answers {
		subscriber := listen(remote, name)
		publish(s.Broker, append([]*packet.Publish{message(name, 1, name)}, series(name, 1, 3)...)...)
		expectEach(t, subscriber, 3)
		dead++
		s.awaitDead(dead)
	}
}

func TestRunOfBadMessagesLongerThanTheWindow(t *testing.T) {
	t.Parallel()
	const bad, good = 12, 20
	remote, w := mosquitto(t, "max_packet_size 1000"), newWire(t)
	s := serve(t, bridgeTo(w.url, `protocol_version: 3.1.1, max_inflight: 4, topics: [{filter: out}]`))
	subscriber := listen(remote, "out")
	rig.Must(t, s.Connect(rig.Clean("")).Publish(bad, rig.Numbered("out", 1, 2000)))
	publish(s.Broker, series("out", 1, good)...)
	w.join(remote.Address)
	mustSeries(t, subscriber, good)
	s.awaitDead(bad)
	s.expectSetAside("poison", bad)

	// A change of settings has them tried again, long before they would be offered.
	roomy := mosquitto(t)
	subscriber = listen(roomy, "out")
	s.reload(bridgeTo("mqtt://"+roomy.Address, `topics: [{filter: out}]`), "settings reloaded")
	s.expectOnce(subscriber, bad)
}

func TestRemoteThatClosesOnEverythingCostsNothing(t *testing.T) {
	t.Parallel()
	const n = 20
	remote, closings := mosquitto(t), 0
	w := newWire(t)
	w.setTap(func(c *crossing) bool {
		if c.outgoing() != nil && closings < 30 {
			closings++
			return c.sever()
		}
		return true
	})
	s := serve(t, bridgeTo(w.url, `topics: [{filter: out}]`))
	subscriber := listen(remote, "out")
	publish(s.Broker, series("out", 1, n)...)
	w.join(remote.Address)
	ahead := string(next(t, subscriber).Payload)
	for _, p := range series("out", 1, n) {
		if string(p.Payload) != ahead {
			expect(t, subscriber, "out "+string(p.Payload))
		}
	}
	s.awaitDead(0)
	s.expectSetAside("poison", 0)
}

func TestRetryLeavesTheNewerRetainedValue(t *testing.T) {
	t.Parallel()
	remote, refusing := mosquitto(t), true
	w := wireTo(t, remote, func(c *crossing) bool {
		if p := c.outgoing(); p != nil && refusing && string(p.Payload) == "old" {
			return c.answer(&packet.Ack{Type: packet.PUBACK + packet.Type(p.QoS-1), ID: p.ID, Code: packet.NotAuthorized})
		}
		return true
	})
	s := serve(t, bridgeTo(w.url, `topics: [{filter: "#", qos: 2}]`))
	publish(s.Broker, retained(message("a", 1, "old")), retained(message("b", 2, "old")), retained(message("c", 1, "old")),
		retained(message("a", 1, "new")), retained(message("b", 2, "new")))
	s.awaitDead(3)
	w.locked(func() { refusing = false })
	s.awaitDead(0)
	for topic, want := range map[string]string{"a": "new", "b": "new", "c": "old"} {
		expect(t, listen(remote, topic), topic+" "+want)
	}
}

func TestRemovedBridgeKeepsItsDeadLetters(t *testing.T) {
	t.Parallel()
	remote := mosquitto(t)
	s := serve(t, bridgeTo("mqtt://"+remote.Address, `max_packet_size: 1000, topics: [{filter: out}]`))
	publish(s.Broker, message("out", 1, large))
	s.awaitDead(1)
	s.reload("", "settings reloaded")
	s.crash()
	if b := s.awaitDead(1); b.State != inspect.BridgeRemoved {
		t.Errorf("the bridge: %+v", b)
	}
	subscriber := listen(remote, "out")
	s.reload(bridgeTo("mqtt://"+remote.Address, `topics: [{filter: out}]`), "settings reloaded")
	expect(t, subscriber, fmt.Sprintf("out %.40s", large))
}

func TestIncomingMessagesThatCannotBeTakenAreKept(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		remote := mosquitto(t)
		s := serve(t, bridgeTo("mqtt://"+remote.Address, version+`topics: [{filter: "#", direction: in, qos: 2, remote_prefix: R/}]`),
			"limits.max_topic_depth=4")
		s.Connect(rig.Persistent("witness")).Subscribe("#", 1).Leave()
		s.awaitUp()
		publish(remote, message("R/1/2/3/4/5", 2, "deep"), message("R/$SYS/x", 1, "reserved"), message("R", 1, "nameless"),
			message("R/$SYS/x", 0, "unpromised"), message("R/b", 2, "fine"))
		s.await("the counts", func(b inspect.Bridge) bool {
			return b.Connections == 1 && b.DeadLetters == 3 && b.In == inspect.BridgeTraffic{Forwarded: 1, Refused: 4}
		})
		s.settings = nil
		s.crash()
		expect(t, s.Connect(rig.Persistent("witness")), "b fine", "1/2/3/4/5 deep")
		s.awaitDead(2)
	})
}

func TestIncomingMessageThatIsTooLargeGetsNoSuccess(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		remote, successes := mosquitto(t), 0
		w := wireTo(t, remote, func(c *crossing) bool {
			if ack, ok := c.Packet.(*packet.Ack); ok && c.toRemote && ack.Type != packet.PUBCOMP && !ack.Code.Failed() {
				successes++
			}
			return true
		})
		s := serve(t, bridgeTo(w.url, version+`max_inflight: 4, keep_alive: 1s, topics: [{filter: in, direction: in, qos: 2}]`), "limits.max_packet_size=1000")
		s.Connect(rig.Persistent("witness")).Subscribe("in", 1).Leave()
		s.awaitUp()
		publish(remote, append(append(largeSeries(1, 1), largeSeries(2, 5)...), message("in", 1, "fine"))...)
		s.await("the counts", func(b inspect.Bridge) bool { return b.In == inspect.BridgeTraffic{Forwarded: 1, Refused: 6} })
		rig.Await(t, "one success", func() (one bool) {
			w.locked(func() { one = successes == 1 })
			return one
		})
		if strings.Contains(version, "3.1.1") { // in which they are still the remote's
			s.settings = nil
			s.crash()
			expectEach(t, s.Connect(rig.Persistent("witness")), 1+5)
		}
	})
}

func largeSeries(qos byte, n int) (messages []*packet.Publish) {
	for i := range n {
		messages = append(messages, rig.Numbered("in", qos, 2000)(i))
	}
	return messages
}
