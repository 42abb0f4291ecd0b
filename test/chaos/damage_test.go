//go:build linux

package chaos

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const (
	keeper  = "keeper"
	kept    = 640
	keptTag = "kept #"

	// rareScrub leaves a quarter of an hour between the pass at the start and the next.
	rareScrub = "persistence.scrub_rate=64Ki"
)

func keptMessage(i int) *packet.Publish {
	payload := fmt.Appendf(nil, "%s%d;", keptTag, i)
	return &packet.Publish{Topic: []byte("kept"), QoS: 1, Payload: append(payload, bytes.Repeat([]byte{'.'}, 4<<10)...)}
}

// stoppedWithQueue returns a cluster that has stopped in order with one queue, which fills some
// segments, and the node that would rather serve that.
func stoppedWithQueue(t *testing.T, settings ...string) (c *cluster, server int) {
	c = newCluster(t, append([]string{"persistence.max_size=32Mi", quickScrub}, settings...)...)
	c.expected = foundDamage
	c.found(founders)
	server = c.named(c.status(c.nodes[0]).Shards[shard.Of(keeper)].Replicas[0])
	n := c.nodes[server]
	n.Connect(rig.Persistent(keeper)).Subscribe("kept", 1).Leave()
	rig.Must(t, n.Connect(rig.Clean("supplier")).Publish(kept, keptMessage))
	// Two nodes acknowledge, so the third may lag.
	for _, i := range c.members {
		rig.Await(t, "every node to have the last message", func() bool {
			last := keptMessage(kept - 1).Payload
			return slices.ContainsFunc(c.segments(i), func(path string) bool { return bytes.Contains(c.read(path), last) })
		})
	}
	c.awaitHealth()
	c.end(syscall.SIGTERM, c.members...)
	return c, server
}

// flipKept damages a node's copies of some of the messages, which are chosen by their numbers.
func (c *cluster) flipKept(i int, chosen func(number int) bool) {
	c.t.Helper()
	hit := map[int]bool{}
	c.flipAfter(i, keptTag, func(rest []byte) bool {
		var number int
		_, err := fmt.Sscanf(string(rest[:8]), "%d;", &number)
		rig.Must(c.t, err)
		hit[number] = chosen(number)
		return hit[number]
	})
	if len(hit) != kept {
		c.t.Fatalf("%s has %d of the %d messages", c.nodes[i].name, len(hit), kept)
	}
}

func every(int) bool { return true }

// deleteKept deletes the segment that holds one of the first messages.
func (c *cluster) deleteKept(i int) {
	c.t.Helper()
	segments := c.segments(i)
	holder := slices.IndexFunc(segments, func(path string) bool { return bytes.Contains(c.read(path), keptMessage(kept/3).Payload) })
	c.delete(segments[holder])
}

// collect expects every message, in order, and no dead letter.
func (c *cluster) collect(via int) {
	c.t.Helper()
	var client *rig.Client
	rig.Await(c.t, "the keeper to be let in", func() bool {
		client = c.nodes[via].Dial(packet.V5)
		client.Send(rig.Persistent(keeper))
		answer, _ := client.Next()
		ack, ok := answer.(*packet.Connack)
		return ok && ack.Code == packet.Success
	})
	rig.Must(c.t, client.Receive(kept, keptMessage))
	for _, n := range c.running() {
		if dead := n.Metric("holdfast_dead_letters"); dead > 0 {
			c.t.Errorf("%s has %d dead letters", n.name, dead)
		}
	}
}

func (c *cluster) expectRepairs(i, least int) {
	c.t.Helper()
	rig.Await(c.t, fmt.Sprint(c.nodes[i].name, " to count ", least, " repairs"), func() bool {
		return c.nodes[i].Metric("holdfast_replica_repairs_total") >= least
	})
}

// restartUnwatched starts the nodes, and waits until damage would be left for a read to find.
func (c *cluster) restartUnwatched(server int) {
	c.t.Helper()
	c.start(c.members...)
	c.awaitBalance()
	rig.Await(c.t, "the first pass of the scrub", func() bool { return c.scrub(server).Passes > 0 })
}

