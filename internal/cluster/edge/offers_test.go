package edge

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
)

func (c *client) post(topic, payload string) {
	c.send(&packet.Publish{QoS: 1, ID: 1, Topic: []byte(topic), Payload: []byte(payload)})
}

// quickPair returns a publisher whose next message is offered to a subscriber.
func (r *rig) quickPair(topic string) (pub, sub *client) {
	sub, pub = r.connect("quick sub", nil).subscribe(topic), r.connect("quick pub", nil)
	pub.publish(topic, "first")
	sub.send(sub.take("first"))
	return pub, sub
}

func TestATakenOfferMakesNoRecord(t *testing.T) {
	r := newRig(t)
	pub, sub := r.quickPair("t")
	before := r.batches
	pub.post("t", "x")
	ack := sub.take("x")
	pub.quiet()
	sub.send(ack)
	pub.expect(packet.PUBACK)
	if r.batches != before {
		t.Errorf("the shards have had %v batches, and now %v", before, r.batches)
	}
}

func TestAConnectionWritesToAShardBeforeItOffers(t *testing.T) {
	r := newRig(t)
	_, sub := r.quickPair("t")
	r.connect("newcomer", nil).publish("t", "x")
	if id := sub.take("x").ID; id%2 == 0 {
		t.Errorf("its first message has the packet id %d, and so was not stored", id)
	}
}

func TestAnEarlyDeliveryOutlivesAFailover(t *testing.T) {
	r := newRig(t)
	pub, sub := r.quickPair("t")
	pub.post("t", "x")
	ack := sub.take("x")
	r.depose()
	r.serve()
	pub.expect(packet.PUBACK)
	sub.quiet()
	sub.send(ack)
	if queued := r.hub.Router.State.Queued(); queued != 0 {
		t.Errorf("%d messages are left", queued)
	}
}

// FuzzReceive gives an edge that has an offer open any message.
func FuzzReceive(f *testing.F) {
	golden, err := os.ReadFile(goldenMessages)
	if err != nil {
		f.Fatal(err)
	}
	for line := range strings.FieldsSeq(string(golden)) {
		message, err := hex.DecodeString(line)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(message)
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		r := newRig(t)
		r.tolerant = true
		pub, _ := r.quickPair("t")
		pub.post("t", "x")
		r.do(func(turn *turn.Turn) { _ = r.edge.Receive(turn, ownEpoch, message) })
		r.wait(time.Second)
	})
}
