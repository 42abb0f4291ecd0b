//go:build linux

package scale

import (
	"crypto/rand"
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/test/rig"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

const (
	filtersEach  = 10
	retainedSize = 64
	queuedSize   = 16 << 10
	// wave is how many clients connect at once.
	wave = 250
)

func device(i int) string { return fmt.Sprintf("device-%07d", i) }

func retainedTopic(i int) []byte { return fmt.Appendf(nil, "state/site-%03d/%s", i%1000, device(i)) }

func noise(size int) []byte {
	payload := make([]byte, size)
	rand.Read(payload)
	return payload
}

// connect opens n connections, none of them to the node that serves its client id.
// It passes them on, a wave at a time.
func (c *cluster) connect(n int, hello func(id string) *packet.Connect, each func(first int, clients []*rig.Client)) {
	c.t.Helper()
	status := c.status(c.nodes[0])
	for first := 0; first < n; first += wave {
		var clients []*rig.Client
		for i := first; i < min(n, first+wave); i++ {
			at := i % founders
			if status.Shards[shard.Of(device(i))].Server == fmt.Sprint("n", at+1) {
				at = (at + 1) % founders
			}
			client := c.nodes[at].Dial(packet.V5)
			client.Send(hello(device(i)))
			clients = append(clients, client)
		}
		for _, client := range clients {
			if ack := rig.Expect[*packet.Connack](client); ack.Code != packet.Success {
				c.t.Fatalf("a client was refused: %v", ack.Code)
			}
		}
		each(first, clients)
	}
}

func leave(_ int, clients []*rig.Client) {
	for _, client := range clients {
		client.Send(&packet.Disconnect{})
		client.Close()
	}
}

func (c *cluster) awaitSum(metric string, want int) {
	c.t.Helper()
	rig.Await(c.t, fmt.Sprint(metric, " to be ", want, " in all"), func() bool { return int(c.sum(metric)) == want })
}

func (c *cluster) costConnections(what string, n int, hello func(string) *packet.Connect) {
	c.t.Helper()
	var idle []*rig.Client
	c.cost(what, n, 1, func() {
		c.connect(n, hello, func(_ int, clients []*rig.Client) { idle = append(idle, clients...) })
		c.awaitSum("holdfast_connections", n)
	})
	leave(0, idle)
	c.awaitSum("holdfast_connections", 0)
}

// fill builds the data, and measures each kind as it comes.
func (c *cluster) fill(sessions, retained, queuedBytes int) {
	c.t.Helper()
	c.costConnections("an idle clean connection", sessions, rig.Clean)
	c.cost("a stored session", sessions, founders, func() {
		c.connect(sessions, rig.Persistent, leave)
		c.awaitSum("holdfast_connections", 0)
	})
	c.cost("a subscription", sessions*filtersEach, founders, func() {
		c.connect(sessions, rig.Persistent, subscribe)
		c.awaitSum("holdfast_connections", 0)
	})
	c.costConnections("an idle connection to a session on another node", sessions, rig.Persistent)

	payload := noise(retainedSize)
	c.cost(fmt.Sprintf("a retained message of %d bytes", retainedSize), retained, founders, func() {
		c.publish(12, retained, func(i int) *packet.Publish {
			return &packet.Publish{Topic: retainedTopic(i), QoS: 1, Retain: true, Payload: payload}
		})
		c.awaitSum("holdfast_retained_messages", founders*retained)
	})

	// Each shard stores a copy of its own.
	began, each, payload := time.Now(), queuedBytes/queuedSize/shard.Count, noise(queuedSize)
	for _, id := range workload.OnEachShard("hoarder") {
		c.nodes[0].Connect(rig.Persistent(id)).Subscribe("hoard", 1).Leave()
	}
	const round = 96 // which is 24 MiB in flight
	for left := each; left > 0; left -= round {
		c.publish(founders, min(left, round), func(int) *packet.Publish { return &packet.Publish{Topic: []byte("hoard"), QoS: 1, Payload: payload} })
	}
	c.awaitSum("holdfast_queued_messages", each*shard.Count)
	c.t.Logf("queued %d MiB in %.1f s", each*shard.Count*queuedSize/mebibyte, time.Since(began).Seconds())
}

func subscribe(first int, clients []*rig.Client) {
	for i, client := range clients {
		request := &packet.Subscribe{ID: 1}
		for k := range filtersEach {
			request.Subscriptions = append(request.Subscriptions, packet.Subscription{Filter: fmt.Sprint("command/", device(first+i), "/", k), Options: 1})
		}
		client.Send(request)
	}
	for _, client := range clients {
		rig.Expect[*packet.Suback](client)
	}
	leave(first, clients)
}

// publish deals n messages to some clients.
func (c *cluster) publish(clients, n int, message func(i int) *packet.Publish) {
	c.t.Helper()
	var waits []func()
	for k := range clients {
		client, first, end := c.nodes[k%founders].Connect(rig.Clean(fmt.Sprint("supplier", k))), k*n/clients, (k+1)*n/clients
		waits = append(waits, rig.Background(c.t, func() error {
			defer client.Close()
			return client.Publish(end-first, func(i int) *packet.Publish { return message(first + i) })
		}))
	}
	for _, wait := range waits {
		wait()
	}
}
