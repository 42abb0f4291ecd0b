package workload

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// beat is the rest between two timed messages, by which a pause may be longer than it seems.
const beat = 100 * time.Millisecond

// Pauses are the longest that a message for any shard has waited, since it was first
// due to be published. Both include the time to reconnect.
type Pauses struct{ Ack, Delivery time.Duration }

// Stopwatch sends one message after another to a persistent session on each shard.
type Stopwatch struct {
	w      *Workload
	rounds []*atomic.Int64 // finished, by shard

	mu      sync.Mutex
	longest Pauses
}

// Stopwatch starts one, whose clients have their own way in. It may be called once.
func (w *Workload) Stopwatch(dial Dialer) *Stopwatch {
	w.t.Helper()
	sw := &Stopwatch{w: w}
	for i, id := range OnEachShard("$timed") {
		s := &subscriber{client: client{id: id, version: packet.V5, dial: dial}, filters: []packet.Subscription{{Filter: id, Options: 1}}}
		w.enrol(s, 600+i)
		arrivals, rounds := make(chan string), new(atomic.Int64)
		sw.rounds = append(sw.rounds, rounds)
		w.running.Go(func() { s.persist(func(k *link) time.Duration { return sw.listen(k, arrivals) }) })
		w.running.Go(func() {
			sw.time(&client{Workload: w, id: id + " sender", version: packet.V5, dial: dial}, id, arrivals, rounds)
		})
	}
	return sw
}

func (sw *Stopwatch) listen(k *link, arrivals chan<- string) (stayAway time.Duration) {
	for {
		p, ok := (<-k.incoming()).(*packet.Publish)
		if !ok {
			return retryPause
		}
		k.ack(packet.PUBACK, p.ID)
		select {
		case arrivals <- string(p.Payload):
		case <-sw.w.ending:
		case <-sw.w.ctx.Done():
		}
	}
}

func (sw *Stopwatch) time(c *client, topic string, arrivals <-chan string, rounds *atomic.Int64) {
	var k *link
	defer func() {
		if k != nil {
			k.drop()
		}
	}()
	for ; !c.draining.Load(); time.Sleep(beat) {
		began, label := time.Now(), fmt.Sprint(rounds.Load())
		for k = c.insist(k, topic, label); k == nil; k = c.insist(nil, topic, label) {
			if time.Sleep(retryPause); c.ctx.Err() != nil {
				return
			}
		}
		ack := time.Since(began)
		for got := ""; got != label; {
			select {
			case got = <-arrivals:
			case <-c.ending:
				return
			case <-c.ctx.Done():
				return
			}
		}
		sw.mu.Lock()
		sw.longest = Pauses{max(sw.longest.Ack, ack), max(sw.longest.Delivery, time.Since(began))}
		sw.mu.Unlock()
		rounds.Add(1)
	}
}

// insist publishes on a link, or on a new one if that is nil. It returns the link once the
// message is acknowledged, or nil if it has ended.
func (c *client) insist(k *link, topic, payload string) *link {
	if k == nil {
		if k = c.greet(rig.Clean(c.id)); k == nil {
			return nil
		}
		c.known = false // the session ends with the link
	}
	k.send(&packet.Publish{ID: 1, QoS: 1, Topic: []byte(topic), Payload: []byte(payload)})
	if ack, ok := (<-k.incoming()).(*packet.Ack); !ok || ack.Code.Failed() {
		k.drop()
		return nil
	}
	return k
}

// Lap waits for the messages that are on their way, and returns the pauses since the last lap.
func (sw *Stopwatch) Lap() Pauses {
	sw.w.t.Helper()
	var before []int64
	for _, rounds := range sw.rounds {
		before = append(before, rounds.Load())
	}
	for i, rounds := range sw.rounds {
		rig.Await(sw.w.t, fmt.Sprint("a message to pass through shard ", i), func() bool { return rounds.Load() > before[i] })
	}
	sw.mu.Lock()
	defer sw.mu.Unlock()
	longest := sw.longest
	sw.longest = Pauses{}
	return longest
}
