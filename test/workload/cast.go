package workload

import (
	"fmt"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// A message is delivered first, or acknowledged by a write window, only if it is for no group or
// absent session, and has no QoS 2 beside it. So this topic has a publisher of QoS 1 alone and
// subscribers of its own, and is one that # does not match.
const earlyTopic = "$early"

// placed returns an id for the nth client of a kind, such that each node of a healthy
// cluster serves as many of them.
func (w *Workload) placed(name string, n int) string {
	id := name
	for i := 0; w.Nodes > 0 && shard.Of(id)%w.Nodes != n%w.Nodes; i++ {
		id = fmt.Sprint(name, ".", i)
	}
	return id
}

// OnEachShard returns a client id for each shard, in their order.
func OnEachShard(prefix string) []string {
	ids := make([]string, shard.Count)
	for n, found := 0, 0; found < shard.Count; n++ {
		if id := fmt.Sprint(prefix, n); ids[shard.Of(id)] == "" {
			ids[shard.Of(id)] = id
			found++
		}
	}
	return ids
}

// In a cluster, a message that follows one of QoS 2 takes the same detour. So there
// each node also has a publisher of QoS 1 alone.
func (w *Workload) publishers() (all []*publisher) {
	const mixed = 4
	for i := range mixed + w.Nodes {
		p := &publisher{client: client{id: fmt.Sprint("p", i), version: []packet.Version{packet.V5, packet.V311}[i%2], restless: i/2%2 == 1}}
		for qos := byte(1); qos == 1 || qos == 2 && i < mixed; qos++ {
			for _, name := range []string{"a", "b", "c"} {
				p.streams = append(p.streams, &stream{topic: "load/" + p.id + "/" + name, qos: qos})
			}
			p.streams = append(p.streams, &stream{topic: fmt.Sprint("state/", p.id, "/", qos), qos: qos, retain: true})
		}
		all = append(all, p)
	}
	return append(all, &publisher{client: client{id: "early", version: packet.V5}, streams: []*stream{{topic: earlyTopic, qos: 1}}})
}

func when(matches bool, qos byte) byte {
	if matches {
		return qos
	}
	return 0
}

func (w *Workload) subscribers() []*subscriber {
	starts, ends := strings.HasPrefix, strings.HasSuffix
	group := w.audience("the group", true, func(t string) byte { return when(ends(t, "/b"), 2) })
	member := []packet.Subscription{{Filter: "$share/g/load/+/b", Options: 2}}
	all := []*subscriber{{
		client:   client{id: "everything", version: packet.V311},
		filters:  []packet.Subscription{{Filter: "#", Options: 2}},
		audience: w.audience("everything", false, func(t string) byte { return when(!starts(t, "$"), 2) }),
	}, {
		client:  client{id: "overlapping", version: packet.V5},
		filters: []packet.Subscription{{Filter: "load/+/a", Options: 1}, {Filter: "load/p0/#", Options: 2}, {Filter: "+/p0/a", Options: 2}},
		audience: w.audience("overlapping", false, func(t string) byte {
			return max(when(ends(t, "/a"), 1), when(starts(t, "load/p0/"), 2))
		}),
	}, {
		client:   client{id: "narrow", version: packet.V5, receiveMax: 3},
		filters:  []packet.Subscription{{Filter: "load/p1/c", Options: 2}},
		audience: w.audience("narrow", false, func(t string) byte { return when(t == "load/p1/c", 2) }),
		stint:    20,
	}, {
		client:   client{id: "absent", version: packet.V311},
		filters:  []packet.Subscription{{Filter: "load/+/c", Options: 2}, {Filter: "state/#", Options: 1}},
		audience: w.audience("absent", false, func(t string) byte { return max(when(ends(t, "/c"), 2), when(starts(t, "state/"), 1)) }),
		stint:    10_000, absences: 10,
	}, {
		client:  client{id: "steady member", version: packet.V311},
		filters: member, audience: group,
	}, {
		client:  client{id: "flighty member", version: packet.V5, receiveMax: 8},
		filters: member, audience: group,
		stint: 100, absences: 1,
	}}
	early, wants := []packet.Subscription{{Filter: earlyTopic, Options: 1}}, func(t string) byte { return when(t == earlyTopic, 1) }
	return append(all, &subscriber{
		client:  client{id: "prompt", version: packet.V311},
		filters: early, audience: w.audience("prompt", false, wants),
	}, &subscriber{
		client:  client{id: "lagging", version: packet.V5, receiveMax: publishWindow - 2},
		filters: early, audience: w.audience("lagging", false, wants),
		stint: 500, late: true,
	})
}
