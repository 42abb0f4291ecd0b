package session_test

import (
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

func subscription(options packet.Options) *packet.Subscribe {
	return &packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: "a/+", Options: options}}}
}

func TestOnlyAPingOvertakesACommit(t *testing.T) {
	c := newNode(t).welcome("c")
	c.send(subscription(1))
	c.send(&packet.Ping{Type: packet.PINGREQ})
	c.send(&packet.Publish{QoS: 1, ID: 2, Topic: []byte("b")})
	c.expect(packet.PINGRESP)
	c.commitAll()
	c.expect(packet.SUBACK, packet.PUBACK)
}

func TestAFailedCommitIsNeverAcknowledged(t *testing.T) {
	for _, failure := range []error{delivery.ErrDeposed, shard.ErrStopped} {
		c := newNode(t).welcome("c")
		c.send(subscription(1))
		c.conclude(failure)
		c.expect(packet.DISCONNECT)
		if !c.closed || c.attachment.departed {
			t.Errorf("after %q it is closed: %v, and has recorded its end: %v", failure, c.closed, c.attachment.departed)
		}
	}
}

func TestTimersAloneEndWhatANodeCannotServe(t *testing.T) {
	n := newNode(t)
	n.down = true
	early, silent := n.connect("c"), n.dial()
	n.pass(2 * time.Second)
	early.expect()
	n.pass(2 * time.Second)
	early.expect(packet.CONNACK)
	if early.code != packet.ServerUnavailable || silent.closed {
		t.Errorf("one was told %v, and the silent one is closed: %v", early.code, silent.closed)
	}
	n.pass(7 * time.Second)
	if !silent.closed {
		t.Error("the silent one is open after limits.connect_timeout")
	}
}

func TestASubscribeIsRecordedOnlyIfItChangesSomething(t *testing.T) {
	identified := subscription(1)
	identified.Props = identified.Props.AddInt(packet.SubscriptionID, 7)
	for name, tc := range map[string]struct {
		again             *packet.Subscribe
		before, meanwhile string // a topic that is retained
		want              []packet.Type
		recorded          bool
	}{
		"the same":                 {again: subscription(1), before: "b/1", want: []packet.Type{packet.SUBACK}},
		"another QoS":              {again: subscription(0), want: []packet.Type{packet.SUBACK}, recorded: true},
		"an identifier":            {again: identified, want: []packet.Type{packet.SUBACK}, recorded: true},
		"a retained message":       {again: subscription(1), before: "a/1", want: []packet.Type{packet.SUBACK, packet.PUBLISH}, recorded: true},
		"one retained as it waits": {again: subscription(1), meanwhile: "a/1", want: []packet.Type{packet.SUBACK, packet.PUBLISH}, recorded: true},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			c := n.welcome("c")
			c.send(subscription(1))
			c.commitAll()
			c.expect(packet.SUBACK)

			n.retain(tc.before)
			c.send(tc.again)
			c.expect() // the routes may not have spread
			n.retain(tc.meanwhile)
			c.commitAll()
			c.expect(tc.want...)
			if recorded := c.attachment.recorded > 1; recorded != tc.recorded {
				t.Errorf("it was recorded: %v", recorded)
			}
		})
	}
}

func (n *node) retain(name string) {
	if name != "" {
		n.hub.Router.Retained.Set(name, n.hub.Router.Disk.RetainedBodies().New(1, "", &store.Body{Topic: []byte(name), Payload: []byte("x"), Retain: true}))
	}
}
