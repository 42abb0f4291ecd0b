//go:build linux

package chaos

import (
	"encoding/json"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

func TestRecoveryFromOneOfThreeKeepsToItsPlan(t *testing.T) {
	recoverFrom(t, 1, 3, inspect.ShardBehind)
}

func TestRecoveryFromTwoOfFiveKeepsToItsPlan(t *testing.T) { recoverFrom(t, 2, 5, inspect.ShardWhole) }

// recoverFrom loses a majority with two copies, while a session on each shard is being
// sent messages. The survivors hold shard 0, whose outcome is therefore known.
func recoverFrom(t *testing.T, survivors, size int, outcome string) {
	c := newCluster(t)
	c.found(size)
	c.awaitBalance()
	left := c.status(c.nodes[0]).Shards[0].Replicas[:survivors]
	i := c.named(left[0])
	n, ids, message := c.nodes[i], workload.OnEachShard("keeper"), rig.Numbered("news", 1, 64)
	for _, id := range ids {
		n.Connect(rig.Persistent(id)).Subscribe("news", 1).Leave()
	}
	const early, batch = 100, 10
	publisher := n.Connect(rig.Clean("publisher"))
	rig.Must(t, publisher.Publish(early, message))
	c.awaitHealth()

	var acked atomic.Int64
	acked.Store(early)
	publishing := rig.Background(t, func() error {
		for publisher.Publish(batch, func(k int) *packet.Publish { return message(int(acked.Load()) + k) }) == nil {
			acked.Add(batch)
		}
		return nil
	})
	rig.Await(t, "more to be acknowledged", func() bool { return acked.Load() > 3*early })
	c.destroy(slices.DeleteFunc(slices.Clone(c.members), func(m int) bool { return slices.Contains(left, c.nodes[m].name) })...)
	c.awaitLoneliness(i, size-survivors)
	publisher.Close()
	publishing()

	var plan inspect.Recovery
	rig.Must(t, json.Unmarshal([]byte(c.ask(i, "recover", "--dry-run", "--json").Succeed()), &plan))
	if plan.Shards[0].Outcome != outcome {
		t.Fatalf("want shard 0 to be %s: %+v", outcome, plan)
	}
	t.Log(c.ask(i, "recover", "--yes").Succeed())

	for _, s := range plan.Shards {
		client := n.Dial(packet.V5)
		client.Send(rig.Persistent(ids[s.Number]))
		if ack := rig.Expect[*packet.Connack](client); ack.Code != packet.Success || ack.SessionPresent == (s.Outcome == inspect.ShardEmpty) {
			t.Fatalf("%+v answers CONNECT with %+v", s, ack)
		}
		// A copy that may be behind was in sync once the early ones had come.
		owed := map[string]int{inspect.ShardWhole: int(acked.Load()), inspect.ShardBehind: early}[s.Outcome]
		if err := client.Receive(owed, message); err != nil {
			t.Fatalf("%+v: %v", s, err)
		}
	}
	rig.Must(t, n.Connect(rig.Clean("publisher")).Publish(1, message))
}
