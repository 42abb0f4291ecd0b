//go:build linux

package chaos

import (
	"sync"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

func TestEveryShardAcknowledgesAgain(t *testing.T) {
	c := startCluster(t)
	ids := workload.OnEachShard("$witness")
	victims := c.rng.Perm(founders)
	if *failover == 0 {
		victims = victims[:1]
	}
	for _, victim := range victims {
		c.awaitBalance()
		began := time.Now()
		c.kill(victim)
		survivors, deadline := c.running(), began.Add(rig.Patience)
		var asking sync.WaitGroup
		for i, id := range ids {
			asking.Go(func() {
				for !echoes(survivors[i%len(survivors)], id, deadline) {
					if time.Sleep(20 * time.Millisecond); time.Now().After(deadline) {
						t.Errorf("shard %d does not acknowledge", i)
						return
					}
				}
			})
		}
		asking.Wait()
		took := time.Since(began).Round(10 * time.Millisecond)
		if t.Logf("every shard acknowledged %v after kill -9 of %s", took, c.nodes[victim].name); *failover > 0 && took > *failover {
			t.Errorf("that is more than %v", *failover)
		}
		c.start(victim)
	}
	c.awaitHealth()
	c.finish()
}

// echoes reports whether a persistent session can connect, subscribe, and have a
// message to itself acknowledged. The session expires a second later.
func echoes(n *node, id string, deadline time.Time) bool {
	conn, err := n.dial()
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(deadline) // the read reports a closed socket
	in := packet.NewReader(conn, packet.V5)
	ask := func(request packet.Packet, answers func(packet.Packet) bool) bool {
		_, err := conn.Write(request.Append(nil, packet.V5))
		for err == nil {
			var p packet.Packet
			if p, err = in.Read(); err == nil && answers(p) {
				return true
			}
		}
		return false
	}
	hello := &packet.Connect{Version: packet.V5, ClientID: id, CleanStart: true, Props: packet.Props{}.AddInt(packet.SessionExpiry, 1)}
	return ask(hello, func(p packet.Packet) bool {
		ack, ok := p.(*packet.Connack)
		return ok && ack.Code == packet.Success
	}) && ask(&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: id, Options: 1}}}, func(p packet.Packet) bool {
		ack, ok := p.(*packet.Suback)
		return ok && ack.Codes[0] == 1
	}) && ask(&packet.Publish{ID: 2, QoS: 1, Topic: []byte(id)}, func(p packet.Packet) bool {
		ack, ok := p.(*packet.Ack)
		return ok && ack.Code == packet.Success
	})
}