// The damage is first met on the way to the subscriber.
func TestServerWithEveryBodyFlippedDeliversAll(t *testing.T) {
	c, server := stoppedWithQueue(t, rareScrub)
	c.restartUnwatched(server)
	c.flipKept(server, every)
	c.collect(server)
	c.expectRepairs(server, kept)
	c.awaitHealth()
	c.verifyAll()
}

func TestServerWithASegmentDeletedDeliversAll(t *testing.T) {
	c, server := stoppedWithQueue(t)
	c.deleteKept(server)
	c.start(c.members...)
	c.expectRepairs(server, 1)
	c.awaitBalance()
	c.verifyAll()
	c.start(c.members...)
	c.awaitBalance()
	c.collect(server)
}

// The damage is first met in making a copy. Both of the server's peers are replaced in turn,
// and then it is, so a copy of that damage would be all that is left.
func TestRefillFromADamagedNode(t *testing.T) {
	c, server := stoppedWithQueue(t, rareScrub)
	c.restartUnwatched(server)
	c.flipKept(server, every)
	for _, i := range c.members {
		if i != server {
			c.destroy(i)
			c.start(i)
			c.awaitBalance()
		}
	}
	c.verifyAll()
	c.nodes[server].wipe()
	c.start(c.members...)
	c.awaitBalance()
	c.collect(server)
}

func TestDifferentBodiesDamagedOnEveryNode(t *testing.T) {
	t.Parallel()
	for _, thirds := range []int{1, 2} {
		t.Run(fmt.Sprint(thirds, " in 3"), func(t *testing.T) {
			c, server := stoppedWithQueue(t)
			for _, i := range c.members {
				c.flipKept(i, func(number int) bool { return (number+i)%founders < thirds })
			}
			c.start(c.members...)
			for _, i := range c.members {
				c.expectRepairs(i, kept/founders*thirds)
			}
			c.awaitHealth()
			c.verifyAll()
			c.start(c.members...)
			c.awaitBalance()
			c.collect(server)
		})
	}
}

func TestBodyDamagedOnEveryNodeIsNamedAsLost(t *testing.T) {
	const victim = kept / 2
	c, server := stoppedWithQueue(t)
	for _, i := range c.members {
		c.flipKept(i, func(number int) bool { return number == victim })
	}
	c.start(c.members...)
	n := c.nodes[server]
	c.awaitStatus("the loss to be named", func(s inspect.Cluster) bool {
		return !s.Healthy && s.Shards[shard.Of(keeper)].Server == n.name && slices.ContainsFunc(s.Faults, func(f inspect.Fault) bool {
			return f.Node == n.name && f.Kind == inspect.FaultLost && strings.Contains(f.Cause, keeper)
		})
	})
	status := c.ask(server, "status")
	if status.Wait() != 1 {
		t.Error("cluster status does not exit with 1")
	}
	expectText(t, status.Output(), "Fault on "+n.name+" (lost)", "Remedy: ")
	var overview inspect.Overview
	rig.Must(t, json.Unmarshal([]byte(n.Command("status", "--json")), &overview))
	if s := overview.Scrub; s.Lost != 1 || len(s.Losses) != 1 || s.Losses[0].Queue != keeper {
		t.Errorf("the scrub has found %+v", s)
	}
	if lost := n.Metric("holdfast_faults", inspect.FaultLost); lost != 1 {
		t.Errorf("holdfast_faults has %d of that kind", lost)
	}

	rest := func(i int) *packet.Publish {
		if i >= victim {
			i++
		}
		return keptMessage(i)
	}
	file := filepath.Join(t.TempDir(), "backup")
	n.Command("backup", file)
	restored := rig.New(t)
	restored.Offline("restore", file)
	restored.Start()
	rig.Must(t, restored.Connect(rig.Persistent(keeper)).Receive(kept-1, rest))

	rig.Must(t, n.Connect(rig.Persistent(keeper)).Receive(kept-1, rest))
	n.AwaitMetric("holdfast_dead_letters", 1)
	n.Command("queues", "purge", keeper, "--dead", "--yes")
	c.awaitHealth()
}
