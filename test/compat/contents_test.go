package compat

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// Every sample holds what beforeCheckpoint and afterCheckpoint put there, and
// checkContents must hold for all of them. So none of the three may change in what
// it stores or expects; for a new kind of state, add a further pair.

const (
	checkpointed = 600 // several chunks of a queue
	logged       = 100
	jobs         = 5
	group        = "$share/workers/jobs"
)

var (
	reading    = rig.Numbered("plant/hall", 1, 0)
	job        = rig.Numbered("jobs", 1, 0)
	properties = packet.Props{}.AddString(packet.ContentType, "text/plain").AddUser("unit", "°C")
)

// forEver is a session that outlasts every later release.
func forEver(id string) *packet.Connect {
	return &packet.Connect{Version: packet.V5, ClientID: id, Props: packet.Props{}.AddInt(packet.SessionExpiry, math.MaxUint32)}
}

func oldDevice() *packet.Connect { return &packet.Connect{Version: packet.V311, ClientID: "old"} }

func retained(topic, payload string) func(int) *packet.Publish {
	return func(int) *packet.Publish {
		return &packet.Publish{Topic: []byte(topic), Payload: []byte(payload), QoS: 1, Retain: true, Props: properties}
	}
}

func invoice() *packet.Publish {
	return &packet.Publish{Topic: []byte("billing"), Payload: []byte("once"), QoS: 2, ID: 77}
}

func beforeCheckpoint(t *testing.T, b *rig.Broker) {
	b.Connect(forEver("logger")).Subscribe("plant/#", 1).Leave()
	b.Connect(forEver("worker")).Subscribe(group, 1).Leave()
	b.Connect(forEver("watcher")).Subscribe("wills/+", 1).Leave()
	b.Connect(oldDevice()).Subscribe("billing", 2).Leave()
	c := b.Connect(rig.Clean("source"))
	rig.Must(t, c.Publish(checkpointed, reading))
	rig.Must(t, c.Publish(jobs, job))
	for _, topic := range []string{"site/kept", "site/replaced", "site/deleted"} {
		rig.Must(t, c.Publish(1, retained(topic, "first")))
	}
	c.Leave()
}

// afterCheckpoint leaves clients in the middle of things, for a kill -9.
func afterCheckpoint(t *testing.T, b *rig.Broker) {
	c := b.Connect(rig.Clean("source"))
	rig.Must(t, c.Publish(logged, func(i int) *packet.Publish { return reading(checkpointed + i) }))
	rig.Must(t, c.Publish(1, retained("site/replaced", "second")))
	rig.Must(t, c.Publish(1, retained("site/deleted", "")))

	rig.Expect[*packet.Publish](b.Connect(forEver("logger"))) // in flight, and never acknowledged

	meter := forEver("meter")
	meter.Will = &packet.Will{Topic: []byte("wills/meter"), Payload: []byte("gone"), QoS: 1}
	c = b.Connect(meter)
	c.Send(invoice())
	rig.Expect[*packet.Ack](c) // PUBREC, and no PUBREL follows
}

// checkContents consumes a sample. Each queue is given one more message, which shows both
// that its subscription is there and that it held no more than it should.
func checkContents(t *testing.T, b *rig.Broker) {
	source := b.Connect(rig.Clean("source"))
	drain := func(id string, n int, message func(int) *packet.Publish) {
		t.Helper()
		rig.Must(t, source.Publish(1, func(int) *packet.Publish { return message(n) }))
		if err := b.Connect(forEver(id)).Receive(n+1, message); err != nil {
			t.Fatalf("%s: %v", id, err)
		}
	}
	logger := b.Connect(forEver("logger"))
	if p := rig.Expect[*packet.Publish](logger); !p.Dup {
		t.Error("a delivery that was in flight is sent again without DUP")
	}
	logger.Close()
	drain("logger", checkpointed+logged, reading)
	drain("worker", jobs, job)

	watcher := b.Connect(forEver("watcher"))
	if p := rig.Expect[*packet.Publish](watcher); string(p.Payload) != "gone" {
		t.Errorf("the will is %q", p.Payload)
	}

	meter, again := b.Connect(forEver("meter")), invoice()
	again.Dup = true
	meter.Send(again)
	rig.Expect[*packet.Ack](meter)
	rig.Must(t, meter.Publish(1, rig.Numbered("billing", 1, 0)))
	old := b.Connect(oldDevice())
	for _, want := range []string{"once at QoS 2", "#0; at QoS 1"} {
		if p := rig.Expect[*packet.Publish](old); fmt.Sprintf("%s at QoS %d", p.Payload, p.QoS) != want {
			t.Errorf("received %s at QoS %d, want %s", p.Payload, p.QoS, want)
		}
	}

	for topic, want := range map[string]string{"site/kept": "first", "site/replaced": "second"} {
		p := rig.Expect[*packet.Publish](b.Connect(rig.Clean(topic)).Subscribe(topic, 0))
		if string(p.Payload) != want || !p.Retain || !bytes.Equal(p.Props, properties) {
			t.Errorf("%s retains %+v", topic, p)
		}
	}
	if list := b.Command("retained", "list", "#"); strings.Count(list, "site/") != 2 {
		t.Errorf("retained:\n%s", list)
	}
}
