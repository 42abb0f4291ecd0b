//go:build linux

// Package scale measures what a cluster's data and clients cost each node, and what a
// join does to a large cluster under load.
//
//	go test ./test/scale -v -scale 1 -steady 15s -strict -timeout 0
package scale

import (
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var (
	scale  = flag.Float64("scale", 0.01, "the share of a million retained messages, 100,000 subscriptions and 2 GB of queues")
	steady = flag.Duration("steady", time.Second, "how long each rate is measured for")
	strict = flag.Bool("strict", false, "fail if the join is too slow, or costs too much of the rate or of memory")
)

func TestMain(m *testing.M) { rig.Main(m) }

func scaled(n int) int { return max(1, int(float64(n)**scale)) }

const (
	founders = 3
	mebibyte = 1 << 20
)

// cluster is nodes with no proxies between them.
type cluster struct {
	t     *testing.T
	nodes []*rig.Broker // that have been started
	spare *rig.Broker
}

func startCluster(t *testing.T) *cluster {
	c, program := &cluster{t: t}, rig.Variant(t, collectOnSignal)
	addresses := freeAddresses(t, founders+1)
	for i, address := range addresses {
		n := rig.New(t, fmt.Sprint("cluster.node_name=n", i+1), "cluster.address="+address,
			"cluster.peers="+strings.Join(addresses[:founders], ","), "cluster.secret=known to these four nodes", "admin.token=scale",
			"limits.max_retained_bytes=2Gi")
		if n.Program = program; i == founders {
			c.spare = n
		} else {
			n.Start()
			c.nodes = append(c.nodes, n)
		}
	}
	c.awaitBalance()
	return c
}

// freeAddresses are on a loopback address from which nothing dials, so that their ports
// stay free until the nodes start.
func freeAddresses(t *testing.T, n int) (addresses []string) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.2:0")
		rig.Must(t, err)
		defer l.Close()
		addresses = append(addresses, l.Addr().String())
	}
	return addresses
}

func (c *cluster) status(n *rig.Broker) (status inspect.Cluster) {
	c.t.Helper()
	_, body := n.Get("/api/v1/cluster")
	rig.Must(c.t, json.Unmarshal([]byte(body), &status))
	return status
}

// awaitBalance waits until every node has its replicas, and serves the shards that it should.
func (c *cluster) awaitBalance() {
	c.t.Helper()
	deadline := time.Now().Add(rig.Patience + time.Duration(scaled(300))*time.Second)
	for _, n := range slices.Backward(c.nodes) {
		for ; ; time.Sleep(100 * time.Millisecond) {
			s := c.status(n)
			if s.Healthy && len(s.Members) == len(c.nodes) && !slices.ContainsFunc(s.Shards, func(s inspect.Shard) bool { return s.Server != s.Replicas[0] }) {
				break
			}
			if time.Now().After(deadline) {
				c.t.Fatalf("the cluster does not settle: %+v", s)
			}
		}
	}
}
