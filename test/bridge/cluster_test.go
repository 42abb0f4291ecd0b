package bridge

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var listensForPeers = regexp.MustCompile(`protocol=cluster address=(\S+)`)

func startCluster(t *testing.T, file string) []*site {
	nodes, peers := make([]*site, 3), make([]string, 3)
	listens := make([]atomic.Value, 3)
	for i := range nodes {
		listens[i].Store("")
		peers[i] = rig.Relay(t, func() string { return listens[i].Load().(string) })
	}
	for i := range nodes {
		nodes[i] = newSite(t, file, fmt.Sprint("cluster.node_name=node", i), "cluster.address="+peers[i], "cluster.listen=127.0.0.1:0",
			"cluster.peers="+strings.Join(peers, ","), "cluster.secret=known to these three nodes")
		nodes[i].start()
		listens[i].Store(listensForPeers.FindStringSubmatch(nodes[i].Output())[1])
	}
	for _, n := range nodes {
		rig.Await(t, "a healthy cluster", func() bool {
			status, body := n.Get("/api/v1/cluster")
			return status == http.StatusOK && regexp.MustCompile(`"healthy": ?true`).MatchString(body)
		})
	}
	return nodes
}

func TestClusterRunsItOnceAndFailsOver(t *testing.T) {
	const n = 200
	remote := mosquitto(t)
	w := wireTo(t, remote, nil)
	nodes := startCluster(t, bridgeTo(w.url, `topics: [{filter: out, qos: 2}, {filter: in, direction: in, qos: 2}, {filter: "#", direction: in, remote_prefix: R/}]`))
	runner := -1
	rig.Await(t, "one node to run the bridge, and all to say which", func() bool {
		var up []int
		for i, node := range nodes {
			if node.Metric("holdfast_bridge_up", "up") == 1 {
				up, runner = append(up, i), i
			}
		}
		return len(up) == 1 && !slices.ContainsFunc(nodes, func(node *site) bool {
			all := node.bridges()
			return len(all) != 1 || all[0].State != inspect.BridgeUp || all[0].Node != fmt.Sprint("node", runner)
		})
	})
	survivor := nodes[(runner+1)%3]
	survivor.Connect(rig.Persistent("witness")).Subscribe("in", 1).Leave()
	remote.Connect(rig.Persistent("witness")).Subscribe("out", 1).Leave()
	w.cut()
	publish(survivor.Broker, series("out", 2, n)...)
	publish(remote, message("R/$SYS/x", 1, "to be set aside"))
	publish(remote, series("in", 2, n)...)

	// Its node dies with exchanges under way in both directions.
	var seen atomic.Int32
	w.setTap(func(*crossing) bool { return seen.Add(1) < 3*n })
	w.join(remote.Address)
	rig.Await(t, "traffic", func() bool { return seen.Load() >= 3*n })
	runner = int(survivor.awaitUp().Node[len("node")] - '0')
	survivor = nodes[(runner+1)%3]
	nodes[runner].Kill()
	w.setTap(nil)

	survivor.await("another node to finish", func(b inspect.Bridge) bool {
		return b.State == inspect.BridgeUp && b.Node != fmt.Sprint("node", runner) && b.Queued == 0 && b.DeadLetters > 0
	})
	for _, b := range []*rig.Broker{remote, survivor.Broker} {
		if repeats := mustSeries(t, b.Connect(rig.Persistent("witness")), n); repeats > 0 {
			t.Errorf("%d repeats", repeats)
		}
	}
}
