//go:build linux

package scale

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

const (
	messageSize = 256
	window      = 100 // of each publisher
	// A burst is this many messages, one of which changes a retained message.
	burst = 10
	// slack is how far a publisher that was held up may catch up.
	slack = 100 * time.Millisecond
)

// traffic is QoS 1 from a publisher to a persistent session on each shard. All are connected
// to the founders, and dial again when they are sent away.
type traffic struct {
	ctx              context.Context
	limiters         []*rate.Limiter
	acked, delivered atomic.Int64 // without the retained messages
}

func (c *cluster) startTraffic(retained int) *traffic {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	c.t.Cleanup(func() { cancel(); running.Wait() })
	tr := &traffic{ctx: ctx}
	for i, id := range workload.OnEachShard("consumer") {
		c.nodes[0].Connect(rig.Persistent(id)).Subscribe(id, 1).Leave()
		from, to, limiter := c.nodes[i%founders].Address, c.nodes[(i+1)%founders].Address, rate.NewLimiter(rate.Inf, 1)
		tr.limiters = append(tr.limiters, limiter)
		running.Go(func() { tr.persist(to, rig.Persistent(id), tr.consume) })
		running.Go(func() {
			tr.persist(from, rig.Clean(fmt.Sprint("producer", i)), func(conn net.Conn, in *packet.Reader) { tr.produce(conn, in, id, retained, limiter) })
		})
	}
	return tr
}

func (tr *traffic) persist(address string, hello *packet.Connect, converse func(net.Conn, *packet.Reader)) {
	for ; tr.ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			continue
		}
		unwatch, in := context.AfterFunc(tr.ctx, func() { conn.Close() }), packet.NewReader(conn, packet.V5)
		_, _ = conn.Write(hello.Append(nil, packet.V5)) // the read reports a closed socket
		if _, err := in.Read(); err == nil {
			converse(conn, in)
		}
		unwatch()
		conn.Close()
	}
}

func (tr *traffic) consume(conn net.Conn, in *packet.Reader) {
	for out := bufio.NewWriter(conn); in.Buffered() > 0 || out.Flush() == nil; {
		p, _ := in.Read()
		publish, ok := p.(*packet.Publish)
		if !ok {
			return
		}
		if !publish.Dup {
			tr.delivered.Add(1)
		}
		_, _ = out.Write((&packet.Ack{Type: packet.PUBACK, ID: publish.ID}).Append(out.AvailableBuffer(), packet.V5))
	}
}

func (tr *traffic) produce(conn net.Conn, in *packet.Reader, topic string, retained int, limiter *rate.Limiter) {
	flying := make(chan struct{}, window/burst-1) // bursts, besides the one that is being acknowledged
	go func() {
		for range flying {
			for i := range burst {
				p, _ := in.Read()
				if ack, ok := p.(*packet.Ack); !ok || ack.Code.Failed() {
					conn.Close()
				} else if i > 0 {
					tr.acked.Add(1)
				}
			}
		}
	}()
	defer close(flying)
	payload := noise(messageSize)
	var bytes []byte
	for sent := 0; limiter.Wait(tr.ctx) == nil; {
		flying <- struct{}{}
		bytes = bytes[:0]
		for range burst {
			sent++
			p := packet.Publish{ID: uint16(1 + sent%window), QoS: 1, Topic: []byte(topic), Payload: payload}
			if sent%burst == 0 {
				p.Retain, p.Topic, p.Payload = true, retainedTopic(rand.IntN(retained)), noise(retainedSize)
			}
			bytes = p.Append(bytes, packet.V5)
		}
		if _, err := conn.Write(bytes); err != nil {
			return
		}
	}
}

// pace sets the messages that are offered in a second.
func (tr *traffic) pace(perSecond float64) {
	bursts := perSecond / float64(len(tr.limiters)) / (burst - 1)
	for _, limiter := range tr.limiters {
		limiter.SetBurst(1 + int(bursts*slack.Seconds()))
		limiter.SetLimit(rate.Limit(bursts))
	}
}

// rate returns how many messages were both acknowledged and delivered in a second, while
// something was done.
func (tr *traffic) rate(during func()) float64 {
	began, acked, delivered := time.Now(), tr.acked.Load(), tr.delivered.Load()
	during()
	return float64(min(tr.acked.Load()-acked, tr.delivered.Load()-delivered)) / time.Since(began).Seconds()
}
