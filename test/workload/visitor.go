package workload

import (
	"fmt"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const (
	visitors = 6 // at once
	// keepsakeTopic starts the topics that are retained once, and perhaps deleted once.
	// No later value can cover up a change that a node has missed.
	keepsakeTopic = "$kept/"
)

// inviteVisitors starts clients that come once, each with a new id and a will, change
// the keepsakes, and go without a word.
func (w *Workload) inviteVisitors() {
	for v := range visitors {
		rng := w.random(300 + v)
		w.running.Go(func() {
			for n := 0; w.ctx.Err() == nil && !w.draining.Load(); n++ {
				w.unfinished.Add(1)
				if c := (client{Workload: w, id: fmt.Sprint("v", v, "-", n), version: packet.V5, rng: rng, restless: true}); !w.draining.Load() {
					c.visit(v%2 == 0)
				}
				w.unfinished.Add(-1)
				time.Sleep(retryPause)
			}
		})
	}
}

func (c *client) visit(clean bool) {
	hello := rig.Persistent(c.id)
	if clean {
		hello = rig.Clean(c.id)
	}
	s := &stream{topic: "will/" + c.id, qos: 2, will: true}
	will := c.create(s, 8)
	hello.Will = &packet.Will{Topic: []byte(s.topic), QoS: s.qos, Payload: payload(will, 8)}
	k := c.greet(hello)
	if k == nil {
		return
	}
	defer c.acknowledged(will, k.life)
	defer k.drop()
	for n := 0; !c.draining.Load(); n++ {
		topic, value := fmt.Sprint(keepsakeTopic, c.id, "/", n), c.id
		if c.rng.IntN(3) == 0 {
			if old, ok := c.keepsakes.take(c.rng.Int()); ok {
				topic, value = old, ""
			}
		}
		k.send(&packet.Publish{ID: 1, QoS: 1, Retain: true, Topic: []byte(topic), Payload: []byte(value)})
		if ack, ok := (<-k.incoming()).(*packet.Ack); !ok || ack.Code.Failed() {
			return
		}
		c.keepsakes.acknowledged(topic, value == "")
		time.Sleep(UpTo(c.rng, c.Stay/8))
	}
}

// keepsakes are the topics whose state is certain. One with a change that was never
// acknowledged is in neither list.
type keepsakes struct {
	mu            sync.Mutex
	kept, deleted []string
}

// take picks a topic to delete.
func (k *keepsakes) take(random int) (topic string, ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.kept) == 0 {
		return "", false
	}
	i, last := random%len(k.kept), len(k.kept)-1
	topic, k.kept[i], k.kept = k.kept[i], k.kept[last], k.kept[:last]
	return topic, true
}

func (k *keepsakes) acknowledged(topic string, deleted bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if deleted {
		k.deleted = append(k.deleted, topic)
	} else {
		k.kept = append(k.kept, topic)
	}
}

func (k *keepsakes) check(held map[string]string, fault func(kind, topic string)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, topic := range k.kept {
		if held[topic] == "" {
			fault("retained message lost", topic)
		}
	}
	for _, topic := range k.deleted {
		if held[topic] != "" {
			fault("deleted message retained", topic)
		}
	}
}
