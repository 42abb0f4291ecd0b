//go:build linux

package disk

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// threeNodes starts a cluster whose last node, n3, is prepared first.
func threeNodes(t *testing.T, prepare func(last *rig.Broker)) (nodes []*rig.Broker) {
	var ports []net.Listener
	var peers []string
	for range 3 {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		rig.Must(t, err)
		ports, peers = append(ports, l), append(peers, l.Addr().String())
	}
	for i, address := range peers {
		nodes = append(nodes, rig.New(t, fmt.Sprint("cluster.node_name=n", i+1), "cluster.address="+address,
			"cluster.peers="+strings.Join(peers, ","), "cluster.secret=known to these few nodes", "admin.token=disk"))
	}
	prepare(nodes[2])
	for i, b := range nodes {
		rig.Must(t, ports[i].Close())
		b.Spawn()
	}
	for _, b := range nodes {
		b.AwaitListening()
	}
	awaitCluster(t, nodes[0], "health", func(c *inspect.Cluster) bool {
		return c.Healthy && !slices.ContainsFunc(c.Shards, func(s inspect.Shard) bool { return s.Server != s.Replicas[0] })
	})
	return nodes
}

func awaitCluster(t *testing.T, b *rig.Broker, what string, shows func(*inspect.Cluster) bool) {
	t.Helper()
	rig.Await(t, "the cluster's status to show "+what, func() bool {
		var c inspect.Cluster
		_, body := b.Get("/api/v1/cluster")
		return json.Unmarshal([]byte(body), &c) == nil && shows(&c)
	})
}

func lastHasNoRoom(c *inspect.Cluster) bool {
	named := slices.ContainsFunc(c.Faults, func(f inspect.Fault) bool { return f.Node == "n3" && f.Kind == inspect.FaultNoRoom })
	return named && c.Brief().State == "degraded" && c.Member("n3").Shards == 0
}

func isHealthy(c *inspect.Cluster) bool { return c.Healthy }

func TestOneNodeReachesMaxSize(t *testing.T) {
	t.Parallel()
	const maxSize, n = 16 * mebibyte, 32 * perMebibyte
	nodes := threeNodes(t, func(last *rig.Broker) { last.Set("persistence.max_size=16Mi") })
	peak := watchSize(t, nodes[2].DataDir)
	abandon(nodes[0])
	rig.Must(t, nodes[2].Connect(rig.Clean("feed")).Publish(n, numbered("away")))
	awaitCluster(t, nodes[0], "that n3 has no room", lastHasNoRoom)

	sub := nodes[1].Connect(rig.Persistent("away"))
	rig.Must(t, sub.Receive(n, numbered("away")))
	expectNoMore(sub)
	awaitCluster(t, nodes[0], "that n3 has caught up", isHealthy)
	if most := peak(); most > maxSize {
		t.Errorf("n3 took %d bytes", most)
	}
}

func TestOneNodesDiskIsTaken(t *testing.T) {
	t.Parallel()
	const n = 4 * perMebibyte
	root := rig.SmallDisk(t, diskSize)
	nodes := threeNodes(t, func(last *rig.Broker) {
		last.DataDir = filepath.Join(root, "data")
		last.Set("persistence.min_free=0")
	})
	abandon(nodes[0])
	foreign := filepath.Join(root, "foreign")
	rig.Must(t, takeAllSpace(foreign))
	rig.Must(t, nodes[0].Connect(rig.Clean("feed")).Publish(n, numbered("away")))
	awaitCluster(t, nodes[0], "that n3 has no room", lastHasNoRoom)

	rig.Must(t, os.Remove(foreign))
	awaitCluster(t, nodes[0], "that n3 has caught up", isHealthy)
	nodes[0].Stop() // so that n3's copy is needed
	sub := nodes[2].Connect(rig.Persistent("away"))
	rig.Must(t, sub.Receive(n, numbered("away")))
	expectNoMore(sub)
}
