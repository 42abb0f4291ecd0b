//go:build linux

// Package failover tests that a change to a cluster disturbs only the clients of a node
// that stops. Its clients are MQTT.js and Paho, behind HAProxy with the manual's settings.
//
//	go test ./test/failover -v -clients 300 -restart-all
package failover

import (
	"flag"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var (
	clients    = flag.Int("clients", 32, "how many clients there are")
	restartAll = flag.Bool("restart-all", false, "restart each of the three nodes in turn, and not only the first")
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestOnlyTheClientsOfANodeThatStopsAreDisturbed(t *testing.T) {
	c := startCluster(t)
	n1, n2, n3, n4 := c.nodes[0], c.nodes[1], c.nodes[2], c.nodes[3]
	l := newLedger(t, c.proxy.nodeOf)
	defer l.judge()
	startFleet(t, l, c.proxy.address, *clients)

	step := func(name, stopping string, do func()) {
		t.Helper()
		l.begin(name, stopping)
		do()
		l.settle()
	}
	step("the start", "", func() {})
	restarted := []*node{n1}
	if *restartAll {
		restarted = append(restarted, n2, n3)
	}
	for _, n := range restarted {
		step("restart "+n.name, n.name, func() { c.restart(n) })
	}
	step("join n4", "", func() { c.join(n4) })
	step("remove n2", n2.name, func() { c.remove(n2) })
	step("kill -9 n3", n3.name, func() { c.kill(n3) })
}
