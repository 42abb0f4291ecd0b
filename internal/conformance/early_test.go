package conformance

import (
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// befriend has some subscribers to a topic answer a publisher at once, so that its next message is
// delivered first.
func (w *world) befriend(pub *client, topic string, subs ...*client) {
	w.Helper()
	m := message(topic, "first", 1)
	pub.publish(m)
	for _, sub := range subs {
		sub.take(m)
		sub.ping()
	}
	w.sleep(time.Millisecond)
}

func (w *world) quickPair() (pub, sub *client) {
	w.Helper()
	sub, pub = w.subscriber("sub", "a", 1, persistent), w.connect("pub")
	w.befriend(pub, "a", sub)
	return pub, sub
}

// receiveEarly is receive, for a message that must not have been stored yet.
func (c *client) receiveEarly(want msg) msg {
	got := c.receive(want)
	if got.id%4 != 0 {
		c.fatalf("%v has the packet id of a stored delivery", got)
	}
	return got
}

func TestQuickSubscribersNeedNoWrites(t *testing.T) {
	both.only("durable", "super-durable").runPrepared(t, withGate, func(w *world) {
		first, second := w.subscriber("first", "a", 1, persistent), w.subscriber("second", "a", 1, persistent)
		pub := w.connect("pub")
		w.befriend(pub, "a", first, second)
		w.gate.shut()
		for _, m := range series("a", 1, 100, 0) {
			id := pub.post(m)
			first.take(m)
			got := second.receive(m)
			first.ping()
			pub.ping() // an acknowledgement would come first
			equal(w, "replies before the second subscriber's", len(pub.replies), 0)
			second.complete(got)
			pub.acked(packet.PUBACK, id)
		}
		w.await("elision", func(s admin.Status) bool { return s.WritesElided == 100 && s.QueueBytes == 0 })
	})
}

func TestUnansweredMessageIsAcknowledgedOnlyOnceStored(t *testing.T) {
	both.only("super-durable").runPrepared(t, withGate, func(w *world) {
		pub, sub := w.quickPair()
		m := message("a", "x", 1)
		w.gate.shut()
		id := pub.post(m)
		sub.receiveEarly(m)
		w.sleep(time.Second)
		pub.quiet()
		w.gate.open()
		pub.acked(packet.PUBACK, id)
		sub.quiet()
	})
}

func TestEarlyDeliveryIsResentUnderItsPacketID(t *testing.T) {
	both.restarting().timed().run(t, func(w *world) {
		pub, sub := w.quickPair()
		all := series("a", 1, 4, 0)
		encoded, ids := pub.burst(all)
		pub.write(encoded)
		var got []msg
		for _, m := range all {
			got = append(got, sub.receiveEarly(m))
		}
		sub.complete(got[0])
		for _, id := range ids {
			pub.acked(packet.PUBACK, id)
		}
		sub.complete(got[2]) // which has been stored by now
		sub.sync()
		sub.quiet()

		w.restart()
		sub = w.resume("sub")
		sub.take(got[1].again(), got[3].again())
		w.emptied()
	})
}

func TestSubscriberThatLeavesKeepsItsEarlyDeliveries(t *testing.T) {
	both.only("super-durable", "memory", "cluster").run(t, func(w *world) {
		pub, sub := w.quickPair()
		all := series("a", 1, 2, 0)
		id := pub.post(all[0])
		got := sub.receiveEarly(all[0])
		began := time.Now()
		sub.drop()
		pub.acked(packet.PUBACK, id)
		equal(w, "time that the publisher waited", time.Since(began).Round(time.Millisecond), 0)
		pub.publish(all[1])
		w.resume("sub").take(got.again(), all[1])
		w.emptied()
	})
}

// The broker dies with deliveries that it never stored. The client answers them on its next
// connection, while others are on their way to it, which it then loses.
func TestLateAnswersCompleteNothingElse(t *testing.T) {
	both.restarting().only("super-durable-power-cut").run(t, answerLate)
}

func TestLateAnswersCompleteNothingInTheWindow(t *testing.T) {
	both.restarting().only("super-durable-power-cut").with(window10).run(t, answerLate)
}

func answerLate(w *world) {
	pub, sub := w.quickPair()
	pub.post(message("a", "forgotten", 1))
	sub.receiveEarly(message("a", "forgotten", 1))
	w.restart()

	sub, pub = w.resume("sub"), w.connect("pub")
	var again []msg
	for _, m := range series("a", 1, 3, 0) {
		pub.post(m)
		again = append(again, sub.receive(m).again())
	}
	var late []packet.Packet // for whichever id it had
	for id := 4; id < 1<<16; id += 4 {
		late = append(late, &packet.Ack{Type: packet.PUBACK, ID: uint16(id)})
	}
	sub.send(late...)
	sub.ping()
	sub.drop()
	w.resume("sub").take(again...)
}

func TestPublisherDoesNotWaitForASlowSubscriber(t *testing.T) {
	both.only("super-durable", "cluster").run(t, func(w *world) {
		pub, sub := w.quickPair()
		var waited time.Duration
		for _, m := range series("a", 1, 50, 0) {
			began := time.Now()
			pub.publish(m)
			waited += time.Since(began)
			sub.take(m)
			m = message("a", "slow", 1)
			began = time.Now()
			pub.publish(m)
			waited += time.Since(began)
			got := sub.receive(m)
			w.sleep(10 * time.Millisecond)
			sub.complete(got)
		}
		if waited > 100*time.Millisecond {
			w.Fatalf("the publisher has waited for %v", waited)
		}
	})
}

func TestClientsThatPublishToEachOtherAreBothAnswered(t *testing.T) {
	both.only("super-durable", "cluster").run(t, func(w *world) {
		left, right := w.subscriber("left", "l", 1, persistent), w.subscriber("right", "r", 1, persistent)
		w.befriend(left, "r", right)
		w.befriend(right, "l", left)
		toLeft, toRight := message("l", "x", 1), message("r", "x", 1)
		fromLeft, fromRight := left.post(toRight), right.post(toLeft)
		left.receiveEarly(toLeft)
		right.receiveEarly(toRight)
		left.acked(packet.PUBACK, fromLeft)
		right.acked(packet.PUBACK, fromRight)
	})
}

func TestRefusedEarlyDeliveryIsSetAside(t *testing.T) {
	mqtt5.only("super-durable", "cluster").run(t, func(w *world) {
		pub, sub := w.quickPair()
		m := message("a", "x", 1)
		id := pub.post(m)
		sub.send(&packet.Ack{Type: packet.PUBACK, ID: sub.receiveEarly(m).id, Code: packet.UnspecifiedError})
		pub.acked(packet.PUBACK, id)
		w.deadLetters(1)
	})
}

func TestOfferBeyondReceiveMaximumKeepsItsOrder(t *testing.T) {
	mqtt5.only("super-durable", "cluster").run(t, func(w *world) {
		sub, pub := w.subscriber("sub", "a", 1, persistent, receiveMaximum(2)), w.connect("pub")
		w.befriend(pub, "a", sub)
		all := series("a", 1, 6, 0)
		encoded, ids := pub.burst(all)
		pub.write(encoded)
		sub.complete(sub.receiveEarly(all[0]))
		sub.take(all[1:]...)
		for _, id := range ids {
			pub.acked(packet.PUBACK, id)
		}
		w.emptied()
		sub.quiet()
	})
}

func TestWindowDoesNotOvertakeWhatWasDeclined(t *testing.T) {
	mqtt5.only("super-durable").with("persistence.max_queued_writes=100").runPrepared(t, withGate, func(w *world) {
		sub, pub := w.subscriber("sub", "a", 1, persistent, receiveMaximum(2)), w.connect("pub")
		w.befriend(pub, "a", sub)
		all := series("a", 1, 6, 0)
		w.gate.shut()
		encoded, _ := pub.burst(all[:5])
		pub.write(encoded)
		pub.ping()
		pub.post(all[5])
		pub.ping()
		w.gate.open()
		sub.take(all...)
	})
}

func TestWillFollowsWhatWasOffered(t *testing.T) {
	mqtt5.only("super-durable", "cluster").run(t, func(w *world) {
		last := message("a", "offline", 1)
		sub := w.subscriber("sub", "a", 1, persistent, receiveMaximum(1))
		pub := w.connect("pub", will(last))
		w.befriend(pub, "a", sub)
		all := series("a", 1, 2, 0)
		encoded, _ := pub.burst(all)
		pub.write(encoded + pub.encode(&packet.Disconnect{Code: packet.DisconnectWithWill}))
		first := sub.receiveEarly(all[0])
		w.sleep(time.Second)
		sub.complete(first)
		sub.take(all[1], last)
	})
}
