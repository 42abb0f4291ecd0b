package conformance

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// awayFrom has the next connection go to a node that does not serve a client id.
func (w *world) awayFrom(id string) *world { return w.at(w.cluster.besides(w.cluster.server(id))) }

func TestConnectInPiecesAcrossNodes(t *testing.T) {
	clustered.run(t, func(w *world) {
		c, m := w.awayFrom("c").dial("c"), message("a", "behind it", 1)
		all := c.encode(w.hello("c", persistent), &packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{subscription("a", 1)}}, c.packet(m))
		c.write(all[:5])
		w.sleep(100 * time.Millisecond)
		began := time.Now()
		c.write(all[5:])
		c.accepted(false)
		c.receive(m)
		equal(w, "the wait", time.Since(began).Truncate(time.Second), 0)
	})
}

func TestLargeMessagesAcrossNodes(t *testing.T) {
	mqtt5.only("cluster").run(t, func(w *world) {
		subs := []*client{w.awayFrom("sub").subscriber("sub", "a", 2, persistent), w.awayFrom("member").subscriber("member", "$share/g/a", 2, persistent)}
		pub, all := w.awayFrom("pub").connect("pub", persistent), []msg{sized("a", 3<<20), message("a", "small", 1), sized("a", 1<<20).at(2)}
		pub.publish(all...)
		w.sleep(time.Second) // in which neither reads
		for _, sub := range subs {
			sub.take(all...)
		}
		w.emptied()
	})
}

// What a client does not read stays in its queue, and does not gather on the way.
func TestSlowReaderHoldsLittleOnTheWay(t *testing.T) {
	for _, filter := range []string{"a", "$share/g/a"} {
		t.Run(filter, func(t *testing.T) {
			mqtt5.only("cluster").run(t, func(w *world) {
				slow, all := w.awayFrom("slow").subscriber("slow", filter, 1, persistent), series("a", 1, 300, 16<<10)
				w.connect("pub").publish(all...)
				w.sleep(time.Second)
				var sent uint64 // on every leg of the way
				for _, n := range w.cluster.nodes {
					sent += n.broker.Status().BytesSent
				}
				if sent > 3<<20 {
					w.Fatalf("%d bytes have been sent towards a client that reads none", sent)
				}
				slow.take(all...)
				w.emptied()
			})
		})
	}
}

// Each node lets in what it takes there to be room for, until it hears otherwise.
func TestFullQueueHoldsBackEveryNode(t *testing.T) {
	const limit, each = 10, 40
	for name, join := range map[string]func(*world) *client{
		"clean":      func(w *world) *client { return w.subscriber("slow", "+", 1) },
		"persistent": func(w *world) *client { return w.subscriber("slow", "+", 1, persistent) },
		"shared":     func(w *world) *client { return w.subscriber("slow", "$share/g/+", 1, receiveMaximum(1)) },
	} {
		t.Run(name, func(t *testing.T) {
			clustered.with(fmt.Sprint("queues.max_messages=", limit)).run(t, func(w *world) {
				slow, publishers := join(w), []*client{w.connect("a"), w.connect("b"), w.connect("c")}
				acked := 0
				for _, pub := range publishers {
					encoded, _ := pub.burst(series(pub.name, 1, each, 0))
					pub.write(encoded)
				}
				for _, pub := range publishers {
					pub.gather()
					acked += len(pub.replies)
				}
				if acked < limit || acked > len(publishers)*limit {
					w.Fatalf("%d are acknowledged, want %d and no more than as many again for each other node", acked, limit)
				}

				next := map[string]int{}
				for range len(publishers) * each {
					m := slow.delivery()
					equal(w, "the next from "+m.topic, m.payload, fmt.Sprint(next[m.topic]))
					next[m.topic]++
					slow.complete(m)
				}
				for _, pub := range publishers {
					pub.gather()
					equal(w, "the count of acknowledgements", len(pub.replies), each)
				}
			})
		})
	}
}

func TestStalledSubscriberElsewhereIsDisconnected(t *testing.T) {
	for _, kind := range sessionKinds {
		for _, filter := range []string{"a", "$share/g/a"} {
			t.Run(kind.name+" "+filter, func(t *testing.T) {
				// Its window is more than the buffers on the way can hold.
				mqtt5.only("cluster").with("limits.max_inflight=50", "queues.max_bytes=1Mi", "queues.stall_timeout=1s").run(t, func(w *world) {
					last := message("wills", "x", 1)
					deaf := w.awayFrom("deaf").subscriber("deaf", filter, 1, kind.option, will(last)) // it does not even read
					pub := w.at(w.cluster.besides(deaf.node, w.cluster.server("deaf"))).connect("pub")
					watcher := w.subscriber("watcher", "wills", 1)
					encoded, _ := pub.burst(series("a", 1, 120, 20<<10))
					pub.pour(encoded)

					watcher.take(last)
					w.await("one stall", func(s admin.Status) bool { return s.StallDisconnects == 1 && s.Connected == 2 })
				})
			})
		}
	}
}
