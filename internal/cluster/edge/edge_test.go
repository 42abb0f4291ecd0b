package edge

import (
	"encoding/hex"
	"errors"
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

var update = flag.Bool("update", false, "write the golden sample")

func TestAFailoverIsAPause(t *testing.T) {
	for _, filter := range []string{"t", "$share/g/t"} {
		t.Run(filter, func(t *testing.T) {
			r := newRig(t)
			watcher := r.connect("watcher", nil).subscribe("will")
			sub := r.connect("sub", &packet.Will{QoS: 1, Topic: []byte("will"), Payload: []byte("gone")}).subscribe(filter)
			pub := r.connect("pub", nil)
			pub.publish("t", "answered meanwhile")
			pub.publish("t", "unanswered")
			first, second := sub.take("answered meanwhile"), sub.take("unanswered")

			r.depose()
			sub.send(first)
			pub.publish("t", "queued meanwhile")
			r.wait(time.Second)
			sub.quiet()
			r.serve()
			third := sub.take("queued meanwhile")
			sub.quiet()
			watcher.quiet()

			sub.send(second)
			sub.send(third)
			r.do(sub.conn.Hangup)
			watcher.take("gone")
			r.connect("sub", nil).quiet()
		})
	}
}

func TestAConnectWaitsForAServer(t *testing.T) {
	r := newRig(t)
	r.depose()
	c := r.dial("c", nil)
	r.wait(5 * time.Second)
	c.quiet()
	r.serve()
	if connack := c.expect(packet.CONNACK); packet.Code(connack[1]).Failed() {
		t.Errorf("it is refused: %q", connack)
	}
}

func TestAConnectGivesUpOnAShardWithNoServer(t *testing.T) {
	r := newRig(t)
	r.depose()
	c := r.dial("c", nil)
	r.wait(r.hub.Router.Limits.ConnectTimeout + time.Second)
	if connack := c.expect(packet.CONNACK); packet.Code(connack[1]) != packet.ServerUnavailable || !c.closed {
		t.Errorf("closed: %v, after %q", c.closed, connack)
	}
}

func TestTakeoverAfterAFailoverResendsWhatWasInFlight(t *testing.T) {
	r := newRig(t)
	old := r.connect("sub", nil).subscribe("t")
	r.connect("pub", nil).publish("t", "x")
	before := old.take("x")
	r.depose()
	r.serve()

	next := r.dial("sub", nil)
	r.wait(time.Second)
	if code := packet.Code(old.expect(packet.DISCONNECT)[0]); code != packet.SessionTakenOver {
		t.Errorf("the old connection is told %v", code)
	}
	next.expect(packet.CONNACK)
	if again := next.take("x"); again.ID != before.ID {
		t.Errorf("its packet id was %d, and is %d", before.ID, again.ID)
	}
}

func TestARequestForAnEarlierTermTakesNothingOver(t *testing.T) {
	r := newRig(t)
	first := r.dialWith(&packet.Connect{ClientID: "c", CleanStart: true, Props: persistent})
	first.expect(packet.CONNACK)
	request := r.sent[0]
	r.do(first.conn.Hangup)
	r.depose()
	r.serve()

	next := r.connect("c", nil).subscribe("t")
	r.do(func(t *turn.Turn) { r.must(r.edge.Receive(t, ownEpoch, request)) })
	r.wait(time.Second)
	next.quiet()
	r.connect("pub", nil).publish("t", "x")
	next.take("x")
}

func TestMessagesOfAnySizeFollowEachOtherUnanswered(t *testing.T) {
	for _, size := range []int{largeDelivery - 1<<10, 3 * largeDelivery} {
		r, payload := newRig(t), strings.Repeat("x", size)
		r.do(r.connect("sub", nil).subscribe("t").conn.Hangup)
		pub := r.connect("pub", nil)
		for range 8 {
			pub.publish("t", payload)
		}
		sub := r.connect("sub", nil)
		for range 8 {
			sub.take(payload)
		}
		for _, h := range r.edge.holders.byID {
			if h.sender.credit < creditWindow/4*3 {
				t.Errorf("after messages of %d bytes, %s has a credit of %d", size, h.name, h.sender.credit)
			}
		}
	}
}

func TestAMemberGetsLargeMessagesWithNoMemoryToSpare(t *testing.T) {
	r, payload := newRig(t), strings.Repeat("x", 2*largeDelivery)
	r.do(r.connect("member", nil).subscribe("$share/g/t").subscribe("t").conn.Hangup)
	pub := r.connect("pub", nil)
	for id := range uint16(4) {
		pub.send(&packet.Publish{QoS: 2, ID: 1 + id, Topic: []byte("t"), Payload: []byte(payload)})
		pub.expect(packet.PUBREC)
	}
	r.hub.Router.Memory.Limit = largeDelivery

	member := r.dialWith(&packet.Connect{ClientID: "member", Props: persistent.AddInt(packet.ReceiveMaximum, 1)})
	member.expect(packet.CONNACK)
	for range 2 * 4 {
		r.wait(time.Second)
		id := member.take(payload).ID
		member.send(&packet.Ack{Type: packet.PUBREC, ID: id})
		member.expect(packet.PUBREL)
		member.send(&packet.Ack{Type: packet.PUBCOMP, ID: id})
	}
}

func TestALateAnswerCompletesNoOtherDeliveryOfAGroup(t *testing.T) {
	r := newRig(t)
	sub, pub := r.connect("sub", nil).subscribe("$share/g/s"), r.connect("pub", nil)
	reconnect := func() {
		sub = r.dial("sub", nil)
		r.wait(time.Second)
		sub.expect(packet.CONNACK)
	}
	pub.publish("s", "first")
	late := sub.take("first")
	sub.send(late)
	reconnect()
	pub.publish("s", "second")
	sub.take("second")
	sub.send(late)
	reconnect()
	sub.take("second")
}

// converse makes edges send each other messages of most kinds.
func converse(r *rig) {
	sub := r.connect("sub", &packet.Will{Topic: []byte("will")}).subscribe("t").subscribe("$share/g/s")
	pub := r.connect("pub", nil)
	pub.send(&packet.Publish{Topic: []byte("t"), Payload: []byte("unstored")})
	pub.send(&packet.Publish{Topic: []byte("s"), Payload: []byte("unstored, for a group")})
	pub.publish("t", "stored")
	pub.publish("s", "dealt")
	for range 3 {
		sub.expect(packet.PUBLISH)
	}
	sub.send(sub.take("dealt"))
	pub.send(&packet.Publish{QoS: 2, ID: 1, Topic: []byte("t"), Payload: []byte("forwarded")})
	r.depose()
	r.serve()
	r.dial("sub", nil)
	r.wait(time.Second)

	pub, sub = r.quickPair("q")
	pub.post("q", "offered")
	r.do(func(*turn.Turn) {
		r.edge.offers.expelled() // which recalls it
		r.edge.offers.sendTake(ownEpoch, ownEpoch+1, 99, delivery.Take{Safe: 2, Elided: 1})
	})
	sub.send(sub.take("offered"))
}

const goldenMessages = "testdata/messages2.txt"

// A later release must read what this one sends.
func TestGoldenMessages(t *testing.T) {
	const path = goldenMessages
	r := newRig(t)
	converse(r)
	var got strings.Builder
	for _, m := range r.sent {
		got.WriteString(hex.EncodeToString(m) + "\n")
	}
	if *update {
		r.must(errors.Join(os.MkdirAll("testdata", 0o755), os.WriteFile(path, []byte(got.String()), 0o644)))
	}
	want, err := os.ReadFile(path)
	r.must(err)
	if got.String() != string(want) {
		t.Errorf("the messages are not those of %s, but\n%s", path, got.String())
	}
}

func TestAnUnknownKindOfMessageIsMalformed(t *testing.T) {
	r := newRig(t)
	r.do(func(turn *turn.Turn) {
		if err := r.edge.Receive(turn, ownEpoch, []byte{kindTake + 1}); !errors.Is(err, store.ErrMalformed) {
			t.Errorf("got %v", err)
		}
	})
}
