//go:build linux

package chaos

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

const (
	mebibyte    = 1 << 20
	messageSize = 16 << 10
	// memoryBound is for a node at any depth of queue. Only a run with a queue deeper
	// than this shows that the two are unrelated.
	memoryBound = 256 * mebibyte
)

const hoarder = "hoarder"

func (c *cluster) hoard(mebibytes int) { c.Hoard(mebibytes*mebibyte/messageSize, messageSize, hoarder) }

// ballast gives every shard a part of some data, so that any move takes time.
func (c *cluster) ballast(mebibytes int) {
	c.Hoard(mebibytes*mebibyte/messageSize, messageSize, workload.OnEachShard(hoarder)...)
}

// By the end, no process that took the messages from their publisher is left.
func TestSpilledQueuesOutliveEveryNode(t *testing.T) {
	queue := *depth / 4
	c := startCluster(t, "persistence.enabled=false", "queues.memory_limit=2Mi", fmt.Sprintf("disk_buffer.max_size=%dMi", 64+2*queue))
	c.hoard(queue)
	expectSpilled := func(n *node) {
		t.Helper()
		if spilled := n.Metric("holdfast_disk_buffer_bytes"); spilled < queue*mebibyte/2 {
			t.Fatalf("%s has %d bytes in its disk buffer, of a queue of %d MiB", n.name, spilled, queue)
		}
	}
	for _, victim := range c.rng.Perm(founders) {
		c.awaitHealth()
		expectSpilled(c.nodes[victim])
		c.AtFullTilt(func() { c.kill(victim) })
		c.nodes[victim].Wipe()
		c.start(victim)
		c.awaitHealth()
		expectSpilled(c.nodes[victim])
	}
	c.finish()
}

func TestAbsentNodeCatchesUpByLog(t *testing.T) { catchUp(t, false) }

func TestWipedNodeCatchesUpByImage(t *testing.T) { catchUp(t, true) }

// catchUp fills a queue while the node that would serve it is down, and then has that
// node serve it with only one other beside it.
func catchUp(t *testing.T, wiped bool) {
	c, part := startCluster(t), shard.Of(hoarder)
	home := c.status(c.nodes[0]).Shards[part].Replicas[0]
	victim := c.named(home)
	n := c.nodes[victim]

	if !wiped {
		c.kill(victim)
	}
	c.hoard(*depth)
	if wiped {
		c.kill(victim)
		n.Wipe()
	}
	c.start(victim)
	c.awaitBalance()
	if copied := strings.Contains(n.Output(), fmt.Sprintf(`"replica copied" group=%d `, part)); copied != wiped {
		t.Errorf("%s pulled an image of shard %d: %v, want %v", n.name, part, copied, wiped)
	}

	c.kill((victim + 1 + c.rng.IntN(founders-1)) % founders)
	c.finish()
	c.awaitStatus(home+" to be the queue's server", func(s inspect.Cluster) bool { return s.Shards[part].Server == home })
	for _, n := range c.running() {
		peak := n.PeakResident()
		if t.Logf("%s peaked at %d MiB, with a queue of %d MiB", n.name, peak/mebibyte, *depth); peak > memoryBound {
			t.Errorf("that is more than %d MiB", memoryBound/mebibyte)
		}
	}
}
