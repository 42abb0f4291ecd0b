package shard

import (
	"fmt"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

func TestBarLetsOnlyEarlierAndSentTargetsThrough(t *testing.T) {
	n := newNode(t)
	id := n.NewID("c")
	publish := func(sent bool, sizes ...int) {
		for _, size := range sizes {
			r := Publish{Body: store.Body{Topic: make([]byte, size), QoS: 1}, Targets: []Target{{Queue: id, QoS: 1, Sent: sent}}}
			n.mustCommit(r.Append(nil))
		}
	}
	expect := func(want ...uint32) {
		t.Helper()
		n.checkpoint()
		n = n.restart()
		var got []uint32
		n.session(id).Deliveries(0, func(d *Delivery, _ bool) bool { got = append(got, d.Len); return true })
		if !slices.Equal(got, want) {
			t.Fatalf("the window has %v, want %v", got, want)
		}
	}
	n.mustCommit(Open{Session: id, ClientID: "c", Durable: true, Window: 1}.Append(nil))
	publish(false, 1, 2, 3)
	n.mustCommit(Bar{Session: id, Raised: true}.Append(nil))
	publish(false, 4, 5)
	expect(1)
	n.mustCommit(Limit{Session: id, Window: 10}.Append(nil))
	expect(1, 2, 3)
	publish(true, 6)
	publish(false, 7)
	expect(1, 2, 3, 6)
	n.mustCommit(Bar{Session: id}.Append(nil))
	expect(1, 2, 3, 6, 4, 5, 7)
}

func TestGateKeepsItsEncoding(t *testing.T) {
	records := Limit{Session: 16, Window: 5}.Append(Bar{Session: 16, Raised: true}.Append(nil))
	barred := Session{limit: 5, Queue: Queue{barrier: Barrier{Raised: true, behind: 2}}}
	if got, want := fmt.Sprintf("% x, %x", records, barred.gate()), "28 10 01 27 10 05, 30005"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
