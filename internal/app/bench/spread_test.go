package bench

import (
	"sync"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// Three proxies before one broker stand for the nodes of a cluster.
func TestPairsAreSplitOverTheNodes(t *testing.T) {
	const nodes = 3
	cfg := small(t, "durable")
	var mu sync.Mutex
	var addresses []string
	published, subscribed := map[string]int{}, map[string]int{} // the node, by topic
	for node := range nodes {
		front := cfg
		proxy(t, &front, func() (up, down filter) {
			return func(p packet.Packet) []packet.Packet {
				mu.Lock()
				defer mu.Unlock()
				switch p := p.(type) {
				case *packet.Publish:
					published[string(p.Topic)] = node
				case *packet.Subscribe:
					subscribed[p.Subscriptions[0].Filter] = node
				}
				return pass(p)
			}, pass
		})
		addresses = append(addresses, front.Addresses...)
	}
	cfg.Addresses, cfg.Clients = addresses, nodes
	runClean(t, cfg)

	mu.Lock()
	defer mu.Unlock()
	var publishers, subscribers [nodes]int
	for topic, node := range published {
		publishers[node]++
		subscribers[subscribed[topic]]++
		if subscribed[topic] == node {
			t.Errorf("both ends of %s are on node %d", topic, node)
		}
	}
	if one := [nodes]int{1, 1, 1}; publishers != one || subscribers != one {
		t.Errorf("the nodes have %v publishers and %v subscribers", publishers, subscribers)
	}
}
