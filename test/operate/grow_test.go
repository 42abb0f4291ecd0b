package operate

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// grow makes a stopped broker the first of three nodes, and kills it once the others have
// copied its shards. It returns those.
func grow(t *testing.T, first *rig.Broker) []*rig.Broker {
	addresses := freeAddresses(t, 3)
	first.Settings = asNode(0, addresses[0], addresses[0])
	startNode(t, first)
	first.Crash() // so that it does it all again from its log
	nodes := []*rig.Broker{first}
	awaitSettled(t, nodes)
	for i := 1; i < len(addresses); i++ {
		nodes = append(nodes, startNode(t, rig.New(t, asNode(i, addresses[i], addresses[0])...)))
	}
	awaitSettled(t, nodes)
	first.Kill()
	for _, n := range nodes[1:] {
		awaitStatus(t, n, "a failover", func(c inspect.Cluster) bool {
			return c.Ready && !slices.ContainsFunc(c.Shards, func(s inspect.Shard) bool { return s.Server == "" || s.Server == "n1" })
		})
	}
	return nodes[1:]
}

func TestASingleBrokerGrowsIntoACluster(t *testing.T) {
	t.Parallel()
	b := rig.Serve(t, wideWindow)
	b.Connect(lasting("heir")).Subscribe("wills", 1).Leave()
	will := rig.Numbered("wills", 1, 0)
	doomed := lasting("doomed")
	doomed.Will = &packet.Will{QoS: 1, Topic: will(0).Topic, Payload: will(0).Payload}
	b.Connect(doomed)

	// A clean member has borrowed some jobs, and a persistent one is away.
	jobs := rig.Numbered("jobs", 1, 10)
	b.Connect(lasting("worker")).Subscribe("$share/w/jobs", 1).Leave()
	casual := b.Connect(rig.Clean("casual")).Subscribe("$share/w/jobs", 1)
	rig.Must(t, b.Connect(rig.Clean("boss")).Publish(10, jobs))
	rig.Expect[*packet.Publish](casual)

	receiver := b.Connect(lasting("receiver")).Subscribe("$share/x/exact", 2)
	b.Connect(lasting("sender")).Send(&packet.Publish{QoS: 2, ID: 1, Topic: []byte("exact"), Payload: []byte("begun")})
	begun := rig.Expect[*packet.Publish](receiver)

	r := startTraffic(t, []*rig.Broker{b})
	r.progress(t)
	r.stop()
	b.Kill()

	addresses := freeAddresses(t, 2)
	b.Settings = asNode(0, addresses[0], addresses...)
	if b.Spawn(); b.Wait() == 0 || !strings.Contains(b.Output(), "list only its own address in cluster.peers") {
		t.Fatal("it was not refused as one of two founders")
	}

	nodes := grow(t, b)
	rig.Must(t, nodes[0].Connect(lasting("heir")).Receive(1, will))
	rig.Must(t, nodes[1].Connect(lasting("worker")).Receive(10, jobs))
	receiver = nodes[0].Connect(lasting("receiver"))
	if p := rig.Expect[*packet.Publish](receiver); !p.Dup || p.ID != begun.ID || string(p.Payload) != "begun" {
		t.Fatalf("got %+v, want packet %d again", p, begun.ID)
	}
	receiver.Send(&packet.Ack{Type: packet.PUBREC, ID: begun.ID})
	rig.Expect[*packet.Ack](receiver)
	receiver.Send(&packet.Ack{Type: packet.PUBCOMP, ID: begun.ID})
	r.check(t, nodes, []int{0, 0, int(r.sources[2].acked.Load())}) // at QoS 2, all are sent again
}

func TestABackupOfAClusterGrowsIntoAnother(t *testing.T) {
	t.Parallel()
	nodes, file := foundThree(t), filepath.Join(t.TempDir(), "backup")
	r := startTraffic(t, nodes)
	acked := r.progress(t)
	nodes[1].Command("backup", file)
	r.stop()
	for _, n := range nodes {
		n.Kill()
	}
	r.check(t, grow(t, restored(t, file)), acked)
}
