//go:build linux

package failover

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// cluster is four machines behind a proxy, and does to them what the runbook says. Each of
// its changes returns once the shards have come to rest.
type cluster struct {
	t       *testing.T
	nodes   []*node
	running []*node
	proxy   *proxy
}

type node struct {
	*rig.Broker
	name  string
	peers string // where it listens for them
	lives []*rig.Process
}

// loopbackHost returns an address of its own, so that its ports are free and can stay.
func loopbackHost() string {
	return fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(254), rand.IntN(256), 1+rand.IntN(254))
}

// startCluster starts the first three.
func startCluster(t *testing.T) *cluster {
	c := &cluster{t: t}
	for i := range 4 {
		host := loopbackHost()
		n := &node{Broker: rig.New(t, "admin.token=failover"), name: fmt.Sprint("n", i+1), peers: host + ":21885"}
		n.Listen, n.AdminListen = host+":21883", host+":"+adminPort
		c.nodes = append(c.nodes, n)
	}
	t.Cleanup(c.keepLogs)
	founders := c.nodes[:3]
	var peers []string
	for _, n := range founders {
		peers = append(peers, n.peers)
	}
	for _, n := range c.nodes {
		n.Set("cluster.node_name="+n.name, "cluster.address="+n.peers, "cluster.peers="+strings.Join(peers, ","),
			"cluster.secret=known to these few nodes")
	}
	for _, n := range founders {
		c.start(n)
	}
	c.awaitBalance()
	c.proxy = startProxy(t, c.nodes)
	c.awaitProxy()
	return c
}

func (c *cluster) start(n *node) {
	c.t.Helper()
	n.Start()
	n.lives = append(n.lives, n.Process)
	c.running = append(c.running, n)
}

func (c *cluster) stopped(n *node) {
	c.running = slices.DeleteFunc(c.running, func(other *node) bool { return other == n })
}

// restart does not wait for the proxy to notice, so clients may be sent to a node that is
// stopping or starting.
func (c *cluster) restart(n *node) {
	c.t.Helper()
	n.Command("cluster", "safe-to-stop", "--wait")
	n.Stop()
	c.stopped(n)
	c.start(n)
	c.awaitBalance()
	c.awaitProxy()
}

func (c *cluster) join(n *node) {
	c.t.Helper()
	c.start(n)
	c.awaitBalance()
	c.awaitProxy()
}

func (c *cluster) remove(n *node) {
	c.t.Helper()
	c.stopped(n)
	c.running[0].Command("cluster", "remove", n.name, "--yes")
	n.Stop()
	c.awaitBalance()
}

func (c *cluster) kill(n *node) {
	c.t.Helper()
	n.Kill()
	c.stopped(n)
	c.awaitStatus("the others to serve every shard", func(s inspect.Cluster) bool {
		return s.Ready && !slices.ContainsFunc(s.Shards, func(s inspect.Shard) bool { return s.Server == "" || s.Server == n.name })
	})
}

// awaitBalance waits until each shard is served where it would rather be.
func (c *cluster) awaitBalance() {
	c.t.Helper()
	c.awaitStatus("health and balance", func(s inspect.Cluster) bool {
		return s.Healthy && len(s.Members) == len(c.running) &&
			!slices.ContainsFunc(s.Shards, func(s inspect.Shard) bool { return s.Server != s.Replicas[0] })
	})
}

func (c *cluster) awaitStatus(what string, reached func(inspect.Cluster) bool) {
	c.t.Helper()
	for _, n := range c.running {
		rig.Await(c.t, n.name+" to see "+what, func() bool {
			var status inspect.Cluster
			_, body := n.Get("/api/v1/cluster")
			rig.Must(c.t, json.Unmarshal([]byte(body), &status))
			return reached(status)
		})
	}
}

func (c *cluster) awaitProxy() {
	c.t.Helper()
	for _, n := range c.nodes {
		up := slices.Contains(c.running, n)
		rig.Await(c.t, "HAProxy to check "+n.name, func() bool { return c.proxy.isUp(n.name) == up })
	}
}

func (c *cluster) keepLogs() {
	if !c.t.Failed() {
		return
	}
	dir, err := os.MkdirTemp("", "holdfast-failover-")
	rig.Must(c.t, err)
	for _, n := range c.nodes {
		var log []byte
		for _, life := range n.lives {
			log = append(log, life.Output()...)
		}
		rig.Must(c.t, os.WriteFile(filepath.Join(dir, n.name+".log"), log, 0o600))
		n.Process = nil // so that the rig does not print it too
	}
	if c.proxy != nil {
		rig.Must(c.t, os.WriteFile(filepath.Join(dir, "haproxy.log"), []byte(c.proxy.Output()), 0o600))
	}
	c.t.Logf("the logs are in %s", dir)
}
